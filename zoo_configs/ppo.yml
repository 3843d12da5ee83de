# SB3's PPO on the flattened observation, with rewards as percentages.
Portfolio-v0: &portfolio
  n_timesteps: 100000
  n_envs: 16
  n_threads: null
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  gamma: 0.9
  validation: {evidence: null}
  policy_kwargs: {log_std_init: -1.0}
  env_kwargs: {reward_scale: 100}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio

Trading-v0:
  n_timesteps: 200000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  gamma: 0.9
  env_kwargs: {reward_scale: 100}
