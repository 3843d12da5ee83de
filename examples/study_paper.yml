# Tables 2 to 5 of the SC-MDP paper under its own settings, as a sweep with intervals over the seeds.
#   sb3-semioffline sweep examples/study_paper.yml
# Every agent gets 5,000 updates of batch 32, which takes about two core-hours in all.
# benchmarks/study.py runs the same tables and the rest of docs/study.md.
preset: paper
n_timesteps: 5000
seeds: [0, 1, 2]
reports: false
envs: [Nasdaq-v0, Csi300-v0, Crypto-v0]
algos:
  imitation: {n_timesteps: 160000}  # it counts 32 days an update
  offline_sac:
  sac: {n_timesteps: 5100}  # after 100 random steps
  bcq_sac:
  cql_sac:
  scmdp_sac:
  without_ns: {algo: scmdp_sac, envs: [Nasdaq-v0], hyperparams: {policy_kwargs: {non_stationary: false}}}
  without_stnr: {algo: scmdp_sac, envs: [Nasdaq-v0], hyperparams: {policy_kwargs: {stationary: false}}}
  semi_offline_sac:  # SAC with the expert's buffer and no state learners
    algo: scmdp_sac
    envs: [Nasdaq-v0]
    hyperparams: {policy_kwargs: {non_stationary: false, stationary: false}}
