"""
What a mandate adds to the prices: who may be held when, what cash earns, and the index as an asset.

They are laid on the prices' own dates and tickers, so a run stores them, and a sweep sends them, with its prices.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.containers import describe
from sb3_semioffline.data.readers.members import read_members
from sb3_semioffline.data.readers.rates import read_rates
from sb3_semioffline.data.signals import as_of
from sb3_semioffline.data.tickers import TickerFinder
from sb3_semioffline.data.times import DAY, stamp
from sb3_semioffline.errors import UserError

TableSource: TypeAlias = str | Path | pd.DataFrame | pd.Series

SIDE_SETTINGS = ("members", "cash_rate")
# In place of a file's name: the prices carry this table already.
STORED = "stored with the prices"
INDEX = "index"
STALE_RATE = pd.Timedelta(days=45)


def is_table(setting: object) -> bool:
    return isinstance(setting, TableSource)


def side_paths(settings: Mapping[str, Any]) -> list[Path]:
    """The files that the settings name."""
    given = (settings.get(name) for name in SIDE_SETTINGS)
    return [Path(path) for path in given if isinstance(path, str | Path) and path != STORED]


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for prices that ``with_side_data`` has been through."""
    return {**settings, **{name: STORED for name in SIDE_SETTINGS if is_table(settings.get(name))}}


def as_recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as a config holds them: a file by its full path, so that newer prices can have it read again."""
    paths = {name: settings[name] for name in SIDE_SETTINGS if side_paths({name: settings.get(name)})}
    return as_stored(settings) | {name: str(Path(path).expanduser().resolve()) for name, path in paths.items()}


def with_side_data(prices: Prices, settings: Mapping[str, Any]) -> Prices:
    """The prices with what these env settings call for, and without what they do not."""
    if settings.get("benchmark") == INDEX and INDEX not in prices.tickers:
        prices = _with_index_as_asset(prices)
    for name, attach in (("members", _with_members), ("cash_rate", _with_rates)):
        source = settings.get(name)
        if not is_table(source):
            absent: dict[str, Any] = {name: None}
            prices = prices if getattr(prices, name) is None else replace(prices, **absent)
        elif not (isinstance(source, str) and source == STORED):
            prices = attach(prices, source, settings)
        elif getattr(prices, name) is None:
            raise UserError(f"{name} was a table in memory, which covers only the run's own prices; pass {name} again")
    return prices


def _with_index_as_asset(prices: Prices) -> Prices:
    """It stands for a fund that tracks the index."""
    if prices.index is None:
        raise UserError(f"benchmark:index needs an index, and {prices.source} has none; name a fund's ticker instead")
    wider = prices.map(lambda table: table.assign(**{INDEX: np.nan}))
    closes = {name: getattr(wider, name).assign(**{INDEX: prices.index}) for name in ("close", "raw_close")}
    return replace(wider, **closes)


def _with_members(prices: Prices, source: TableSource, settings: Mapping[str, Any]) -> Prices:
    name = describe(source)
    spells = read_members(source)
    dates = prices.dates
    finder = TickerFinder(prices.tickers)
    is_member = np.zeros(prices.close.shape)
    unpriced = set()
    for ticker, start, end in spells.itertuples(index=False):
        days = slice(dates.searchsorted(start), dates.searchsorted(end + DAY))
        place = finder.place(ticker)
        if place is not None:
            is_member[days, place] = 1
        elif days.stop > days.start:
            unpriced.add(ticker)

    has_members = is_member.sum(axis=1) > 0
    if not has_members.any():
        raise UserError(
            f"no ticker of {prices.source} is in {name} on its days; that lists {listing(spells['ticker'])}"
        )
    if not has_members[-1]:  # everything would be sold
        raise UserError(
            f"{name} has no members after {stamp(dates[has_members][-1])}, and the prices run to "
            f"{stamp(dates[-1])}; leave the end of current members empty, or end the prices there"
        )
    benchmark = settings.get("benchmark")
    for ticker in benchmark if isinstance(benchmark, Mapping) else [benchmark]:  # a fund is not a member of its index
        if ticker != "cash" and (place := finder.place(str(ticker))) is not None:
            is_member[:, place] = 1

    notes = []
    if unpriced:
        notes.append(
            f"{len(unpriced)} members in {name} have no prices, and cannot be held: {listing(sorted(unpriced))}"
        )
    if not has_members[0]:
        notes.append(f"{name} has no members before {stamp(dates[has_members][0])}, so nothing can be held until then")
    new_notes = [note for note in notes if note not in prices.notes]
    return replace(prices, members=pd.DataFrame(is_member, dates, prices.tickers)).noting(*new_notes)


def _with_rates(prices: Prices, source: TableSource, settings: Mapping[str, Any]) -> Prices:
    name = describe(source)
    rates = read_rates(source)
    first, last = prices.dates[[0, -1]]
    if rates.index[0] > first + STALE_RATE:
        raise UserError(
            f"the rates in {name} begin on {stamp(rates.index[0])}, and the prices on {stamp(first)}; "
            "add earlier rates, or set a later start"
        )
    # Before its first rate, cash earns nothing: a later rate is not known yet.
    prices = replace(prices, cash_rate=as_of(rates.to_frame(), prices.dates).iloc[:, 0].fillna(0.0))
    note = f"The last rate in {name}, of {stamp(rates.index[-1])}, is used for all later days"
    return prices.noting(note) if rates.index[-1] < last - STALE_RATE and note not in prices.notes else prices
