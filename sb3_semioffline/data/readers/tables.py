"""Tables of cells, from delimited text or from a DataFrame."""

import csv
import io
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from itertools import groupby, islice
from typing import IO

import charset_normalizer
import numpy as np
import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.cells import tidy
from sb3_semioffline.data.readers.dates import ISO_DATE
from sb3_semioffline.data.readers.numbers import find_decimal
from sb3_semioffline.errors import UserError

LIMITS = {"bytes": 2**32, "rows": 50_000_000, "columns": 60_000, "assets": 10_000, "prices": 50_000_000}
# With ASCII among them, the library stops at once when a text reads well as UTF-8.
ENCODINGS = ["ascii", "utf_8", "utf_16", "gb18030", "cp1252"]
SEPARATORS = "\t;|,"  # on a tie the first wins, as commas also occur within numbers
EMPTY_CELLS = ["", "null", "NaN", "nan", "N/A", "#N/A"]  # the commonest, which then keep a column numeric
NUMBER_TO_PANDAS = re.compile(r"[-+]?([\d.,]*(e[-+]?\d+)?|inf|infinity|nan)|true|false", re.IGNORECASE)

HEAD_ROWS = 60  # the header is looked for in this many rows
HEAD_CELLS = 4000  # or, in a wide table, in this many cells
FEWEST_HEAD_ROWS = 12
DECIMAL_SAMPLE_CELLS = 1000
ENCODING_SAMPLE_BYTES = 2**22
TAIL_BYTES = 2**17
LARGEST_ROW_NUMBER = 10**7  # an index of larger integers holds dates such as 20240131

Opener = Callable[[], IO[bytes]]


def check_size(source: str, count: int, unit: str) -> None:
    """Refuse a source that has more of a ``unit`` than ``LIMITS`` allows."""
    if count > LIMITS[unit]:
        raise UserError(f"{source} is over the limit of {LIMITS[unit]:,} {unit}; keep the part that you need")


class Table(ABC):
    """
    Rows of cells. The first few are at hand as tidy text in ``head``, so that the header can be found.

    :param source: As messages name it
    :param name: The ticker, should the table be one asset's and not say which
    :param first_rows: The cells that ``head`` is made from
    """

    is_sheet = False
    separator = ""

    def __init__(self, source: str, name: str, first_rows: Sequence[Sequence[object]]) -> None:
        self.source = source
        self.name = name
        self.width = max(map(len, first_rows), default=0)
        check_size(source, self.width, "columns")
        n_rows = max(FEWEST_HEAD_ROWS, HEAD_CELLS // (self.width + 1))
        self.head = [[tidy(cell) for cell in row] + [""] * (self.width - len(row)) for row in first_rows[:n_rows]]

    @abstractmethod
    def body(self, start: int, text: Collection[int], decimal: str | None) -> tuple[pd.DataFrame, str]:
        """
        The rows below the header, with columns numbered from 0, and their decimal mark.

        :param start: The first row to read
        :param text: The columns to keep as text, such as tickers and dates
        :param decimal: The decimal mark, if the user gave it
        """

    @abstractmethod
    def all_rows(self, most: int) -> list[list[object]]:
        """Every cell, in rows of one length, for a small file that need not be one table."""

    def _check_rows(self, count: int, most: int) -> None:
        if count > most:
            raise UserError(f"{self.source} is over the limit of {most:,} rows")

    def decimal_of(self, cells: pd.Series) -> str:
        """The decimal mark of some of the table's cells."""
        return self._decimal_of_all(cells.to_frame(0), text=())

    def _decimal_of_all(self, rows: pd.DataFrame, text: Collection[int]) -> str:
        """Look through every cell for the decimal mark, where the first rows do not settle it."""
        columns = (column.unique() for i, column in rows.items() if i not in text)
        cells = (tidy(cell) for column in columns for cell in column if isinstance(cell, str))
        decimal, doubtful = find_decimal(cells, doubt_points=self.separator == ";")
        if decimal is None:
            raise UserError(
                f"{self.source}: {doubtful} can be a fraction or thousands; name the decimal mark "
                f"with {option('decimal', '.')} or {option('decimal', ',')}"
            )
        return decimal


def _index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Move the index among the columns, unless it only numbers the rows."""
    index = frame.index
    if not any(index.names) and index.dtype.kind in "iu" and not index.min() > LARGEST_ROW_NUMBER:
        return frame
    names = ["" if name is None or name in frame.columns else name for name in index.names]
    return frame.rename_axis(names).reset_index(allow_duplicates=True)


class FrameTable(Table):
    """A DataFrame, whose column labels and index count as cells, or a sheet, which has only cells."""

    def __init__(self, frame: pd.DataFrame, source: str, name: str, is_sheet: bool = False) -> None:
        check_size(source, len(frame), "rows")
        label_rows = []
        if not is_sheet:
            frame = _index_as_columns(frame)
            label_rows = [list(frame.columns.get_level_values(i)) for i in range(frame.columns.nlevels)]
        self.frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self.label_rows = label_rows
        self.is_sheet = is_sheet
        cells = self.frame.head(HEAD_ROWS).to_numpy(object)
        super().__init__(source, name, label_rows + np.where(pd.isna(cells), "", cells).tolist())

    def body(self, start: int, text: Collection[int], decimal: str | None) -> tuple[pd.DataFrame, str]:
        rows = self.frame.iloc[max(start - len(self.label_rows), 0) :].infer_objects()
        if decimal is None:
            # Cells that are already numbers say nothing about how the others are written.
            columns = [column for i, column in rows.items() if i not in text and column.dtype.kind == "O"]
            sample = (cell for column in columns for cell in column.head(DECIMAL_SAMPLE_CELLS))
            decimal, _ = find_decimal((tidy(cell) for cell in sample if isinstance(cell, str)), doubt_points=False)
        return rows, decimal or self._decimal_of_all(rows, text)

    def all_rows(self, most: int) -> list[list[object]]:
        self._check_rows(len(self.frame), most)
        cells = self.frame.to_numpy(object)
        return self.label_rows + np.where(pd.isna(cells), "", cells).tolist()


def _find_encoding(opener: Opener, source: str) -> str:
    with opener() as file:
        sample = file.read(ENCODING_SAMPLE_BYTES)
    if len(sample) == ENCODING_SAMPLE_BYTES:  # end it with a whole line, not within a character
        sample = sample.rpartition(b"\n")[0] or sample
    matches = charset_normalizer.from_bytes(sample, threshold=1, cp_isolation=ENCODINGS)
    # Other text is hardly ever valid UTF-8 by chance, but a few accented letters in UTF-8 can pass for Chinese.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise UserError(f"{source} is not text in a known encoding; save it as CSV in UTF-8")
    # ASCII is UTF-8 too, and pandas takes its fast path only for the spelling "utf-8".
    return "utf-8" if match.encoding in ("ascii", "utf_8") else match.encoding


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _even_rows(lines: list[str], separator: str) -> int:
    """The longest run of rows that a separator splits into the same number of cells, two or more."""
    if not any(separator in line for line in lines):
        return 0
    widths = (len(row) for row in _split(lines, separator) if any(map(str.isalnum, "".join(row))))
    return max((len(list(run)) for width, run in groupby(widths) if width > 1), default=0)


def _find_separator(lines: list[str]) -> str:
    """
    The separator that splits the most rows evenly.

    ``csv.Sniffer`` will not do: titles above the table and decimal commas mislead it.
    """
    runs = {separator: _even_rows(lines, separator) for separator in SEPARATORS}
    convincing = min(len(lines) / 4, 3)
    if max(runs.values()) <= convincing:  # spaces also occur within names and dates, so they are the last resort
        runs[" "] = _even_rows(lines, " ")
    return max(runs, key=lambda separator: runs[separator])


class TextTable(Table):
    """
    Delimited text.

    :param opener: Opens the bytes from their start, each time that it is called
    """

    def __init__(self, opener: Opener, source: str, name: str) -> None:
        self.opener = opener
        self.encoding = _find_encoding(opener, source)
        with io.TextIOWrapper(opener(), self.encoding, newline="") as text:
            lines = [line.removeprefix("\ufeff") for line in islice(text, HEAD_ROWS)]
        self.bare_returns = any(line.endswith("\r") for line in lines)
        self.separator = _find_separator(lines)
        super().__init__(source, name, _split(lines, self.separator))

    def body(self, start: int, text: Collection[int], decimal: str | None) -> tuple[pd.DataFrame, str]:
        if decimal is None:
            cells = (cell for row in self.head[start:] for i, cell in enumerate(row) if i not in text)
            decimal, _ = find_decimal(islice(cells, DECIMAL_SAMPLE_CELLS), doubt_points=self.separator == ";")
        rows = self._read_rows(start, text, decimal)
        check_size(self.source, len(rows), "rows")
        self._check_last_row()
        return rows, decimal or self._decimal_of_all(rows, text)

    def all_rows(self, most: int) -> list[list[object]]:
        try:
            with io.TextIOWrapper(self.opener(), self.encoding, newline="") as text:
                rows = _split([line.removeprefix("\ufeff") for line in islice(text, most + 1)], self.separator)
        except (UnicodeError, csv.Error) as error:
            raise UserError(f"cannot read {self.source}: {error}; save it as CSV in UTF-8") from error
        self._check_rows(len(rows), most)
        self._check_last_row()
        width = max(map(len, rows), default=0)
        return [[*row, *[""] * (width - len(row))] for row in rows]

    def _text_type(self, start: int, column: int) -> str:
        """A category is the fastest to read, but where all cells look like numbers pandas makes 5930 of 005930."""
        has_text = any(not NUMBER_TO_PANDAS.fullmatch(row[column]) for row in self.head[start:])
        return "category" if has_text else "object"

    def _read_rows(self, start: int, text: Collection[int], decimal: str | None) -> pd.DataFrame:
        columns = range(self.width)
        types = {i: self._text_type(start, i) for i in text}
        if decimal is None:  # numbers cannot be parsed yet
            types = dict.fromkeys(columns, "object") | types
        # A ticker may be spelt like an empty cell. Where only dates are text, one list for all columns is quicker.
        only_dates = all(ISO_DATE.fullmatch(row[i]) for row in self.head[start:] for i in text)
        empty_cells = EMPTY_CELLS if only_dates else {i: EMPTY_CELLS for i in columns if i not in text}
        # Pandas miscounts the rows to skip where lines end in a bare return, as on old Macs; Python translates them.
        stream = io.TextIOWrapper(self.opener(), self.encoding) if self.bare_returns else self.opener()
        try:
            with stream, warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # stray text is dealt with later
                return pd.read_csv(
                    stream,
                    encoding=self.encoding,
                    sep=self.separator,
                    skiprows=start,
                    nrows=LIMITS["rows"] + 1,
                    names=columns,
                    skipinitialspace=True,
                    decimal=decimal or ".",
                    dtype=types,
                    keep_default_na=False,  # NA is a ticker
                    na_values=empty_cells,
                )
        except UnicodeError as error:
            raise UserError(f"{self.source} changes its encoding midway; save it as CSV in UTF-8") from error
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise UserError(f"{self.source} is not one table: {cause}") from error

    def _check_last_row(self) -> None:
        """An interrupted download ends within a row, where 123.45 may have become 12."""
        with self.opener() as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(max(size - TAIL_BYTES, 0))
            lines = file.read().decode("latin_1").split("\n")[-3:]  # only separators and digits matter here
        if len(lines) < 3 or not lines[-1][-1:].isdigit():
            return
        *before, last = (line.count(self.separator) + 1 for line in lines)
        if all(cells == self.width for cells in before) and 1 < last < self.width:
            raise UserError(f"{self.source} is cut off in its last row, {lines[-1]!r:.60}; remove that row")
