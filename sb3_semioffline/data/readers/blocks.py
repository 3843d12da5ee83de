"""Labelled numbers: what every layout, and Yahoo, is read into before it is placed on one grid."""

from dataclasses import dataclass, field

import numpy as np

from sb3_semioffline.data.times import Clock

CLOSES = ("close", "adj_close")
PRICE_FIELDS = (*CLOSES, "open", "high", "low")
EXTRA = "extra:"  # a prefix that keeps the user's own columns apart from our fields

# For each currency sign or code, as it was written, which numbers bear it.
Marks = dict[str, np.ndarray]


@dataclass(frozen=True)
class Block:
    """
    Numbers by field, each for the day ``days[day_codes]`` and the ticker ``tickers[ticker_codes]``.

    The codes and the marks broadcast to the fields' shape, which is (rows) for a long table
    and (tickers, rows) for a wide one.

    :param source: The file or service, as messages name it
    :param days: The distinct days, with NaT for a row that has none
    :param marks: The currencies that the prices are marked with, if any
    :param clock: The times of day, if the stamps have any
    :param last_tickers: Where ``tickers`` are permanent ids: for each, the last day that it has a ticker, and that
    """

    source: str
    days: np.ndarray
    day_codes: np.ndarray
    tickers: list[str]
    ticker_codes: np.ndarray
    fields: dict[str, np.ndarray]
    marks: Marks = field(default_factory=dict)
    clock: Clock | None = None
    last_tickers: dict[str, tuple[np.datetime64, str]] = field(default_factory=dict)


def merge_marks(*several: Marks) -> Marks:
    """The marks that the same numbers have from their cells, their heading and a currency column."""
    merged: Marks = {}
    for marks in several:
        for mark, where in marks.items():
            merged[mark] = merged[mark] | where if mark in merged else where
    return merged
