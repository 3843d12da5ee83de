"""The options that settle how prices are read, and how messages spell them."""

from collections.abc import Iterable, Mapping
from typing import Any

from sb3_semioffline.errors import UserError

# A mapping, or ``key=value`` pairs in a list or in one comma-separated string.
Pairs = Mapping[str, Any] | Iterable[str] | str


def option(name: str, value: str) -> str:
    """An option in both the spellings that users have."""
    words = value.replace(",", " ") if "=" in value else value
    return f"--{name.replace('_', '-')} {words} (or --env-kwargs {name}:{value})"


def as_mapping(name: str, pairs: Pairs | None, example: str) -> dict[str, str]:
    if isinstance(pairs, Mapping):
        return {str(key): str(value) for key, value in pairs.items()}
    items = pairs if isinstance(pairs, list | tuple) else [] if pairs is None else [pairs]
    split = [pair.partition("=") for item in items for pair in str(item).split(",")]
    if not all(key and value for key, _, value in split):
        raise UserError(f"cannot read {name} {pairs!r}: write it like {option(name, example)}")
    return {key.strip(): value.strip() for key, _, value in split}


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise UserError(f"decimal must be '.' or ',', not {decimal!r}")


def listing(items: Iterable[Any], most: int = 12) -> str:
    """The first few items, for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
