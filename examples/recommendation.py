"""SC-MDP outside finance, as the paper proposes: python examples/recommendation.py [STEPS]"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_semioffline import SCMDPSAC

ITEMS, GENRES, DAYS = 8, 2, 50


class DriftingTastes(gym.Env):
    """
    Each day, share a page among items whose appeal drifts with their genre's.

    An item's indicators are its noisy click rate and a smoothed one, the covariance says which items move
    together, and the account is the page's last layout. The reward is the clicks over an even layout's.
    """

    observation_space = spaces.Dict(
        {
            "indicators": spaces.Box(-20, 20, (ITEMS, 2)),
            "covariance": spaces.Box(0, 2, (ITEMS, ITEMS)),
            "account": spaces.Box(0, 1, (ITEMS + 1,)),
        }
    )
    action_space = spaces.Box(-1, 1, (ITEMS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        genres = np.eye(GENRES)[self.np_random.integers(GENRES, size=ITEMS)]
        self.covariance = 0.6 * genres @ genres.T + 0.4 * np.eye(ITEMS)
        self.appeal, self.smoothed, self.day = self.drift(), np.zeros(ITEMS), 0
        return self.observe(np.full(ITEMS, 1 / ITEMS)), {}

    def drift(self):
        return self.np_random.multivariate_normal(np.zeros(ITEMS), self.covariance, method="cholesky")

    def observe(self, layout):
        clicks = self.appeal + self.np_random.normal(0, 0.5, ITEMS)
        self.smoothed += 0.3 * (clicks - self.smoothed)
        parts = (np.stack([clicks, self.smoothed], 1), self.covariance, np.append(layout, 0))
        return {
            key: x.astype(np.float32) for key, x in zip(("indicators", "covariance", "account"), parts, strict=True)
        }

    def step(self, action):
        layout = np.exp(2 * action) / np.exp(2 * action).sum()
        self.appeal, self.day = 0.95 * self.appeal + 0.31 * self.drift(), self.day + 1
        return self.observe(layout), float(layout @ self.appeal - self.appeal.mean()), False, self.day == DAYS, {}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
model = SCMDPSAC("MultiInputPolicy", make_vec_env(DriftingTastes, 4), gamma=0.5, seed=0).learn(steps)
gain, _ = evaluate_policy(model, make_vec_env(DriftingTastes, 4, seed=1), 20)
print(f"Clicks a day over an even layout: {gain / DAYS:+.2f}")
