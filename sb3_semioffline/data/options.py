"""The options that settle how prices are read, and how messages spell them."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sb3_semioffline.errors import UserError

# A mapping, or ``key=value`` pairs in a list or in one comma-separated string.
Pairs = Mapping[str, object] | Iterable[str] | str


@dataclass(frozen=True)
class Spelling:
    """
    What the user has said about how a table is written. Whatever is left out is worked out from the table.

    :param columns: A column's name, or its number from 1, by role
    :param date_format: As for ``strptime``
    :param decimal: "." or ","
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"decimal must be '.' or ',', not {self.decimal!r}")


def option(name: str, value: str) -> str:
    """An option as a flag and as an env keyword, both ready to paste into a shell."""
    words = value.split(",") if name == "columns" else [value]  # only --columns takes several words
    flag = "--" + name.replace("_", "-")
    return f"{flag} {shlex.join(words)} (or --env-kwargs {name}:{shlex.quote(value)})"


def split_items(given: Iterable[str] | str | None) -> list[str]:
    """The items of a list or of a comma-separated string."""
    if given is None:
        return []
    parts = given if isinstance(given, list | tuple) else [given]
    return [item.strip() for part in parts for item in str(part).split(",")]


def column_choices(columns: Pairs | None) -> dict[str, str]:
    """The ``columns`` option as a mapping of roles to column names."""
    if isinstance(columns, Mapping):
        return {str(role): str(name) for role, name in columns.items()}
    choices = {}
    for item in split_items(columns):
        role, _, name = item.partition("=")
        if not role or not name:
            raise UserError(f"cannot read columns {columns!r}: write it like {option('columns', 'close=NAME')}")
        choices[role.strip()] = name.strip()
    return choices


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first ``most`` items and a count of the rest, for a message."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most} more" if len(words) > most else shown
