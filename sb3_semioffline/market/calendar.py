"""How rows of prices relate to the passing of time."""

import math
from calendar import SATURDAY
from dataclasses import dataclass

import pandas as pd

from sb3_semioffline.data.times import CALENDAR_YEAR, DAY, bar_length, has_times

# Lengths of time, in trading days.
WEEK = 5
MONTH = 21
QUARTER = 63
HALF_YEAR = 126
YEAR = 252

DAYS_WITH_WEEKENDS = 365
WEEKEND_SHARE = 0.2  # of the rows, above which a market trades all week
# Over fewer days, one weekend or holiday more or less would decide the length of the year.
MIN_COUNTED_DAYS = 28
FEWEST_COVARIANCE_BARS = 36
# For so long without a trade an asset keeps its place in a portfolio, so that a weekend, a holiday or
# a missing row does not hand its share to the others. If its prices have ended for good, it is then delisted.
GRACE = 10


@dataclass(frozen=True)
class Calendar:
    """
    The one place that turns lengths of time into numbers of bars.

    :param bar: A bar's length
    :param days_a_bar: The trading days in one: 1/7 for hourly bars from 9:30 to 16:00, and about 5 for weekly ones
    :param trades_all_week: Whether a year has 365 trading days, and not 252
    """

    bar: pd.Timedelta = DAY
    days_a_bar: float = 1.0
    trades_all_week: bool = False

    @classmethod
    def of(cls, dates: pd.DatetimeIndex) -> "Calendar":
        bar = bar_length(dates)
        if bar > DAY:
            return cls(bar, YEAR * (bar / CALENDAR_YEAR))
        # Half days and outages are few, so they do not move the median.
        bars_a_day = dates.normalize().value_counts().quantile(0.5, interpolation="higher") if has_times(dates) else 1
        return cls(bar, 1 / bars_a_day, bool((dates.day_of_week >= SATURDAY).mean() > WEEKEND_SHARE))

    @property
    def is_daily(self) -> bool:
        return self.days_a_bar == 1

    @property
    def usual_bars_a_year(self) -> float:
        """For forecasts. Figures of the past count the bars that there were; see ``rows_a_year``."""
        return (DAYS_WITH_WEEKENDS if self.trades_all_week else YEAR) / self.days_a_bar

    def bars_in(self, days: int) -> int:
        """The bars in so many trading days, and at least one."""
        return max(round(days / self.days_a_bar), 1)

    def window(self, days: int) -> int:
        """
        The bars in an indicator's window, which for daily bars is ``days``.

        Shorter bars keep that number, as a trader's charts do, so that an agent looks about as far back as it acts
        ahead. Longer bars keep the time, but not so strictly that all the short windows become one bar.
        """
        return days if self.days_a_bar <= 1 else max(self.bars_in(days), math.ceil(days**0.5))

    @property
    def history(self) -> int:
        """The bars that the covariance is taken over, and that the indicators get to warm up."""
        return max(self.window(YEAR), FEWEST_COVARIANCE_BARS)

    @property
    def grace(self) -> int:
        """Ten bars, or ten days if that is longer; see ``GRACE``."""
        return max(GRACE, self.bars_in(GRACE))

    def per_bar(self, daily_deviation: float) -> float:
        """A day's volatility or Sharpe ratio, as that of a bar."""
        return daily_deviation * self.days_a_bar**0.5

    def rows_a_year(self, dates: pd.DatetimeIndex, days: range) -> float:
        """
        The rows in a year, counted over ``days``, so that annual figures agree with the time that passed.

        It is about 252 for US stocks, 243 for China's and 365 for coins, and in between where calendars mix.
        """
        first = max(min(days.start, days.stop - self.bars_in(MIN_COUNTED_DAYS)), 0)
        last = days.stop - 1
        years = (dates[last] - dates[first]) / CALENDAR_YEAR
        return (last - first) / years
