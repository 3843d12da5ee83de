"""ONNX graphs, run by onnxruntime, against backtests."""

import json

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import sb3_semioffline as so

FULL_TRUST = {"validation": {"evidence": None, "n_evaluations": 1}, "learning_rate": 0.03}
GROUPS = {"a": {"tickers": ["A000", "A001"], "max": 0.25}, "b": {"tickers": ["A003"], "min": 0.1}}
LIMITS = {"max_weight": {"A005": 0.1, "default": 0.35}, "groups": GROUPS, "max_positions": 5, "max_volatility": 0.2}
NEUTRAL = {"min_weight": -0.3, "net": [0, 0], "max_gross": 1.2, "benchmark": "cash", "covariance": "full"}


def graph_against_backtest(session, run, **options):
    """The graph's weights for each observation of a backtest, and that backtest's targets."""
    track = so.backtest_runs(run, baselines="none", **options).agent
    states = track.states(np.arange(len(track.days)))
    market = track.simulator.market
    given = market.observe(states.day, "factors") | track.simulator.observe(states)
    given["frozen"] = np.float32(~market.unfrozen[states.day])
    (weights,) = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})
    assert abs(np.diff(track.targets, axis=0)).max() > 0.005
    return weights, track.targets


@pytest.mark.parametrize(
    ("algo", "steps", "mandate"), [("scmdp_sac", 400, LIMITS), ("hindsight", 1024, NEUTRAL), ("boosted", 20, {})]
)
def test_the_graph_gives_the_backtests_targets_for_any_number_of_assets(algo, steps, mandate, bars, tmp_path):
    env_kwargs = mandate | {"data": bars}
    if algo == "boosted":
        members = "".join(f"A00{n},2000-01-01,{'2007-06-01' if n == 0 else ''}\n" for n in range(6))
        (tmp_path / "members.csv").write_text(f"ticker,start,end\n{members}")
        env_kwargs["members"] = tmp_path / "members.csv"
    settings = {"n_timesteps": steps, "env_kwargs": env_kwargs, "hyperparams": FULL_TRUST}
    run = so.train(algo, "Portfolio-v0", seed=0, folder=tmp_path, **settings)
    table = so.export_run(run, path := tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    assert [each.name for each in session.get_inputs()] == list(table.index[:-1])
    stored = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    assert stored["indicators"]["last_axis"] == list(gym.make("Portfolio-v0", data=bars).unwrapped.market.names)

    # From here on, one asset is suspended and frozen, and another lists.
    np.testing.assert_allclose(*graph_against_backtest(session, run, start=bars["date"].unique()[280]), atol=1e-5)
    if algo != "boosted":
        wider = so.synthetic_prices("momentum", assets=11, days=700, strength=0.3, seed=1)
        np.testing.assert_allclose(*graph_against_backtest(session, run, data=wider, tickers="all"), atol=1e-5)


def test_a_stock_policy_is_exported_for_its_own_assets(prices, cli, tmp_path):
    hyperparams = FULL_TRUST | {"n_steps": 8, "batch_size": 8}
    run = so.train(
        "ppo",
        "Portfolio-v0",
        seed=0,
        n_timesteps=128,
        env_kwargs={"data": prices},
        hyperparams=hyperparams,
        folder=tmp_path,
    )
    code, out, _ = cli("export", run.path)
    assert code == 0 and "account (batch, 6 + 1): A000" in out
    session = onnxruntime.InferenceSession(run.path / "policy.onnx")
    np.testing.assert_allclose(*graph_against_backtest(session, run), atol=1e-5)


def test_what_a_graph_cannot_hold_is_refused(run, prices, tmp_path):
    with pytest.raises(so.UserError, match="would overwrite"):
        so.export_run(run, run.model_path)
    trading = so.train("dqn", "Trading-v0", n_timesteps=64, env_kwargs={"data": prices}, folder=tmp_path)
    with pytest.raises(so.UserError, match="action:weights"):
        so.export_run(trading, tmp_path / "policy.onnx")
