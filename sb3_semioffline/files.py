"""Writing files so that nothing is lost and text stays text."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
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


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """
    Refuse to write over an input, under any of its names, or into a folder that is read as a whole.

    :param outputs: The files that are about to be written
    :param inputs: Files and folders; those that no longer exist are passed over
    """
    sources = [Path(source).expanduser() for source in inputs]
    sources = [source for source in sources if source.exists()]
    for output in outputs:
        for source in sources:
            if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
                raise UserError(
                    f"writing {output} would overwrite or add to the prices in {source}; choose another --out"
                )
            files = source.rglob("*") if source.is_dir() else [source]
            if output.exists() and any(file.exists() and output.samefile(file) for file in files):
                raise UserError(f"writing {output} would overwrite the input {source}; choose another --out")


def quote_cell(cell: object) -> object:
    """Stop a spreadsheet from running a text cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def to_csv(table: pd.DataFrame) -> str:
    """The table's columns (not its index) as CSV, with text that a spreadsheet would run quoted."""
    table = table.rename(columns=quote_cell)
    for column in table.select_dtypes(include=["object", "string", "category"]):
        # As categories, each distinct text is looked at once.
        table[column] = table[column].astype("category").map(quote_cell)
    return table.to_csv(index=False, lineterminator="\n")
