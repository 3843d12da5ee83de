FlappyBird-v0:
  n_timesteps: 5_000_000
  n_envs: 256
  policy: MlpPolicy
  # Training only. Without the last two, the agent crashes about once in 1,000 pipes, at a steep drop.
  env_kwargs: {crash_penalty: 2.0, late_flap_penalty: 1.5, margin: 2}
  validation:
    n_evaluations: 14
    n_envs: 1024
    env_kwargs: {max_pipes: 50, crash_penalty: 0.0, late_flap_penalty: 0.0, margin: 0}
    average: 0.015
    stop_at: 50 # 51,200 pipes without a crash
  learning_rate: lin_2e-3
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
  exploration_decay_steps: 50_000
  policy_kwargs: {net_arch: [64, 64, 64], dropout: 0.0, kaiming: false, optimizer_kwargs: {fused: true}}
  variants:
    - when: {observation: distances}
      frame_stack: 4 # One frame does not show the bird's speed
      env_kwargs: {late_flap_penalty: 0.5} # At 1.5, a run can settle for crashing inside the first pipe
    - when: {stochastic: true}
      n_timesteps: 12_000_000
      # A bird blown into a margin would learn nothing there, so coming close only costs.
      env_kwargs: {crash_penalty: 5.0, late_flap_penalty: 0.4, near_miss_penalty: 1.0, margin: 0}
      validation: {n_evaluations: 10, env_kwargs: {max_pipes: 100, near_miss_penalty: 0.0}, stop_at: null}
      learning_rate: lin_3e-3
      prioritized_replay: true # The gusts that matter are rare
      exploration_final_eps: 0.002
      policy_kwargs: {net_arch: [128, 128, 128], activation_fn: SiLU}
    - when: {observation: pixels}
      policy: CnnPolicy
      n_timesteps: 2_000_000
      n_envs: 64
      env_kwargs: {late_flap_penalty: 2.0}
      validation: {n_evaluations: 8, n_envs: 64, stop_at: null}
      batch_size: 128
      buffer_size: 100_000 # A transition takes 8 kB
      prioritized_replay: true
      target_update_interval: 64
      # A bird that flaps on half its frames stays above the screen, and a run can then never find a gap.
      exploration_weights: [15, 1]
      random_warm_up: false
      exploration_initial_eps: 1.0
      exploration_final_eps: 0.02
      policy_kwargs: {net_arch: [64, 64], features_extractor_class: sb3_semioffline.dqn.RowCNN}
  paper:
    n_timesteps: 300_000
    n_envs: 1
    env_kwargs: {observation: distances, crash_penalty: 0.0, late_flap_penalty: 0.0, margin: 0}
    validation: {n_envs: 20, env_kwargs: {max_pipes: 200}, average: 0, stop_at: null}
    learning_rate: 1.0e-4
    batch_size: 256
    buffer_size: 50_000
    learning_starts: 50_000
    gamma: 0.99
    n_steps: 1
    tau: 0.005
    target_update_interval: 1
    exploration_initial_eps: 0.99
    exploration_final_eps: 0.01
    exploration_decay_steps: 1000
    random_warm_up: false
    policy_kwargs: {net_arch: [256, 256], dropout: 0.1, kaiming: true}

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
  exploration_decay_steps: 20_000
  policy_kwargs: {net_arch: [64, 64], optimizer_kwargs: {fused: true}}
  paper:
    n_timesteps: 2_000_000 # The paper's 2,000 episodes
    n_envs: 1
    env_kwargs: {reward_scale: 1, indicators: false, fill: same_close, episode_length: 1000}
    validation: null
    learning_rate: 1.0e-4
    batch_size: 256
    buffer_size: 50_000
    learning_starts: 50_000
    gamma: 0.99
    n_steps: 1
    tau: 0.005
    target_update_interval: 1
    exploration_initial_eps: 0.99
    exploration_final_eps: 0.01
    exploration_decay_steps: 1000
    random_warm_up: false
    policy_kwargs: {net_arch: [256, 256]}
