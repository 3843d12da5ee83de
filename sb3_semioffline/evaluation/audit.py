"""Checks that an agent cannot see the future, and that its wealth follows from its fills."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.lookahead import change_future, foresight
from sb3_semioffline.market.market import Market
from sb3_semioffline.simulation.simulator import Simulator, Strategy

LEAD_IN = 40


class Check(NamedTuple):
    passed: bool
    text: str


def known_by(market: Market, day: int) -> dict[str, np.ndarray]:
    rows = {"factors": market.month[day]}
    return {name: array[: rows.get(name, day) + 1] for name, array in market.arrays().items()}


def check_decisions(make: Callable[[Prices], tuple[Simulator, Strategy]], prices: Prices, days: range) -> list[Check]:
    """Rebuild everything from prices that differ after some day, and compare all that is known by then."""
    simulator, strategy = make(prices)
    checks = []
    for day in (days[len(days) // 3], days[2 * len(days) // 3]):
        other, other_strategy = make(change_future(prices, day))
        ours, theirs = known_by(simulator.market, day), known_by(other.market, day)
        inputs = all(np.array_equal(ours[name], theirs[name]) for name in ours)
        stretch = range(max(day - LEAD_IN, 0), day + 1)
        before = Track.follow(simulator, strategy, stretch).targets
        same = np.array_equal(before, Track.follow(other, other_strategy, stretch).targets)
        after = f"prices after {prices.dates[day]:%Y-%m-%d}"
        checks.append(Check(inputs, f"changing {after} changes no input up to that day"))
        checks.append(Check(same, f"changing {after} changes no target weight up to that day"))
    return checks


def check_features(prices: Prices) -> list[Check]:
    """Stored feature values cannot be computed again, so they are searched for traces of the future."""
    traces = {name: foresight(values, prices.close) for name, values in prices.extras.items()}
    return [
        Check(
            not trace,
            f"feature {name!r} " + (f"looks ahead: {trace}" if trace else "shows no trace of the future"),
        )
        for name, trace in traces.items()
    ]


def check_fills(track: Track) -> list[Check]:
    """Rebuild the wealth curve from the table of trades and the closes alone."""
    simulator, trades = track.simulator, track.trades
    market, delay = simulator.market, simulator.fill_delay
    # A fill at a decision's own close shows in the account one row later, as any other does.
    late = trades.merge(track.write_offs, how="left", indicator=True)["_merge"].to_numpy() == "both"
    step = track.dates.get_indexer(trades["date"]) + np.where(late, 0, 1 - delay)
    asset = pd.Index(market.tickers).get_indexer(trades["ticker"])
    unit = market.unit[track.days.start + step - 1, asset] if simulator.rules.lot else 1.0
    shares, cash = np.zeros(track.account.shares.shape), np.zeros(len(track.days))
    np.add.at(shares, (step, asset), trades["shares"].to_numpy() * unit)
    np.add.at(cash, step, -(trades["shares"] * trades["price"] + trades["cost"]).to_numpy())
    closes = market.close[track.days.start : track.days.stop]
    wealth = simulator.rules.cash + cash.cumsum() + (shares.cumsum(0) * closes).sum(1)
    gap = np.abs(wealth - track.wealth).max() / track.wealth.max()
    solvent = (track.account.cash >= 0).all() and (track.account.shares >= 0).all()
    return [
        Check(bool(gap < 1e-8), f"{len(trades)} fills reconcile with the wealth curve, to {gap:.0e} of it"),
        Check(bool(solvent), "cash and holdings are never negative"),
    ]
