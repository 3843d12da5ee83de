"""Finding a price table's header under titles, and what its one to three rows say."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.columns import NAMES, candidates, field_of, position
from sb3_semioffline.data.readers.dates import is_date
from sb3_semioffline.data.readers.numbers import CURRENCY, is_number
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError


class NoDates(UserError):
    """The table has no column of dates, as on a workbook's sheet of notes."""


@dataclass(frozen=True)
class Header:
    """
    :param start: The first row of prices
    :param date: The position of the dates
    :param names: Each column's name, empty where it has none
    :param tickers: Each column's ticker, where a second row gives them
    """

    start: int
    date: int
    names: list[str]
    tickers: list[str] | None = None


def _find_dates(table: Table, chosen: str | None, date_format: str | None) -> tuple[int, int]:
    """The row and column at which the dates begin."""
    rows = table.head

    def dated(row: list[str], i: int) -> bool:
        return is_date(row[i], date_format) or bool(re.fullmatch(r"[1-9]\d{4}(\.\d+)?", row[i]))

    unread = ""
    for n, row in enumerate(rows):
        if chosen:
            named = [i for i in [position(row, chosen)] if i is not None and not chosen.isdecimal()]
        else:
            named = candidates(row, NAMES["date"])
        for i in named:
            if any(is_date(cell) for cell in row[i + 1 : i + 2]):
                continue  # "Date:, 2024-01-31" among an export's details
            if below := [m for m in range(n + 1, len(rows)) if dated(rows[m], i)]:
                # A first date that is mistyped must be refused later, not passed over here.
                typed = (m for m in range(n + 1, below[0]) if re.fullmatch(r"\d+\W\d+\W\d+", rows[m][i]))
                return next(typed, below[0]), i
            unread = unread or next((other[i] for other in rows[n + 1 :] if re.search(r"\d", other[i])), "")
        if n and any(is_date(cell) for cell in rows[n - 1][:3]) and any(map(is_date, row[:3])):
            break  # the prices have begun

    # No name helps: the dates are the first column with a run of them beside numbers.
    columns = range(len(rows[0]) if rows else 0)
    for i in [int(chosen) - 1] if chosen and chosen.isdecimal() else [] if chosen else columns[:20]:
        dates = [i in columns and is_date(row[i], date_format) for row in rows]
        for n, row in enumerate(rows):
            if dates[n] and all(dates[n : n + 2]) and any(map(is_number, row[:i] + row[i + 1 :])):
                while n and dates[n - 1]:
                    n -= 1
                return n, i
    if unread:
        raise UserError(
            f"{table.source}: cannot read {unread!r} as a date; give its format with "
            f"{option('date_format', '%d/%m/%Y')}"
        )
    if sum(map(any, rows)) < 2:
        raise NoDates(f"{table.source} has no rows of prices")
    raise NoDates(
        f"{table.source} has no column of dates{f' named {chosen!r}' if chosen else ''}: it needs a row for "
        f"each day, and the column can be named with {option('columns', 'date=NAME')}"
    )


def _fill(row: list[str], date: int) -> list[str]:
    """A spreadsheet merges a label's repeats into its first cell."""
    filled: list[str] = []
    for i, cell in enumerate(row):
        filled.append("" if i == date else cell or (filled[-1] if i else ""))
    return filled


def _is_units(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(rf"\W*({CURRENCY}|shares)?\W*", cell) for cell in cells)


def _two_levels(rows: list[list[str]], date: int) -> tuple[list[str], list[str]] | None:
    """The rows of fields and of tickers, in whichever order they stand."""

    def likeness(row: list[str]) -> tuple[bool, float]:
        """Whether a row has a close, and its share of fields; LOW and OPEN are tickers too."""
        found = [field_of(cell) for i, cell in enumerate(row) if cell and i != date]
        return bool({"close", "adj_close"} & set(found)), sum(map(bool, found)) / len(found)

    tickers, fields = sorted(rows[-2:], key=likeness)
    if len(rows) > 2 and likeness(tickers) == (True, 1):  # Bloomberg gives each field in words and in code
        tickers = rows[-3]
    if not likeness(fields)[0]:
        return None
    corner = [tickers[date]]
    labelled = bool(candidates(corner, NAMES["ticker"]))
    used = [i for i, cells in enumerate(zip(fields, tickers, strict=True)) if any(cells) and i != date]
    labels = {tickers[i] for i in used if field_of(fields[i])}
    if _is_units(labels):
        return None
    fields, tickers = (
        [cell if i in used else "" for i, cell in enumerate(_fill(row, date))] for row in (fields, tickers)
    )
    closes = [field for field in map(field_of, fields) if field in ("close", "adj_close")]
    alone = len(labels) == 1 and (corner == [""] or candidates(corner, NAMES["date"]))
    # Otherwise the second row is an export's detail, or groups one asset's columns under headings.
    return (fields, tickers) if labelled or alone or len(closes) > len(set(closes)) else None


def find_header(table: Table, chosen: Mapping[str, str], date_format: str | None) -> Header:
    start, date = _find_dates(table, chosen.get("date"), date_format)
    rows = [row for row in table.head[:start] if re.search(r"\w", "".join(row[:date] + row[date + 1 :]))]
    if len(rows) > 2 and sum(map(bool, rows[-1])) < min(sum(map(bool, row)) for row in rows[-3:-1]):
        rows.pop()  # yfinance's third row, which only names the dates
    if not rows:
        return Header(start, date, [""] * len(table.head[0]))
    if len(rows) > 1 and "close" not in chosen and (levels := _two_levels(rows, date)):
        return Header(start, date, *levels)
    named = [row for row in rows if candidates([row[date]], NAMES["date"]) and not any(map(is_date, row))]
    used = [i for i, cells in enumerate(zip(*table.head[start:], strict=True)) if any(cells) and i != date]
    names = max(reversed(named or rows), key=lambda row: (not _is_units(row), sum(bool(row[i]) for i in used)))
    if date == 0 and not named and names[0] and not names[-1] and len(names) - 1 in used:
        names = ["", *names[:-1]]  # R gives the row labels no cell in the header
    return Header(start, date, names)
