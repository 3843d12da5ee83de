# No env is stepped: a timestep is one update on the fixed buffer.
Portfolio-v0: &portfolio
  n_timesteps: 4000
  random_passes: 4
  # As in the preset of scmdp_sac.yml, without the state learners.
  paper:
    policy: PaperPolicy
    n_timesteps: 30000
    random_passes: 0
    learning_rate: 1e-4
    ent_coef: auto_0.1
    gamma: 0.99
    tau: 0.005
    mask_ratio: 0.5
    credit: portfolio
    relative: false
    policy_delay: 1
    validation: null
    env_kwargs:
      {objective: active, action: shares, covariance: full, indicators: paper, fill: same_close, commission: 0.0, cash: 100000}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
