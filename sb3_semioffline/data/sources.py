"""Where an env's prices come from: the user's data, the papers' markets, the embedded sample or Yahoo."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from sb3_semioffline.data.cleaning import clean
from sb3_semioffline.data.options import Pairs, as_mapping, check_decimal, listing
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.readers.columns import NAMES
from sb3_semioffline.data.readers.dates import SURE, read_date
from sb3_semioffline.data.readers.grid import to_grid
from sb3_semioffline.data.readers.headers import NoDates
from sb3_semioffline.data.readers.layouts import Block, read_table
from sb3_semioffline.data.readers.tables import describe, is_table, open_tables, stem
from sb3_semioffline.data.splits import settle_splits
from sb3_semioffline.data.universes import UNIVERSES, Universe
from sb3_semioffline.errors import UserError, check_choice

Data: TypeAlias = str | Path | pd.DataFrame


@dataclass(frozen=True)
class _Request:
    """The part of a source that is wanted, and how to read it."""

    tickers: list[str] | None = None
    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None
    columns: Pairs | None = None
    date_format: str | None = None
    decimal: str | None = None
    splits: Pairs | None = None

    def read(self, data: Data, source: str | None = None, adjusted: bool = False) -> Prices:
        columns = as_mapping("columns", self.columns, "close=NAME")
        for role in columns:
            check_choice("column", role, NAMES)
        blocks, notes, skipped = [], [], []
        for table in open_tables(data):
            try:
                found, remarks = read_table(table, columns, self.date_format, self.decimal)
            except NoDates as error:
                if not table.is_sheet:
                    raise
                skipped.append(error)
                found, remarks = [], [f"Left out {table.source}: it has no dates"]
            blocks += found
            notes += remarks
        if not blocks:
            raise (skipped[0] if skipped else UserError(f"{describe(data)} holds no CSV, Parquet or Excel prices"))
        return self.build(blocks, source or describe(data), notes, adjusted)

    def build(self, blocks: list[Block], source: str, notes: list[str], adjusted: bool = False) -> Prices:
        tables = to_grid(blocks, source, self.tickers, self.start, self.end)
        prices = clean(tables, source, notes)
        if self.tickers and prices.tickers != self.tickers:
            prices = prices.select(self.tickers)  # names those that have rows but no price
        if adjusted:
            return prices
        given = tables.get("adj_close", pd.DataFrame())
        return settle_splits(prices, self.splits, set(given.columns[given.notna().any()]))


def to_tickers(tickers: Sequence[str] | str | None) -> list[str] | None:
    if tickers is None:
        return None
    items = re.split(r"[,\s]+", str(tickers).strip()) if isinstance(tickers, str | int) else tickers
    names = [str(item).strip() for item in items]
    if not names or not all(names) or len(set(map(ticker_key, names))) < len(names):
        raise UserError(f"tickers must name each asset once, like AAPL,MSFT, not {listing(names)!r}")
    return names


def _to_day(name: str, value: Any) -> pd.Timestamp | None:
    if value is None:
        return None
    text = str(value)
    if re.fullmatch(r"(19|20)\d\d", text):
        text += "-01-01" if name == "start" else "-12-31"
    if not (day := read_date(text, serials=False)[0].get(SURE)):
        raise UserError(f"{name} must be a date like 2020-12-31, not {value!r}")
    return pd.Timestamp(day)


def _find(folder: Path, name: str) -> Path | None:
    """The table called ``name`` in the folder, in whichever format."""
    return next((path for path in sorted(folder.glob("*")) if stem(path) == name and is_table(path.name)), None)


def _with_index(prices: Prices, index: Prices | None, where: str) -> Prices:
    closes = None if index is None else index.close.iloc[:, 0].reindex(prices.dates)
    if closes is None or closes.count() < len(closes) / 2:
        return prices.noting(f"No index for these days {where}: the assets' equal-weight return stands in")
    return replace(prices, index=closes)


def _from_yahoo(request: _Request, universe: Universe | None, refresh: bool) -> Prices:
    from sb3_semioffline.data.yahoo import fetch

    if universe is None:
        blocks, notes = fetch(request.tickers or (), (), refresh)
        return request.build(blocks, "Yahoo", notes)
    tickers = [ticker.upper() for ticker in request.tickers or universe.tickers]
    optional = {universe.index, *(() if request.tickers else tickers)}
    blocks, notes = fetch([*tickers, universe.index], optional, refresh)
    request = replace(request, start=request.start or pd.Timestamp(universe.history_start))
    prices = request.build([block for block in blocks if block.tickers[0] in tickers], "Yahoo", notes)
    index = [block for block in blocks if block.tickers[0] == universe.index]
    return _with_index(prices, _Request().build(index, "Yahoo", [], True) if index else None, "on Yahoo")


def _paper_market(data: Data | None, request: _Request, universe: Universe, refresh: bool) -> Prices:
    if data is None and (folder := os.environ.get("SB3_SEMIOFFLINE_DATA")):
        if not Path(folder).expanduser().is_dir():
            raise UserError(f"SB3_SEMIOFFLINE_DATA names {folder}, which is not a folder")
        data = _find(Path(folder).expanduser(), universe.name)
    if data is None:
        return _from_yahoo(request, universe, refresh)
    if not isinstance(data, str | Path) or not data:
        return _with_index(request.read(data), None, "in a DataFrame")
    path = _find(Path(data).expanduser(), universe.name) or Path(data).expanduser()
    prices = request.read(path)
    index = _find(path.parent, f"{stem(path)}_index") or _find(path.parent, f"{universe.name}_index")
    closes = _Request().read(index, adjusted=True) if index else None
    return _with_index(prices, closes, f"in a file {universe.name}_index.csv beside {path}")


def _sample(request: _Request) -> Prices:
    """skfolio's prices, read from its folder because importing it takes over a second."""
    spec = find_spec("skfolio")
    if spec is None or spec.origin is None:
        raise UserError("the embedded prices come with skfolio: run pip install skfolio")
    folder = Path(spec.origin).parent / "datasets" / "data"
    request = _Request(request.tickers, request.start, request.end)
    prices = request.read(folder / "sp500_dataset.csv.gz", "the embedded S&P 500 sample", adjusted=True)
    return _with_index(prices, _Request().read(folder / "sp500_index.csv.gz", adjusted=True), "in skfolio")


def load_prices(
    data: Data | Prices | None = None,
    universe: str | None = None,
    *,
    tickers: Sequence[str] | str | None = None,
    start: Any = None,
    end: Any = None,
    columns: Pairs | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    splits: Pairs | None = None,
    refresh: bool = False,
) -> Prices:
    """
    Clean daily prices, or a :class:`UserError` that says what is wrong with them.

    :param data: A file, a folder of files, a DataFrame, or prices that are already clean
    :param universe: The env's id, which decides where prices come from when there is no ``data``
    :param tickers: The assets to keep or to fetch, in this order; by default all, sorted
    :param start: The first day to keep
    :param end: The last day to keep
    :param columns: A column's name, or its number from 1, by role: date, ticker, open, high, low,
        close, adj_close or volume
    :param date_format: As for ``strptime``, where day and month cannot be told apart
    :param decimal: "." or ",", where 1,234 can be read in two ways
    :param splits: "adjust" or "keep" what looks like an unadjusted split, for all or by ticker; None stops
    :param refresh: Fetch from Yahoo even what is in the cache
    """
    check_decimal(decimal)
    first, last = _to_day("start", start), _to_day("end", end)
    if first and last and first > last:
        raise UserError(f"start ({first:%Y-%m-%d}) is after end ({last:%Y-%m-%d})")
    request = _Request(to_tickers(tickers), first, last, columns, date_format, decimal, splits)
    if isinstance(data, Prices):
        prices = data.select(request.tickers) if request.tickers else data
        if (first or last) and not len((prices := prices.between(first, last)).dates):
            raise UserError(f"{data.source} has no days between the start and end that were given")
        return prices
    if universe in UNIVERSES:
        return _paper_market(data, request, UNIVERSES[universe], refresh)
    if data is not None:
        return request.read(data)
    if universe == "Sp500Sample-v0":
        return _sample(request)
    if request.tickers:
        return _from_yahoo(request, None, refresh)
    if universe == "Trading-v0":
        return _sample(replace(request, tickers=["JPM"]))
    raise UserError(
        f"{universe or 'this'} needs prices: give --data PATH, or tickers to fetch from Yahoo with "
        "--env-kwargs tickers:AAPL,MSFT; Sp500Sample-v0 has its own"
    )
