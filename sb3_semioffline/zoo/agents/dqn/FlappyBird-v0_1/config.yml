format: 1
algo: dqn
env: FlappyBird-v0
preset: default
seed: 6
n_timesteps: 5000000
n_envs: 256
n_threads: 1
policy: MlpPolicy
hyperparams:
  exploration_decay_steps: 50000.0
  prioritized_replay: false
  priority_alpha: 0.6
  priority_beta: 0.4
  learning_rate: lin_2e-3
  buffer_size: 300000
  learning_starts: 5000
  batch_size: 512
  tau: 0.3
  gamma: 0.98
  train_freq: 1
  gradient_steps: 1
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 4
  target_update_interval: 256
  exploration_fraction: 0.1
  exploration_initial_eps: 0.3
  exploration_final_eps: 0.005
  max_grad_norm: 10
  stats_window_size: 100
  policy_kwargs:
    dropout: 0.0
    kaiming: false
    net_arch:
    - 64
    - 64
    - 64
    features_extractor_kwargs: null
    normalize_images: true
    optimizer_kwargs:
      fused: true
validation:
  n_evaluations: 14
  average: 0.015
  risk_aversion: 30.0
  evidence: 0.5
  stop_at: 50.0
  n_envs: 1024
  env_kwargs:
    max_pipes: 50
    crash_penalty: 0.0
    late_flap_penalty: 0.0
    margin: 0
env_kwargs:
  crash_penalty: 2.0
  late_flap_penalty: 1.5
  margin: 2
versions:
  sb3_semioffline: 0.1.0
  stable-baselines3: 2.9.2
  sb3-contrib: 2.9.2
  torch: 2.13.0+cpu
  gymnasium: 1.4.0
  numpy: 2.4.6
  pandas: 3.1.2
