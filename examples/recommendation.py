"""SC-MDP outside finance, as the paper proposes: python examples/recommendation.py [STEPS]"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_semioffline.scmdp import SCMDPSAC

ITEMS = 8
GENRES = 2
DAYS = 50
GENRE_CORRELATION = 0.6
PERSISTENCE = 0.95  # the share of an item's appeal that lasts to the next day
CLICK_NOISE = 0.5
SMOOTHING = 0.3
SHARPNESS = 2  # how strongly an action tilts the page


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
        genres = self.np_random.integers(GENRES, size=ITEMS)
        self.covariance = GENRE_CORRELATION * (genres[:, None] == genres)
        np.fill_diagonal(self.covariance, 1)
        self.appeal = self.draw_tastes()
        self.smoothed = np.zeros(ITEMS)
        self.day = 0
        return self.observe(np.full(ITEMS, 1 / ITEMS)), {}

    def draw_tastes(self):
        return self.np_random.multivariate_normal(np.zeros(ITEMS), self.covariance, method="cholesky")

    def observe(self, layout):
        clicks = self.appeal + self.np_random.normal(0, CLICK_NOISE, ITEMS)
        self.smoothed += SMOOTHING * (clicks - self.smoothed)
        observation = {
            "indicators": np.stack([clicks, self.smoothed], 1),
            "covariance": self.covariance,
            "account": np.append(layout, 0),  # the last entry is cash, and none of the page is left empty
        }
        return {key: part.astype(np.float32) for key, part in observation.items()}

    def step(self, action):
        preference = np.exp(SHARPNESS * action)
        layout = preference / preference.sum()
        # New tastes come in at the size that keeps the appeal's variance at 1.
        self.appeal = PERSISTENCE * self.appeal + (1 - PERSISTENCE**2) ** 0.5 * self.draw_tastes()
        self.day += 1
        reward = float(layout @ self.appeal - self.appeal.mean())
        return self.observe(layout), reward, False, self.day == DAYS, {}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
model = SCMDPSAC("MultiInputPolicy", make_vec_env(DriftingTastes, 4), gamma=0.5, seed=0).learn(steps)
gain, _ = evaluate_policy(model, make_vec_env(DriftingTastes, 4, seed=1), n_eval_episodes=20)
print(f"Clicks a day over an even layout: {gain / DAYS:+.2f}")
