"""Catching look-ahead, by changing the future and comparing the past."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError

Feature = Callable[[Prices], pd.DataFrame]

OTHER_HISTORY_NOISE = 0.2  # in logs: far more than a day's move, so that any use of it shows
TESTED_GAPS = 4
TOLERANCE = 1e-9
# Good forecasts of daily returns have a rank correlation of 0.05 with them.
IMPLAUSIBLE_CORRELATION = 0.15
# On few days chance can exceed that, though not by this many standard errors.
STANDARD_ERRORS = 5
LEADS = range(1, 21)
NEARLY_ZERO = 1e-4


def change_future(prices: Prices, day: int, seed: int = 0) -> Prices:
    """The same prices up to ``day``, and another history after it."""
    rng = np.random.default_rng(seed)
    factor = np.ones(prices.close.shape)
    factor[day + 1 :] = np.exp(rng.normal(0, OTHER_HISTORY_NOISE, factor[day + 1 :].shape))
    changed = prices.map(lambda table: table * factor)
    index = None if prices.index is None else prices.index * factor[:, 0]
    cash_rate = None if prices.cash_rate is None else prices.cash_rate * factor[:, 0]
    return replace(changed, index=index, cash_rate=cash_rate, members=prices.members)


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
    sizes = np.abs(values.to_numpy()[np.isfinite(values)])
    if not sizes.size:
        raise UserError(f"feature {name!r} has no values on {prices.source}")
    for day in _days_to_cut_at(prices):
        for other in (change_future(prices, day), prices.between(None, prices.dates[day])):
            past = evaluate(name, feature, other).iloc[: day + 1]
            same = np.isclose(past, values.iloc[: day + 1], TOLERANCE, TOLERANCE * sizes.mean(), equal_nan=True)
            if not same.all():
                row, column = np.argwhere(~same)[-1]
                raise UserError(
                    f"feature {name!r} looks ahead: its value for {prices.tickers[column]} on "
                    f"{stamp(prices.dates[row])} depends on prices after {stamp(prices.dates[day])}"
                )
    return values


def _days_to_cut_at(prices: Prices) -> set[int]:
    n_days = len(prices.dates)
    # Two neighbouring days catch a feature that looks ahead only to the end of a week or a month.
    spread_out = {n_days // 3, n_days // 2, n_days // 2 + 1, 3 * n_days // 4, n_days - 2}
    # The last day of a gap catches one that fills the gap from its far side.
    priced = prices.close.notna().to_numpy()
    gap_ends = np.flatnonzero((priced[1:] & ~priced[:-1]).any(axis=1))
    return spread_out | set(gap_ends[:: len(gap_ends) // TESTED_GAPS + 1])


def leaking_features(prices: Prices) -> dict[str, str]:
    """By name, the features that show a trace of the future, and what that trace is."""
    traces = {name: foresight(values, prices.close) for name, values in prices.extras.items()}
    return {name: trace for name, trace in traces.items() if trace}


def foresight(feature: pd.DataFrame, close: pd.DataFrame) -> str | None:
    """
    Evidence that ready-made values were computed from later prices. Finding none proves nothing.

    No honest feature forecasts a day's return nearly as well as a shifted or centred one does.
    """
    feature = feature.where(np.isfinite(feature))
    if _is_scaled_by_whole_sample(feature):
        return "it has mean 0 and deviation 1 over the whole sample, so it was scaled with later days"

    returns = _ranks(close / close.shift() - 1)
    n_values = max(int((feature.notna() & close.notna()).sum().sum()), 1)
    limit = max(IMPLAUSIBLE_CORRELATION, STANDARD_ERRORS / max(feature.notna().any(axis=1).sum(), 1) ** 0.5)
    # A later price shows in the feature itself, in its change, or in its ratio to today's price.
    for view in (feature, feature.diff(), feature / close):
        ranks = _ranks(view)
        for lead in LEADS:
            correlation = np.vdot(ranks[:-lead], returns[lead:]) / n_values
            if abs(correlation) > limit:
                return f"it has a rank correlation of {correlation:.2f} with the return {lead} day(s) later"
    return None


def _is_scaled_by_whole_sample(feature: pd.DataFrame) -> bool:
    """Whether it is a z-score over all days, ticker by ticker or pooled."""
    if feature.shape[1] > 1 and feature.mean(axis=1).abs().max() < NEARLY_ZERO:
        return False  # it is scaled across each day's assets, which uses nothing later
    pooled = pd.DataFrame(feature.to_numpy().reshape(-1, 1))
    for values in (feature, pooled):
        centred = values.mean().abs() < NEARLY_ZERO
        # Dividing by n or by n - 1 makes a difference of under 1 / n.
        unit_deviation = (values.std() - 1).abs() < NEARLY_ZERO + 1 / values.count()
        if (centred & unit_deviation).all():
            return True
    return False


def _ranks(table: pd.DataFrame) -> np.ndarray:
    """Each column's ranks, with mean 0 and variance 1; a uniform variable's variance is 1/12."""
    return np.nan_to_num((table.rank(pct=True) - 0.5).to_numpy()) * 12**0.5
