"""Time reading 500 assets over 20 years from CSV, beside pandas: python benchmarks/loading.py"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sb3_semioffline.data.sources import load_prices

DAYS_A_YEAR = 252


def write_files(folder: Path, n_assets: int, n_days: int) -> None:
    """Write the same random walks as long.csv, with whole bars, and as wide.csv, with closes alone."""
    rng = np.random.default_rng(0)
    shape = (n_days, n_assets)
    dates = pd.bdate_range(end="2023-12-29", periods=n_days, name="date").strftime("%Y-%m-%d")
    tickers = pd.Index([f"S{i:03d}" for i in range(n_assets)], name="ticker")
    close = 100 * np.exp(rng.normal(3e-4, 0.015, shape).cumsum(0))
    opens = close * np.exp(rng.normal(0, 0.005, shape))
    fields = {
        "open": opens,
        "high": np.maximum(opens, close) * 1.005,
        "low": np.minimum(opens, close) * 0.995,
        "close": close,
        "volume": rng.integers(10**5, 10**7, shape),
    }
    columns = {name: values.ravel().round(4) for name, values in fields.items()}
    pd.DataFrame(columns, pd.MultiIndex.from_product([dates, tickers])).to_csv(folder / "long.csv")
    pd.DataFrame(close.round(4), dates, tickers).to_csv(folder / "wide.csv")


def pandas_long(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, parse_dates=["date"]).pivot(index="date", columns="ticker")


def pandas_wide(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, parse_dates=["date"], index_col="date")


def cpu_seconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.process_time()
    read(path)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=int, default=500)
    parser.add_argument("--years", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_files(Path(folder), args.assets, DAYS_A_YEAR * args.years)
        print("layout      MB   ours (s)   pandas (s)   ratio")
        for layout, peer in {"long": pandas_long, "wide": pandas_wide}.items():
            path = Path(folder, f"{layout}.csv")
            ours = min(cpu_seconds(load_prices, path) for _ in range(args.repeats))
            theirs = min(cpu_seconds(peer, path) for _ in range(args.repeats))
            size = path.stat().st_size / 1e6
            print(f"{layout:6} {size:7.0f} {ours:10.2f} {theirs:12.2f} {ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
