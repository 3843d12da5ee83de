"""Orders from stored runs, or from a model in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_semioffline.common.agents import make_agent
from sb3_semioffline.common.env_access import AnyEnv, one_market_env
from sb3_semioffline.common.seen import last_seen
from sb3_semioffline.data.doubts import Settled
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.readers.holdings import read_holdings
from sb3_semioffline.data.returns import COMPOUNDED
from sb3_semioffline.data.times import (
    DAY,
    SECOND,
    bar_ends,
    bar_length,
    first_moment,
    last_moment,
    latest,
    names_a_time,
    stamp,
)
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.diagnosis import STALE
from sb3_semioffline.evaluation.orders import Opening, Orders, make_orders
from sb3_semioffline.market.calendar import Calendar
from sb3_semioffline.market.listings import last_priced_days
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.side_data import SIDE_SETTINGS, as_stored, side_paths, with_side_data
from sb3_semioffline.market.spans import Date, days_known_by
from sb3_semioffline.market.spec import LASTING, MarketSpec, PriceSource
from sb3_semioffline.simulation.simulator import Simulator, Strategy
from sb3_semioffline.simulation.trading_simulator import TradingSimulator
from sb3_semioffline.zoo.inference.ensemble import Ensemble, Runs, open_runs
from sb3_semioffline.zoo.inference.history import with_earlier_days
from sb3_semioffline.zoo.inference.run_prices import (
    Tickers,
    check_reading,
    choose_universe,
    functions_of,
    has_source,
    input_paths,
    option_paths,
    read_for_each,
)
from sb3_semioffline.zoo.runs import Run

Holdings: TypeAlias = str | Path | pd.DataFrame | Mapping[str, float]

# A trading agent observes its wealth against its starting cash, and never saw it differ by more than about this factor.
FAMILIAR_WEALTH = 4


@dataclass(frozen=True)
class Desk:
    """
    The agents, set up on the prices up to the day of the decision.

    :param all_prices: With any later days. They tell an asset that is suspended from one that is delisted
    :param renamed: The present names of tickers that have changed
    """

    simulator: Simulator
    members: Sequence[Strategy]
    all_prices: Prices
    opening: Opening
    notes: list[str]
    inputs: list[Path]
    renamed: Mapping[str, str] = field(default_factory=dict)


def orders_for(
    runs: Runs | BaseAlgorithm,
    holdings: Holdings,
    *,
    data: PriceSource | None = None,
    tickers: Tickers = None,
    as_of: Date | None = None,
    cash: float | None = None,
    now: bool = False,
    env: AnyEnv | None = None,
    **reading: Any,
) -> Orders:
    """
    The orders that a run, an ensemble of runs or a model would place. Nothing is placed.

    :param runs: A run or its folder, a list of them, or an SB3 model
    :param holdings: A file, a DataFrame or a mapping of tickers to shares. A broker's export will do
    :param data: The latest prices. For a run, by default its own if they reach ``as_of``, else its source again.
        For a model, by default those of its env
    :param tickers: For a run: other tickers of ``data`` to trade, or ``"all"``
    :param as_of: The day at whose close to decide; by default the latest. With a time, it is the last bar that
        has ended by then
    :param cash: The account's cash, where the holdings have no entry ``cash``
    :param now: Decide at this close even if the mandate's schedule has no decision due
    :param env: For a model: the env whose settings and wrappers it acts in; by default its own
    :param reading: How to read ``data``; ``features`` gives the functions that a run was trained with, and
        ``members`` and ``cash_rate`` newer tables
    """
    check_reading(reading)
    if isinstance(runs, BaseAlgorithm):
        if tickers is not None:
            raise UserError("a model trades the tickers of its env; pass an env with the ones that you want")
        desk = _desk_of_model(runs, env or runs.get_env(), data, as_of, reading)
    elif isinstance(runs, pd.DataFrame) or callable(runs):
        raise UserError("orders_for takes a run or an SB3 model; weights and functions can only be backtested")
    elif env is not None:
        raise UserError("a run makes its own env, so leave out env")
    else:
        desk = _desk_of_runs(runs, data, tickers, as_of, reading)

    simulator = desk.simulator
    prices = simulator.market.prices
    notes = [*prices.notes, *desk.notes, *_check_freshness(prices, as_of)]
    notes += [f"The feature {name!r} looks ahead: {trace}." for name, trace in leaking_features(prices).items()]
    if COMPOUNDED in prices.notes:
        raise UserError(f"{prices.source} holds returns, and orders are counted at prices; give those with --data")
    former = {was: now for was, now in desk.renamed.items() if was not in prices.tickers}
    held = read_holdings(
        holdings, [*prices.tickers, *former], reading.get("decimal"), simulator.mandate.on_margin, cash
    )
    notes += held.notes
    for was in former.keys() & held.shares.keys():
        held.shares[former[was]] = held.shares.get(former[was], 0.0) + held.shares.pop(was)
        notes.append(f"Counted {was} as {former[was]}, its present name.")
    delisted = _delisted(prices, desk.all_prices, simulator.market.calendar)
    orders = make_orders(simulator, desk.members, held.shares, held.cash, desk.opening, delisted, now)

    start = simulator.mandate.cash
    if isinstance(simulator, TradingSimulator) and not 1 / FAMILIAR_WEALTH < orders.wealth / start < FAMILIAR_WEALTH:
        notes.append(f"This agent sees wealth against a start of {start:,.0f}; train with cash set to yours.")
    orders.notes = notes + orders.notes
    orders.inputs = desk.inputs + input_paths([], data, holdings) + option_paths(reading)
    return orders


def _desk_of_runs(
    runs: Runs, data: PriceSource | None, tickers: Tickers, as_of: Date | None, reading: dict[str, Any]
) -> Desk:
    opened = open_runs(runs)
    prices = prices_for(opened, data, tickers, as_of, reading)
    warm_up = max(run.warm_up for run in opened)
    ensemble = Ensemble.assemble(opened, [up_to(as_of, own, warm_up) for own in prices], tickers)
    members = list(ensemble.agents.values())
    return Desk(
        ensemble.simulator,
        members,
        prices[0],
        ensemble.opening(),
        ensemble.notes,
        input_paths(opened),
        ensemble.renamed,
    )


def prices_for(
    runs: list[Run], data: PriceSource | None, tickers: Tickers, as_of: Date | None, reading: dict[str, Any]
) -> list[Prices]:
    """Each run's latest prices. Without ``data``, they are its own if those reach ``as_of``, else its source's."""
    check_reading(reading)
    asks_for_newer = data is not None or any(name in reading for name in ("refresh", "signals", *SIDE_SETTINGS))
    own_prices_reach = as_of is not None and _reaches(runs[0], as_of)
    if not asks_for_newer and (own_prices_reach or not has_source(runs[0])):
        return [run.prices for run in runs]
    read = read_for_each(runs, data, reading)
    if tickers:
        return read
    return [_with_stored_history(run, prices, reading) for run, prices in zip(runs, read, strict=True)]


def _with_stored_history(run: Run, prices: Prices, reading: dict[str, Any]) -> Prices:
    """Prices that go on from the run's own get its earlier days, so that the indicators are those of its backtest."""
    stored = run.intact_prices
    if stored is None or prices.dates[0] > stored.dates[-1] or prices.dates[-1] < stored.dates[-1]:
        return prices
    if prices.dates[0] <= stored.dates[0] and not prices.extras:
        return prices
    own, notes = choose_universe(run, prices, None)
    try:
        return with_earlier_days(stored, own, functions_of(run, reading)).noting(*notes)
    except UserError as error:  # they may be long enough by themselves
        return prices.noting(f"The run's earlier days are not used: {error}")


def _reaches(run: Run, as_of: Date) -> bool:
    """Whether no bar after the run's own last one can have ended by then."""
    last = run.data["dates"][1]
    if names_a_time(last):
        last_end = first_moment("a date", last) + run.data["bar_seconds"] * SECOND
        return last_moment("--as-of", as_of) <= last_end
    return first_moment("--as-of", as_of) <= last_moment("a date", last)


def _desk_of_model(
    model: BaseAlgorithm,
    env: AnyEnv | None,
    data: PriceSource | None,
    as_of: Date | None,
    reading: dict[str, Any],
) -> Desk:
    if env is None:
        raise UserError("a loaded model has no env; pass the one that it trades in as env")
    market_env = one_market_env(env, "orders_for")
    spec = market_env.market_spec
    prices = market_env.market.prices
    env_settings = market_env.settings()
    if data is not None or reading:
        source = spec.data if data is None else data
        settled = Settled(spec.splits, prices.tickers, prices.dates[-1])
        kept = (*LASTING, "lag", "carry", "features", "tickers")
        settings = {name: getattr(spec, name) for name in kept} | {"data": source} | reading
        read = with_side_data(MarketSpec.among(spec.universe, settings).read(settled), env_settings | reading)
        prices = read.select(prices.tickers)
    warm_up = min(market_env.market.calendar.history, market_env.spans.train.start)
    known = up_to(as_of, prices, warm_up)
    simulator = market_env.make_simulator(known, as_stored(env_settings))
    agent = make_agent(model, env, len(known.dates) - 1, simulator=simulator)

    last_before_test = market_env.market.prices.label(market_env.spans.test.start - 1)
    opening = Opening.after(known, str(latest(last_seen(model), last_before_test)), warm_up)
    return Desk(simulator, [agent], prices, opening, [], spec.paths() + side_paths(env_settings))


def up_to(as_of: Date | None, prices: Prices, warm_up: int) -> Prices:
    n_known = len(prices.dates) if as_of is None else days_known_by(prices, as_of, "--as-of")
    known = prices.map(lambda table: table.iloc[:n_known])
    if len(known.dates) < warm_up:
        raise UserError(
            f"{prices.source} has {len(known.dates)} bars up to the decision, and the indicators need {warm_up}"
        )
    return known


def _check_freshness(prices: Prices, as_of: Date | None) -> list[str]:
    length = bar_length(prices.dates)
    last_day = (bar_ends(prices.dates)[-1] - SECOND).normalize()
    patience = STALE + max(length - DAY, pd.Timedelta(0))  # a longer bar has no successor for that long
    if as_of is None:
        age = pd.Timestamp.today().normalize() - last_day
        stale = f"The prices are stale: they end {age.days} days ago. Pass newer ones with --data or --refresh."
        return [stale] if age > patience else []
    date = first_moment("--as-of", as_of).normalize()
    if date - last_day > patience:
        raise UserError(
            f"the prices are stale: {prices.source} ends on {stamp(last_day)}, and --as-of is {stamp(date)}"
        )
    is_missing = date > last_day and length <= DAY
    return [f"{prices.source} has no prices on {stamp(date)}, so the close before it is used."] if is_missing else []


def _delisted(known: Prices, all_prices: Prices, calendar: Calendar) -> np.ndarray:
    """For each of the known tickers, whether its prices had ended for good by the last known day."""
    today = len(known.dates) - 1
    last_days = last_priced_days(known)
    went_to_zero = known.close.to_numpy()[last_days, np.arange(len(last_days))] == 0
    later = all_prices.close.iloc[today + 1 :]
    reopening = {ticker_key(ticker) for ticker in later.columns[later.notna().any()]}
    reopens = np.array([ticker_key(ticker) in reopening for ticker in known.tickers])
    return went_to_zero | ((last_days + calendar.grace <= today) & ~reopens)
