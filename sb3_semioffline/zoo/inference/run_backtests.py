"""Backtests of stored runs."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sb3_semioffline.evaluation.backtesting import is_picked_late
from sb3_semioffline.evaluation.result import Backtest
from sb3_semioffline.evaluation.trial import BacktestOptions
from sb3_semioffline.market.spans import Date
from sb3_semioffline.market.spec import PriceSource
from sb3_semioffline.zoo.inference.ensemble import Ensemble, Runs, count_trials, learning_curves, open_runs
from sb3_semioffline.zoo.inference.run_prices import Tickers, has_ticker, input_paths, option_paths, stored_or_given

MOST_NAMED_RUNS = 3


def backtest_runs(
    runs: Runs,
    *,
    data: PriceSource | None = None,
    tickers: Tickers = None,
    start: Date | None = None,
    end: Date | None = None,
    rules: dict[str, Any] | None = None,
    baselines: str | Sequence[str] | None = None,
    classical: bool = True,
    risk_free: float = 0.0,
    **reading: Any,
) -> Backtest:
    """
    Backtest a run, or several as an ensemble, by default on its own prices and test span.

    :param runs: A run or its folder, or a list of them
    :param data: Prices to use in place of those stored with the run
    :param tickers: Other tickers of ``data`` to trade, or ``"all"``
    :param start: The first decision day; by default the first that no run has seen
    :param end: The last day
    :param rules: Changes to the mandate, such as ``{"commission": 0.002}``
    :param baselines: The names of those to run beside the benchmark, or ``none``
    :param classical: Without ``baselines``: whether to run momentum and the four risk-based portfolios too
    :param risk_free: A rate a year, for the Sharpe and Sortino ratios, where the mandate has no ``cash_rate``
    :param reading: How to read ``data``; ``features`` gives the functions that the run was trained with
    """
    opened = open_runs(runs)
    rules = rules or {}
    own_tickers = opened[0].data["tickers"]
    prices = stored_or_given(opened, data, rules, reading)
    if tickers is None and not any(has_ticker(prices[0], ticker) for ticker in own_tickers):
        tickers = "all"

    ensemble = Ensemble.assemble(opened, prices, tickers, rules)
    traded = ensemble.simulator.market.tickers
    options = BacktestOptions(
        baselines=baselines,
        classical=classical,
        trials=count_trials(opened),
        risk_free=risk_free,
        picked_late=is_picked_late(opened[0].config.env) and traded == own_tickers,
    )
    days = ensemble.days(start, end)
    result = Backtest(ensemble.simulator, ensemble.agents, days, ensemble.first_unseen, ensemble.observed, options)

    words = ["sb3-semioffline", "backtest", *(str(run.path) for run in opened)]
    if isinstance(data, str | Path):
        words += ["--data", str(data)]
    if tickers is not None:
        words += ["--tickers", *traded]
    if rules:
        words += ["--env-kwargs", *(f"{name}:{value}" for name, value in rules.items())]
    label = ensemble.simulator.market.prices.label
    words += ["--start", label(days[0]), "--end", label(days[-1])]
    result.commands = [*(line for run in opened for line in run.recipe()), shlex.join(words)]
    result.title = (
        ", ".join(ensemble.agents) if len(opened) <= MOST_NAMED_RUNS else f"An ensemble of {len(opened)} runs"
    )
    result.curves = learning_curves(dict(zip(ensemble.agents, opened, strict=True)))
    result.notes += ensemble.notes
    result.inputs = input_paths(opened, data) + option_paths(rules | reading)
    return result
