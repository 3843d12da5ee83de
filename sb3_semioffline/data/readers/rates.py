"""Reading what cash earns: ``date,rate``, with rates for a year."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.readers.cells import is_missing, tidy
from sb3_semioffline.data.readers.columns import RATE_NAMES, candidates
from sb3_semioffline.data.readers.containers import describe, open_tables
from sb3_semioffline.data.readers.dates import is_date, read_days
from sb3_semioffline.data.readers.numbers import read_numbers
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

# A larger number is taken to be in percent, which a file must say.
HIGHEST_FRACTION = 0.5
WAY_OUT = "cash_rate is a number such as 0.04, or a table with the two columns date,rate"


class _Layout(NamedTuple):
    """A table's first row of rates, and the positions of their dates and values."""

    start: int
    date: int
    rate: int


def _find_layout(table: Table) -> _Layout | None:
    """The rates are the only other column, or else the one that is named so."""
    dated = [(n, i) for n, row in enumerate(table.head) for i, cell in enumerate(row) if is_date(cell, None)]
    if not dated:
        return None
    start, date = dated[0]
    filled = [i for i in range(table.width) if i != date and any(row[i] for row in table.head[start:])]
    if len(filled) > 1 and start:
        filled = [i for i in candidates(table.head[start - 1], RATE_NAMES) if i in filled][:1]
    return _Layout(start, date, filled[0]) if len(filled) == 1 else None


def read_rates(data: str | Path | pd.DataFrame | pd.Series) -> pd.Series:
    """Rates as fractions, by sorted date. Days without one are left out."""
    source = describe(data)
    if isinstance(data, str | Path) and not Path(data).expanduser().exists():
        raise UserError(f"there is no file {source}; {WAY_OUT}")
    table, *others = open_tables(data)
    layout = None if others else _find_layout(table)
    if layout is None:
        raise UserError(f"{source} cannot be read: {WAY_OUT}")
    rows, decimal = table.body(layout.start, [layout.date], None)
    dates = rows[layout.date]
    codes, days = read_days(dates, source, None)

    cells = rows[layout.rate]
    in_percent = np.full(len(cells), any("%" in row[layout.rate] for row in table.head[: layout.start]))
    if cells.dtype.kind not in "fiu":
        texts = cells.map(tidy)
        in_percent |= texts.str.endswith("%").to_numpy(bool)
        cells = texts.str.removesuffix("%").str.strip().astype(object)
    numbers = read_numbers(cells, decimal)
    rates = np.where(in_percent, numbers.values / 100, numbers.values)
    has_no_date = np.isnat(days[codes]) & ~np.isnan(rates)
    for row in np.flatnonzero(has_no_date | (numbers.unreadable & ~cells.map(tidy).map(is_missing).to_numpy(bool))):
        raise UserError(
            f"{source}: {tidy(dates.iloc[row])!r:.30},{tidy(cells.iloc[row])!r:.30} is not a date and a rate"
        )
    if (abs(rates[~in_percent]) > HIGHEST_FRACTION).any() or (abs(rates) >= 1).any():
        raise UserError(
            f"{source} has a rate of {np.nanmax(abs(rates)):g}. Write 4% as 0.04, or put % in the column's name"
        )

    by_date = pd.Series(rates, pd.DatetimeIndex(days[codes])).dropna().sort_index()
    if by_date.empty:
        raise UserError(f"{source} has no rates; {WAY_OUT}")
    differing = by_date.groupby(level=0).nunique() > 1
    if differing.any():
        raise UserError(f"{source} has more than one rate for {differing.idxmax():%Y-%m-%d}")
    return by_date[~by_date.index.duplicated()]
