"""The market: everything that does not depend on the agent, computed once and read-only."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Literal
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import check_choice
from sb3_semioffline.market.arrays import TINY, Array, namespace, rows, total
from sb3_semioffline.market.calendar import YEAR, Calendar
from sb3_semioffline.market.covariance import full_covariance, refitted_factors
from sb3_semioffline.market.indicators import INDICATOR_LIMIT, INDICATORS, Bars, squash, standardise
from sb3_semioffline.market.listings import find_delistings, happened_recently, tradable_days

if TYPE_CHECKING:
    import torch as th

Covariance = Literal["factors", "full"]

SATURDAY = 5
CELLS_AT_ONCE = 200_000


@dataclass(frozen=True, eq=False)
class Market(Generic[Array]):
    """
    Arrays of days x assets. Row t is known at the close of day t; only the two about delistings look further.

    Here and in all later layers a *day* is a row, whatever the length of the bars.

    :param names: The names of the indicators, then of the features, then ``active``
    :param close: Adjusted closes, frozen at the last price through gaps; 1 before a listing
    :param open: Adjusted opens, and the close where there is no usable open
    :param unit: Adjusted shares per share at the source's own close
    :param tradable: Whether the asset has a price and traded freely
    :param unfrozen: Whether it was tradable lately, so that a holiday does not take it out of a portfolio
    :param active: Whether it is unfrozen and a member, and so may be held
    :param delisted: 1 on the day that an asset whose prices have ended becomes cash; None if none does
    :param delisting_loss: For each asset, the share of its last price that is lost then, by default
    :param returns: Daily returns, with gaps filled from the index
    :param indicators: Days x assets x ``names``; all zero where the asset is not active
    :param factors: Fits x assets x 9 covariance factors; there is a fit a month, or one a day for shorter bars
    :param month: Each day's row of ``factors``
    """

    prices: Prices
    calendar: Calendar
    names: tuple[str, ...]
    close: Array
    open: Array
    unit: Array
    tradable: Array
    unfrozen: Array
    active: Array
    delisted: Array | None
    delisting_loss: Array
    returns: Array
    indicators: Array
    factors: Array
    month: Array
    _on_device: dict[str, "Market[th.Tensor]"] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"Market({len(self.tickers)} assets, {stamp(self.dates[0])} to {stamp(self.dates[-1])})"

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.prices.dates

    @property
    def tickers(self) -> list[str]:
        return self.prices.tickers

    @cached_property
    def digest(self) -> str:
        """That of its prices."""
        return self.prices.digest()

    def days_a_year(self, days: range) -> float:
        """The number of rows in a year, counted over these days."""
        return self.calendar.rows_a_year(self.dates, days)

    def equal_weights(self, day: Array) -> Array:
        """Equal weights in the active assets."""
        xp = namespace(self.close)
        active = xp.astype(self.active[day], xp.float64)
        return active / (total(active) + TINY)

    def variances(self, day: Array) -> Array:
        """Each asset's variance a year, as the factors forecast it."""
        factors = self._exact_factors(day)
        return self._to_a_year * ((factors[..., :-1] ** 2).sum(-1) + factors[..., -1])

    def covariance_of(self, day: Array, weights: Array, other_weights: Array) -> Array:
        """The covariance a year of two portfolios' returns, as the factors forecast it."""
        factors = self._exact_factors(day)
        loadings = factors[..., :-1]
        exposure = (weights[..., None] * loadings).sum(-2)
        other_exposure = (other_weights[..., None] * loadings).sum(-2)
        return self._to_a_year * (total(exposure * other_exposure) + total(weights * other_weights * factors[..., -1]))

    @property
    def _to_a_year(self) -> float:
        """From the 252 bars that the factors are scaled to."""
        return self.calendar.usual_bars_a_year / YEAR

    def _exact_factors(self, day: Array) -> Array:
        """In the account's precision."""
        xp = namespace(self.close)
        return xp.astype(self.factors[self.month[day]], xp.float64)

    def observe(self, day: Array, covariance: Covariance) -> dict[str, Array]:
        """The market's part of the observation on each ``day``."""
        indicators = rows(self.indicators, day)
        if covariance == "full":
            return {"indicators": indicators, "covariance": full_covariance(self.returns, day, self.calendar.history)}
        return {"indicators": indicators, "factors": rows(self.factors, self.month[day])}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def to(self, device: "th.device | str") -> "Market[th.Tensor]":
        """The same market as torch tensors, which share its memory on the CPU."""
        import torch as th

        if isinstance(self.close, th.Tensor):
            return self
        if str(device) not in self._on_device:
            with warnings.catch_warnings():  # torch has no read-only tensors, and says so
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                tensors = {name: th.as_tensor(array, device=device) for name, array in self.arrays().items()}
            self._on_device[str(device)] = replace(self, **tensors, _on_device={})  # type: ignore[arg-type, assignment]
        return self._on_device[str(device)]


def fill_gaps(prices: Prices) -> Bars:
    """Carry each asset through its gaps with the index, or else with the other assets' mean return."""
    calendar = Calendar.of(prices.dates)
    priced = prices.close.notna()
    # At a weekend, or when most assets lack a price, their exchange is shut. The few that trade say nothing of them.
    expected = happened_recently(priced.to_numpy(), calendar.grace).sum(axis=1)
    shut = (prices.dates.day_of_week >= SATURDAY) | (priced.sum(axis=1) < expected / 2)
    change = (prices.close / prices.close.shift() - 1).mean(axis=1).mask(shut)
    if prices.index is not None:
        change = (prices.index / prices.index.shift() - 1).fillna(change)
    level = (1 + change.fillna(0)).cumprod()

    carried = prices.close.div(level, axis=0).ffill().mul(level, axis=0)
    close = prices.close.fillna(carried)
    high = close if prices.high is None else prices.high.fillna(close)
    low = close if prices.low is None else prices.low.fillna(close)
    return Bars(close, high, low, prices.volume, calendar)


def stack_inputs(
    bars: Bars, active: np.ndarray, indicators: Sequence[str], features: list[pd.DataFrame], clip_features: bool
) -> np.ndarray:
    """Days x assets x inputs: the indicators, the features, and a last column that is 1 for an active asset."""
    stacked = np.ones((*active.shape, len(indicators) + len(features) + 1), dtype=np.float32)

    features = [standardise(feature, bars.calendar) for feature in features]
    features = features if clip_features else [squash(feature) for feature in features]

    # An asset's indicators depend on no other's. A few assets at a time fit the processor's cache.
    n_days, n_assets = active.shape
    width = max(CELLS_AT_ONCE // n_days, 1)
    for assets in (slice(first, first + width) for first in range(0, n_assets, width)):
        some = bars.of(assets)
        tables = [*(INDICATORS[name](some) for name in indicators), *(feature.iloc[:, assets] for feature in features)]
        if tables:
            values = np.array([table.to_numpy().T for table in tables], dtype=np.float32)
            values = np.nan_to_num(values, copy=False).clip(-INDICATOR_LIMIT, INDICATOR_LIMIT)
            stacked[:, assets, :-1] = values.T
    stacked[~active] = 0
    return stacked


_IN_USE: WeakValueDictionary[tuple[object, ...], Market] = WeakValueDictionary()


def build_market(prices: Prices, indicators: Sequence[str] = tuple(INDICATORS), clip_features: bool = False) -> Market:
    """
    Build the market of these prices, or return it if it is already in use.

    :param prices: Their extra columns are observed as features
    :param indicators: Names of built-in indicators
    :param clip_features: Whether a feature's outliers are cut off at the limit, and not bent towards it
    """
    for name in indicators:
        check_choice("indicator", name, INDICATORS)
    key = (prices.digest(), prices.source, prices.notes, tuple(prices.extras), tuple(indicators), clip_features)
    market = _IN_USE.get(key)
    if market is None:
        market = _IN_USE[key] = _compute_market(prices, indicators, clip_features)
    return market


def _by_column(table: pd.DataFrame) -> pd.DataFrame:
    """Sums round by the order in memory, so the same prices must always lie there alike."""
    return pd.DataFrame(np.asfortranarray(table), table.index, table.columns, copy=False)


def _compute_market(prices: Prices, indicators: Sequence[str], clip_features: bool) -> Market:
    calendar = Calendar.of(prices.dates)
    delistings = find_delistings(prices, calendar)
    # A last close of 0 marks a total loss. Nothing trades at it, and no indicator can be made of it.
    quoted = replace(prices, close=prices.close.mask(prices.close == 0)).map(_by_column)

    close = quoted.close.ffill().fillna(1.0)
    opens = close if quoted.open is None else quoted.open.where(quoted.close.notna()).fillna(close)
    tradable = tradable_days(quoted).to_numpy()
    unfrozen = np.ascontiguousarray(happened_recently(tradable, calendar.grace))
    features = list(quoted.extras.values())
    members = None
    active = unfrozen
    if prices.members is not None:
        # Other assets are often in a file only because they joined later, so nothing is fitted on them.
        members = (prices.members > 0).to_numpy()
        features = [feature.where(members) for feature in features]
        active = unfrozen & members
    bars = fill_gaps(quoted)
    returns = np.ascontiguousarray((bars.close / bars.close.shift() - 1).fillna(0))
    factors, month = refitted_factors(returns, prices.dates, calendar, members)
    # Rows are read a day at a time, so each is made contiguous.
    market = Market(
        prices=prices,
        calendar=calendar,
        names=(*indicators, *prices.extras, "active"),
        close=np.ascontiguousarray(close),
        open=np.ascontiguousarray(opens),
        unit=np.ascontiguousarray((quoted.raw_close / quoted.close).ffill().fillna(1.0)),
        tradable=np.ascontiguousarray(tradable),
        unfrozen=unfrozen,
        active=np.ascontiguousarray(active),
        delisted=delistings.days if delistings.days.any() else None,
        delisting_loss=delistings.losses,
        returns=np.ascontiguousarray(returns, dtype=np.float32),
        indicators=stack_inputs(bars, active, indicators, features, clip_features),
        factors=factors,
        month=month,
    )
    for array in market.arrays().values():
        array.setflags(write=False)
    return market
