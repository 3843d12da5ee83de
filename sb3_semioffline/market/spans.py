"""Dividing the days into training, validation and test."""

from typing import Any, NamedTuple

import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.indicators import YEAR

HELD_OUT = 0.2
MIN_TRAINING_DAYS = 60


class Spans(NamedTuple):
    """The day numbers of each span. No step of an episode leaves its span."""

    train: range
    validation: range
    test: range


def parse_date(name: str, value: Any) -> pd.Timestamp:
    try:
        date = pd.to_datetime(str(value), format="ISO8601")
    except ValueError:
        date = pd.NaT
    if pd.isna(date):
        raise UserError(f"{name} must be a date written as YYYY-MM-DD, not {value!r}")
    return date.tz_localize(None).normalize()


def first_day(prices: Prices, name: str, value: Any) -> int:
    """The number of the first day on or after a date."""
    date, dates = parse_date(name, value), prices.dates
    if date > dates[-1]:
        raise UserError(
            f"{name} {date:%Y-%m-%d} is after the last day of {prices.source}, "
            f"which runs from {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"
        )
    return int(dates.searchsorted(date))


def split(prices: Prices, train_start: Any = None, validation_start: Any = None, test_start: Any = None) -> Spans:
    """
    By default the test is the last 20% of the days, and validation the last 20% of those before it.

    :param test_start: A date, or ``"none"`` to keep no test
    """
    end = len(prices.dates)
    start = 0 if train_start is None else first_day(prices, "train_start", train_start)
    if test_start is None:
        test = end - round(HELD_OUT * (end - start))
    else:
        test = end if str(test_start).lower() == "none" else first_day(prices, "test_start", test_start)
    if validation_start is None:
        validation = test - round(HELD_OUT * (test - start))
    else:
        validation = first_day(prices, "validation_start", validation_start)
    # Indicators and covariance get a year to warm up, or a third of a shorter history.
    first = max(start, min(YEAR, validation // 3))
    if validation - first < MIN_TRAINING_DAYS or test - validation < 2:
        names = ", ".join(prices.tickers[:3]) + (", ..." if len(prices.tickers) > 3 else "")
        raise UserError(
            f"{prices.source} ({names}; {prices.dates[0]:%Y-%m-%d} to {prices.dates[-1]:%Y-%m-%d}) is too "
            f"short to train on: {max(validation - first, 0)} training days are left after the warm-up, "
            f"validation and test, and {MIN_TRAINING_DAYS} are needed; add history or use a later test_start"
        )
    return Spans(range(first, validation), range(validation, test), range(test, end))
