"""One or more runs, set up to trade some prices as an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
import yaml

from sb3_semioffline.common.agents import ModelAgent as Agent
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.sources import to_tickers
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.market.spans import first_day, parse_date
from sb3_semioffline.simulation.rules import Rules
from sb3_semioffline.simulation.simulator import Simulator
from sb3_semioffline.zoo.algorithms import TIED_TO_TICKERS
from sb3_semioffline.zoo.runs import Run

Runs = str | PathLike | Sequence[str | PathLike]


def open_runs(paths: Runs) -> list[Run]:
    paths = [paths] if isinstance(paths, str | PathLike) else paths
    runs = [path if isinstance(path, Run) else Run(fspath(path)) for path in paths]
    for run in runs:
        if not run.data:
            raise UserError(f"{run.path} is a run on {run.config.env}, which has no market; use enjoy")
    return runs


def count_trials(runs: Sequence[Run]) -> int:
    """The runs on the same tickers in these runs' log folders, whatever their algorithm."""
    folders = {run.path.resolve().parent.parent for run in runs}
    tickers = yaml.safe_dump({"data": {"tickers": runs[0].data["tickers"]}}, allow_unicode=True).removeprefix("data:")
    tickers += "  late_listings"  # the next key, so that a longer list does not match
    paths = {
        path
        for folder in folders
        for path in folder.glob("*/*-v0_*/config.yml")
        if path.with_name("best_model.zip").exists()
    }
    paths |= {run.path.resolve() / "config.yml" for run in runs}
    return max(sum(tickers.encode() in path.read_bytes() for path in paths), len(runs))


def learning_curves(runs: dict[str, Run]) -> dict[str, pd.DataFrame]:
    return {name: pd.read_csv(path) for name, run in runs.items() if (path := run.path / "progress.csv").exists()}


def has_ticker(prices: Prices, ticker: str) -> bool:
    return ticker_key(ticker) in map(ticker_key, prices.close.columns)


def choose_universe(run: Run, prices: Prices, tickers: Sequence[str] | str | None) -> tuple[Prices, list[str]]:
    """The run's own tickers, unless the user names others; and notes on that."""
    own = run.data["tickers"]
    if tickers is not None:
        names = to_tickers(tickers if isinstance(tickers, str) else ",".join(tickers)) or []
        prices = prices if names == ["all"] else prices.select(names)
        if prices.tickers != own and run.config.algo in TIED_TO_TICKERS:
            raise UserError(f"{run.config.algo} has weights for each of its tickers, so it cannot trade others")
        return prices, [f"The agent trades {len(prices.tickers)} assets of {prices.source}; it knew {len(own)}."]
    # A file cannot hold a ticker that lists after it ends, and need not hold one that died before it begins.
    absent = {t for t, date in run.data["late_listings"].items() if date > f"{prices.dates[-1]:%Y-%m-%d}"}
    absent |= {t for t, date in run.data["early_endings"].items() if date < f"{prices.dates[0]:%Y-%m-%d}"}
    found = [ticker for ticker in own if has_ticker(prices, ticker)]
    if missing := [ticker for ticker in own if ticker not in {*found, *absent}]:
        raise UserError(
            f"{prices.source} has no prices up to {prices.dates[-1]:%Y-%m-%d} for {', '.join(missing[:20])}, which "
            "the model needs; add them, or trade the file's own assets with --tickers all"
        )
    others = len(prices.tickers) - len(found)
    notes = [f"{others} tickers of {prices.source} are not the run's and are left out; --tickers all trades them."]
    prices = prices.select(found).map(lambda table: table.reindex(columns=own))
    if prices.index is None and run.prices.index is not None and prices.dates.isin(run.prices.dates).all():
        prices = replace(prices, index=run.prices.index.reindex(prices.dates))  # gaps are filled as in training
    return prices, notes * bool(others)


@dataclass(frozen=True)
class Team:
    """Each agent observes as its own run did. All trade one account, under the runs' common rules."""

    runs: list[Run]
    agents: dict[str, Agent]
    notes: list[str]

    @classmethod
    def assemble(
        cls,
        runs: list[Run],
        prices: Sequence[Prices],
        tickers: Any = None,
        rules: dict[str, Any] | None = None,
    ) -> "Team":
        """:param prices: Each run's, as its features may differ from the others'"""
        for name in rules or {}:
            check_choice("trading rule", name, Rules.model_fields)
        agents, notes = {}, []
        for run, given in zip(runs, prices, strict=True):
            chosen, said = choose_universe(run, given, tickers)
            simulator = run.simulator(chosen, **rules or {})
            name = f"{run.config.algo}/{run.path.resolve().name}"
            agents[str(run.path) if name in agents else name] = Agent(simulator, run.model(simulator))
            notes += [*given.notes, *said] + [f"{run.path} has not finished training."] * (not run.result["finished"])
        team = cls(runs, agents, list(dict.fromkeys(notes)))
        for name, agent in agents.items():
            ours, theirs = team.simulator, agent.simulator
            if theirs.rules != ours.rules or not theirs.market.prices.close.equals(ours.market.prices.close):
                raise UserError(f"the runs of an ensemble must share tickers, prices and trading rules; {name} differs")
        return team

    @property
    def simulator(self) -> Simulator:
        return next(iter(self.agents.values())).simulator

    @property
    def last_seen(self) -> pd.Timestamp:
        """The last day that any run trained or validated on."""
        return pd.Timestamp(max(run.data["validation"][1] for run in self.runs))

    @property
    def first_unseen(self) -> int:
        return int(np.searchsorted(self.simulator.market.dates, self.last_seen, side="right"))


def span_of(team: Team, start: Any, end: Any) -> range:
    prices = team.simulator.market.prices
    dates = prices.dates
    first = team.first_unseen if start is None else first_day(prices, "--start", start)
    stop = len(dates) if end is None else int(dates.searchsorted(parse_date("--end", end), side="right"))
    if first < (needed := max(run.warm_up for run in team.runs)):
        first = needed if start is None else first
        team.notes.append(
            f"The indicators need {needed} days of history, so "
            + (
                "the backtest skips them."
                if start is None
                else "the agent's first decisions differ from its usual ones."
            )
        )
    if stop - first < 2:
        raise UserError(
            f"no two days lie between --start and --end: {prices.source} runs from {dates[0]:%Y-%m-%d} to "
            f"{dates[-1]:%Y-%m-%d}, and by default a backtest starts after {team.last_seen:%Y-%m-%d}, the last day seen"
        )
    return range(first, stop)
