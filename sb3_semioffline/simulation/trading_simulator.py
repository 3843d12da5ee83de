"""What an agent sees, does and earns when it trades a few stocks, as in the DQN paper."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, at_most_one, positive, rows, total
from sb3_semioffline.settings import Count, Number
from sb3_semioffline.simulation.simulator import WEIGHT_LIMIT, Simulator, SimulatorSettings, State

OBSERVATION_LIMIT = WEIGHT_LIMIT  # logarithms never reach it


class TradingSettings(SimulatorSettings):
    """
    :param action: ``grid`` or ``continuous``
    :param levels: The grid's number of sizes in each direction
    :param risk_aversion: Weighs the squared daily profit against the profit; negative values seek risk
    """

    action: Literal["grid", "continuous"] = "grid"
    levels: Annotated[Count, Field(le=20)] = 2
    risk_aversion: Annotated[Number, Field(ge=-1000, le=1000)] = 0.0


@dataclass(frozen=True, eq=False)
class TradingSimulator(Simulator[np.ndarray]):
    """The simulator of ``TradingEnv``, whose docstring is the specification."""

    settings_class = TradingSettings
    # The paper's reward is the profit. With one stock, `min_weight` alone should be enough to go short.
    mandate_defaults: ClassVar[dict[str, Any]] = {"objective": "active", "net": (-1, 1)}

    settings: TradingSettings = field(default_factory=TradingSettings)

    @cached_property
    def grid(self) -> np.ndarray:
        """The continuous action behind each discrete one: hold, then each stock's sales and purchases."""
        sizes = np.linspace(-1, 1, 2 * self.settings.levels + 1)
        sizes = np.delete(sizes, self.settings.levels)  # the middle one is zero
        stocks = np.eye(len(self.market.tickers))
        hold = np.zeros(len(stocks))
        return np.array([hold, *(size * stock for stock in stocks for size in sizes)])

    @cached_property
    def _listed(self) -> np.ndarray:
        """A stock that lists during an episode has no starting price to be compared with."""
        return np.ascontiguousarray(self.market.prices.close.notna().cummax())

    @property
    def observation_space(self) -> spaces.Box:
        n_stocks, n_inputs = self.market.indicators.shape[1:]
        n_indicators = n_inputs - 1  # without the column that marks active assets
        # Each stock has a price, a position and its indicators. The account has a value and cash.
        size = n_stocks * (2 + n_indicators) + 2
        return spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (size,))

    @property
    def action_space(self) -> spaces.Space:
        if self.settings.action == "grid":
            return spaces.Discrete(len(self.grid))
        return spaces.Box(-1, 1, (len(self.market.tickers),))

    def observe(self, state: State) -> np.ndarray:
        account = state.account
        close = self.market.close
        indicators = rows(self.market.indicators, state.day)[..., :-1]
        observation = side_by_side(
            np.log(close[state.day] / close[state.first_day]) * self._listed[state.first_day],
            np.log(account.wealth / self.mandate.cash + TINY),
            account.weights,
            account.cash / (account.wealth + TINY),
            indicators.reshape(*indicators.shape[:-2], -1),
        )
        return observation.clip(-OBSERVATION_LIMIT, OBSERVATION_LIMIT) if self.broker.on_margin else observation

    def targets(self, state: State, action: np.ndarray) -> np.ndarray:
        if self.settings.action == "grid":
            action = self.grid[action]
        action = action * self.market.tradable[state.day]
        account = state.account
        share_of_cash = positive(action)
        share_sold = share_of_cash - action
        if self.broker.on_margin:  # there is no cash to run out of, so each moves that share of the way to its limit
            room_to_buy = self.limits.highest - account.weights
            room_to_sell = account.weights - self.limits.lowest
            return account.weights + share_of_cash * room_to_buy - share_sold * room_to_sell
        # Purchases that together ask for more than all the cash shrink alike.
        cash_weight = account.cash / (account.wealth + TINY)
        spendable = cash_weight * at_most_one(1 / (total(share_of_cash) + TINY))
        return account.weights * (1 - share_sold) + share_of_cash * spendable

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.settings.risk_aversion and self.mandate.objective != "active":
            raise UserError("risk_aversion is the paper's own objective, so leave out either it or objective")

    def reward(self, before: State, after: State) -> np.ndarray:
        if self.mandate.objective != "active":
            return super().reward(before, after)
        profit = (after.account.wealth - before.account.wealth) / self.mandate.cash
        utility = profit - 0.5 * self.settings.risk_aversion * profit**2
        return utility * self.settings.reward_scale


def side_by_side(*parts: np.ndarray) -> np.ndarray:
    """The parts of an observation, joined into float32 rows."""
    # A single account's cash is a scalar, and NumPy's float64 is a float.
    columns = [(part,) if isinstance(part, float) else part for part in parts]
    return np.concatenate(columns, -1, dtype=np.float32)
