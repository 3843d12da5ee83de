"""The stock-trading env of the DQN paper."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from sb3_semioffline.envs.batched import Infos
from sb3_semioffline.envs.market_env import MarketEnv, MarketVecEnv
from sb3_semioffline.errors import check_choice, check_range
from sb3_semioffline.market.market import Array, rows
from sb3_semioffline.simulation.account import TINY, Account, positive, total
from sb3_semioffline.simulation.simulator import Simulator, State, side_by_side

OBSERVATION_LIMIT = 100.0  # of logarithms, so never reached


@dataclass(frozen=True, eq=False)
class TradingSimulator(Simulator):
    """
    :param action: ``grid`` or ``continuous``
    :param levels: The grid's number of sizes in each direction
    :param risk_aversion: Weighs the squared daily profit against the profit; negative values seek risk
    :param reward_scale: Multiplies the reward
    """

    action: str = "grid"
    levels: int = 2
    risk_aversion: float = 0.0
    reward_scale: float = 1.0

    def __post_init__(self) -> None:
        check_choice("action", self.action, ("grid", "continuous"))
        check_choice("levels", self.levels, range(1, 21))
        check_range("risk_aversion", self.risk_aversion, -1000, 1000)
        check_range("reward_scale", self.reward_scale, 1e-9)

    @cached_property
    def grid(self) -> np.ndarray:
        """The continuous action behind each discrete one: hold, then each stock's sales and purchases."""
        sizes = np.delete(np.linspace(-1, 1, 2 * self.levels + 1), self.levels)
        n = len(self.market.tickers)
        return np.vstack([np.zeros(n), np.kron(np.eye(n), sizes[:, None])])

    @property
    def observation_space(self) -> spaces.Box:
        n, k = self.market.indicators.shape[1:]
        return spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (n * (k + 1) + 2,))

    @property
    def action_space(self) -> spaces.Space:
        if self.action == "grid":
            return spaces.Discrete(len(self.grid))
        return spaces.Box(-1, 1, (len(self.market.tickers),))

    def observe(self, state: State) -> np.ndarray:
        account, close = state.account, self.market.close
        indicators = rows(self.market.indicators, state.day)[..., :-1]
        return side_by_side(
            np.log(close[state.day] / close[state.first_day]) * self._listed[state.first_day],
            np.log(account.wealth / self.rules.cash + TINY),
            account.weights,
            account.cash / (account.wealth + TINY),
            indicators.reshape(*indicators.shape[:-2], -1),
        )

    @cached_property
    def _listed(self) -> np.ndarray:
        """A stock that lists during an episode has no starting price to be compared with."""
        return np.ascontiguousarray(self.market.prices.close.notna().cummax())

    def targets(self, state: State, action: Array) -> Array:
        action = (self.grid[action] if self.action == "grid" else action) * self.market.tradable[state.day]
        account, buys = state.account, positive(action)
        spend = account.cash / (account.wealth + TINY) / (1 + positive(total(buys) - 1))
        return account.weights * (1 + (action - buys)) + buys * spend

    def reward(self, before: Account, after: Account) -> Array:
        profit = (after.wealth - before.wealth) / self.rules.cash
        return profit * (self.reward_scale - profit * (0.5 * self.risk_aversion * self.reward_scale))


class TradingVecEnv(MarketVecEnv):
    def infos(self, days: np.ndarray, credits: np.ndarray) -> Infos:
        # No learner of this env reads them, and filling them would take longer than the step.
        return [{} for _ in range(self.num_envs)]


class TradingEnv(MarketEnv):
    """
    One stock, or a few in one account, traded once a day.

    ## Observation

    | entries | content |
    |---|---|
    | N | The log of each price over its price at the episode's start |
    | 1 | The log of the account's value over its value at the episode's start |
    | N | Each position, as a share of that value |
    | 1 | Cash, likewise |
    | N x K | Each stock's indicators, unless `indicators=False` |

    ## Action

    With `action="continuous"`, a number in [-1, 1] for each stock: a positive one spends that share of the
    cash, a negative one sells that share of the position. With `action="grid"`, action 0 holds and each
    other trades one stock by one of `2 * levels` sizes, from selling all to spending all.

    ## Reward

    The day's profit p as a share of the starting cash, so that an episode's rewards add up to its profit.
    A risk preference makes it `p - risk_aversion / 2 * p ** 2`.

    ## Episodes and settings

    See `MarketEnv`.
    """

    simulator_class = TradingSimulator
    default_universe = "Trading-v0"

    def batched(self, n_envs: int) -> TradingVecEnv:
        return TradingVecEnv(self, n_envs)
