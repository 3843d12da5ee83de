"""Proportional prioritised replay (Schaul et al., 2016), with n-step returns."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Share, checked

BLOCK_SIZE = 64
MIN_ERROR = 1e-3  # Added to every error, so that no transition's priority is 0
# The attributes in which SB3's buffer holds its transitions, and those that say where in them it stands.
STORAGE = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
BOOKKEEPING = ("buffer_size", "n_envs", "pos", "full")


class PrioritizedReplayBuffer(NStepReplayBuffer):
    """
    Draws each transition in proportion to its last TD error to the power ``alpha``.

    A transition's index is ``position * n_envs + env``. Priorities are summed in blocks, a sum tree of
    two levels, so that a whole batch is drawn in a few array operations. Other arguments are
    ``NStepReplayBuffer``'s.

    :param alpha: How much the errors count; 0 is uniform replay
    """

    @checked
    def __init__(self, *args: Any, alpha: Share = 0.6, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.alpha = alpha
        self._level_priorities()

    def _level_priorities(self) -> None:
        """Give every stored transition the same priority, and every empty place none."""
        n_blocks = self.buffer_size * self.n_envs // BLOCK_SIZE + 1
        n_stored = self.size() * self.n_envs
        self.max_error = 1.0
        self.priorities = np.zeros((n_blocks, BLOCK_SIZE))
        self.priorities.flat[:n_stored] = (self.max_error + MIN_ERROR) ** self.alpha
        self.block_sums = self.priorities.sum(axis=1)

    def reset(self) -> None:
        super().reset()
        self._level_priorities()

    def take_transitions(self, other: ReplayBuffer) -> None:
        """Hold the transitions of ``other`` in place of this buffer's own, all at one priority."""
        if other.optimize_memory_usage:
            raise UserError("prioritized_replay cannot use a buffer that was filled with optimize_memory_usage")
        for name in STORAGE + BOOKKEEPING:
            setattr(self, name, getattr(other, name))
        self._level_priorities()

    def add(self, *args: Any, **kwargs: Any) -> None:
        """Store a step of every env, with the largest error yet, so that it is likely to be replayed soon."""
        indices = self.pos * self.n_envs + np.arange(self.n_envs)
        self.set_errors(indices, np.array(self.max_error))
        super().add(*args, **kwargs)

    def set_errors(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Record the absolute TD errors of the transitions at ``indices``."""
        self.max_error = max(self.max_error, float(errors.max()))
        blocks, places = np.divmod(indices, BLOCK_SIZE)
        self.priorities[blocks, places] = (errors + MIN_ERROR) ** self.alpha
        self.block_sums[blocks] = self.priorities[blocks].sum(axis=1)

    def draw(self, batch_size: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """
        Draw transitions by priority: first a block, then a place in it.

        :param batch_size: How many to draw
        :param beta: How much of the draw's bias the weights undo, from 0 to 1
        :return: The transitions' indices, and a weight of at most 1 for each one's loss
        """
        # A uniform point on a running total falls on each item in proportion to its size.
        block_totals = self.block_sums.cumsum()
        points = np.random.random(batch_size) * block_totals[-1]
        blocks = block_totals.searchsorted(points, side="right")

        # The same again, with a running total for each drawn block. `searchsorted` takes only one.
        place_totals = self.priorities[blocks].cumsum(axis=1)
        points = np.random.random((batch_size, 1)) * place_totals[:, -1:]
        places = (place_totals <= points).sum(axis=1)

        weights = self.priorities[blocks, places] ** -beta
        return blocks * BLOCK_SIZE + places, (weights / weights.max()).astype(np.float32)

    def transitions(self, indices: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """
        Look up n-step transitions. SB3's own lookup cannot be told which env to read.

        :param indices: Where they start, as ``draw`` gives them
        :param env: Normalises their observations and rewards
        """
        first, envs = np.divmod(indices, self.n_envs)
        # A row for each transition: the positions of its n steps in the ring.
        positions = (first[:, None] + np.arange(self.n_steps)) % self.buffer_size

        # A return stops where its episode ends, and at the newest step, after which come the oldest.
        newest = (self.pos - 1) % self.buffer_size
        stops = (self.dones[positions, envs[:, None]] > 0) | (positions == newest)
        earlier_stops = stops.cumsum(axis=1) - stops
        counted = earlier_stops == 0
        lengths = counted.sum(axis=1)
        last = (first + lengths - 1) % self.buffer_size

        rewards = self._normalize_reward(self.rewards[positions, envs[:, None]], env)
        returns = (rewards * counted) @ self.gamma ** np.arange(self.n_steps)
        discounts = self.gamma**lengths
        # An episode that only ran out of time still has a future to bootstrap from.
        terminated = self.dones[last, envs] * (1 - self.timeouts[last, envs])

        observations = self._normalize_obs(self.observations[first, envs], env)
        next_observations = self._normalize_obs(self.next_observations[last, envs], env)
        assert isinstance(observations, np.ndarray) and isinstance(next_observations, np.ndarray)
        return ReplayBufferSamples(
            observations=self.to_torch(observations),
            actions=self.to_torch(self.actions[first, envs]),
            next_observations=self.to_torch(next_observations),
            dones=self.to_torch(terminated[:, None]),
            rewards=self.to_torch(returns[:, None].astype(np.float32)),
            discounts=self.to_torch(discounts[:, None].astype(np.float32)),
        )
