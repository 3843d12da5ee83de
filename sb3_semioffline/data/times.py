"""
The stamps of bars, and their length.

A bar that is shorter than a day bears the time at which it begins. It is not known until it has ended.
"""

import re
from calendar import MONDAY
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.errors import UserError

SECOND = pd.Timedelta(seconds=1)
MINUTE = pd.Timedelta(minutes=1)
DAY = pd.Timedelta(days=1)
WEEK = pd.Timedelta(weeks=1)
CALENDAR_YEAR = pd.Timedelta(days=365.25)
MONTH = CALENDAR_YEAR / 12
MONTHLY_GAPS = (26 * DAY, 33 * DAY)  # between months' first or last trading days
FEWEST_LONG_BARS = 5  # fewer rows at midnight are taken for days, however far apart they are
FIRST_DAYS_OF_A_MONTH = 4  # its first trading day is one of these

UNITS = {
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hour", "hours", "hourly"), 60 * MINUTE),
    **dict.fromkeys(("", "d", "day", "days", "daily"), DAY),
    **dict.fromkeys(("w", "wk", "week", "weeks", "weekly"), WEEK),
    **dict.fromkeys(("mo", "me", "ms", "month", "months", "monthly"), MONTH),
}
Moment = str | int | date


def stamp(when: datetime | np.datetime64) -> str:
    """A date for a message, with its time unless that is midnight."""
    return f"{pd.Timestamp(when):%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")


def has_times(dates: pd.DatetimeIndex) -> bool:
    """Whether these are the stamps of bars that are shorter than a day."""
    return not dates.is_normalized


def labels(dates: pd.DatetimeIndex, intraday: bool) -> pd.Index:
    """Stamps as files hold them. They sort as text, and ``last_moment`` tells a bar at midnight from a whole day."""
    return dates.strftime("%Y-%m-%d %H:%M:%S" if intraday else "%Y-%m-%d")


def first_moment(name: str, value: Moment) -> pd.Timestamp:
    """
    A date, with or without a time. A time zone is dropped, as the time is on the prices' own clock.

    :param name: The setting, as an error names it
    """
    try:
        moment = pd.to_datetime(str(value), format="ISO8601")
    except ValueError:
        moment = pd.NaT
    if pd.isna(moment):
        raise UserError(f"{name} must be a date written as YYYY-MM-DD, with HH:MM if need be, not {value!r}")
    return moment.tz_localize(None).floor("s")


def names_a_time(value: Moment) -> bool:
    return ":" in str(value)


def last_moment(name: str, value: Moment) -> pd.Timestamp:
    """The same for the end of a span, where a date alone includes all of its day."""
    moment = first_moment(name, value)
    return moment if names_a_time(value) else moment + DAY - SECOND


def latest(*moments: str | None) -> str | None:
    """The latest of some ``labels``."""
    return max(filter(None, moments), key=lambda moment: last_moment("a date", moment), default=None)


def duration(name: str, value: object) -> pd.Timedelta:
    """A length of time such as 5min, 1h, 1D, 1W or 1M. A number alone counts days."""
    match = re.fullmatch(r"(\d{0,6}) ?([A-Za-z]*)", str(value).strip())
    unit = None if match is None else "month" if match[2] == "M" else match[2].lower()
    if match is None or unit not in UNITS or not match[0] or isinstance(value, bool):
        raise UserError(f"{name} must be a length of time such as 5min, 1h, 1D, 1W or 1M, not {value!r}")
    if int(match[1] or 1) > 100 * CALENDAR_YEAR / UNITS[unit]:
        raise UserError(f"{name} must be under a hundred years, not {value!r}")
    return int(match[1] or 1) * UNITS[unit]


def describe_length(length: pd.Timedelta) -> str:
    """The inverse of ``duration``."""
    units = {"M": MONTH, "W": WEEK, "D": DAY, "h": 60 * MINUTE, "min": MINUTE, "s": SECOND}
    return next(f"{length // unit}{name}" for name, unit in units.items() if length % unit == pd.Timedelta(0))


def bar_length(dates: pd.DatetimeIndex) -> pd.Timedelta:
    """The usual time from one row to the next. Nights, weekends and outages only ever lengthen it."""
    is_intraday = has_times(dates)
    if len(dates) < (2 if is_intraday else FEWEST_LONG_BARS):
        return DAY
    gap = pd.Timedelta(np.quantile(np.diff(dates.to_numpy("datetime64[s]")), 0.25, method="lower"))
    if gap < DAY:
        return gap.round("min") or gap
    if MONTHLY_GAPS[0] <= gap <= MONTHLY_GAPS[1]:
        return MONTH
    return WEEK * round(gap / WEEK) if gap >= WEEK - DAY else gap.round("D")


def bar_ends(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """When each bar is known. Weeks that are dated by their Monday, and months by their first day, end later."""
    length = bar_length(dates)
    if has_times(dates):
        return dates + length
    if length == MONTH and (dates.day <= FIRST_DAYS_OF_A_MONTH).mean() > 0.5:
        return dates + pd.offsets.MonthBegin()
    if WEEK <= length < MONTH and (dates.day_of_week == MONDAY).mean() > 0.5:
        return dates + length - 2 * DAY  # with its Friday, so that the weekend's orders can use it
    return dates + DAY


class Clock(NamedTuple):
    """
    The times of day in a table's stamps. Each array has an entry for each distinct stamp.

    :param moments: As they are written
    :param offsets: From UTC; NaT where a stamp gives none
    :param is_intraday: Whether an asset has several rows a day
    """

    moments: np.ndarray
    offsets: np.ndarray
    is_intraday: bool
