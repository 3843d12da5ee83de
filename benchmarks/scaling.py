"""
Every command and mandate at small and large sizes: python benchmarks/scaling.py [commands|python]

commands  wall seconds of each whole command, and the peak of memory. `train` and `update` take a tenth of the steps
python    CPU seconds of `hindsight`'s default run under each mandate, and of the calls that follow it
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cells import markdown

import sb3_semioffline as so

COMMAND = Path(sys.executable).with_name("sb3-semioffline")
SHORT = {"scmdp_sac": 1280, "hindsight": 4000}
SIZES = ((5, 2), (86, 30), (860, 30), (3000, 10))
PYTHON_SIZES = ((12, 5), (200, 10))


def market(assets, years, seed=11):
    return so.synthetic_prices(assets=assets, days=252 * years, strength=0.03, seed=seed)


def command(*words):
    """Seconds and peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors.decode())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def commands(assets, years, folder):
    prices = folder / "prices.csv"
    holdings = folder / "holdings.csv"
    market(assets, years).to_csv(prices, float_format="%.6g")
    holdings.write_text("ticker,shares\nA000,100\ncash,100000\n")
    measured = {"data": command("data", prices)}
    for algo, steps in SHORT.items():
        options = ["--algo", algo, "--env", "Portfolio-v0", "-f", folder, "--data", prices, "--seed", 0]
        measured[f"train {algo}"] = command("train", *options, "-n", steps, "-params", "validation.n_evaluations:1")
    run = folder / "hindsight" / "Portfolio-v0_1"
    measured["orders"] = command("orders", run, "--holdings", holdings)
    measured |= {name: command(name, run) for name in ("backtest", "audit", "explain", "compare", "export", "update")}
    seconds = {f"`{name}`": f"{seconds:.1f}" for name, (seconds, _) in measured.items()}
    return seconds | {"peak memory": f"{max(peak for _, peak in measured.values()):.1f} GB"}


def mandates(close):
    n_assets = close.shape[1]
    half = list(close.columns[: n_assets // 2])
    with_volume = so.Prices(close, close, volume=np.full(close.shape, 1e8) / close)
    return {
        "The default": {},
        "Caps, a group and a volatility limit": {
            "max_weight": 3 / n_assets,
            "groups": {"half": {"tickers": half, "max": 0.4}},
            "max_volatility": 0.15,
        },
        "Market neutral": {"min_weight": -0.1, "net": [0, 0], "max_gross": 2, "benchmark": "cash"},
        "A small account": {"cash": 25_000, "rebalance": "weekly", "lot": 1, "fixed_fee": 1, "max_positions": 10},
        "Impact and interest, monthly": {"data": with_volume, "impact": 1, "cash_rate": 0.03, "rebalance": "monthly"},
        "Three markets": {"data": [close, *(market(n_assets, len(close) // 252, seed) for seed in (1, 2))]},
    }


def timed(work):
    started = time.process_time()
    result = work()
    return result, f"{time.process_time() - started:.1f}"


def calls(env_kwargs, folder):
    train = partial(so.train, "hindsight", "Portfolio-v0", seed=0, env_kwargs=env_kwargs, folder=folder)
    run, seconds = timed(train)
    later = {
        "`backtest_runs`": lambda: so.backtest_runs(run).summary(),
        "`orders_for`": lambda: so.orders_for(run, {"cash": 25_000}),
        "`explain_run`": lambda: so.explain_run(run),
    }
    return {"`train`": seconds} | {name: timed(work)[1] for name, work in later.items()}


if __name__ == "__main__":
    parts = sys.argv[1:] or ["commands", "python"]
    if "commands" in parts:  # first, as a child's peak memory starts from its parent's
        columns = {}
        for assets, years in SIZES:
            with TemporaryDirectory() as folder:
                columns[f"{assets:,} x {years}"] = commands(assets, years, Path(folder))
            print(columns, file=sys.stderr, flush=True)
        print(markdown(pd.DataFrame(columns).rename_axis("assets x years")), flush=True)
    if "python" in parts:
        with TemporaryDirectory() as folder:
            calls({"data": market(3, 3)}, folder)  # loads the libraries
            by_size = []
            for size in PYTHON_SIZES:
                close = market(*size)
                rows = {name: calls({"data": close} | own, folder) for name, own in mandates(close).items()}
                by_size.append(pd.DataFrame(rows).T)
        print(markdown((by_size[0] + ", " + by_size[1]).rename_axis("mandate")))
