"""Where an env's prices come from: the user's data, the papers' markets, the embedded sample or Yahoo."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

import pandas as pd

from sb3_semioffline.data.doubts import Rules, Settled
from sb3_semioffline.data.options import Pairs, Returns, Spelling, Timing, column_choices, listing
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.readers.columns import NAMES
from sb3_semioffline.data.readers.containers import is_table, stem
from sb3_semioffline.data.readers.dates import read_date
from sb3_semioffline.data.request import Data, Request
from sb3_semioffline.data.signals import Inputs, Signals, signal_settings, with_signals
from sb3_semioffline.data.times import DAY, SECOND, bar_length, describe_length, duration, names_a_time
from sb3_semioffline.data.universes import UNIVERSES, Universe
from sb3_semioffline.errors import UserError, check_choice

Day = str | int | date  # a year stands for its first day as a start, and for its last as an end

DATA_VARIABLE = "SB3_SEMIOFFLINE_DATA"
SAMPLE_ENV = "Sp500Sample-v0"
SINGLE_ASSET_ENV = "Trading-v0"
SINGLE_ASSET = "JPM"
INDEX_REQUEST = Request(trusted=True)


class ReadingOptions(TypedDict, total=False):
    """The keywords of :func:`load_prices`, for functions that pass them on."""

    tickers: Sequence[str] | str | None
    start: Day | None
    end: Day | None
    columns: Pairs | None
    date_format: str | None
    decimal: str | None
    splits: Pairs | None
    refresh: bool
    returns: Returns | None
    rows: Pairs | None
    bars: str | None
    timezone: str | None
    stamps: str
    signals: Signals | None
    lag: str | int | None


def to_tickers(tickers: Sequence[str] | str | None) -> list[str] | None:
    """Tickers as a list, also from one text such as "AAPL,MSFT". Each may be named only once."""
    if tickers is None:
        return None
    items = re.split(r"[,\s]+", str(tickers).strip()) if isinstance(tickers, str | int) else tickers
    names = [str(item).strip() for item in items]
    has_repeats = len(set(map(ticker_key, names))) < len(names)
    if not names or not all(names) or has_repeats:
        raise UserError(f"tickers must name each asset once, like AAPL,MSFT, not {listing(names)!r}")
    return names


def _to_day(name: str, value: Day | None) -> pd.Timestamp | None:
    if value is None:
        return None
    text = str(value)
    if re.fullmatch(r"(19|20)\d\d", text):
        text += "-01-01" if name == "start" else "-12-31"
    reading = read_date(text, serials=False)
    day = reading.day()
    if day is None:
        raise UserError(f"{name} must be a date like 2020-12-31, not {value!r}")
    if name == "end" and not names_a_time(text):
        return pd.Timestamp(day) + DAY - SECOND
    return pd.Timestamp(day) + (reading.seconds or 0) * SECOND


def _find_table(folder: Path, name: str) -> Path | None:
    """The table called ``name`` in the folder, in whichever format."""
    return next((path for path in sorted(folder.glob("*")) if stem(path) == name and is_table(path.name)), None)


def _market_path(data: str | Path | None, universe: Universe) -> Path | None:
    """Where a paper's market is read from: ``data``, or the folder that the environment names. None for Yahoo."""
    if data is not None:
        path = Path(data).expanduser()
        return _find_table(path, universe.name) or path
    folder = os.environ.get(DATA_VARIABLE)
    if not folder:
        return None
    if not Path(folder).expanduser().is_dir():
        raise UserError(f"{DATA_VARIABLE} names {folder}, which is not a folder")
    return _find_table(Path(folder).expanduser(), universe.name)


def _index_path(market: Path, universe: Universe) -> Path | None:
    return _find_table(market.parent, f"{stem(market)}_index") or _find_table(market.parent, f"{universe.name}_index")


def _sample_paths() -> tuple[Path, Path]:
    """skfolio's prices and index, found without importing it, which takes over a second."""
    spec = find_spec("skfolio")
    if spec is None or spec.origin is None:
        raise UserError("the embedded prices come with skfolio: run pip install skfolio")
    folder = Path(spec.origin).parent / "datasets" / "data"
    return folder / "sp500_dataset.csv.gz", folder / "sp500_index.csv.gz"


def _is_path(data: object) -> bool:
    return isinstance(data, str | Path) and data != ""


def source_paths(data: Data | Prices | None, universe: str | None = None) -> list[Path]:
    """
    The files and folders that :func:`load_prices` reads for these arguments, so that no output replaces one.

    There are none for a DataFrame or for Yahoo.
    """
    if data is not None and not _is_path(data):
        return []
    given = None if data is None else Path(str(data)).expanduser()
    if universe in UNIVERSES:
        market = _market_path(given, UNIVERSES[universe])
        index = market and _index_path(market, UNIVERSES[universe])
        return [path for path in (market, index) if path]
    if given:
        return [given]
    return list(_sample_paths()) if universe in (SAMPLE_ENV, SINGLE_ASSET_ENV) else []


def _with_index(prices: Prices, index: Prices | None, where: str) -> Prices:
    """Add the index if it covers at least half of the days, and otherwise a note on ``where`` it was looked for."""
    if index is not None:
        closes = index.close.iloc[:, 0].reindex(prices.dates)
        closes = closes.where(closes > 0)  # an index is never a total loss
        if closes.count() >= len(closes) / 2:
            return replace(prices, index=closes)
    return prices.noting(f"No index for these days {where}: the assets' equal-weight return stands in")


def _from_yahoo(request: Request, universe: Universe | None, refresh: bool) -> Prices:
    from sb3_semioffline.data.yahoo import fetch  # its libraries are not needed to read a file

    if universe is None:
        indices = [name for name in request.inputs.names if name.startswith("^")]  # such as ^VIX
        blocks, notes = fetch([*(request.tickers or []), *indices], [], refresh, request.timing.bars, request.start)
        prices = request.build(blocks, "Yahoo", notes)
        return replace(prices, extras={name: prices.extras[name] for name in indices})  # its splits are no feature
    if request.timing.bars is not None and request.timing.bars < DAY:
        raise UserError("the papers' markets are daily; for shorter bars use Portfolio-v0 with tickers")

    members = [ticker.upper() for ticker in request.tickers or universe.tickers]
    optional = [universe.index] if request.tickers else [universe.index, *members]
    blocks, notes = fetch([*members, universe.index], optional, refresh)
    request = replace(request, start=request.start or pd.Timestamp(universe.history_start))
    prices = request.build([block for block in blocks if block.tickers[0] in members], "Yahoo", notes)
    index_blocks = [block for block in blocks if block.tickers[0] == universe.index]
    index = INDEX_REQUEST.build(index_blocks, "Yahoo") if index_blocks else None
    return _with_index(replace(prices, extras={}), index, "on Yahoo")


def _paper_market(data: Data | None, request: Request, universe: Universe, refresh: bool) -> Prices:
    if data is not None and not _is_path(data):
        return _with_index(request.read(data), None, "in a DataFrame")
    path = _market_path(data, universe)
    if path is None:
        return _from_yahoo(request, universe, refresh)
    prices = request.read(path)
    index_path = _index_path(path, universe)
    index = INDEX_REQUEST.read(index_path) if index_path else None
    return _with_index(prices, index, f"in a file {universe.name}_index.csv beside {path}")


def _sample(request: Request) -> Prices:
    path, index_path = _sample_paths()
    request = Request(request.tickers, request.start, request.end, trusted=True, timing=request.timing)
    prices = request.read(path, "the embedded S&P 500 sample")
    return _with_index(prices, INDEX_REQUEST.read(index_path), "in skfolio")


def _part_of(prices: Prices, request: Request) -> Prices:
    if request.timing.bars not in (None, length := bar_length(prices.dates)):
        raise UserError(
            f"{prices.source} has been read with bars of {describe_length(length)}; give bars as it is read"
        )
    if request.tickers:
        prices = prices.select(request.tickers)
    if request.start or request.end:
        prices = prices.between(request.start, request.end)
        if prices.dates.empty:
            raise UserError(f"{prices.source} has no days between the start and end that were given")
    return prices


def load_prices(
    data: Data | Prices | None = None,
    universe: str | None = None,
    *,
    tickers: Sequence[str] | str | None = None,
    start: Day | None = None,
    end: Day | None = None,
    columns: Pairs | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    splits: Pairs | None = None,
    refresh: bool = False,
    returns: Returns | None = None,
    rows: Pairs | None = None,
    bars: str | None = None,
    timezone: str | None = None,
    stamps: str = "start",
    signals: Signals | None = None,
    lag: str | int | None = None,
    features: Collection[str] = (),
    carry: bool = True,
    settled: Settled | None = None,
) -> Prices:
    """
    Clean prices, or a :class:`UserError` that says what is wrong with them.

    :param data: A file, a folder of files, a DataFrame, or prices that are already clean
    :param universe: The env's id, which decides where prices come from when there is no ``data``
    :param tickers: The assets to keep or to fetch, in this order; by default all, sorted
    :param start: The first day to keep
    :param end: The last day to keep
    :param columns: A column's name, or its number from 1, by role: date, ticker, open, high, low,
        close, adj_close or volume
    :param date_format: As for ``strptime``, where day and month cannot be told apart
    :param decimal: "." or ",", where 1,234 can be read in two ways
    :param splits: "adjust" or "keep" for all that looks like an unadjusted split. By ticker, as in
        "AAPL=adjust,GE=drop", it also settles impossible jumps and dates in the future. Without it they are refused
    :param refresh: Fetch from Yahoo even what is in the cache
    :param returns: "simple" or "percent", for a table of returns
    :param rows: Read only the rows with this text in a column, as in "SERIES=EQ"
    :param bars: The length to resample to, such as "1h", "1D", "1W" or "1M"
    :param timezone: The clock on which times are given and days end, such as "America/New_York"
    :param stamps: Whether a time is that of its bar's "start" or "end"
    :param signals: Tables of features by date and ticker, or by date alone. Their columns join the ``extras``. A
        table with settings of its own is a mapping of ``data``, and any of ``name``, ``lag``, ``columns``,
        ``date_format`` and ``decimal``
    :param lag: How long after its date a signal is known, such as "45D"
    :param features: The columns that will be inputs. A ticker among them is a market-wide series, and no asset
    :param carry: Whether the value of a feature or a signal holds until its next one
    :param settled: The ``splits`` that a run was made with, which hold for its own tickers and days only
    """
    spelling = Spelling(
        column_choices(columns), date_format, decimal, returns, column_choices(rows, "rows", "SERIES=EQ")
    )
    for role in spelling.columns:
        check_choice("column", role, NAMES)
    rules = Rules.parse(splits, settled)
    timing = Timing(None if bars is None else duration("bars", bars), timezone, stamps)
    inputs = Inputs(features, signal_settings(signals, lag), carry)
    days = (_to_day("start", start), _to_day("end", end))
    request = Request(to_tickers(tickers), *days, spelling, rules, timing=timing, inputs=inputs)
    if request.start and request.end and request.start > request.end:
        raise UserError(f"start ({start}) is after end ({end})")
    return with_signals(_read(data, universe, request, refresh), inputs, spelling, timing)


def _read(data: Data | Prices | None, universe: str | None, request: Request, refresh: bool) -> Prices:
    if isinstance(data, Prices):
        return _part_of(data, request)
    if universe in UNIVERSES:
        return _paper_market(data, request, UNIVERSES[universe], refresh)
    if data is not None:
        return request.read(data)
    if universe == SAMPLE_ENV:
        return _sample(request)
    if request.tickers:
        return _from_yahoo(request, None, refresh)
    if universe == SINGLE_ASSET_ENV:
        return _sample(replace(request, tickers=[SINGLE_ASSET]))
    raise UserError(
        f"{universe or 'this'} needs prices: give --data PATH, or tickers to fetch from Yahoo with "
        f"--env-kwargs tickers:AAPL,MSFT; {SAMPLE_ENV} has its own"
    )
