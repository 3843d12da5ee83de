# Tables 2 to 5 of the SC-MDP paper, under this package's defaults: real fills, costs and validation.
#   sb3-semioffline sweep examples/study_defaults.yml
# Every agent gets 1,500 updates of batch 32; the algorithms count their timesteps differently.
n_timesteps: 1500
seeds: [0, 1, 2]
reports: false
envs: [Nasdaq-v0, Csi300-v0, Crypto-v0]
algos:
  imitation: {n_timesteps: 48000}
  offline_sac:
  sac: {n_timesteps: 24096, hyperparams: {policy_kwargs: {net_arch: [64, 64]}}}
  bcq_sac:
  cql_sac:
  scmdp_sac: {n_timesteps: 6096}
  without_ns: {algo: scmdp_sac, envs: [Nasdaq-v0], n_timesteps: 6096, hyperparams: {policy_kwargs: {non_stationary: false}}}
  without_stnr: {algo: scmdp_sac, envs: [Nasdaq-v0], n_timesteps: 6096, hyperparams: {policy_kwargs: {stationary: false}}}
