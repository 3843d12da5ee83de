"""Finding the tables in files, folders, archives and workbooks."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import pandas as pd

from sb3_semioffline.data.readers.tables import LIMITS, FrameTable, Opener, Table, TextTable, check_size
from sb3_semioffline.errors import UserError, import_extra

TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".dat"}
PACKED_SUFFIXES = {".gz", ".bz2", ".xz", ".zip"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
SUFFIXES = TEXT_SUFFIXES | PACKED_SUFFIXES | WORKBOOK_SUFFIXES | {".parquet", ".pq"}
NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX|readme\b|licen[cs]e\b)", re.IGNORECASE)  # ~$ starts Excel's lock files

# The bytes with which each format begins.
SIGNATURE_BYTES = 8
ZIP = b"PK\x03\x04"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1"
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file, mode="rb"),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # a zip archive with either is an .xlsx or an .ods

# zipfile raises RuntimeError for an archive with a password.
READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def stem(path: str | Path) -> str:
    """A file's name without the suffixes of its format; BRK.B.csv.gz gives BRK.B."""
    path = Path(path)
    return stem(path.stem) if path.suffix.lower() in SUFFIXES else path.name


def is_table(path: str | Path) -> bool:
    """Whether a file is one to read, by its path within a folder or an archive."""
    path = Path(path)
    return path.suffix.lower() in SUFFIXES and not NOT_DATA.search(path.as_posix())


def describe(data: object) -> str:
    """The data as messages name it."""
    return "the DataFrame" if isinstance(data, pd.DataFrame | pd.Series) else str(data)


def _in_memory(file: IO[bytes] | io.BufferedIOBase, source: str) -> Opener:
    """Read a stream to its end, but no further than the limit, so that it can be opened again and again."""
    with file:
        data = file.read(LIMITS["bytes"] + 1)
    check_size(source, len(data), "bytes")
    return partial(io.BytesIO, data)


def _sheets(file: IO[bytes], source: str, name: str) -> Iterator[Table]:
    calamine = import_extra("python_calamine", "excel")
    file.seek(0)
    try:
        book = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except calamine.CalamineError as error:
        raise UserError(f"cannot read {source}: {error}") from error
    sheets = {title: sheet for title, sheet in book.items() if not sheet.empty}
    for title, sheet in sheets.items():
        if len(sheets) == 1:
            yield FrameTable(sheet, source, name, is_sheet=True)
        else:
            yield FrameTable(sheet, f"{source}, sheet {title}", title, is_sheet=True)


def _zipped(file: IO[bytes], source: str, name: str) -> Iterator[Table]:
    archive = zipfile.ZipFile(file)
    check_size(source, sum(member.file_size for member in archive.infolist()), "bytes")
    members = sorted(archive.namelist())
    if WORKBOOK_MEMBERS.intersection(members):
        yield from _sheets(file, source, name)
        return
    if len(members) > 1:
        members = [member for member in members if is_table(member)]
    for member in members:
        inner = f"{source}/{member}"
        yield from _unpack(_in_memory(archive.open(member), inner), inner, stem(member))


def _parquet(file: IO[bytes], source: str, name: str) -> Table:
    parquet = import_extra("pyarrow.parquet", "parquet").ParquetFile(file)
    check_size(source, parquet.metadata.num_rows, "rows")
    return FrameTable(parquet.read().to_pandas(), source, name)


def _unpack(opener: Opener, source: str, name: str) -> Iterator[Table]:
    """Formats go by content, as vendors call their text files .xls and browsers unpack a .gz unasked."""
    with opener() as file:
        first_bytes = file.read(SIGNATURE_BYTES)
        file.seek(0)
        for signature, decompress in DECOMPRESSORS.items():
            if first_bytes.startswith(signature):
                yield from _unpack(_in_memory(decompress(file), source), source, name)
                return
        if first_bytes.startswith(ZIP):
            yield from _zipped(file, source, name)
        elif first_bytes.startswith(OLD_EXCEL):
            yield from _sheets(file, source, name)
        elif first_bytes.startswith(PARQUET):
            yield _parquet(file, source, name)
        else:
            yield TextTable(opener, source, name)


def _tables_in_file(path: Path) -> Iterator[Table]:
    try:
        check_size(str(path), path.stat().st_size, "bytes")
        opener: Opener = partial(io.FileIO, path)
        if not path.is_file():  # a pipe can be read only once
            opener = _in_memory(path.open("rb"), str(path))
        yield from _unpack(opener, str(path), stem(path))
    except UserError:
        raise
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"cannot read {path}: {cause}") from error


def open_tables(data: str | Path | pd.DataFrame) -> Iterator[Table]:
    """The tables in a DataFrame, a file, or a folder and those below it."""
    if isinstance(data, pd.DataFrame | pd.Series):
        yield FrameTable(pd.DataFrame(data), describe(data), "ASSET")
        return
    if not isinstance(data, str | Path) or not data:
        raise UserError(f"expected the path of a file or folder, or a DataFrame, not {data!r:.60}")
    root = Path(data).expanduser()
    if not root.is_dir():
        yield from _tables_in_file(root)
        return
    for path in sorted(root.rglob("*")):
        if is_table(path.relative_to(root)):
            yield from _tables_in_file(path)
