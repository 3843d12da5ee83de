"""Agents and envs that several test files use."""

import gymnasium as gym
import numpy as np


class Fixed:
    """A model that always gives the same action."""

    def __init__(self, env, action=None):
        self.observation_space = env.observation_space
        self.action = np.zeros(env.action_space.shape, np.float32) if action is None else np.float32(action)

    def predict(self, obs, deterministic):
        return np.broadcast_to(self.action, (*obs["account"].shape[:-1], len(self.action))), None


def held_out(data, **settings):
    return gym.make("Portfolio-v0", data=data, span="test", **settings)


def follow_trend(obs):
    scores = np.exp(obs["indicators"][:, 3].astype(float)) * obs["indicators"][:, -1]
    return scores / scores.sum()
