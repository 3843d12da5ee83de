"""Plain warnings about an agent and its universe."""

import numpy as np

from sb3_semioffline.evaluation.strategies import Agent
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.market import DELISTING_DAYS
from sb3_semioffline.scmdp.policies import AssetPolicy

SAMPLES = 64


def diagnose_agent(agent: Agent, track: Track) -> list[str]:
    """Name an agent that never trades, saturates its actions or ignores its inputs."""
    policy = getattr(agent.brain, "policy", agent.brain)
    if isinstance(policy, AssetPolicy) and policy.actor.trust == 0:
        return ["The agent ignores its inputs and stays at equal weights, since validation showed no edge."]
    findings = []
    if not track.traded.any():
        findings.append("The agent never trades: it stays in cash.")
    elif len(track.turnover) > 20 and track.turnover[(track.turnover > 0).argmax() + 1 :].sum() < 0.01:
        findings.append("The agent never trades after its first purchase.")

    states = track.states(np.linspace(0, len(track.days) - 1, SAMPLES).astype(int))
    outputs = agent.output(states)
    if agent.is_model and outputs.dtype.kind == "f" and (saturated := (abs(outputs) > 0.99).mean()) > 0.8:
        findings.append(f"The agent saturates its actions: {saturated:.0%} of them are at a limit.")
    # The same accounts, shown the market of another day
    others = agent.output(states._replace(day=np.roll(states.day, SAMPLES // 2)))
    if len(track.days) > 20 and np.allclose(outputs, others, rtol=1e-3, atol=1e-3 * agent.is_model + 1e-9):
        findings.append("The agent ignores its inputs: it does the same when shown another day's market.")
    return findings


def diagnose_universe(track: Track, picked_late: bool) -> list[str]:
    close, findings = track.simulator.market.prices.close, []
    if picked_late:
        findings.append(
            "This universe was picked with hindsight, at the end of its period, so it holds only survivors. "
            "That flatters every portfolio here but the index."
        )
    elif close.shape[1] > 1 and close.iloc[-DELISTING_DAYS // 10 :].notna().any().all():
        findings.append(
            "Every ticker survives to the last day. If the list was drawn up then, it was picked with hindsight, "
            "which flatters every portfolio here."
        )
    findings += [
        f"{row.ticker} had no price for {DELISTING_DAYS} days, and was delisted into cash on {row.date:%Y-%m-%d}."
        for row in track.write_offs.itertuples()
    ]
    return findings
