# One config serves every market. Settings that are not named keep the defaults of Hindsight.
Portfolio-v0: &portfolio
  n_timesteps: 40000

Nasdaq-v0: *portfolio
Csi300-v0: *portfolio
Crypto-v0: *portfolio
Sp500Sample-v0: *portfolio
