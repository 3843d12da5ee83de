"""
A year of minute bars for 20 assets, from a file to an env: python benchmarks/minutes.py [csv|parquet] [--train]

The file is written first, and read in a process of its own, so that the peak of memory is the reading's.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sb3_semioffline as so

ASSETS = 20
KILOBYTES_A_GIGABYTE = 2**20


def write(path):
    import pyarrow as pa
    import pyarrow.csv

    stamps = pd.date_range("2023-01-01", "2024-01-01", freq="min", inclusive="left", unit="s")
    rng = np.random.default_rng(0)
    close = 100 * np.exp(rng.normal(0, 7e-4, (len(stamps), ASSETS)).cumsum(0)).ravel()
    opens = close * np.exp(rng.normal(0, 3e-4, len(close)))
    bars = {
        "open": opens,
        "high": np.maximum(opens, close) + 0.01,
        "low": np.minimum(opens, close) - 0.01,
        "close": close,
    }
    table = pd.DataFrame({name: values.round(3) for name, values in bars.items()})
    table.insert(0, "ticker", np.tile([f"C{i:02d}" for i in range(ASSETS)], len(stamps)))
    table.insert(0, "date", stamps.repeat(ASSETS))
    table["volume"] = rng.integers(1, 5000, len(table))
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.Table.from_pandas(table), path)
    else:
        table.to_parquet(path)


def report(step, started):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KILOBYTES_A_GIGABYTE
    print(f"{step}: {time.process_time() - started:.0f} CPU seconds, at most {peak:.1f} GB", flush=True)


def measure(path, trains):
    started = time.process_time()
    if trains:
        run = so.train("hindsight", "Portfolio-v0", seed=0, env_kwargs={"data": path}, folder=path.parent)
        report("a finished run", started)
        so.backtest_runs(run, baselines="none")
        report("and its backtest", started)
        return
    prices = so.load_prices(path)
    report(f"{prices.close.size:,} rows read", started)
    so.make_vec_env("Portfolio-v0", data=prices).reset()
    report("and the env ready", started)


def in_a_process(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", nargs="?", default="csv", choices=["csv", "parquet"])
    parser.add_argument("--train", action="store_true", help="time a default run of hindsight, and its backtest")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        path = Path(folder, f"minutes.{args.format}")
        in_a_process(write, path)
        print(f"{path.stat().st_size / 1e6:,.0f} MB", flush=True)
        in_a_process(measure, path, args.train)
