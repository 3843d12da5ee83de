"""Plain warnings about an agent, its universe and holdings that could not be sold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import Agent, FunctionAgent, ModelAgent, policy_of
from sb3_semioffline.common.market_view import prior_trust_of
from sb3_semioffline.common.trust import timing_trust_of, trust_of
from sb3_semioffline.data.times import stamp
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.calendar import MONTH
from sb3_semioffline.market.listings import last_priced_days
from sb3_semioffline.simulation.simulator import Strategy

SAMPLED_DAYS = 64
# Over fewer days, doing the same throughout is no sign of a fault.
MIN_DAYS = 20
NO_TURNOVER = 0.01
AT_A_LIMIT = 0.99
MOSTLY = 0.8
SAME_ACTION = 1e-3
SAME_WEIGHT = 1e-9
# A price is stale once it is older than a weekend with a holiday on each side.
STALE = pd.Timedelta(days=4)


def diagnose_agent(agent: Strategy, track: Track) -> list[str]:
    """Name an agent that never trades, saturates its actions or ignores its inputs."""
    policy = policy_of(agent.decider) if isinstance(agent, Agent) else None
    if trust_of(policy) == 0 and not timing_trust_of(policy):
        if prior_trust_of(policy):
            return ["The agent holds the low-risk prior and nothing that it learned, since validation showed no edge."]
        return ["The agent ignores its inputs and stays at its benchmark, since validation showed no edge."]
    findings = []
    first_purchase = (track.turnover > 0).argmax()
    if not track.traded.any():
        findings.append("The agent never trades: it stays in cash.")
    elif len(track.days) > MIN_DAYS and track.turnover[first_purchase + 1 :].sum() < NO_TURNOVER:
        findings.append("The agent never trades after its first purchase.")
    if isinstance(agent, ModelAgent | FunctionAgent):  # others cannot be asked about a day on its own
        findings += _diagnose_outputs(agent, track)
    return findings


def _diagnose_outputs(agent: ModelAgent | FunctionAgent, track: Track) -> list[str]:
    findings = []
    states = track.states(np.linspace(0, len(track.days) - 1, SAMPLED_DAYS).astype(int))
    outputs = agent.output(states)
    if isinstance(agent, ModelAgent) and outputs.dtype.kind == "f":
        saturated = (abs(outputs) > AT_A_LIMIT).mean()
        if saturated > MOSTLY:
            findings.append(f"The agent saturates its actions: {saturated:.0%} of them are at a limit.")

    on_other_days = agent.output(replace(states, day=np.roll(states.day, SAMPLED_DAYS // 2)))
    tolerance = SAME_ACTION if isinstance(agent, ModelAgent) else SAME_WEIGHT
    if len(track.days) > MIN_DAYS and np.allclose(outputs, on_other_days, rtol=SAME_ACTION, atol=tolerance):
        findings.append("The agent ignores its inputs: it does the same when shown another day's market.")
    return findings


def diagnose_universe(track: Track, picked_late: bool) -> list[str]:
    """:param picked_late: Whether the list of assets is known to have been drawn up at the end of its period"""
    close = track.simulator.market.prices.close
    if track.simulator.mandate.members:
        return []
    if picked_late:
        return [
            "This universe was picked with hindsight, at the end of its period, so it holds only survivors. "
            "That flatters every portfolio here but the index."
        ]
    if close.shape[1] > 1 and close.iloc[-track.simulator.market.calendar.bars_in(MONTH) :].notna().any().all():
        return [
            "Every ticker survives to the last day. If the list was drawn up then, it was picked with hindsight, "
            "which flatters every portfolio here."
        ]
    return []


def diagnose_mandate(track: Track) -> list[str]:
    """Name a wipe-out, and limits that listings or frozen holdings made impossible to keep."""
    findings = []
    if track.wealth[-1] <= 0:
        findings.append(f"The account was wiped out on {stamp(track.dates[(track.wealth <= 0).argmax()])}.")
    for name, days in track.broken_limits().items():
        findings.append(
            f"At {len(days)} decisions, the first on {stamp(days[0])}, no portfolio of that day's assets was found "
            f"that keeps {name} together with the other limits."
        )
    return findings


def diagnose_stuck_holdings(strategy: Strategy, track: Track) -> list[str]:
    """Name each holding that was frozen or delisted, with its weight, and give the result if they were worthless."""
    market = track.simulator.market
    weights = track.account.weights
    findings = []

    for step, asset in np.argwhere(track.delisted_shares):
        loss = 1 - track.simulator.broker.recovery[asset]
        findings.append(
            f"{market.tickers[asset]}, {weights[step, asset]:.1%} of the portfolio, has no more prices, and was "
            f"delisted into cash on {stamp(track.dates[step + 1])} at its last price less {loss:.0%}."
        )

    stuck_at_end = _is_stale_at_end(track) & (weights[-1] != 0)
    frozen = ~market.unfrozen[track.days] & (weights != 0)
    frozen[-1] |= stuck_at_end
    spells = []
    for asset in np.flatnonzero(frozen.any(0)):
        rows = np.flatnonzero(frozen[:, asset])
        largest = max(weights[rows, asset], key=abs)
        spells.append(f"{market.tickers[asset]} ({largest:.1%}, until {stamp(track.dates[rows[-1]])})")
    if spells:
        findings.append(f"Frozen at their last price, with their largest weight while frozen: {', '.join(spells)}.")

    if track.delisted_shares.any() or stuck_at_end.any():
        worst = Track.follow(track.simulator.with_mandate(delisting_loss=1.0), strategy, track.days)
        wealth = worst.wealth[-1] * (1 - worst.account.weights[-1, stuck_at_end].sum())
        findings.append(
            "If the holdings that were delisted, or are still frozen at the end, were worthless, the total return "
            f"would be {wealth / worst.wealth[0] - 1:+.1%} and not {track.total_return:+.1%}."
        )
    return findings


def _is_stale_at_end(track: Track) -> np.ndarray:
    market = track.simulator.market
    last_priced = last_priced_days(market.prices.between(None, track.dates[-1]))
    return (track.dates[-1] - market.dates[last_priced] > STALE) | ~market.unfrozen[track.days[-1]]
