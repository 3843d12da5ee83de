# A timestep is one day in a batch.
Portfolio-v0: &portfolio
  n_timesteps: 32000
  validation: {evidence: null}
  paper:
    n_timesteps: 960000  # 30,000 updates, as the other learners get
    learning_rate: 1e-4
    mask_ratio: 0.5
    policy_kwargs: {features_extractor_kwargs: {centred: false}}
    validation: null
    env_kwargs:
      {objective: active, action: shares, covariance: full, indicators: paper, fill: same_close, commission: 0.0, cash: 100000}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
