"""Reading who belongs to a universe when: ``ticker,start,end``, with a row for each spell."""

from pathlib import Path

import numpy as np
import pandas as pd

from sb3_semioffline.data.readers.cells import is_missing, read_tickers, tidy
from sb3_semioffline.data.readers.columns import MEMBER_NAMES, candidates, find_roles
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.dates import is_date, read_days
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

ROLES = ("ticker", "start", "end")
# An empty start means "always was", and an empty end "still is".
OPEN_ENDS = {"start": np.datetime64("1700-01-01"), "end": np.datetime64("2200-01-01")}
NO_END = "9999"  # the year in which some lists end their current members


def _find_columns(table: Table) -> tuple[int, dict[str, int]] | None:
    """The first row of spells, and each role's column."""
    for n, row in enumerate(table.head):
        if candidates(row, MEMBER_NAMES["start"]):
            roles = find_roles(row, table.source, {}, MEMBER_NAMES)
            if roles.keys() >= set(ROLES):
                return n + 1, roles
    if table.width == len(ROLES) and is_date(table.head[0][1], None):  # as Qlib writes them, without a header
        return 0, {role: column for column, role in enumerate(ROLES)}
    return None


def read_members(data: str | Path | pd.DataFrame) -> pd.DataFrame:
    """``ticker,start,end`` for each spell; both days are included."""
    source = describe(data)
    found = [(table, layout) for table in open_tables(data) if (layout := _find_columns(table))]
    if len(found) != 1:
        raise UserError(f"{source} needs one table of members, with the columns ticker,start,end")
    ((table, (first_row, columns)),) = found
    rows, _ = table.body(first_row, range(table.width), ".")
    codes, tickers = read_tickers(rows[columns["ticker"]])
    spells = pd.DataFrame({"ticker": np.array(tickers, dtype=object)[codes]})

    # Both columns are read as one, so that they settle the order of day and month together.
    cells = pd.concat([rows[columns[role]].astype(object) for role in OPEN_ENDS], ignore_index=True)
    codes, days = read_days(cells, source, None)
    is_empty = np.array([is_missing(text) or NO_END in text for text in map(tidy, cells)], dtype=bool)
    for row in np.flatnonzero(np.isnat(days[codes]) & ~is_empty):
        raise UserError(f"{source}: {tidy(cells[row])!r:.40} for {spells['ticker'][row % len(spells)]} is not a date")
    for role, own_days in zip(OPEN_ENDS, days[codes].reshape(2, -1), strict=True):
        spells[role] = np.where(np.isnat(own_days), OPEN_ENDS[role], own_days.clip(*OPEN_ENDS.values()))

    spells = spells[spells["ticker"].str.contains(r"\w") | ~is_empty.reshape(2, -1).all(axis=0)]
    for ticker, start, end in spells[(spells["ticker"] == "") | (spells["start"] > spells["end"])].to_numpy():
        fault = f"ends {ticker} before it starts" if ticker else "has a row with no ticker"
        raise UserError(f"{source} {fault}: {start:%Y-%m-%d} to {end:%Y-%m-%d}")
    return spells
