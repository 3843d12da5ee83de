"""The backtest as one self-contained page."""

import calendar
import html
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from sb3_semioffline.envs.trading import TradingSimulator
from sb3_semioffline.evaluation.display import figure_rows
from sb3_semioffline.evaluation.metrics import drawdown
from sb3_semioffline.evaluation.result import Backtest

NAMED_ASSETS, LISTED_TRADES, MAX_POINTS = 12, 200, 500
COLOURS = {"agent": "#1f5fbf", "equal_weight": "#222222", "buy_and_hold": "#e08a1e"}
Chart = dict[str, Any]


def trace(name: str, values: pd.Series, **style: Any) -> Chart:
    x = values.index.strftime("%Y-%m-%d") if isinstance(values.index, pd.DatetimeIndex) else values.index
    line = {"width": 2.4 if name == "agent" else 1.2} | ({"color": COLOURS[name]} if name in COLOURS else {})
    y = [float(f"{value:.6g}") for value in values]
    # Plotly reads tags in names, and fills in %{...}.
    return {
        "name": html.escape(name).replace("%", "&#37;"),
        "x": list(x),
        "y": y,
        "mode": "lines",
        "line": line,
    } | style


def chart(title: str, traces: list[Chart], **y_axis: Any) -> Chart:
    return {"title": title, "traces": traces, "y_axis": y_axis}


def weight_chart(weights: pd.DataFrame) -> Chart:
    """The largest holdings by name, so that the chart stays readable however many there are."""
    weights = weights.iloc[1 :: len(weights) // MAX_POINTS + 1]
    assets = weights.iloc[:, :-1]
    named = assets.mean().nlargest(NAMED_ASSETS).index
    stacked: Chart = {"stackgroup": "weights", "line": {"width": 0.5}}
    traces = [trace(ticker, assets[ticker], **stacked) for ticker in named]
    if others := assets.shape[1] - len(named):
        traces.append(trace(f"{others} others", assets.drop(columns=named).sum(axis=1), fillcolor="#c9d3df", **stacked))
    traces.append(trace("cash", weights.iloc[:, -1], fillcolor="#f1ecd9", **stacked))
    if assets.shape[1] <= 4 * NAMED_ASSETS:
        return chart("Weights", traces, tickformat=".0%")
    return chart(
        f"Weights of the {NAMED_ASSETS} largest of {assets.shape[1]} holdings, and cash",
        [*traces[:-2], traces[-1]],
        tickformat=".0%",
    )


def history_charts(result: Backtest) -> list[Chart]:
    equity, agent, dates = result.equity, result.agent, result.agent.dates
    pair = ["agent", "equal_weight"]
    drawn = [name for name in equity if name in pair or result.tracks[name] is not result.tracks["equal_weight"]]
    charts = []
    if isinstance(agent.simulator, TradingSimulator):
        pair = ["agent", "buy_and_hold"]
        invested = {name: pd.Series(result.tracks[name].account.weights.sum(1), dates) for name in pair}
        charts += [
            chart("Profit", [trace(name, equity[name] - equity[name].iloc[0]) for name in pair]),
            chart(
                "Position, as a share of wealth",
                [trace(*item) for item in invested.items()],
                tickformat=".0%",
            ),
        ]
    drawdowns = [trace(name, pd.Series(-drawdown(result.tracks[name].returns), dates)) for name in pair]
    turnover = [trace(name, pd.Series(result.tracks[name].turnover, dates[1:]).iloc[1:]) for name in pair]
    costs = [trace(name, pd.Series(result.tracks[name].cost.sum(1).cumsum(), dates[1:])) for name in pair]
    return [
        chart("Wealth", [trace(name, equity[name]) for name in drawn], type="log"),
        *charts,
        chart("Drawdown", drawdowns, tickformat=".0%"),
        weight_chart(result.weights),
        chart("Turnover a day, after the first purchase", turnover, tickformat=".1%", rangemode="tozero"),
        chart("Costs paid", costs, rangemode="tozero"),
    ]


def learning_charts(curves: dict[str, pd.DataFrame]) -> list[Chart]:
    charts = []
    for key in (
        "validation/score",
        "rollout/ep_rew_mean",
        "train/critic_loss",
        "train/loss",
        "train/value_loss",
    ):
        series = {
            name: curve.set_index("time/total_timesteps")[key].replace([np.inf, -np.inf], np.nan).dropna()
            for name, curve in curves.items()
            if key in curve
        }
        if series:
            charts.append(chart(f"{key}, by step", [trace(*item, mode="lines+markers") for item in series.items()]))
    return charts


def monthly_returns(result: Backtest) -> dict[int, list[float | None]]:
    """Each year's months, then its total."""
    growth = 1 + pd.Series(result.agent.returns, result.agent.dates[1:])
    months = growth.groupby([growth.index.year, growth.index.month]).prod() - 1
    years = growth.groupby(growth.index.year).prod() - 1
    return {year: [*(months.get((year, m)) for m in range(1, 13)), total] for year, total in years.items()}


def render(result: Backtest) -> str:
    trades = result.trades.assign(value=lambda table: (table["shares"] * table["price"]).abs())
    seen = result.agent.dates[result.in_sample].strftime("%Y-%m-%d")
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    return template.render(
        result=result,
        figure_rows=figure_rows,
        history=history_charts(result),
        learning=learning_charts(result.curves),
        in_sample=[seen[0], seen[-1]] if len(seen) else None,
        months=[*calendar.month_abbr[1:], "Year"],
        monthly=monthly_returns(result),
        trades=list(trades.nlargest(LISTED_TRADES, "value").sort_index().itertuples()),
        n_trades=len(trades),
        plotly=get_plotlyjs(),
    )
