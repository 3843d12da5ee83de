"""Dividing the days into training, validation and test."""

from datetime import date
from typing import Literal, NamedTuple

import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.calendar import YEAR

Date = str | int | date
Span = Literal["train", "validation", "test"]

HELD_OUT = 0.2
MIN_TRAINING_DAYS = 60


class Spans(NamedTuple):
    """The day numbers of each span. No step of an episode leaves its span."""

    train: range
    validation: range
    test: range


def parse_date(name: str, value: Date) -> pd.Timestamp:
    """:param name: The setting, as an error names it"""
    try:
        day = pd.to_datetime(str(value), format="ISO8601")
    except ValueError:
        day = pd.NaT
    if pd.isna(day):
        raise UserError(f"{name} must be a date written as YYYY-MM-DD, not {value!r}")
    return day.tz_localize(None).normalize()


def first_day(prices: Prices, name: str, value: Date) -> int:
    """The number of the first day on or after a date."""
    day = parse_date(name, value)
    if day > prices.dates[-1]:
        raise UserError(
            f"{name} {day:%Y-%m-%d} is after the last day of {prices.source}, "
            f"which runs from {prices.dates[0]:%Y-%m-%d} to {prices.dates[-1]:%Y-%m-%d}"
        )
    return int(prices.dates.searchsorted(day))


def days_up_to(prices: Prices, day: pd.Timestamp | str) -> int:
    """The number of days on or before a date, which is also the number of the first day after it."""
    return int(prices.dates.searchsorted(day, side="right"))


def split(
    prices: Prices,
    train_start: Date | None = None,
    validation_start: Date | None = None,
    test_start: Date | None = None,
) -> Spans:
    """
    By default the test is the last 20% of the days, and validation the last 20% of those before it.

    :param validation_start: A date, or ``"none"`` to train on all the days before the test
    :param test_start: A date, or ``"none"`` to keep no test
    """
    end = len(prices.dates)
    start = 0 if train_start is None else first_day(prices, "train_start", train_start)
    if test_start is None:
        test = end - round(HELD_OUT * (end - start))
    elif str(test_start).lower() == "none":
        test = end
    else:
        test = first_day(prices, "test_start", test_start)
    if validation_start is None:
        validation = test - round(HELD_OUT * (test - start))
    elif str(validation_start).lower() == "none":
        validation = test
    else:
        validation = first_day(prices, "validation_start", validation_start)
        if test - validation < 2:
            raise UserError(f"validation_start {validation_start} must lie at least two days before the test")
    # Indicators and covariance get a year to warm up, or a third of a shorter history.
    warm_up = min(YEAR, validation // 3)
    train = max(start, warm_up)
    if validation - train < MIN_TRAINING_DAYS:
        raise UserError(
            f"{prices.source} ({listing(prices.tickers, 3)}; {prices.dates[0]:%Y-%m-%d} to "
            f"{prices.dates[-1]:%Y-%m-%d}) is too short to train on: {max(validation - train, 0)} training days are "
            f"left after the warm-up, validation and test, and {MIN_TRAINING_DAYS} are needed; add history or use "
            "a later test_start"
        )
    return Spans(range(train, validation), range(validation, test), range(test, end))
