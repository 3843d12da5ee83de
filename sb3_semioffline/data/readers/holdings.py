"""Reading what an account holds: ``ticker,shares``, with a row ``cash``."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pandas as pd

from sb3_semioffline.data.options import check_decimal
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.readers.columns import HOLDING_NAMES, TOTAL, candidates, find_roles
from sb3_semioffline.data.readers.layouts import to_tickers
from sb3_semioffline.data.readers.numbers import is_number, to_numbers
from sb3_semioffline.data.readers.tables import FrameTable, Table, describe, open_tables
from sb3_semioffline.errors import UserError

CASH = re.compile(r"\$?cash( balance)?|现金", re.IGNORECASE)


def _find_columns(table: Table) -> tuple[int, int, int] | None:
    """The first row of holdings, and the positions of their tickers and shares."""
    for n, row in enumerate(table.head):
        if candidates(row, HOLDING_NAMES["shares"]) and len(row) > 1:
            roles = find_roles(row, table.source, {}, HOLDING_NAMES)
            if "ticker" in roles or not row[0]:  # pandas leaves an index unnamed
                return n + 1, roles.get("ticker", 0), roles["shares"]
    rows = [row for row in table.head if any(row)]
    return (0, 0, 1) if rows and all(len(row) == 2 and is_number(row[1]) for row in rows) else None


def _rows(table: Table, start: int, ticker_at: int, shares_at: int, decimal: str | None) -> Iterator[tuple[str, float]]:
    rows, mark = table.body(start, [ticker_at], decimal)
    codes, names = to_tickers(rows[ticker_at])
    unnamed = [i for i, name in enumerate(table.head[start - 1]) if start and not name and i > shares_at]
    values = to_numbers(rows[shares_at], mark)[0]
    for n, (name, shares) in enumerate(zip((names[code] for code in codes), values.tolist(), strict=True)):
        if math.isnan(shares) and (not re.search(r"\w", name) or name.count(" ") > 3):
            continue  # an empty row, or a broker's small print
        if not name:
            raise UserError(f"{table.source} has {shares:g} shares with no ticker")
        if any(is_number(str(rows[i].iloc[n])) for i in unnamed):
            raise UserError(f"{table.source}: the row of {name} has too many cells; write 1,200 as 1200")
        cell = rows[shares_at].iloc[n]
        if not 0 <= shares < math.inf or "%" in str(cell):
            text = "empty" if pd.isna(cell) else repr(str(cell)[:40])
            raise UserError(f"{table.source}: {name} is {text}, but must be an amount that is not negative")
        yield name, shares


def read_holdings(
    holdings: str | Path | pd.DataFrame | Mapping[str, float],
    tickers: Collection[str] = (),
    decimal: str | None = None,
) -> tuple[dict[str, float], float]:
    """
    The shares by ticker, and the cash.

    :param tickers: The universe, whose spellings are used. ``CASH`` is a ticker if it is among them.
        Holdings outside it are returned too.
    :param decimal: "." or ",", where 1,234 can be read in two ways
    """
    check_decimal(decimal)
    if isinstance(holdings, Mapping | pd.Series):
        source, frame = "the holdings", pd.DataFrame(list(holdings.items()), columns=["ticker", "shares"])
        tables: list[Table] = [FrameTable(frame, source, "")]
    else:
        source, tables = describe(holdings), list(open_tables(holdings))
    found = [(table, *columns) for table in tables if (columns := _find_columns(table))]
    if len(found) != 1:
        raise UserError(f"{source} needs one table with the columns ticker,shares and a row like cash,10000")
    rows = list(_rows(*found[0], decimal))
    spellings = {ticker_key(ticker): ticker for ticker in tickers}
    cash_is_ticker = "CASH" in tickers or (not tickers and any(name == "cash" for name, _ in rows))
    held: dict[str, float] = {}
    for n, (name, shares) in enumerate(rows, 1):
        if CASH.fullmatch(ticker_key(name)) and not (name == "CASH" and cash_is_ticker):
            name = "cash"
        elif n == len(rows) and TOTAL.fullmatch(name) and name not in tickers:
            continue
        else:
            name = spellings.setdefault(ticker_key(name), name)
        if name in held:
            raise UserError(f"{source} has more than one row for {name}; add them up into one")
        held[name] = shares
    if "cash" not in held:
        ticker = "; CASH in capitals is one of the assets" if "CASH" in held else ""
        raise UserError(f"{source} has no row for cash; add one such as cash,0{ticker}")
    cash = held.pop("cash")
    return held, cash
