"""The market: everything that does not depend on the agent, computed once and read-only."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import check_choice
from sb3_semioffline.market.covariance import full_covariance, monthly_factors
from sb3_semioffline.market.indicators import INDICATORS, Bars, standardise

Array = Any  # a NumPy array or a torch tensor
ACTIVE_DAYS, DELISTING_DAYS = 10, 250
INDICATOR_LIMIT = 5.0


def rows(array: Array, day: Array) -> Array:
    """``array[day]`` as a copy that the caller owns, at twice the speed of indexing."""
    return array.take(day, 0) if isinstance(array, np.ndarray) else array.index_select(0, day)


@dataclass(frozen=True, eq=False)
class Market:
    """
    Arrays of days x assets. Row t is known at the close of day t.

    :param close: Adjusted closes, frozen at the last price through gaps; 1 before a listing
    :param open: Adjusted opens, and the close where there is no usable open
    :param unit: Adjusted shares per share at the source's own close
    :param tradable: Whether the asset has a price and traded freely
    :param active: Whether it was tradable within ten days. It then keeps its place in a portfolio, so that a
        weekend, a holiday or a missing row does not hand its share to the others
    :param delisted: 1 on the day that an asset without prices turns into cash; None if none does
    :param returns: Daily returns, with gaps filled from the index
    :param indicators: Days x assets x ``names``; all zero where the asset is not active
    :param factors: Months x assets x 9 covariance factors; ``month`` gives each day's row
    """

    prices: Prices
    names: tuple[str, ...]
    close: Array
    open: Array
    unit: Array
    tradable: Array
    active: Array
    delisted: Array | None
    returns: Array
    indicators: Array
    factors: Array
    month: Array
    _on_device: dict[str, "Market"] = field(default_factory=dict, repr=False)

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.prices.dates

    @property
    def tickers(self) -> list[str]:
        return self.prices.tickers

    def days_a_year(self, days: range) -> int:
        """365 where the market trades seven days a week over these days (at least four weeks), else 252."""
        dates = self.dates[max(min(days.start, days.stop - 28), 0) : days.stop]
        return 365 if len(dates) / ((dates[-1] - dates[0]).days + 1) > 0.9 else 252

    def equal_weights(self, day: Array) -> tuple[Array, Array]:
        """For a batch of days: equal weights in the active assets, and each one's gain by the next close."""
        active = self.active[day]
        weights = active / active.sum(-1)[..., None].clip(min=1)
        return weights, weights * (self.close[day + 1] / self.close[day] - 1)

    def observe(self, day: Array, covariance: str) -> dict[str, Array]:
        """The market's part of the observation on each ``day``."""
        if covariance == "full":
            return {"indicators": rows(self.indicators, day), "covariance": full_covariance(self.returns, day)}
        return {"indicators": rows(self.indicators, day), "factors": rows(self.factors, self.month[day])}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def to(self, device: Any) -> "Market":
        """The same market as torch tensors, which share its memory on the CPU."""
        import torch as th

        if str(device) not in self._on_device:
            with warnings.catch_warnings():  # torch has no read-only tensors, and says so
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                tensors = {name: th.as_tensor(array, device=device) for name, array in self.arrays().items()}
            self._on_device[str(device)] = replace(self, **tensors, _on_device={})  # type: ignore[arg-type]
        return self._on_device[str(device)]


def days_since(happened: Any) -> np.ndarray:
    """The days since each column was last true; more than any limit here if it never was."""
    days = np.arange(len(happened))[:, None]
    return days - np.maximum.accumulate(np.where(happened, days, -DELISTING_DAYS - 1))


def tradable_days(prices: Prices) -> pd.DataFrame:
    """Days with a price, less those with no volume or locked at a limit, where the data can tell."""
    tradable = prices.close.notna()
    if prices.volume is not None:
        tradable &= ~((prices.volume == 0) & (prices.volume > 0).cummax())
    if prices.high is not None and prices.low is not None:
        ranged = (prices.high > prices.low).astype(float).where(prices.close.notna())
        # Some files copy the close into every field, for part of their history or all of it.
        real_bars = ranged.rolling(60, min_periods=1).mean().ffill().shift() > 0.5
        moved = (prices.close / prices.close.ffill().shift() - 1).abs() > 1e-4
        tradable &= ~((prices.high == prices.low) & moved & real_bars)
    return tradable


def fill_gaps(prices: Prices) -> Bars:
    """Carry each asset through its gaps with the index, or else with the other assets' mean return."""
    priced = prices.close.notna()
    # At a weekend, or when most assets lack a price, their exchange is shut, and the few that trade say nothing.
    shut = (prices.dates.day_of_week >= 5) | (priced.sum(axis=1) < 0.5 * (days_since(priced) < ACTIVE_DAYS).sum(1))
    change = (prices.close / prices.close.shift() - 1).mean(axis=1).mask(shut)
    if prices.index is not None:
        change = (prices.index / prices.index.shift() - 1).fillna(change)
    index = (1 + change.fillna(0)).cumprod()
    close = prices.close.fillna(prices.close.div(index, axis=0).ffill().mul(index, axis=0))
    high, low = (close if table is None else table.fillna(close) for table in (prices.high, prices.low))
    return Bars(close, high, low, prices.volume)


def stack_indicators(
    bars: Bars, active: np.ndarray, indicators: Sequence[str], features: Sequence[pd.DataFrame]
) -> np.ndarray:
    stacked = np.ones((*active.shape, len(indicators) + len(features) + 1), dtype=np.float32)
    for k in range(stacked.shape[-1] - 1):
        extra = k - len(indicators)
        table = INDICATORS[indicators[k]](bars) if extra < 0 else standardise(features[extra])
        stacked[..., k] = np.nan_to_num(table.to_numpy(np.float32)).clip(-INDICATOR_LIMIT, INDICATOR_LIMIT)
    stacked[~active] = 0
    return stacked


_BUILT: WeakValueDictionary[tuple, Market] = WeakValueDictionary()


def build_market(prices: Prices, indicators: Sequence[str] = tuple(INDICATORS)) -> Market:
    """
    Build the market of these prices, or return it if it is already in use.

    :param prices: Their extra columns are observed as features
    :param indicators: Names of built-in indicators
    """
    for name in indicators:
        check_choice("indicator", name, INDICATORS)
    key = (prices.digest(), prices.source, tuple(prices.extras), tuple(indicators))
    if (market := _BUILT.get(key)) is not None:
        return market

    bars, tradable = fill_gaps(prices), tradable_days(prices).to_numpy()
    close = prices.close.ffill().fillna(1.0)
    returns = (bars.close / bars.close.shift() - 1).fillna(0).to_numpy()
    factors, month = monthly_factors(returns, prices.dates)
    active, delisted = days_since(tradable) < ACTIVE_DAYS, days_since(prices.close.notna()) == DELISTING_DAYS
    opens = close if prices.open is None else prices.open.where(prices.close.notna()).fillna(close)
    market = Market(
        prices=prices,
        names=(*indicators, *prices.extras, "active"),
        close=np.ascontiguousarray(close),
        open=np.ascontiguousarray(opens),
        unit=np.ascontiguousarray((prices.raw_close / prices.close).ffill().fillna(1.0)),
        tradable=np.ascontiguousarray(tradable),
        active=np.ascontiguousarray(active),
        delisted=np.ascontiguousarray(delisted, dtype=np.float64) if delisted.any() else None,
        returns=np.ascontiguousarray(returns, dtype=np.float32),
        indicators=stack_indicators(bars, active, indicators, list(prices.extras.values())),
        factors=factors,
        month=month,
    )
    for array in market.arrays().values():
        array.setflags(write=False)
    _BUILT[key] = market
    return market
