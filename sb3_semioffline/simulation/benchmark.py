"""The portfolio that an agent is measured against, and that its zero action holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np
import pandas as pd

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import Array, as_numpy, like, total
from sb3_semioffline.market.calendar import MONTH
from sb3_semioffline.market.market import Market
from sb3_semioffline.simulation.mandate import Mandate, by_ticker
from sb3_semioffline.simulation.objectives import ORDINARY_VOLATILITY

LEAST_VOLATILITY = 1e-3  # a day; without it, a benchmark of bills would make any risk look enormous
ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Benchmark(Generic[Array]):
    """A mandate's benchmark on one market, before any limit."""

    market: Market[Array]
    mandate: Mandate

    @cached_property
    def fixed_weights(self) -> Array | None:
        """None for equal weight, whose assets change from day to day."""
        given = self.mandate.benchmark
        if given == "equal_weight":
            return None
        named = dict(given) if isinstance(given, dict) else {given: 1.0}
        if "cash" in named and abs(sum(named.values()) - 1) > ROUNDING:
            raise UserError(f"the benchmark states its cash, so its weights must sum to 1, not {sum(named.values()):g}")
        named.pop("cash", None)
        return like(self.market.close, by_ticker("benchmark", named, self.market.tickers, default=0.0))

    def weights(self, day: Array) -> Array:
        """The share of an asset that is not active is left in cash, unless it is equal weight's."""
        if self.fixed_weights is None:
            return self.market.equal_weights(day)
        return self.fixed_weights * self.market.active[day]

    @cached_property
    def volatility(self) -> Array:
        """For each close, the deviation of a bar's return over the latest ones. For cash it is equal weight's."""
        close = as_numpy(self.market.close)
        days = like(self.market.close, np.arange(len(close) - 1))
        is_cash = self.fixed_weights is not None and not self.fixed_weights.any()
        weights = as_numpy(self.market.equal_weights(days) if is_cash else self.weights(days))
        returns = np.append(np.nan, total(weights * (close[1:] / close[:-1] - 1)))
        calendar = self.market.calendar
        deviation = pd.Series(returns).rolling(calendar.history, min_periods=calendar.window(MONTH)).std()
        deviation = deviation.fillna(calendar.per_bar(ORDINARY_VOLATILITY))
        return like(self.market.close, deviation.clip(lower=calendar.per_bar(LEAST_VOLATILITY)).to_numpy())
