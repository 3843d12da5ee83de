import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_semioffline import ENVS, PORTFOLIO_ENVS, Run
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.parsing import parse_pairs, read_yaml
from sb3_semioffline.zoo.registry import BUILT_IN, ZOO_CONFIGS, algorithm_class


def test_values_are_parsed_and_never_evaluated():
    pairs = ["a:3e-4", "b:2020-12-30", "c:[000001, ON, 600519.SS]", "d:dict(net_arch=[8, 8])", "e:%d/%m", "f:None"]
    assert parse_pairs([*pairs, "g:__import__('os').getpid()", "h:dict(x=print(1))"]) == {
        "a": 0.0003,
        "b": "2020-12-30",
        "c": ["000001", "ON", "600519.SS"],
        "d": {"net_arch": [8, 8]},
        "e": "%d/%m",
        "f": None,
        "g": "__import__('os').getpid()",
        "h": "dict(x=print(1))",
    }


@pytest.mark.parametrize("algo", BUILT_IN)
def test_every_zoo_entry_resolves(algo):
    entries = read_yaml(ZOO_CONFIGS / f"{algo}.yml")
    assert set(entries) <= set(ENVS)
    for env, entry in entries.items():
        for preset in ["default", "paper"][: 1 + ("paper" in entry)]:
            assert make_config(algo, env, preset=preset).n_timesteps > 1


CASES = [(algo, "Portfolio-v0", "default") for algo in BUILT_IN if algo not in ("dqn", "qrdqn", "crossq")]
CASES += [(algo, "Portfolio-v0", "paper") for algo in ("scmdp_sac", "bcq_sac", "imitation")]
CASES += [(algo, "Trading-v0", "default") for algo in ("dqn", "qrdqn", "sac", "crossq", "ppo_lstm")]


@pytest.mark.parametrize(("algo", "env", "preset"), CASES)
def test_every_algorithm_trains_resumes_and_replays(cli, bars_file, tmp_path, algo, env, preset):
    hyperparams = ["validation:null" if preset == "paper" else "validation.n_evaluations:1"]
    if algo in ("ppo", "ppo_lstm", "trpo"):
        hyperparams += ["n_steps:16", "batch_size:256"]
    if issubclass(algorithm_class(algo), OffPolicyAlgorithm):
        hyperparams.append("learning_starts:0")
    options = ["--algo", algo, "--env", env, "-f", tmp_path]
    code, out, _ = cli(
        "train", *options, "--preset", preset, "--data", bars_file, "-n", 16, "--hyperparams", *hyperparams
    )
    run = Run(tmp_path / algo / f"{env}_1")
    terms = "next open, 10 bp" if preset == "default" else "same close, 0 bp"
    assert code == 0 and terms in out and run.data["test"][0] not in out
    steps = run.result["steps"]
    assert cli("train", "--resume", run.path, "-n", steps + 8)[0] == 0 and run.result["steps"] >= steps + 8
    code, out, _ = cli("enjoy", *options, "--no-render", "--json")
    assert code == 0 and json.loads(out)["start"] == run.data["test"][0]


def test_backtest_writes_the_designs_files(cli, run, bars, tmp_path):
    code, out, _ = cli("backtest", run.path, "--out", tmp_path)
    assert (
        code == 0 and "next open, 10 bp" in out and "equal weight after costs, by Sharpe ratio." in out.splitlines()[-1]
    )
    weights, targets, equity = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col="date") for name in ("weights", "targets", "equity")
    )
    assert list(weights) == list(targets) == [*run.data["tickers"], "cash"]
    assert [weights.index[0], weights.index[-1]] == run.data["test"] and weights["cash"].iloc[0] == 1
    assert (equity.iloc[0] == 1e6).all() and np.allclose(weights.sum(axis=1), 1)

    trades = pd.read_csv(tmp_path / "trades.csv")
    last = bars[bars["date"] == bars["date"].max()].set_index("ticker")["adj_close"]
    wealth = (
        1e6
        - (trades["shares"] * trades["price"] + trades["cost"]).sum()
        + trades.groupby("ticker")["shares"].sum() @ last
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert wealth == pytest.approx(equity["agent"].iloc[-1]) == 1e6 * (1 + metrics["agent"]["total_return"])
    assert {*equity} <= {*metrics} and "Learning curves" in (tmp_path / "report.html").read_text()


def test_audit_passes_a_clean_run_and_fails_a_leaking_column(cli, run, bars, tmp_path):
    code, out, _ = cli("audit", run.path)
    assert code == 0 and out.count("pass ") == 8
    bars.assign(tip=bars.groupby("ticker")["close"].shift(-1)).to_csv(tmp_path / "leak.csv", index=False)
    options = ["--data", tmp_path / "leak.csv", "--env-kwargs", "features:[tip]", "-n", 1, "-f", tmp_path]
    assert "'tip' seems to look ahead" in cli("train", "--algo", "hindsight", "--env", "Portfolio-v0", *options)[1]
    code, out, _ = cli("audit", tmp_path / "hindsight" / "Portfolio-v0_1")
    assert code == 1 and "FAIL  feature 'tip' looks ahead" in out


def test_enjoy_records_a_market(cli, run, tmp_path):
    options = ["--algo", "scmdp_sac", "--env", "Portfolio-v0", "-f", run.path.parents[1]]
    assert cli("enjoy", *options, "--record", tmp_path / "replay.gif")[0] == 0
    assert Image.open(tmp_path / "replay.gif").n_frames == 139


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--algo", "scmdp"], "scmdp_sac"),
        (["--env", "Nasdaq"], PORTFOLIO_ENVS[0]),
        (["--algo", "dqn"], "choose from: Trading-v0, FlappyBird-v0"),
        (["--hyperparams", "gama:0.9"], "gamma"),
        (["--hyperparams", "batch_size:many"], "batch_size must be a number"),
        (["--hyperparams", "batch_size:1e9"], "batch_size must be a number of at most 65,536"),
        (["--hyperparams", "env_wrapper:os.system"], "takes a subclass of Wrapper"),
        (["--hyperparams", "frame_stack:0"], "frame_stack must be a number of at least 1"),
        (["--hyperparams", "learning_rate:fast"], "learning_rate must be a number"),
        (["--hyperparams", "policy_kwargs.widht:8"], "width"),
        (["--hyperparams", "gamma=0.9"], "name:value"),
        (["--env-kwargs", "comission:0"], "commission"),
        (["--env-kwargs", "commission:-1"], "commission must be a number of at least 0"),
        (["--env-kwargs", "fill:open"], "next_open"),
        (["--env-kwargs", "span:test"], "training span"),
        (["--test-start", "01/02/2002"], "YYYY-MM-DD"),
        (["--test-start", "2030-01-01"], "runs from 2000-01-03 to 2002-09-06"),
        (["--test-start", "2000-02-01"], "too short"),
        (["--data", "missing.csv"], "missing.csv"),
        (["--conf-file", "missing.yml"], "missing.yml"),
        (["--resume", "nowhere"], "not a run"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(cli, bars_file, tmp_path, words, message):
    code, _, err = cli(
        "train", "--algo", "scmdp_sac", "--env", "Portfolio-v0", "--data", bars_file, "-f", tmp_path, *words
    )
    assert code != 0 and err.count("\n") == 1 and message in err
    assert not list(tmp_path.rglob("config.yml"))


def test_help_and_training_import_only_what_they_need(bars_file, tmp_path):
    script = f"""
import sys
from sb3_semioffline.zoo.cli import main
from sb3_semioffline.zoo.cli.arguments import make_parser
make_parser().format_help()
assert not {{"torch", "pandas"}} & set(sys.modules)
main(["train", "--algo", "hindsight", "--env", "Portfolio-v0", "--data", {str(bars_file)!r}, "-n", "1"])
print({{"skfolio", "arch", "plotly", "yfinance", "pygame", "sklearn"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n") and (tmp_path / "logs/hindsight/Portfolio-v0_1/best_model.zip").exists()
