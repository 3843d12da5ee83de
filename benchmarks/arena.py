"""
The learners on 25 real cases in nine markets: python benchmarks/arena.py [--agents ...] [--tuning]

It measures the cells that results/arena.jsonl lacks, and prints the table of docs/results.md. The prices, the cases
and the scorer are outside the repository.

hindsight, scmdp_sac, boosted   `train` at its defaults, with seed 0
prior                           the prior alone, and the classical portfolios beside it
pretrained                      a network that learned from all markets' members, from nothing, as it comes
pretrained_on_prior             the same, having started from the prior
"""

import argparse
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from cells import markdown, measure_missing, scorer, stored

import sb3_semioffline as so
from sb3_semioffline.evaluation.classical import CLASSICAL
from sb3_semioffline.simulation.objectives import ORDINARY_VOLATILITY

LEARNERS = ("hindsight", "scmdp_sac", "boosted")
PRETRAINED = ("pretrained", "pretrained_on_prior")
AGENTS = (*LEARNERS, "prior", *PRETRAINED)
LAST_TUNING_YEAR = 2016
# A case gets the latest network whose last year ends before the case's validation begins.
VINTAGES = (1993, 2007, 2009, 2012)
PRETRAINING_STEPS = 200_000
PRETRAINING = {"batch_size": 16, "horizon": 32, "learning_rate": 6e-3, "validation": None}
# For pretraining: each market's first year with members. Coins begin after the last vintage.
FIRST_YEARS = {
    "industries": 1965,
    "us": 2001,
    "china": 2006,
    "india": 2004,
    "brazil": 2003,
    "funds": 1999,
    "eurozone": 2003,
    "hongkong": 2003,
}


class Pretrainer(so.Hindsight):
    """
    Markets of survivors teach that volatile assets win, so it minds risk four times as much as `sharpe` does. Returns
    are in units of each market's volatility, so that all markets count alike. It does not time them.
    """

    follows_objective = True

    def _setup_model(self):
        super()._setup_model()
        self.policy.actor.timing.requires_grad_(False)

    def utility(self, outcome):
        own = outcome.returns / outcome.backdrop.volatility
        straying = own - outcome.anchor_returns / outcome.backdrop.volatility
        return ORDINARY_VOLATILITY * (own - 0.06 * own.square() - 0.03 * straying.square()).mean()


so.register_algorithm("pretrainer", Pretrainer)


class Arena:
    def __init__(self, shared, folder):
        self.scorer = scorer(shared / "arena.py")
        self.prices = shared / "arena"
        self.cases = self.scorer.read_cases(self.prices).set_index("case", drop=False)
        self.folder = folder
        self.pretrained = cache(self._pretrain)

    def _pretrain(self, last_year, init):
        names = [name for name, first_year in FIRST_YEARS.items() if first_year < last_year]
        members = [self.prices / f"{name}_members.csv" for name in names]
        env_kwargs = {
            "data": [self.prices / f"{name}.parquet" for name in names],
            "members": [path if path.exists() else None for path in members],
            "splits": "keep",  # the prices are adjusted, and a real fall can look like a split
            "end": f"{last_year}-12-31",
            "test_start": "none",
        }
        settings = {"env_kwargs": env_kwargs, "hyperparams": PRETRAINING, "init": init}
        run = so.train(
            "pretrainer", "Portfolio-v0", seed=0, n_timesteps=PRETRAINING_STEPS, folder=self.folder, **settings
        )
        return run.model()

    def _model(self, agent, env_kwargs):
        if agent in LEARNERS:
            return so.train(agent, "Portfolio-v0", seed=0, env_kwargs=env_kwargs, folder=self.folder).model()
        env = so.make_vec_env("Portfolio-v0", **env_kwargs)
        if agent == "prior":
            model = so.Hindsight("MultiInputPolicy", env)
            so.start_from_prior(model)
            return model
        validation_year = env.env.market.dates[env.env.spans.validation.start].year
        last_year = max(year for year in VINTAGES if year < validation_year)
        return self.pretrained(last_year, "none" if agent == "pretrained" else None)

    def measure(self, case, market, last_year, agent):
        row = self.cases.loc[case]
        prices = self.scorer.prices_of(self.prices, row)
        env_kwargs = {"data": prices, "test_start": f"{row.test_start:%Y-%m-%d}", "cash_rate": row.cash_rate}
        started = time.process_time()
        model = self._model(agent, env_kwargs)
        figures = {"cpu_seconds": time.process_time() - started}

        env = so.make_vec_env("Portfolio-v0", span="test", **env_kwargs)
        tracks = so.backtest(model, env, baselines=CLASSICAL if agent == "prior" else "none").tracks
        wealth = {name: pd.Series(track.wealth, track.dates) for name, track in tracks.items() if name != "benchmark"}
        wealth |= self.scorer.references(self.prices, row)
        equal = wealth.pop("equal")
        equal_sharpe, equal_drawdown = self.scorer.figures(equal, row.cash_rate)
        for name, curve in wealth.items():
            sharpe, drawdown = self.scorer.figures(curve, row.cash_rate)
            figures |= {f"{name} gain": sharpe - equal_sharpe, f"{name} drawdown": drawdown - equal_drawdown}
        years = (equal.index[-1] - equal.index[0]).days / 365.25
        growth = [(curve.iloc[-1] / curve.iloc[0]) ** (1 / years) for curve in (wealth["agent"], equal)]
        volatility = wealth["agent"].pct_change().std() / equal.pct_change().std()
        return figures | {"agent return": growth[0] - growth[1], "agent volatility": volatility - 1}


def table():
    cells = stored("arena")
    columns = {f"`{agent}`": (cells[cells["agent"] == agent], "agent") for agent in AGENTS}
    columns |= {name.replace("_", " "): (cells[cells["agent"] == "prior"], name) for name in ("rule", *CLASSICAL)}
    rows = {}
    for title, (own, name) in columns.items():
        if own.empty:
            continue

        def mean(some, figure, name=name):
            """Each market counts the same."""
            return some.groupby("market")[f"{name} {figure}"].mean().mean()

        is_tuning = own["last_year"] <= LAST_TUNING_YEAR
        spans = {"all": own, "to 2016": own[is_tuning], "later": own[~is_tuning]}
        by_market = dict(iter(own.groupby("market", sort=False)))
        rows[title] = {label: f"{mean(some, 'gain'):+.2f}" for label, some in (spans | by_market).items()}
        rows[title]["drawdown"] = f"{100 * mean(own, 'drawdown'):+.1f}"
        rows[title]["volatility"] = f"{mean(own, 'volatility'):+.0%}" if name == "agent" else ""
        rows[title]["median return"] = f"{100 * own['agent return'].median():+.1f}" if name == "agent" else ""
    return markdown(pd.DataFrame(rows).T)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", nargs="*", default=AGENTS, choices=AGENTS)
    parser.add_argument("--tuning", action="store_true", help="only the cases that end by 2016")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder of the scorer")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        arena = Arena(args.shared, folder)
        cases = [case for case in arena.cases.itertuples() if case.end.year <= LAST_TUNING_YEAR or not args.tuning]
        cells = [
            {"case": case.case, "market": case.market, "last_year": case.end.year, "agent": agent}
            for agent in args.agents
            for case in cases
        ]
        measure_missing("arena", cells, arena.measure)
    print(table())
