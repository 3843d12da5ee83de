"""Skill is what doing nothing would not have given. Nothing here is mocked."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, follow_trend, held_out
from stable_baselines3 import PPO
from stable_baselines3.common.policies import MultiInputActorCriticPolicy

from sb3_semioffline import (
    SCMDPSAC,
    Hindsight,
    KeepBest,
    UserError,
    backtest,
    backtest_runs,
    make_vec_env,
    orders_for,
    synthetic_prices,
    train,
    with_trust,
)
from sb3_semioffline.common.validation import luck_of_the_best
from sb3_semioffline.zoo.sweep.runner import run_sweep


def random_walks(seed, volatility=0.02, days=800, assets=30):
    returns = np.random.default_rng(seed).normal(0, volatility, (days, assets))
    return pd.DataFrame(100 * (1 + returns).cumprod(0), pd.bdate_range("2005-01-03", periods=days)).add_prefix("S")


def validation_env(data, **settings):
    return make_vec_env("Portfolio-v0", data=data, span="validation", **settings)


@pytest.mark.parametrize("settings", [{}, {"commission": 0.005}, {"lot": 1, "cash": 2000}, {"max_weight": 0.15}])
def test_doing_nothing_differs_from_the_benchmark_by_exactly_zero(bars, settings):
    env = held_out(bars, **settings)
    result = backtest([Fixed(env), Fixed(env)], env, classical=False)
    assert result.equity["agent"].equals(result.equity["benchmark"]) and result.equity["agent"].std() > 0
    assert (result.evidence["sharpe_difference"], result.evidence["interval"]) == (0, (0, 0))
    assert result.verdict == "cannot be told apart" and result.evidence["deflated_excess_sharpe"] is None


@pytest.mark.parametrize(("volatility", "commission"), [(0.02, 0.005), (0.005, 0.001)])
def test_no_skill_is_found_on_noise(volatility, commission):
    claims = {"slower": 0, "buy and hold": 0, "monthly": 0, "briefly trained": 0}
    for seed in range(10):
        settings = {"data": random_walks(seed, volatility), "commission": commission, "test_start": "2007-03-01"}
        env = held_out(**settings)
        equal = pd.DataFrame(1 / 30, settings["data"].index, settings["data"].columns)
        agents = {
            "slower": Fixed(env, [0] * 31 + [-0.1]),  # saves a little commission, and very reliably
            "buy and hold": equal.iloc[:1],
            "monthly": equal.iloc[::21],
            "briefly trained": Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", **settings), seed=seed).learn(
                512
            ),
        }
        for name, agent in agents.items():
            result = backtest(agent, env, classical=False)
            claims[name] += result.verdict == "better" or result.evidence["deflated_excess_sharpe"] >= 0.95
    assert max(claims.values()) <= 1, claims


def test_saved_costs_are_given_back_to_the_benchmark_and_extra_ones_count():
    prices = random_walks(0)
    thrifty, busy = (
        backtest(pd.DataFrame(1 / 30, dates, prices.columns), held_out(prices, commission=0.005), classical=False)
        for dates in (prices.index[:1], prices.index)
    )
    # Buy-and-hold pays only for its first purchase, as the benchmark does too.
    benchmark = thrifty.tracks["benchmark"]
    later_costs = (benchmark.cost.sum(1) / benchmark.wealth[:-1])[1:].sum()
    assert (thrifty.assessment.yardstick - benchmark.returns).sum() == pytest.approx(later_costs, rel=0.02)
    assert np.array_equal(busy.assessment.yardstick, benchmark.returns) and busy.verdict == "worse"


def test_an_untrained_actor_earns_no_trust():
    prices = random_walks(1)
    keep_best = KeepBest(validation_env(prices, commission=0.005), n_evaluations=2)
    env = make_vec_env("Portfolio-v0", 4, data=prices, commission=0.005)
    SCMDPSAC("MultiInputPolicy", env, learning_starts=1000).learn(8, keep_best)
    assert (keep_best.best["excess"], keep_best.best["t"], keep_best.best["trust"]) == (0, 0, 0)


def test_the_luck_of_the_best_checkpoint():
    unrelated = list(np.random.default_rng(0).normal(size=(10, 5000)))
    assert luck_of_the_best(unrelated) == pytest.approx(1.539, abs=0.04)  # the expected maximum of ten normals
    assert luck_of_the_best(unrelated[:2]) == pytest.approx(np.pi**-0.5, abs=0.03)
    assert luck_of_the_best([unrelated[0] * size for size in range(10)]) == pytest.approx(0, abs=1e-6)


def test_the_best_checkpoint_is_kept_and_shrunk_by_its_evidence(tmp_path):
    prices = synthetic_prices(assets=20, days=1200, strength=0.2)
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=9600, folder=tmp_path, env_kwargs={"data": prices})
    best, log = run.result["validation"], run.log().dropna(subset="validation/score")
    assert len(log) == 10 and best["step"] == log.set_index("time/total_timesteps")["validation/score"].idxmax()
    assert 0 < best["luck"] < 1.54 and best["trust"] == pytest.approx(1 - (0.5 / (best["t"] - best["luck"])) ** 2)

    model, observation = run.model(), run.acting_env().reset()
    shrunk = model.predict(observation)[0]
    model.policy.trust.fill_(1)
    in_full = np.arctanh(model.predict(observation)[0])
    assert 0 < best["trust"] < 1 and np.arctanh(shrunk) == pytest.approx(best["trust"] * in_full, abs=1e-6)


def test_any_policy_can_have_a_trust(prices, tmp_path):
    env = make_vec_env("Portfolio-v0", data=prices)
    model = PPO(with_trust(MultiInputActorCriticPolicy), env, n_steps=64, seed=0)
    model.learn(64, KeepBest(validation_env(prices), 1, evidence=100)).save(tmp_path / "model")
    assert not PPO.load(tmp_path / "model").predict(env.reset(), deterministic=True)[0].any()
    assert model.learn(64).predict(env.reset(), deterministic=True)[0].any()

    hyperparams = {"n_steps": 16, "validation": {"evidence": 100, "n_evaluations": 1}}
    run = train(
        "ppo", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": prices}, hyperparams=hyperparams
    )
    assert backtest_runs(run, classical=False).evidence["sharpe_difference"] == 0


def test_a_leak_voids_the_verdict_everywhere_and_data_notes_are_kept(bars, tmp_path):
    path = tmp_path / "leak.csv"
    tomorrow = bars.groupby("ticker")["close"].pct_change().groupby(bars["ticker"]).shift(-2)
    bars.assign(tip=tomorrow).to_csv(path, index=False)
    settings = {"data": path, "features": ["tip"]}

    def read_the_tip(obs):
        return np.eye(6)[obs["indicators"][:, -2].argmax()]

    direct = backtest(read_the_tip, held_out(**settings), classical=False)
    assert direct.metrics["agent"]["sharpe"] > 5
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs=settings)
    for result in (direct, backtest_runs(run, classical=False)):
        assert result.verdict == "void" and "'tip'" in result.sentence
        assert result.evidence["deflated_excess_sharpe"] is None
        assert sum("Adjusted all prices" in warning for warning in result.warnings) == 1
    assert any("'tip' looks ahead" in note for note in orders_for(run, {"cash": 1}).notes)

    spec = tmp_path / "spec.yml"
    spec.write_text(
        f"algos: [hindsight]\nenvs: [Portfolio-v0]\nn_timesteps: 1\nenv_kwargs: {{data: {path}, features: [tip]}}"
    )
    run_sweep(spec, tmp_path / "sweep", jobs=1)
    summary = (tmp_path / "sweep" / "summary.md").read_text("utf-8")
    assert "hindsight (void)" in summary and "Adjusted all prices" in summary
    reported = json.loads((tmp_path / "sweep/results/hindsight-Portfolio-v0/metrics.json").read_text())
    assert reported["verdict"]["verdict"] == "void"


def test_validation_that_reaches_into_the_test_span_is_refused_or_labelled(prices, tmp_path):
    with pytest.raises(UserError, match=r"validation.env_kwargs cannot set test_start"):
        train(
            "hindsight",
            "Portfolio-v0",
            env_kwargs={"data": prices},
            hyperparams={"validation.env_kwargs.test_start": "none"},
        )
    with pytest.raises(UserError, match="test span"):
        KeepBest(make_vec_env("Portfolio-v0", data=prices, span="test"))

    model = Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", data=prices))
    model.learn(1, KeepBest(validation_env(prices, test_start=prices.index[600])))
    model.learn(1, KeepBest(validation_env(prices))).save(tmp_path / "model")  # an earlier one forgets nothing
    for agent in (model, model.policy, Hindsight.load(tmp_path / "model")):
        assert backtest(agent, held_out(prices), classical=False).in_sample.sum() == 40


def test_a_real_edge_is_still_called_better_and_significant(prices):
    result = backtest(follow_trend, held_out(prices, test_start=prices.index[400]), classical=False)
    assert result.verdict == "better" and result.evidence["deflated_excess_sharpe"] > 0.95
