"""Dates as people and vendors write them. A price belongs to the day on its exchange's clock."""

import re
from calendar import FRIDAY, SATURDAY, SUNDAY, THURSDAY
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.cells import distinct, tidy
from sb3_semioffline.errors import UserError

MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])  # september, sep, sept
}
FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|[年月日년월일]")
DIGITS_OR_LETTERS = re.compile(r"\d+|[^\W\d_]+")
TIME = re.compile(
    r"""
    (?:T|,?[ ](?:at[ ])?)
    (?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)?
    [ ]?(?:[ap]m)?
    [ ]?(?P<zone>(?:[a-z]{1,4})?(?:[-+]\d\d?:?(?:\d\d)?)?)      # Z, EST, +09:00, GMT-5
    (?:[ ]?[\[(]?[a-z_/ ]+[])]?)?                               # [Asia/Tokyo]
    """,
    re.IGNORECASE | re.VERBOSE,
)
UTC = re.compile(r"Z|(UTC|GMT)?([-+]00:?(00)?)|UTC|GMT")
ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d")
NUMERIC_DATE = re.compile(r"(?P<digits>\d{5,19})(?:\.\d+)?(?:[ T]\d{6})?")
COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\d{4}|\d{6})?")  # 20240131, perhaps with a time
SHORTEST_DATE = len("1/2/24")

UNIX_EPOCH = datetime(1970, 1, 1)
UNIX_SECONDS = (1e8, 4e9)  # 1973 to 2096: a number in this range is taken for a Unix time
TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
SERIAL_DIGITS = 5  # a spreadsheet's day numbers from 1927 on
YEARS = range(1800, 2201)
YEARS_AHEAD = 20  # a two-digit year any further in the future is of the last century
FIRST_EASTERN_MIDNIGHT = 13  # the hour in UTC at which the day begins in Sydney's summer

FORMATS = {"mdy": "%m/%d/%Y", "dmy": "%d/%m/%Y", "ymd": "%y/%m/%d"}
SURE = "sure"  # in place of an order, for a date that can be read in only one way


@dataclass(frozen=True)
class Reading:
    """
    What one cell can mean.

    :param days: Its date by the order of day, month and year, or by ``SURE``; empty if it is not a date
    :param eastern_midnight: Whether its time, in UTC, could be the next day's start on an exchange to the east
    """

    days: dict[str, date]
    eastern_midnight: bool = False

    def day(self, order: str = SURE) -> date | None:
        return self.days.get(SURE) or self.days.get(order)


def _is_eastern_midnight(utc_hour: int, utc_minute: int) -> bool:
    return utc_hour >= FIRST_EASTERN_MIDNIGHT and utc_minute in (0, 30)


def _from_digits(digits: str, serials: bool) -> Reading | None:
    """Read 20240131, a spreadsheet's serial number or a Unix time."""
    if compact := COMPACT_DATE.fullmatch(digits):
        try:
            return Reading({SURE: date(*map(int, compact.groups()))})
        except ValueError:
            return None
    if serials and len(digits) == SERIAL_DIGITS:
        return Reading({SURE: (SPREADSHEET_EPOCH + timedelta(days=int(digits))).date()})
    for ticks in TICKS_PER_SECOND:
        seconds = int(digits) // ticks
        if UNIX_SECONDS[0] < seconds < UNIX_SECONDS[1]:
            time = UNIX_EPOCH + timedelta(seconds=seconds)
            return Reading({SURE: time.date()}, _is_eastern_midnight(time.hour, time.minute))
    return None


def _to_date(words: list[str], order: str) -> date | None:
    """The date that three words make in an order such as "dmy", if they make one."""
    parts = dict(zip(order, words, strict=True))
    with suppress(ValueError, OverflowError):
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 2000 if 2000 + year <= date.today().year + YEARS_AHEAD else 1900
        if year in YEARS:
            return date(year, MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))
    return None


def _from_words(text: str) -> dict[str, date]:
    """The dates that a day, a month and a year can mean, by their order."""
    words = [word for word in DIGITS_OR_LETTERS.findall(text.lower()) if not FILLER.fullmatch(word)]
    if len(words) != 3:
        return {}
    if len(words[0]) == 4 and words[0].isdecimal():
        days = {SURE: _to_date(words, "ymd")}
    elif words[0] in MONTHS:
        days = {SURE: _to_date(words, "mdy")}
    elif words[1] in MONTHS:
        days = {SURE: _to_date(words, "dmy")}
    else:
        days = {order: _to_date(words, order) for order in FORMATS}
    return {order: day for order, day in days.items() if day}


def read_date(text: str, date_format: str | None = None, serials: bool = True) -> Reading:
    """
    The dates that tidy text can mean.

    :param date_format: As for ``strptime``
    :param serials: Whether five digits are a spreadsheet's day number
    """
    without_time = text
    midnight = False
    if time := TIME.search(text):
        without_time = text[: time.start()] + text[time.end() :]
        midnight = bool(UTC.fullmatch(time["zone"])) and _is_eastern_midnight(int(time["hour"]), int(time["minute"]))
    if date_format:
        for spelling in (text, without_time):
            with suppress(ValueError, re.error):
                return Reading({SURE: datetime.strptime(spelling, date_format).date()}, midnight)
    number = NUMERIC_DATE.fullmatch(without_time)
    if number and (reading := _from_digits(number["digits"], serials)):
        return Reading(reading.days, midnight or reading.eastern_midnight)
    reading = Reading(_from_words(without_time), midnight)
    if not date_format:
        return reading
    # A format that does not match exactly, as with other separators, still settles the order.
    order = "".join(re.findall("%([ymd])", date_format.lower()))[:3]
    day = reading.day(order)
    return Reading({SURE: day} if day else {}, midnight)


def is_date(text: str, date_format: str | None = None) -> bool:
    """Whether tidy text is a date on the face of it, which a spreadsheet's serial number is not."""
    return len(text) >= SHORTEST_DATE and bool(read_date(text, date_format, serials=False).days)


def _span_in_days(days: list[date]) -> int:
    return (max(days) - min(days)).days


def _fitting_orders(unsure: Iterable[dict[str, date]]) -> list[str]:
    """The orders of day, month and year under which the most cells are dates."""
    dates: dict[str, list[date]] = {order: [] for order in FORMATS}
    for days in unsure:
        for order, day in days.items():
            dates[order].append(day)
    most = max(map(len, dates.values()))
    orders = [order for order in FORMATS if len(dates[order]) == most]
    if "ymd" not in orders:
        return orders
    # A day that is taken for a two-digit year scatters the rows over decades.
    spans = {order: _span_in_days(dates[order]) for order in orders}
    return [order for order in orders if spans[order] <= min(spans.values()) + 365]


def _find_order(readings: dict[str, Reading], source: str) -> str:
    """The one order of day, month and year that fits all the cells."""
    unsure = {text: reading.days for text, reading in readings.items() if reading.days and not reading.day()}
    if not unsure:
        return SURE
    orders = _fitting_orders(unsure.values())
    ways_out = " or ".join(option("date_format", FORMATS[order]) for order in orders)
    for text, days in unsure.items():
        if len({days.get(order) for order in orders}) > 1:
            raise UserError(f"{source}: day and month cannot be told apart in dates like {text}; give {ways_out}")
    # A spreadsheet set to the other order makes wrong dates of days up to the 12th, and leaves the rest as text.
    sure = [text for text, reading in readings.items() if reading.day()]
    if sure and all(len(days) == 1 for days in unsure.values()):
        raise UserError(
            f"{source} mixes dates like {sure[0]} and {next(iter(unsure))}, as when a spreadsheet has "
            f"swapped day and month; write them in one way, or if they are right give {ways_out}"
        )
    return orders[0]


def _are_a_day_early(days: Iterable[date]) -> bool:
    """
    Whether these days are eastern midnights written in UTC, where it is still the day before.

    Tokyo's week then seems to run from Sunday to Thursday, and Riyadh's from Saturday to Wednesday.
    """
    weekdays = {day.weekday() for day in days}
    if SUNDAY not in weekdays or FRIDAY in weekdays:
        return False
    return not {THURSDAY, SATURDAY} <= weekdays


def read_days(column: pd.Series, source: str, date_format: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position in an array of days, and that array, with NaT for what is not a date."""
    codes, cells = distinct(column)
    texts = [tidy(cell) for cell in cells]
    if not date_format and all(ISO_DATE.fullmatch(text) for text in texts if text):
        with suppress(ValueError):  # NumPy reads the commonest spelling far faster
            return codes, np.array(texts, "datetime64[D]")
    readings = [read_date(text, date_format) for text in texts]
    order = _find_order(dict(zip(texts, readings, strict=True)), source)
    days = np.array([reading.day(order) for reading in readings], "datetime64[D]")
    midnights = np.array([reading.eastern_midnight for reading in readings]) & ~np.isnat(days)
    if _are_a_day_early(days[midnights].tolist()):
        days[midnights] += np.timedelta64(1, "D")
    return codes, days
