"""
What the learners find in markets with a known edge: python benchmarks/learning.py PART [--planted FILE]

synthetic  both learners on this package's own markets with a known edge, on noise, and on 20 real stocks
ceiling  a trader who is told the causal forecast of planted.py's trend market, and tilts smoothly by it
design   one design choice changed at a time, on the market seeds that are used for tuning
shift    each state learner against raw inputs, when volatility and correlations change in the test span
trading  DQN on a mean-reverting stock, and on the files in --markets
"""

import argparse
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sb3_semioffline as so

SEEDS = range(5)
TUNING = [("trend", 101), ("reversal", 100)]
DESIGNS = {
    "scmdp_sac": {
        "defaults": {},
        "no weight averaging": {"validation.average": 0.0},
        "last weights, no validation": {"validation": None},
        "absolute rewards": {"relative": False},
        "one TD error a sample": {"credit": "portfolio"},
        "all assets in each update": {"assets_per_update": 50},
        "half-masking": {"mask_ratio": 0.5},
        "the expert": {"expert": True},
        "four times the fresh actions": {"n_envs": 128, "n_timesteps": 51_200},
    },
    "hindsight": {
        "defaults": {},
        "no weight averaging": {"validation.average": 0.0},
        "last weights, no validation": {"validation": None},
        "both state learners": {"policy_kwargs": {"non_stationary": True, "stationary": True}},
    },
}


class Planted:
    def __init__(self, path, folder):
        if not Path(path).exists():
            sys.exit(f"skipped: this part needs the scorer {path}")
        self.scorer, self.folder = runpy.run_path(path), folder

    def market(self, kind, seed):
        market = self.scorer["make_market"](self.scorer["KINDS"][kind], seed)
        return market, {"data": market.prices, "test_start": self.scorer["TEST_START"]}

    def score(self, market, runs):
        return self.scorer["score"](market, so.backtest_runs(runs, baselines="none").weights)

    def train(self, algo, env_kwargs, seed, hyperparams=None):
        settings = {"seed": seed, "env_kwargs": env_kwargs, "hyperparams": hyperparams}
        return so.train(algo, "Portfolio-v0", folder=self.folder, **settings)


def synthetic(args, folder):
    for algo in ("hindsight", "scmdp_sac"):
        for edge in ("momentum", "reversion", "none"):
            for seed in range(3):
                prices = so.synthetic_prices(edge, seed=seed)
                run = so.train(algo, "Portfolio-v0", seed=seed, folder=folder, env_kwargs={"data": prices})
                result = so.backtest_runs(run, baselines="none")
                row = {"algo": algo, "edge": edge, "seed": seed}
                yield row | {"sharpe gain": result.comparison.difference, "verdict": result.verdict}
        for seed in range(3):
            result = so.backtest_runs(so.train(algo, "Sp500Sample-v0", seed=seed, folder=folder), baselines="none")
            row = {"algo": algo, "edge": "20 real stocks", "seed": seed}
            yield row | {"sharpe gain": result.comparison.difference, "verdict": result.verdict}


def ceiling(args, folder):
    bench = Planted(args.planted, folder)
    for seed in SEEDS:
        market, _ = bench.market("trend", seed)
        forecast = market.forecast.shift(-1).fillna(0)  # what the scorer's own reference trader is told
        z = forecast.sub(forecast.mean(axis=1), axis=0).div(forecast.std(axis=1), axis=0).fillna(0)
        tilt = (1 + 2 * z).clip(lower=0)
        yield {"seed": seed} | bench.scorer["score"](market, tilt.div(tilt.sum(axis=1), axis=0).ewm(alpha=0.2).mean())


def design(args, folder):
    bench = Planted(args.planted, folder)
    for kind, seed in TUNING:
        market, env_kwargs = bench.market(kind, seed)
        for algo, designs in DESIGNS.items():
            for name, hyperparams in designs.items():
                score = bench.score(market, bench.train(algo, env_kwargs, seed, hyperparams))
                yield {"algo": algo, "design": name, "market": f"{kind} {seed}"} | score
        runs = {
            "refitted on validation too": [bench.train("hindsight", env_kwargs, seed, {"refit": True})],
            "ensemble of three seeds": [bench.train("hindsight", env_kwargs, seed + k) for k in range(3)],
        }
        for name, members in runs.items():
            yield {"algo": "hindsight", "design": name, "market": f"{kind} {seed}"} | bench.score(market, members)


def shift(args, folder):
    for seed in range(3):
        calm, shifted = (
            so.synthetic_prices(days=5000, strength=0.05, shift_day=day, seed=seed) for day in (None, 2500)
        )
        for ns, stnr in ((True, True), (True, False), (False, True), (False, False)):
            # At full trust, since an agent that is held at the benchmark would say nothing about its state.
            hyperparams = {"policy_kwargs": {"non_stationary": ns, "stationary": stnr}, "validation.evidence": None}
            env_kwargs = {"data": calm, "test_start": calm.index[2500]}
            run = so.train(
                "scmdp_sac", "Portfolio-v0", seed=seed, folder=folder, env_kwargs=env_kwargs, hyperparams=hyperparams
            )
            row = {"seed": seed, "non_stationary": ns, "stationary": stnr}
            for name, prices in (("calm", calm), ("shifted", shifted)):
                tracks = so.backtest_runs(run, data=prices, baselines="none").tracks
                excess = tracks["agent"].returns - tracks["benchmark"].returns
                row[f"{name} ratio"] = excess.mean() / excess.std() * 252**0.5
            yield row


def mean_reverting_stock(seed, days=4000, half_life=10):
    shocks = pd.Series(np.random.default_rng(seed).normal(0, 0.015, days), pd.bdate_range("2005-01-03", periods=days))
    rate = 1 - 0.5 ** (1 / half_life)
    return (
        100 * np.exp(shocks.where(shocks.index > shocks.index[0], 0).ewm(alpha=rate, adjust=False).mean() / rate)
    ).to_frame("X")


def trading(args, folder):
    cases = [("mean-reverting", seed, mean_reverting_stock(seed)) for seed in SEEDS]
    for name in ("jpm", "four_stocks"):
        if (path := Path(args.markets, f"{name}.csv.gz")).exists():
            cases += [(name, seed, path) for seed in range(3)]
        else:
            print(f"skipped: there is no {path}", file=sys.stderr)
    for name, seed, data in cases:
        run = so.train("dqn", "Trading-v0", seed=seed, folder=folder, env_kwargs={"data": data})
        row = {"data": name, "seed": seed}
        for span in ("train", "test"):
            env = so.make_vec_env("Trading-v0", span=span, **run.env_kwargs())
            metrics = so.backtest(run.model(), env, baselines="buy_and_hold").metrics
            row |= {f"{span} {key}": metrics[key]["total_return"] for key in ("agent", "buy_and_hold")}
        half = np.full(n := len(run.data["tickers"]), 0.5 / n)
        yield row | {
            "test half": so.backtest(lambda _, w=half: w, env, baselines="none").metrics["agent"]["total_return"]
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (synthetic, ceiling, design, shift, trading)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--planted", default="../shared/planted.py")
    parser.add_argument("--markets", default="../shared/markets")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        rows = []
        for row in parts[args.part](args, folder):
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
    print(pd.DataFrame(rows).round(3).to_string(index=False))
