"""Telling which layout a table has: long, one asset, wide, joined names or two levels."""

import re
from collections.abc import Mapping
from itertools import combinations, permutations

import numpy as np

from sb3_semioffline.data.options import Spelling, listing, option
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, Block
from sb3_semioffline.data.readers.body import Body, Label, is_unnamed
from sb3_semioffline.data.readers.columns import BARS, field_of, find_roles, split_name
from sb3_semioffline.data.readers.headers import Header, find_header
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.errors import UserError

LETTER = re.compile(r"[^\W\d]")

# How one asset's bars under unknown names are told from several assets' closes.
MOST_BAR_COLUMNS = 16
FEWEST_BAR_ROWS = 15
BAR_SAMPLE_ROWS = 200
WIDEST_RANGE = 5  # high less low, in typical daily changes
FEWEST_CROSSINGS = 0.25  # the share of days on which open and close swap places


def _looks_like_bars(values: np.ndarray) -> bool:
    """Whether two columns keep swapping places within a narrow range that two others set."""
    values = values[np.isfinite(values).all(axis=1)][:BAR_SAMPLE_ROWS]
    if len(values) < FEWEST_BAR_ROWS:
        return False
    never_below = (values[:, :, None] >= values[:, None, :]).all(axis=0)
    for high, low in permutations(range(values.shape[1]), 2):
        between = set(np.flatnonzero(never_below[high] & never_below[:, low])) - {high, low}
        for first, second in combinations(between, 2):
            typical_range = np.median(values[:, high] - values[:, low])
            typical_change = np.abs(np.diff(values[:, first])).mean()
            crossings = np.diff(values[:, first] > values[:, second]).mean()
            if typical_range < WIDEST_RANGE * typical_change and crossings > FEWEST_CROSSINGS:
                return True
    return False


def _joined_labels(names: Mapping[int, str]) -> dict[int, Label]:
    """The columns whose names join a field and a ticker, if that is how the table names its prices."""

    def read_names(field_first: bool) -> dict[int, Label]:
        parts = {i: split_name(name, field_first) for i, name in names.items()}
        return {i: Label(*both) for i, both in parts.items() if both}

    def closed_tickers(labels: dict[int, Label]) -> list[str]:
        return [label.ticker for label in labels.values() if label.field in CLOSES]

    labels = max(read_names(True), read_names(False), key=lambda labels: len(closed_tickers(labels)))
    tickers = set(closed_tickers(labels))
    unrelated = [name for i, name in names.items() if i not in labels and not any(t in name for t in tickers)]
    return labels if tickers and len(unrelated) < len(labels) else {}


def _unnamed_tickers(table: Table, header: Header, taken: set[int]) -> int | None:
    """The column of tickers that a stacked DataFrame leaves unnamed, beside its dates."""
    for i in (0, 1):
        if i not in taken and i < table.width:
            cells = [row[i] for row in table.head[header.start :]]
            if all(cells) and LETTER.search("".join(cells)):
                return i
    return None


def _are_closes(block: Block, header: Header, roles: Mapping[str, int], n_columns: int) -> bool:
    """Whether the columns are assets' closes, and not bars or a long table under names that we do not know."""
    if "ticker" in roles and header.names[roles["ticker"]] not in block.tickers:
        return False  # that column held text
    if n_columns > MOST_BAR_COLUMNS:
        return True
    bars = roles.keys() & BARS
    if "volume" in bars or ("high" in bars and len(bars) > 1):
        return False
    return not _looks_like_bars(block.fields["close"].T)


def read_table(table: Table, spelling: Spelling) -> tuple[list[Block], list[str]]:
    """The numbers of a table in any layout, and notes on what was left out."""
    header = find_header(table, spelling)
    names = {i: name for i, name in enumerate(header.names) if i != header.date and not is_unnamed(name)}

    if header.tickers:  # two levels
        labels = {i: Label(field_of(name) or EXTRA + name, header.tickers[i]) for i, name in names.items()}
        body = Body(table, header, spelling)
        return body.read_wide({i: label for i, label in labels.items() if label.ticker}), body.notes

    chosen = {role: name for role, name in spelling.columns.items() if role != "date"}
    roles = find_roles(header.names, table.source, chosen) | {"date": header.date}
    if roles.keys() & CLOSES:  # long, or one asset
        if names and "ticker" not in roles:
            column = _unnamed_tickers(table, header, taken={*names, *roles.values()})
            if column is not None:
                roles["ticker"] = column
        body = Body(table, header, spelling, roles.get("ticker"))
        return body.read_long(roles, table.name), body.notes

    if not names:
        raise UserError(
            f"{table.source} has no column names; add a header, or number the columns like "
            f"{option('columns', 'date=1,open=3,high=4,low=5,close=6,volume=7')}"
        )
    body = Body(table, header, spelling)
    if joined := _joined_labels(names):
        return body.read_wide(joined), body.notes

    blocks = body.read_wide({i: Label("close", name) for i, name in names.items()})
    if not blocks or not _are_closes(blocks[0], header, roles, len(names)):
        raise UserError(
            f"{table.source} has no column that is known as a close, among {listing(names.values())}; "
            f"name it, and any others, like {option('columns', 'close=NAME,open=NAME')}"
        )
    return blocks, body.notes
