"""`enjoy` on a market: the test span replayed, with wealth and holdings drawn against buy-and-hold."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.simulation.passive import buy_and_hold
from sb3_semioffline.zoo.gif import check_gif_name, gif_frame, write_gif
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.team import Team, span_of

SIZE, CHART, BARS = (720, 480), (60, 84, 700, 290), (20, 330, 700, 440)
FRAMES, FPS, SHOWN_ASSETS = 240, 30, 11
INK, FAINT, BLUE, ORANGE = "#1d2530", "#d5dbe3", "#1f5fbf", "#e08a1e"


def draw(agent: Track, passive: Track, row: int, label: str) -> Image.Image:
    """The replay up to one day."""
    image = Image.new("RGB", SIZE, "white")
    pen = ImageDraw.Draw(image)
    pen.font = ImageFont.load_default(13)
    pen.text((20, 12), f"{label}    {agent.dates[row]:%Y-%m-%d}    {agent.simulator.terms}", INK)

    left, top, right, bottom = CHART
    growth = np.stack([track.wealth / track.wealth[0] for track in (agent, passive)])
    low, high = growth.min() - 0.01, growth.max() + 0.01
    for level in np.linspace(low, high, 5):
        y = np.interp(level, (low, high), (bottom, top))
        pen.line((left, y, right, y), FAINT)
        pen.text((left - 6, y), f"{level - 1:+.0%}", INK, anchor="rm")
    x = np.linspace(left, right, growth.shape[1])
    for k, name, colour in ((1, "buy and hold", ORANGE), (0, "agent", BLUE)):
        y = np.interp(growth[k], (low, high), (bottom, top))
        pen.line(list(zip(x[: row + 1], y[: row + 1], strict=True)), colour, 2)
        pen.text((20 + 200 * k, 40), f"{name} {growth[k, row] - 1:+.1%}", colour, font=ImageFont.load_default(18))

    left, top, right, bottom = BARS
    shown = np.argsort(-agent.account.weights.mean(0))[:SHOWN_ASSETS]
    names = [*(agent.simulator.market.tickers[i] for i in shown), "cash"]
    held = [np.c_[t.account.weights[:, shown], t.account.cash / t.wealth] for t in (agent, passive)]
    tallest, width = max(shares[1:].max() for shares in held), (right - left) / len(names)
    pen.text((left, top - 24), "Largest holdings, as shares of wealth", INK)
    for i, name in enumerate(names):
        middle = left + (i + 0.5) * width
        for shares, offset, colour in zip(held, (-18, 1), (BLUE, ORANGE), strict=True):
            height = min(shares[row, i] / tallest, 1) * (bottom - top)
            pen.rectangle((middle + offset, bottom - height, middle + offset + 17, bottom), colour)
        pen.text((middle, bottom + 4), name[:7], INK, anchor="ma")
        pen.text((middle, bottom + 20), f"{held[0][row, i]:.1%}", BLUE, anchor="ma")
    return image


def replay(run: Run, rules: dict[str, Any], *, label: str, render: bool, record: str | Path | None) -> dict[str, Any]:
    """Show the replay in a window or record it, and return its dates and total returns."""
    check_gif_name(record)
    team = Team.assemble([run], [run.prices], rules=rules)
    days, simulator = span_of(team, None, None), team.simulator
    (strategy,) = team.agents.values()
    agent, passive = Track.follow(simulator, strategy, days), Track.follow(simulator, buy_and_hold(simulator), days)
    rows = np.unique(np.linspace(1, len(days) - 1, FRAMES).astype(int))
    frames = (draw(agent, passive, row, label) for row in rows)
    if record is not None:
        last = gif_frame(draw(agent, passive, rows[-1], label), None)
        write_gif(record, [gif_frame(frame, last) for frame in frames], FPS)
    elif render:
        from sb3_semioffline.envs.window import show

        show(frames, SIZE, label, FPS)
    dates = agent.dates.strftime("%Y-%m-%d")
    returns = {"agent": agent.figures()["total_return"], "buy_and_hold": passive.figures()["total_return"]}
    return {"start": dates[0], "end": dates[-1], "terms": simulator.terms} | returns
