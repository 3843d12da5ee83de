"""Runs can be repeated, survive what goes wrong, and are safe to open."""

import errno
import io
import os
import pickle
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch as th
import yaml
from stable_baselines3.common.save_util import data_to_json

from sb3_semioffline import SCMDPSAC, Run, UserError, audit_run, backtest_runs, resume, train
from sb3_semioffline.zoo.checkpoints import restore_checkpoint, save_checkpoint
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.models import make_keep_best, make_model
from sb3_semioffline.zoo.supervisor import Supervisor

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def copy(run, tmp_path):
    return Run(shutil.copytree(run.path, tmp_path / "copy"))


@pytest.mark.parametrize("stored", ["format_1", "format_2"])
def test_a_stored_run_opens_resumes_and_gives_its_stored_result(tmp_path, stored):
    run = Run(shutil.copytree(FIXTURES / stored, tmp_path / "run"))
    expected = pd.read_csv(FIXTURES / f"{stored}_targets.csv", index_col="date")
    np.testing.assert_allclose(backtest_runs(run, classical=False).targets, expected, atol=1e-5)
    assert resume(run, 400).result["steps"] == 400


@pytest.mark.parametrize(("test_start", "days_seen"), [("none", slice(None)), ("2000-07-20", slice("2000-07-19"))])
def test_a_run_of_format_1_that_validated_on_its_test_span_is_labelled(tmp_path, test_start, days_seen):
    path = shutil.copytree(FIXTURES / "format_1", tmp_path / "run") / "config.yml"
    stored = yaml.safe_load(path.read_text())
    stored["validation"]["env_kwargs"] = {"test_start": test_start}
    path.write_text(yaml.safe_dump(stored))
    result = backtest_runs(path.parent, start=stored["data"]["test"][0], classical=False)
    assert result.in_sample.sum() == len(result.equity.loc[days_seen]) > 0
    assert not all(check.passed for check in audit_run(path.parent))


def test_its_config_file_repeats_a_run(run, tmp_path):
    again = train("scmdp_sac", "Portfolio-v0", seed=0, conf_file=run.path / "config.yml", folder=tmp_path)
    assert again.config == run.config and again.result == run.result
    # The zips are SB3's own.
    kept = SCMDPSAC.load(again.path / "best_model.zip").policy.parameters_to_vector()
    assert np.array_equal(kept, run.model().policy.parameters_to_vector())


def test_a_run_outlives_its_price_file(prices, tmp_path):
    prices.to_csv(path := tmp_path / "prices.csv")
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": path})
    before = backtest_runs(run.path, classical=False).equity
    path.unlink()
    assert backtest_runs(run.path, classical=False).equity.equals(before)


@pytest.mark.parametrize(
    ("algo", "env", "hyperparams", "attributes"),
    [
        (
            "scmdp_sac",
            "Portfolio-v0",
            {"ent_coef": "auto", "expert": True},
            ["log_ent_coef", "replay_buffer.protected", "replay_buffer.table"],
        ),
        (
            "dqn",
            "Trading-v0",
            {"prioritized_replay": True, "buffer_size": 2000},
            ["exploration_rate", "replay_buffer.observations", "replay_buffer.priorities"],
        ),
    ],
)
def test_a_checkpoint_restores_everything(prices, tmp_path, algo, env, hyperparams, attributes):
    config = make_config(algo, env, hyperparams=hyperparams | {"learning_starts": 0, "validation.n_evaluations": 1})
    saved, restored = (make_model(config, {"data": prices}, "cpu", None) for _ in range(2))
    kept, kept_again = (make_keep_best(config, {"data": prices}, model) for model in (saved, restored))
    save_checkpoint(tmp_path / "model.zip", saved.learn(160, kept), kept)
    attributes = [attrgetter(name) for name in ("num_timesteps", "_n_updates", "replay_buffer.pos", *attributes)]

    def are_equal():
        return [th.equal(th.as_tensor(get(restored)), th.as_tensor(get(saved))) for get in attributes]

    assert not any(are_equal())
    restore_checkpoint(tmp_path / "model.zip", restored, kept_again)
    assert all(are_equal())

    def states(model):
        return {name: state.get("state", state) for name, state in model.get_parameters().items()}

    th.testing.assert_close(states(restored), states(saved), rtol=0, atol=0)
    th.testing.assert_close(kept_again.state_dict(), kept.state_dict())


def test_ctrl_c_saves_and_resume_finishes_on_schedule(cli, bars_file, tmp_path, monkeypatch):
    on_step = Supervisor._on_step

    def interrupt_once(self):
        if self.num_timesteps == 160:
            os.kill(os.getpid(), signal.SIGINT)
        return on_step(self)

    monkeypatch.setattr(Supervisor, "_on_step", interrupt_once)
    options = ["--data", bars_file, "-f", tmp_path, "-n", 320, "--hyperparams", "n_envs:16", "learning_rate:lin_1e-3"]
    code, _, err = cli("train", "--algo", "scmdp_sac", "--env", "Portfolio-v0", *options, "validation.n_evaluations:2")
    run = Run(tmp_path / "scmdp_sac" / "Portfolio-v0_1")
    assert code == 130 and "--resume" in err and (run.result["steps"], run.result["finished"]) == (160, False)
    assert "keeps its settings" in cli("train", "--resume", run.path, "--hyperparams", "gamma:0.5")[2]
    assert cli("train", "--resume", run.path)[0] == 0 and (run.result["steps"], run.result["finished"]) == (320, True)
    log = pd.read_csv(run.path / "progress.csv").dropna(subset="train/learning_rate")
    assert log["time/total_timesteps"].is_monotonic_increasing and log["time/total_timesteps"].min() < 160
    assert np.allclose(log["train/learning_rate"], 1e-3 * (1 - (log["time/total_timesteps"] - 16) / 320))


def test_a_damaged_checkpoint_is_named_and_the_one_before_works(copy):
    resume(copy, 416)
    path = copy.path / "Portfolio-v0.zip"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"Portfolio-v0.zip is damaged.*Portfolio-v0.previous.zip"):
        resume(copy, 448)
    path.unlink()
    assert resume(copy, 448).result["steps"] == 448


def test_a_full_disk_leaves_the_last_checkpoint(copy, monkeypatch):
    def full(descriptor):
        if os.fstat(descriptor).st_size > 20_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = {path.name: path.read_bytes() for path in copy.path.glob("*.zip")}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left on device"):
        resume(copy, 416)
    assert {path.name: path.read_bytes() for path in copy.path.glob("*.zip")} == before
    assert not list(copy.path.glob("*.partial"))


@pytest.mark.parametrize("algo", ["scmdp_sac", "sac"])
def test_divergence_stops_the_run_with_its_cause(prices, tmp_path, algo):
    settings = {"env_kwargs": {"data": prices}, "hyperparams": {"learning_rate": 1e20, "learning_starts": 0}}
    with pytest.raises(UserError, match=r"diverged by step \d+.*learning_rate"):
        train(algo, "Portfolio-v0", n_timesteps=1000, folder=tmp_path, seed=0, **settings)


def test_runs_started_at_once_get_their_own_folders(run, prices, tmp_path):
    model = make_model(run.config, {"data": prices})
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(lambda _: Run.create(tmp_path, run.config, model).path.name, range(8)))
    assert names == {f"Portfolio-v0_{n}" for n in range(1, 9)}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("member", ["data", "policy.pth"])
def test_opening_a_run_executes_nothing(copy, tmp_path, member):
    marker, path = tmp_path / "executed", copy.path / "best_model.zip"
    payload = data_to_json({"x": Touch(marker)}) if member == "data" else pickle.dumps(Touch(marker), 2)
    with ZipFile(io.BytesIO(path.read_bytes())) as old, ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, payload if name == member else old.read(name))
    if member == "data":
        assert isinstance(copy.model(), SCMDPSAC)
    else:
        with pytest.raises(UserError, match="more than tensors"):
            copy.model()
    assert not marker.exists()


def test_a_newer_format_is_refused(copy):
    path = copy.path / "config.yml"
    path.write_text(path.read_text().replace("format: 2\n", "format: 3\n"))
    with pytest.raises(UserError, match="has format 3"):
        Run(copy.path)


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_an_update_does_not_wait_for_the_host(prices):
    model = make_model(make_config("scmdp_sac", "Portfolio-v0"), {"data": prices}, "cuda", None).learn(600)
    th.cuda.set_sync_debug_mode("error")
    try:
        model.train(4)
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert model.replay_buffer.table.is_cuda and model._losses["critic_loss"].isfinite()
