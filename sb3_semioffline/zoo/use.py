"""What trained runs are for: backtests, orders and the audit."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch as th

from sb3_semioffline.common.agents import ModelAgent as Agent
from sb3_semioffline.common.trust import set_trust
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.holdings import read_holdings
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.audit import Check, check_decisions, check_features, check_fills
from sb3_semioffline.evaluation.backtesting import BacktestOptions, is_picked_late, run_backtest
from sb3_semioffline.evaluation.orders import Orders, make_orders
from sb3_semioffline.evaluation.result import Backtest
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.listings import GRACE_DAYS, last_priced_days
from sb3_semioffline.market.lookahead import change_future
from sb3_semioffline.market.spans import parse_date
from sb3_semioffline.simulation.trading_simulator import TradingSimulator
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.team import Runs, Team, count_trials, has_ticker, learning_curves, open_runs, span_of
from sb3_semioffline.zoo.training import make_keep_best, make_model

STALE = pd.Timedelta(days=4)  # a long weekend is not


def read_once(runs: Sequence[Run], data: Any, reading: dict[str, Any]) -> list[Prices]:
    """Each run's prices, read once for each distinct set of features."""
    keys = [(str(run.config.env_kwargs["features"]), data is None and run.data["sha256"]) for run in runs]
    read = {key: run.read(data, **reading) for key, run in dict(zip(keys, runs, strict=True)).items()}
    return [read[key] for key in keys]


def backtest_runs(
    runs: Runs,
    *,
    data: Any = None,
    tickers: Sequence[str] | str | None = None,
    start: Any = None,
    end: Any = None,
    rules: dict[str, Any] | None = None,
    classical: bool = True,
    risk_free: float = 0.0,
    **reading: Any,
) -> Backtest:
    """
    Backtest a run, or several as an ensemble, by default on its own prices and test span.

    :param tickers: Other tickers of ``data`` to trade, or ``"all"``
    :param rules: Changes to the trading rules, such as ``{"commission": 0.002}``
    :param reading: How to read ``data``; ``features`` gives the functions that the run was trained with
    """
    opened = open_runs(runs)
    prices = [run.prices for run in opened] if data is None else read_once(opened, data, reading)
    if tickers is None and not any(has_ticker(prices[0], ticker) for ticker in opened[0].data["tickers"]):
        tickers = "all"
    team = Team.assemble(opened, prices, tickers, rules)
    days = span_of(team, start, end)
    result = run_backtest(
        team.simulator,
        team.agents,
        days,
        team.first_unseen,
        prices,
        BacktestOptions(
            classical=classical,
            trials=count_trials(opened),
            risk_free=risk_free,
            picked_late=is_picked_late(opened[0].config.env)
            and team.simulator.market.tickers == opened[0].data["tickers"],
        ),
    )
    words = ["sb3-semioffline", "backtest", *(str(run.path) for run in opened)]
    words += ["--data", str(data)] * isinstance(data, str | Path)
    words += ["--tickers", *team.simulator.market.tickers] * (tickers is not None)
    words += ["--env-kwargs", *(f"{name}:{value}" for name, value in (rules or {}).items())] * bool(rules)
    words += ["--start", f"{result.agent.dates[0]:%Y-%m-%d}", "--end", f"{result.agent.dates[-1]:%Y-%m-%d}"]
    result.commands = [*(line for run in opened for line in run.recipe()), shlex.join(words)]
    result.title = ", ".join(team.agents) if len(opened) < 4 else f"An ensemble of {len(opened)} runs"
    result.curves = learning_curves(dict(zip(team.agents, opened, strict=False)))
    result.warnings += team.notes
    return result


def default_output(runs: Sequence[str]) -> Path:
    return Path(runs[0], "backtest" if len(runs) == 1 else "backtest_ensemble")


def orders_for(
    runs: Runs,
    holdings: Any,
    *,
    data: Any = None,
    tickers: Sequence[str] | str | None = None,
    as_of: Any = None,
    **reading: Any,
) -> Orders:
    """
    The orders that a run, or an ensemble, would place. Nothing is placed.

    :param holdings: A file, a DataFrame or a mapping of tickers to shares, with ``cash``
    :param data: The latest prices. By default the run's own if they reach ``as_of``, else its source again
    :param as_of: The day at whose close to decide; by default the latest
    """
    opened, date = open_runs(runs), None if as_of is None else parse_date("--as-of", as_of)
    if (
        data is None
        and not reading.get("refresh")
        and ((date is not None and date <= opened[0].prices.dates[-1]) or not opened[0].has_source())
    ):
        prices = [run.prices for run in opened]
    else:
        prices = read_once(opened, data, reading)
    source, history = prices[0].source, len(prices[0].between(None, date).dates)
    if history < (needed := max(run.warm_up for run in opened)):
        raise UserError(f"{source} has {history} days up to the decision, and the indicators need {needed}")
    team = Team.assemble(opened, [table.between(None, date) for table in prices], tickers)
    simulator, notes = team.simulator, team.notes
    last = simulator.market.dates[-1]
    if date is not None and date - last > STALE:
        raise UserError(f"the prices are stale: {source} ends on {last:%Y-%m-%d}, and --as-of is {date:%Y-%m-%d}")
    if date is not None and date > last:
        notes.append(f"{source} has no prices on {date:%Y-%m-%d}, so the close before it is used.")
    if date is None and (age := pd.Timestamp.today().normalize() - last) > STALE:
        notes.append(f"The prices are stale: they end {age.days} days ago. Pass newer ones with --data or --refresh.")

    shares, cash = read_holdings(holdings, simulator.market.tickers, reading.get("decimal"))
    first = min(team.first_unseen, len(simulator.market.dates) - 1)
    orders = make_orders(
        simulator,
        list(team.agents.values()),
        shares,
        cash,
        first,
        last_priced_days(simulator.market.prices) + GRACE_DAYS < len(simulator.market.dates),
    )
    if isinstance(simulator, TradingSimulator) and not 0.25 < orders.wealth / simulator.rules.cash < 4:
        notes.append(
            f"This agent sees wealth against a start of {simulator.rules.cash:,.0f}; train with cash set to yours."
        )
    return replace(orders, notes=notes + orders.notes)


def audit_run(path: str | Path | Run) -> list[Check]:
    """Check a run for look-ahead from the prices to the weights, and reconcile its fills with its wealth."""
    (run,) = open_runs(path)
    prices, model = run.prices, run.model()
    set_trust(model.policy, 1)
    unseen = int(prices.dates.searchsorted(run.data["validation"][1], side="right"))
    first = unseen if len(prices.dates) - unseen > 2 else int(prices.dates.searchsorted(run.data["validation"][0]))
    days = range(first, len(prices.dates))

    def make(given: Prices) -> tuple[Any, Agent]:
        simulator = run.simulator(given)
        return simulator, Agent(simulator, model)

    checks = [Check(True, f"the stored prices match the hash in config.yml, {run.data['sha256'][:12]}")]
    checks += check_features(prices) + check_decisions(make, prices, days)
    if run.data["test"]:
        ours, theirs = (brief_training(run, given) for given in (prices, change_future(prices, unseen - 1)))
        same = all(th.equal(ours[name], theirs[name]) for name in ours)
        checks.append(Check(same, "changing the test span changes no weight of a briefly retrained model"))
    return checks + check_fills(Track.follow(*make(prices), days))


def brief_training(run: Run, prices: Prices) -> dict[str, th.Tensor]:
    """The run's training and checkpoint choice, for a few hundred steps."""
    hyperparams = (
        run.config.hyperparams | {"learning_starts": 0}
        if "learning_starts" in run.config.hyperparams
        else run.config.hyperparams
    )
    config = replace(run.config, hyperparams=hyperparams, n_threads=1)
    if config.validation is not None:
        config = replace(config, validation=config.validation | {"n_evaluations": 1})
    env_kwargs = run.env_kwargs() | {"data": prices}
    model, keep_best = make_model(config, env_kwargs, "cpu", None), make_keep_best(config, env_kwargs)
    kept = model.learn(min(config.n_timesteps, 32 * config.n_envs), keep_best).policy.state_dict()
    return kept | {f"last {name}": weights for name, weights in (keep_best.last_weights if keep_best else {}).items()}
