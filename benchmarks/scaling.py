"""
Each command at 5, 86 and 860 assets and at 2 and 30 years: python benchmarks/scaling.py

Prints wall seconds and, for training, peak memory. `train` runs for a tenth of its default steps, and its
update time is measured apart.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import sb3_semioffline as so

COMMAND = Path(sys.executable).with_name("sb3-semioffline")
SHORT = {"scmdp_sac": 1600, "hindsight": 5000}


def command(*words):
    """Seconds and peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors.decode())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def measure(assets, years, folder):
    prices, holdings = folder / "prices.csv", folder / "holdings.csv"
    so.synthetic_prices(assets=assets, days=252 * years, strength=0.03, seed=11).to_csv(prices, float_format="%.6g")
    holdings.write_text("ticker,shares\nA000,100\ncash,100000\n")
    yield "data", command("data", prices)
    for algo, steps in SHORT.items():
        options = ["--algo", algo, "--env", "Portfolio-v0", "-f", folder]
        yield (
            f"train {algo}",
            command("train", *options, "--data", prices, "-n", steps, "-params", "validation.n_evaluations:1"),
        )
    run = folder / "hindsight" / "Portfolio-v0_1"
    yield "backtest", command("backtest", run)
    yield "orders", command("orders", run, "--holdings", holdings)
    yield "audit", command("audit", run)
    yield "enjoy", command("enjoy", *options, "--no-render")


def update_milliseconds(assets):
    import torch as th

    th.set_num_threads(1)
    env = so.make_vec_env("Portfolio-v0", 16, data=so.synthetic_prices(assets=assets, days=1000, seed=11))
    learners = {
        "scmdp_sac": (so.SCMDPSAC("MultiInputPolicy", env, gradient_steps=4), 800),
        "hindsight": (so.Hindsight("MultiInputPolicy", env), 4000),
    }
    for algo, (model, steps) in learners.items():
        before, start = model.learn(200)._n_updates, time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        yield f"{algo} {1000 * (time.perf_counter() - start) / (model._n_updates - before):.1f} ms"


if __name__ == "__main__":
    for assets in (5, 86, 860):
        for years in (2, 30):
            with TemporaryDirectory() as folder:
                figures = [f"{name} {s:.1f} s {gb:.1f} GB" for name, (s, gb) in measure(assets, years, Path(folder))]
            print(f"{assets} assets, {years} years:", "; ".join(figures), flush=True)
    for assets in (5, 86, 860):  # last, as a child's peak memory starts from its parent's
        print(f"{assets} assets, an update:", "; ".join(update_milliseconds(assets)), flush=True)
