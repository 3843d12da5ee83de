"""The options that settle how prices are read, and how messages spell them."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import available_timezones

import pandas as pd

from sb3_semioffline.data.times import DAY, MINUTE, MONTH, WEEK, describe_length
from sb3_semioffline.errors import UserError, check_choice

# A mapping, or ``key=value`` pairs in a list or in one comma-separated string.
Pairs = Mapping[str, object] | Iterable[str] | str
Returns = Literal["simple", "percent"]


@dataclass(frozen=True)
class Spelling:
    """
    What the user has said about how a table is written. Whatever is left out is worked out from the table.

    :param columns: A column's name, or its number from 1, by role
    :param date_format: As for ``strptime``
    :param decimal: "." or ","
    :param returns: Their unit, if the table holds returns
    :param rows: By column, the text that a row must have there to be read
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None
    returns: Returns | None = None
    rows: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.returns is not None:
            check_choice("returns", self.returns, ("simple", "percent"))


@dataclass(frozen=True)
class Timing:
    """
    What the user has said about the bars.

    :param bars: The length to resample them to
    :param timezone: The clock on which times are given and days end
    :param stamps: Whether a time is that of its bar's ``start`` or ``end``
    """

    bars: pd.Timedelta | None = None
    timezone: str | None = None
    stamps: str = "start"

    def __post_init__(self) -> None:
        check_choice("stamps", self.stamps, ("start", "end"))
        if self.timezone is not None and self.timezone not in available_timezones():
            raise UserError(f"timezone must be a name such as America/New_York or UTC, not {self.timezone!r}")
        if self.bars is None:
            return
        is_part_of_a_day = MINUTE <= self.bars <= DAY and not DAY % self.bars
        if not (is_part_of_a_day or self.bars in (WEEK, 2 * WEEK, 4 * WEEK, MONTH)):
            raise UserError(f"bars must divide a day evenly, or be 1W, 2W, 4W or 1M, not {describe_length(self.bars)}")


def option(name: str, value: str) -> str:
    """An option as a flag and as an env keyword, both ready to paste into a shell."""
    words = value.split(",") if name in ("columns", "rows") else [value]  # these flags take several words
    flag = "--" + name.replace("_", "-")
    return f"{flag} {shlex.join(words)} (or --env-kwargs {name}:{shlex.quote(value)})"


def split_items(given: Iterable[str] | str | None) -> list[str]:
    """The items of a list or of a comma-separated string."""
    if given is None:
        return []
    parts = given if isinstance(given, list | tuple) else [given]
    return [item.strip() for part in parts for item in str(part).split(",")]


def column_choices(columns: Pairs | None, setting: str = "columns", example: str = "close=NAME") -> dict[str, str]:
    """The ``columns`` option as a mapping of roles to column names, or another option of ``key=value`` pairs."""
    if isinstance(columns, Mapping):
        return {str(role): str(name) for role, name in columns.items()}
    choices = {}
    for item in split_items(columns):
        role, _, name = item.partition("=")
        if not role or not name:
            raise UserError(f"cannot read {setting} {columns!r}: write it like {option(setting, example)}")
        choices[role.strip()] = name.strip()
    return choices


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first ``most`` items and a count of the rest, for a message."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most} more" if len(words) > most else shown
