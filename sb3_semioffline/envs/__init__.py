"""The account, the market envs and Flappy Bird."""
