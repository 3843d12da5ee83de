"""Placing blocks of numbers on one grid of days and tickers."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.readers.blocks import EXTRA, Block
from sb3_semioffline.data.readers.tables import check_size
from sb3_semioffline.data.times import has_times, stamp
from sb3_semioffline.errors import UserError

RESERVED = ("date", "cash")  # the names of other columns in the files that we write
SAME_NUMBER = 1e-9  # the relative difference below which a repeated number is no conflict


def _spellings(blocks: Sequence[Block]) -> list[str]:
    """The sorted tickers, each in the spelling that most of its rows have."""
    counts: Counter[str] = Counter()
    for block in blocks:
        codes = block.ticker_codes
        dated = (~np.isnat(block.days)).take(block.day_codes)
        if codes.ndim == 1 and not dated.all():  # a "Total" below a long table's tickers is not one of them
            codes = codes[dated]
        rows = np.bincount(codes[codes >= 0], minlength=len(block.tickers))
        for ticker, count in zip(block.tickers, rows.tolist(), strict=True):
            counts[ticker] += count
    spellings: dict[str, str] = {}
    for ticker, count in counts.most_common():
        if ticker and count:
            spellings.setdefault(ticker_key(ticker), ticker)
    return sorted(spellings.values(), key=str.upper)


def _check_tickers(tickers: Iterable[str], source: str) -> None:
    for ticker in tickers:
        if ticker in RESERVED:
            raise UserError(f"{source}: {ticker!r} is a reserved name; write the ticker as {ticker.upper()}")
        if not ticker.isprintable():
            raise UserError(f"{source}: the ticker {ticker!r} has control characters; remove them")


class Grid:
    """
    The days and tickers that are wanted from some blocks. Numbers outside them cannot make a load fail.

    :param source: The blocks' source, as messages name it
    :param tickers: In this order and spelling; by default all, sorted
    :param start: The first day, if not the blocks' own; ``end`` is the last
    :param leave_out: Tickers that are no assets
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        source: str,
        tickers: Sequence[str] | None,
        start: pd.Timestamp | None,
        end: pd.Timestamp | None,
        leave_out: Collection[str] = (),
    ) -> None:
        every_day = np.unique(np.concatenate([block.days for block in blocks]))
        dates = pd.DatetimeIndex(every_day[~np.isnat(every_day)], name="date").as_unit("s")
        if start is not None and not has_times(dates):
            start = start.normalize()
        if dates.empty:
            raise UserError(f"{source} has no rows of prices")
        span = f"from {stamp(dates[0])} to {stamp(dates[-1])}"
        self.dates = dates[dates.slice_indexer(start, end)]
        if self.dates.empty:
            raise UserError(f"{source} runs {span}, and has no days between the start and end that were given")

        found = _spellings(blocks)
        known = set(map(ticker_key, found))
        missing = [ticker for ticker in tickers or () if ticker_key(ticker) not in known]
        if missing:
            raise UserError(f"{source} has no prices for {listing(missing, 20)} {span}; it has {listing(found)}")
        left_out = set(map(ticker_key, leave_out))
        self.tickers = list(tickers or (ticker for ticker in found if ticker_key(ticker) not in left_out))
        if not self.tickers:
            raise UserError(f"{source} has no asset beside {listing(leave_out)}")
        _check_tickers(self.tickers, source)

        self.size = len(self.tickers) * len(self.dates)
        check_size(source, len(self.tickers), "assets")
        check_size(source, self.size, "prices")
        self._days = self.dates.to_numpy("datetime64[s]")
        self._first_cells = {ticker_key(ticker): i * len(self.dates) for i, ticker in enumerate(self.tickers)}

    def cells(self, block: Block) -> np.ndarray:
        """
        The cell of each of a block's numbers, flattened. Cells are numbered through one ticker after another.

        Whatever is not wanted gets the spare cell ``size``, which is faster than leaving it out.
        """
        days = block.days.astype(self._days.dtype)
        places = self._days.searchsorted(days).clip(max=len(self._days) - 1)
        by_day = np.where(self._days[places] == days, places, self.size)
        by_ticker = np.array([self._first_cells.get(ticker_key(ticker), self.size) for ticker in block.tickers])
        cells = by_ticker.take(block.ticker_codes) + by_day.take(block.day_codes)
        return np.minimum(cells, self.size, out=cells).ravel()

    def tickers_at(self, cells: np.ndarray) -> list[str]:
        """The distinct tickers that these cells belong to."""
        assets = np.unique(cells[cells < self.size] // len(self.dates))
        return [self.tickers[asset] for asset in assets]

    def _has_repeats(self, cells: np.ndarray) -> bool:
        taken = np.zeros(self.size + 1, bool)
        taken[cells] = True
        return bool(np.count_nonzero(taken[: self.size]) < np.count_nonzero(cells < self.size))

    def _merge(self, flat: np.ndarray, cells: np.ndarray, values: np.ndarray, field: str, source: str) -> None:
        """Write numbers into cells that may already have one. A number may be repeated, but not contradicted."""
        wanted = (cells < self.size) & ~np.isnan(values)
        cells = cells[wanted]
        values = values[wanted]
        from_earlier_blocks = flat[cells]
        flat[cells] = values
        if field.startswith(EXTRA):
            return
        from_later_rows = flat[cells]
        for others in (from_earlier_blocks, from_later_rows):
            conflicts = np.abs(others - values) > SAME_NUMBER * np.abs(values)
            if conflicts.any():
                first = conflicts.argmax()
                asset, day = divmod(cells[first], len(self.dates))
                raise UserError(
                    f"{source}: {self.tickers[asset]} has more than one {field} on {stamp(self._days[day])} "
                    f"({values[first]:.10g} and {others[first]:.10g}). Remove conflicting duplicates. If the clocks "
                    "went back then, write the times with their offsets from UTC"
                )

    def fill(self, blocks: Sequence[Block]) -> dict[str, pd.DataFrame]:
        """A table of days x tickers for each of the blocks' fields."""
        flats: dict[str, np.ndarray] = {}
        for block in blocks:
            cells = self.cells(block)
            has_repeats = self._has_repeats(cells)
            for field, numbers in block.fields.items():
                is_new = field not in flats
                if is_new:
                    flats[field] = np.full(self.size + 1, np.nan)
                if is_new and not has_repeats:  # the usual case, in which nothing can conflict
                    flats[field][cells] = numbers.ravel()
                else:
                    self._merge(flats[field], cells, numbers.ravel(), field, block.source)
        columns = pd.Index(self.tickers)
        shape = (len(self.tickers), len(self.dates))
        return {
            field: pd.DataFrame(flat[: self.size].reshape(shape).T, self.dates, columns, copy=False)
            for field, flat in flats.items()
        }
