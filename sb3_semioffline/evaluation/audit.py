"""Checks that an agent cannot see the future, and that its wealth follows from its fills."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import stamp
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.market import Market
from sb3_semioffline.simulation.simulator import Simulator, Strategy

# Decisions are compared over so many days before the prices change.
LEAD_IN = 40
# Fills must explain the wealth to this share of it.
RECONCILED = 1e-8


class Check(NamedTuple):
    """One finding of the audit."""

    passed: bool
    text: str


def known_by(market: Market, day: int) -> dict[str, np.ndarray]:
    """Each of the market's arrays up to a day. The end of a listing is taken as given: only fills read it."""
    arrays = market.arrays()
    del arrays["delisting_loss"]
    arrays.pop("delisted", None)
    known = {name: array[: day + 1] for name, array in arrays.items()}
    return known | {"factors": market.factors[: market.month[day] + 1]}


def check_decisions(
    make: Callable[[Prices], tuple[Simulator, Strategy]], prices: Prices, other_prices: Prices, day: int
) -> list[Check]:
    """
    Rebuild everything from prices that differ after a day, and compare all that is known by then.

    :param make: Builds the simulator and the agent on given prices
    """
    simulator, strategy = make(prices)
    other_simulator, other_strategy = make(other_prices)
    inputs = known_by(simulator.market, day)
    other_inputs = known_by(other_simulator.market, day)
    same_inputs = all(np.array_equal(inputs[name], other_inputs[name]) for name in inputs)

    lead_in = range(max(day - LEAD_IN, 0), day + 1)
    targets = Track.follow(simulator, strategy, lead_in).targets
    other_targets = Track.follow(other_simulator, other_strategy, lead_in).targets

    change = f"changing prices after {stamp(prices.dates[day])}"
    return [
        Check(same_inputs, f"{change} changes no input up to that day"),
        Check(np.array_equal(targets, other_targets), f"{change} changes no target weight up to that day"),
    ]


def check_features(prices: Prices) -> list[Check]:
    """Stored feature values cannot be computed again, so they are searched for traces of the future."""
    leaks = leaking_features(prices)
    return [
        Check(False, f"feature {name!r} looks ahead: {leaks[name]}")
        if name in leaks
        else Check(True, f"feature {name!r} shows no trace of the future")
        for name in prices.extras
    ]


def check_fills(track: Track) -> list[Check]:
    """Rebuild the wealth curve from the table of trades, the interest and the closes alone."""
    simulator = track.simulator
    market = simulator.market
    trades = track.trades

    # A trade shows in the account at the close after its decision. So one that filled at the decision's
    # own close shows a row after its date. A write-off shows on its date.
    rows = track.dates.get_indexer(trades["date"])
    if not simulator.broker.fill_delay:
        is_write_off = trades.merge(track.write_offs, how="left", indicator=True)["_merge"].to_numpy() == "both"
        rows = np.where(is_write_off, rows, rows + 1)
    assets = pd.Index(market.tickers).get_indexer(trades["ticker"])
    decision_days = track.days.start + rows - 1
    unit = market.unit[decision_days, assets] if simulator.mandate.lot else 1.0

    bought = np.zeros(track.account.shares.shape)
    np.add.at(bought, (rows, assets), trades["shares"].to_numpy() * unit)
    paid = np.zeros(len(track.days))
    np.add.at(paid, rows, (trades["shares"] * trades["price"] + trades["cost"]).to_numpy())
    paid[1:] -= track.financing
    wealth = simulator.mandate.cash - paid.cumsum() + (bought.cumsum(0) * market.close[track.days]).sum(1)

    wealth[np.logical_or.accumulate(wealth <= 0)] = 0  # a wipe-out closes the account

    gap = np.abs(wealth - track.wealth).max() / track.wealth.max()
    checks = [Check(bool(gap < RECONCILED), f"{len(trades)} fills reconcile with the wealth curve, to {gap:.0e} of it")]
    if not simulator.mandate.on_margin:
        solvent = (track.account.cash >= 0).all() and (track.account.shares >= 0).all()
        checks.append(Check(bool(solvent), "cash and holdings are never negative"))
    return checks


def check_limits(track: Track) -> list[Check]:
    """Whether the targets keep the limits. Frozen holdings can make that impossible, so their days are left out."""
    if track.simulator.limits.is_one_cap:
        return []
    has_frozen = (~track.simulator.market.unfrozen[track.days] & (track.steered.weights != 0)).any(1)
    broken = [name for name, days in track.broken_limits().items() if not days.isin(track.dates[has_frozen]).all()]
    text = f"some targets break {', '.join(broken)}" if broken else "every decision's targets keep the limits"
    return [Check(not broken, text)]
