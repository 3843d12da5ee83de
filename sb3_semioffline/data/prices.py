"""Clean prices: what every source yields and every market is built from."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.times import has_times, labels, stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write

FIELDS = ("close", "raw_close", "open", "high", "low", "volume")
SERIES = ("index", "cash_rate")
# Digits, perhaps with an exchange's suffix. Whatever once held them as a number drops the zeros, or adds ".0".
NUMERIC_CODE = re.compile(r"0*(?P<code>\d+)(?:\.0|(?P<exchange>\.[a-z]+))?")


def ticker_key(ticker: str) -> str:
    """What all spellings of one ticker share: aapl is AAPL, BP. is BP, and 5930 is 005930."""
    key = ticker.casefold().rstrip(".")
    numeric = NUMERIC_CODE.fullmatch(key)
    return numeric["code"] + (numeric["exchange"] or "") if numeric else key


def name_cells(table: pd.DataFrame, where: np.ndarray) -> list[str]:
    """The cells of a table of days x tickers at which ``where`` is true, as "AAPL on 2020-12-31"."""
    return [f"{table.columns[asset]} on {stamp(table.index[day])}" for day, asset in np.argwhere(where)]


@dataclass(frozen=True, eq=False)
class Prices:
    """
    Float64 tables with the same sorted dates as rows and tickers as columns; NaN where nothing is known.

    :param close: Adjusted closes. They are positive, but for an asset's last, where 0 is a total loss
    :param raw_close: Closes as the source gave them, at which lots and orders are counted
    :param open: Adjusted like ``close``, as are ``high`` and ``low``; None where the source has none
    :param volume: Shares traded
    :param extras: The source's other numeric columns by name, which can serve as features
    :param index: The market index's closes on the same dates
    :param source: The file or service, as messages name it
    :param notes: What was adjusted or left out, and why
    :param members: 1 where a mandate lets the asset be held; None if it always does
    :param cash_rate: A mandate's rate a year, as it was known at each close
    :param signals: The extras that were joined from tables of their own
    """

    close: pd.DataFrame
    raw_close: pd.DataFrame
    open: pd.DataFrame | None = None
    high: pd.DataFrame | None = None
    low: pd.DataFrame | None = None
    volume: pd.DataFrame | None = None
    extras: dict[str, pd.DataFrame] = field(default_factory=dict)
    index: pd.Series | None = None
    source: str = "the prices"
    notes: tuple[str, ...] = ()
    members: pd.DataFrame | None = None
    cash_rate: pd.Series | None = None
    signals: tuple[str, ...] = ()

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.close.index

    @property
    def tickers(self) -> list[str]:
        return self.close.columns.tolist()

    @cached_property
    def is_intraday(self) -> bool:
        return has_times(self.dates)

    def label(self, day: int) -> str:
        """A row's stamp as files hold it."""
        return labels(self.dates[[day]], self.is_intraday)[0]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The fields that are present, by name."""
        tables = {name: getattr(self, name) for name in FIELDS}
        return {name: table for name, table in tables.items() if table is not None}

    def map(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> "Prices":
        """Apply ``change`` to every table."""
        tables = {name: change(table) for name, table in self.tables().items()}
        extras = {name: change(table) for name, table in self.extras.items()}
        series = {name: values.reindex(tables["close"].index) for name, values in self._series().items()}
        members = None if self.members is None else change(self.members)
        return replace(self, **tables, **series, extras=extras, members=members)

    def _series(self) -> dict[str, pd.Series]:
        return {name: getattr(self, name) for name in SERIES if getattr(self, name) is not None}

    def without_empty(self) -> "Prices":
        """Without the days and the tickers that have no price at all."""
        priced = ~np.isnan(self.close.to_numpy())
        days = priced.any(axis=1)
        assets = priced.any(axis=0)
        if days.all() and assets.all():
            return self
        return self.map(lambda table: table.loc[days, assets])

    def noting(self, *notes: str) -> "Prices":
        """The same prices with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def between(self, start: pd.Timestamp | str | None, end: pd.Timestamp | str | None) -> "Prices":
        """The days from ``start`` to ``end``, both included."""
        return self.map(lambda table: table.loc[start:end])

    def select(self, tickers: Sequence[str]) -> "Prices":
        """These tickers, in this order and spelling."""
        own = {ticker_key(ticker): ticker for ticker in self.tickers}
        missing = [ticker for ticker in tickers if ticker_key(ticker) not in own]
        if missing:
            raise UserError(
                f"{self.source} has no prices for {listing(missing, 20)} "
                f"from {stamp(self.dates[0])} to {stamp(self.dates[-1])}"
            )
        columns = [own[ticker_key(ticker)] for ticker in tickers]
        return self.map(lambda table: table[columns].set_axis(list(tickers), axis=1))

    def _arrays(self) -> dict[str, np.ndarray]:
        """Every number, under the names that it is saved by."""
        tables = self.tables() | {f"extra{i}": table for i, table in enumerate(self.extras.values())}
        tables |= self._series()
        if self.members is not None:
            tables["members"] = self.members
        arrays = {name: np.ascontiguousarray(table, dtype=np.float64) for name, table in tables.items()}
        if self.is_intraday:
            return arrays | {"seconds": self.dates.to_numpy("datetime64[s]").astype(np.int64)}
        return arrays | {"dates": self.dates.to_numpy("datetime64[D]").astype(np.int64)}

    def digest(self) -> str:
        """A SHA-256 of the dates, tickers, field names and values, whatever layout they came in."""
        arrays = self._arrays()
        names = {"tickers": self.tickers, "extras": list(self.extras), "arrays": list(arrays)}
        digest = hashlib.sha256(json.dumps(names).encode())
        for array in arrays.values():
            # NaN has many bit patterns and zero has two, so each is hashed in one form.
            canonical = array + 0.0
            canonical[np.isnan(canonical)] = np.nan
            digest.update(canonical.data)
        return digest.hexdigest()

    def format_1_digest(self) -> str:
        """The hash that runs of format 1 store. It takes NaN for 0, so it serves only to verify those runs."""
        digest = hashlib.sha256(json.dumps(self.tickers).encode())
        for array in self._arrays().values():
            digest.update(np.nan_to_num(array).data)
        return digest.hexdigest()

    def save(self, path: str | Path) -> None:
        """Write plain arrays, which load without unpickling."""
        names = {"tickers": self.tickers, "extras": list(self.extras)}
        about = json.dumps(names | {"source": self.source, "notes": self.notes})
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, about=about, **self._arrays())

    @classmethod
    def load(cls, path: str | Path) -> "Prices":
        """Read what :meth:`save` wrote."""
        with np.load(path, allow_pickle=False) as arrays:
            about = json.loads(arrays["about"].item())
            key, unit = ("seconds", "s") if "seconds" in arrays else ("dates", "D")
            dates = pd.DatetimeIndex(arrays[key].astype(f"datetime64[{unit}]"), name="date")

            def table(name: str) -> pd.DataFrame:
                return pd.DataFrame(arrays[name], dates, about["tickers"], copy=False)

            return cls(
                **{name: table(name) for name in (*FIELDS, "members") if name in arrays},
                **{name: pd.Series(arrays[name], dates) for name in SERIES if name in arrays},
                extras={name: table(f"extra{i}") for i, name in enumerate(about["extras"])},
                source=about["source"],
                notes=tuple(about["notes"]),
            )
