"""Agents and passive portfolios as strategies: functions from a state to target weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_semioffline.envs.account import positive, total
from sb3_semioffline.envs.simulator import Simulator, State, Strategy
from sb3_semioffline.errors import UserError


def spread(simulator: Simulator, state: State, scores: np.ndarray) -> np.ndarray:
    """Divide the wealth that is not frozen among today's tradable assets, in proportion to ``scores``."""
    tradable, weights = simulator.market.tradable[state.day], state.account.weights
    frozen, scores = weights * ~tradable, scores * tradable
    return frozen + scores * positive(1 - total(frozen)) / (total(scores) + 1e-300)


def equal_weight(simulator: Simulator) -> Strategy:
    """Equal weights, restored every day."""
    return lambda state: spread(simulator, state, np.ones_like(state.account.weights))


def buy_and_hold(simulator: Simulator) -> Strategy:
    """Equal weights, bought once."""
    buy = equal_weight(simulator)
    return lambda state: np.where(total(state.account.shares) > 0, state.account.weights, buy(state))


def model_strategy(simulator: Simulator, model: Any) -> Strategy:
    """The deterministic choices of an SB3 model or policy."""

    def strategy(state: State) -> np.ndarray:
        action, _ = model.predict(simulator.observe(state), deterministic=True)
        if not np.isfinite(action).all():
            raise UserError("the model's action is not finite; it may have diverged in training")
        continuous = isinstance(simulator.action_space, spaces.Box)
        return simulator.targets(state, action.astype(np.float64) if continuous else action)

    return strategy


def function_strategy(simulator: Simulator, function: Callable[[Any], Any]) -> Strategy:
    """A function from one observation to the assets' weights; what they leave of 1 is cash."""
    n = len(simulator.market.tickers)

    def strategy(state: State) -> np.ndarray:
        weights = np.asarray(function(simulator.observe(state)), dtype=np.float64)
        if weights.shape not in ((n,), (n + 1,)) or not ((weights >= 0).all() and weights.sum() <= 1 + 1e-5):
            raise UserError(
                f"on {simulator.market.dates[state.day]:%Y-%m-%d} the function did not return {n} weights, "
                "none negative, that sum to at most 1"
            )
        # Observed weights are float32. Handing them back means holding, not trading the rounding error.
        held = state.account.weights
        return np.where(weights[:n] == held.astype(np.float32), held, weights[:n])

    return strategy
