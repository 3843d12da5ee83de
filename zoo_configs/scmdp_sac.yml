# One config serves every market. Settings that are not named keep the defaults of SCMDPSAC.
Portfolio-v0: &portfolio
  n_timesteps: 12800
  n_envs: 32
  gradient_steps: 4
  learning_rate: 3e-3
  ns_learning_rate: 3e-3
  stnr_learning_rate: 3e-3
  ent_coef: 0.035
  fade_entropy: true
  # The paper as written. It gives no sizes or rates; docs/algorithms.md says where each of these comes from.
  paper:
    policy: PaperPolicy
    n_timesteps: 30000
    n_envs: 1
    train_freq: 250  # a whole episode is collected,
    gradient_steps: -1  # and then each of its steps pays for one update
    learning_starts: 0
    learning_rate: 1e-4
    ns_learning_rate: 1e-4
    stnr_learning_rate: 1e-4
    buffer_size: 100000
    ent_coef: auto_0.1
    fade_entropy: false
    gamma: 0.99
    tau: 0.005
    mask_ratio: 0.5
    expert: true
    credit: portfolio
    relative: false
    policy_delay: 1
    learner_delay: 1
    validation: null
    env_kwargs:
      {objective: active, action: shares, covariance: full, indicators: paper, fill: same_close, commission: 0.0, cash: 100000}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
