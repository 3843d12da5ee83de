"""The baselines of the SC-MDP paper."""
