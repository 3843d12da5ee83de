"""Finding a price table's header under titles, and what its one to three rows say."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sb3_semioffline.data.options import Spelling, option
from sb3_semioffline.data.readers.blocks import CLOSES
from sb3_semioffline.data.readers.columns import NAMES, TIME_NAMES, candidates, field_of, is_named, position
from sb3_semioffline.data.readers.dates import TIME_OF_DAY, format_hint, is_date
from sb3_semioffline.data.readers.money import CURRENCY, mark_of_cell, mark_of_name
from sb3_semioffline.data.readers.numbers import is_number
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

Row = list[str]

SERIAL_NUMBER = re.compile(r"[1-9]\d{4}(\.\d+)?")
DATE_SHAPED = re.compile(r"\d+\W\d+\W\d+")
UNIT = re.compile(rf"\W*({CURRENCY}|shares)?\W*")
# The word alone, or joined to others as in bid_close, BidOpen and EURUSD.Ask.
QUOTE_SIDE = re.compile(r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?P<side>(?i:bid|ask|offer))(?![a-z])")
LEADING_CELLS = 3  # a row with a date among these is taken for prices
UNNAMED_DATE_COLUMNS = 20  # dates with no name are looked for in these first columns


class NoDates(UserError):
    """The table has no column of dates, as on a workbook's sheet of notes."""


@dataclass(frozen=True)
class Header:
    """
    :param start: The first row of prices
    :param date: The position of the dates
    :param names: Each column's name, empty where it has none
    :param tickers: Each column's ticker, where a second row gives them
    :param currencies: By position, the currency mark in a column's name or in a row of units
    :param time: The position of the times of day, where they have a column of their own
    :param asks: For the position of each column of bids, that of its asks. The two are read as their midpoint
    """

    start: int
    date: int
    names: Row
    tickers: Row | None = None
    currencies: dict[int, str] = field(default_factory=dict)
    time: int | None = None
    asks: dict[int, int] = field(default_factory=dict)

    @property
    def stamp_columns(self) -> list[int]:
        return [self.date] if self.time is None else [self.date, self.time]


def _without(row: Row, column: int) -> Row:
    return row[:column] + row[column + 1 :]


def _date_headings(rows: list[Row], chosen: str | None) -> Iterable[tuple[int, int]]:
    """The row and column of each cell that names the dates, above the prices."""
    for n, row in enumerate(rows):
        if not chosen:
            columns = candidates(row, NAMES["date"])
        elif chosen.isdecimal():
            columns = []
        else:
            column = position(row, chosen)
            columns = [] if column is None else [column]
        for i in columns:
            is_detail = i + 1 < len(row) and is_date(row[i + 1])  # "Date:, 2024-01-31" above an export
            if not is_detail:
                yield n, i
        if n and all(any(map(is_date, cells[:LEADING_CELLS])) for cells in (rows[n - 1], row)):
            return


def _first_date_below(cells: Row, heading: int, date_format: str | None) -> int | None:
    """The position of the first date among a column's cells, after its heading."""
    below = range(heading + 1, len(cells))
    first = next((n for n in below if is_date(cells[n], date_format) or SERIAL_NUMBER.fullmatch(cells[n])), None)
    if first is None:
        return None
    # A first date that is mistyped must be refused later, not passed over here.
    return next((n for n in range(heading + 1, first) if DATE_SHAPED.fullmatch(cells[n])), first)


def _first_unnamed_date(rows: list[Row], column: int, date_format: str | None) -> int | None:
    """The row at which a run of dates begins in a column, if numbers stand beside it."""
    dated = [is_date(row[column], date_format) for row in rows]
    for n, row in enumerate(rows):
        if all(dated[n : n + 2]) and any(map(is_number, _without(row, column))):
            first = n
            while first and dated[first - 1]:  # earlier dates may have no prices yet
                first -= 1
            return first
    return None


def _find_dates(table: Table, spelling: Spelling) -> tuple[int, int]:
    """The row and column at which the dates begin."""
    chosen = spelling.columns.get("date")
    unreadable = []
    for heading, column in _date_headings(table.head, chosen):
        cells = [row[column] for row in table.head]
        start = _first_date_below(cells, heading, spelling.date_format)
        if start is not None:
            return start, column
        unreadable += [cell for cell in cells[heading + 1 :] if re.search(r"\d", cell)]

    # No name helps, so go by the cells.
    if chosen:
        columns = [i for i in range(table.width) if chosen.isdecimal() and i + 1 == int(chosen)]
    else:
        columns = list(range(min(table.width, UNNAMED_DATE_COLUMNS)))
    for column in columns:
        start = _first_unnamed_date(table.head, column, spelling.date_format)
        if start is not None:
            return start, column

    if unreadable:
        raise UserError(f"{table.source}: cannot read {unreadable[0]!r} as a date; {format_hint(unreadable)}")
    first_cells = [row[0] for row in table.head if row and re.fullmatch(r"\d{6}", row[0])]
    if len(first_cells) > 2 and not chosen:  # months or days, in a column without a name
        raise NoDates(
            f"{table.source} has no column of dates. If {first_cells[0]!r} is one, {format_hint(first_cells)}"
        )
    if sum(map(any, table.head)) < 2:
        raise NoDates(f"{table.source} has no rows of prices")
    named = f" named {chosen!r}" if chosen else ""
    raise NoDates(
        f"{table.source} has no column of dates{named}: it needs a row for "
        f"each day, and the column can be named with {option('columns', 'date=NAME')}"
    )


def _unmerge(row: Row, date: int, used: set[int]) -> Row:
    """Repeat each label to its right, where a spreadsheet has merged its repeats into one cell."""
    filled = []
    label = ""
    for i, cell in enumerate(row):
        label = "" if i == date else cell or label
        filled.append(label if i in used else "")
    return filled


def _is_units(cells: Iterable[str]) -> bool:
    return all(UNIT.fullmatch(cell) for cell in cells)


def _likeness_to_fields(row: Row, date: int) -> tuple[bool, float]:
    """Whether a row names a close, and which share of its cells name fields; LOW and OPEN are tickers too."""
    fields = [field_of(cell) for cell in _without(row, date) if cell]
    return any(name in CLOSES for name in fields), sum(map(bool, fields)) / len(fields)


def _two_levels(rows: list[Row], date: int) -> tuple[Row, Row] | None:
    """The row of fields and the row of tickers, in whichever order they stand, if the header has both."""
    tickers, fields = sorted(rows[-2:], key=lambda row: _likeness_to_fields(row, date))
    has_close, _ = _likeness_to_fields(fields, date)
    if not has_close:
        return None
    also_has_close, share = _likeness_to_fields(tickers, date)
    if len(rows) > 2 and also_has_close and share == 1:  # Bloomberg gives each field in words and in code
        tickers = rows[-3]

    corner = tickers[date]
    says_ticker = is_named(corner, NAMES["ticker"])
    used = {i for i in range(len(fields)) if i != date and (fields[i] or tickers[i])}
    labels = {tickers[i] for i in used if field_of(fields[i])}
    if not any(labels) or (_is_units(labels) and not says_ticker):
        return None
    fields = _unmerge(fields, date, used)
    tickers = _unmerge(tickers, date, used)

    closes = [name for name in map(field_of, fields) if name in CLOSES]
    several_assets = len(closes) > len(set(closes))
    one_asset = len(labels) == 1 and (not corner or is_named(corner, NAMES["date"]))
    if says_ticker or several_assets or one_asset:
        return fields, tickers
    return None  # the other row is an export's detail, or groups one asset's columns under headings


def _one_level(table: Table, rows: list[Row], start: int, date: int) -> Row:
    """The row of names, among the ``rows`` of text above the prices."""
    name_dates = [row for row in rows if is_named(row[date], NAMES["date"]) and not any(map(is_date, row))]
    used = [i for i in range(table.width) if i != date and any(row[i] for row in table.head[start:])]

    def merit(row: Row) -> tuple[bool, int]:
        return not _is_units(row), sum(bool(row[i]) for i in used)

    names = max(reversed(name_dates or rows), key=merit)  # of equals, the one nearest to the prices
    is_one_short = names[0] and not names[-1] and table.width - 1 in used
    if date == 0 and not name_dates and is_one_short:
        return ["", *names[:-1]]  # R gives its row labels no cell in the header
    return names


def _currencies(rows: list[Row], labels: list[Row], date: int) -> dict[int, str]:
    """Each column's currency mark: from its ``labels``, or from one of the header's other ``rows``."""
    found = [(i, mark_of_name(cell)) for row in labels for i, cell in enumerate(row)]
    for row in rows:
        cells = _without(row, date)
        # Tickers can look like units: a table of exchange rates is headed EUR, JPY.
        repeats_labels = any(all(cell in label_row for cell in cells if cell) for label_row in labels)
        if _is_units(cells) and not repeats_labels:
            found += [(i, mark_of_cell(cell)) for i, cell in enumerate(row)]
    return {i: mark for i, mark in found if mark}


def _time_column(table: Table, header: Header) -> int | None:
    """It is named so, or follows the dates and is written with colons."""
    rows = [row for row in table.head[header.start :] if row[header.date]]
    named = candidates(header.names, TIME_NAMES)
    for i in (*named, header.date + 1):
        if i == header.date or i >= table.width:
            continue
        cells = [row[i].removesuffix(".0") for row in rows if row[i]]
        if cells and all(TIME_OF_DAY.fullmatch(cell) and (i in named or ":" in cell) for cell in cells):
            return i
    return None


def _with_midpoints(table: Table, header: Header) -> Header:
    """Bid and ask are one asset. Each pair of such columns takes the name that they share, or else ``close``."""
    if header.tickers or any(field_of(name) in CLOSES for name in header.names if not QUOTE_SIDE.search(name)):
        return header
    sides: dict[str, dict[str, int]] = defaultdict(dict)
    for i, name in enumerate(header.names):
        if side := QUOTE_SIDE.search(name):
            shared = (name[: side.start()] + name[side.end() :]).strip(" _.-/")
            sides[shared].setdefault("bid" if side["side"].lower() == "bid" else "ask", i)
    pairs = {shared: own for shared, own in sides.items() if len(own) == 2}
    others = [name for i, name in enumerate(header.names) if name and i not in header.stamp_columns]
    are_tickers = all(name.isupper() and not field_of(name) and not is_named(name, NAMES["ticker"]) for name in others)
    if "" in pairs and len(others) > 2 and are_tickers:  # BID and ASK can be tickers too
        return header
    names = list(header.names)
    for shared, own in pairs.items():
        names[own["bid"]] = shared or "close"
        names[own["ask"]] = "#"  # as a column without a name is passed over
    return replace(header, names=names, asks={own["bid"]: own["ask"] for own in pairs.values()})


def find_header(table: Table, spelling: Spelling) -> Header:
    """Where a table's prices begin and what its columns are called. Raises ``NoDates`` if it has no dates."""
    header = _find_names(table, spelling)
    header = replace(header, time=_time_column(table, header))
    return header if "close" in spelling.columns else _with_midpoints(table, header)


def _find_names(table: Table, spelling: Spelling) -> Header:
    start, date = _find_dates(table, spelling)
    above = [row for row in table.head[:start] if any(_without(row, date))]
    rows = [row for row in above if re.search(r"\w", "".join(_without(row, date)))]
    filled = [sum(map(bool, row)) for row in rows]
    if len(rows) > 2 and filled[-1] < min(filled[-3:-1]):
        rows.pop()  # yfinance's third row, which only names the dates
    if not rows:
        return Header(start, date, [""] * table.width)

    if len(rows) > 1 and "close" not in spelling.columns:
        both = _two_levels(rows, date)
        if both is None and len(rows) > 2 and _is_units(_without(rows[-1], date)):
            both = _two_levels(rows[:-1], date)  # a row of currencies stands below the two
        if both:
            names, tickers = both
            return Header(start, date, names, tickers, _currencies(above, [names, tickers], date))
    names = _one_level(table, rows, start, date)
    return Header(start, date, names, None, _currencies(above, [names], date))
