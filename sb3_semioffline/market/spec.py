"""From an env's data settings to its prices and spans."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import pandas as pd
from pydantic import InstanceOf

from sb3_semioffline.data.doubts import Settled
from sb3_semioffline.data.options import Returns
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.signals import Signals, recorded_signals, signal_settings
from sb3_semioffline.data.sources import load_prices, source_paths
from sb3_semioffline.data.times import first_moment, last_moment
from sb3_semioffline.data.universes import UNIVERSES
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.market.indicators import INDICATORS, PAPER_INDICATORS
from sb3_semioffline.market.lookahead import Feature, causal_feature
from sb3_semioffline.market.spans import Date, Spans, first_day, split
from sb3_semioffline.settings import Share, checked

PriceSource: TypeAlias = str | Path | pd.DataFrame | Prices

DATES = ("start", "end", "train_start", "validation_start", "test_start")
READING = (
    "columns",
    "date_format",
    "decimal",
    "splits",
    "refresh",
    "returns",
    "rows",
    "bars",
    "timezone",
    "stamps",
    "signals",
    "lag",
)
# These hold for any prices that a run is given. The other reading options describe its own file.
LASTING = ("bars", "timezone", "signals")


@dataclass(frozen=True, eq=False)
class MarketSpec:
    """
    Which prices an env trades, what it sees of them, and how their days are divided.

    :param universe: The env id, which says what ``data=None`` means
    :param data: A file, a folder, a DataFrame or ``Prices``. A run that was given a table stores True here
    :param tickers: The tickers to take from ``data``, or to fetch without it
    :param start: The first day to read; ``end`` is the last
    :param train_start: The first day to train on; earlier days only warm up the indicators
    :param validation_start: The first day of the validation span, or ``"none"``
    :param test_start: The first day of the test span, or ``"none"``
    :param coverage: Keep only assets with a price on over this share of the days before the test
    :param indicators: True for all built-in indicators, False for none, ``"paper"``, or a list of names
    :param features: Names of extra columns and functions of ``Prices``, or a mapping of names to functions
    :param clip_features: Whether a feature's outliers are cut off at 5 deviations, and not bent towards them
    :param columns: With all the settings that follow: see ``load_prices``
    """

    universe: str
    data: PriceSource | bool | None = None
    tickers: Sequence[str] | None = None
    start: Date | None = None
    end: Date | None = None
    train_start: Date | None = None
    validation_start: Date | None = None
    test_start: Date | None = None
    coverage: float | None = None
    indicators: bool | str | Sequence[str] = True
    features: Sequence[str | Feature] | Mapping[str, Feature | None] = ()
    clip_features: bool = False
    columns: Mapping[str, str] | None = None
    date_format: str | None = None
    decimal: str | None = None
    splits: str | Mapping[str, str] | None = None
    refresh: bool = False
    returns: Returns | None = None
    rows: Mapping[str, str] | None = None
    bars: str | None = None
    timezone: str | None = None
    stamps: str = "start"
    signals: Signals | None = None
    lag: str | int | None = None
    carry: bool = True

    def __post_init__(self) -> None:
        for name in ("clip_features", "carry"):
            check_choice(name, getattr(self, name), (True, False))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def among(cls, universe: str, settings: Mapping[str, Any]) -> Self:
        """The spec that an env's settings hold, among those about other things."""
        own = {name: settings[name] for name in cls.names() if name in settings}
        return cls(own.pop("universe", universe), **own)

    def plain(self) -> dict[str, Any]:
        """The settings as a config file can hold them: ``data`` is True for a table, and functions are names."""
        plain = {name: getattr(self, name) for name in self.names() if name != "universe"}
        if isinstance(self.data, str | Path):
            plain["data"] = str(Path(self.data).expanduser().resolve())
        elif self.data is not None:
            plain["data"] = True
        for name in DATES:
            plain[name] = None if plain[name] is None else str(plain[name])
        plain["tickers"] = self.ticker_names()
        plain["indicators"] = list(self.indicator_names())
        plain["features"] = list(self.named_features())
        plain["refresh"] = False
        plain["signals"] = recorded_signals(self.signals, self.lag)
        plain["lag"] = None  # each signal now has its own
        return plain

    def paths(self) -> list[Path]:
        """The files and folders that the prices are read from."""
        tables = [entry["data"] for entry in signal_settings(self.signals)]
        signals = [Path(table) for table in tables if isinstance(table, str | Path)]
        return signals if isinstance(self.data, bool) else source_paths(self.data, self.universe) + signals

    def ticker_names(self) -> list[str] | None:
        return None if self.tickers is None else [str(ticker) for ticker in as_list(self.tickers)]

    def indicator_names(self) -> tuple[str, ...]:
        if isinstance(self.indicators, bool):
            return tuple(INDICATORS) if self.indicators else ()
        return tuple(PAPER_INDICATORS if self.indicators == "paper" else as_list(self.indicators))

    def named_features(self) -> dict[str, Feature | None]:
        """Each feature's function by name, and None for a column."""
        if isinstance(self.features, Mapping):
            return dict(self.features)
        named: dict[str, Feature | None] = {}
        for feature in as_list(self.features):
            name = getattr(feature, "__name__", str(feature))
            if name in named:
                raise UserError(f"two features are named {name}; pass them as a mapping of names to functions")
            named[name] = feature if callable(feature) else None
        return named

    def read(self, settled: Settled | None = None) -> Prices:
        """
        The prices, with the features as their only extra columns.

        :param settled: See ``load_prices``
        """
        if isinstance(self.data, bool):
            raise UserError("this run was trained on a table in memory; give its prices with --data")
        named = self.named_features()
        prices = load_prices(
            self.data,
            self.universe,
            tickers=self.ticker_names(),
            start=first_moment("start", self.start) if self.start else None,
            end=last_moment("end", self.end) if self.end else None,
            features=[name for name, feature in named.items() if feature is None],
            carry=self.carry,
            settled=settled,
            **{name: getattr(self, name) for name in READING},
        )
        extras = {}
        for name, feature in (named | {name: None for name in prices.signals if name not in named}).items():
            if feature is not None:
                extras[name] = causal_feature(name, feature, prices)
            elif name in prices.extras:
                extras[name] = prices.extras[name]
            else:
                raise UserError(
                    f"{prices.source} has no column for the feature {name!r} (its extra columns: "
                    f"{', '.join(prices.extras) or 'none'}); give a table of it in signals, or from Python a function"
                )
        return replace(prices, extras=extras)

    def prepare(self) -> tuple[Prices, Spans]:
        """The prices of the assets that pass the coverage filter, and their spans."""
        spec = self.with_universe_defaults()
        prices = spec.read()
        spans = split(prices, spec.train_start, spec.validation_start, spec.test_start)
        if spec.coverage:
            start = 0 if spec.train_start is None else first_day(prices, "train_start", spec.train_start)
            prices = _keep_covered(prices, slice(start, spans.test.start), spec.coverage)
        return prices, spans

    def with_universe_defaults(self) -> Self:
        """For one of the papers' markets, the paper's dates and coverage wherever this spec is silent."""
        universe = UNIVERSES.get(self.universe)
        if universe is None:
            return self
        defaults: dict[str, Any] = {"train_start": universe.start, "coverage": universe.coverage}
        if self.test_start is None:
            defaults |= {"test_start": universe.test_start, "end": universe.end}
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})


def already_read(prices: Prices) -> dict[str, Any]:
    """The env settings that take prices from ``MarketSpec.read`` as they are."""
    return {"data": prices, "features": list(prices.extras), "bars": None, "signals": None, "lag": None}


@checked
def _keep_covered(prices: InstanceOf[Prices], days: slice, coverage: Share) -> Prices:
    covered = prices.close.iloc[days].notna().mean() > coverage
    if not covered.any():
        raise UserError(f"no ticker of {prices.source} has prices on over {coverage:.0%} of days")
    if covered.all():
        return prices
    left_out = ", ".join(covered.index[~covered])
    note = f"Left out, with prices on at most {coverage:.0%} of the days before the test: {left_out}"
    return prices.select(list(covered.index[covered])).noting(note)


def as_list(values: object) -> list[Any]:
    """A list, also from one value or from names separated by commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    return list(values) if isinstance(values, Iterable) else [values]
