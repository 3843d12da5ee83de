"""
Causal, scale-free indicators, computed for all assets at once.

Each is in units of the asset's own recent volatility or is a bounded oscillator, so no scaler is fitted. Windows are
given in days, and ``Calendar.window`` says how many bars those are.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from sb3_semioffline.market.calendar import HALF_YEAR, MONTH, QUARTER, WEEK, YEAR, Calendar

# Price differences below this share of the price are rounding, and must not decide a comparison.
ROUNDING = 1e-6
# These keep a price that never moves from causing a division by zero.
MIN_VARIANCE = 1e-8
MIN_MOVE = 1e-9
USUAL_VOLATILITY = 0.02  # a stock's, a day
# No input is larger than the limit. Beyond the knee a feature bends towards it, and so keeps its order.
INDICATOR_LIMIT = 5.0
KNEE = 2.5
CCI_SCALE = 0.015  # part of that index's definition


@dataclass(frozen=True, eq=False)
class Bars:
    """Prices without gaps from each asset's listing on."""

    close: pd.DataFrame
    high: pd.DataFrame
    low: pd.DataFrame
    volume: pd.DataFrame | None
    calendar: Calendar = field(default_factory=Calendar)

    def of(self, assets: slice) -> "Bars":
        close, high, low = (table.iloc[:, assets] for table in (self.close, self.high, self.low))
        return Bars(close, high, low, None if self.volume is None else self.volume.iloc[:, assets], self.calendar)

    def window(self, days: int) -> int:
        return self.calendar.window(days)

    @cached_property
    def returns(self) -> pd.DataFrame:
        return np.log(self.close).diff()

    @cached_property
    def moves(self) -> pd.DataFrame:
        """The returns, with 0 before a listing."""
        return self.returns.fillna(0)

    @cached_property
    def band(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The middle and the deviation of Bollinger's."""
        window = self.window(20)
        return sma(self.close, window), self.close.rolling(window, min_periods=2).std()

    @cached_property
    def sigma(self) -> pd.DataFrame:
        """The volatility a bar, which is the unit of most indicators."""
        return volatility(self, HALF_YEAR)


def volatility(bars: Bars, days: int) -> pd.DataFrame:
    variance = (bars.returns**2).ewm(span=bars.window(days), min_periods=bars.window(WEEK)).mean()
    return np.sqrt(variance + MIN_VARIANCE * bars.calendar.days_a_bar)


def trend(bars: Bars, days: int) -> pd.DataFrame:
    """The smoothed return over about ``days``; a random walk gives it unit variance."""
    window = bars.window(days)
    return bars.moves.ewm(span=window, adjust=False).mean() * window**0.5 / bars.sigma


def volume_surge(bars: Bars) -> pd.DataFrame:
    """The log of the last week's volume over the last quarter's."""
    if bars.volume is None:
        return pd.DataFrame(0.0, bars.close.index, bars.close.columns)
    volume = np.log(bars.volume.where(bars.volume > 0))
    return volume.ewm(span=bars.window(WEEK)).mean() - volume.ewm(span=bars.window(QUARTER)).mean()


def distance(bars: Bars, level: pd.DataFrame, days: int) -> pd.DataFrame:
    """How far ``level`` lies above the close, against a random walk's distance from its ``days`` mean."""
    usual_distance = bars.sigma * (bars.window(days) / 3) ** 0.5
    return (level / bars.close - 1) / usual_distance


def sma(prices: pd.DataFrame, window: int) -> pd.DataFrame:
    return prices.rolling(window, min_periods=1).mean()


def wilder(moves: pd.DataFrame, window: int) -> pd.DataFrame:
    """Wilder's smoothing, on which RSI and DX are defined."""
    return moves.ewm(alpha=1 / window).mean()


def macd(bars: Bars) -> pd.DataFrame:
    return bars.close.ewm(span=bars.window(12)).mean() - bars.close.ewm(span=bars.window(26)).mean()


def bollinger(bars: Bars, deviations: float) -> pd.DataFrame:
    middle, deviation = bars.band
    return middle + deviations * deviation


def rsi(bars: Bars, days: int) -> pd.DataFrame:
    """The relative strength index: the share of recent movement that was upwards, from 0 to 100."""
    change = bars.close.diff()
    window = bars.window(days)
    return 50 + 50 * wilder(change, window) / (wilder(change.abs(), window) + MIN_MOVE * bars.close)


def cci(bars: Bars, days: int) -> pd.DataFrame:
    """The commodity channel index: the distance from the mean price, in mean absolute deviations."""
    typical = (bars.high + bars.low + bars.close) / 3
    window = bars.window(days)
    mean = sma(typical, window)
    values = typical.to_numpy()
    centre = mean.to_numpy()
    # Pandas has no fast rolling mean deviation, so it is summed one lag at a time.
    deviation = np.zeros_like(values)
    for lag in range(min(window, len(values))):
        deviation[lag:] += np.abs(values[: len(values) - lag] - centre[lag:])
    return (typical - mean) / (CCI_SCALE * (deviation / window).clip(ROUNDING * values))


def dx(bars: Bars, days: int) -> pd.DataFrame:
    """The directional index: how one-sided the recent new highs and lows were, from 0 to 100."""
    up = bars.high.diff().clip(lower=0)
    down = -bars.low.diff().clip(upper=0)
    tie = ROUNDING * bars.close
    # Each day counts only towards the larger of its two moves.
    rise = wilder(up * (up > down + tie), bars.window(days))
    fall = wilder(down * (down > up + tie), bars.window(days))
    return 100 * (rise - fall).abs() / (rise + fall + MIN_MOVE * bars.close)


# The numbers in these two tables shift and scale each indicator to a mean near 0 and a deviation near 1.
# Stored models depend on them.
PAPER_INDICATORS: dict[str, Callable[[Bars], pd.DataFrame]] = {
    "macd": lambda bars: macd(bars) / (bars.close * bars.sigma),
    "boll_ub": lambda bars: distance(bars, bollinger(bars, 2), 20) - 1.5,
    "boll_lb": lambda bars: distance(bars, bollinger(bars, -2), 20) + 1.5,
    "rsi_30": lambda bars: (rsi(bars, 30) - 50) / 8,
    "cci_30": lambda bars: cci(bars, 30) / 110,
    "dx_30": lambda bars: dx(bars, 30) / 15 - 1,
    "sma_30": lambda bars: distance(bars, sma(bars.close, bars.window(30)), 30),
    "sma_60": lambda bars: distance(bars, sma(bars.close, bars.window(60)), 60),
}
INDICATORS: dict[str, Callable[[Bars], pd.DataFrame]] = {
    **{f"trend_{days}": partial(trend, days=days) for days in (1, WEEK, 2 * WEEK, MONTH, QUARTER, HALF_YEAR, YEAR)},
    "volatility": lambda bars: 2 * np.log(bars.sigma / bars.calendar.per_bar(USUAL_VOLATILITY)),
    "volatility_change": lambda bars: 3 * np.log(volatility(bars, MONTH) / bars.sigma),
    "volume_surge": lambda bars: 3 * volume_surge(bars),
    **PAPER_INDICATORS,
}


def standardise(feature: pd.DataFrame, calendar: Calendar) -> pd.DataFrame:
    """Put a user's feature on the indicators' scale, by all assets' values over the trailing year."""

    def trailing(daily: pd.Series) -> pd.Series:
        return daily.rolling(max(calendar.bars_in(YEAR), calendar.history), min_periods=1).mean()

    feature = feature.where(np.isfinite(feature))
    mean = trailing(feature.mean(axis=1))
    deviation = np.sqrt(trailing((feature**2).mean(axis=1)).sub(mean**2).clip(lower=0))
    varies = deviation > ROUNDING * mean.abs()
    return feature.sub(mean, axis=0).div(deviation.where(varies), axis=0)


def squash(feature: pd.DataFrame) -> pd.DataFrame:
    """Bring a standardised feature within the limit, so that a crisis still differs from a bad day."""
    room = INDICATOR_LIMIT - KNEE
    beyond = (feature.abs() - KNEE).clip(lower=0)
    return feature.clip(-KNEE, KNEE) + np.sign(feature) * room * beyond / (room + beyond)
