"""Reading the rows below a price table's header into blocks, and refusing the cells that cannot be read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Spelling, listing, option
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, PRICE_FIELDS, Block, Marks, merge_marks
from sb3_semioffline.data.readers.cells import distinct, encoding_hint, read_tickers, tidy
from sb3_semioffline.data.readers.columns import (
    CURRENCY_NAMES,
    FIELDS,
    NAMES,
    PERMANENT_ID_NAMES,
    SIGNED_CLOSE_NAMES,
    TOTAL,
    candidates,
    is_named,
    position,
)
from sb3_semioffline.data.readers.dates import format_hint, read_stamps
from sb3_semioffline.data.readers.headers import Header
from sb3_semioffline.data.readers.money import mark_of_cell
from sb3_semioffline.data.readers.numbers import Numbers, marks_by_row, read_numbers
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError

STRAY_NUMBERS = 0.1  # a column of text can have this many for each of its words
UNNAMED = re.compile(r"|Unnamed: \d+.*|level_0|index|#")  # no name, or one that pandas made up
LOOKS_NUMERIC = re.compile(r"[^A-Za-z]*\d")  # unlike a name or a code such as US0378331005
FEWEST_ROW_NUMBERS = 5


class Label(NamedTuple):
    """What a column of a wide table holds."""

    field: str
    ticker: str


def is_unnamed(name: str) -> bool:
    return bool(UNNAMED.fullmatch(name))


def _labels_rows(name: str) -> bool:
    """Whether a column of this name holds dates or ids, which can be numbers too."""
    return is_named(name, NAMES["date"]) or is_named(name, NAMES["ticker"]) or is_named(name, PERMANENT_ID_NAMES)


def _numbers_the_rows(values: np.ndarray) -> bool:
    return len(values) >= FEWEST_ROW_NUMBERS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


class Body:
    """
    One table's rows, with their days. ``notes`` collects what was left out.

    :param name_columns: The positions of a long table's tickers and ids
    """

    def __init__(self, table: Table, header: Header, spelling: Spelling, *name_columns: int | None) -> None:
        self.source = table.source
        self.header = header
        self.notes: list[str] = []
        filters = {self._position(name): text for name, text in spelling.rows.items()}
        text = [i for i in (*header.stamp_columns, *name_columns, *filters) if i is not None]
        self.rows, self.decimal = table.body(header.start, text, spelling.decimal)
        self._drop_total()
        self._keep_rows(filters)
        # Cells with a percent sign have been read as fractions already.
        has_percent_signs = any(cell.endswith("%") for row in table.head[header.start :] for cell in row)
        self.close_unit = 100 if spelling.returns == "percent" and has_percent_signs else 1

        times = None if header.time is None else self.rows[header.time]
        self.stamps = read_stamps(self.rows[header.date], self.source, spelling.date_format, times)
        self.day_codes, self.days = self.stamps[:2]
        self.dated = (~np.isnat(self.days)).take(self.day_codes)
        self._check_stray_cells()

    def _position(self, name: str) -> int:
        column = position(self.header.names, name)
        if column is None:
            raise UserError(f"{self.source} has no column {name!r} for rows; it has: {listing(self.header.names, 30)}")
        return column

    def _keep_rows(self, filters: Mapping[int, str]) -> None:
        for column, wanted in filters.items():
            codes, texts = read_tickers(self.rows[column])
            is_wanted = np.array([text.casefold() == wanted.casefold() for text in texts])
            if not is_wanted.any():
                name = self.header.names[column]
                raise UserError(f"{self.source} has no {name} of {wanted!r}; it has {listing(filter(None, texts))}")
            self.rows = self.rows[is_wanted[codes]]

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
        for i in range(max(*named, *self.header.stamp_columns) + 1, len(self.header.names)):
            stray = self.numbers(i).known & self.dated
            if stray.any():
                raise UserError(
                    f"{self.source} has more cells than column names on {self._day_of(stray.argmax())}; "
                    "name every column, and put numbers with commas in quotes"
                )

    def _day_of(self, row: int | np.integer) -> str:
        stamps = self.days if self.stamps.moments is None else self.stamps.moments
        return stamp(stamps[self.day_codes[row]])

    def numbers(self, column: int) -> Numbers:
        numbers = read_numbers(self.rows[column], self.decimal)
        if column not in self.header.asks:
            return numbers
        asks = read_numbers(self.rows[self.header.asks[column]], self.decimal)
        # Where one side has no quote, there is no midpoint.
        midpoints = np.where((numbers.values == 0) | (asks.values == 0), np.nan, (numbers.values + asks.values) / 2)
        return replace(numbers, values=midpoints, unreadable=numbers.unreadable | asks.unreadable)

    def _field(self, column: int, field: str) -> Numbers:
        numbers = self.numbers(column)
        if field in CLOSES and self.close_unit != 1:
            return replace(numbers, values=numbers.values * self.close_unit)
        if field in CLOSES and is_named(self.header.names[column], SIGNED_CLOSE_NAMES):
            return replace(numbers, values=np.where(numbers.values == 0, np.nan, abs(numbers.values)))
        return numbers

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
                way_out = "correct it" if len(earlier) else format_hint([text])
                raise UserError(f"{self.source}: cannot read {text!r:.40} as a date{place}; {way_out}")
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
            if i not in (*roles.values(), self.header.time) and not is_unnamed(name):
                numbers = self.numbers(i)
                if numbers.known.sum() > numbers.unreadable.sum():
                    extras[EXTRA + name] = numbers.values
        return extras

    def read_long(self, roles: Mapping[str, int], name: str) -> list[Block]:
        """
        Read a table with a row for each day and ticker.

        :param roles: The position of each field's column, and of the tickers and permanent ids
        :param name: The ticker of all the rows, where no column gives it
        """
        ticker_codes, tickers = self._tickers(roles.get("id", roles.get("ticker")), name)
        columns = {field: self._field(roles[field], field) for field in FIELDS if field in roles}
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
        clock = self.stamps.clock(ticker_codes)
        block = Block(self.source, self.days, self.day_codes, tickers, ticker_codes, fields, marks, clock)
        self._check_repeats(block, roles)
        return [replace(block, last_tickers=self._last_tickers(block, roles["ticker"])) if "id" in roles else block]

    def _tickers(self, column: int | None, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position in a list of tickers, and that list. Without a column, all rows are ``name``'s."""
        return (np.zeros(len(self.rows), int), [tidy(name)]) if column is None else read_tickers(self.rows[column])

    def _last_tickers(self, block: Block, column: int) -> dict[str, tuple[np.datetime64, str]]:
        codes, tickers = read_tickers(self.rows[column])
        rows = pd.DataFrame({"id": block.ticker_codes, "day": self.days[self.day_codes], "ticker": codes})
        rows = rows[np.not_equal(tickers, "")[codes] & self.dated]
        last = rows.loc[rows.groupby("id")["day"].idxmax()]
        return {block.tickers[asset]: (day, tickers[code]) for asset, day, code in last.itertuples(index=False)}

    def _check_repeats(self, block: Block, roles: Mapping[str, int]) -> None:
        """Where an asset has several closes for one bar, name the column of text that tells those rows apart."""
        taken = (*roles.values(), self.header.time)
        spare = [i for i, name in enumerate(self.header.names) if i not in taken and EXTRA + name not in block.fields]
        spare = [i for i in spare if not is_unnamed(self.header.names[i])]
        if not spare or not self.dated.any():
            return
        is_intraday = block.clock is not None and block.clock.is_intraday
        stamps = self.day_codes if is_intraday else self.days[self.day_codes]
        closes = next(block.fields[field] for field in CLOSES if field in block.fields)
        rows = pd.DataFrame({"stamp": stamps, "asset": block.ticker_codes, "close": closes})
        rows = rows[self.dated].dropna()
        repeated = rows[rows.duplicated(["stamp", "asset"], keep=False)]
        if not repeated.drop_duplicates().duplicated(["stamp", "asset"]).any():  # the repeats agree
            return
        for column in spare:
            codes, texts = read_tickers(self.rows[column])
            if not rows.assign(kind=codes[rows.index]).drop_duplicates().duplicated(["stamp", "asset", "kind"]).any():
                name = self.header.names[column]
                commonest = texts[pd.Series(codes).mode()[0]]
                way_out = f"keep one kind with {option('rows', f'{name}={commonest}')}"
                if "ticker" not in roles:
                    way_out = f"if they are assets give {option('columns', f'ticker={name}')}, or {way_out}"
                raise UserError(
                    f"{self.source} has more than one close for a date, for each {name} "
                    f"({listing(filter(None, texts), 5)}); {way_out}"
                )

    def read_features(
        self, names: Mapping[int, str], ticker_column: int | None, ticker: str, skip_text: bool = False
    ) -> Block:
        """
        Read columns of features, into fields of these ``names``.

        :param ticker: That of all the rows, where no column gives it
        :param skip_text: Whether to pass over the columns that hold hardly anything but text
        """
        ticker_codes, tickers = self._tickers(ticker_column, ticker)
        fields = {}
        for column, name in names.items():
            numbers = self.numbers(column)
            wrong = numbers.unreadable & self.dated
            if skip_text and (numbers.known.sum() <= STRAY_NUMBERS * wrong.sum() or _labels_rows(name)):
                continue
            if wrong.any():
                raise self._not_a_number(wrong.argmax(), column, Label(name, tickers[ticker_codes[wrong.argmax()]]))
            self._check_undated(numbers.known)
            fields[name] = np.where(np.isinf(numbers.values), np.nan, numbers.values)
        return Block(self.source, self.days, self.day_codes, tickers, ticker_codes, fields, clock=self.stamps.clock())

    def _wide_column(self, column: int, label: Label) -> Numbers | None:
        """A wide table's column, or None if it is left out."""
        numbers = self._field(column, label.field)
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
        clock = self.stamps.clock()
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
            fields = {field: values}
            blocks.append(Block(self.source, self.days, self.day_codes, tickers, ticker_codes, fields, marks, clock))
        return blocks
