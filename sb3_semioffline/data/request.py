"""The steps from a source's tables to ``Prices``, in their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from sb3_semioffline.data.cleaning import clean
from sb3_semioffline.data.currencies import in_one_currency
from sb3_semioffline.data.dividends import dividend_notes
from sb3_semioffline.data.doubts import Rules, settle_doubts
from sb3_semioffline.data.options import Spelling
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.blocks import Block
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.grid import Grid
from sb3_semioffline.data.readers.headers import NoDates
from sb3_semioffline.data.readers.layouts import read_table
from sb3_semioffline.errors import UserError

Data: TypeAlias = str | Path | pd.DataFrame


@dataclass(frozen=True)
class Request:
    """
    The part of a source that is wanted, and how to read it.

    :param tickers: In this order; by default all, sorted
    :param start: The first day; ``end`` is the last
    :param rules: What to do with doubtful prices
    :param trusted: Whether to skip the checks on jumps and dividends, as for an index, which is never traded
    """

    tickers: list[str] | None = None
    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None
    spelling: Spelling = field(default_factory=Spelling)
    rules: Rules = field(default_factory=lambda: Rules.parse(None))
    trusted: bool = False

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
        grid = Grid(blocks, source, self.tickers, self.start, self.end)
        blocks, currency_notes = in_one_currency(blocks, grid, source)
        tables = grid.fill(blocks)
        prices = clean(tables, source, [*notes, *currency_notes])
        if not self.trusted:
            adjusted_closes = tables.get("adj_close", pd.DataFrame())
            adjusted = set(adjusted_closes.columns[adjusted_closes.notna().any()])
            prices = settle_doubts(prices, self.rules, adjusted)
            prices = prices.noting(*dividend_notes(prices, adjusted))
        if self.tickers and prices.tickers != self.tickers:
            return prices.select(self.tickers)  # which refuses, by name, those that have rows but no price
        return prices
