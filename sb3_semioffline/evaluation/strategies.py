"""Agents and passive portfolios as strategies: functions from a state to target weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_semioffline.errors import UserError
from sb3_semioffline.simulation.account import positive, total
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy


def spread(simulator: Simulator, state: State, scores: np.ndarray) -> np.ndarray:
    """Divide the wealth that is not frozen among the active assets, in proportion to ``scores``."""
    active, weights = simulator.market.active[state.day], state.account.weights
    frozen, scores = weights * ~active, scores * active
    return frozen + scores * positive(1 - total(frozen)) / (total(scores) + 1e-300)


def equal_weight(simulator: Simulator) -> Strategy:
    """Equal weights, restored every day."""
    return lambda state: spread(simulator, state, np.ones_like(state.account.weights))


def buy_and_hold(simulator: Simulator) -> Strategy:
    """Equal weights in the first day's assets, bought once. One whose order lapsed is bought when it can be."""

    def strategy(state: State) -> np.ndarray:
        account, active = state.account, simulator.market.active
        unbought = active[state.first_day] & (account.shares == 0)
        return account.weights + unbought * positive(1 - total(account.weights)) / max(unbought.sum(), 1)

    return strategy


@dataclass(frozen=True)
class Agent:
    """
    A strategy that decides from the observation alone.

    :param brain: An SB3 model or policy, whose deterministic action is taken; or a function from one
        observation to the assets' weights, which leave the rest of 1 in cash
    """

    simulator: Simulator
    brain: Any

    @property
    def is_model(self) -> bool:
        return hasattr(self.brain, "predict")

    def output(self, state: State) -> np.ndarray:
        """The model's action, or the function's weights."""
        observation = self.simulator.observe(state)
        if not self.is_model:
            if np.ndim(state.day):
                return np.stack([self.output(state.rows(row)) for row in range(len(state.day))])
            return self._checked(np.asarray(self.brain(observation), dtype=np.float64), state)
        if isinstance(observation, dict) and isinstance(self.brain.observation_space, spaces.Box):
            parts = [observation[key].reshape(*np.shape(state.day), -1) for key in sorted(observation)]
            observation = np.concatenate(parts, -1)  # as gymnasium's FlattenObservation did in training
        if normaliser := getattr(self.brain, "_vec_normalize_env", None):
            observation = normaliser.normalize_obs(observation)
        action = self.brain.predict(observation, deterministic=True)[0]
        if not np.isfinite(action).all():
            raise UserError("the model's action is not finite; it may have diverged in training")
        return action.astype(np.float64) if action.dtype.kind == "f" else action

    def __call__(self, state: State) -> np.ndarray:
        output, held = self.output(state), state.account.weights
        if self.is_model:
            return self.simulator.targets(state, output)
        # Observed weights are float32. Handing them back means holding, not trading the rounding error.
        return np.where(output == held.astype(np.float32), held, output)

    def _checked(self, weights: np.ndarray, state: State) -> np.ndarray:
        n = len(self.simulator.market.tickers)
        if weights.shape not in ((n,), (n + 1,)) or not ((weights >= 0).all() and weights.sum() <= 1 + 1e-5):
            raise UserError(
                f"on {self.simulator.market.dates[state.day]:%Y-%m-%d} the function did not return {n} weights, "
                "none negative, that sum to at most 1"
            )
        return weights[:n]


def ensemble(members: Sequence[Strategy]) -> Strategy:
    """The mean of the members' targets, which is exactly what is held where they all hold."""

    def strategy(state: State) -> np.ndarray:
        first, *others = (member(state) for member in members)
        return first + sum(other - first for other in others) / len(members)

    return strategy


def in_turn(members: Sequence[Strategy], first_days: Sequence[int]) -> Strategy:
    """Each member decides from its first day until the next one's, all on one account."""

    def strategy(state: State) -> np.ndarray:
        turn = (np.searchsorted(first_days, state.day, side="right") - 1).clip(0)
        return sum(members[k](state) * (turn == k)[..., None] for k in np.unique(turn))  # type: ignore[return-value]

    return strategy
