import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import optuna
import pandas as pd
import pytest
from distributed import LocalCluster

from sb3_semioffline import Run, UserError
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.sweep.jobs import JobMaker
from sb3_semioffline.zoo.sweep.plan import read_plan
from sb3_semioffline.zoo.sweep.runner import run_sweep
from sb3_semioffline.zoo.sweep.workers import Workers

SPEC = """
envs:
  mine: {{env: Portfolio-v0, env_kwargs: {{data: {data}}}}}
algos:
  hindsight:
    n_timesteps: 600
    search: {{trials: 3, space: {{learning_rate: {{low: 1e-3, high: 1e-1, log: true}}, horizon: [4, 8]}}}}
  scmdp_sac: {{n_timesteps: 160}}
  broken: {{algo: hindsight, env_kwargs: {{action: shares}}}}
hyperparams: {{validation: {{n_evaluations: 1, evidence: null}}}}
seeds: [0, 1]
folds: 2
window: 400
"""


def test_a_sweep_gives_the_same_on_a_cluster_that_loses_a_worker(bars_file, tmp_path, capsys):
    spec, local, remote = tmp_path / "spec.yml", tmp_path / "local", tmp_path / "remote"
    spec.write_text(SPEC.format(data=bars_file))
    sweep = run_sweep(spec, local, jobs=1)
    assert len(sweep.failures) == 4 and all("broken" in line and "action='weights'" in line for line in sweep.failures)
    assert sweep.results["label"].tolist() == ["benchmark", "equal_weight", *["hindsight"] * 2, *["scmdp_sac"] * 2]

    jobs = pd.read_csv(local / "jobs.csv")
    trials, final = jobs.dropna(subset="trial"), jobs[jobs["trial"].isna() & (jobs["label"] == "hindsight")]
    assert set(final["searched"]) == {trials.loc[trials["validation_score"].idxmax(), "searched"]}
    first, second = (Run(local / path).data for path in final["run"][:2])
    assert first["validation"][1] < first["test"][0] < second["validation"][1] < second["test"][0]
    assert first["train"][0] < second["train"][0]
    assert final["run"].iloc[1].startswith("runs/hindsight/hindsight-mine_seed0_fold1_learning_rate=0.0")
    report = (local / "results" / "hindsight-mine" / "report.html").read_text()
    assert f"counting {jobs['run'].nunique()} runs tried" in report

    def kill_a_worker():
        while len(list(remote.glob("runs/*/*-mine_*"))) < 4:
            time.sleep(0.02)
        os.kill(victim, signal.SIGKILL)

    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        victim, killer = cluster.workers[0].pid, threading.Thread(target=kill_a_worker, daemon=True)
        killer.start()
        spec.write_text(SPEC.format(data=bars_file) + "reports: false")
        run_sweep(spec, remote, jobs=1, scheduler=cluster.scheduler_address)
        assert not killer.is_alive()
    for name in ("results.csv", "jobs.csv"):
        assert (remote / name).read_text() == (local / name).read_text()

    spec.write_text(SPEC.format(data=bars_file).replace("  broken", "  #"))
    written = {path: path.stat().st_mtime_ns for path in local.glob("r*/*/**/*.*")}
    capsys.readouterr()
    assert run_sweep(spec, local).results.equals(sweep.results) and "Skipping 8" in capsys.readouterr().out
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_crashed_process_fails_only_its_own_job():
    tasks = {"before": partial(time.sleep, 0.5), "crash": partial(os._exit, 1), "after": partial(abs, -2)}
    with Workers(2) as workers:
        outcomes = dict(workers.run(tasks))
    assert outcomes["before"] is None and outcomes["after"] == 2 and isinstance(outcomes["crash"], Exception)


def test_a_range_draws_fractions_wherever_the_setting_takes_them(bars_file, tmp_path):
    whole_bounds = "{low: 0, high: 1}"
    fractional = ["gamma", "mask_ratio", "env_kwargs.delisting_loss", "policy_kwargs.optimizer_kwargs.weight_decay"]
    space = ", ".join(f"{name}: {whole_bounds}" for name in fractional) + ", batch_size: {low: 4, high: 64}"
    spec = tmp_path / "spec.yml"
    spec.write_text(f"algos: [scmdp_sac]\nenvs: [Portfolio-v0]\nenv_kwargs: {{data: {bars_file}}}\n")
    spec.write_text(spec.read_text() + f"search: {{trials: 1, space: {{{space}}}}}")
    plan = read_plan(spec)
    (cell,) = plan.cells
    takes_fractions = cell.search.fractional_settings(partial(JobMaker(plan).accepts, cell))
    drawn = cell.search.suggest(optuna.create_study().ask(), takes_fractions)
    assert all(0 < drawn[name] < 1 for name in fractional) and isinstance(drawn["batch_size"], int)


EXAMPLES = [path for path in (Path(__file__).parents[1] / "examples").glob("*.yml") if "algos:" in path.read_text()]


@pytest.mark.parametrize("path", sorted(EXAMPLES), ids=lambda path: path.stem)
def test_the_example_sweeps_are_valid(path):
    for cell in read_plan(path).cells:
        assert make_config(cell.algo, cell.env, preset=cell.preset, hyperparams=cell.hyperparams).algo == cell.algo


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algos: [sac]", "must list"),
        ("algos: [sca]\nenvs: [Nasdaq-v0]", "choose from: scmdp_sac"),
        ("algos: [sac]\nenvs: [Nasdaq-v0]\nseed: 3", "seeds"),
        ("algos: [sac]\nenvs: [Nasdaq-v0]\nseeds: [1, 1]", "twice"),
        ("algos: {../up: {algo: sac}}\nenvs: [Nasdaq-v0]", "plain name"),
        ("algos: [sac]\nenvs: [Nasdaq-v0]\nsearch: {trials: 2, space: {gamma: 0.9}}", "list of choices"),
    ],
)
def test_a_bad_spec_is_refused(tmp_path, text, message):
    (tmp_path / "spec.yml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_plan(tmp_path / "spec.yml")
