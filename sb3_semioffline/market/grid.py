"""Placing blocks of numbers on one grid of days and tickers."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.layouts import EXTRA, Block
from sb3_semioffline.market.options import listing, option
from sb3_semioffline.market.prices import ticker_key
from sb3_semioffline.market.tables import check_size

RESERVED = ("date", "cash")


def _spellings(blocks: Sequence[Block]) -> list[str]:
    """The sorted tickers, each in the spelling that most of its rows have."""
    counts: Counter[str] = Counter()
    for block in blocks:
        dated = ~np.isnat(block.days)[block.day] if block.ticker.ndim == 1 else slice(None)
        rows = np.bincount(block.ticker[dated].ravel() % len(block.tickers), minlength=len(block.tickers))
        for ticker, count in zip(block.tickers, rows.tolist(), strict=True):
            counts[ticker] += count
    rarest_first = reversed(counts.most_common())
    return sorted({ticker_key(t): t for t, count in rarest_first if t and count}.values())


def _check_tickers(tickers: Iterable[str], source: str) -> None:
    for ticker in tickers:
        if ticker in RESERVED:
            raise UserError(f"{source}: {ticker!r} is a reserved name; write the ticker as {ticker.upper()}")
        if not ticker.isprintable():
            raise UserError(f"{source}: the ticker {ticker!r} has control characters; remove them")


def _conflict(source: str, field: str, ticker: str, day: np.datetime64, values: str) -> UserError:
    return UserError(
        f"{source}: {ticker} has more than one {field} on {day} ({values}). Remove conflicting duplicates, "
        "or resample intraday rows to one a day; if the rows are different assets, give "
        f"{option('columns', 'ticker=NAME')}"
    )


def to_grid(
    blocks: Sequence[Block],
    source: str,
    tickers: Sequence[str] | None,
    start: pd.Timestamp | None,
    end: pd.Timestamp | None,
) -> dict[str, pd.DataFrame]:
    """A table for each field. Rows outside ``tickers``, ``start`` and ``end`` cannot make it fail."""
    every_day = np.unique(np.concatenate([block.days for block in blocks]))
    dates = pd.DatetimeIndex(every_day[~np.isnat(every_day)], name="date")
    if not len(dates):
        raise UserError(f"{source} has no rows of prices")
    span = f"from {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"
    dates = dates[dates.slice_indexer(start, end)]
    if not len(dates):
        raise UserError(f"{source} runs {span}, and has no days between the start and end that were given")
    found = _spellings(blocks)
    if missing := [t for t in tickers or () if ticker_key(t) not in set(map(ticker_key, found))]:
        raise UserError(f"{source} has no prices for {listing(missing, 20)} {span}; it has {listing(found)}")
    names = list(tickers or found)
    _check_tickers(names, source)
    check_size(source, len(names), "assets")
    check_size(source, len(names) * len(dates), "prices")

    size, columns = len(dates) * len(names), {ticker_key(name): i for i, name in enumerate(names)}
    days = dates.to_numpy("datetime64[D]")
    grids: dict[str, np.ndarray] = {}
    for block in blocks:
        # Whatever is not wanted gets a position past the grid's end, and falls into one spare cell there.
        row = np.where(np.isin(block.days, days), days.searchsorted(block.days) * len(names), size)
        column = np.array([columns.get(ticker_key(ticker), size) for ticker in block.tickers])
        cell = np.minimum(row[block.day] + column[block.ticker], size).ravel()
        for field, numbers in block.fields.items():
            values, where = numbers.ravel(), cell
            if (gaps := np.isnan(values)).any():
                where = np.where(gaps, size, cell)
            if seen := field in grids:
                before = grids[field][where]
            else:
                grids[field] = np.full(size + 1, np.nan)
            grid = grids[field]
            grid[where] = values
            grid[size] = np.nan
            # A number that differs from its cell's was overwritten, or has overwritten another block's.
            for other in [] if field.startswith(EXTRA) else [grid[where], *([before] if seen else [])]:
                differ = np.flatnonzero(other != values)
                differ = differ[np.abs(other[differ] - values[differ]) > 1e-9 * np.abs(values[differ])]
                if len(differ := differ[where[differ] < size]):
                    day, asset = divmod(where[first := differ[0]], len(names))
                    both = f"{values[first]:.10g} and {other[first]:.10g}"
                    raise _conflict(block.source, field, names[asset], days[day], both)
    shape = (len(dates), len(names))
    return {
        f: pd.DataFrame(grid[:size].reshape(shape), dates, names, copy=False) for f, grid in grids.items()
    }
