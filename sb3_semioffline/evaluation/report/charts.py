"""The report's charts, as the plain data that plotly.js draws."""

import html
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from sb3_semioffline.evaluation.metrics import drawdown
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.simulation.trading_simulator import TradingSimulator

Trace = dict[str, Any]

NAMED_ASSETS = 12
# With more holdings than this, the unnamed ones together would fill the chart.
MANY_ASSETS = 48
MAX_POINTS = 500
COLOURS = {"agent": "#1f5fbf", "benchmark": "#222222", "buy_and_hold": "#e08a1e"}
OTHERS_COLOUR = "#c9d3df"
CASH_COLOUR = "#f1ecd9"
LEARNING_CURVES = ("validation/score", "rollout/ep_rew_mean", "train/critic_loss", "train/loss", "train/value_loss")


class Chart(TypedDict):
    title: str
    traces: list[Trace]
    y_axis: dict[str, str]


def chart(title: str, traces: list[Trace], **y_axis: str) -> Chart:
    return {"title": title, "traces": traces, "y_axis": y_axis}


def trace(name: str, values: pd.Series, **style: Any) -> Trace:
    line: dict[str, Any] = {"width": 2.4 if name == "agent" else 1.2}
    if name in COLOURS:
        line["color"] = COLOURS[name]
    x = values.index.astype(str) if isinstance(values.index, pd.DatetimeIndex) else values.index
    return {
        "name": html.escape(name).replace("%", "&#37;"),  # plotly reads tags in names, and fills in %{...}
        "x": list(x),
        "y": [float(f"{value:.6g}") for value in values],  # keeps the page small
        "mode": "lines",
        "line": line,
        **style,
    }


def weight_chart(track: Track) -> Chart:
    """The largest holdings by name, so that the chart stays readable however many there are."""
    weights = track.weight_table(track.account.weights)
    stride = len(weights) // MAX_POINTS + 1
    weights = weights.iloc[1::stride]  # the first day is all cash
    assets = weights.drop(columns="cash")
    named = assets.abs().mean().nlargest(NAMED_ASSETS).index
    n_assets = len(assets.columns)

    # Negative weights cannot be stacked, so they are drawn as lines.
    stacked: Trace = {} if track.simulator.mandate.on_margin else {"stackgroup": "weights", "line": {"width": 0.5}}
    traces = [trace(ticker, assets[ticker], **stacked) for ticker in named]
    title = "Weights"
    if n_assets > MANY_ASSETS:
        title = f"Weights of the {NAMED_ASSETS} largest of {n_assets} holdings, and cash"
    elif n_assets > NAMED_ASSETS:
        others = assets.drop(columns=named).sum(axis=1)
        traces.append(trace(f"{n_assets - NAMED_ASSETS} others", others, fillcolor=OTHERS_COLOUR, **stacked))
    traces.append(trace("cash", weights["cash"], fillcolor=CASH_COLOUR, **stacked))
    return chart(title, traces, tickformat=".0%")


def wealth_chart(tracks: Mapping[str, Track]) -> Chart:
    # Where the prices have no index, equal weight's track stands in for it.
    has_index = tracks.get("index") is not tracks.get("equal_weight")
    names = [name for name in tracks if name != "index" or has_index]
    return chart(
        "Wealth", [trace(name, pd.Series(tracks[name].wealth, tracks[name].dates)) for name in names], type="log"
    )


def history_charts(tracks: Mapping[str, Track]) -> list[Chart]:
    agent = tracks["agent"]
    trades_stocks = isinstance(agent.simulator, TradingSimulator)
    rival = "buy_and_hold" if trades_stocks and "buy_and_hold" in tracks else "benchmark"

    def both(series: Callable[[Track], np.ndarray]) -> list[Trace]:
        """The agent's and its rival's line. A series that is shorter than the span ends with it."""
        lines = {name: series(tracks[name]) for name in ("agent", rival)}
        return [
            trace(name, pd.Series(line, agent.dates[len(agent.dates) - len(line) :])) for name, line in lines.items()
        ]

    charts = [wealth_chart(tracks)]
    if trades_stocks:  # the DQN paper's two plots
        profit = both(lambda track: track.wealth - track.wealth[0])
        position = both(lambda track: track.account.weights.sum(1))
        charts += [chart("Profit", profit), chart("Position, as a share of wealth", position, tickformat=".0%")]
    turnover = both(lambda track: track.turnover[1:])
    return [
        *charts,
        chart("Drawdown", both(lambda track: -drawdown(track.returns)), tickformat=".0%"),
        weight_chart(agent),
        chart("Turnover a day, after the first purchase", turnover, tickformat=".1%", rangemode="tozero"),
        chart("Costs paid", both(lambda track: track.cost.sum(1).cumsum()), rangemode="tozero"),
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
            charts.append(chart(f"{key}, by step", traces))
    return charts
