# sb3-contrib's CrossQ, which takes only flat observations. These settings run; they are not tuned.
Trading-v0:
  n_timesteps: 50000
  n_envs: 16
  gamma: 0.9
  buffer_size: 50000
  ent_coef: auto_0.01
  policy_kwargs: {net_arch: [64, 64]}
  env_kwargs: {action: continuous, reward_scale: 100}
