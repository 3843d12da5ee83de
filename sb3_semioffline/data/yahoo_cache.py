"""The cache of Yahoo's prices: one file for each ticker's whole history."""

import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from sb3_semioffline.files import atomic_write

# A file of another version is fetched again, which cannot be done offline. So new arrays are added as optional
# ones, as "currency" and "splits" were, and the version changes only if an old array changes its meaning.
VERSION = 1
DAILY = "1d"
FIELDS = ("open", "high", "low", "close", "adj_close", "volume")


@dataclass(frozen=True)
class History:
    """
    One ticker's prices.

    :param values: A row for each of the ``days``, and a column for each of ``FIELDS``
    :param splits: The ratio of each day's split, and 0 where there was none or it is not known
    :param fetched: The ISO date of the download
    :param currency: Yahoo's code for it; empty if it is not known
    :param gone: Whether Yahoo had no prices for the ticker when it was last asked
    :param timezone: For bars that are shorter than a day, the exchange's. ``days`` are then their starts, in UTC
    """

    days: np.ndarray
    values: np.ndarray
    splits: np.ndarray
    fetched: str
    currency: str = ""
    gone: bool = False
    timezone: str = ""

    @classmethod
    def empty(cls) -> "History":
        return cls(np.empty(0, "datetime64[D]"), np.empty((0, len(FIELDS))), np.empty(0), date.today().isoformat())

    def field(self, name: str) -> np.ndarray:
        return self.values[:, FIELDS.index(name)]

    @property
    def has_prices(self) -> bool:
        return bool((self.field("close") > 0).any())


def cache_path(symbol: str, interval: str = DAILY) -> Path:
    """The file that holds a symbol's history."""
    root = os.environ.get("SB3_SEMIOFFLINE_CACHE") or user_cache_path("sb3_semioffline")
    return Path(root, "yahoo" if interval == DAILY else f"yahoo_{interval}", f"{quote(symbol, safe='')}.npz")


def load_history(symbol: str, interval: str = DAILY) -> History | None:
    """The cached history; None if there is no file, or it is damaged or of another version."""
    try:
        with cache_path(symbol, interval).open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            if file["version"] != VERSION:
                return None
            return History(
                days=file["days"],
                values=file["values"],
                splits=file.get("splits", np.zeros(len(file["days"]))),
                fetched=str(file["fetched"]),
                currency=str(file.get("currency", "")),
                gone=bool(file["gone"]),
                timezone=str(file.get("timezone", "")),
            )
    except (OSError, EOFError, ValueError, KeyError, BadZipFile):
        return None


def save_history(symbol: str, history: History, interval: str = DAILY) -> None:
    """Replace a symbol's file, or leave it as it was."""
    with atomic_write(cache_path(symbol, interval)) as file:
        np.savez(file, allow_pickle=False, version=VERSION, **vars(history))
