"""Features from tables of their own, joined to the prices as of each close."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Spelling, Timing, column_choices, listing, option, split_items
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.containers import describe
from sb3_semioffline.data.readers.features import FeatureTable, read_features
from sb3_semioffline.data.times import DAY, bar_ends, bar_length, duration, has_times, stamp
from sb3_semioffline.errors import UserError, check_choice

SignalData: TypeAlias = str | Path | pd.DataFrame | pd.Series
# One table or several. A table with settings of its own is a mapping, with it as `data`.
Signals: TypeAlias = SignalData | Mapping[str, Any] | Sequence[SignalData | Mapping[str, Any]]

OWN_SETTINGS = ("data", "name", "lag", "columns", "date_format", "decimal")
IN_MEMORY = True  # what a run records in place of a table that was no file
STALE_GAPS = 3  # a table is out of date once this many of its usual gaps have passed, and a week
SHORTEST_MONTH = 28 * DAY


@dataclass(frozen=True)
class Inputs:
    """
    The columns that an agent is to see.

    :param names: Those that the user has named
    :param carry: Whether a value holds until the next one
    """

    names: Collection[str] = ()
    signals: Sequence[Mapping[str, Any]] = field(default_factory=list)
    carry: bool = True


def signal_settings(signals: Signals | None, lag: object = None) -> list[dict[str, Any]]:
    """Each table as a mapping of its settings. ``lag`` is that of the tables that state none."""
    given: Sequence[Any] = signals if isinstance(signals, list | tuple) else [] if signals is None else [signals]
    if isinstance(signals, str) and not Path(signals).exists():
        given = split_items(signals)
    entries = [dict(entry) if isinstance(entry, Mapping) else {"data": entry} for entry in given]
    if lag is not None and not entries:
        raise UserError("lag is the delay of the tables in signals, so give one; it can be the price file itself")
    for entry in entries:
        for name in entry:
            check_choice("setting of a signal", name, OWN_SETTINGS)
        if "data" not in entry:
            raise UserError("each of signals is a table, or a mapping such as {data: figures.csv, lag: 45D}")
        if entry.get("lag") is None:
            entry["lag"] = lag
    return entries


def recorded_signals(signals: Signals | None, lag: object = None) -> list[dict[str, Any]]:
    """The same as a config file holds them: a file by its full path."""
    entries = signal_settings(signals, lag)
    for entry in entries:
        is_file = isinstance(entry["data"], str | Path)
        entry["data"] = str(Path(entry["data"]).expanduser().resolve()) if is_file else IN_MEMORY
    return entries


def as_of(
    table: pd.DataFrame, dates: pd.DatetimeIndex, lag: pd.Timedelta | None = None, carry: bool = True
) -> pd.DataFrame:
    """
    For each bar, the table's latest values that are known when it closes.

    A row with a date alone is known when its day is over, and one of a series of bars when its bar is. A row is
    compared with the bar's stamp, which is right whether stamps are starts or ends. For daily bars the stamp is
    midnight, so a row with a time of day waits for the next close.

    :param lag: A further delay
    """
    own_length = bar_length(table.index) if has_times(table.index) else DAY
    if has_times(table.index) and own_length >= DAY:  # these are moments, such as those of announcements
        own_length = pd.Timedelta(0)
    wait = max(own_length - min(bar_length(dates), DAY), pd.Timedelta(0)) + (lag or pd.Timedelta(0))
    first_bars = dates.searchsorted(table.index + wait)
    if carry:
        known = table.ffill().groupby(first_bars).last().reindex(range(len(dates))).ffill()
    else:  # what came before the first bar is no news at that bar
        known = table.groupby(np.where(table.index + wait < dates[0], -1, first_bars)).last().reindex(range(len(dates)))
    return known.set_axis(dates)


def for_all_assets(series: pd.DataFrame, tickers: Sequence[str]) -> pd.DataFrame:
    """A table of one column, repeated for each ticker."""
    return pd.DataFrame(np.broadcast_to(series.to_numpy(), (len(series), len(tickers))), series.index, list(tickers))


def _usual_gap(dates: pd.DatetimeIndex) -> pd.Timedelta:
    return max(bar_length(dates), pd.Timedelta(np.median(np.diff(dates))) if len(dates) > 1 else DAY)


def _refuse_period_dates(name: str, read: FeatureTable, source: str) -> None:
    """A figure that is dated by its month or quarter comes out weeks later, and only the user knows how many."""
    dates = read.values.dropna(how="all").index
    if (dates.is_month_start | dates.is_month_end).all() and _usual_gap(dates) >= SHORTEST_MONTH:
        raise UserError(
            f"{source} dates its {name} by month or quarter, so an agent could see it before it was published; give "
            f"its delay, as in {option('lag', '45D')}, or a lag of 0 if it is known on its date"
        )


def _notes(name: str, read: FeatureTable, prices: Prices, lag: pd.Timedelta | None) -> list[str]:
    dates = read.values.dropna(how="all").index
    notes = []
    if bar_ends(prices.dates)[-1] - dates[-1] > STALE_GAPS * _usual_gap(dates) + 7 * DAY + (lag or pd.Timedelta(0)):
        notes.append(f"The feature {name!r} ends on {stamp(dates[-1])}, long before the prices do")
    if not read.is_market_wide and len(unknown := read.values.columns[read.values.isna().all()]):
        notes.append(f"The feature {name!r} has no values for {listing(unknown, 5)}")
    return notes


def with_signals(prices: Prices, inputs: Inputs, spelling: Spelling, timing: Timing) -> Prices:
    """The prices with the signals among their extras. Of a table of which some columns are named, only those are."""
    if not inputs.signals:
        return prices
    extras = dict(prices.extras)
    signals: dict[str, str] = {}
    notes: list[str] = []
    for entry in inputs.signals:
        if entry["data"] is IN_MEMORY:
            raise UserError("a table of signals was in memory, and covers only the run's own days; pass signals again")
        own_spelling = Spelling(
            column_choices(entry.get("columns")),
            entry.get("date_format", spelling.date_format),
            entry.get("decimal", spelling.decimal),
        )
        if re.fullmatch(r"\d+ ?m", str(entry["lag"])):
            raise UserError(f"a lag of {entry['lag']} could be minutes or months; write it as 3min or 3M")
        lag = None if entry["lag"] is None else duration("lag", entry["lag"])
        source = describe(entry["data"])
        for name, read in read_features(
            entry["data"], prices, inputs.names, own_spelling, timing.timezone, entry.get("name"), notes
        ).items():
            if signals.setdefault(name, source) != source or (name in extras and name not in prices.extras):
                raise UserError(f"{signals[name]} and {source} both have a feature {name!r}; rename one")
            values = as_of(read.values, prices.dates, lag, inputs.carry)
            if values.isna().all(axis=None):
                raise UserError(
                    f"{source} has no {name} that is known from {stamp(prices.dates[0])} to {stamp(prices.dates[-1])}"
                )
            if lag is None:
                _refuse_period_dates(name, read, source)
            extras[name] = for_all_assets(values, prices.tickers) if read.is_market_wide else values
            notes += _notes(name, read, prices, lag)
    return replace(prices, extras=extras, signals=(*prices.signals, *signals)).noting(*notes)
