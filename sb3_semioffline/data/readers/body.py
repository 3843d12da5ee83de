"""Reading the rows below a price table's header into blocks, and refusing the cells that cannot be read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Spelling, option
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, PRICE_FIELDS, Block, Marks, merge_marks
from sb3_semioffline.data.readers.cells import distinct, encoding_hint, read_tickers, tidy
from sb3_semioffline.data.readers.columns import CURRENCY_NAMES, FIELDS, TOTAL, candidates, is_named
from sb3_semioffline.data.readers.dates import read_days
from sb3_semioffline.data.readers.headers import Header
from sb3_semioffline.data.readers.money import mark_of_cell
from sb3_semioffline.data.readers.numbers import Numbers, marks_by_row, read_numbers
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

UNNAMED = re.compile(r"|Unnamed: \d+.*|level_0|index|#")  # no name, or one that pandas made up
LOOKS_NUMERIC = re.compile(r"[^A-Za-z]*\d")  # unlike a name or a code such as US0378331005
FEWEST_ROW_NUMBERS = 5


class Label(NamedTuple):
    """What a column of a wide table holds."""

    field: str
    ticker: str


def is_unnamed(name: str) -> bool:
    return bool(UNNAMED.fullmatch(name))


def _numbers_the_rows(values: np.ndarray) -> bool:
    return len(values) >= FEWEST_ROW_NUMBERS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


class Body:
    """
    One table's rows, with their days. ``notes`` collects what was left out.

    :param ticker_column: The position of a long table's tickers
    """

    def __init__(self, table: Table, header: Header, spelling: Spelling, ticker_column: int | None = None) -> None:
        self.source = table.source
        self.header = header
        self.notes: list[str] = []
        text = [i for i in (header.date, ticker_column) if i is not None]
        self.rows, self.decimal = table.body(header.start, text, spelling.decimal)
        self._drop_total()
        self.day_codes, self.days = read_days(self.rows[header.date], self.source, spelling.date_format)
        self.dated = (~np.isnat(self.days)).take(self.day_codes)
        self._check_stray_cells()

    def _drop_total(self) -> None:
        """A spreadsheet adds up dates such as 20240131 too, and their sum can pass for a Unix time."""
        first_cells = self.rows[0]
        last = tidy(first_cells.iloc[-1])
        if TOTAL.fullmatch(last) and (first_cells == last).sum() == 1:  # more than once, it is a ticker
            self.rows = self.rows.iloc[:-1]

    def _check_stray_cells(self) -> None:
        """Numbers to the right of the last name show that a comma within a number has split a cell."""
        named = [i for i, name in enumerate(self.header.names) if name]
        if not named:
            return
        for i in range(max(*named, self.header.date) + 1, len(self.header.names)):
            stray = self._numbers(i).known & self.dated
            if stray.any():
                raise UserError(
                    f"{self.source} has more cells than column names on {self._day_of(stray.argmax())}; "
                    "name every column, and put numbers with commas in quotes"
                )

    def _day_of(self, row: int | np.integer) -> np.datetime64:
        return self.days[self.day_codes[row]]

    def _numbers(self, column: int) -> Numbers:
        return read_numbers(self.rows[column], self.decimal)

    def _not_a_number(self, row: int | np.integer, column: int, label: Label) -> UserError:
        cell = str(self.rows[column].iloc[row])
        hint = encoding_hint(cell)
        if re.fullmatch(r"[\d.,]+", cell):
            hint = ", or give " + option("decimal", "," if self.decimal == "." else ".")
        return UserError(
            f"{self.source}: the {label.field} of {label.ticker} on {self._day_of(row)} is {cell!r:.40}, "
            f"not a number; correct or empty that cell{hint}"
        )

    def _check_undated(self, priced: np.ndarray) -> None:
        """Rows with no date are left out. That is harmless for a summary at the end, but not for prices."""
        for row in np.flatnonzero(priced & ~self.dated):
            cell = self.rows[self.header.date].iloc[row]
            text = "" if pd.isna(cell) else tidy(cell)
            if re.search(r"\d", text) or self.dated[row:].any():
                earlier = np.flatnonzero(self.dated[:row])
                place = f", in the row after {self._day_of(earlier[-1])}" if len(earlier) else ""
                raise UserError(
                    f"{self.source}: cannot read {text!r:.40} as a date{place}; correct it, "
                    f"or give the format with {option('date_format', '%d/%m/%Y')}"
                )
            self.notes.append(f"Left out the row {text!r} at the end of {self.source}: it has no date")

    def _heading_marks(self, column: int) -> Marks:
        mark = self.header.currencies.get(column)
        return {mark: np.ones(len(self.rows), bool)} if mark else {}

    def _stated_marks(self, currency_column: int) -> Marks:
        """The marks in a currency column. Other words are passed over: some vendors put a coin's name there."""
        codes, cells = distinct(self.rows[currency_column])
        return marks_by_row((mark_of_cell(tidy(cell)) for cell in cells), codes)

    def _extras(self, roles: Mapping[str, int]) -> dict[str, np.ndarray]:
        """A long table's other named columns that hold mostly numbers."""
        extras = {}
        for i, name in enumerate(self.header.names):
            if i not in roles.values() and not is_unnamed(name):
                numbers = self._numbers(i)
                if numbers.known.sum() > numbers.unreadable.sum():
                    extras[EXTRA + name] = numbers.values
        return extras

    def read_long(self, roles: Mapping[str, int], name: str) -> list[Block]:
        """
        Read a table with a row for each day and ticker.

        :param roles: The position of each field's column, and of the tickers
        :param name: The ticker of all the rows, where no column gives it
        """
        if "ticker" in roles:
            ticker_codes, tickers = read_tickers(self.rows[roles["ticker"]])
        else:
            ticker_codes = np.zeros(len(self.rows), int)
            tickers = [tidy(name)]
        columns = {field: self._numbers(roles[field]) for field in FIELDS if field in roles}
        closes = [field for field in CLOSES if field in roles]
        priced = np.any([columns[field].known for field in closes], axis=0)

        self._check_undated(priced)
        for field, numbers in columns.items():
            wrong = numbers.unreadable & self.dated
            if field not in CLOSES:  # Yahoo's pages put "0.24 Dividend" in the open of a row that has no close
                wrong &= priced
            if wrong.any():
                row = wrong.argmax()
                raise self._not_a_number(row, roles[field], Label(field, tickers[ticker_codes[row]]))
        nameless = np.equal(tickers, "").take(ticker_codes) & priced & self.dated
        if nameless.any():
            raise UserError(f"{self.source} has a price with no ticker on {self._day_of(nameless.argmax())}")

        marks = merge_marks(
            *(columns[field].marks for field in closes),
            *(self._heading_marks(roles[field]) for field in closes),
            *(self._stated_marks(i) for i in candidates(self.header.names, CURRENCY_NAMES)[:1]),
        )
        fields = {field: numbers.values for field, numbers in columns.items()} | self._extras(roles)
        return [Block(self.source, self.days, self.day_codes, tickers, ticker_codes, fields, marks)]

    def _wide_column(self, column: int, label: Label) -> Numbers | None:
        """A wide table's column, or None if it is left out."""
        numbers = self._numbers(column)
        if label.field in FIELDS and numbers.unreadable.any():
            wrong = numbers.unreadable & self.dated
            if wrong.any():
                first_cell = str(self.rows[column].iloc[wrong.argmax()])
                if numbers.known.any() or LOOKS_NUMERIC.match(first_cell):
                    raise self._not_a_number(wrong.argmax(), column, label)
                self.notes.append(f"Left out the column {label.ticker!r} of {self.source}: it holds text")
                return None
        if _numbers_the_rows(numbers.values):
            self.notes.append(f"Left out the column {label.ticker!r} of {self.source}: it numbers the rows")
            return None
        return numbers

    def read_wide(self, labels: Mapping[int, Label]) -> list[Block]:
        """Read a table with a row for each day, into a block for each field. ``labels`` are by position."""
        stated = {}
        by_field: dict[str, dict[int, Numbers]] = defaultdict(dict)
        for i, label in labels.items():
            if label.field.startswith(EXTRA) and is_named(label.field.removeprefix(EXTRA), CURRENCY_NAMES):
                stated[label.ticker] = self._stated_marks(i)
            elif numbers := self._wide_column(i, label):
                by_field[label.field][i] = numbers

        blocks = []
        for field, columns in by_field.items():
            values = np.array([numbers.values for numbers in columns.values()])
            if field in CLOSES and not self.dated.all():
                self._check_undated(~np.isnan(values).all(axis=0))
            tickers = [labels[i].ticker for i in columns]
            marks: Marks = {}
            if field in PRICE_FIELDS:
                for asset, (i, numbers) in enumerate(columns.items()):
                    own = merge_marks(numbers.marks, self._heading_marks(i), stated.get(tickers[asset], {}))
                    for mark, rows in own.items():
                        marks.setdefault(mark, np.zeros(values.shape, bool))[asset] = rows
            ticker_codes = np.arange(len(tickers))[:, None]
            blocks.append(Block(self.source, self.days, self.day_codes, tickers, ticker_codes, {field: values}, marks))
        return blocks
