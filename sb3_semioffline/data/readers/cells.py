"""The text of cells, without what spreadsheets and keyboards add to it."""

import re
import unicodedata

import numpy as np
import pandas as pd

PLAIN_TEXT = re.compile(r"[-.0-9A-Za-z]*")
INVISIBLE = re.compile("[\u200b-\u200f\ufeff]")
MINUS_SIGN = "\u2212"
DASHES = {"-", "--", "---", "\u2013", "\u2014"}
MISSING = {"", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "nd", "n/d", "<na>", "nat", "\\n", *DASHES}


def tidy(cell: object) -> str:
    """A cell's text in plain characters, without the marks that keep it as text in a spreadsheet."""
    text = str(cell)
    if PLAIN_TEXT.fullmatch(text):
        return text
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = INVISIBLE.sub("", text).replace(MINUS_SIGN, "-")
    text = " ".join(text.split())
    text = text.removeprefix("'").lstrip()  # '005930
    if text.startswith('="') and text.endswith('"'):  # ="005930"
        return text[2:-1]
    return text


def is_missing(text: str) -> bool:
    """Whether tidy text stands for no value; spreadsheet errors such as #N/A do."""
    return text.casefold() in MISSING or text.startswith("#")


def encoding_hint(text: str) -> str:
    """Advice for a cell that may be garbled: a few letters can be too little to tell an encoding by."""
    return "" if text.isascii() else '; if it is garbled, save the file as "CSV UTF-8", with a byte order mark'


def distinct(column: pd.Series) -> tuple[np.ndarray, list[object]]:
    """
    Each row's position among the column's distinct cells, and those cells, so that each is parsed once.

    Pandas gives an empty row the position -1, so an empty text is added as the last cell.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), [*column.cat.categories.tolist(), ""]
    codes, cells = pd.factorize(column)
    return codes, [*cells.tolist(), ""]


def ticker_text(cell: object) -> str:
    """A spreadsheet holds the ticker 7203 as a number, and TRUE as a truth value."""
    if isinstance(cell, float):
        return f"{cell:.0f}"
    return "TRUE" if cell is True else tidy(cell)


def read_tickers(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position in a list of tickers, and that list."""
    codes, cells = distinct(column)
    return codes, [ticker_text(cell) for cell in cells]
