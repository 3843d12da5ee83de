"""Flappy Bird: physics, envs and drawing."""
