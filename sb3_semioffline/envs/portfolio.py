"""The multi-asset env of the SC-MDP paper."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError, check_choice, check_range
from sb3_semioffline.market.covariance import N_FACTORS
from sb3_semioffline.market.market import INDICATOR_LIMIT, Array
from sb3_semioffline.simulation.account import TINY, Account, affordable, entry, namespace, positive, total
from sb3_semioffline.simulation.simulator import Simulator, State, side_by_side

COVARIANCE_LIMIT = 1e30  # finite, as gymnasium asks, and no bound in practice


@dataclass(frozen=True, eq=False)
class PortfolioSimulator(Simulator):
    """
    :param action: ``weights``, or the paper's ``shares``
    :param max_shares: The most shares of one asset that a ``shares`` action trades
    :param covariance: ``factors`` or ``full``
    :param reward_scale: Multiplies the reward
    """

    action: str = "weights"
    max_shares: int = 100
    covariance: str = "factors"
    reward_scale: float = 1.0

    def __post_init__(self) -> None:
        check_choice("action", self.action, ("weights", "shares"))
        check_choice("covariance", self.covariance, ("factors", "full"))
        check_range("max_shares", self.max_shares, max(self.rules.lot, 1) if self.action == "shares" else 1)
        check_range("reward_scale", self.reward_scale, 1e-9)
        if self.action == "shares" and not self.rules.lot:
            object.__setattr__(self, "rules", replace(self.rules, lot=1))

    @property
    def observation_space(self) -> spaces.Dict:
        n, k = self.market.indicators.shape[1:]
        key, width = ("covariance", n) if self.covariance == "full" else ("factors", N_FACTORS + 1)
        return spaces.Dict(
            {
                "indicators": spaces.Box(-INDICATOR_LIMIT, INDICATOR_LIMIT, (n, k)),
                key: spaces.Box(-COVARIANCE_LIMIT, COVARIANCE_LIMIT, (n, width)),
                "account": spaces.Box(0, 1, (n + 1,)),
            }
        )

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (len(self.market.tickers) + 2 * (self.action == "weights"),))

    def observe(self, state: State) -> dict[str, Array]:
        account = state.account
        observation = self.market.observe(state.day, self.covariance)
        observation["account"] = side_by_side(account.weights, account.cash / (account.wealth + TINY))
        return observation

    def targets(self, state: State, action: Array) -> Array:
        if self.action == "shares":
            return self._trade_shares(state, action)
        active, weights = self.market.active[state.day], state.account.weights
        scores = (1 + action)[..., :-2] * active
        scores = scores * scores
        scores = scores * scores
        reserve, pace = positive(entry(action, -2)), (0.5 + 0.5 * entry(action, -1)) ** 3
        kept = weights - pace * (weights * active)
        return kept + scores * (positive(1 - total(kept)) * (1 - reserve) / (total(scores) + 1e-18))

    def _trade_shares(self, state: State, action: Array) -> Array:
        account, close, lot = state.account, self.market.close[state.day], self.lot(state.day)
        lots = namespace(action).round(action * (self.max_shares // self.rules.lot))
        orders = affordable(account, lots * lot * self.market.tradable[state.day], close, lot, self.rules.cost)
        return (account.shares + orders) * close * (1 / (account.wealth + TINY))

    def reward(self, before: Account, after: Account) -> Array:
        return (after.wealth - before.wealth) / (before.wealth + TINY) * self.reward_scale


def action_for(weights: Any) -> np.ndarray:
    """The ``weights`` action that moves at once to these weights; what they leave of 1 is cash."""
    weights = np.asarray(weights, dtype=np.float64)
    invested = weights.sum(-1, keepdims=True)
    if not ((weights >= 0).all() and (invested <= 1 + 1e-6).all()):
        raise UserError("weights must be numbers, none negative, that sum to at most 1")
    scores = (weights / (weights.max(-1, keepdims=True) + TINY)) ** 0.25
    return np.concatenate([2 * scores - 1, 1 - invested, np.ones_like(invested)], -1).astype(np.float32)


class PortfolioEnv(MarketEnv):
    """
    A long-only portfolio of N assets, traded once a day.

    ## Observation

    | key | shape | content |
    |---|---|---|
    | `indicators` | N x K | Scale-free indicators; all zero for an asset that has not traded for ten days |
    | `factors` | N x 9 | Eight loadings and the own variance of the trailing year's covariance, or |
    | `covariance` | N x N | with `covariance="full"`, the matrix itself |
    | `account` | N + 1 | The share of wealth in each asset, then in cash |

    ## Action

    With `action="weights"`, N scores, a reserve and a pace, all in [-1, 1]. The target releases
    `((1 + pace) / 2) ** 3` of every position. Of the cash then free it keeps the share `max(reserve, 0)`
    and spreads the rest in proportion to `(1 + score) ** 4`. So all zeros is equal weight, all -1 holds
    still, and `action_for(weights)` reaches any allocation at once, all cash included.

    With `action="shares"`, N numbers in [-1, 1]: each times `max_shares`, rounded, is an order in shares.

    ## Reward

    The day's return on wealth, after costs.

    ## Episodes and settings

    See `MarketEnv`.
    """

    simulator_class = PortfolioSimulator
    default_universe = "Portfolio-v0"
