"""Dividing the days into training, validation and test."""

from datetime import date
from typing import Literal, NamedTuple

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import DAY, bar_ends, first_moment, last_moment, names_a_time, stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.calendar import Calendar

Date = str | int | date
Span = Literal["train", "validation", "test"]

HELD_OUT = 0.2
MIN_TRAINING_DAYS = 60


class Spans(NamedTuple):
    """The day numbers of each span. No step of an episode leaves its span."""

    train: range
    validation: range
    test: range


def first_day(prices: Prices, name: str, value: Date) -> int:
    """
    The number of the first row at or after a date or a time.

    :param name: The setting, as an error names it
    """
    day = first_moment(name, value)
    day = day if prices.is_intraday else day.normalize()
    if day > prices.dates[-1]:
        raise UserError(
            f"{name} {stamp(day)} is after the last day of {prices.source}, "
            f"which runs from {stamp(prices.dates[0])} to {stamp(prices.dates[-1])}"
        )
    return int(prices.dates.searchsorted(day))


def days_up_to(prices: Prices, value: Date, name: str = "a date") -> int:
    """The number of rows stamped up to a date or a time, which is also the number of the first row after it."""
    return int(prices.dates.searchsorted(last_moment(name, value), side="right"))


def days_known_by(prices: Prices, value: Date, name: str) -> int:
    """The number of bars that have ended by a time, or by the end of a date. A daily bar counts for all its day."""
    moment = first_moment(name, value)
    if not (prices.is_intraday and names_a_time(value)):
        moment = moment.normalize() + DAY
    return int(bar_ends(prices.dates).searchsorted(moment, side="right"))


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
    # Indicators and covariance get their longest window to warm up, or a third of a shorter history.
    warm_up = min(Calendar.of(prices.dates).history, validation // 3)
    train = max(start, warm_up)
    if validation - train < MIN_TRAINING_DAYS:
        raise UserError(
            f"{prices.source} ({listing(prices.tickers, 3)}; {stamp(prices.dates[0])} to "
            f"{stamp(prices.dates[-1])}) is too short to train on: {max(validation - train, 0)} training bars are "
            f"left after the warm-up, validation and test, and {MIN_TRAINING_DAYS} are needed; add history or use "
            "a later test_start"
        )
    return Spans(range(train, validation), range(validation, test), range(test, end))
