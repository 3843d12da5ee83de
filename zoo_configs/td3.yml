# SB3's TD3 on the flattened observation, with rewards as percentages. These settings run; they are not tuned.
Portfolio-v0: &portfolio
  n_timesteps: 32000
  n_envs: 16
  batch_size: 32
  buffer_size: 50000
  noise_type: normal
  noise_std: 0.2
  gamma: 0.9
  validation: {evidence: null}
  env_kwargs: {reward_scale: 100}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio

Trading-v0:
  <<: *portfolio
  env_kwargs: {reward_scale: 100, action: continuous}
