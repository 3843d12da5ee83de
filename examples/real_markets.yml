# The learners and the supervised baseline as they ship, on the three real markets.
#   sb3-semioffline sweep examples/real_markets.yml
algos: [scmdp_sac, hindsight, boosted]
envs: [Nasdaq-v0, Csi300-v0, Crypto-v0]
seeds: [0, 1, 2, 3, 4]
