"""Reading what an account holds, from ``ticker,shares`` or from a broker's export."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from sb3_semioffline.data.options import Spelling, listing
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.readers.cells import encoding_hint, ticker_text, tidy
from sb3_semioffline.data.readers.columns import HOLDING_NAMES, TOTAL, TRANSACTION_NAMES, VALUE_NAMES, candidates
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.numbers import is_number, read_numbers
from sb3_semioffline.data.readers.tables import FrameTable, Table
from sb3_semioffline.data.tickers import TickerFinder
from sb3_semioffline.errors import UserError

Holdings: TypeAlias = str | Path | pd.DataFrame | Mapping[str, float]
Row = list[object]

CASH = re.compile(r"\$?cash( balance| (&|and) (cash \w+|money market))?|现金", re.IGNORECASE)
QUANTITY_WORD = re.compile(r"\b(quantity|qty)\b", re.IGNORECASE)  # as in "Owned quantity"
LONGEST_NAME = 4  # in words; longer text with no amount is a broker's small print
MOST_ROWS = 200_000


class Held(NamedTuple):
    """:param notes: The rows that were skipped, and the symbols that were respelt"""

    shares: dict[str, float]
    cash: float
    notes: list[str]


class _Section(NamedTuple):
    """
    A table's rows under one header, and the positions of its columns.

    :param value: That of the holdings' worth, where a broker's cash row has its amount
    :param spare: Those to the right of the shares that have no name
    """

    table: Table
    rows: list[Row]
    ticker: int
    shares: int
    value: int | None = None
    spare: tuple[int, ...] = ()


class _Entry(NamedTuple):
    name: str
    amount: object


def _quantity_column(names: list[str], source: str) -> int | None:
    if named := candidates(names, HOLDING_NAMES["shares"]):
        return named[0]
    worded = [i for i, name in enumerate(names) if QUANTITY_WORD.search(name) and len(name.split()) <= LONGEST_NAME]
    if len(worded) > 1:
        raise UserError(f"{source} has {listing(names[i] for i in worded)}; rename the one that you hold to shares")
    return worded[0] if worded else None


def _ticker_column(names: list[str], rows: list[Row], shares: int, finder: TickerFinder) -> int | None:
    """The column with most of the universe's tickers. Of equals, the one with the best name."""
    named = candidates(names, HOLDING_NAMES["ticker"])

    def n_known(column: int) -> int:
        return sum(finder.place(cell) is not None for cell in {ticker_text(row[column]) for row in rows} if cell)

    # Numbers can pass for codes, so a column without a known name must hold text.
    others = [i for i in range(len(names)) if i not in named and not all(is_number(tidy(row[i])) for row in rows)]
    best = max([*named, *(i for i in others if i != shares)], key=n_known, default=None)
    if best is not None and (best in named or n_known(best)):
        return best
    return None if names[0] or shares == 0 else 0  # pandas leaves an index unnamed


def _sections(table: Table, finder: TickerFinder) -> Iterator[_Section]:
    """An export can hold several tables below one another. Those of transactions are no holdings."""
    rows = table.all_rows(MOST_ROWS)
    texts = [[tidy(cell) for cell in row] for row in rows]

    def is_header(names: list[str]) -> bool:
        has_no_numbers = len(names) > 1 and not any(map(is_number, names))
        return has_no_numbers and _quantity_column(names, table.source) is not None

    starts = [n for n, names in enumerate(texts) if is_header(names)]
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
        names = texts[start]
        own_rows = rows[start + 1 : stop]
        shares = _quantity_column(names, table.source)
        assert shares is not None
        ticker = _ticker_column(names, own_rows, shares, finder)
        if ticker is not None and not candidates(names, TRANSACTION_NAMES):
            value = next(iter(candidates(names, VALUE_NAMES)), None)
            spare = tuple(i for i, name in enumerate(names) if not name and i > shares)
            yield _Section(table, own_rows, ticker, shares, value, spare)
        else:  # a row for cash is added at the file's end, whatever table that is
            yield _Section(table, [row for row in own_rows if _lone_cash(row)], ticker=0, shares=0)

    filled = [names for names in texts if any(names)]
    if not starts and filled and all(len(names) == 2 and is_number(names[1]) for names in filled):
        yield _Section(table, rows, ticker=0, shares=1)  # two columns need no header


def _lone_cash(row: Row) -> _Entry | None:
    """A row with only a word for cash and an amount, in whichever columns."""
    filled = [cell for cell in row if tidy(cell)]
    words = [cell for cell in filled if CASH.fullmatch(tidy(cell))]
    if len(filled) != 2 or len(words) != 1:
        return None
    return _Entry(tidy(words[0]), next(cell for cell in filled if cell is not words[0]))


def _entries(section: _Section) -> Iterator[_Entry]:
    for row in section.rows:
        if lone_cash := _lone_cash(row):
            yield lone_cash
            continue
        name = ticker_text(row[section.ticker])
        amount = row[section.shares]
        if any(is_number(tidy(row[i])) for i in section.spare):
            raise UserError(f"{section.table.source}: the row of {name} has too many cells; write 1,200 as 1200")
        if CASH.fullmatch(name) and section.value is not None and not is_number(tidy(amount)):
            amount = row[section.value]
        yield _Entry(name, amount)


def _find_entries(holdings: Holdings, finder: TickerFinder) -> tuple[Table, list[_Entry]]:
    if isinstance(holdings, Mapping | pd.Series):
        frame = pd.DataFrame(list(holdings.items()), columns=["ticker", "shares"], dtype=object)
        tables: list[Table] = [FrameTable(frame, "the holdings", "")]
    else:
        tables = list(open_tables(holdings))
    sections = [section for table in tables for section in _sections(table, finder)]
    with_holdings = {section.table for section in sections if section.ticker != section.shares}
    if len(with_holdings) != 1:
        raise UserError(
            f"{describe(holdings)} needs one table with the columns ticker,shares and a row like cash,10000"
        )
    table = with_holdings.pop()
    return table, [entry for section in sections if section.table is table for entry in _entries(section)]


def _check_amount(source: str, entry: _Entry, amount: float, on_margin: bool) -> None:
    text = tidy(entry.amount)
    if not math.isfinite(amount) or (amount < 0 and not on_margin) or "%" in text:
        shown = repr(text[:40]) if text else "empty"
        demand = "an amount" if on_margin else "an amount that is not negative, under a mandate without shorts"
        raise UserError(f"{source}: {entry.name} is {shown}, but must be {demand}{encoding_hint(shown)}")


def _refuse_lookalikes(source: str, others: Collection[str], held: Collection[str], finder: TickerFinder) -> None:
    """A holding that is taken for another asset would be bought again."""
    for name in others:
        if alike := [ticker for ticker in finder.lookalikes(name) if ticker not in held]:
            raise UserError(
                f"{source} has {name}, and the universe has {' and '.join(alike)}. If that is the same asset, write it "
                f"so; if it is another, add the row {alike[0]},0"
            )


def read_holdings(
    holdings: Holdings,
    tickers: Collection[str] = (),
    decimal: str | None = None,
    on_margin: bool = False,
    cash: float | None = None,
) -> Held:
    """
    Read an account's holdings.

    :param holdings: A file, a DataFrame, or a mapping of tickers to shares
    :param tickers: The universe, whose spellings are used: a holding of 5930 is its 005930. ``CASH`` is a ticker
        if it is among them. Holdings outside it are returned too
    :param decimal: "." or ",", where 1,234 can be read in two ways
    :param on_margin: Whether shares and cash can be negative
    :param cash: For holdings without an entry ``cash``
    """
    finder = TickerFinder(list(tickers))
    table, entries = _find_entries(holdings, finder)
    source = table.source
    cells = pd.Series([entry.amount for entry in entries], dtype=object)
    amounts = read_numbers(cells, Spelling(decimal=decimal).decimal or table.decimal_of(cells)).values.tolist()
    # With no universe to go by, CASH is a ticker where there is also a row in lower case.
    cash_is_ticker = "CASH" in tickers if tickers else any(entry.name == "cash" for entry in entries)

    held: dict[str, float] = {}
    outside: dict[str, str] = {}
    skipped = []
    respelt = []
    for entry, amount in zip(entries, amounts, strict=True):
        name = entry.name
        if not name.isprintable():  # it would match no ticker, and the asset would be bought again
            raise UserError(f"{source}: the ticker {name!r} has control characters; remove them")
        is_cash = CASH.fullmatch(ticker_key(name)) and not (name == "CASH" and cash_is_ticker)
        place = None if is_cash or not name else finder.place(name)
        if place is None and not is_cash:
            is_blank = not re.search(r"\w", name)
            if TOTAL.fullmatch(name) or (math.isnan(amount) and (is_blank or len(name.split()) > LONGEST_NAME)):
                continue
            if is_blank or (math.isnan(amount) and tickers and not finder.lookalikes(name)):
                skipped.append(f"{amount:g} shares of no symbol" if is_blank else name)
                continue
        _check_amount(source, entry, amount, on_margin or (place is None and not is_cash and bool(tickers)))

        if place is None:
            ticker = "cash" if is_cash else outside.setdefault(ticker_key(name), name)
        else:
            ticker = finder.tickers[place]
            if ticker_key(ticker) != ticker_key(name):
                respelt.append(f"{name} as {ticker}")
        if ticker in held:
            raise UserError(f"{source} has more than one row for {ticker}; add them up into one")
        held[ticker] = amount
    _refuse_lookalikes(source, outside.values(), held, finder)

    notes = {"Skipped rows without a symbol or a quantity": skipped, "Read": respelt}
    written = [f"{what}: {listing(items, 20)}." for what, items in notes.items() if items]
    own_cash = held.pop("cash", None)
    return Held(held, _settle_cash(source, own_cash, cash, on_margin, "CASH" in held), written)


def _settle_cash(source: str, own: float | None, given: float | None, on_margin: bool, is_ticker: bool) -> float:
    if given is None:
        if own is None:
            hint = "; CASH in capitals is one of the assets" if is_ticker else ""
            raise UserError(
                f"{source} has no row for cash; give --cash AMOUNT, with any money-market fund that you would spend, "
                f"or add a row such as cash,0{hint}"
            )
        return own
    _check_amount("--cash", _Entry("the cash", given), given, on_margin)
    if own is not None and not math.isclose(own, given, abs_tol=0.005):
        raise UserError(f"{source} has a row for cash, with {own:,.2f}; leave out either that or --cash")
    return given
