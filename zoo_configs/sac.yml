# SB3's SAC on the flattened observation. Rewards are percentages, or the entropy bonus would drown them.
Portfolio-v0: &portfolio
  n_timesteps: 32000
  n_envs: 16
  n_threads: null
  batch_size: 32
  buffer_size: 50000
  ent_coef: auto_0.01
  gamma: 0.9
  validation: {evidence: null}
  env_kwargs: {reward_scale: 100}
  paper:
    n_timesteps: 30000
    n_envs: 1
    learning_rate: 1e-4
    buffer_size: 100000
    ent_coef: auto_0.1
    gamma: 0.99
    validation: null
    env_kwargs:
      {objective: active, action: shares, covariance: full, indicators: paper, fill: same_close, commission: 0.0, cash: 100000}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio

Trading-v0:
  n_timesteps: 50000
  n_envs: 16
  gamma: 0.9
  buffer_size: 50000
  ent_coef: auto_0.01
  policy_kwargs: {net_arch: [64, 64]}
  env_kwargs: {action: continuous, reward_scale: 100}
