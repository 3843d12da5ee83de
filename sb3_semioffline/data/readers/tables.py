"""From files, folders, archives and DataFrames to tables of cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.numbers import find_decimal, tidy
from sb3_semioffline.errors import UserError, import_extra

LIMITS = {"bytes": 2**30, "rows": 20_000_000, "columns": 60_000, "assets": 10_000, "prices": 50_000_000}
PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".dat", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zip"}
SUFFIXES |= {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
EMPTY_CELLS = ["", "null", "NaN", "nan", "N/A", "#N/A"]  # the commonest, which keep a column numeric
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)  # the last: a password
HEAD_ROWS, HEAD_CELLS, SAMPLE_BYTES = 60, 4000, 2**22

Opener = Callable[[], IO[bytes]]


def check_size(source: str, count: int, unit: str) -> None:
    if count > LIMITS[unit]:
        raise UserError(f"{source} is over the limit of {LIMITS[unit]:,} {unit}; keep the part that you need")


class Table:
    """
    Rows of cells, of which the first few are at hand as text so that the header can be found.

    :param source: As messages name it
    :param name: The ticker, should the table be one asset's and not say which
    """

    head: list[list[str]]
    is_sheet = False
    separator = ""

    def __init__(self, source: str, name: str) -> None:
        self.source, self.name = source, name

    def _set_head(self, rows: list[list[Any]]) -> None:
        width = max(map(len, rows), default=0)
        check_size(self.source, width, "columns")
        rows = rows[: max(12, HEAD_CELLS // (width + 1))]
        self.head = [[tidy(cell) for cell in row] + [""] * (width - len(row)) for row in rows]

    def _rows(self, start: int, text: Collection[int], decimal: str | None) -> pd.DataFrame:
        raise NotImplementedError

    def body(self, start: int, text: Collection[int], decimal: str | None) -> tuple[pd.DataFrame, str]:
        """The rows from ``start`` on, with the columns at ``text`` kept as text; and the decimal mark."""
        cells = (cell for row in self.head[start:] for i, cell in enumerate(row) if i not in text)
        decimal = decimal or find_decimal(islice(cells, 1000), self.separator == ";")[0]
        rows = self._rows(start, text, decimal)
        if decimal is None:
            columns = (column.unique() for i, column in rows.items() if i not in text)
            cells = (tidy(cell) for column in columns for cell in column if isinstance(cell, str))
            decimal, doubtful = find_decimal(cells, self.separator == ";")
            if decimal is None:
                raise UserError(
                    f"{self.source}: {doubtful} can be a fraction or thousands; name the decimal mark "
                    f"with {option('decimal', '.')} or {option('decimal', ',')}"
                )
        return rows, decimal


class FrameTable(Table):
    """A DataFrame, whose column labels and index count as cells, or a sheet, which has only cells."""

    def __init__(self, frame: pd.DataFrame, source: str, name: str, is_sheet: bool = False) -> None:
        super().__init__(source, name)
        check_size(source, len(frame), "rows")
        labels = []
        if not is_sheet:
            if any(frame.index.names) or frame.index.dtype.kind not in "iu" or frame.index.min() > 1e7:
                names = ["" if name is None or name in frame.columns else name for name in frame.index.names]
                frame = frame.rename_axis(names).reset_index(allow_duplicates=True)
            labels = [list(frame.columns.get_level_values(i)) for i in range(frame.columns.nlevels)]
        self.frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self.n_labels, self.is_sheet = len(labels), is_sheet
        rows = self.frame.head(HEAD_ROWS).to_numpy(object)
        self._set_head(labels + np.where(pd.isna(rows), "", rows).tolist())

    def _rows(self, start: int, text: Collection[int], decimal: str | None) -> pd.DataFrame:
        return self.frame.iloc[max(start - self.n_labels, 0) :].infer_objects()

    def body(self, start: int, text: Collection[int], decimal: str | None) -> tuple[pd.DataFrame, str]:
        # Cells that are already numbers say nothing about how the others are written.
        rows = self._rows(start, text, decimal)
        columns = [column for i, column in rows.items() if i not in text and column.dtype.kind == "O"]
        cells = [tidy(cell) for column in columns for cell in column.head(1000) if isinstance(cell, str)]
        found = decimal or find_decimal(cells, doubt_points=False)[0]
        return (rows, found) if found else super().body(start, text, None)


class TextTable(Table):
    """Delimited text."""

    def __init__(self, opener: Opener, sample: bytes, source: str, name: str) -> None:
        super().__init__(source, name)
        whole_lines = sample if len(sample) < SAMPLE_BYTES else sample.rpartition(b"\n")[0] or sample
        # Its ranking alone takes a short UTF-8 file with rare characters for cp1252.
        matches = charset_normalizer.from_bytes(whole_lines, threshold=1, cp_isolation=ENCODINGS)
        match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
        if match is None:
            raise UserError(f"{source} is not text in a known encoding; save it as CSV in UTF-8")
        self.opener, self.encoding = opener, match.encoding.replace("utf_8", "utf-8")
        with io.TextIOWrapper(opener(), self.encoding, newline="") as text:
            lines = [line.removeprefix("\ufeff") for line in islice(text, HEAD_ROWS)]
        # pandas miscounts the rows to skip where lines end in a bare return, as on old Macs.
        self.bare_returns = any(line.endswith("\r") for line in lines)
        splits = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;|,"}
        if not any(_evenness(rows) > min(len(lines) / 4, 3) for rows in splits.values()):
            splits[" "] = list(csv.reader(lines, delimiter=" ", skipinitialspace=True))
        self.separator = max(splits, key=lambda mark: _evenness(splits[mark]))
        self._set_head(splits[self.separator])

    def _rows(self, start: int, text: Collection[int], decimal: str | None) -> pd.DataFrame:
        columns = range(len(self.head[0]))
        types = ({} if decimal else dict.fromkeys(columns, "str")) | dict.fromkeys(text, "category")
        try:
            stream = io.TextIOWrapper(self.opener(), self.encoding) if self.bare_returns else self.opener()
            with stream as file, warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # stray text is dealt with later
                rows = pd.read_csv(
                    file,
                    encoding=self.encoding,
                    sep=self.separator,
                    skiprows=start,
                    nrows=LIMITS["rows"] + 1,
                    names=columns,
                    skipinitialspace=True,
                    decimal=decimal or ".",
                    dtype=types,
                    keep_default_na=False,
                    na_values={i: EMPTY_CELLS for i in columns if i not in text},
                )
        except UnicodeError as error:
            raise UserError(f"{self.source} changes its encoding midway; save it as CSV in UTF-8") from error
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise UserError(f"{self.source} is not one table: {cause}") from error
        check_size(self.source, len(rows), "rows")
        self._check_whole()
        return rows

    def _check_whole(self) -> None:
        """An interrupted download ends within a row, where 123.45 may have become 12."""
        with self.opener() as file:
            file.seek(max(file.seek(0, io.SEEK_END) - 2**17, 0))
            lines = file.read().decode("latin_1").split("\n")[-3:]
        if len(lines) == 3 and lines[-1][-1:].isdigit():
            *others, last = (line.count(self.separator) for line in lines)
            if others == [len(self.head[0]) - 1] * 2 and 0 < last < others[0]:
                raise UserError(f"{self.source} is cut off in its last row, {lines[-1]!r:.60}; remove that row")


def _evenness(rows: list[list[str]]) -> int:
    """The longest run of rows with the same number of cells; the true separator's takes in the header."""
    widths = (len(row) for row in rows if any(map(str.isalnum, "".join(row))))
    return max((len(list(run)) for width, run in groupby(widths) if width > 1), default=0)


def stem(path: str | Path) -> str:
    """A file's name without the suffixes of its format; BRK.B.csv.gz gives BRK.B."""
    path = Path(path)
    return stem(path.stem) if path.suffix.lower() in SUFFIXES else path.name


def is_table(path: str | Path) -> bool:
    """Whether a file in a folder or an archive is one to read."""
    skipped = re.search(r"(^|/)(\.|~\$|__MACOSX|readme\b|licen[cs]e\b)", Path(path).as_posix(), re.IGNORECASE)
    return Path(path).suffix.lower() in SUFFIXES and not skipped


def _in_memory(file: IO[bytes], source: str) -> Opener:
    with file:
        data = file.read(LIMITS["bytes"] + 1)
    check_size(source, len(data), "bytes")
    return partial(io.BytesIO, data)


def _unpack(opener: Opener, source: str, name: str) -> Iterator[Table]:
    """Formats go by content, as vendors call their text files .xls and browsers unpack a .gz unasked."""
    with opener() as file:
        sample = file.read(SAMPLE_BYTES)
        file.seek(0)
        for magic, unpack in PACKERS.items():
            if sample.startswith(magic):
                opener = _in_memory(unpack(file), source)
                yield from _unpack(opener, source, name)
                return
        if sample.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            check_size(source, sum(member.file_size for member in archive.infolist()), "bytes")
            members = sorted(archive.namelist())
            if {"[Content_Types].xml", "mimetype"} & set(members):
                yield from _sheets(file, source, name)
                return
            for member in members if len(members) == 1 else filter(is_table, members):
                inner = f"{source}/{member}"
                yield from _unpack(_in_memory(archive.open(member), inner), inner, stem(member))
        elif sample.startswith(b"\xd0\xcf\x11\xe0"):
            yield from _sheets(file, source, name)
        elif sample.startswith(b"PAR1"):
            parquet = import_extra("pyarrow.parquet", "parquet").ParquetFile(file)
            check_size(source, parquet.metadata.num_rows, "rows")
            yield FrameTable(parquet.read().to_pandas(), source, name)
        else:
            yield TextTable(opener, sample, source, name)


def _sheets(file: IO[bytes], source: str, name: str) -> Iterator[Table]:
    calamine = import_extra("python_calamine", "excel")
    file.seek(0)
    try:
        book = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except calamine.CalamineError as error:
        raise UserError(f"cannot read {source}: {error}") from error
    sheets = {title: sheet for title, sheet in book.items() if not sheet.empty}
    for title, sheet in sheets.items():
        where = source if len(sheets) == 1 else f"{source}, sheet {title}"
        yield FrameTable(sheet, where, name if len(sheets) == 1 else title, is_sheet=True)


def describe(data: Any) -> str:
    """The data as messages name it."""
    return "the DataFrame" if isinstance(data, pd.DataFrame | pd.Series) else str(data)


def open_tables(data: str | Path | pd.DataFrame) -> Iterator[Table]:
    """The tables in a DataFrame, a file, or a folder and those below it."""
    if isinstance(data, pd.DataFrame | pd.Series):
        yield FrameTable(pd.DataFrame(data), describe(data), "ASSET")
        return
    if not isinstance(data, str | Path) or not data:
        raise UserError(f"expected the path of a file or folder, or a DataFrame, not {data!r:.60}")
    root = Path(data).expanduser()
    paths = [root]
    if root.is_dir():
        paths = [path for path in sorted(root.rglob("*")) if is_table(path.relative_to(root))]
    for path in paths:
        try:
            check_size(str(path), path.stat().st_size, "bytes")
            opener: Opener = partial(io.FileIO, path)
            if not path.is_file():  # a pipe can be read only once
                opener = _in_memory(path.open("rb"), str(path))
            yield from _unpack(opener, str(path), stem(path))
        except UserError:
            raise
        except (OSError, EOFError, ValueError, csv.Error, *ARCHIVE_ERRORS) as error:
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())
            raise UserError(f"cannot read {path}: {cause}") from error
