"""Newer or other prices for a run, read as its own were."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_semioffline.data.doubts import Settled
from sb3_semioffline.data.options import listing, option
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.readers.containers import stem
from sb3_semioffline.data.signals import Signals, signal_settings
from sb3_semioffline.data.sources import to_tickers
from sb3_semioffline.data.times import bar_length, describe_length
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.market.lookahead import Feature
from sb3_semioffline.market.side_data import SIDE_SETTINGS, side_paths, with_side_data
from sb3_semioffline.market.spec import LASTING, READING, MarketSpec, PriceSource
from sb3_semioffline.simulation.mandate import Mandate
from sb3_semioffline.zoo.runs import Run, WrongSize

Tickers = Sequence[str] | str | None

# A mandate that fits any assets. Its settings change no weight of a policy.
ANY_ASSETS = {name: value for name, value in Mandate().plain().items() if name != "lot"}


def has_source(run: Run) -> bool:
    """Whether the prices can be read again: they came from a file that is still there, or from Yahoo."""
    data = run.config.env_kwargs["data"]
    return Path(data).exists() if isinstance(data, str) else data is None


def input_paths(runs: Sequence[Run], *others: object) -> list[Path]:
    """Every file that a command on these runs depends on, and so must not write over."""
    paths = [Path(other) for other in others if isinstance(other, str | Path)]
    for run in runs:
        paths += [path for path in run.path.iterdir() if path.is_file() and _is_own_file(run, path)]
        paths += MarketSpec.among(run.config.env, run.config.env_kwargs).paths() + side_paths(run.config.env_kwargs)
    return paths


def option_paths(options: dict[str, Any]) -> list[Path]:
    """The files that a command's options name."""
    return side_paths(options) + MarketSpec("", data=False, signals=options.get("signals")).paths()


def _is_own_file(run: Run, path: Path) -> bool:
    return path.suffix in (".zip", ".npz") or path.name in (run.config_path.name, run.log_path.name, "result.json")


def check_reading(reading: dict[str, Any]) -> None:
    for name in reading:
        check_choice("option", name, (*READING, "features", *SIDE_SETTINGS))


def read_for(run: Run, data: PriceSource | None, reading: dict[str, Any]) -> Prices:
    """
    Prices with the run's features, members and rates: from ``data``, or else from the run's source.

    :param reading: Options of ``load_prices``, the ``features`` functions that the run was trained with, and
        newer ``members`` or ``cash_rate``
    """
    return read_with(run, spec_for(run, data, reading), reading)


def spec_for(run: Run, data: PriceSource | None, reading: dict[str, Any]) -> MarketSpec:
    """The first half of ``read_for``: how the prices are to be read."""
    check_reading(reading)
    own = run.config.env_kwargs
    kept = [*LASTING, "carry"]
    if data is None or (isinstance(data, str | Path) and str(Path(data).expanduser().resolve()) == own["data"]):
        data = own["data"]
        kept += [name for name in (*READING, "tickers", "start") if name != "splits"]
    settings = {name: own[name] for name in kept if name in own}
    # A table that trained without a lag has none, however the rows of a newer copy happen to be dated.
    own_signals = [table | {"lag": table["lag"] or 0} for table in own.get("signals") or []]
    settings["signals"] = own_signals
    if "signals" in reading:
        reading = reading | {"signals": _in_place_of(own_signals, reading["signals"], reading.get("lag"))}
    elif "lag" in reading:
        raise UserError("a run keeps the lags of its signals; to change one, give its table again too")
    if isinstance(data, Prices):  # they have been read, and may hold the signals' columns already
        has_features = data.extras.keys() >= set(own["features"])
        settings |= {"bars": None} | ({"signals": None} if has_features else {})
    features = functions_of(run, reading)
    return MarketSpec.among(run.config.env, settings | reading | {"data": data, "features": features})


def functions_of(run: Run, reading: dict[str, Any]) -> dict[str, Feature | None]:
    """For each of the run's features: the function that the user gives for it, or None for a column."""
    functions = MarketSpec(run.config.env, features=reading.get("features", ())).named_features()
    return {name: functions.get(name) for name in run.config.env_kwargs["features"]}


def read_with(run: Run, spec: MarketSpec, reading: dict[str, Any]) -> Prices:
    """The second half of ``read_for``."""
    own = run.config.env_kwargs
    prices = spec.read(Settled(own["splits"], run.data["tickers"], pd.Timestamp(run.data["dates"][1])))
    prices = replace(prices, extras={name: prices.extras[name] for name in own["features"]})
    _check_bars(run, prices)
    for name in reading.keys() & SIDE_SETTINGS:
        if not run.has_table(name):
            raise UserError(f"{run.path} was not trained with a table of {name}, so there is none to replace")
    return with_side_data(prices, own | reading)


def _in_place_of(own: list[dict[str, Any]], newer: Signals, lag: object) -> list[dict[str, Any]]:
    """Newer tables of signals. Each keeps the settings of the one that it replaces, above all its lag."""
    given = signal_settings(newer, lag)
    if len(given) != len(own):
        raise UserError(f"the run has {len(own)} table(s) of signals; give a newer one for each, in their order")
    own_names, given_names = (
        [stem(one["data"]) for one in tables if isinstance(one["data"], str | Path)] for tables in (own, given)
    )
    if own_names != given_names and sorted(own_names) == sorted(given_names):
        raise UserError(f"give the tables of signals in the run's order: {listing(own_names)}")
    merged = []
    for old, new in zip(own, given, strict=True):
        name = {"name": stem(old["data"])} if isinstance(old["data"], str) else {}
        merged.append(name | old | {setting: value for setting, value in new.items() if value is not None})
    return merged


def _check_bars(run: Run, prices: Prices) -> None:
    own_length = pd.Timedelta(seconds=run.data["bar_seconds"])
    length = bar_length(prices.dates)
    if length != own_length:
        way_out = f"; give {option('bars', describe_length(own_length))}" if length < own_length else ""
        raise UserError(
            f"{run.path} trades bars of {describe_length(own_length)}, and those of {prices.source} are of "
            f"{describe_length(length)}{way_out}"
        )


def read_for_each(runs: Sequence[Run], data: PriceSource | None, reading: dict[str, Any]) -> list[Prices]:
    """Each run's prices. Runs that were made on the same ones share one reading."""
    read: dict[str, Prices] = {}
    for run in runs:
        if run.data["sha256"] not in read:
            read[run.data["sha256"]] = read_for(run, data, reading)
    return [read[run.data["sha256"]] for run in runs]


def stored_or_given(
    runs: Sequence[Run], data: PriceSource | None, rules: dict[str, Any], reading: dict[str, Any]
) -> list[Prices]:
    """Each run's own prices, or ``data``. ``rules`` are changes to the mandate."""
    if data is not None:  # a table that the user replaces need not be there any more
        replaced = {name: rules[name] for name in SIDE_SETTINGS if name in rules and runs[0].has_table(name)}
        return read_for_each(runs, data, reading | replaced)
    # The stored prices hold the features' values, and need no reading.
    if unused := reading.keys() - {"features"}:
        raise UserError(f"{', '.join(sorted(unused))} applies to reading prices, so it needs --data")
    return [run.prices for run in runs]


def has_ticker(prices: Prices, ticker: str) -> bool:
    return ticker_key(ticker) in map(ticker_key, prices.close.columns)


def choose_universe(run: Run, prices: Prices, tickers: Tickers) -> tuple[Prices, list[str]]:
    """The run's own tickers, unless the user names others or ``all``; and notes on that."""
    own = run.data["tickers"]
    if tickers is None:
        return _own_universe(run, prices)
    names = to_tickers(tickers if isinstance(tickers, str) else ",".join(tickers)) or []
    if names != ["all"]:
        prices = prices.select(names)
    if prices.tickers != own and not _shares_weights(run, prices):
        raise UserError(f"this {run.config.algo} run has weights for each of its tickers, so it cannot trade others")
    return prices, [f"The agent trades {len(prices.tickers)} assets of {prices.source}; it knew {len(own)}."]


def _shares_weights(run: Run, prices: Prices) -> bool:
    """Whether the policy treats all assets alike. If so, its weights fit a universe with one more of them."""
    names = [str(number) for number in range(len(run.data["tickers"]) + 1)]
    larger = prices.map(lambda table: table.iloc[-2:, [0] * len(names)].set_axis(names, axis=1))
    try:
        run.model(run.simulator(larger, **ANY_ASSETS))
    except WrongSize:
        return False
    return True


def _own_universe(run: Run, prices: Prices) -> tuple[Prices, list[str]]:
    own = run.data["tickers"]
    first, last = prices.label(0), prices.label(-1)
    # A file cannot hold a ticker that lists after it ends, and need not hold one that died before it begins.
    excused = {ticker for ticker, listed in run.data["late_listings"].items() if listed > last}
    excused |= {ticker for ticker, ended in run.data["early_endings"].items() if ended < first}
    present = set(map(ticker_key, prices.tickers))
    found = [ticker for ticker in own if ticker_key(ticker) in present]
    if missing := [ticker for ticker in own if ticker_key(ticker) not in present and ticker not in excused]:
        raise UserError(
            f"{prices.source} has no prices up to {last} for {listing(missing, 20)}, which "
            "the model needs; add them, or trade the file's own assets with --tickers all. If one was renamed, update "
            "the run with prices that overlap its own by two months"
        )
    notes = []
    if n_others := len(prices.tickers) - len(found):
        notes.append(
            f"{n_others} tickers of {prices.source} are not the run's and are left out; --tickers all trades them."
        )
    prices = prices.select(found).map(lambda table: table.reindex(columns=own))

    stored = run.intact_prices
    if (
        prices.index is None
        and stored is not None
        and stored.index is not None
        and prices.dates.isin(stored.dates).all()
    ):
        prices = replace(prices, index=stored.index.reindex(prices.dates))  # so that gaps are filled as in training
    return prices, notes
