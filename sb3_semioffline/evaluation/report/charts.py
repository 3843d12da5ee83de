"""The report's charts, as the plain data that plotly.js draws."""

import html
from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
from plotly.colors import qualitative

from sb3_semioffline.evaluation.attribution import Attribution
from sb3_semioffline.evaluation.metrics import drawdown
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.trading_simulator import TradingSimulator

Trace = dict[str, Any]

HEIGHT = 300
MOST_POINTS = 2000  # of a line; more would only make the page large
# Up to this many assets are stacked, each in a colour of its own. Of more, the largest get a row of a heat map.
STACKED_ASSETS = 10
MAPPED_ASSETS = 30
MAPPED_DAYS = 300
ROW_HEIGHT = 15
LARGEST = 10
WIDE_RANGE = 3  # wealth that spans this factor gets a logarithmic axis
LONG_COLOUR = "#123f85"
SHORT_COLOUR = "#c0392b"
CASH_COLOUR = "#e8dfbd"
LEADING = ("agent", "total", "invested", "net")  # the line that a chart is about
COLOURS = dict.fromkeys(LEADING, "#1f5fbf") | {"benchmark": "#222222", "cash": "#8895a7"}
PALETTE = qualitative.T10[1:] + qualitative.T10[:1]  # its first is too like the agent's
LEARNING_CURVES = ("validation/score", "rollout/ep_rew_mean", "train/critic_loss", "train/loss", "train/value_loss")


class Chart(TypedDict):
    title: str
    traces: list[Trace]
    y_axis: dict[str, Any]
    height: int


def chart(title: str, traces: list[Trace], height: int = HEIGHT, **y_axis: Any) -> Chart:
    uncoloured = (each["line"] for each in traces if "line" in each and "color" not in each["line"])
    for line, colour in zip(uncoloured, cycle(PALETTE)):
        line["color"] = colour
    return {"title": title, "traces": traces, "y_axis": y_axis, "height": height}


def as_text(name: str) -> str:
    """Plotly reads tags in names, and fills in %{...}."""
    return html.escape(name).replace("%", "&#37;")


def rounded(values: pd.Series) -> list[float]:
    return [float(f"{value:.5g}") for value in values]  # keeps the page small


def thinned(values: pd.Series, most: int, how: str) -> pd.Series:
    """The first row, then one for each stretch of rows, at the stretch's end."""
    stride = len(values) // most + 1
    stretches = (np.arange(len(values)) + stride - 1) // stride
    return values.groupby(stretches).agg(how).set_axis(values.index.to_series().groupby(stretches).last())


def trace(name: str, values: pd.Series, how: Literal["last", "min", "mean"] = "last", **style: Any) -> Trace:
    """:param how: What stands for a stretch of rows, where there are too many"""
    values = thinned(values, MOST_POINTS, how)
    line: dict[str, Any] = {"width": 2.4 if name in LEADING else 1.3}
    if name in COLOURS:
        line["color"] = COLOURS[name]
    x = values.index.astype(str) if isinstance(values.index, pd.DatetimeIndex) else values.index
    return {"name": as_text(name), "x": list(x), "y": rounded(values), "mode": "lines", "line": line, **style}


def dated(track: Track, values: np.ndarray) -> pd.Series:
    """A series that is shorter than the span ends with it."""
    return pd.Series(values, track.dates[len(track.dates) - len(values) :])


def lead_charts(tracks: Mapping[str, Track]) -> list[Chart]:
    """The agent against its benchmark. A click on the legend shows any other baseline."""
    agent = tracks["agent"]
    shown = ("agent", "benchmark", _rival(tracks))
    wealth = [
        trace(name, dated(track, track.wealth), visible=name in shown or "legendonly") for name, track in tracks.items()
    ]
    ratio = dated(agent, agent.wealth / (tracks["benchmark"].wealth + TINY))
    levels = np.concatenate([tracks[name].wealth for name in shown])
    scale = "log" if 0 < WIDE_RANGE * levels.min() < levels.max() else "linear"
    return [
        chart("Wealth", wealth, height=380, type=scale),
        chart("The agent's wealth over the benchmark's", [trace("agent", ratio.round(8))], height=220),
    ]


def _rival(tracks: Mapping[str, Track]) -> str:
    trades_stocks = isinstance(tracks["agent"].simulator, TradingSimulator)
    return "buy_and_hold" if trades_stocks and "buy_and_hold" in tracks else "benchmark"


def attribution_chart(attribution: Attribution) -> Chart:
    parts = attribution.over_time()
    traces = [trace(str(name), values) for name, values in parts.assign(total=parts.sum(axis=1)).items()]
    return chart("Where the return over the benchmark came from", traces, tickformat=".1%")


def exposure_chart(track: Track) -> Chart:
    weights = track.account.weights[1:]  # the first day is all cash
    net = weights.sum(1)
    lines = {"invested": net}
    if track.simulator.mandate.allows_shorts:
        lines = {"long": weights.clip(0).sum(1), "short": weights.clip(None, 0).sum(1), "net": net}
    lines["cash"] = 1 - net
    traces = [trace(name, dated(track, values.round(8)), "mean") for name, values in lines.items()]
    return chart("Exposure and cash", traces, height=240, tickformat=".0%", rangemode="tozero")


def weight_charts(track: Track) -> list[Chart]:
    weights = pd.DataFrame(track.account.weights[1:], track.dates[1:], track.simulator.market.tickers)
    ever_held = weights.loc[:, weights.any()]
    by_size = ever_held[ever_held.abs().mean().sort_values(ascending=False, kind="stable").index]
    if len(by_size.columns) > STACKED_ASSETS:
        return [_heat_map(by_size), _concentration(track)]
    if track.simulator.mandate.on_margin:  # negative weights cannot be stacked
        return [chart("Weights", [trace(str(name), own, "mean") for name, own in by_size.items()], tickformat=".0%")]

    def layer(name: str, values: pd.Series, colour: str) -> Trace:
        return trace(name, values, "mean", stackgroup="weights", fillcolor=colour, line={"width": 0, "color": colour})

    layers = [layer(ticker, by_size[ticker], colour) for ticker, colour in zip(by_size.columns, PALETTE, strict=False)]
    cash = layer("cash", (1 - weights.sum(axis=1)).round(8), CASH_COLOUR)
    return [chart("Weights", [*layers, cash], tickformat=".0%", range=[0, 1])]


def _heat_map(by_size: pd.DataFrame) -> Chart:
    rows = [thinned(by_size[ticker], MAPPED_DAYS, "mean") for ticker in by_size.columns[:MAPPED_ASSETS]]
    largest = max(row.abs().max() for row in rows)
    has_shorts = any((row < 0).any() for row in rows)
    colours = [SHORT_COLOUR, "#ffffff", LONG_COLOUR] if has_shorts else ["#ffffff", LONG_COLOUR]
    heat_map = {
        "type": "heatmap",
        "x": list(rows[0].index.astype(str)),
        "y": [as_text(ticker) for ticker in by_size.columns[:MAPPED_ASSETS]],
        "z": [rounded(row) for row in rows],
        "zmin": -largest if has_shorts else 0,
        "zmax": largest,
        "colorscale": list(zip(np.linspace(0, 1, len(colours)).tolist(), colours, strict=True)),
        "colorbar": {"tickformat": ".1%", "thickness": 10},
        "hovertemplate": "%{y}, %{x}: %{z:.2%}<extra></extra>",
    }
    n_held = len(by_size.columns)
    title = "Weights" if n_held <= MAPPED_ASSETS else f"Weights: the {MAPPED_ASSETS} largest of {n_held} holdings"
    rows_axis = {"type": "category", "autorange": "reversed", "dtick": 1, "tickfont": {"size": 10}}
    return chart(title, [heat_map], height=ROW_HEIGHT * len(rows) + 70, **rows_axis)


def _concentration(track: Track) -> Chart:
    sizes = -np.sort(-abs(track.account.weights[1:]), axis=1)
    lines = {"the largest position": sizes[:, 0], f"the {LARGEST} largest": sizes[:, :LARGEST].sum(1)}
    traces = [trace(name, dated(track, values), "mean") for name, values in lines.items()]
    return chart("Concentration, as a share of wealth", traces, height=220, tickformat=".0%", rangemode="tozero")


def history_charts(tracks: Mapping[str, Track]) -> list[Chart]:
    agent = tracks["agent"]

    def both(series: Callable[[Track], np.ndarray], how: Literal["last", "min", "mean"] = "last") -> list[Trace]:
        """The agent's and its rival's line."""
        return [trace(name, dated(agent, series(tracks[name])), how) for name in ("agent", _rival(tracks))]

    charts = []
    if isinstance(agent.simulator, TradingSimulator):  # the DQN paper's two plots
        profit = both(lambda track: track.wealth - track.wealth[0])
        position = both(lambda track: track.account.weights.sum(1), "mean")
        charts += [chart("Profit", profit), chart("Position, as a share of wealth", position, tickformat=".0%")]
    turnover = both(lambda track: track.turnover[1:], "mean")
    return [
        *charts,
        chart("Drawdown", both(lambda track: -drawdown(track.returns), "min"), tickformat=".0%"),
        exposure_chart(agent),
        *weight_charts(agent),
        chart("Turnover a bar, after the first purchase", turnover, height=240, tickformat=".1%", rangemode="tozero"),
        chart("Costs paid", both(lambda track: track.cost.sum(1).cumsum()), height=240, rangemode="tozero"),
    ]


def learning_charts(curves: Mapping[str, pd.DataFrame]) -> list[Chart]:
    """:param curves: Each run's ``progress.csv``"""
    charts = []
    for key in LEARNING_CURVES:
        traces = []
        for name, log in curves.items():
            if key in log:
                values = log.set_index("time/total_timesteps")[key]
                traces.append(trace(name, values[np.isfinite(values)], mode="lines+markers"))
        if traces:
            charts.append(chart(f"{key}, by step", traces, height=240))
    return charts
