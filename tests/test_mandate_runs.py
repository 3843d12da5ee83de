"""Objectives, schedules and whole mandates, from training to the verdict, orders and the audit."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from helpers import Fixed, follow_trend, held_out
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack
from test_margin_and_costs import StampDuty
from test_members import members_of

from sb3_semioffline import (
    SCMDPSAC,
    Hindsight,
    KeepBest,
    OfflineSAC,
    Run,
    UserError,
    audit_run,
    backtest,
    backtest_runs,
    make_vec_env,
    orders_for,
    resume,
    synthetic_prices,
    train,
)

TRUSTED = {"learning_rate": 0.02, "validation": {"evidence": None, "n_evaluations": 1}}
MANDATES = {
    "funds": {
        "benchmark": {"A000": 0.6, "A003": 0.4},
        "rebalance": "monthly",
        "groups": {"stocks": {"tickers": ["A000", "A001", "A002"], "min": 0.4, "max": 0.7}},
        "cash_rate": 0.03,
    },
    "small": {"cash": 25_000, "rebalance": "weekly", "lot": 1, "fixed_fee": 1, "max_positions": 3},
    "neutral": {"benchmark": "cash", "min_weight": -0.3, "net": 0, "max_gross": 2, "impact": 1, "rebalance": 2},
}


def downside(returns):
    return returns.mean() - 3 * (-returns).clamp(min=0).mean()


def calm_and_wild():
    """Two assets with the same mean return, one four times as volatile."""
    shocks = np.random.default_rng(0).normal(size=(1500, 2))
    returns = 0.0004 + (shocks - shocks.mean(0)) * [0.01, 0.04]
    return pd.DataFrame(100 * np.cumprod(1 + returns, 0), pd.bdate_range("2010-01-01", periods=1500), ["CALM", "WILD"])


@pytest.mark.parametrize("name", MANDATES)
@pytest.mark.parametrize("algo", ["hindsight", "scmdp_sac"])
def test_orders_are_the_backtests_next_fills_and_the_audit_passes(bars_file, prices, tmp_path, name, algo):
    members_of(prices, leaves=660).to_csv(tmp_path / "members.csv", index=False)
    settings = MANDATES[name] | {"data": bars_file, "members": tmp_path / "members.csv", "fill": "same_close"}
    steps = 1024 if algo == "hindsight" else 200
    run = train(
        algo, "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs=settings, hyperparams=TRUSTED, folder=tmp_path
    )
    assert [check.text for check in audit_run(run) if not check.passed] == []

    track = backtest_runs(run, baselines="none").agent
    market = track.simulator.market
    busy = np.flatnonzero(track.traded.any(1))
    for step in (busy[1], busy[1] + 1, busy[-1]):
        unit = market.unit[track.days[step]]
        holdings = dict(zip(market.tickers, track.account.shares[step] / unit, strict=True))
        holdings["cash"] = track.account.cash[step]
        orders = orders_for(run, holdings, data=bars_file, as_of=track.dates[step])
        fills = pd.Series(track.traded[step] / unit, market.tickers)[orders.table["ticker"]]
        np.testing.assert_allclose(orders.table["shares"], fills, rtol=1e-4, atol=1e-3)
        assert ("No decision is due" in repr(orders)) == (step == busy[1] + 1)


def test_a_run_keeps_its_members_and_rates_when_their_files_are_gone(prices, tmp_path, cli):
    members_of(prices).to_csv(tmp_path / "members.csv", index=False)
    (tmp_path / "rates.csv").write_text("date,rate\n1999-01-01,0.05\n")
    prices.to_csv(tmp_path / "prices.csv")
    words = ["--algo", "hindsight", "--env", "Portfolio-v0", "--data", tmp_path / "prices.csv", "-f", tmp_path]
    mandate = [f"members:{tmp_path / 'members.csv'}", f"cash_rate:{tmp_path / 'rates.csv'}", "net:[0,0]"]
    mandate += ["min_weight:-0.1", "max_gross:2", "benchmark:cash"]
    assert cli("train", *words, "-n", 512, "--env-kwargs", *mandate)[0] == 0
    run = Run(tmp_path / "hindsight" / "Portfolio-v0_1")
    before = backtest_runs(run, baselines="none").equity

    (tmp_path / "holdings.csv").write_text("ticker,shares\nA002,-10\nA003,10\ncash,5000\n")
    orders = ["orders", run.path, "--holdings", tmp_path / "holdings.csv"]
    assert "The next decision is due at the next close" in cli(*orders)[1]
    enjoy = ["enjoy", *words[:4], "-f", tmp_path, "--record", tmp_path / "replay.gif"]
    assert cli(*enjoy)[0] == 0
    assert "would overwrite the input" in cli(*orders, "--out", tmp_path / "rates.csv")[2]
    (tmp_path / "members.csv").unlink()
    (tmp_path / "rates.csv").unlink()
    code, out, _ = cli("backtest", run.path, "--baselines", "momentum")
    assert code == 0 and "momentum" in out and "buy_and_hold" not in out
    pd.testing.assert_frame_equal(backtest_runs(run, baselines="none").equity, before)
    assert before["benchmark"].iloc[-1] > 1.02e6
    assert resume(run, 1920).result["steps"] == 1920
    assert "members.csv" in cli(*orders)[2]  # newer prices need the list again


def test_negative_holdings_need_a_mandate_with_shorts(run):
    with pytest.raises(UserError, match="not negative, under a mandate without shorts"):
        orders_for(run, {"A000": -5, "cash": 1000})


def test_a_run_holds_the_users_objective_and_cost(prices, tmp_path):
    settings = {"data": prices, "objective": downside, "costs": [StampDuty(rate=0.01)]}
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=512, env_kwargs=settings, folder=tmp_path)
    assert run.config.env_kwargs["objective"] == "test_mandate_runs.downside"
    result = backtest_runs(run.path, baselines="none")
    assert "by downside" in result.sentence
    first = result.trades.iloc[0]
    assert first["cost"] == pytest.approx(0.011 * first["shares"] * first["price"])

    run.config_path.write_text(run.config_path.read_text().replace("test_mandate_runs.downside", "this.s"))
    with pytest.raises(UserError, match="not loaded"):
        backtest_runs(run.path)


def test_the_reward_follows_the_objective():
    close = pd.DataFrame({"X": 100 * np.tile([1.0, 1.02], 200)}, pd.bdate_range("2020-01-01", periods=400))

    def rewards(objective):
        env = held_out(close, objective=objective, commission=0, fill="same_close")
        env.reset(seed=0)
        return [env.step(np.zeros(3))[1] for _ in range(2)]

    returns = np.array([0.02, 1 / 1.02 - 1])
    assert rewards("active") == pytest.approx(returns)
    assert rewards("growth") == pytest.approx(np.log(1 + returns))
    aversion = 0.5 / 252**0.5 / returns.std()
    assert rewards("sharpe") == pytest.approx(returns - aversion / 2 * returns**2, rel=1e-3)
    up, down = rewards(downside)
    assert down / returns[1] == pytest.approx(4 * up / returns[0])


@pytest.mark.parametrize(("objective", "least", "most"), [("active", 0.4, 0.6), ("growth", 0.6, 1), (downside, 0.7, 1)])
def test_hindsight_follows_the_objective(objective, least, most):
    settings = {"data": calm_and_wild(), "objective": objective, "indicators": ["volatility"], "net": 1}
    env = make_vec_env("Portfolio-v0", test_start="none", validation_start="none", **settings)
    model = Hindsight("MultiInputPolicy", env, 0.03, horizon=16, batch_size=128, seed=0).learn(80_000)
    assert least < backtest(model, env, baselines="none").weights["CALM"].mean() < most


def test_hindsight_feels_a_fixed_fee():
    prices = synthetic_prices("reversion", assets=6, days=900, strength=0.1)

    def turnover(fee):
        env = make_vec_env("Portfolio-v0", data=prices, cash=25_000, commission=0, fixed_fee=fee, fill="same_close")
        model = Hindsight("MultiInputPolicy", env, 0.03, batch_size=16, horizon=16, seed=0).learn(10_000)
        without_fee = held_out(prices, commission=0, fill="same_close")
        return backtest(model, without_fee, baselines="none").metrics["agent"]["turnover"]

    assert turnover(20) < 0.6 * turnover(0)


def test_a_step_runs_from_one_decision_to_the_next(prices):
    env = held_out(prices, rebalance="monthly", objective="active")
    track = backtest(Fixed(env), env, baselines="none").agent
    first_of_months = track.dates.to_series().groupby(track.dates.to_period("M")).first()
    assert list(track.dates[:-1][track.orders.any(1)]) == list(first_of_months)
    assert (np.diff(track.wealth) != 0).all()  # it is still marked each day

    env.reset(seed=0)
    wealth = pd.Series(track.wealth, track.dates)[first_of_months]
    for expected in wealth.pct_change().iloc[1:]:
        _, reward, _, truncated, info = env.step(np.zeros(8))
        assert reward == pytest.approx(expected) and info["credit"].sum() == pytest.approx(expected)
    assert truncated
    with pytest.raises(UserError, match="ends before its second decision"):
        held_out(prices, rebalance=30, test_start=prices.index[-20]).reset()


@pytest.mark.parametrize("cls", [SCMDPSAC, OfflineSAC])
def test_replay_leads_to_the_next_decision_within_the_span(prices, cls):
    env = make_vec_env("Portfolio-v0", 4, 0, data=prices, rebalance="monthly")
    buffer = cls("MultiInputPolicy", env, seed=0, learning_starts=1000).learn(100).replay_buffer
    market = env.env.market
    drawn = buffer.sample(200)
    next_days = [
        (market.indicators == one.numpy()).all((1, 2)).argmax() for one in drawn.next_observations["indicators"]
    ]
    assert all(market.dates[day].month != market.dates[day - 1].month for day in next_days)
    assert max(next_days) <= env.env.days[-1]


def test_a_wrapped_agent_keeps_to_the_schedule(prices):
    def make(span):
        return VecFrameStack(make_vec_env("Portfolio-v0", data=prices, span=span, rebalance=5), 2)

    model = PPO("MultiInputPolicy", make("train"), n_steps=32, batch_size=32, seed=0)
    model.learn(32, KeepBest(make("validation"), 1))
    steps = np.flatnonzero(backtest(model, make("test"), baselines="none").agent.orders.any(1))
    assert set(np.diff(steps)) == {5}


def test_all_cash_through_a_crash_is_said_to_have_less_risk():
    returns = np.random.default_rng(0).normal(0, 0.02, (700, 3)) - 0.005 * (np.arange(700) > 560)[:, None]
    crash = pd.DataFrame(100 * np.cumprod(1 + returns, 0), pd.bdate_range("2006-01-02", periods=700), list("ABC"))
    result = backtest(lambda obs: np.zeros(3), held_out(crash), baselines="none")
    assert result.sentence.endswith("by Sharpe ratio. It has lower volatility and lower drawdown.")
    assert result.evidence["drawdown"]["difference"] == pytest.approx(
        -result.metrics["benchmark"]["max_drawdown"], 0.01
    )


@pytest.mark.parametrize("name", ["funds", "small"])
@pytest.mark.parametrize("objective", ["sharpe", "growth", downside])
def test_doing_nothing_is_exactly_the_benchmark(prices, name, objective):
    env = held_out(prices, objective=objective, **MANDATES[name])
    assert backtest(Fixed(env), env, baselines="none").comparison.difference == 0


def test_baselines_are_built_within_the_limits(prices):
    groups = {"few": {"tickers": ["A000", "A001", "A002", "A003"], "max": 0.5}}
    result = backtest(follow_trend, held_out(prices, groups=groups, max_positions=4, rebalance="weekly"))
    assert len(result.tracks) == 10
    for name, track in result.tracks.items():
        decided = track.targets[:-1][track.orders.any(1)]
        assert (decided[:, :4].sum(1) < 0.5 + 1e-9).all() and ((decided > 0).sum(1) <= 4).all(), name
        assert decided.sum(1).min() > 0.99, name
    with pytest.raises(UserError, match="unknown baseline 'best'"):
        backtest(follow_trend, held_out(prices), baselines="best")


def test_the_default_spaces_are_those_of_a_long_only_portfolio(prices):
    assert gym.make("Portfolio-v0", data=prices).observation_space["account"] == gym.spaces.Box(0, 1, (7,))


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MANDATES)
@pytest.mark.parametrize("algo", ["hindsight", "scmdp_sac"])
def test_a_run_that_trained_on_a_gpu_resumes_there_and_gives_orders_without_one(bars_file, tmp_path, name, algo):
    settings = {"env_kwargs": MANDATES[name] | {"data": bars_file}, "hyperparams": TRUSTED, "device": "cuda"}
    run = train(algo, "Portfolio-v0", seed=0, n_timesteps=1024, folder=tmp_path, **settings)
    assert resume(run, 2048, device="cuda").result["finished"]
    assert orders_for(run, {"cash": 25_000}).table["shares"].abs().sum() > 0


@pytest.mark.parametrize("name", MANDATES)
@pytest.mark.parametrize("cls", [Hindsight, SCMDPSAC])
def test_learners_pass_through_days_without_members(bars, prices, cls, name):
    members = members_of(prices).assign(start=prices.index[400])
    settings = MANDATES[name] | {"members": members, "max_volatility": 0.3, "episode_length": 40}
    model = cls("MultiInputPolicy", make_vec_env("Portfolio-v0", 8, 0, data=bars, **settings), seed=0)
    assert np.isfinite(model.learn(400).policy.parameters_to_vector()).all()


@pytest.mark.parametrize("name", MANDATES)
@pytest.mark.parametrize(("edge", "verdict"), [("momentum", "better"), ("none", "cannot be told apart")])
def test_an_edge_is_found_under_each_mandate_and_noise_is_not(tmp_path, name, edge, verdict):
    prices = synthetic_prices(edge, assets=12, days=3000, strength=0.3)
    settings = MANDATES[name] | {"data": prices, "impact": 0, "rebalance": "weekly", "test_start": prices.index[1800]}
    hyperparams = {"learning_rate": 0.01, "validation.n_evaluations": 2}
    run = train(
        "hindsight",
        "Portfolio-v0",
        seed=0,
        n_timesteps=12_000,
        env_kwargs=settings,
        hyperparams=hyperparams,
        folder=tmp_path,
    )
    assert backtest_runs(run, baselines="none").verdict == verdict
