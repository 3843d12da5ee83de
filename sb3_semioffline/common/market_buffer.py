"""Replay that stores the day's number and looks the market up."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_semioffline.common.env_access import lookup_simulator
from sb3_semioffline.errors import UserError


class MarketReplayBuffer(ReplayBuffer):
    """
    One table on the model's device, with 16 bytes an asset for each transition. Call ``attach`` before use.

    :param per_asset: Give each asset its own reward, such that their mean is the portfolio's
    :param relative: Subtract the return of equal weights, which no action changes
    :param reward_scale: Multiplies the rewards
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Box,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        per_asset: bool = False,
        relative: bool = False,
        reward_scale: float = 1.0,
    ):
        BaseBuffer.__init__(self, max(buffer_size, n_envs), observation_space, action_space, device, n_envs)
        self.per_asset, self.relative, self.reward_scale = per_asset, relative, reward_scale
        n = observation_space["account"].shape[0] - 1  # type: ignore[index]
        # The day, the account before and after, the action, the rewards, and whether the episode terminated.
        self.widths = [1, n + 1, n + 1, self.action_dim, n if per_asset else 1, 1]
        self.table = th.zeros(self.buffer_size, sum(self.widths), device=self.device)
        self.handle_timeout_termination = True  # `add` stores only true terminations
        self.protected = 0
        self.digest = ""

    def attach(self, env: VecEnv | None) -> None:
        """Look days up in this env's market. Days stored from another market are dropped."""
        if (simulator := lookup_simulator(env)) is None:
            raise UserError("this buffer needs a portfolio env; pass replay_buffer_class=DictReplayBuffer")
        digest = simulator.market.prices.digest()
        if self.digest not in ("", digest):
            self.reset()
        self.simulator, self.digest, self._checked = simulator, digest, False

    def reset(self) -> None:
        super().reset()
        self.protected = 0

    def protect(self) -> None:
        """Keep what is stored now, however long training goes on."""
        if self.full:
            raise UserError(f"buffer_size {self.buffer_size} leaves no room beside the expert's transitions")
        self.protected = self.pos

    def add(  # type: ignore[override]
        self, obs: dict, next_obs: dict, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list
    ) -> None:
        day = np.array([info["day"] for info in infos])
        if not self._checked and not np.array_equal(obs["indicators"], self.simulator.market.indicators[day]):
            raise UserError("the observations are not this market's own; pass replay_buffer_class=DictReplayBuffer")
        self._checked = True
        terminated = done & ~np.array([info.get("TimeLimit.truncated", False) for info in infos])
        rewards = self.rewards_of(day, obs["account"][:, :-1], reward[:, None], infos)
        columns = [day[:, None], obs["account"], next_obs["account"], action, rewards, terminated[:, None]]
        rows = th.as_tensor(np.concatenate(columns, axis=1, dtype=np.float32), device=self.device)
        while len(rows):
            count = min(len(rows), self.buffer_size - self.pos)
            self.table[self.pos : self.pos + count], rows = rows[:count], rows[count:]
            self.pos += count
            if self.pos == self.buffer_size:
                self.pos, self.full = self.protected, True

    def rewards_of(self, day: np.ndarray, weights: np.ndarray, reward: np.ndarray, infos: list) -> np.ndarray:
        market, scale = self.simulator.market, self.simulator.settings.reward_scale
        n, (equal, passive) = market.active[day].sum(1, keepdims=True), market.equal_weights(day)
        credit = scale * np.array([info["credit"] for info in infos])
        credit += equal * (reward - credit.sum(1, keepdims=True))  # whatever a wrapper adds is shared
        if self.relative:
            passive = scale * passive
            # The second term sums to zero. It spares an overweight asset the market's own move.
            credit -= passive + (weights - equal * weights.sum(1, keepdims=True)) * passive.sum(1, keepdims=True)
        return self.reward_scale * (n * credit if self.per_asset else credit.sum(1, keepdims=True))

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> DictReplayBufferSamples:  # type: ignore[override]
        rows = self.table[th.randint(self.size(), (batch_size,), device=self.device)]
        day, account, next_account, action, rewards, terminated = rows.split(self.widths, 1)
        market, day = self.simulator.market.to(self.device), day[:, 0].long()
        obs = market.observe(day, self.simulator.settings.covariance) | {"account": account}
        next_obs = market.observe(day + 1, self.simulator.settings.covariance) | {"account": next_account}
        return DictReplayBufferSamples(obs, action, next_obs, terminated, rewards)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "simulator"}
