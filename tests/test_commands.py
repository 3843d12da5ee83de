"""Commands lose nothing, and explain what goes wrong."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from sb3_semioffline import Run, UserError, backtest_runs, orders_for, resume, train
from sb3_semioffline.zoo.config import make_config


@pytest.fixture
def copy(run, tmp_path):
    return Run(shutil.copytree(run.path, tmp_path / "copy"))


@pytest.fixture
def holdings(tmp_path):
    (path := tmp_path / "holdings.csv").write_text("ticker,shares\ncash,1000\n")
    return path


def test_no_output_replaces_an_input(cli, prices, holdings, tmp_path):
    folder = tmp_path / "prices"
    folder.mkdir()
    prices.to_csv(source := folder / "equity.csv")
    os.link(source, link := tmp_path / "link.csv")
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": source})
    (spec := tmp_path / "summary.md").write_text("algos: [hindsight]\nenvs: [Sp500Sample-v0]")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    orders = ["orders", run.path, "--holdings", holdings]
    for words in (
        ["backtest", run.path, "--out", folder],
        ["backtest", run.path, "--data", folder, "--out", folder / "results"],
        [*orders, "--out", source],
        [*orders, "--out", link],
        [*orders, "--out", holdings],
        [*orders, "--data", folder, "--out", folder / "orders.csv"],
        [*orders, "--out", run.path / "prices.npz"],
        [*orders, "--out", run.path / "progress.csv"],
        ["sweep", spec, "--out", tmp_path],
    ):
        code, _, err = cli(*words)
        assert code == 1 and "would overwrite" in err, words
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert cli(*orders, "--out", run.path / "orders.csv")[0] == cli(*orders, "--out", run.path / "orders.csv")[0] == 0


def test_a_runs_splits_setting_covers_only_its_own_days(prices, tmp_path):
    unadjusted = prices.copy()
    for day in (300, 650):  # a split that the run knows, and later a crash that looks like one
        unadjusted.iloc[day:, 0] *= 0.5 * unadjusted.iloc[day - 1, 0] / unadjusted.iloc[day, 0]
    unadjusted.iloc[:600].to_csv(path := tmp_path / "prices.csv")
    run = train(
        "hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": path, "splits": "adjust"}
    )
    unadjusted.to_csv(path)
    for data in (None, path, unadjusted):
        with pytest.raises(UserError, match=f"A000 -50.0% on {prices.index[650]:%Y-%m-%d}"):
            orders_for(run, {"cash": 1}, data=data)
    close = backtest_runs(run, data=path, splits="keep", classical=False).agent.simulator.market.close[:, 0]
    assert (close[300] / close[299], close[650] / close[649]) == pytest.approx((1, 0.5))


def test_a_dotted_setting_keeps_its_siblings():
    config = make_config("dqn", "Trading-v0", hyperparams={"policy_kwargs.optimizer_kwargs.eps": 1e-5})
    assert config.hyperparams["policy_kwargs"]["optimizer_kwargs"] == {"fused": True, "eps": 1e-5}
    assert config.hyperparams["policy_kwargs"]["net_arch"] == [64, 64]
    env_kwargs = {"splits": {"BRK.B": "keep"}, "splits.BF.B": "adjust"}
    splits = make_config("dqn", "Trading-v0", env_kwargs=env_kwargs).env_kwargs["splits"]
    assert splits == {"BRK.B": "keep", "BF.B": "adjust"}


def test_without_validation_no_day_is_held_back(prices, tmp_path):
    settings = {"env_kwargs": {"data": prices}, "hyperparams": {"validation": None}}
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, **settings)
    assert run.data["validation"] is None and run.data["train"][1] == f"{prices.index[559]:%Y-%m-%d}"
    assert backtest_runs(resume(run, 1000), classical=False).agent.dates[0] == prices.index[560]


def test_the_advice_on_a_damaged_result_works(cli, copy):
    (copy.path / "result.json").write_text("")
    code, _, err = cli("backtest", copy.path)
    assert code == 1 and "result.json is damaged; delete it" in err
    (copy.path / "result.json").unlink()
    assert cli("train", "--resume", copy.path)[0] == 0 and (copy.result["steps"], copy.result["finished"]) == (
        400,
        True,
    )


def test_an_empty_log_is_no_log_and_a_garbled_one_is_named(copy):
    copy.log_path.write_text("")
    assert "Learning curves" not in backtest_runs(copy, classical=False)._report()
    assert resume(copy, 416).log()["time/total_timesteps"].tolist()[-1] == 416
    copy.log_path.write_text("a,b\nc")
    with pytest.raises(UserError, match=r"progress\.csv is damaged; delete it"):
        backtest_runs(copy, classical=False)


def test_the_advice_on_damaged_prices_works(cli, run, copy, bars_file, holdings):
    (copy.path / "prices.npz").write_bytes(b"PK and no more")
    assert "can take the prices with --data" in cli("backtest", copy.path)[2]
    given = backtest_runs(copy, data=bars_file, classical=False)
    assert given.equity.equals(backtest_runs(run, classical=False).equity)
    assert cli("orders", copy.path, "--holdings", holdings, "--data", bars_file, "--as-of", "2002-06-03")[0] == 0


@pytest.mark.parametrize(("key", "value"), [("seed", "1\nrm -rf ~"), ("data", {"tickers": 3}), ("hyperparams", None)])
def test_a_garbled_config_is_named(copy, key, value):
    copy.config_path.write_text(yaml.safe_dump(yaml.safe_load(copy.config_path.read_text()) | {key: value}))
    with pytest.raises(UserError, match=r"config\.yml is damaged"):
        Run(copy.path)


def test_a_strangers_config_adds_no_command_to_the_report(copy):
    stored = yaml.safe_load(copy.config_path.read_text())
    copy.config_path.write_text(yaml.safe_dump(stored | {"versions": {"torch\rid": "2\ntouch x #"}}))
    lines = "\n".join(backtest_runs(copy.path, classical=False).commands).splitlines()
    assert [line.split()[0] for line in lines] == ["#", "sb3-semioffline", "sb3-semioffline"]


def test_a_file_that_is_all_warm_up_is_blamed_on_its_length(run, bars):
    with pytest.raises(UserError, match="has 70 days to use, and the indicators need 149"):
        backtest_runs(run, data=bars[bars["date"] >= "2002-06-03"])


def test_tickers_that_a_console_cannot_show(tmp_path):
    path = tmp_path / "prices.csv"
    pd.DataFrame({"茅台": np.linspace(1, 2, 30)}, pd.bdate_range("2020-01-01", periods=30)).to_csv(path)
    command = [sys.executable, "-m", "sb3_semioffline", "data", path]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert rb"\u8305\u53f0" in done.stdout
