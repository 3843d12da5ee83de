"""Writing files so that nothing is lost and text stays text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import pandas as pd

from sb3_semioffline.errors import UserError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def atomic_write(path: str | Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces ``path`` once it is whole, or leaves ``path`` as it was."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}; any earlier version is intact") from error


def write_text(path: str | Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def quote_cell(cell: Any) -> Any:
    """Stop a spreadsheet from running a text cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def to_csv(table: pd.DataFrame) -> str:
    """The table's columns (not its index) as CSV, with text that a spreadsheet would run quoted."""
    table = table.rename(columns=quote_cell)
    for column in table.select_dtypes(include=["object", "string", "category"]):
        table[column] = table[column].astype("category").map(quote_cell)
    return table.to_csv(index=False, lineterminator="\n")
