# One config serves every market. Settings that are not named keep the defaults of Boosted.
Portfolio-v0: &portfolio
  n_timesteps: 60  # trees
  validation: {n_evaluations: 4, average: 0}

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
