"""The days on which a portfolio is decided."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np
import pandas as pd

from sb3_semioffline.market.arrays import Array, as_numpy, like
from sb3_semioffline.market.calendar import MONTH, WEEK
from sb3_semioffline.market.market import Market

# For each calendar schedule: pandas' name for its period, and the trading days in one.
CALENDARS = {"daily": ("D", 1), "weekly": ("W", WEEK), "monthly": ("M", MONTH)}


@dataclass(frozen=True, eq=False)
class Schedule(Generic[Array]):
    """
    An episode's first close is a decision. Later ones follow every so many bars, or at the first close of each day,
    week or month on which most assets trade. Unlike the last close of a period, the first is known when it comes.
    """

    market: Market[Array]
    rebalance: int | str

    @cached_property
    def is_every_bar(self) -> bool:
        return self.rebalance == 1

    @cached_property
    def usual_bars(self) -> int:
        """From one decision to the next."""
        if isinstance(self.rebalance, int):
            return self.rebalance
        return self.market.calendar.bars_in(CALENDARS[self.rebalance][1])

    @cached_property
    def most_bars(self) -> int:
        """The longest wait for the next decision."""
        next_days = as_numpy(self._next_days)
        return int((next_days - np.arange(len(next_days))).max())

    @cached_property
    def _opens_period(self) -> Array:
        """For each day, whether the calendar calls for a decision."""
        opens = np.zeros(len(self.market.dates), dtype=bool)
        if isinstance(self.rebalance, str):
            is_open = as_numpy(self.market.tradable).sum(1) * 2 >= as_numpy(self.market.unfrozen).sum(1)
            periods = self.market.dates[is_open].to_period(CALENDARS[self.rebalance][0])
            opens[is_open] = ~periods.duplicated()
        return like(self.market.close, opens)

    @cached_property
    def _next_days(self) -> Array:
        days = np.arange(len(self.market.dates))
        if isinstance(self.rebalance, int):
            return like(self.market.close, days + self.rebalance)
        decisions = np.append(np.flatnonzero(as_numpy(self._opens_period)), len(days))
        return like(self.market.close, decisions[decisions.searchsorted(days, side="right")])

    def next_day(self, day: Array) -> Array:
        """The decision after the one on ``day``. It can lie beyond the market's last row."""
        return day + 1 if self.is_every_bar else self._next_days[day]

    def is_due(self, day: Array, first_day: Array) -> Array:
        """Whether an episode that began on ``first_day`` decides on ``day``."""
        elapsed = day - first_day
        is_counted = elapsed % self.rebalance == 0 if isinstance(self.rebalance, int) else elapsed == 0
        return self._opens_period[day] | is_counted

    def describe_next(self, day: int, first_day: int) -> str:
        """When the decision after ``day`` is due, in words. Later trading days are not known yet."""
        if first_day == day + 1:
            return "at the next close"
        if isinstance(self.rebalance, int):
            bars = self.rebalance - (day - first_day) % self.rebalance
            unit = "trading days" if self.market.calendar.is_daily else "bars"
            return "at the next close" if bars == 1 else f"in {bars} {unit}"
        next_period = pd.Period(self.market.dates[day], CALENDARS[self.rebalance][0]) + 1
        return f"at the first close on or after {next_period.start_time:%Y-%m-%d}"
