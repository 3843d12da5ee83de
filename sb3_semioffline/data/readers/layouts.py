"""Telling which layout a table has: long, one asset, wide, joined names or two levels."""

import re
from collections.abc import Mapping

from sb3_semioffline.data.options import Spelling, listing, option
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, Block
from sb3_semioffline.data.readers.body import Body, Label, is_unnamed
from sb3_semioffline.data.readers.columns import (
    BARS,
    NAMES,
    PERMANENT_ID_NAMES,
    RETURN_NAMES,
    candidates,
    field_of,
    find_roles,
    split_name,
)
from sb3_semioffline.data.readers.guesses import MOST_BAR_COLUMNS, find_bars, guess_roles
from sb3_semioffline.data.readers.headers import Header, find_header
from sb3_semioffline.data.readers.tables import Table
from sb3_semioffline.data.returns import holds_returns
from sb3_semioffline.errors import UserError

LETTER = re.compile(r"[^\W\d]")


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


def unnamed_tickers(table: Table, header: Header, taken: set[int]) -> int | None:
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
    return find_bars(block.fields["close"].T) is None


def _columns_hint(body: Body, header: Header, spelling: Spelling) -> str | None:
    """The ``columns`` option that reads a table of one asset's bars, or of closes, going by its cells."""
    others = [i for i in range(len(header.names)) if i not in header.stamp_columns]
    read = {i: body.numbers(i) for i in others}
    roles = guess_roles({i: numbers.values for i, numbers in read.items() if numbers.known.any()})
    if roles is None:
        return None
    texts = [i for i, numbers in read.items() if numbers.unreadable.any() and not numbers.known.any()]
    roles |= {"ticker": texts[0]} if texts else {}
    if not header.names[header.date] or "date" in spelling.columns:
        roles = {"date": header.date} | roles

    def spelt(column: int) -> str:
        return header.names[column] if re.fullmatch(r"[^\W\d][\w .]*", header.names[column]) else str(column + 1)

    return option("columns", ",".join(f"{role}={spelt(column)}" for role, column in roles.items()))


def _long_roles(table: Table, header: Header, spelling: Spelling, names: Mapping[int, str]) -> dict[str, int]:
    """The position of each role's column. It has no close unless the table is long, or of one asset."""
    chosen = {role: name for role, name in spelling.columns.items() if role != "date"}
    known = NAMES | {"close": RETURN_NAMES, "adj_close": ""} if spelling.returns else NAMES
    roles = find_roles(header.names, table.source, chosen, known) | {"date": header.date}
    if roles.keys() & CLOSES and names and "ticker" not in roles:
        column = unnamed_tickers(table, header, taken={*names, *roles.values(), *header.stamp_columns})
        if column is not None:
            roles["ticker"] = column
    ids = [i for i in candidates(header.names, PERMANENT_ID_NAMES) if i not in roles.values()]
    if ids and "ticker" not in chosen:
        roles["id" if "ticker" in roles else "ticker"] = ids[0]
    return roles


def read_table(table: Table, spelling: Spelling) -> tuple[list[Block], list[str]]:
    """The numbers of a table in any layout, and notes on what was left out."""
    header = find_header(table, spelling)
    names = {i: name for i, name in enumerate(header.names) if i not in header.stamp_columns and not is_unnamed(name)}

    if header.tickers:  # two levels
        labels = {i: Label(field_of(name) or EXTRA + name, header.tickers[i]) for i, name in names.items()}
        body = Body(table, header, spelling)
        return body.read_wide({i: label for i, label in labels.items() if label.ticker}), body.notes

    roles = _long_roles(table, header, spelling, names)
    if roles.keys() & CLOSES:
        body = Body(table, header, spelling, roles.get("ticker"), roles.get("id"))
        return body.read_long(roles, table.name), body.notes

    body = Body(table, header, spelling)
    if not names:
        hint = _columns_hint(body, header, spelling)
        guess = (
            f", or if this guess from its numbers is right, give {hint}" if hint else ", or number them with --columns"
        )
        raise UserError(f"{table.source} has no column names; add a header{guess}")
    if (stated_returns := candidates(header.names, RETURN_NAMES)) and ("ticker" in roles or len(names) == 1):
        raise holds_returns(table.source, body.numbers(stated_returns[0]).values)
    if spelling.returns and (cash := [i for i, name in names.items() if name.casefold() == "cash"]):
        del names[cash[0]]
        body.notes.append("Left out the returns of cash, which is not an asset; cash_rate sets what it earns")
    if joined := _joined_labels(names):
        return body.read_wide(joined), body.notes

    blocks = body.read_wide({i: Label("close", name) for i, name in names.items()})
    if not blocks or not _are_closes(blocks[0], header, roles, len(names)):
        hint = _columns_hint(body, header, spelling)
        way_out = (
            f"if this guess from its numbers is right, give {hint}" if hint else "name it with --columns close=NAME"
        )
        raise UserError(
            f"{table.source} has no column that is known as a close, among {listing(names.values())}; {way_out}"
        )
    return blocks, body.notes
