"""Dates and times as people and vendors write them. A daily price belongs to the day on its exchange's clock."""

import re
from calendar import FRIDAY, SATURDAY, SUNDAY, THURSDAY
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.cells import distinct, ticker_text, tidy
from sb3_semioffline.data.times import Clock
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
    (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?
    [ ]?(?:(?P<half>[ap])m)?
    [ ]?(?P<zone>(?:[a-z]{1,4})?(?:[-+]\d\d?:?(?:\d\d)?)?)      # Z, EST, +09:00, GMT-5
    (?:[ ]?[\[(]?[a-z_/ ]+[])]?)?                               # [Asia/Tokyo]
    """,
    re.IGNORECASE | re.VERBOSE,
)
UTC = re.compile(r"Z|(UTC|GMT)?([-+]00:?(00)?)|UTC|GMT")
OFFSET = re.compile(r"(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?$")
NAMED_OFFSETS = {"EST": -5, "EDT": -4, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}  # in hours
TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?|\d{1,6}|(19|20)\d{12,15}", re.IGNORECASE)
YEAR_AND_MONTH = re.compile(r"(19|20)\d\d[-/M](0[1-9]|1[0-2])|[A-Za-z]{3,9}[- ](19|20)\d\d")
ISO_TIME = re.compile(r"(19|20)\d\d-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?")
ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d")
NUMERIC_DATE = re.compile(r"(?P<digits>\d{5,19})(?P<fraction>[.,]\d+)?(?:[ T](?P<time>\d{6}))?")
# 20240131, perhaps with a time
COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(?:(\d\d)(?:000)?)?)?")
SHORTEST_DATE = len("1/2/24")

UNIX_EPOCH = datetime(1970, 1, 1)
UNIX_SECONDS = (1e8, 4e9)  # 1973 to 2096: a number in this range is taken for a Unix time
TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
SERIAL_DIGITS = 5  # a spreadsheet's day numbers from 1927 on
YEARS = range(1800, 2201)
YEARS_AHEAD = 20  # a two-digit year any further in the future is of the last century
FIRST_EASTERN_MIDNIGHT = 13  # the hour in UTC at which the day begins in Sydney's summer

# Spellings that only a format can settle, for a hint.
RARE_FORMATS = ("%Y%m", "%y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%Y.%m", "%m/%Y", "%b-%y", "%b %y", "%Y")
SECONDS_A_DAY = 86_400
SAMPLED_ROWS = 1_000_000
ROWS_A_DAY = 1.5  # with more for each asset, a table is of bars that are shorter than a day

FORMATS = {"mdy": "%m/%d/%Y", "dmy": "%d/%m/%Y", "ymd": "%y/%m/%d"}
SURE = "sure"  # in place of an order, for a date that can be read in only one way


@dataclass(frozen=True)
class Reading:
    """
    What one cell can mean.

    :param days: Its date by the order of day, month and year, or by ``SURE``; empty if it is not a date
    :param seconds: Its time of day, if it has one
    :param offset: Its clock's offset from UTC in seconds, if it says
    """

    days: dict[str, date]
    seconds: int | None = None
    offset: int | None = None

    def day(self, order: str = SURE) -> date | None:
        return self.days.get(SURE) or self.days.get(order)


class Stamps(NamedTuple):
    """
    A column of dates. The arrays have an entry for each distinct cell, with NaT for what is not a date.

    :param codes: Each row's position in the arrays
    :param moments: With their times of day; None if no cell has one
    :param offsets: From UTC
    """

    codes: np.ndarray
    days: np.ndarray
    moments: np.ndarray | None = None
    offsets: np.ndarray | None = None

    def clock(self, ticker_codes: np.ndarray | int = 0) -> Clock | None:
        """:param ticker_codes: Each row's asset, in a long table"""
        if self.moments is None or self.offsets is None:
            return None
        codes = self.codes[:SAMPLED_ROWS]
        assets = np.broadcast_to(ticker_codes, self.codes.shape)[:SAMPLED_ROWS].astype(np.int64)

        def n_distinct(values: np.ndarray) -> int:
            return len(pd.unique(pd.factorize(values)[0][codes] * (assets.max(initial=0) + 2) + assets))

        is_intraday = n_distinct(self.moments) > ROWS_A_DAY * n_distinct(self.days)
        return Clock(self.moments, self.offsets, is_intraday)


def _seconds(hour: int, minute: int, second: float = 0) -> int:
    return round(3600 * hour + 60 * minute + second)


def _clock_of(time: re.Match[str]) -> tuple[int, int | None]:
    """The time of day and the offset from UTC, in seconds."""
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"].lower() == "p")
    seconds = _seconds(hour, int(time["minute"]), float((time["second"] or "0").replace(",", ".")))
    if offset := OFFSET.search(time["zone"]):
        size = _seconds(int(offset["hours"]), int(offset["minutes"] or 0))
        return seconds, -size if offset["sign"] == "-" else size
    if UTC.fullmatch(time["zone"].upper()):
        return seconds, 0
    hours = NAMED_OFFSETS.get(time["zone"].upper())
    return seconds, None if hours is None else _seconds(hours, 0)


def _from_digits(number: re.Match[str], serials: bool) -> Reading | None:
    """Read 20240131 with or without a time, a spreadsheet's serial number or a Unix time."""
    digits = number["digits"]
    if compact := COMPACT_DATE.fullmatch(digits + (number["time"] or "")):
        year, month, day, *clock = (int(part) for part in compact.groups() if part)
        try:
            return Reading({SURE: date(year, month, day)}, _seconds(*clock) if clock else None)
        except ValueError:
            return None
    if serials and len(digits) == SERIAL_DIGITS:
        # Spreadsheets show few decimals of a day, so the time is rounded to a minute.
        minutes = round(float((number["fraction"] or ".0").replace(",", ".")) * SECONDS_A_DAY / 60)
        return Reading({SURE: (SPREADSHEET_EPOCH + timedelta(days=int(digits))).date()}, 60 * minutes or None)
    for ticks in TICKS_PER_SECOND:
        seconds = int(digits) // ticks
        if UNIX_SECONDS[0] < seconds < UNIX_SECONDS[1]:
            time = UNIX_EPOCH + timedelta(seconds=seconds)
            return Reading({SURE: time.date()}, seconds % SECONDS_A_DAY, offset=0)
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
    if YEAR_AND_MONTH.fullmatch(text):
        month, year = sorted((word for word in words if word != "m"), key=lambda word: word.isdecimal() and len(word))
        words = [year, month, "1"]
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
    seconds = offset = None
    if time := TIME.search(text):
        without_time = text[: time.start()] + text[time.end() :]
        seconds, offset = _clock_of(time)
    if date_format:
        for spelling in (text, without_time):
            with suppress(ValueError, re.error):
                parsed = datetime.strptime(spelling, date_format)
                own_seconds = _seconds(parsed.hour, parsed.minute, parsed.second) or None
                return Reading({SURE: parsed.date()}, own_seconds if seconds is None else seconds, offset)
    number = NUMERIC_DATE.fullmatch(without_time)
    if number and (reading := _from_digits(number, serials)):
        return reading if seconds is None else Reading(reading.days, seconds, offset)
    reading = Reading(_from_words(without_time), seconds, offset)
    if not date_format:
        return reading
    # A format that does not match exactly, as with other separators, still settles the order.
    order = "".join(re.findall("%([ymd])", date_format.lower()))[:3]
    day = reading.day(order)
    return replace(reading, days={SURE: day} if day else {})


def is_date(text: str, date_format: str | None = None) -> bool:
    """Whether tidy text is a date on the face of it, which a spreadsheet's serial number is not."""
    return len(text) >= SHORTEST_DATE and bool(read_date(text, date_format, serials=False).days)


def format_hint(cells: Sequence[str]) -> str:
    """The end of a message about cells that cannot be read: the format that reads them all, if one does."""
    for date_format in RARE_FORMATS:
        days = [read_date(cell, date_format, serials=False).day() for cell in cells]
        if cells and all(day and day.year in YEARS for day in days) and days in (sorted(days), sorted(days)[::-1]):  # type: ignore[type-var]
            return f"give its format with {option('date_format', date_format)}"
    return "write it like 2024-01-31, or give its format for strptime with --date-format"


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


def _timed(codes: np.ndarray, days: np.ndarray, seconds: np.ndarray, offsets: np.ndarray) -> Stamps:
    """:param seconds: The times of day, and ``offsets`` those from UTC, as NumPy's durations"""
    moments = days + np.where(np.isnat(seconds), np.timedelta64(0, "s"), seconds)
    minutes = seconds.astype("timedelta64[m]").astype(np.int64)
    # In UTC, such a time could be the next day's start on an exchange to the east.
    midnights = (offsets == np.timedelta64(0)) & (minutes >= 60 * FIRST_EASTERN_MIDNIGHT) & (minutes % 30 == 0)
    midnights &= ~np.isnat(days)
    if _are_a_day_early(np.unique(days[midnights]).tolist()):
        days = days + midnights.astype("timedelta64[D]")
    return Stamps(codes, days, moments, offsets)


def _from_moments(codes: np.ndarray, local: pd.DatetimeIndex, offsets: np.ndarray) -> Stamps:
    days = local.to_numpy("datetime64[D]")
    seconds = local.round("s").to_numpy("datetime64[s]") - days
    is_timed = (seconds > np.timedelta64(0)).any() or not np.isnat(offsets).all()
    return _timed(codes, days, seconds, offsets) if is_timed else Stamps(codes, days)


def _from_timestamps(column: pd.Series) -> Stamps:
    codes, distinct_stamps = pd.factorize(column, use_na_sentinel=False)
    stamps = pd.DatetimeIndex(distinct_stamps)
    local = stamps.tz_localize(None)
    offsets = np.full(len(stamps), "NaT", "timedelta64[s]")
    if stamps.tz is not None:
        offsets = (local - stamps.tz_convert(None)).to_numpy("timedelta64[s]")
    return _from_moments(codes, local, offsets)


def _from_iso_times(codes: np.ndarray, texts: list[str]) -> Stamps:
    """Pandas reads this spelling many times faster, which counts with a stamp for every minute."""
    parts = pd.Series(texts).str.extract(r"(.*?)(Z|[-+]\d\d:\d\d)?$")
    zone_codes, zones = pd.factorize(parts[1], use_na_sentinel=False)
    offsets = [read_date(f"2000-01-01 00:00{zone}").offset if isinstance(zone, str) else None for zone in zones]
    local = pd.DatetimeIndex(pd.to_datetime(parts[0], format="ISO8601"))
    return _from_moments(codes, local, np.array(offsets, "timedelta64[s]")[zone_codes])


def _with_times_of_day(stamps: Stamps, times: pd.Series, source: str) -> Stamps:
    """Dates with the times that a second column holds, as 9:30, 093000 or 930."""
    time_codes, cells = distinct(times)
    texts = [ticker_text(cell) for cell in cells]
    n_digits = 4 if all(len(text) <= 4 for text in texts) else 6

    def read_time(text: str) -> Reading:
        if text.isdecimal() and len(text) <= n_digits:
            text = ":".join(re.findall("..", text.zfill(n_digits)))
        return read_date(text if len(text) >= len("20240131000000") and text.isdecimal() else f"2000-01-01 {text}")

    readings = [read_time(text) for text in texts]
    seconds = np.array([reading.seconds for reading in readings], "timedelta64[s]")
    for row in np.flatnonzero(np.isnat(seconds[time_codes]) & ~np.isnat(stamps.days[stamps.codes]))[:1]:
        raise UserError(f"{source}: cannot read {texts[time_codes[row]]!r:.40} as a time of day; correct it")
    offsets = np.array([reading.offset for reading in readings], "timedelta64[s]")
    codes, pairs = pd.factorize(stamps.codes.astype(np.int64) % len(stamps.days) * len(texts) + time_codes % len(texts))
    day_places, time_places = np.divmod(pairs, len(texts))
    return _timed(codes, stamps.days[day_places], seconds[time_places], offsets[time_places])


def read_stamps(column: pd.Series, source: str, date_format: str | None, times: pd.Series | None = None) -> Stamps:
    """:param times: A second column, with the times of day"""
    if times is not None:
        return _with_times_of_day(read_stamps(column, source, date_format), times, source)
    if column.dtype.kind == "M":
        return _from_timestamps(column)
    codes, cells = distinct(column)
    texts = [tidy(cell) for cell in cells]
    with suppress(ValueError):  # NumPy reads the commonest spelling far faster
        if not date_format and all(ISO_DATE.fullmatch(text) for text in texts if text):
            return Stamps(codes, np.array(texts, "datetime64[D]"))
        if not date_format and all(ISO_TIME.fullmatch(text) for text in texts if text):
            return _from_iso_times(codes, texts)

    readings = [read_date(text, date_format) for text in texts]
    order = _find_order(dict(zip(texts, readings, strict=True)), source)
    days = np.array([reading.day(order) for reading in readings], "datetime64[D]")
    if all(reading.seconds is None for reading in readings):
        return Stamps(codes, days)
    seconds = np.array([reading.seconds for reading in readings], "timedelta64[s]")
    return _timed(codes, days, seconds, np.array([reading.offset for reading in readings], "timedelta64[s]"))


def read_days(column: pd.Series, source: str, date_format: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position in an array of days, and that array, with NaT for what is not a date."""
    stamps = read_stamps(column, source, date_format)
    return stamps.codes, stamps.days
