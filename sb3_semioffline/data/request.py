"""The steps from a source's tables to ``Prices``, in their order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from sb3_semioffline.data.adjustments import Adjusted, adjust
from sb3_semioffline.data.cleaning import clean
from sb3_semioffline.data.clocks import on_one_clock
from sb3_semioffline.data.currencies import in_one_currency
from sb3_semioffline.data.dividends import dividend_notes
from sb3_semioffline.data.doubts import Rules, settle_doubts
from sb3_semioffline.data.identities import named_by_tickers
from sb3_semioffline.data.options import Spelling, Timing
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, Block
from sb3_semioffline.data.readers.columns import MARKET_SERIES_NAMES, is_named
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.grid import Grid
from sb3_semioffline.data.readers.headers import NoDates
from sb3_semioffline.data.readers.layouts import read_table
from sb3_semioffline.data.resampling import check_bars, resample, without_running_bar
from sb3_semioffline.data.returns import COMPOUNDED, check_kind, compound, refuse_growth_factors
from sb3_semioffline.data.signals import Inputs, for_all_assets
from sb3_semioffline.errors import UserError

Data: TypeAlias = str | Path | pd.DataFrame
Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Request:
    """
    The part of a source that is wanted, and how to read it.

    :param tickers: In this order; by default all, sorted
    :param start: The first moment; ``end`` is the last
    :param rules: What to do with doubtful prices
    :param trusted: Whether to skip the checks on jumps and dividends, as for an index, which is never traded
    """

    tickers: list[str] | None = None
    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None
    spelling: Spelling = field(default_factory=Spelling)
    rules: Rules = field(default_factory=lambda: Rules.parse(None))
    trusted: bool = False
    timing: Timing = field(default_factory=Timing)
    inputs: Inputs = field(default_factory=Inputs)

    def read(self, data: Data, source: str | None = None) -> Prices:
        """The prices in a file, a folder or a DataFrame. Messages call it ``source``, by default its path."""
        blocks = []
        notes = []
        sheet_errors = []
        for table in open_tables(data):
            try:
                table_blocks, table_notes = read_table(table, self.spelling)
            except NoDates as error:
                if not table.is_sheet:
                    raise
                sheet_errors.append(error)
                notes.append(f"Left out {table.source}: it has no dates")
            else:
                blocks += table_blocks
                notes += table_notes
        if blocks:
            return self.build(blocks, source or describe(data), notes)
        if sheet_errors:
            raise sheet_errors[0]
        raise UserError(f"{describe(data)} holds no CSV, Parquet or Excel prices")

    def build(self, blocks: Sequence[Block], source: str, notes: Sequence[str] = ()) -> Prices:
        """The prices in blocks that have been read or fetched, with the ``notes`` made on the way."""
        notes = list(notes)
        blocks, clock_notes, day_zone = on_one_clock(named_by_tickers(blocks, notes), self.timing, source)
        notes += clock_notes
        tables, adjusted, adjustment_notes = self._adjusted(self._fill(blocks, source, notes), source)
        notes += adjustment_notes
        if self.timing.bars is None:
            tables = without_running_bar(tables, notes)
        else:
            tables = resample(tables, self.timing.bars, day_zone, source, notes)

        prices = clean(tables, source, notes, carried=self.inputs.names if self.inputs.carry else ())
        check_bars(prices.close, source)
        if not self.trusted:
            prices = settle_doubts(prices, self.rules, adjusted)
            prices = prices.noting(*dividend_notes(prices, adjusted))
        if self.tickers and prices.tickers != self.tickers:
            return prices.select(self.tickers)  # which refuses, by name, those that have rows but no price
        return prices

    def _fill(self, blocks: Sequence[Block], source: str, notes: list[str]) -> Tables:
        """The assets' tables, with each market-wide series as a further column of theirs."""
        series = self._series_among(blocks)
        if not series:  # a rate may well be negative
            check_kind(blocks, self.spelling.returns, source)
        grid = Grid(blocks, source, self.tickers, self.start, self.end, leave_out=series.values())
        blocks, currency_notes = in_one_currency(blocks, grid, source)
        notes += currency_notes
        tables = grid.fill(blocks)
        for name, ticker in series.items():
            own = Grid(blocks, source, [ticker], self.start, self.end).fill(blocks)
            closes = max((own[field] for field in CLOSES if field in own), key=lambda table: table.count().sum())
            tables[EXTRA + name] = for_all_assets(closes, grid.tickers)
            if name not in self.inputs.names:
                notes.append(f"{name} is a market-wide series, and is not traded; features:{name} makes it an input")
        return tables

    def _series_among(self, blocks: Sequence[Block]) -> dict[str, str]:
        """By its name as a feature, each ticker that is no asset: it is named as a feature, or is well known."""
        found = {ticker_key(ticker): ticker for block in blocks for ticker in block.tickers if ticker}
        fields = {field for block in blocks for field in block.fields}
        settled = self.rules.settled.tickers if self.rules.settled else ()
        assets: Collection[str] = {*map(ticker_key, [*(self.tickers or ()), *settled])}

        named = [name for name in self.inputs.names if ticker_key(name) in found and EXTRA + name not in fields]
        series = {name: found.pop(ticker_key(name)) for name in named}
        known = [key for key in found if is_named(key, MARKET_SERIES_NAMES) and key not in assets]
        if self.tickers is None and len(known) < len(found):
            series |= {found[key]: found[key] for key in known}
        return series

    def _adjusted(self, tables: Tables, source: str) -> Adjusted:
        if self.spelling.returns is None:
            refuse_growth_factors(next(tables[field] for field in CLOSES if field in tables), source)
            return adjust(tables, self.inputs.names)
        tables = compound(tables, self.spelling.returns, source)
        return Adjusted(tables, set(tables["adj_close"].columns), [COMPOUNDED])
