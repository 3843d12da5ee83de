"""Reading what an account holds: ``ticker,shares``, with a row ``cash``."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from sb3_semioffline.data.options import Spelling
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.readers.cells import encoding_hint, read_tickers
from sb3_semioffline.data.readers.columns import HOLDING_NAMES, TOTAL, candidates, find_roles
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.numbers import is_number, read_numbers
from sb3_semioffline.data.readers.tables import FrameTable, Table
from sb3_semioffline.errors import UserError

Holdings: TypeAlias = str | Path | pd.DataFrame | Mapping[str, float]

CASH = re.compile(r"\$?cash( balance)?|现金", re.IGNORECASE)
LONGEST_NAME = 4  # in words; longer text with no amount is a broker's small print


class _Layout(NamedTuple):
    """A table's first row of holdings, and the positions of their tickers and shares."""

    table: Table
    start: int
    ticker: int
    shares: int


def _find_layout(table: Table) -> _Layout | None:
    for n, row in enumerate(table.head):
        if len(row) > 1 and candidates(row, HOLDING_NAMES["shares"]):
            roles = find_roles(row, table.source, {}, HOLDING_NAMES)
            if "ticker" in roles or not row[0]:  # pandas leaves an index unnamed
                return _Layout(table, start=n + 1, ticker=roles.get("ticker", 0), shares=roles["shares"])
    rows = [row for row in table.head if any(row)]
    if rows and all(len(row) == 2 and is_number(row[1]) for row in rows):  # two columns need no header
        return _Layout(table, start=0, ticker=0, shares=1)
    return None


def _read_rows(layout: _Layout, decimal: str | None, on_margin: bool) -> list[tuple[str, float]]:
    """Each row's name and amount."""
    source = layout.table.source
    rows, decimal = layout.table.body(layout.start, [layout.ticker], decimal)
    codes, names = read_tickers(rows[layout.ticker])
    amounts = read_numbers(rows[layout.shares], decimal).values.tolist()
    header = layout.table.head[layout.start - 1] if layout.start else []
    spare_columns = [i for i, name in enumerate(header) if not name and i > layout.shares]

    found = []
    for n, amount in enumerate(amounts):
        name = names[codes[n]]
        is_blank = not re.search(r"\w", name)
        if math.isnan(amount) and (is_blank or len(name.split()) > LONGEST_NAME):
            continue
        if not name:
            raise UserError(f"{source} has {amount:g} shares with no ticker")
        if not name.isprintable():  # it would match no ticker, and the asset would be bought again
            raise UserError(f"{source}: the ticker {name!r} has control characters; remove them")
        if any(is_number(str(rows[i].iloc[n])) for i in spare_columns):
            raise UserError(f"{source}: the row of {name} has too many cells; write 1,200 as 1200")
        cell = rows[layout.shares].iloc[n]
        if not math.isfinite(amount) or (amount < 0 and not on_margin) or "%" in str(cell):
            text = "empty" if pd.isna(cell) else repr(str(cell)[:40])
            demand = "an amount" if on_margin else "an amount that is not negative, under a mandate without shorts"
            raise UserError(f"{source}: {name} is {text}, but must be {demand}{encoding_hint(text)}")
        found.append((name, amount))
    return found


def read_holdings(
    holdings: Holdings, tickers: Collection[str] = (), decimal: str | None = None, on_margin: bool = False
) -> tuple[dict[str, float], float]:
    """
    Read an account's holdings.

    :param holdings: A file, a DataFrame, or a mapping of tickers to shares; each with an entry ``cash``
    :param tickers: The universe, whose spellings are used: a holding of 5930 is its 005930. ``CASH`` is a ticker
        if it is among them. Holdings outside it are returned too
    :param decimal: "." or ",", where 1,234 can be read in two ways
    :param on_margin: Whether shares and cash can be negative
    :return: The shares by ticker, and the cash
    """
    spelling = Spelling(decimal=decimal)
    if isinstance(holdings, Mapping | pd.Series):
        source = "the holdings"
        frame = pd.DataFrame(list(holdings.items()), columns=["ticker", "shares"])
        tables: list[Table] = [FrameTable(frame, source, "")]
    else:
        source = describe(holdings)
        tables = list(open_tables(holdings))
    layouts = [layout for layout in map(_find_layout, tables) if layout]
    if len(layouts) != 1:
        raise UserError(f"{source} needs one table with the columns ticker,shares and a row like cash,10000")
    rows = _read_rows(layouts[0], spelling.decimal, on_margin)
    if rows and TOTAL.fullmatch(rows[-1][0]) and rows[-1][0] not in tickers:
        rows.pop()

    # With no universe to go by, CASH is a ticker where there is also a row in lower case.
    cash_is_ticker = "CASH" in tickers if tickers else any(name == "cash" for name, _ in rows)
    spellings = {ticker_key(ticker): ticker for ticker in tickers}
    held: dict[str, float] = {}
    for name, amount in rows:
        is_cash = CASH.fullmatch(ticker_key(name)) and not (name == "CASH" and cash_is_ticker)
        ticker = "cash" if is_cash else spellings.setdefault(ticker_key(name), name)
        if ticker in held:
            raise UserError(f"{source} has more than one row for {ticker}; add them up into one")
        held[ticker] = amount
    if "cash" not in held:
        hint = "; CASH in capitals is one of the assets" if "CASH" in held else ""
        raise UserError(f"{source} has no row for cash; add one such as cash,0{hint}")
    cash = held.pop("cash")
    return held, cash
