"""Reading tables of features: by date and ticker, or by date alone for the market as a whole."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Spelling, listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.blocks import Block
from sb3_semioffline.data.readers.body import Body, is_unnamed
from sb3_semioffline.data.readers.columns import NAMES, PUBLISHED_NAMES, candidates, field_of, find_roles
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.dates import read_date
from sb3_semioffline.data.readers.grid import Grid
from sb3_semioffline.data.readers.headers import find_header
from sb3_semioffline.data.readers.layouts import unnamed_tickers
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.data.tickers import TickerFinder
from sb3_semioffline.data.times import has_times
from sb3_semioffline.errors import UserError, check_choice

WHOLE_MARKET = "the market"  # in place of a ticker
UNNAMED_TABLE = "ASSET"


class FeatureTable(NamedTuple):
    """:param values: By the table's own dates. Its columns are the prices' tickers, or one for the whole market"""

    values: pd.DataFrame
    is_market_wide: bool


def _publication_column(table: Table, spelling: Spelling) -> str | None:
    """
    Where a table says when each figure came out, that is its date, and not the end of the period. Without a known
    name for it, the latest of several columns of dates is taken, as that cannot be too early.
    """
    if "date" in spelling.columns:
        return None
    for row in table.head:
        for column in candidates(row, PUBLISHED_NAMES):
            return row[column]
    usual_dates = {}
    for cells in zip(*table.head, strict=True):
        readings = [read_date(cell, spelling.date_format, serials=False).days for cell in cells]
        dates = sorted(min(days.values()) for days in readings if days)
        first = next((row for row, days in enumerate(readings) if days), 0)
        if first and cells[first - 1] and 2 * len(dates) > sum(map(bool, cells[first:])):
            usual_dates[cells[first - 1]] = dates[len(dates) // 2]
    return max(usual_dates, key=usual_dates.__getitem__) if len(usual_dates) > 1 else None


def _read_table(
    table: Table, finder: TickerFinder, wanted: Collection[str], spelling: Spelling, own_name: str | None
) -> list[Block]:
    """Blocks whose fields are the features' names."""
    header = find_header(table, spelling)
    names = {i: name for i, name in enumerate(header.names) if i not in header.stamp_columns and not is_unnamed(name)}
    chosen = {role: name for role, name in spelling.columns.items() if role == "ticker"}
    ticker_column = find_roles(header.names, table.source, chosen, {"ticker": NAMES["ticker"]}).get("ticker")
    if ticker_column is None and names:
        ticker_column = unnamed_tickers(table, header, taken={*names, *header.stamp_columns})
    body = Body(table, header, spelling, ticker_column)
    if ticker_column is not None:
        names.pop(ticker_column, None)
    own_name = own_name or ("signal" if table.name == UNNAMED_TABLE else table.name)
    if not names and table.width == len(header.stamp_columns) + 1 + (ticker_column is not None):
        names = {table.width - 1: own_name}

    if header.tickers:  # two levels, as yfinance writes them
        closes = {i: header.tickers[i] for i, name in names.items() if field_of(name) == "close"}
        return [body.read_features(closes, None, WHOLE_MARKET)]
    n_tickers = sum(finder.place(name) is not None for name in names.values())
    if ticker_column is None and n_tickers and n_tickers >= min(len(names), len(finder.tickers)) / 2:
        return [body.read_features({i: own_name}, None, name) for i, name in names.items()]  # a column a ticker

    named = {i: name for i, name in names.items() if name in wanted}
    alike = [name for name in names.values() if finder.lookalikes(name)]
    if ticker_column is None and not named and 2 * len(alike) > len(names):
        raise UserError(
            f"{table.source} has {listing(alike, 5)}; spell them as the prices do: {listing(finder.tickers, 5)}"
        )
    closes = {i: own_name for i, name in names.items() if field_of(name) == "close"}
    if not named and ticker_column is None and len(closes) == 1:  # an index's bars
        named = closes
    return [body.read_features(named or names, ticker_column, WHOLE_MARKET, skip_text=not named)]


def _on_the_prices_clock(block: Block, prices: Prices, zone: str | None) -> Block:
    """A time of day is kept, since a figure that comes after the close is not known at it."""
    clock = block.clock
    if clock is None or (clock.moments == clock.moments.astype("datetime64[D]"))[~np.isnat(clock.moments)].all():
        return block
    has_offsets = not np.isnat(clock.offsets).all()
    if has_offsets and zone is None and has_times(prices.dates):
        raise UserError(
            f"{block.source} has times with a time zone; name the prices' own, as in --timezone America/New_York "
            "(or --env-kwargs timezone:America/New_York)"
        )
    if not has_offsets or zone is None:
        return replace(block, days=clock.moments)
    local = pd.DatetimeIndex(clock.moments - clock.offsets, tz="UTC").tz_convert(zone).tz_localize(None)
    return replace(block, days=np.where(local.isna(), clock.moments, local.to_numpy("datetime64[s]")))


def read_features(
    data: str | Path | pd.DataFrame | pd.Series,
    prices: Prices,
    wanted: Collection[str],
    spelling: Spelling,
    zone: str | None,
    name: str | None,
    notes: list[str],
) -> dict[str, FeatureTable]:
    """
    The features in a file, a folder or a DataFrame, by name.

    :param wanted: Of a table that has any of these columns, only they are read
    :param zone: That of the prices' times
    :param name: That of a feature whose columns are tickers or an index's bars; by default its file's
    :param notes: Is added to
    """
    for role in spelling.columns:
        check_choice("column of a signal", role, ("date", "ticker"))
    source = describe(data)
    finder = TickerFinder(prices.tickers)
    read = []
    for table in open_tables(data):
        own_spelling = spelling
        if column := _publication_column(table, spelling):
            own_spelling = replace(spelling, columns={**spelling.columns, "date": column})
            notes.append(f"Took the figures of {table.source} to be known on their {column}")
        read += _read_table(table, finder, wanted, own_spelling, name)
    blocks = [_on_the_prices_clock(block, prices, zone) for block in read if block.fields]
    if not blocks:
        raise UserError(f"{source} has no column of numbers beside its dates")

    features: dict[str, FeatureTable] = {}
    market_wide = [block for block in blocks if block.tickers == [WHOLE_MARKET]]
    by_ticker = [block for block in blocks if block.tickers != [WHOLE_MARKET]]
    if market_wide:
        tables = Grid(market_wide, source, None, None, None).fill(market_wide)
        features |= {name: FeatureTable(table, True) for name, table in tables.items()}
    if by_ticker:
        features |= {name: FeatureTable(table, False) for name, table in _by_ticker(by_ticker, finder, source).items()}
    return features


def _by_ticker(blocks: list[Block], finder: TickerFinder, source: str) -> dict[str, pd.DataFrame]:
    def in_universe(ticker: str) -> str:
        place = finder.place(ticker) if ticker else None
        return "" if place is None else finder.tickers[place]

    renamed = [replace(block, tickers=[in_universe(ticker) for ticker in block.tickers]) for block in blocks]
    if not any(ticker for block in renamed for ticker in block.tickers):
        found = listing((ticker for block in blocks for ticker in block.tickers if ticker), 5)
        raise UserError(f"{source} has none of the tickers {listing(finder.tickers, 5)}; it has {found}")
    tables = Grid(renamed, source, None, None, None).fill(renamed)
    return {name: table.reindex(columns=finder.tickers) for name, table in tables.items()}
