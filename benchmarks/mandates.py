"""
The three example mandates on real prices: python benchmarks/mandates.py [CASE ...] [--arena FOLDER]

Each run is backtested on its last 20% of days. Seed 0 is audited too, and its orders on three days are compared with
the backtest's.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sb3_semioffline as so

STOCK_FUNDS = ["SPY", "QQQ", "IWM", "EFA", "EEM", "VNQ"]
BOND_FUNDS = ["AGG", "IEF", "TLT", "TIP", "LQD"]


def cases(arena):
    bills = arena / "treasury_bills.csv"
    return {
        "funds": {
            "data": arena / "funds.parquet",
            "tickers": [*STOCK_FUNDS, *BOND_FUNDS, "GLD"],
            "start": "2004-01-01",
            "benchmark": {"SPY": 0.6, "AGG": 0.4},
            "rebalance": "monthly",
            "groups": {
                "stocks": {"tickers": STOCK_FUNDS, "min": 0.4, "max": 0.7},
                "bonds": {"tickers": BOND_FUNDS, "min": 0.2},
            },
            "max_weight": {"GLD": 0.1},
            "cash_rate": bills,
        },
        "small": {
            "data": arena / "us.parquet",
            "splits": "keep",  # the prices are adjusted, and one real fall looks like a split
            "members": arena / "us_members.csv",
            "start": "2008-01-01",
            "cash": 25_000,
            "rebalance": "weekly",
            "lot": 1,
            "fixed_fee": 1,
            "max_positions": 15,
        },
        "neutral": {
            "data": arena / "sp500_as_it_was.parquet",
            "members": arena / "sp500_members.csv",
            "benchmark": "cash",
            "min_weight": -0.1,
            "net": [0, 0],
            "max_gross": 2,
            "cash_rate": bills,
        },
    }


def orders_match(run, track):
    """Whether `orders`, given the backtest's holdings, places the backtest's orders."""
    market = track.simulator.market
    steps = np.flatnonzero(track.orders.any(1))
    for step in steps[np.linspace(0, len(steps) - 1, 3).astype(int)] if len(steps) else []:
        unit = market.unit[track.days[step]]
        holdings = dict(zip(market.tickers, track.account.shares[step] / unit, strict=True))
        orders = so.orders_for(run, holdings | {"cash": track.account.cash[step]}, as_of=track.dates[step]).table
        expected = pd.Series(track.orders[step] / unit, market.tickers)[orders["ticker"]]
        if not np.allclose(orders["shares"], expected, rtol=1e-4, atol=1e-4):
            return False
    return True


def measure(algo, env_kwargs, seed, folder, full_trust):
    hyperparams = {"validation.evidence": None} if full_trust else {}
    run = so.train(algo, "Portfolio-v0", seed=seed, env_kwargs=env_kwargs, hyperparams=hyperparams, folder=folder)
    result = so.backtest_runs(run, baselines="none")
    track = result.agent
    row = {
        "trust": run.result["validation"].get("trust", 1.0),
        "sharpe": result.metrics["agent"]["sharpe"],
        "benchmark's": result.metrics["benchmark"]["sharpe"],
        "volatility": result.metrics["agent"]["volatility"],
        "trades a year": np.count_nonzero(track.traded) * track.days_a_year / len(track.traded),
        "costs a year": track.cost_shares.mean() * track.days_a_year,
        "verdict": result.verdict,
    }
    if seed == 0:
        row |= {"orders match": orders_match(run, track), "audit": all(check.passed for check in so.audit_run(run))}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["funds", "small", "neutral"])
    parser.add_argument("--arena", type=Path, default=Path("../shared/arena"))
    parser.add_argument("--algos", nargs="+", default=["hindsight", "scmdp_sac"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--full-trust", action="store_true", help="act on what was learned, whatever validation says")
    args = parser.parse_args()
    if not args.arena.is_dir():
        sys.exit(f"skipped: this needs the prices in {args.arena}")
    rows = []
    with TemporaryDirectory() as folder:
        for name in args.names:
            for algo in args.algos:
                for seed in args.seeds:
                    row = {"case": name, "algo": algo, "seed": seed}
                    rows.append(row | measure(algo, cases(args.arena)[name], seed, folder, args.full_trust))
                    print(rows[-1], file=sys.stderr, flush=True)
    print(pd.DataFrame(rows).round(4).to_string(index=False))
