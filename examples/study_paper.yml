# Tables 2 to 5 and Figure 3 of the SC-MDP paper, under the paper's own settings.
#   sb3-semioffline sweep examples/study_paper.yml
# Every agent gets 1,500 updates of batch 32. Remove n_timesteps for the preset's own 30,000.
preset: paper
n_timesteps: 1500
seeds: [0, 1, 2]
reports: false
envs:
  Nasdaq-v0: {values: true}
  Csi300-v0:
  Crypto-v0:
algos:
  imitation: {n_timesteps: 48000}  # it counts 32 days an update
  offline_sac:
  sac: {n_timesteps: 1600, hyperparams: {policy_kwargs: {net_arch: [64, 64]}}}  # after 100 random steps
  bcq_sac:
  cql_sac:
  scmdp_sac:
  without_ns: {algo: scmdp_sac, envs: [Nasdaq-v0], values: false, hyperparams: {policy_kwargs: {non_stationary: false}}}
  without_stnr: {algo: scmdp_sac, envs: [Nasdaq-v0], values: false, hyperparams: {policy_kwargs: {stationary: false}}}
  semi_offline_sac:  # SAC with the expert's buffer and no state learners
    algo: scmdp_sac
    envs: [Nasdaq-v0]
    hyperparams: {mask_ratio: 0.0, policy_kwargs: {non_stationary: false, stationary: false}}
