"""Putting the bars of all tables on one clock."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Timing, option
from sb3_semioffline.data.readers.blocks import Block
from sb3_semioffline.data.times import DAY, Clock, bar_length, stamp
from sb3_semioffline.errors import UserError

NO_TIME = np.datetime64("NaT", "s")


class Clocked(NamedTuple):
    """:param day_zone: Where the blocks had to stay in UTC: the time zone whose midnight ends a day"""

    blocks: list[Block]
    notes: list[str]
    day_zone: str | None = None


def _in_zone(utc: np.ndarray, zone: str) -> np.ndarray:
    return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy("datetime64[s]")


def _local_times(clock: Clock, zone: str | None) -> np.ndarray:
    """A stamp without an offset is taken to be in the zone already."""
    if zone is None:
        return clock.moments
    return np.where(np.isnat(clock.offsets), clock.moments, _in_zone(clock.moments - clock.offsets, zone))


def _utc_times(clock: Clock, zone: str | None) -> np.ndarray:
    """NaT where neither an offset nor the zone says."""
    utc = clock.moments - clock.offsets
    if zone is None or not np.isnat(utc[~np.isnat(clock.moments)]).any():
        return utc
    # Of an hour that comes twice, the first is meant. A second row for it is then refused as a conflict.
    is_first = np.ones(len(utc), bool)
    zoned = pd.DatetimeIndex(clock.moments).tz_localize(zone, ambiguous=is_first, nonexistent="shift_forward")
    return np.where(np.isnat(utc), zoned.tz_convert(None).to_numpy("datetime64[s]"), utc)


def _keeps_order(local: np.ndarray, utc: np.ndarray) -> bool:
    """Whether the local times put the bars in their true order, with one name for each moment."""
    is_known = ~np.isnat(utc)
    order = np.argsort(utc[is_known], kind="stable")
    local_steps = np.diff(local[is_known][order]).astype(np.int64)
    utc_steps = np.diff(utc[is_known][order]).astype(np.int64)
    return bool((np.sign(local_steps) == np.sign(utc_steps)).all())


def _as_days(block: Block, zone: str | None) -> Block:
    if zone is None or block.clock is None or np.isnat(block.clock.offsets).all():
        return block
    return replace(block, days=_local_times(block.clock, zone).astype("datetime64[D]"))


def on_one_clock(blocks: Sequence[Block], timing: Timing, source: str) -> Clocked:
    """
    Blocks whose ``days`` are their bars' starts, if any table has several rows a day. Otherwise they stay days.

    Times stay as they are written. They become UTC only where that would mix up their order: when tables are on
    different clocks, or an hour comes twice as summer time ends.
    """
    if not any(block.clock and block.clock.is_intraday for block in blocks):
        if timing.stamps == "end":
            raise UserError(f"stamps:end is for bars that are shorter than a day, and {source} has none")
        return Clocked([_as_days(block, timing.timezone) for block in blocks], [])
    daily = [block for block in blocks if block.clock is None]
    if daily and (timing.bars is None or timing.bars < DAY):
        raise UserError(
            f"{source} mixes daily rows, in {daily[0].source}, with shorter bars; give {option('bars', '1D')}"
        )

    clocks = [block.clock for block in blocks if block.clock]
    local = np.concatenate([_local_times(clock, timing.timezone) for clock in clocks])
    utc = np.concatenate([_utc_times(clock, timing.timezone) for clock in clocks])
    is_stamped = ~np.isnat(local)
    lacks_zone = np.isnat(utc) & is_stamped
    if lacks_zone.any() and not lacks_zone[is_stamped].all():
        raise UserError(
            f"{source} has times with a time zone, and others without, such as {stamp(local[lacks_zone][0])}; "
            f"name theirs, as in {option('timezone', 'America/New_York')}"
        )

    notes = []
    is_in_utc = not _keeps_order(local, utc)
    times = utc if is_in_utc else local
    if is_in_utc:
        notes.append("Times are in UTC, since the clocks as written differ or repeat an hour")
    length = bar_length(pd.DatetimeIndex(np.unique(times[is_stamped]))).to_timedelta64().astype("timedelta64[s]")
    if timing.stamps == "end":
        times = times - length
        utc = utc - length
        notes.append("Moved each stamp from its bar's end to its start")
    is_running = utc + length > pd.Timestamp.now("UTC").tz_convert(None).to_datetime64()
    if is_running.sum() and len(np.unique(utc[is_running])) == 1:  # more of them are dates in the future
        notes.append(f"Left out the bar of {stamp(times[is_running][0])}, which has not ended yet")
        times = np.where(is_running, NO_TIME, times)

    own_times = iter(np.split(times, np.cumsum([len(clock.moments) for clock in clocks])))
    timed = [block if block.clock is None else replace(block, days=next(own_times)) for block in blocks]
    return Clocked(timed, notes, timing.timezone if is_in_utc else None)
