"""Orders from stored runs, or from a model in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.diagnosis import STALE
from sb3_semioffline.evaluation.orders import Orders, make_orders
from sb3_semioffline.market.calendar import YEAR
from sb3_semioffline.market.listings import GRACE_DAYS, last_priced_days
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.side_data import SIDE_SETTINGS, as_stored, side_paths, with_side_data
from sb3_semioffline.market.spans import Date, days_up_to, parse_date
from sb3_semioffline.market.spec import MarketSpec, PriceSource
from sb3_semioffline.simulation.simulator import Simulator, Strategy
from sb3_semioffline.simulation.trading_simulator import TradingSimulator
from sb3_semioffline.zoo.inference.ensemble import Ensemble, Runs, open_runs
from sb3_semioffline.zoo.inference.run_prices import Tickers, check_reading, has_source, input_paths, read_for_each

Holdings: TypeAlias = str | Path | pd.DataFrame | Mapping[str, float]

# A trading agent observes its wealth against its starting cash, and never saw it differ by more than about this factor.
FAMILIAR_WEALTH = 4


@dataclass(frozen=True)
class Desk:
    """
    The agents, set up on the prices up to the day of the decision.

    :param all_prices: With any later days. They tell an asset that is suspended from one that is delisted
    :param first_day: The day on which a backtest of the agents would begin
    """

    simulator: Simulator
    members: Sequence[Strategy]
    all_prices: Prices
    first_day: int
    notes: list[str]
    inputs: list[Path]


def orders_for(
    runs: Runs | BaseAlgorithm,
    holdings: Holdings,
    *,
    data: PriceSource | None = None,
    tickers: Tickers = None,
    as_of: Date | None = None,
    env: AnyEnv | None = None,
    **reading: Any,
) -> Orders:
    """
    The orders that a run, an ensemble of runs or a model would place. Nothing is placed.

    :param runs: A run or its folder, a list of them, or an SB3 model
    :param holdings: A file, a DataFrame or a mapping of tickers to shares, with ``cash``
    :param data: The latest prices. For a run, by default its own if they reach ``as_of``, else its source again.
        For a model, by default those of its env
    :param tickers: For a run: other tickers of ``data`` to trade, or ``"all"``
    :param as_of: The day at whose close to decide; by default the latest
    :param env: For a model: the env whose settings and wrappers it acts in; by default its own
    :param reading: How to read ``data``; ``features`` gives the functions that a run was trained with, and
        ``members`` and ``cash_rate`` newer tables
    """
    check_reading(reading)
    date = None if as_of is None else parse_date("--as-of", as_of)
    if isinstance(runs, BaseAlgorithm):
        if tickers is not None:
            raise UserError("a model trades the tickers of its env; pass an env with the ones that you want")
        desk = _desk_of_model(runs, env or runs.get_env(), data, date, reading)
    elif isinstance(runs, pd.DataFrame) or callable(runs):
        raise UserError("orders_for takes a run or an SB3 model; weights and functions can only be backtested")
    elif env is not None:
        raise UserError("a run makes its own env, so leave out env")
    else:
        desk = _desk_of_runs(runs, data, tickers, date, reading)

    simulator = desk.simulator
    prices = simulator.market.prices
    notes = [*prices.notes, *desk.notes, *_check_freshness(prices, date)]
    notes += [f"The feature {name!r} looks ahead: {trace}." for name, trace in leaking_features(prices).items()]
    shares, cash = read_holdings(holdings, prices.tickers, reading.get("decimal"), simulator.mandate.on_margin)
    orders = make_orders(simulator, desk.members, shares, cash, desk.first_day, _delisted(prices, desk.all_prices))

    start = simulator.mandate.cash
    if isinstance(simulator, TradingSimulator) and not 1 / FAMILIAR_WEALTH < orders.wealth / start < FAMILIAR_WEALTH:
        notes.append(f"This agent sees wealth against a start of {start:,.0f}; train with cash set to yours.")
    orders.notes = notes + orders.notes
    orders.inputs = desk.inputs + input_paths([], data, holdings)
    return orders


def _desk_of_runs(
    runs: Runs, data: PriceSource | None, tickers: Tickers, date: pd.Timestamp | None, reading: dict[str, Any]
) -> Desk:
    opened = open_runs(runs)
    own_prices_reach = date is not None and date <= pd.Timestamp(opened[0].data["dates"][1])
    if (
        data is None
        and not any(name in reading for name in ("refresh", *SIDE_SETTINGS))
        and (own_prices_reach or not has_source(opened[0]))
    ):
        prices = [run.prices for run in opened]
    else:
        prices = read_for_each(opened, data, reading)
    warm_up = max(run.warm_up for run in opened)
    ensemble = Ensemble.assemble(opened, [_up_to(date, own, warm_up) for own in prices], tickers)
    first_day = max(ensemble.first_unseen, warm_up)
    return Desk(
        ensemble.simulator, list(ensemble.agents.values()), prices[0], first_day, ensemble.notes, input_paths(opened)
    )


def _desk_of_model(
    model: BaseAlgorithm,
    env: AnyEnv | None,
    data: PriceSource | None,
    date: pd.Timestamp | None,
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
        settings = {"data": source, "features": spec.features, "tickers": spec.tickers} | reading
        read = with_side_data(MarketSpec.among(spec.universe, settings).read(settled), env_settings | reading)
        prices = read.select(prices.tickers)
    warm_up = min(YEAR, market_env.spans.train.start)
    known = _up_to(date, prices, warm_up)
    simulator = market_env.make_simulator(known, as_stored(env_settings))
    agent = make_agent(model, env, len(known.dates) - 1, simulator=simulator)

    last_before_test = f"{market_env.market.dates[market_env.spans.test.start - 1]:%Y-%m-%d}"
    first_day = max(days_up_to(known, max(last_seen(model) or "", last_before_test)), warm_up)
    return Desk(simulator, [agent], prices, first_day, [], spec.paths() + side_paths(env_settings))


def _up_to(date: pd.Timestamp | None, prices: Prices, warm_up: int) -> Prices:
    known = prices.between(None, date)
    if len(known.dates) < warm_up:
        raise UserError(
            f"{prices.source} has {len(known.dates)} days up to the decision, and the indicators need {warm_up}"
        )
    return known


def _check_freshness(prices: Prices, date: pd.Timestamp | None) -> list[str]:
    last = prices.dates[-1]
    if date is None:
        age = pd.Timestamp.today().normalize() - last
        stale = f"The prices are stale: they end {age.days} days ago. Pass newer ones with --data or --refresh."
        return [stale] if age > STALE else []
    if date - last > STALE:
        raise UserError(
            f"the prices are stale: {prices.source} ends on {last:%Y-%m-%d}, and --as-of is {date:%Y-%m-%d}"
        )
    return [f"{prices.source} has no prices on {date:%Y-%m-%d}, so the close before it is used."] if date > last else []


def _delisted(known: Prices, all_prices: Prices) -> np.ndarray:
    """For each of the known tickers, whether its prices had ended for good by the last known day."""
    today = len(known.dates) - 1
    last_days = last_priced_days(known)
    went_to_zero = known.close.to_numpy()[last_days, np.arange(len(last_days))] == 0
    later = all_prices.close.iloc[today + 1 :]
    reopening = {ticker_key(ticker) for ticker in later.columns[later.notna().any()]}
    reopens = np.array([ticker_key(ticker) in reopening for ticker in known.tickers])
    return went_to_zero | ((last_days + GRACE_DAYS <= today) & ~reopens)
