"""From a table in any layout (long, wide, one asset, two levels) to blocks of labelled numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing, option
from sb3_semioffline.data.readers.columns import BARS, FIELDS, TOTAL, field_of, find_roles, split_name
from sb3_semioffline.data.readers.dates import to_days
from sb3_semioffline.data.readers.headers import Header, find_header
from sb3_semioffline.data.readers.numbers import distinct, tidy, to_numbers
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

CLOSES = ("close", "adj_close")
EXTRA = "extra:"  # keeps the user's column names apart from our fields


@dataclass(frozen=True)
class Block:
    """
    Numbers by field, each for the day ``days[day]`` and the ticker ``tickers[ticker]``.

    ``day`` and ``ticker`` broadcast to the fields' shape, which is (rows) for a long table
    and (tickers, rows) for a wide one.
    """

    source: str
    days: np.ndarray
    day: np.ndarray
    tickers: list[str]
    ticker: np.ndarray
    fields: dict[str, np.ndarray]


def to_tickers(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position in a list of tickers, and that list."""
    codes, cells = distinct(column)
    # A spreadsheet holds the ticker 7203 as a number, and TRUE as a truth value.
    return codes, [f"{c:.0f}" if isinstance(c, float) else "TRUE" if c is True else tidy(c) for c in cells]


def _is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"|Unnamed: \d+.*|level_0|index|#", name))


def _looks_like_bars(values: np.ndarray) -> bool:
    """Whether two columns keep changing places within a narrow range set by two others, as in bars."""
    values = values[np.isfinite(values).all(1)][:200]
    if len(values) < 15 or values.shape[1] > 16:
        return False
    above = (values[:, :, None] >= values[:, None, :]).all(0)
    for high, low in permutations(range(values.shape[1]), 2):
        for a, b in combinations(set(np.flatnonzero(above[high] & above[:, low])) - {high, low}, 2):
            narrow = np.median(values[:, high] - values[:, low]) < 5 * np.abs(np.diff(values[:, a])).mean()
            if narrow and np.diff(values[:, a] > values[:, b]).mean() > 0.25:
                return True
    return False


class _Reader:
    """One table's rows, with their days."""

    def __init__(
        self, table: Table, header: Header, text: list[int], date_format: str | None, decimal: str | None
    ) -> None:
        self.source, self.header = table.source, header
        self.rows, self.decimal = table.body(header.start, text, decimal)
        # Dates such as 20240131 are added up too, and their sum can pass for a timestamp.
        if TOTAL.fullmatch(last := tidy(self.rows.iat[-1, 0])) and (self.rows[0] == last).sum() == 1:
            self.rows = self.rows.iloc[:-1]
        self.day, self.days = to_days(self.rows[header.date], self.source, date_format)
        self.dated = ~np.isnat(self.days).take(self.day)
        self.notes: list[str] = []
        named = max((i for i, name in enumerate(header.names) if name), default=len(header.names))
        for i in range(max(named, header.date) + 1, len(header.names)):
            if (stray := ~np.isnan(self.numbers(i)[0]) & self.dated).any():
                raise UserError(
                    f"{self.source} has more cells than column names on {self.when(stray.argmax())}; "
                    "name every column, and put numbers with commas in quotes"
                )

    def when(self, row: int | np.integer) -> np.datetime64:
        return self.days[self.day[row]]

    def numbers(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        return to_numbers(self.rows[i], self.decimal)

    def refuse_cell(self, row: int | np.integer, i: int, field: str, ticker: str) -> UserError:
        cell = self.rows[i].iloc[row]
        other = "," if self.decimal == "." else "."
        hint = f", or give {option('decimal', other)}" if re.fullmatch(r"[\d.,]+", str(cell)) else ""
        return UserError(
            f"{self.source}: the {field} of {ticker} on {self.when(row)} is {str(cell)!r:.40}, "
            f"not a number; correct or empty that cell{hint}"
        )

    def check_undated(self, priced: np.ndarray) -> None:
        """Rows with no date are left out: titles, units and totals are harmless, but prices are not."""
        for row in np.flatnonzero(priced & ~self.dated):
            cell = self.rows[self.header.date].iloc[row]
            text = "" if pd.isna(cell) else tidy(cell)
            if re.search(r"\d", text) or self.dated[row:].any():
                near = self.dated[:row].nonzero()[0]
                raise UserError(
                    f"{self.source}: cannot read {text!r:.40} as a date"
                    f"{f', in the row after {self.when(near[-1])}' if len(near) else ''}; correct it, "
                    f"or give the format with {option('date_format', '%d/%m/%Y')}"
                )
            self.notes.append(f"Left out the row {text!r} at the end of {self.source}: it has no date")

    def long(self, roles: Mapping[str, int], name: str) -> list[Block]:
        """A row for each day and ticker; without a ticker column, all are ``name``'s."""
        ticker, tickers = np.zeros(len(self.rows), int), [tidy(name)]
        if "ticker" in roles:
            ticker, tickers = to_tickers(self.rows[roles["ticker"]])
        parsed = {field: self.numbers(roles[field]) for field in FIELDS if field in roles}
        priced = np.any([~np.isnan(parsed[field][0]) for field in CLOSES if field in roles], axis=0)
        self.check_undated(priced)
        for field, (_, bad) in parsed.items():
            # Yahoo's pages put "0.24 Dividend" in the open of a row that has no close.
            if (bad := bad & self.dated & (priced | (field in CLOSES))).any():
                raise self.refuse_cell(bad.argmax(), roles[field], field, tickers[ticker[bad.argmax()]])
        if (nameless := np.equal(tickers, "").take(ticker) & priced & self.dated).any():
            raise UserError(f"{self.source} has a price with no ticker on {self.when(nameless.argmax())}")
        fields = {field: values for field, (values, _) in parsed.items()}
        for i, label in enumerate(self.header.names):
            if i not in roles.values() and not _is_unnamed(label):
                values, bad = self.numbers(i)
                if (~np.isnan(values)).sum() > bad.sum():
                    fields[EXTRA + label] = values
        return [self.block(tickers, ticker, fields)]

    def wide(self, labels: Mapping[int, tuple[str, str]]) -> list[Block]:
        """A row for each day, and a column for each of the ``labels``' fields and tickers."""
        columns: dict[str, list[tuple[str, np.ndarray]]] = {}
        for i, (field, ticker) in labels.items():
            values, bad = self.numbers(i)
            if bad.any() and field in FIELDS and (bad := bad & self.dated).any():
                if not np.isnan(values).all() or re.match(r"\W*\d", str(self.rows[i].iloc[bad.argmax()])):
                    raise self.refuse_cell(bad.argmax(), i, field, ticker)
                self.notes.append(f"Left out the column {ticker!r} of {self.source}: it holds text")
                continue
            if len(values) > 4 and values[0] in (0, 1) and (np.diff(values) == 1).all():
                self.notes.append(f"Left out the column {ticker!r} of {self.source}: it numbers the rows")
                continue
            columns.setdefault(field, []).append((ticker, values))
        blocks = []
        for field, pairs in columns.items():
            tickers, values = [ticker for ticker, _ in pairs], np.array([column for _, column in pairs])
            if field in CLOSES and not self.dated.all():
                self.check_undated(~np.isnan(values).all(0))
            blocks.append(self.block(tickers, np.arange(len(tickers))[:, None], {field: values}))
        return blocks

    def block(self, tickers: list[str], ticker: np.ndarray, fields: dict[str, np.ndarray]) -> Block:
        return Block(self.source, self.days, self.day, tickers, ticker, fields)


def _joined_labels(names: Mapping[int, str]) -> dict[int, tuple[str, str]]:
    """The columns whose names join a field and a ticker, if that is how the table names its prices."""
    readings = [
        {i: label for i, name in names.items() if (label := split_name(name, field_first))}
        for field_first in (True, False)
    ]
    labels = max(readings, key=lambda labels: sum(field in CLOSES for field, _ in labels.values()))
    tickers = {ticker for field, ticker in labels.values() if field in CLOSES}
    others = [name for i, name in names.items() if i not in labels and not any(t in name for t in tickers)]
    return labels if tickers and len(others) < len(labels) else {}


def read_table(
    table: Table, columns: Mapping[str, str], date_format: str | None, decimal: str | None
) -> tuple[list[Block], list[str]]:
    """The table's numbers, and notes on what was left out."""
    header = find_header(table, columns, date_format)
    names = {i: name for i, name in enumerate(header.names) if i != header.date and not _is_unnamed(name)}
    if header.tickers:
        reader = _Reader(table, header, [header.date], date_format, decimal)
        labels = {i: (field_of(name) or EXTRA + name, header.tickers[i]) for i, name in names.items()}
        return reader.wide({i: label for i, label in labels.items() if label[1]}), reader.notes

    chosen = {role: name for role, name in columns.items() if role != "date"}
    roles = find_roles(header.names, table.source, chosen) | {"date": header.date}
    if roles.keys() & CLOSES:
        for i in {0, 1} - names.keys() - set(roles.values()) if names else ():
            cells = [row[i] for row in table.head[header.start :]]
            if all(cells) and re.search(r"[^\W\d]", "".join(cells)):
                roles.setdefault("ticker", i)  # the unnamed level of a stacked DataFrame
        text = [roles[role] for role in ("date", "ticker") if role in roles]
        reader = _Reader(table, header, text, date_format, decimal)
        return reader.long(roles, table.name), reader.notes

    if not names:
        raise UserError(
            f"{table.source} has no column names; add a header, or number the columns like "
            f"{option('columns', 'date=1,open=3,high=4,low=5,close=6,volume=7')}"
        )
    reader = _Reader(table, header, [header.date], date_format, decimal)
    if joined := _joined_labels(names):
        return reader.wide(joined), reader.notes
    # What remains is a table of closes, unless it is bars or a long table under names that we do not know.
    blocks = reader.wide({i: ("close", name) for i, name in names.items()})
    bars = roles.keys() & BARS if len(names) <= 16 else set()
    if (
        not blocks
        or "volume" in bars
        or ("high" in bars and len(bars) > 1)
        or ("ticker" in roles and header.names[roles["ticker"]] not in blocks[0].tickers)
        or (len(names) <= 16 and _looks_like_bars(blocks[0].fields["close"].T))
    ):
        raise UserError(
            f"{table.source} has no column that is known as a close, among {listing(names.values())}; "
            f"name it, and any others, like {option('columns', 'close=NAME,open=NAME')}"
        )
    return blocks, reader.notes
