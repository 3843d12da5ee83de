"""Dates as people and vendors write them. A price belongs to the day on its exchange's clock."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.readers.numbers import distinct, tidy
from sb3_semioffline.errors import UserError

MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:n]: i for i, name in enumerate(MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|[年月日년월일]")
TIME = re.compile(
    r"(?:T|,? (?:at )?)(\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?([ap]m)?"
    r" ?((?:[a-z]{1,4})?(?:[-+]\d\d?:?(?:\d\d)?)?)(?: ?[\[(]?[a-z_/ ]+[])]?)?",
    re.IGNORECASE,
)
UTC = re.compile(r"Z|(UTC|GMT)?([-+]00:?(00)?)|UTC|GMT")
ISO = re.compile(r"(19|20)\d\d-\d\d-\d\d").fullmatch
EPOCH, SERIAL_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)
FORMATS = {"mdy": "%m/%d/%Y", "dmy": "%d/%m/%Y", "ymd": "%y/%m/%d"}
SURE = "sure"


def _from_number(text: str, serials: bool) -> tuple[datetime | None, bool]:
    """The time that a number stands for, and whether that is in UTC."""
    digits = text.partition(".")[0]
    if len(digits) in (8, 12, 14) and digits.startswith(("19", "20")):
        return datetime(int(digits[:4]), int(digits[4:6]), int(digits[6:8])), False
    if len(digits) == 5 and serials:
        return SERIAL_EPOCH + timedelta(int(digits)), False
    for per_second in (1, 10**3, 10**6, 10**9):
        if 1e8 < int(digits) / per_second < 4e9:
            return EPOCH + timedelta(seconds=int(digits) // per_second), True
    return None, False


def _from_words(text: str) -> dict[str, date]:
    """The dates that three words can mean, by the order of day, month and year."""
    words = [word for word in re.findall(r"\d+|[^\W\d_]+", text.lower()) if not FILLER.fullmatch(word)]
    if len(words) != 3:
        return {}
    if len(words[0]) == 4 and words[0].isdecimal():
        orders = {SURE: "ymd"}
    elif words[0] in MONTHS or words[1] in MONTHS:
        orders = {SURE: "mdy" if words[0] in MONTHS else "dmy"}
    else:
        orders = {order: order for order in FORMATS}
    readings = {}
    for key, order in orders.items():
        year, month, day = (words[order.index(part)] for part in "ymd")
        with suppress(ValueError, OverflowError):
            if len(year) == 2:
                year = ("20" if 2000 + int(year) <= date.today().year + 20 else "19") + year
            if 1800 <= int(year) <= 2200:
                readings[key] = date(int(year), MONTHS.get(month) or int(month), int(day))
    return readings


def read_date(text: str, date_format: str | None = None, serials: bool = True) -> tuple[dict[str, date], bool]:
    """The text's readings, and whether its time may be the next midnight further east, written in UTC."""
    day, eve = text, False
    if time := TIME.search(text):
        day = text[: time.start()] + text[time.end() :]
        eve = bool(UTC.fullmatch(time[4])) and int(time[1]) >= 13 and time[2] in ("00", "30")
    if date_format:
        for spelling in (text, day):
            with suppress(ValueError, re.error):
                return {SURE: datetime.strptime(spelling, date_format).date()}, eve
    if number := re.fullmatch(r"(\d{5,19}(?:\.\d+)?)(?:[ T]\d{6})?", day):
        with suppress(ValueError):
            stamp, utc = _from_number(number[1], serials)
            if stamp:
                return {SURE: stamp.date()}, eve or (utc and stamp.hour >= 13 and stamp.minute in (0, 30))
    readings = _from_words(day)
    if date_format:  # it settles the order, whatever the separators and the year's length
        order = "".join(re.findall("%([ymd])", date_format.lower()))[:3]
        found = readings.get(SURE) or readings.get(order)
        readings = {SURE: found} if found else {}
    return readings, eve


def is_date(text: str, date_format: str | None = None) -> bool:
    """Whether tidy text is a date on the face of it, which a spreadsheet's serial number is not."""
    return len(text) >= 6 and bool(read_date(text, date_format, serials=False)[0])


def _span(days: Iterable[date]) -> int:
    ordinals = [day.toordinal() for day in days]
    return max(ordinals) - min(ordinals)


def _find_order(readings: dict[str, dict[str, date]], source: str) -> str:
    """The one order of day, month and year that fits all the cells."""
    unsure = {text: days for text, days in readings.items() if days and SURE not in days}
    if not unsure:
        return SURE
    fits = {order: [days[order] for days in unsure.values() if order in days] for order in FORMATS}
    most = max(map(len, fits.values()))
    fits = {order: days for order, days in fits.items() if len(days) == most}
    if "ymd" in fits and len(fits) > 1:  # a day taken for a year scatters the rows over decades
        spans = {order: _span(days) for order, days in fits.items()}
        fits = {order: days for order, days in fits.items() if spans[order] <= min(spans.values()) + 365}
    first, *others = fits
    ways = " or ".join(option("date_format", FORMATS[order]) for order in fits)
    for text, days in unsure.items():
        if any(days.get(order) != days.get(first) for order in others):
            raise UserError(f"{source}: day and month cannot be told apart in dates like {text}; give {ways}")
    # A spreadsheet set to the other order makes wrong dates of days up to the 12th, and leaves the rest.
    sure = [text for text, days in readings.items() if SURE in days]
    if sure and all(len(days) == 1 for days in unsure.values()):
        raise UserError(
            f"{source} mixes dates like {sure[0]} and {next(iter(unsure))}, as when a spreadsheet has "
            f"swapped day and month; write them in one way, or if they are right give {ways}"
        )
    return first


def to_days(column: pd.Series, source: str, date_format: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position in an array of days, and that array, with NaT for what is not a date."""
    codes, cells = distinct(column)
    texts = list(map(tidy, cells))
    if not date_format and all(map(ISO, texts[:-1])):
        with suppress(ValueError):
            return codes, np.array(texts, "datetime64[D]")
    readings, eves = zip(*(read_date(text, date_format) for text in texts), strict=True)
    order = _find_order(dict(zip(texts, readings, strict=True)), source)
    found = [days.get(SURE) or days.get(order) for days in readings]
    # Midnight in Tokyo is the afternoon before in UTC, so its week seems to run from Sunday to Thursday.
    weekdays = {day.isoweekday() for day, eve in zip(found, eves, strict=True) if day and eve}
    shift = 7 in weekdays and not weekdays & {5, 6}
    ordinals = np.array([day.toordinal() if day else 0 for day in found])
    days = (ordinals - EPOCH.toordinal() + shift * np.array(eves)).astype("datetime64[D]")
    days[ordinals == 0] = np.datetime64("NaT")
    return codes, days
