import os
from pathlib import Path

import numpy as np
import pytest

import sb3_semioffline
from sb3_semioffline import synthetic_prices
from sb3_semioffline.zoo.cli import main

# Tests run side by side, and the networks are too small to gain from threads. Torch is not loaded yet.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


@pytest.fixture(scope="session")
def prices():
    """Six assets with a strong edge, over few enough days to be quick."""
    return synthetic_prices("momentum", assets=6, days=700, strength=0.3)


@pytest.fixture(scope="session")
def bars(prices):
    """Those closes as a long table with opens, volumes, dividends, a suspension and a late listing."""
    rng = np.random.default_rng(1)
    adjusted = prices.copy()
    adjusted.iloc[300:320, 1] = adjusted.iloc[:600, 2] = np.nan
    table = adjusted.stack().dropna().rename_axis(["date", "ticker"]).rename("adj_close").reset_index()
    close = table["adj_close"] * np.where(table["date"] < prices.index[650], 1.04, 1.0)
    opens = close * np.exp(rng.normal(0, 0.005, len(table)))
    high, low = np.maximum(opens, close) * 1.004, np.minimum(opens, close) * 0.996
    return table.assign(open=opens, high=high, low=low, close=close, volume=rng.integers(1000, 9000, len(table)))


@pytest.fixture(scope="session")
def bars_file(bars, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "bars.csv"
    bars.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def run(bars_file, tmp_path_factory):
    """A briefly trained run, trusted fully so that its weights depend on its inputs."""
    hyperparams = {"learning_rate": 0.02, "n_envs": 16, "validation": {"evidence": None, "n_evaluations": 1}}
    settings = {"seed": 0, "n_timesteps": 400, "env_kwargs": {"data": bars_file}, "hyperparams": hyperparams}
    return sb3_semioffline.train("scmdp_sac", "Portfolio-v0", folder=tmp_path_factory.mktemp("logs"), **settings)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return its exit code, output and errors."""

    def call(*words):
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def markets(monkeypatch):
    folder = Path(__file__).parents[2] / "shared" / "markets"
    folder = Path(os.environ.get("SB3_SEMIOFFLINE_DATA", folder)).resolve()
    if not (folder / "nasdaq100.csv.gz").exists():
        pytest.skip("needs the papers' markets, in the folder that SB3_SEMIOFFLINE_DATA names")
    monkeypatch.setenv("SB3_SEMIOFFLINE_DATA", str(folder))
    return folder
