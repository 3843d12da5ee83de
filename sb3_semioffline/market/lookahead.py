"""Catching look-ahead, by changing the future and comparing the past."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError

Feature = Callable[[Prices], pd.DataFrame]
IMPLAUSIBLE = 0.15  # good forecasts of daily returns reach 0.05


def change_future(prices: Prices, day: int, seed: int = 0) -> Prices:
    """The same prices up to ``day``, and another history after it."""
    rng = np.random.default_rng(seed)
    factor = np.ones(prices.close.shape)
    factor[day + 1 :] = np.exp(rng.normal(0, 0.2, factor[day + 1 :].shape))
    changed = prices.map(lambda table: table * factor)
    return replace(changed, index=None if prices.index is None else prices.index * factor[:, 0])


def evaluate(name: str, feature: Feature, prices: Prices) -> pd.DataFrame:
    """Call a feature on a copy of the prices, and align its result with them."""
    result = feature(prices.map(lambda table: table.copy(deep=False)))
    if isinstance(result, pd.Series):  # one value a day holds for every asset
        result = pd.DataFrame(dict.fromkeys(prices.tickers, result))
    if (
        not isinstance(result, pd.DataFrame)
        or not set(prices.tickers) <= set(result.columns)
        or not result.index.isin(prices.dates).any()
    ):
        raise UserError(f"feature {name!r} must return a DataFrame of dates x tickers, like prices.close")
    return result.reindex(index=prices.dates, columns=prices.tickers).astype(float)


def causal_feature(name: str, feature: Feature, prices: Prices) -> pd.DataFrame:
    """The feature's values, unless they change when later prices are changed or cut off."""
    values = evaluate(name, feature, prices)
    known = np.abs(values.to_numpy()[np.isfinite(values)])
    if not known.size:
        raise UserError(f"feature {name!r} has no values on {prices.source}")
    days = len(prices.dates)
    # Neighbouring cuts catch features that look ahead only to the end of a week or a month, and cuts at the
    # end of a gap catch those that fill it from the other side.
    priced = prices.close.notna().to_numpy()
    gap_ends = (priced[1:] & ~priced[:-1]).any(1).nonzero()[0]
    for day in {days // 3, days // 2, days // 2 + 1, 3 * days // 4, days - 2, *gap_ends[:: len(gap_ends) // 4 + 1]}:
        for other in (change_future(prices, day), prices.between(None, prices.dates[day])):
            past = evaluate(name, feature, other).iloc[: day + 1]
            same = np.isclose(past, values.iloc[: day + 1], 1e-9, 1e-9 * known.mean(), equal_nan=True)
            if not same.all():
                row, column = np.argwhere(~same)[-1]
                raise UserError(
                    f"feature {name!r} looks ahead: its value for {prices.tickers[column]} on "
                    f"{prices.dates[row]:%Y-%m-%d} depends on prices after {prices.dates[day]:%Y-%m-%d}"
                )
    return values


def foresight(feature: pd.DataFrame, close: pd.DataFrame) -> str | None:
    """
    Evidence that ready-made values were computed from later prices. Finding none proves nothing.

    No honest feature forecasts a day's return nearly as well as a shifted or centred one does.
    """
    feature = feature.where(np.isfinite(feature))
    for values in (feature, pd.DataFrame(feature.to_numpy().reshape(-1, 1))):  # by ticker, then pooled
        scaled = (values.mean().abs() < 1e-4) & ((values.std() - 1).abs() < 1e-4 + 1 / values.count())
        by_day = feature.shape[1] > 1 and feature.mean(axis=1).abs().max() < 1e-4
        if scaled.all() and not by_day:
            return "it has mean 0 and deviation 1 over the whole sample, so it was scaled with later days"

    def ranks(table: pd.DataFrame) -> np.ndarray:
        return np.nan_to_num((table.rank(pct=True) - 0.5).to_numpy()) * 12**0.5

    returns = ranks(close / close.shift() - 1)
    count = max(int((feature.notna() & close.notna()).sum().sum()), 1)
    for view in map(ranks, (feature, feature.diff(), feature / close)):
        for lead in range(1, min(21, len(close))):
            correlation = np.vdot(view[:-lead], returns[lead:]) / count
            if abs(correlation) > max(IMPLAUSIBLE, 5 / len(close) ** 0.5):
                return f"it has a rank correlation of {correlation:.2f} with the return {lead} day(s) later"
    return None
