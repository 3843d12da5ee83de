"""Gymnasium envs and natively batched ``VecEnv``s: portfolios, stock trading and Flappy Bird."""
