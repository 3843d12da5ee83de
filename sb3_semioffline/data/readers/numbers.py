"""Numbers as people and vendors write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

MISSING = {"", "-", "--", "---", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none"}
MISSING |= {"nil", "nd", "n/d", "<na>", "nat", "\\n"}
CURRENCY = (
    r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿₫]|USDT?|EUR|GB[PXp]|JPY|CNY|RMB|HKD|CHF|CAD|AUD|INR|KRW|BRL|PLN|[SND][EOK]K"
    r"|Rs\.?|kr\.?|zł|元|円|원)"
)
PLAIN = re.compile(r"[-.0-9A-Za-z]*").fullmatch
SCIENTIFIC = re.compile(r"[-+]?\d+([.,]\d*)?[eE][-+]?\d+").fullmatch
SCALES = {"k": 3, "m": 6, "b": 9, "t": 12, "万": 4, "亿": 8, "%": -2}


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    """Digits are grouped in threes, or in the Indian way (12,34,567)."""
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}}|\d*"
    return re.compile(
        rf"(?P<sign>[-+(]?)\s*{CURRENCY}?\s*(?P<minus>-?)(?=[{mark}]?\d)(?P<whole>{whole})"
        rf"(?:[{mark}](?P<part>\d*))?"
        rf"\s*(?P<scale>[kKMBT万亿%]?)\s*{CURRENCY}?\)?"
    )


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def tidy(cell: object) -> str:
    """A cell's text in plain characters, without the marks that keep it as text in a spreadsheet."""
    text = str(cell)
    if PLAIN(text):
        return text
    if not text.isascii():
        text = re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    text = " ".join(text.split()).removeprefix("'").lstrip()
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def is_missing(text: str) -> bool:
    """Whether tidy text stands for no value; spreadsheet errors such as #N/A do."""
    return text.casefold() in MISSING or text.startswith("#")


def is_number(text: str) -> bool:
    return bool(SCIENTIFIC(text)) or any(pattern.fullmatch(text) for pattern in PATTERNS.values())


def find_decimal(cells: Iterable[str], doubt_points: bool) -> tuple[str | None, str]:
    """
    The decimal mark that most tidy cells call for; or None, and a cell such as 1,234 that is in doubt.

    :param doubt_points: Whether 1.234 is in doubt too, as it is in a file with semicolons
    """
    votes, doubtful = 0, ""
    for cell in cells:
        if "," in cell or "." in cell:
            point, comma = (bool(pattern.fullmatch(cell)) for pattern in PATTERNS.values())
            votes += point - comma
            if point and comma and ("," in cell or doubt_points):
                doubtful = doubtful or cell
    if not votes and doubtful:
        return None, doubtful
    return "," if votes < 0 else ".", ""


def _number(cell: object, decimal: str) -> float | None:
    """NaN where the cell stands for no value, and None where it is not a number."""
    if isinstance(cell, bool | np.bool_):
        return None
    if hasattr(cell, "__float__") and not isinstance(cell, str):
        return float(cell)
    text = tidy(cell)
    if SCIENTIFIC(text):
        return float(text.replace(",", "."))
    if not (match := PATTERNS[decimal].fullmatch(text)):
        return math.nan if is_missing(text) else None
    sign = "-" if match["sign"] in ("-", "(") or match["minus"] else ""
    whole = "".join(filter(str.isdigit, match["whole"]))
    power = SCALES.get(match["scale"].lower(), 0)
    return float(f"{sign}0{whole}.{match['part'] or 0}e{power}")


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the column's distinct cells, and those cells; the last is the empty one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), [*column.cat.categories.tolist(), ""]
    codes, cells = pd.factorize(column)
    return codes, [*cells.tolist(), ""]


def to_numbers(column: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The column as floats, and which cells are neither numbers nor empty; those are NaN too."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    codes, cells = distinct(column)
    values = [_number(cell, decimal) for cell in cells]
    return np.array(values, np.float64)[codes], np.array([value is None for value in values])[codes]
