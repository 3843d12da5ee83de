"""Catching look-ahead, by changing the future and comparing the past."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.prices import Prices

Feature = Callable[[Prices], pd.DataFrame]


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
    # Neighbouring cuts catch features that look ahead only to the end of a week or a month.
    for day in (days // 3, days // 2, days // 2 + 1, 3 * days // 4, days - 2):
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
