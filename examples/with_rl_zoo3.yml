Sp500Sample-v0: {policy: MultiInputPolicy, n_timesteps: 20000, n_envs: 4}
Trading-v0: {policy: MlpPolicy, n_timesteps: 20000, buffer_size: 20000}
FlappyBird-v0: {policy: MlpPolicy, n_timesteps: 20000, n_steps: 256}
