"""Learning from several markets, starting from another run, and the supervised baseline."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch as th
from sklearn.ensemble import HistGradientBoostingRegressor
from stable_baselines3.common.callbacks import BaseCallback

from sb3_semioffline import Run, UserError, audit_run, backtest_runs, resume, synthetic_prices, train
from sb3_semioffline.baselines.boosted import Forest

QUICK = {"validation": {"n_evaluations": 2}}
STEPS = {"hindsight": 6000, "scmdp_sac": 2400, "boosted": 20}


def market(edge, assets, seed, prefix, days=800):
    return synthetic_prices(edge, assets=assets, days=days, strength=0.3, seed=seed).add_prefix(prefix)


def learn(folder, data, algo="hindsight", steps=None, hyperparams=QUICK, init=None, **env_kwargs):
    settings = {"seed": 0, "n_timesteps": steps or STEPS[algo], "hyperparams": hyperparams, "init": init}
    return train(algo, "Portfolio-v0", env_kwargs=env_kwargs | {"data": data}, folder=folder, **settings)


def targets(run, **options):
    return backtest_runs(run, baselines="none", **options).targets


def gain(run, data):
    return backtest_runs(run, data=data, baselines="none").comparison.difference


@pytest.mark.parametrize("algo", STEPS)
def test_an_edge_in_another_market_is_learned(tmp_path, algo):
    own = market("none", 4, 0, "own")
    other = market("momentum", 12, 1, "other")
    other = other[other.index.day != 13]  # another calendar
    run = learn(tmp_path, [own, other], algo)
    unseen = market("momentum", 20, 2, "unseen", days=1200)
    assert run.data["tickers"] == list(own) and gain(run, unseen) > 1
    # Alone, it can fit noise that happens to be a trend, so the median of three such markets is the control.
    alone = [learn(tmp_path, market("none", 4, seed, "own"), algo) for seed in range(3)]
    assert np.median([gain(one, unseen) for one in alone]) < 0.5


def test_no_market_shows_the_test_span(tmp_path):
    own = market("momentum", 4, 0, "own")
    other = market("momentum", 6, 1, "other", days=900)
    changed = other.copy()
    changed.iloc[640:] = other.iloc[640:] * np.random.default_rng(0).uniform(0.97, 1.03, other.iloc[640:].shape)
    first, second = (learn(tmp_path, [own, prices], steps=2000) for prices in (other, changed))
    assert first.data["test"][0] == f"{own.index[640]:%Y-%m-%d}"
    assert np.array_equal(*(run.model().policy.parameters_to_vector() for run in (first, second)))
    assert all(check.passed for check in audit_run(first))


def test_several_markets_from_the_command_line(cli, tmp_path):
    paths = [tmp_path / name for name in ("own.csv", "early.csv", "members.csv")]
    market("momentum", 4, 0, "own").to_csv(paths[0], index_label="date")
    early = market("momentum", 6, 1, "e", days=400)  # it ends before the validation span
    early.to_csv(paths[1], index_label="date")
    pd.DataFrame({"ticker": early.columns[:3], "start": "1990-01-01", "end": ""}).to_csv(paths[2], index=False)
    words = ["train", "--algo", "scmdp_sac", "--env", "Portfolio-v0", "--seed", 0, "-f", tmp_path, "--data", *paths[:2]]
    words += ["--env-kwargs", f"members:[null,{paths[2]}]"]
    code, out, _ = cli(*words, "-n", 320)
    assert code == 0 and "early.csv: 6 assets" in out
    run = Run(tmp_path / "scmdp_sac" / "Portfolio-v0_1")
    assert run.other_prices[0].members.iloc[-1].sum() == 3 and run.prices.members is None

    again = train("scmdp_sac", "Portfolio-v0", seed=0, conf_file=run.config_path, folder=tmp_path)
    assert again.result == run.result
    assert cli(*words, "-n", 480, "--resume", run.path)[0] == 0
    for path in paths:  # the run holds all that it needs
        path.unlink()
    sizes = []

    class Sizes(BaseCallback):
        def _on_step(self):
            sizes.append([buffer.size() for buffer in self.model.replay_buffers])
            return True

    resume(run, 512, callback=Sizes())
    assert sorted(sizes[0]) == [224, 256]  # 15 turns of 32 envs


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ppo", {}, "ppo learns from one market"),
        ("imitation", {}, "Imitation learns from one market"),
        ("hindsight", {"members": [None]}, "members lists 1 entries"),
        ("hindsight", {"test_start": "2000-10-01"}, "too short to train on|no prices"),
    ],
)
def test_what_several_markets_cannot_do_is_refused(tmp_path, algo, settings, message):
    late = market("none", 3, 1, "late").iloc[170:]
    with pytest.raises(UserError, match=message):
        learn(tmp_path, [market("none", 4, 0, "own"), late], algo, 100, **settings)
    assert not list(tmp_path.glob("*/*"))


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = learn(tmp_path_factory.mktemp("teacher"), market("momentum", 12, 1, "t"))
    assert run.result["validation"]["trust"] > 0.8
    return run


def test_without_evidence_a_run_stays_what_it_started_from(tmp_path, teacher):
    data = market("none", 5, 3, "n")
    doubtful = {"validation": {"n_evaluations": 2, "evidence": 100}}
    run = learn(tmp_path, data, steps=2000, hyperparams=doubtful, init=teacher)
    pd.testing.assert_frame_equal(targets(run), targets(teacher, data=data))
    assert targets(run).iloc[-1, :-1].std() > 0.01 and "Starts from the weights" in run.start
    pd.testing.assert_frame_equal(targets(resume(run, 3000)), targets(teacher, data=data))


def test_with_evidence_it_moves_on(tmp_path, teacher):
    data = market("reversion", 12, 3, "r", days=1200)
    assert gain(teacher, data) < -1 and gain(learn(tmp_path, data, steps=30_000, init=teacher), data) > 1


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("scmdp_sac", {}), ("ppo", {}), ("hindsight", {"features": {"day": lambda prices: prices.close * 0 + 1}})],
)
def test_another_network_starts_by_imitating(tmp_path, teacher, algo, settings):
    data = market("momentum", 4, 3, "m")
    doubtful = {"validation": {"n_evaluations": 1, "evidence": 100}} | (
        {"n_steps": 8, "batch_size": 8} if algo == "ppo" else {}
    )
    run = learn(tmp_path, data, algo, 16, doubtful, teacher, **settings)
    own, theirs = (table.iloc[:, :-1].to_numpy().ravel() for table in (targets(run), targets(teacher, data=data)))
    assert "imitating" in run.start and np.corrcoef(own, theirs)[0, 1] > 0.9


def test_the_days_that_its_start_saw_are_in_sample(tmp_path, teacher):
    data = market("none", 5, 3, "n")
    run = learn(tmp_path, data, steps=512, init=teacher, test_start=data.index[500])
    assert run.data["last_seen"] == teacher.data["last_seen"] == f"{data.index[639]:%Y-%m-%d}"
    assert backtest_runs(run, start=data.index[500], baselines="none").in_sample.sum() == 140
    assert not all(check.passed for check in audit_run(run))


def test_a_start_that_cannot_serve_is_refused(tmp_path, teacher):
    data = market("none", 5, 3, "n")
    with pytest.raises(UserError, match="is not a run"):
        learn(tmp_path, data, init=tmp_path / "nowhere")
    with pytest.raises(UserError, match="boosted grows its trees from nothing"):
        learn(tmp_path, data, "boosted", init=teacher)
    with pytest.raises(UserError, match="do not fit this model"):
        train("dqn", "FlappyBird-v0", init=teacher, folder=tmp_path)


def test_a_run_outlives_the_one_that_it_started_from(tmp_path, teacher):
    source = shutil.copytree(teacher.path, tmp_path / "source")
    run = learn(tmp_path, market("none", 5, 3, "n"), steps=512, init=source)
    shutil.rmtree(source)
    assert resume(run, 1920).result["steps"] == 1920 and all(check.passed for check in audit_run(run))


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_the_trees_as_tensors_forecast_as_scikit_learn_does(depth):
    rng = np.random.default_rng(depth)
    rows = rng.normal(size=(2000, 5)).astype(np.float32)
    target = np.sign(rows[:, 0]) * rows[:, 1] + rows[:, 2] + rng.normal(size=2000)
    fitted = HistGradientBoostingRegressor(max_iter=9, max_depth=depth, min_samples_leaf=150).fit(rows, target)
    forest = Forest(9, depth, pace=0)
    forest.leaves.copy_(forest.take_splits(fitted))
    np.testing.assert_allclose(forest.forecast(th.tensor(rows))[:, 0] + target.mean(), fitted.predict(rows), atol=1e-5)


def test_boosted_keeps_the_mandate_passes_the_audit_and_resumes(tmp_path):
    data = market("momentum", 8, 1, "b")
    run = learn(tmp_path, data, "boosted", max_weight=0.2, rebalance="weekly")
    result = backtest_runs(run, baselines="none")
    assert result.verdict == "better" and all(check.passed for check in audit_run(run))
    whole = learn(tmp_path, data, "boosted", 40, max_weight=0.2, rebalance="weekly")
    pd.testing.assert_frame_equal(targets(resume(run, 40)), targets(whole), atol=0.01)
    with pytest.raises(UserError, match="max_trees"):
        resume(run, 1000)
