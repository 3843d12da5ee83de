"""Making longer bars of shorter ones, and checking that bars have a length that can be traded."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing, option
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA
from sb3_semioffline.data.readers.columns import DIVIDEND_NAMES, SPLIT_NAMES, is_named
from sb3_semioffline.data.times import DAY, MINUTE, MONTH, WEEK, bar_ends, bar_length, describe_length, stamp
from sb3_semioffline.errors import UserError

Tables = dict[str, pd.DataFrame]

A_MONDAY = pd.Timestamp("1970-01-05")  # bars are counted from here, so that they do not depend on the first row
FEWEST_BARS_TO_JUDGE = 20
FEWEST_NEIGHBOURS = 0.01  # the share of an asset's bars that must follow another of its own


def _starts(dates: pd.DatetimeIndex, length: pd.Timedelta) -> pd.DatetimeIndex:
    """The start of the longer bar that each row belongs to."""
    if length == MONTH:
        return dates.to_period("M").start_time
    return A_MONDAY + (dates - A_MONDAY) // length * length


def _on_last_basis(tables: Mapping[str, pd.DataFrame], starts: pd.DatetimeIndex) -> Tables:
    """Opens, highs and lows as they compare with the longer bar's close, across a split or dividend within it."""
    if not tables.keys() >= set(CLOSES):
        return dict(tables)
    ratio = tables["adj_close"] / tables["close"]
    basis = (ratio / ratio.groupby(starts).transform("last")).fillna(1)
    return {field: table * basis if field in ("open", "high", "low") else table for field, table in tables.items()}


def _combine(field: str, table: pd.DataFrame, starts: pd.DatetimeIndex) -> pd.DataFrame:
    if field in ("open", "high", "low"):  # vendors write 0 for a price that they lack
        groups = table.mask(table == 0).groupby(starts)
        return groups.agg({"open": "first", "high": "max", "low": "min"}[field])
    if is_named(field.removeprefix(EXTRA), SPLIT_NAMES):
        return table.mask(table == 0).groupby(starts).prod(min_count=1)
    if field == "volume" or is_named(field.removeprefix(EXTRA), DIVIDEND_NAMES):
        return table.groupby(starts).sum(min_count=1)
    return table.groupby(starts).last()


def _is_unfinished(dates: pd.DatetimeIndex, starts: pd.DatetimeIndex, length: pd.Timedelta) -> bool:
    """Whether the last bar's time is not over yet, and it has got less far than the others did."""
    reached = pd.Series(dates - starts).groupby(starts).max()
    return bool(starts[-1] + length > pd.Timestamp.now() and reached.iloc[-1] < reached.median())


def resample(tables: Tables, length: pd.Timedelta, day_zone: str | None, source: str, notes: list[str]) -> Tables:
    """
    Bars of a day or less are stamped with their start, as pandas does. Longer ones bear their last day.

    :param day_zone: The time zone whose midnight ends a day, for tables in UTC
    :param notes: Is added to
    """
    dates = next(iter(tables.values())).index
    own_length = bar_length(dates)
    if length < own_length:
        raise UserError(f"{source} has bars of {describe_length(own_length)}, which cannot be split into shorter ones")
    if length == own_length:
        return tables
    if day_zone and length >= DAY:
        dates = dates.tz_localize("UTC").tz_convert(day_zone).tz_localize(None)

    starts = _starts(dates, length)
    longer = {field: _combine(field, table, starts) for field, table in _on_last_basis(tables, starts).items()}
    stamps = starts.unique().sort_values()
    if length > DAY:
        stamps = pd.DatetimeIndex(pd.Series(dates.normalize()).groupby(starts).max())
    stamps = stamps.as_unit("s").rename("date")
    notes.append(f"Made bars of {describe_length(length)} from those of {describe_length(own_length)}")
    n_whole = len(stamps)
    if _is_unfinished(dates, starts, length):
        notes.append(f"Left out the bar of {stamp(stamps[-1])}, which has not ended yet")
        n_whole -= 1
    return {field: table.set_axis(stamps).iloc[:n_whole] for field, table in longer.items()}


def without_running_bar(tables: Tables, notes: list[str]) -> Tables:
    """A week or month that is dated by its start can be in a file before it is over."""
    dates = next(iter(tables.values())).index
    if bar_length(dates) < WEEK or not dates[-1] <= pd.Timestamp.now() < bar_ends(dates)[-1] - DAY:
        return tables
    notes.append(f"Left out the bar of {stamp(dates[-1])}, which has not ended yet")
    return {field: table.iloc[:-1] for field, table in tables.items()}


def check_bars(close: pd.DataFrame, source: str) -> None:
    """Refuse bars that are too short or too long, and assets whose bars are not the others'."""
    if len(close) < FEWEST_BARS_TO_JUDGE:
        return
    length = bar_length(close.index)
    if length > MONTH:
        raise UserError(f"{source} has a row every {length.days} days; bars can be at most a month long")
    if length < MINUTE:
        raise UserError(f"{source} has rows under a minute apart; make bars of them with {option('bars', '1min')}")
    if length >= DAY:
        return
    # An order fills in the row after its decision, so such an asset could never be traded.
    priced = close.notna().to_numpy()
    n_priced = priced.sum(axis=0)
    n_neighbours = (priced[1:] & priced[:-1]).sum(axis=0)
    apart = np.flatnonzero((n_priced >= FEWEST_BARS_TO_JUDGE) & (n_neighbours < FEWEST_NEIGHBOURS * n_priced))
    if len(apart):
        raise UserError(
            f"{source}: the bars of {listing(close.columns[apart], 5)} have another length or other times than the "
            f"rest. Keep tickers whose bars agree, or make common ones with {option('bars', '1D')}"
        )
