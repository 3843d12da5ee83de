"""Placing blocks of numbers on one grid of days and tickers."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing, option
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.readers.layouts import EXTRA, Block
from sb3_semioffline.data.readers.tables import check_size
from sb3_semioffline.errors import UserError

RESERVED = ("date", "cash")


def _spellings(blocks: Sequence[Block]) -> list[str]:
    """The sorted tickers, each in the spelling that most of its rows have."""
    counts: Counter[str] = Counter()
    for block in blocks:
        codes = block.ticker
        if codes.ndim == 1 and not (dated := ~np.isnat(block.days).take(block.day)).all():
            codes = codes[dated]  # a "Total" below the tickers is not one of them
        rows = np.bincount(codes[codes >= 0], minlength=len(block.tickers))
        for ticker, count in zip(block.tickers, rows.tolist(), strict=True):
            counts[ticker] += count
    rarest_first = reversed(counts.most_common())
    return sorted({ticker_key(t): t for t, count in rarest_first if t and count}.values(), key=str.upper)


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


def _place(blocks: Sequence[Block], days: np.ndarray, tickers: list[str]) -> dict[str, np.ndarray]:
    """An array of (tickers, days) for each field. A number may be repeated, but not contradicted."""
    size = len(tickers) * len(days)
    starts = {ticker_key(ticker): i * len(days) for i, ticker in enumerate(tickers)}
    grids: dict[str, np.ndarray] = {}
    for block in blocks:
        # Whatever is not wanted falls into one spare cell past the grid's end.
        by_day = np.where(np.isin(block.days, days), days.searchsorted(block.days), size)
        by_ticker = np.array([starts.get(ticker_key(ticker), size) for ticker in block.tickers])
        cells = (by_ticker.take(block.ticker) + by_day.take(block.day)).ravel()
        np.minimum(cells, size, out=cells)
        taken = np.zeros(size + 1, bool)
        taken[cells] = True
        repeats = np.count_nonzero(taken[:size]) < np.count_nonzero(cells < size)
        for field, numbers in block.fields.items():
            values, is_new = numbers.ravel(), field not in grids
            grid = grids[field] = np.full(size + 1, np.nan) if is_new else grids[field]
            if is_new and not repeats:
                grid[cells] = values
                continue
            keep = (cells < size) & ~np.isnan(values)
            where, values = cells[keep], values[keep]
            before = grid[where]
            grid[where] = values
            for other in () if field.startswith(EXTRA) else (before, grid[where]):
                if len(differ := np.flatnonzero(np.abs(other - values) > 1e-9 * np.abs(values))):
                    asset, day = divmod(where[first := differ[0]], len(days))
                    both = f"{values[first]:.10g} and {other[first]:.10g}"
                    raise _conflict(block.source, field, tickers[asset], days[day], both)
    return {field: grid[:size].reshape(len(tickers), len(days)) for field, grid in grids.items()}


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
    known = set(map(ticker_key, found))
    if missing := [ticker for ticker in tickers or () if ticker_key(ticker) not in known]:
        raise UserError(f"{source} has no prices for {listing(missing, 20)} {span}; it has {listing(found)}")
    names = list(tickers or found)
    _check_tickers(names, source)
    check_size(source, len(names), "assets")
    check_size(source, len(names) * len(dates), "prices")

    grids = _place(blocks, dates.to_numpy("datetime64[D]"), names)
    labels = pd.Index(names)
    return {field: pd.DataFrame(grid.T, dates, labels, copy=False) for field, grid in grids.items()}
