"""`enjoy` on a market: the test span replayed, with wealth and holdings drawn against buy-and-hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sb3_semioffline.data.times import stamp
from sb3_semioffline.envs import chart
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.passive import buy_and_hold, passive_simulator
from sb3_semioffline.zoo.gif import check_gif_name, gif_frame, write_gif
from sb3_semioffline.zoo.inference.ensemble import Ensemble
from sb3_semioffline.zoo.runs import Run

FRAMES = 240


class Replayed(NamedTuple):
    """The span's dates, its fill time and costs, and the two total returns."""

    start: str
    end: str
    terms: str
    agent: float
    buy_and_hold: float


def draw(tracks: Mapping[str, Track], today: int, label: str) -> Image.Image:
    """The replay up to one of its days."""
    agent = tracks["agent"]
    shown = chart.largest_assets(abs(agent.account.weights).mean(0))
    names = [*(agent.simulator.market.tickers[asset] for asset in shown), "cash"]
    portfolios = []
    tallest = 0.0
    for name, track in tracks.items():
        holdings = np.column_stack([track.account.weights[:, shown], track.account.cash / (track.wealth + TINY)])
        tallest = max(tallest, abs(holdings[1:]).max())  # the first day is all cash
        portfolios.append(chart.Portfolio(name, track.wealth / track.wealth[0], holdings[today]))
    title = f"{label}    {stamp(agent.dates[today])}    {agent.simulator.terms}"
    return chart.draw_chart(title, portfolios, names, today, len(agent.days), tallest)


def replay(run: Run, rules: dict[str, Any], *, label: str, render: bool, record: str | Path | None) -> Replayed:
    """
    Show the replay in a window, or record it.

    :param rules: Changes to the run's mandate
    """
    check_gif_name(record)
    ensemble = Ensemble.assemble([run], [run.prices], rules=rules)
    days = ensemble.days()
    (strategy,) = ensemble.agents.values()
    passive = passive_simulator(ensemble.simulator)
    agent = Track.follow(ensemble.simulator, strategy, days)
    rival = Track.follow(passive, buy_and_hold(passive), days)

    tracks = {"agent": agent, "buy and hold": rival}
    shown_days = np.unique(np.linspace(1, len(days) - 1, FRAMES).astype(int))
    frames = (draw(tracks, today, label) for today in shown_days)
    if record is not None:
        palette = gif_frame(draw(tracks, shown_days[-1], label), None)
        write_gif(record, [gif_frame(frame, palette) for frame in frames], chart.FPS)
    elif render:
        from sb3_semioffline.envs.window import show  # imports pygame

        show(frames, chart.SIZE, label, chart.FPS)
    start, end = map(run.prices.label, (days[0], days[-1]))
    return Replayed(start, end, agent.simulator.terms, agent.total_return, rival.total_return)
