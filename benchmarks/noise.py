"""
How often strategies without skill are said to have some: python benchmarks/noise.py [--markets 100]

Each market is 50 independent random walks over 3,000 days, of which the last 600 are the test.
"""

import argparse
import sys
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sb3_semioffline as so
from sb3_semioffline.evaluation.statistics import SIGNIFICANT

ASSETS = 50
DAYS = 3000
VOLATILITIES = {"volatile": 0.02, "calm": 0.005}
COMMISSIONS = (0.001, 0.005)
BRIEF_STEPS = 512


def random_walks(volatility, seed):
    returns = np.random.default_rng(seed).normal(0, volatility, (DAYS, ASSETS))
    dates = pd.bdate_range("2005-01-03", periods=DAYS)
    return pd.DataFrame(100 * (1 + returns).cumprod(0), dates).add_prefix("S")


class ZeroAction:
    def __init__(self, env):
        self.observation_space = env.observation_space

    def predict(self, observation, deterministic):
        return np.zeros((*observation["account"].shape[:-1], ASSETS + 2), np.float32), None


def backtests(prices, commission, seed):
    settings = {"data": prices, "commission": commission}
    env = so.make_vec_env("Portfolio-v0", span="test", **settings)
    test_dates = prices.index[env.env.days]
    equal = pd.DataFrame(1 / ASSETS, test_dates, prices.columns)
    yield "zero action", so.backtest(ZeroAction(env), env, baselines="none")
    yield "buy and hold", so.backtest(equal.iloc[:1], env, baselines="none")
    yield "monthly equal weight", so.backtest(equal.iloc[::21], env, baselines="none")
    for algo in ("hindsight", "scmdp_sac"):
        with TemporaryDirectory() as folder:  # so that each run counts as the only trial
            run = so.train(algo, "Portfolio-v0", seed=seed, n_timesteps=BRIEF_STEPS, env_kwargs=settings, folder=folder)
            yield algo, so.backtest_runs(run, baselines="none")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=100)
    rows = []
    for seed in range(parser.parse_args().markets):
        for market, volatility in VOLATILITIES.items():
            prices = random_walks(volatility, seed)
            for commission in COMMISSIONS:
                for strategy, result in backtests(prices, commission, seed):
                    better = result.verdict == "better"
                    significant = (result.evidence["deflated_excess_sharpe"] or 0) >= SIGNIFICANT
                    case = {"strategy": strategy, "market": market, "bp": round(commission * 1e4)}
                    rows.append(case | {"better": better, "significant": significant, "either": better or significant})
        print(f"market {seed}: {sum(row['either'] for row in rows)} false claims so far", file=sys.stderr, flush=True)
    counts = pd.DataFrame(rows).groupby(["strategy", "market", "bp"], sort=False).sum()
    print(counts.unstack(["market", "bp"]).to_string())


if __name__ == "__main__":
    main()
