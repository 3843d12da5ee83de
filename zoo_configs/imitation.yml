# A timestep is one day in a batch.
Portfolio-v0: &portfolio
  n_timesteps: 32000
  paper:
    learning_rate: 1e-4
    validation: null
    env_kwargs: {action: shares, covariance: full, indicators: paper, fill: same_close, commission: 0.0, cash: 100000}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
