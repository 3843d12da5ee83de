# sb3-contrib's RecurrentPPO on the flattened observation, with rewards as percentages. These settings run; they are not tuned.
Portfolio-v0: &portfolio
  n_timesteps: 100000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  gamma: 0.9
  validation: {evidence: null}
  env_kwargs: {reward_scale: 100}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio

Trading-v0:
  <<: *portfolio
  env_kwargs: {reward_scale: 100}

FlappyBird-v0:
  <<: *portfolio
  gamma: 0.98
  env_kwargs: {crash_penalty: 2.0}
  validation: {n_envs: 20, env_kwargs: {max_pipes: 50, crash_penalty: 0.0}}
