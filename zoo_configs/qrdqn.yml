FlappyBird-v0:
  n_timesteps: 2_000_000
  n_envs: 256
  policy: MlpPolicy
  env_kwargs: {crash_penalty: 2.0, late_flap_penalty: 1.5, margin: 2}
  validation:
    n_evaluations: 8
    n_envs: 256
    env_kwargs: {max_pipes: 50, crash_penalty: 0.0, late_flap_penalty: 0.0, margin: 0}
    average: 0.03
  learning_rate: lin_3e-3
  batch_size: 512
  buffer_size: 300_000
  learning_starts: 5000
  gamma: 0.98
  n_steps: 4
  train_freq: 1
  tau: 0.3
  target_update_interval: 256
  exploration_initial_eps: 0.3
  exploration_final_eps: 0.005
  exploration_fraction: 0.1
  policy_kwargs: {net_arch: [64, 64, 64], n_quantiles: 8}

Trading-v0:
  n_timesteps: 150_000
  n_envs: 32
  env_kwargs: {reward_scale: 100}
  learning_rate: lin_1e-3
  batch_size: 128
  buffer_size: 100_000
  learning_starts: 2000
  gamma: 0.9
  n_steps: 3
  train_freq: 1
  tau: 0.02
  target_update_interval: 32
  exploration_final_eps: 0.1
  exploration_fraction: 0.3
  policy_kwargs: {net_arch: [64, 64], n_quantiles: 16}
