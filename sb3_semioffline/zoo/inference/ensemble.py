"""One or more runs, set up to trade some prices together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import Agent, make_agent
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import latest, stamp
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.evaluation.orders import Opening
from sb3_semioffline.evaluation.strategies import mean_of
from sb3_semioffline.market.spans import Date, days_up_to, first_day
from sb3_semioffline.simulation.account import mark
from sb3_semioffline.simulation.mandate import Mandate
from sb3_semioffline.simulation.simulator import Simulator
from sb3_semioffline.zoo.inference.run_prices import Tickers, choose_universe
from sb3_semioffline.zoo.parts import env_with_names
from sb3_semioffline.zoo.run_records import Handover
from sb3_semioffline.zoo.runs import Run

RunPath = str | PathLike[str]
Runs = RunPath | Sequence[RunPath]


def open_runs(paths: Runs) -> list[Run]:
    paths = [paths] if isinstance(paths, str | PathLike) else paths
    if not paths:
        raise UserError("give at least one run")
    return [path if isinstance(path, Run) else Run(path) for path in paths]


def checked_rules(rules: Mapping[str, Any] | None) -> dict[str, Any]:
    """Changes to a mandate, with classes and functions by their names."""
    for name in rules or {}:
        check_choice("setting of the mandate", name, Mandate.model_fields)
    return env_with_names(rules or {}, may_import=True)


def count_trials(runs: Sequence[Run]) -> int:
    """The trained runs on the same tickers in these runs' log folders, whatever their algorithm."""
    tickers = set(runs[0].data["tickers"])
    own = {run.path.resolve() for run in runs}
    log_folders = {path.parent.parent for path in own}
    others = {model.parent for folder in log_folders for model in folder.glob("*/[!.]*/best_model.zip")} - own
    trials = len(runs)
    for path in others:
        with suppress(UserError):  # a damaged run, or one without a market, was not tried on these prices
            if set(Run(path).data["tickers"]) == tickers:
                trials += 1
    return trials


def learning_curves(runs: Mapping[str, Run]) -> dict[str, pd.DataFrame]:
    return {name: run.log() for name, run in runs.items()}


@dataclass(frozen=True)
class Ensemble:
    """
    Each agent observes as its own run did. All trade one account, under the runs' common mandate.

    :param notes: What the user should know of the runs and of the choice of tickers
    """

    runs: list[Run]
    agents: dict[str, Agent]
    notes: list[str]

    @classmethod
    def assemble(
        cls, runs: list[Run], prices: Sequence[Prices], tickers: Tickers = None, rules: Mapping[str, Any] | None = None
    ) -> Self:
        """
        :param prices: Each run's, as its features may differ from the others'
        :param rules: Changes to the runs' mandate
        """
        rules = checked_rules(rules)
        agents: dict[str, Agent] = {}
        notes = []
        for run, given in zip(runs, prices, strict=True):
            chosen, remarks = choose_universe(run, given, tickers)
            notes += remarks
            if not run.result["finished"]:
                notes.append(f"{run.path} has not finished training.")
            simulator = run.simulator(chosen, **rules)
            name = f"{run.config.algo}/{run.path.resolve().name}"
            if name in agents:  # from another log folder, or given twice
                name = f"{run.path} ({len(agents) + 1})"
            agents[name] = make_agent(run.model(simulator), run.acting_env(simulator), len(chosen.dates) - 1)

        ensemble = cls(runs, agents, list(dict.fromkeys(notes)))
        for name, agent in agents.items():
            same_prices = agent.simulator.market.prices.close.equals(ensemble.simulator.market.prices.close)
            if not same_prices or agent.simulator.mandate != ensemble.simulator.mandate:
                raise UserError(f"the runs of an ensemble must share tickers, prices and mandate; {name} differs")
        return ensemble

    @property
    def simulator(self) -> Simulator:
        return next(iter(self.agents.values())).simulator

    @property
    def observed(self) -> list[Prices]:
        """The distinct prices and features that the agents read."""
        return list(dict.fromkeys(agent.simulator.market.prices for agent in self.agents.values()))

    @property
    def last_seen(self) -> str:
        """The last day that any run trained or validated on."""
        return str(latest(*(run.data["last_seen"] for run in self.runs)))

    @property
    def first_unseen(self) -> int:
        return days_up_to(self.simulator.market.prices, self.last_seen)

    @property
    def warm_up(self) -> int:
        return max(run.warm_up for run in self.runs)

    def opening(self) -> Opening:
        """Where orders go on from: the backtest's first day, or what updated runs were handed."""
        market = self.simulator.market
        handovers = [run.handover for run in self.runs if run.handover is not None]
        days = {(handover["first_day"], handover["day"]) for handover in handovers}
        is_handed_over = len(handovers) == len(self.runs) and len(days) == 1
        if not (is_handed_over and pd.Timestamp(handovers[0]["day"]) in market.dates):
            return Opening.after(market.prices, self.last_seen, self.warm_up)
        first_day, day = (max(days_up_to(market.prices, date) - 1, 0) for date in days.pop())
        weights = pd.DataFrame([handover["weights"] for handover in handovers], columns=market.tickers, dtype=float)
        wealth = np.float64(handovers[0]["wealth"])
        holdings = wealth * weights.fillna(0).mean().to_numpy()
        return Opening(first_day, (day, mark(wealth - holdings.sum(), holdings / market.close[day], market.close[day])))

    def hand_over(self, renamed: Mapping[str, str]) -> Handover:
        """
        What a successor needs to go on from the last close.

        :param renamed: The successor's names for some tickers
        """
        market = self.simulator.market
        day = len(market.dates) - 1
        opening = self.opening()
        account = self.simulator.start(day).account
        if self.simulator.steers_fractions:
            account = opening.fractional_account(self.simulator, mean_of(list(self.agents.values())), day)
        first_day = min(opening.first_day, day)
        if isinstance(period := self.simulator.mandate.rebalance, int):  # the latest decision, which later files hold
            first_day = day - (day - first_day) % period
        held = zip(market.tickers, account.weights.tolist(), strict=True)
        return {
            "first_day": market.prices.label(first_day),
            "day": market.prices.label(day),
            "wealth": float(account.wealth),
            "weights": {renamed.get(ticker, ticker): weight for ticker, weight in held if weight},
            "renamed": {was: renamed.get(now, now) for was, now in self.renamed.items()} | dict(renamed),
        }

    @property
    def renamed(self) -> dict[str, str]:
        """As in ``Handover``."""
        return {was: now for run in self.runs if run.handover for was, now in run.handover["renamed"].items()}

    def days(self, start: Date | None = None, end: Date | None = None) -> range:
        """The days of a backtest: by default, all that follow both the last day seen and the warm-up."""
        prices = self.simulator.market.prices
        extent = f"{prices.source} runs from {stamp(prices.dates[0])} to {stamp(prices.dates[-1])}"
        stop = len(prices.dates) if end is None else days_up_to(prices, end, "--end")
        if start is not None:
            first = first_day(prices, "--start", start)
            if stop - first < 2:
                raise UserError(f"no two days lie between --start and the end: {extent}")
            if first < self.warm_up:
                self.notes.append(
                    f"The indicators need {self.warm_up} bars of history, so the agent's first decisions differ "
                    "from its usual ones."
                )
            return range(first, stop)

        if stop - self.warm_up < 2:
            raise UserError(
                f"{prices.source} has {stop} days to use, and the indicators need {self.warm_up} to warm up before "
                "a backtest begins; add earlier prices"
            )
        if stop - self.first_unseen < 2:
            raise UserError(
                f"the agent has seen the days up to {self.last_seen}, and no two follow: {extent}. Give newer "
                "prices with --data, or backtest in-sample with --start"
            )
        if self.first_unseen < self.warm_up:
            self.notes.append(f"The indicators need {self.warm_up} bars of history, so the backtest skips them.")
        return range(max(self.first_unseen, self.warm_up), stop)
