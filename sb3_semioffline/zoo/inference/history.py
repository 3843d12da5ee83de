"""How newer prices differ from those that a run has stored, over the days that both hold."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.lookahead import Feature, causal_feature

# A return that moves by less has only been rounded anew, as all are when a dividend rescales a history.
RESTATED = 1e-3
CENT = 0.01
RESTATED_FEATURE = 1e-4  # of its value
# Two tickers are one asset if they share this many returns, and this share of those agree.
FEWEST_SHARED_DAYS = 20
AGREEING = 0.95
COLUMNS = ["date", "ticker", "field", "was", "now"]


def _common_days(old: Prices, new: Prices) -> pd.DatetimeIndex:
    return old.dates.intersection(new.dates)


def _returns(prices: Prices, days: pd.DatetimeIndex) -> pd.DataFrame:
    return prices.close.loc[days].pct_change()


def renamed_tickers(old: Prices, new: Prices) -> dict[str, str]:
    """For each ticker that is gone, the new one that has its returns."""
    days = _common_days(old, new)
    gone = not_among(old.tickers, new.tickers)
    candidates = _returns(new, days)[not_among(new.tickers, old.tickers)]
    renamed = {}
    for ticker, returns in _returns(old, days)[gone].items():
        moved = returns[returns.abs() > RESTATED]  # all assets agree on days without a move
        agreeing = (candidates.loc[moved.index].sub(moved, axis=0).abs() <= RESTATED).mean()
        if len(moved) >= FEWEST_SHARED_DAYS and agreeing.max() >= AGREEING:
            renamed[str(ticker)] = str(agreeing.idxmax())
            candidates = candidates.drop(columns=agreeing.idxmax())
    return renamed


def not_among(tickers: list[str], others: list[str]) -> list[str]:
    keys = set(map(ticker_key, others))
    return [ticker for ticker in tickers if ticker_key(ticker) not in keys]


def check_features_follow(old: Prices, new: Prices, renamed: dict[str, str]) -> None:
    """A table of signals that still has the old name would leave the asset without them."""
    for (was, now), (name, table) in product(renamed.items(), new.extras.items()):
        if table[now].isna().all() and old.extras[name][was].notna().any():
            raise UserError(f"{was} is now {now}, and the feature {name!r} has no values for that; rename it there too")


def with_tickers_renamed(prices: Prices, names: dict[str, str]) -> Prices:
    return prices.map(lambda table: table.rename(columns=names)) if names else prices


def describe_tickers(old: list[str], new: list[str], renamed: dict[str, str]) -> list[str]:
    """:param new: With the old names for the ``renamed``"""
    changes = {
        "Renamed, as their returns show": [f"{was} is now {now}" for was, now in renamed.items()],
        "No longer traded": not_among(old, new),
        "Newly traded": not_among(new, old),
    }
    return [f"{change}: {listing(tickers, 20)}." for change, tickers in changes.items() if tickers]


def restatements(old: Prices, new: Prices) -> pd.DataFrame:
    """``date,ticker,field,was,now`` for each return and each feature's value that has changed, or come or gone."""
    days = _common_days(old, new)
    tickers = old.close.columns.intersection(new.close.columns)
    # Closes in cents move a cheap stock's return by more than the usual allowance.
    rounding = sum(CENT / prices.close.loc[days, tickers].fillna(np.inf).to_numpy() for prices in (old, new))
    allowance = np.clip(rounding, RESTATED, 10 * RESTATED)
    found = [_differences("return", _returns(old, days)[tickers], _returns(new, days)[tickers], allowance)]
    for name, table in old.extras.items():
        was = table.loc[days, tickers]
        now = new.extras[name].loc[days, tickers]
        found.append(_differences(name, was, now, RESTATED_FEATURE * was.abs().to_numpy()))
    return pd.concat(found, ignore_index=True)


def _differences(field: str, was: pd.DataFrame, now: pd.DataFrame, allowance: np.ndarray) -> pd.DataFrame:
    rows, assets = np.nonzero(((was - now).abs() > allowance) | (was.isna() != now.isna()))
    cells = [was.index[rows], was.columns[assets], field, was.to_numpy()[rows, assets], now.to_numpy()[rows, assets]]
    return pd.DataFrame(dict(zip(COLUMNS, cells, strict=True)))


def describe_restatements(old: Prices, new: Prices, restated: pd.DataFrame) -> list[str]:
    notes = []
    for field, cells in restated.groupby("field", sort=False):
        largest = cells.loc[(cells["now"] - cells["was"]).abs().fillna(0).idxmax()]
        what, style = ("returns", "+.2%") if field == "return" else (f"values of {field}", ".4g")
        was, now = ("none" if np.isnan(value) else format(value, style) for value in largest[["was", "now"]])
        notes.append(
            f"History was restated: {len(cells):,} {what} differ, of {listing(cells['ticker'].unique(), 5)}. Most "
            f"of all {largest['ticker']} on {stamp(largest['date'])}, from {was} to {now}. The new values are used."
        )
    first = max(old.dates[0], new.dates[0])
    last = min(old.dates[-1], new.dates[-1])
    changed_days = old.dates.symmetric_difference(new.dates)
    if changed := [stamp(day) for day in changed_days if first <= day <= last]:
        notes.append(f"History was restated: these days have come or gone: {listing(changed, 5)}.")
    return notes


def with_earlier_days(old: Prices, new: Prices, functions: Mapping[str, Feature | None]) -> Prices:
    """
    The new prices, with any older days and values of features that only the run has. Those days are rescaled.

    :param functions: Those of the features that have one, which is then applied to the whole history
    """
    old = old.map(lambda table: table.reindex(columns=new.tickers))
    dates = old.dates[old.dates < new.dates[0]].append(new.dates)
    extras = {name: table.combine_first(old.extras[name]).loc[dates, new.tickers] for name, table in new.extras.items()}
    if len(dates) == len(new.dates):
        return replace(new, extras=extras)
    ratios = (new.close / old.close).bfill().iloc[0]
    goes_on = old.close.iloc[-1].notna() & new.close.notna().any()
    if unmatched := list(ratios.index[ratios.isna() & goes_on]):
        raise UserError(
            f"{new.source} shares no day with the run for {listing(unmatched)}, so a split or a dividend in between "
            f"would go unnoticed; give prices from {stamp(old.dates[-1])} on, or from earlier"
        )

    def joined(earlier: pd.DataFrame | pd.Series | None, later: pd.DataFrame | pd.Series | None) -> pd.DataFrame | None:
        if earlier is None or later is None:
            return None
        return pd.concat([earlier[earlier.index < new.dates[0]], later])

    adjusted = [name for name in old.tables() if name not in ("raw_close", "volume")]
    old = replace(old, **{name: getattr(old, name) * ratios.fillna(1) for name in adjusted})
    if old.index is not None and new.index is not None:
        old = replace(old, index=old.index * (new.index / old.index).bfill().iloc[0])
    if lacking := old.tables().keys() - new.tables().keys():
        raise UserError(f"{new.source} lacks the run's {listing(sorted(lacking))}; add them, or give the whole history")
    parts: dict[str, Any] = {
        name: joined(getattr(old, name), getattr(new, name))
        for name in (*new.tables(), "index", "members", "cash_rate")
    }
    note = f"The days before {stamp(new.dates[0])} are those that the run had stored"
    whole = replace(new, **parts, extras=extras).noting(note)
    computed = {name: causal_feature(name, function, whole) for name, function in functions.items() if function}
    return replace(whole, extras=extras | computed)
