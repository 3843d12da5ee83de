"""Proportional prioritised replay (Schaul et al., 2016), with n-step returns."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

BLOCK = 64
MIN_ERROR = 1e-3  # Keeps every transition within reach


class PrioritizedReplayBuffer(NStepReplayBuffer):
    """
    Draws each transition in proportion to its last TD error to the power ``alpha``.

    A transition's index is ``position * n_envs + env``. Priorities are summed in blocks, a sum tree of
    two levels, so that a whole batch is drawn in a few array operations.
    """

    def __init__(self, *args: Any, alpha: float = 0.6, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.alpha = alpha
        self._clear_priorities()

    def _clear_priorities(self) -> None:
        self.priorities = np.zeros((self.buffer_size * self.n_envs // BLOCK + 1, BLOCK))
        self.block_sums = np.zeros(len(self.priorities))
        self.max_error = 1.0

    def reset(self) -> None:
        super().reset()
        self._clear_priorities()

    def add(self, *args: Any, **kwargs: Any) -> None:
        # The largest error yet, so that a new transition is likely to be replayed soon.
        self.set_errors(self.pos * self.n_envs + np.arange(self.n_envs), np.array(self.max_error))
        super().add(*args, **kwargs)

    def set_errors(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Record the absolute TD errors of the transitions at ``indices``."""
        self.max_error = max(self.max_error, float(errors.max()))
        blocks, places = np.divmod(indices, BLOCK)
        self.priorities[blocks, places] = (errors + MIN_ERROR) ** self.alpha
        self.block_sums[blocks] = self.priorities[blocks].sum(axis=1)

    def draw(self, batch_size: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and importance weights of at most 1, which undo the bias fully when ``beta`` is 1."""
        totals = self.block_sums.cumsum()
        blocks = totals.searchsorted(np.random.random(batch_size) * totals[-1], side="right")
        within = self.priorities[blocks].cumsum(axis=1)
        places = (within <= np.random.random((batch_size, 1)) * within[:, -1:]).sum(axis=1)
        weights = self.priorities[blocks, places] ** -beta
        return blocks * BLOCK + places, (weights / weights.max()).astype(np.float32)

    def transitions(self, indices: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """The n-step transitions at ``indices``. SB3's own lookup cannot be told which env to read."""
        first, envs = np.divmod(indices, self.n_envs)
        window = (first[:, None] + np.arange(self.n_steps)) % self.buffer_size
        # A return stops where its episode ends, and at the newest transition.
        stops = (self.dones[window, envs[:, None]] > 0) | (window == (self.pos - 1) % self.buffer_size)
        counted = stops.cumsum(axis=1) - stops == 0
        lengths = counted.sum(axis=1)
        last = (first + lengths - 1) % self.buffer_size
        rewards = self._normalize_reward(self.rewards[window, envs[:, None]], env)
        fields: tuple[Any, ...] = (
            self._normalize_obs(self.observations[first, envs], env),
            self.actions[first, envs],
            self._normalize_obs(self.next_observations[last, envs], env),
            (self.dones[last, envs] * (1 - self.timeouts[last, envs]))[:, None],
            ((rewards * counted) @ self.gamma ** np.arange(self.n_steps))[:, None].astype(np.float32),
            (self.gamma**lengths)[:, None].astype(np.float32),
        )
        return ReplayBufferSamples(*map(self.to_torch, fields))
