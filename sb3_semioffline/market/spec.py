"""From an env's data settings to its prices and spans."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.data.universes import UNIVERSES
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.market.indicators import INDICATORS, PAPER_INDICATORS
from sb3_semioffline.market.lookahead import Feature, causal_feature
from sb3_semioffline.market.spans import Spans, first_day, parse_date, split

DATES = ("start", "end", "train_start", "validation_start", "test_start")
READING = ("columns", "date_format", "decimal", "splits", "refresh")


@dataclass(frozen=True, eq=False)
class MarketSpec:
    """
    Which prices an env trades, what it sees of them, and how their days are divided.

    :param universe: The env id, which says what ``data=None`` means
    :param data: A file, a folder, a DataFrame or ``Prices``
    :param tickers: The tickers to take from ``data``, or to fetch without it
    :param start: The first day to read; ``end`` is the last
    :param train_start: The first day to train on; earlier days only warm up the indicators
    :param validation_start: The first day of the validation span
    :param test_start: The first day of the test span, or ``"none"``
    :param coverage: Keep only assets with a price on over this share of the days before the test
    :param indicators: True for all built-in indicators, False for none, ``"paper"``, or a list of names
    :param features: Names of extra columns and functions of ``Prices``, or a mapping of names to functions
    :param columns: With ``date_format``, ``decimal``, ``splits`` and ``refresh``: see ``load_prices``
    """

    universe: str
    data: Any = None
    tickers: Sequence[str] | None = None
    start: Any = None
    end: Any = None
    train_start: Any = None
    validation_start: Any = None
    test_start: Any = None
    coverage: float | None = None
    indicators: bool | str | Sequence[str] = True
    features: Sequence[str | Feature] | Mapping[str, Feature] = ()
    columns: Mapping[str, str] | None = None
    date_format: str | None = None
    decimal: str | None = None
    splits: Any = None
    refresh: bool = False

    def plain(self) -> dict[str, Any]:
        """The settings as a config file can hold them: ``data`` is True for a table, and functions are names."""
        named = isinstance(self.data, str | Path)
        dates = {name: str(date) for name in DATES if (date := getattr(self, name)) is not None}
        return {name: value for name, value in vars(self).items() if name != "universe"} | {
            "data": str(Path(self.data).expanduser().resolve()) if named else self.data is not None or None,
            "tickers": self.ticker_names(),
            "indicators": list(indicator_names(self.indicators)),
            "features": list(self.named_features()),
            "refresh": False,
            **dates,
        }

    def ticker_names(self) -> list[str] | None:
        return None if self.tickers is None else [str(ticker) for ticker in as_list(self.tickers)]

    def named_features(self) -> dict[str, Feature | None]:
        """Each feature's function by name, and None for a column."""
        if isinstance(self.features, Mapping):
            return dict(self.features)
        given = as_list(self.features)
        named = {getattr(f, "__name__", str(f)): f if callable(f) else None for f in given}
        if len(named) < len(given):
            raise UserError("two features have the same name; pass them as a mapping of names to functions")
        return named

    def read(self) -> Prices:
        """The prices, with the features as their only extra columns."""
        if self.data is True:
            raise UserError("this run was trained on a table in memory; give its prices with --data")
        reading = {name: getattr(self, name) for name in READING}
        start, end = (
            self.start and parse_date("start", self.start),
            self.end and parse_date("end", self.end),
        )
        tickers = self.ticker_names()
        prices = load_prices(self.data, self.universe, tickers=tickers, start=start, end=end, **reading)
        extras = {}
        for name, feature in self.named_features().items():
            if feature is not None:
                extras[name] = causal_feature(name, feature, prices)
            elif name in prices.extras:
                extras[name] = prices.extras[name]
            else:
                raise UserError(
                    f"{prices.source} has no column for the feature {name!r} (its extra columns: "
                    f"{', '.join(prices.extras) or 'none'}); from Python, pass a function in `features`"
                )
        return replace(prices, extras=extras)

    def prepare(self) -> tuple[Prices, Spans]:
        """The prices of the assets that pass the coverage filter, and their spans."""
        spec = self.with_universe_defaults()
        prices = spec.read()
        spans = split(prices, spec.train_start, spec.validation_start, spec.test_start)
        if spec.coverage:
            check_range("coverage", spec.coverage, 0, 1)
            start = 0 if spec.train_start is None else first_day(prices, "train_start", spec.train_start)
            covered = prices.close.iloc[start : spans.test.start].notna().mean() > spec.coverage
            if not covered.any():
                raise UserError(f"no ticker of {prices.source} has prices on over {spec.coverage:.0%} of days")
            if not covered.all():
                note = f"left out, with prices on at most {spec.coverage:.0%} of the days before the test: "
                notes = (*prices.notes, note + ", ".join(covered.index[~covered]))
                prices = replace(prices.select(list(covered.index[covered])), notes=notes)
        return prices, spans

    def with_universe_defaults(self) -> "MarketSpec":
        if (universe := UNIVERSES.get(self.universe)) is None:
            return self
        defaults: dict[str, Any] = {"train_start": universe.start, "coverage": universe.coverage}
        if self.test_start is None:
            defaults |= {"test_start": universe.test_start, "end": universe.end}
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})


def as_list(values: Any) -> list:
    """A list, also from one value or from names separated by commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    return list(values) if isinstance(values, Iterable) else [values]


def indicator_names(setting: bool | str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(setting, bool):
        return tuple(INDICATORS) if setting else ()
    return tuple(PAPER_INDICATORS if setting == "paper" else as_list(setting))
