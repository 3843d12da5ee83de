"""Numbers as people and vendors write them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np
import pandas as pd

from sb3_semioffline.data.readers.blocks import Marks
from sb3_semioffline.data.readers.cells import distinct, is_missing, tidy
from sb3_semioffline.data.readers.money import CURRENCY

SCIENTIFIC = re.compile(r"[-+]?\d+([.,]\d*)?[eE][-+]?\d+")
POWERS_OF_TEN = {"k": 3, "m": 6, "b": 9, "t": 12, "万": 4, "亿": 8, "%": -2}


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """The pattern of a number such as -$1,234.5K, with these two marks."""
    gap = rf"[{thousands} '\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"  # in threes, or the Indian 12,34,567
    return re.compile(
        rf"""
        (?P<sign>[-+(]?) \s*            # accountants put a negative number in brackets
        (?P<prefix>{CURRENCY})? \s*
        (?P<minus>-?)                   # $-5
        (?=[{decimal}]?\d)              # there is a digit, before or after the decimal mark
        (?P<whole>{grouped}|\d*)
        (?:[{decimal}](?P<fraction>\d*))? \s*
        (?P<scale>[kKMBT万亿%]?) \s*
        (?P<suffix>{CURRENCY}|p)?
        \)?
        """,
        re.VERBOSE,
    )


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True)
class Numbers:
    """
    A column that has been read.

    :param values: Floats, with NaN for an empty cell and for an unreadable one
    :param unreadable: Which cells are neither numbers nor empty
    :param marks: The currency signs and codes in the cells
    """

    values: np.ndarray
    unreadable: np.ndarray
    marks: Marks

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.values)


def is_number(text: str) -> bool:
    """Whether tidy text is a number, with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in (SCIENTIFIC, *PATTERNS.values()))


def find_decimal(cells: Iterable[str], doubt_points: bool) -> tuple[str | None, str]:
    """
    The decimal mark that most of the tidy cells call for.

    :param doubt_points: Whether 1.234 is in doubt as 1,234 is, as in a file with semicolons
    :return: The mark and ""; or None and a cell that is in doubt, where no cell settles it
    """
    for_point = 0
    for_comma = 0
    doubtful = ""
    for cell in cells:
        if "," not in cell and "." not in cell:
            continue
        fits_point = PATTERNS["."].fullmatch(cell)
        fits_comma = PATTERNS[","].fullmatch(cell)
        if fits_point and fits_comma:
            if not doubtful and ("," in cell or doubt_points):
                doubtful = cell
        elif fits_point:
            for_point += 1
        elif fits_comma:
            for_comma += 1
    if for_point == for_comma and doubtful:
        return None, doubtful
    return ("," if for_comma > for_point else "."), ""


def _read_cell(cell: object, decimal: str) -> tuple[float | None, str | None]:
    """A cell's value and currency mark. The value is NaN for an empty cell, and None for an unreadable one."""
    if isinstance(cell, bool | np.bool_):
        return None, None
    if not isinstance(cell, str) and isinstance(cell, SupportsFloat):
        return float(cell), None
    text = tidy(cell)
    if SCIENTIFIC.fullmatch(text):
        return float(text.replace(",", ".")), None
    match = PATTERNS[decimal].fullmatch(text)
    if match is None:
        return (math.nan if is_missing(text) else None), None
    sign = "-" if match["sign"] in ("-", "(") or match["minus"] else ""
    whole = "".join(filter(str.isdigit, match["whole"])) or "0"
    fraction = match["fraction"] or "0"
    power = POWERS_OF_TEN.get(match["scale"].lower(), 0)
    return float(f"{sign}{whole}.{fraction}e{power}"), match["suffix"] or match["prefix"]


def marks_by_row(cell_marks: Iterable[str | None], codes: np.ndarray) -> Marks:
    """Which rows bear each mark, from the marks of a column's :func:`~.cells.distinct` cells."""
    marks = np.array([mark or "" for mark in cell_marks])
    return {str(mark): (marks == mark)[codes] for mark in np.unique(marks) if mark}


def read_numbers(column: pd.Series, decimal: str) -> Numbers:
    """Read a column of numbers, text or both, in which ``decimal`` is the decimal mark."""
    if column.dtype.kind in "fiu":
        return Numbers(column.to_numpy(np.float64), np.zeros(len(column), bool), {})
    codes, cells = distinct(column)
    values, marks = zip(*(_read_cell(cell, decimal) for cell in cells), strict=True)
    unreadable = np.array([value is None for value in values])
    return Numbers(np.array(values, np.float64)[codes], unreadable[codes], marks_by_row(marks, codes))
