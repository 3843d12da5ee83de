"""
The SC-MDP paper's study under --preset paper, one cell at a time.

    python benchmarks/study.py list [PATTERN...]   the cells that are not measured yet
    python benchmarks/study.py run [PATTERN...]    measure them, and append each to results/study.jsonl
    python benchmarks/study.py tables              the tables of docs/study.md
    python benchmarks/study.py figure              docs/images/values.png

A cell is one run, named PART/MARKET/AGENT/SEED. A pattern is a shell pattern, such as 'table/Nasdaq-v0/*/0'.
Two processes may run at once if their patterns share no cell.

full     SC-MDP at the preset's full length
planted  SC-MDP and stock SAC on a planted edge, tested with and without a shift
table    Tables 2 to 5, with one budget for every agent
values   Figure 3
"""

import argparse
import json
import time
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback

import sb3_semioffline as so
from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.evaluation.metrics import sharpe
from sb3_semioffline.evaluation.value_curves import ValueCurves

RESULTS = Path(__file__).parent / "results" / "study.jsonl"
FIGURE = Path(__file__).parents[1] / "docs" / "images" / "values.png"

SEEDS = (0, 1, 2)
NASDAQ = "Nasdaq-v0"
MARKETS = (NASDAQ, "Csi300-v0", "Crypto-v0")
# A value moves a share tau (1 - gamma) of the way to its fixed point in an update, which is 1 / 20,000 here.
# The entropy coefficient moves that point for the first 40,000. Figure 3 gets seven times 20,000 more.
UPDATES = {"full": 30_000, "planted": 30_000, "table": 5_000, "values": 180_000}
UPDATES_A_POINT = 5000
LAST_POINTS = 4  # they span 20,000 updates, and their mean is where a curve ends
UPDATES_AN_OFFLINE_POINT = 500  # offline SAC diverges within a few of the others' points

NO_LEARNERS = {"policy_kwargs": {"non_stationary": False, "stationary": False}}
# Each agent's algorithm, and what it changes of the preset.
AGENTS = {
    "imitation": ("imitation", {}),
    "offline_sac": ("offline_sac", {}),
    "sac": ("sac", {}),
    "bcq_sac": ("bcq_sac", {}),
    "cql_sac": ("cql_sac", {}),
    "scmdp_sac": ("scmdp_sac", {}),
    "without_ns": ("scmdp_sac", {"policy_kwargs": {"non_stationary": False}}),
    "without_stnr": ("scmdp_sac", {"policy_kwargs": {"stationary": False}}),
    "semi_offline_sac": ("scmdp_sac", NO_LEARNERS),
}
ON_EVERY_MARKET = ("imitation", "offline_sac", "sac", "bcq_sac", "cql_sac", "scmdp_sac")
IN_FIGURE_3 = ("offline_sac", "semi_offline_sac", "bcq_sac", "cql_sac")
IMITATION_BATCH = 32
SAC_WARM_UP = 100

PLANTED = {"assets": 5, "days": 4000, "strength": 0.3, "horizon": 20}
PLANTED_TEST_DAY = 2500

FIGURES = ("total_return", "annual_return", "sharpe", "max_drawdown")
# The paper's PR, AR, SR and MDD on the test span.
PUBLISHED = {
    NASDAQ: {
        "imitation": (0.100, 0.106, 0.364, 0.470),
        "offline_sac": (0.521, 0.263, 1.278, 0.240),
        "sac": (0.398, 0.199, 1.342, 0.212),
        "bcq_sac": (0.442, 0.228, 1.324, 0.199),
        "cql_sac": (0.449, 0.194, 0.947, 0.283),
        "scmdp_sac": (0.563, 0.274, 1.306, 0.273),
        "without_ns": (0.278, 0.122, 1.022, 0.226),
        "without_stnr": (0.399, 0.191, 1.183, 0.256),
    },
    "Csi300-v0": {
        "imitation": (0.090, 0.091, 0.379, 0.201),
        "sac": (0.617, 0.343, 1.779, 0.238),
        "bcq_sac": (0.511, 0.295, 1.717, 0.199),
        "cql_sac": (0.561, 0.329, 1.705, 0.214),
        "scmdp_sac": (0.677, 0.345, 2.015, 0.206),
    },
    "Crypto-v0": {
        "imitation": (-0.414, -0.416, -0.575, 0.589),
        "sac": (-0.080, 0.081, 0.149, 0.482),
        "bcq_sac": (0.151, 0.153, 0.544, 0.487),
        "cql_sac": (-0.105, -0.107, 0.193, 0.521),
        "scmdp_sac": (0.227, 0.230, 0.644, 0.504),
    },
}


class Cell(NamedTuple):
    part: str
    market: str
    agent: str
    seed: int

    @property
    def name(self):
        return "/".join(map(str, self))

    @property
    def timesteps(self):
        """Those that give the part's number of updates. The algorithms count them differently."""
        updates = UPDATES[self.part]
        return {"imitation": IMITATION_BATCH * updates, "sac": SAC_WARM_UP + updates}.get(self.agent, updates)

    @property
    def n_points(self):
        """Those of its curves in Figure 3."""
        if self.part != "values":
            return 0
        return UPDATES["values"] // (UPDATES_AN_OFFLINE_POINT if self.agent == "offline_sac" else UPDATES_A_POINT)


def all_cells():
    cells = [Cell("full", NASDAQ, "scmdp_sac", seed) for seed in SEEDS]
    cells += [Cell("full", market, "scmdp_sac", 0) for market in MARKETS if market != NASDAQ]
    cells += [Cell("planted", "Portfolio-v0", agent, seed) for seed, agent in product(SEEDS, ("scmdp_sac", "sac"))]
    for market, seed in product(MARKETS, SEEDS):
        cells += [Cell("table", market, agent, seed) for agent in (AGENTS if market == NASDAQ else ON_EVERY_MARKET)]
    return cells + [Cell("values", NASDAQ, agent, 0) for agent in IN_FIGURE_3]


def read_results():
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {result["cell"]: result for result in map(json.loads, lines)}


def pending(patterns):
    """The cells that are not measured yet, in the order of the patterns."""
    finished = read_results()
    matching = [cell for pattern in patterns or ["*"] for cell in all_cells() if fnmatch(cell.name, pattern)]
    return [cell for cell in dict.fromkeys(matching) if cell.name not in finished]


# Measuring a cell


class Watcher(BaseCallback):
    """Keeps hold of the model as it trains, and measures its values ``n_points`` times."""

    def __init__(self, n_points):
        super().__init__()
        self.n_points = n_points
        self.curves = None

    def _on_training_start(self):
        if self.n_points:
            spans = self.training_env.get_attr("spans")[0]
            self.curves = ValueCurves({"train": spans.train, "test": spans.test}, self.n_points)
            self.curves.init_callback(self.model)

    def _on_step(self):
        return self.curves is None or self.curves.on_step()

    def figures(self):
        figures = {"updates": self.model._n_updates}
        if isinstance(self.model, PortfolioSAC):
            figures["values"] = [self.model.lowest_value, self.model.highest_value]
            figures["value_limit"] = self.model.value_limit()
        if self.curves:
            figures["curves"] = self.curves.rows
        return figures


def backtest(run, span, **changes):
    env = so.make_vec_env(run.config.env, span=span, **run.env_kwargs() | changes)
    return so.backtest(run.model(), env, classical=False)


def behaviour(run, result):
    """Whether the deterministic policy trades, and whether its actions differ between assets."""
    track = result.agent
    observations = track.simulator.observe(track.states(np.arange(len(track.days))))
    actions, _ = run.model().predict(observations, deterministic=True)
    return {
        "trades": len(result.trades),
        "action_spread": float(actions.std(axis=1).mean()),
        "cash": float(result.weights["cash"].mean()),
    }


def real_market_figures(run):
    results = {span: backtest(run, span) for span in ("train", "test")}
    figures = behaviour(run, results["test"]) | {"training_days": len(results["train"].agent.days)}
    for span, result in results.items():
        figures[span] = result.windows["agent"][list(FIGURES)].tolist()
        figures[f"equal_weight_{span}"] = result.windows["equal_weight"][list(FIGURES)].tolist()
    return figures


def planted_prices(seed, shifted):
    """The two markets of a seed are the same up to the test span."""
    return so.synthetic_prices("momentum", **PLANTED, shift_day=PLANTED_TEST_DAY if shifted else None, seed=seed)


def information_ratio(result):
    """The Sharpe ratio of the return over equal weights."""
    return sharpe(result.agent.returns - result.tracks["equal_weight"].returns, result.agent.days_a_year)


def planted_figures(run):
    figures = behaviour(run, backtest(run, "test")) | {"train": information_ratio(backtest(run, "train"))}
    for name, shifted in (("calm", False), ("shifted", True)):
        prices = planted_prices(run.config.seed, shifted)
        figures[name] = information_ratio(backtest(run, "test", data=prices))

        # That there is an edge to find: hold the asset with the best recent move, with no limit on orders.
        recent = prices.pct_change().fillna(0).ewm(span=PLANTED["horizon"]).mean()
        weights = (recent.rank(axis=1, ascending=False, method="first") == 1).astype(float)
        env = so.make_vec_env("Portfolio-v0", span="test", **run.env_kwargs() | {"data": prices, "action": "weights"})
        figures[f"rule_{name}"] = information_ratio(so.backtest(weights, env, classical=False))
    return figures


def measure(cell):
    algo, hyperparams = AGENTS[cell.agent]
    env_kwargs = {}
    if cell.part == "planted":
        prices = planted_prices(cell.seed, shifted=False)
        env_kwargs = {"data": prices, "test_start": f"{prices.index[PLANTED_TEST_DAY]:%Y-%m-%d}"}
    watcher = Watcher(cell.n_points)
    settings = {"seed": cell.seed, "n_timesteps": cell.timesteps, "env_kwargs": env_kwargs, "callback": watcher}

    started = time.process_time()
    with TemporaryDirectory() as folder:
        try:
            hyperparams = hyperparams | {"n_threads": 1}
            run = so.train(algo, cell.market, preset="paper", hyperparams=hyperparams, folder=folder, **settings)
        except so.UserError as error:
            if "diverged" not in str(error):
                raise
            figures = {"diverged": str(error)}
        else:
            figures = planted_figures(run) if cell.part == "planted" else real_market_figures(run)
    return {"cell": cell.name, "cpu_seconds": round(time.process_time() - started)} | watcher.figures() | figures


def run_cells(patterns):
    for cell in pending(patterns):
        rounded = json.loads(json.dumps(measure(cell)), parse_float=lambda text: round(float(text), 4))
        line = json.dumps(rounded)
        with RESULTS.open("a") as file:
            file.write(line + "\n")
        print(line, flush=True)


# Reporting


def numbers(values, digits=2):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def markdown(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"### {title}", "", *("| " + " | ".join(map(str, line)) + " |" for line in lines), ""])


def finished_cells(part, market=None):
    results = read_results()
    cells = [cell for cell in all_cells() if cell.part == part and market in (None, cell.market)]
    return {cell: results[cell.name] for cell in cells if cell.name in results}


def outcome(cell, result, describe):
    """A seed's entry in a list by seed."""
    return f"{cell.seed}: " + (f"diverged by {result['updates']:,}" if "diverged" in result else describe(result))


def comparison_table(part, market):
    """Means over the seeds that are finished. None if there are none."""
    finished = finished_cells(part, market)
    scored = [result for result in finished.values() if "diverged" not in result]
    if not scored:
        return None
    rows = [["equal weight", numbers(scored[0]["equal_weight_train"]), numbers(scored[0]["equal_weight_test"]), "", ""]]
    for agent in dict.fromkeys(cell.agent for cell in all_cells() if (cell.part, cell.market) == (part, market)):
        own = {cell: result for cell, result in finished.items() if cell.agent == agent}
        whole = [result for result in own.values() if "diverged" not in result]
        means = [numbers(np.mean([r[span] for r in whole], axis=0)) if whole else "" for span in ("train", "test")]
        by_seed = [outcome(cell, r, lambda r: f"{r['test'][FIGURES.index('sharpe')]:.2f}") for cell, r in own.items()]
        published = numbers(PUBLISHED[market].get(agent, ()), digits=3)
        rows.append([f"`{agent}`", *means, "; ".join(by_seed) or "not measured", published])
    header = ["agent", "training: PR, AR, SR, MDD", "test: PR, AR, SR, MDD", "test SR by seed", "published test"]
    return markdown(f"{market}, {UPDATES[part]:,} updates", header, rows)


def planted_table():
    rows = []
    for cell, result in finished_cells("planted").items():
        keys = ("train", "calm", "shifted", "rule_calm", "rule_shifted")
        figures = [f"{result[key]:.2f}" if key in result else "diverged" for key in keys]
        rows.append([f"`{cell.agent}`", cell.seed, *figures])
    header = ["agent", "seed", "training", "test", "shifted test", "the rule: test", "the rule: shifted test"]
    return markdown(f"Planted edge, {UPDATES['planted']:,} updates", header, rows) if rows else None


def checks_table():
    rows = []
    for part in UPDATES:
        for cell, result in finished_cells(part).items():
            if cell.agent != "scmdp_sac":
                continue
            acts = ["diverged"] * 3
            if "diverged" not in result:
                acts = [f"{result['trades']:,}", f"{result['cash']:.0%}", f"{result['action_spread']:.2f}"]
            lowest, highest = result["values"]
            rows.append([f"`{cell.name}`", *acts, f"{lowest:.0f} to {highest:.0f}", f"±{result['value_limit']:,.0f}"])
    header = ["cell", "test trades", "mean cash", "spread of actions", "Q-values", "the rewards allow"]
    return markdown("Every SC-MDP run", header, rows) if rows else None


def progress_table():
    rows = []
    for part, updates in UPDATES.items():
        finished = finished_cells(part)
        n_cells = sum(cell.part == part for cell in all_cells())
        minutes = sum(result["cpu_seconds"] for result in finished.values()) / 60
        rows.append([f"`{part}`", f"{updates:,}", f"{len(finished)} of {n_cells}", f"{minutes:.0f}"])
    return markdown("Cells measured", ["part", "updates a run", "cells finished", "their CPU minutes"], rows)


def values_table():
    """Each figure is a mean over a curve's last points, and the change is from as many points before those."""
    rows = []
    for cell, result in finished_cells("values").items():
        curves = pd.DataFrame(result["curves"])
        if "diverged" in result:
            ending, last = f"diverged by {result['updates']:,}", curves.iloc[-1]
        else:
            last = curves.iloc[-LAST_POINTS:].mean()
            before = curves.iloc[-2 * LAST_POINTS : -LAST_POINTS].mean()
            ending = f"{last['train_estimate'] - before['train_estimate']:+.0f}"
        pairs = [numbers(last[[f"{span}_estimate", f"{span}_return"]], digits=0) for span in ("train", "test")]
        rows.append([f"`{cell.agent}`", *pairs, ending])
    header = ["agent", "training: estimate, return", "test: estimate, return", "change in the training estimate"]
    return markdown("Where the values end", header, rows) if rows else None


def tables():
    comparisons = [comparison_table(part, market) for part in ("full", "table") for market in MARKETS]
    every_table = (progress_table(), checks_table(), *comparisons, planted_table(), values_table())
    return [table for table in every_table if table]


def draw_figure():
    import matplotlib.pyplot as plt

    if missing := pending(["values/*"]):
        raise SystemExit(f"the figure needs {', '.join(cell.name for cell in missing)}")
    figure, axes = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained")
    for axis, (cell, result) in zip(axes.flat, finished_cells("values").items(), strict=True):
        curves = pd.DataFrame(result["curves"])
        for span, colour in (("train", "C0"), ("test", "C1")):
            axis.plot(curves["step"], curves[f"{span}_estimate"], "-", color=colour, label=f"{span}: estimate")
            axis.plot(curves["step"], curves[f"{span}_return"], "--", color=colour, label=f"{span}: return")
        axis.set(title=cell.agent + (", diverged" if "diverged" in result else ""), xlabel="updates")
        axis.locator_params("x", nbins=4)  # more would overlap
    figure.supylabel("discounted %, with the entropy bonus")
    axes[0, -1].legend()
    figure.savefig(FIGURE, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["list", "run", "tables", "figure"])
    parser.add_argument("patterns", nargs="*")
    args = parser.parse_args()
    if args.command == "list":
        print(*(cell.name for cell in pending(args.patterns)), sep="\n")
    elif args.command == "run":
        run_cells(args.patterns)
    elif args.command == "tables":
        print(*tables(), sep="\n")
    else:
        draw_figure()
