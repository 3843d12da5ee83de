"""The low-risk prior, the relevance of inputs, and timing."""

import numpy as np
import pandas as pd
import pytest
import torch as th
from scipy.optimize import nnls

from sb3_semioffline import Hindsight, KeepBest, UserError, backtest, make_vec_env, start_from_prior, train
from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.market_view import LEAST_RELEVANCE, prior_trust_of
from sb3_semioffline.common.prior import SHRINKAGE, MarketRisk, least_variance_weights
from sb3_semioffline.common.relevance import measure_relevance
from sb3_semioffline.scmdp import SCMDPSAC
from sb3_semioffline.zoo.training import conclude

BETAS = np.linspace(0.3, 1.7, 8)


def closes(returns):
    dates = pd.bdate_range("2001-01-01", periods=len(returns))
    return pd.DataFrame(100 * (1 + returns).cumprod(0), dates, [f"S{i}" for i in range(returns.shape[1])])


def with_betas(betas=BETAS, days=1000, seed=0):
    rng = np.random.default_rng(seed)
    return 4e-4 + 0.01 * rng.normal(size=(days, 1)) * betas + 0.008 * rng.normal(size=(days, len(betas)))


def started(data, **settings):
    model = Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", data=data, **settings), seed=0)
    return model, start_from_prior(model)


def on_test(model, data, **settings):
    return backtest(model, make_vec_env("Portfolio-v0", data=data, span="test", **settings), baselines="none")


@pytest.mark.parametrize("seed", range(10))
def test_its_weights_are_those_of_an_exact_solver(seed):
    rng = np.random.default_rng(seed)
    n_assets = rng.integers(2, 300)
    exposure = rng.uniform(0.1, 0.9, n_assets)
    own = rng.uniform(0.5, 1, n_assets)
    root = np.linalg.cholesky(np.outer(exposure, exposure) + np.diag(own + SHRINKAGE))
    expected = nnls(root.T, np.linalg.solve(root, np.ones(n_assets)))[0]

    variance, exposure = (th.tensor(values)[None, :, None] for values in (own + exposure**2, exposure))
    weights = least_variance_weights(MarketRisk(variance, exposure, th.ones(1)), th.ones_like(variance))
    assert abs(weights.flatten().numpy() - expected / expected.sum()).sum() < 0.01


def test_it_lowers_the_risk_where_betas_differ():
    data = closes(with_betas())
    model, sentence = started(data)
    result = on_test(model, data)
    assert "low-risk prior, at 100%" in sentence
    assert result.metrics["agent"]["volatility"] < 0.7 * result.metrics["benchmark"]["volatility"]
    assert result.weights[["S0", "S1", "S2"]].iloc[-1].sum() > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_it_is_not_taken_where_all_assets_are_alike(seed):
    model, sentence = started(closes(with_betas(np.ones(8), seed=seed)))
    assert prior_trust_of(model.policy) == 0 and "would not have lowered the risk" in sentence


def test_what_the_assets_earned_plays_no_part():
    returns = with_betas() + 0.002 * (BETAS - 1)  # the riskiest earn far more
    assert prior_trust_of(started(closes(returns))[0].policy) == 1


@pytest.mark.parametrize("kind", ["new listing", "pegged", "constant"])
def test_it_does_not_pile_into_what_only_looks_safe(kind):
    returns = with_betas()
    rng = np.random.default_rng(1)
    returns[:, -1] = {"new listing": returns[:, -1], "pegged": 2e-4 * rng.normal(size=1000), "constant": 0}[kind]
    data = closes(returns)
    if kind == "new listing":
        data.iloc[:850, -1] = np.nan
    assert on_test(started(data)[0], data).weights["S7"].max() < 1 / 8


def test_under_a_cap_it_stays_invested():
    data = closes(with_betas(np.linspace(0.3, 1.7, 20)))
    model, _ = started(data, max_weight=0.1)
    result = on_test(model, data, max_weight=0.1)
    assert result.weights["cash"].iloc[20:].mean() < 0.1
    assert result.metrics["agent"]["volatility"] < 0.9 * result.metrics["benchmark"]["volatility"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"objective": "active"}, "objective sharpe"),
        ({"benchmark": "S1"}, "against equal weight"),
        ({"min_weight": -0.1}, "long-only"),
        ({"indicators": "paper"}, "indicator volatility"),
    ],
)
def test_a_mandate_that_it_is_not_for_starts_from_the_benchmark(settings, reason):
    model, sentence = started(closes(with_betas()), **settings)
    assert reason in sentence and not model.predict(model.env.reset())[0].any()


@pytest.mark.parametrize("algo", ["hindsight", "scmdp_sac", "boosted"])
def test_train_falls_back_on_it_and_says_so(tmp_path, algo):
    data = closes(with_betas())
    settings = {"env_kwargs": {"data": data}, "hyperparams": {"validation": {"n_evaluations": 1, "evidence": 100}}}
    settings |= {"seed": 0, "folder": tmp_path, "n_timesteps": 5 if algo == "boosted" else 400}
    run = train(algo, "Portfolio-v0", **settings)
    result = on_test(run.model(), data)
    pd.testing.assert_frame_equal(result.targets, on_test(started(data)[0], data).targets, atol=1e-6)
    assert "low-risk prior" in run.start and "stays with the prior" in conclude(run)
    assert any("holds the low-risk prior" in warning for warning in result.warnings)

    without = on_test(train(algo, "Portfolio-v0", init="none", **settings).model(), data)
    assert np.array_equal(without.agent.wealth, without.tracks["benchmark"].wealth)


def long_table(returns, **features):
    table = closes(returns).stack().rename_axis(["date", "ticker"]).to_frame("close")
    return table.assign(**{name: values.ravel() for name, values in features.items()}).reset_index()


def test_an_input_is_relevant_only_if_it_foretells_a_return_that_can_be_earned():
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(900, 10)) for name in ("linear", "curved", "too_soon", "junk")}
    features["market"] = rng.normal(size=(900, 1)).repeat(10, 1)
    returns = with_betas(np.ones(10), 900)
    returns[2:] += 0.002 * (features["linear"] + 2 * abs(features["curved"]) - 1.6 + 1.5 * features["market"])[:-2]
    returns[1:] += 0.002 * features["too_soon"][:-1]  # over before an order fills at the next close
    env = make_vec_env("Portfolio-v0", data=long_table(returns, **features), features=list(features), indicators=False)
    relevance = measure_relevance([training_market(env)])
    assert (relevance.asset[:2] > 0.9).all() and (relevance.asset[2:5] == LEAST_RELEVANCE).all()
    assert relevance.market[4] > 0.7 and not relevance.market[2:4].any()


def bull_and_bear(drift, seed=0):
    rng = np.random.default_rng(seed)
    regime = np.where(np.arange(2400) // 150 % 2, -1, 1)[:, None]
    return closes(
        3e-4 + drift * regime + 0.01 * rng.normal(size=(2400, 1)) + 0.005 * rng.normal(size=(2400, 3))
    ), regime


def test_it_steps_aside_in_bear_spells(tmp_path):
    data, regime = bull_and_bear(0.003)
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=12_000, env_kwargs={"data": data}, folder=tmp_path)
    result = on_test(run.model(), data)
    cash = result.weights["cash"].groupby(regime[-len(result.weights) :, 0]).mean()
    assert cash[-1] > 0.6 and cash[1] < 0.35
    assert result.metrics["agent"]["sharpe"] > result.metrics["benchmark"]["sharpe"] + 1
    assert "steps aside into cash" in conclude(run)


@pytest.mark.parametrize("seed", range(3))
def test_timing_earns_no_trust_on_noise(seed):
    data, _ = bull_and_bear(0, seed)
    keep_best = KeepBest(make_vec_env("Portfolio-v0", data=data, span="validation"), 1)
    model = Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", data=data), seed=seed).learn(6000, keep_best)
    assert model.policy.actor.timing.weight.any() and keep_best.best["timing_trust"] == 0
    assert on_test(model, data).weights["cash"].iloc[5:].max() < 0.01


def test_sac_learns_a_signal_that_lasts_one_day():
    returns = with_betas(np.ones(10), 700)
    signal = np.roll(returns, -2, axis=0)
    settings = {"data": long_table(returns, signal=signal), "features": ["signal"], "indicators": False}
    model = SCMDPSAC("MultiInputPolicy", make_vec_env("Portfolio-v0", 8, **settings), gradient_steps=2, seed=0)
    result = on_test(model.learn(1200), **settings)
    excess = result.agent.returns - result.tracks["benchmark"].returns
    assert excess.mean() / excess.std() > 0.5


def test_the_papers_policy_cannot_see_the_whole_market(prices):
    with pytest.raises(UserError, match="PaperPolicy cannot have whole_market"):
        SCMDPSAC("PaperPolicy", make_vec_env("Portfolio-v0", data=prices), policy_kwargs={"whole_market": True})


def test_a_small_change_of_tilt_is_not_traded(prices):
    neutral = {"min_weight": -1, "net": 0, "max_gross": 2, "benchmark": "cash", "fill": "same_close", "commission": 0}
    simulator = make_vec_env("Portfolio-v0", data=prices * 0 + 100, **neutral).simulator
    scores = np.array([0.1, -0.1] * 3)
    state, _ = simulator.step(simulator.start(300), np.append(scores, [0, 1]))
    held = state.account.weights
    np.testing.assert_allclose(held, 4 * (scores + scores**3) * 2 / 6, rtol=1e-4)

    def targets(factor, pace):
        return simulator.targets(state, np.append(factor * scores, [0, pace]))

    np.testing.assert_allclose(targets(1.3, 0), held)
    assert (abs(targets(1.3, 1)) > 1.3 * abs(held)).all()  # the fullest pace has no band
    assert (abs(targets(-1, 0)) < 0.9 * abs(held)).all()
