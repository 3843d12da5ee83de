"""
How much of a known edge each learner captures: python benchmarks/captures.py [--algos ...] [--markets ...]

It measures the cells that results/captures.jsonl lacks, and prints the tables of docs/results.md. The markets and
their luck-free scores come from two scripts outside the repository, planted.py and mandates.py.
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cells import markdown, measure_missing, scorer, stored

import sb3_semioffline as so

ALGOS = ("hindsight", "scmdp_sac", "boosted")
SEEDS = range(5)
NEUTRAL = {"min_weight": -0.1, "net": [0, 0], "max_gross": 2, "benchmark": "cash"}
# Each market's scorer, its kind there, and its env settings.
MARKETS = {
    "timing": ("mandates", "timing", {}),
    "risk": ("mandates", "risk", {}),
    "signals": ("mandates", "signals", NEUTRAL | {"features": ["fast", "slow", "junk"]}),
    "trend": ("planted", "trend", {"objective": "active"}),
    "reversal": ("planted", "reversal", {"objective": "active"}),
    "trend, hourly": ("planted", "trend", {"objective": "active"}),
    "reversal, hourly": ("planted", "reversal", {"objective": "active"}),
    "noise, active": ("planted", "noise", {"objective": "active"}),
    "noise, sharpe": ("planted", "noise", {}),
    "next return": ("planted", "noise", {"features": ["next_return"]}),
}
# What each market's cells show, and how.
SHOWN = {
    "noise, active": ("edge", "{:+.1%}"),
    "noise, sharpe": ("edge", "{:+.1%}"),
    "next return": ("sharpe", "{:.0f}"),
}


def make_market(shared, name, seed):
    """The scorer's market, its prices, and the function that scores weights on it."""
    script, kind, _ = MARKETS[name]
    module = scorer(shared / f"{script}.py")
    if script == "mandates":
        market = module.KINDS[kind](np.random.default_rng(seed))
        return market.prices.reset_index(), partial(module.score, market), module.TEST_START
    market = module.make_market(module.KINDS[kind], seed)
    if name.endswith("hourly"):
        return on_hourly_bars(market.prices, partial(module.score, market), module.TEST_START)
    table = market.prices.stack().rename_axis(["date", "ticker"]).to_frame("close")
    if name == "next return":  # an order fills at the next close, so the first return that it earns is two days on
        table["next_return"] = market.returns.shift(-2).fillna(0).stack().to_numpy()
    return table.reset_index(), partial(module.score, market), module.TEST_START


def on_hourly_bars(close, score, test_start):
    """The same rows, as seven bars a day."""
    hours = pd.to_timedelta(np.tile(np.arange(9.5, 16), len(close)), "h")
    stamps = (close.index.repeat(7) + hours)[: len(close)]
    first = close.index.searchsorted(test_start)
    return close.set_axis(stamps), lambda weights: score(weights.set_axis(close.index[first:])), str(stamps[first])


def measure(shared, market, algo, seed, hyperparams=None):
    prices, score, test_start = make_market(shared, market, seed)
    env_kwargs = MARKETS[market][2] | {"data": prices, "test_start": test_start}
    with TemporaryDirectory() as folder:
        started = time.process_time()
        run = so.train(algo, "Portfolio-v0", seed=seed, env_kwargs=env_kwargs, hyperparams=hyperparams, folder=folder)
        seconds = time.process_time() - started
        result = so.backtest_runs(run, baselines="none")
    figures = {"cpu_seconds": seconds, "sharpe": result.metrics["agent"]["sharpe"]}
    return figures if market == "next return" else figures | score(result.weights)


def by_seed(values, form):
    """Every seed's figure, with the median in bold."""
    middle = np.argsort(values.to_numpy(), kind="stable")[len(values) // 2]
    texts = [form.format(value) for value in values]
    return ", ".join(f"**{text}**" if place == middle else text for place, text in enumerate(texts))


def table():
    cells = stored("captures").sort_values("seed")
    rows = {}
    for market, algo in product(MARKETS, ALGOS):
        own = cells[(cells["market"] == market) & (cells["algo"] == algo)]
        figure, form = SHOWN.get(market, ("capture", "{:.2f}"))
        rows.setdefault(market, {})[f"`{algo}`"] = by_seed(own[figure], form) if len(own) else "not measured"
    signals = cells[cells["market"] == "signals"].drop_duplicates("seed")
    longest = cells.groupby("algo")["cpu_seconds"].max()
    rows["the longest run"] = {f"`{algo}`": f"{seconds:.0f} s" for algo, seconds in longest.items()}
    optimiser = by_seed(signals["one_period"] / signals["informed"], "{:.2f}")
    shown = markdown(pd.DataFrame(rows).T.rename_axis("market"))
    return f"{shown}\nOn signals, a one-period optimiser that is told the true forecast captures {optimiser}.\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algos", nargs="*", default=ALGOS)
    parser.add_argument("--markets", nargs="*", default=MARKETS, choices=MARKETS)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder of the two scorers")
    args = parser.parse_args()
    cells = [{"market": m, "algo": a, "seed": s} for a, m, s in product(args.algos, args.markets, SEEDS)]
    measure_missing("captures", cells, partial(measure, args.shared))
    print(table())
