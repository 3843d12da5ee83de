"""`explain`, the attribution of a gain, and `compare`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, follow_trend, held_out

import sb3_semioffline as so
from sb3_semioffline.evaluation.attribution import Attribution
from sb3_semioffline.simulation.costs import FixedFee

NEUTRAL = {"min_weight": -0.3, "net": [0, 0], "max_gross": 2, "benchmark": "cash"}


def attribution_of(agent, env):
    result = so.backtest(agent, env, baselines="none")
    return Attribution(result.agent, result.tracks["benchmark"]), result


@pytest.mark.parametrize(
    "mandate",
    [
        {},
        {"lot": 10, "fixed_fee": 2, "cash_rate": 0.05, "rebalance": "weekly", "impact": 0.1},
        NEUTRAL | {"cash_rate": 0.03, "borrow_rate": 0.2},
        {"benchmark": {"A000": 0.6, "A003": 0.2}, "delisting_loss": 0.5},
    ],
)
def test_the_parts_add_up_to_the_gain(mandate, bars):
    ended = bars[(bars["ticker"] != "A004") | (bars["date"] < bars["date"].unique()[640])]
    env = held_out(ended, **mandate)
    attribution, result = attribution_of(Fixed(env, [0.5, -0.4, 0.1, -0.2, 0.3, 0, 0.3, 0.2]), env)
    gain = result.metrics.loc["total_return", "agent"] - result.metrics.loc["total_return", "benchmark"]
    assert abs(gain) > 0.005 and result.attribution["total"].sum() == pytest.approx(gain, abs=1e-10)
    by_group = attribution.by_group({"a": ["A000", "A001"], "b": ["a001", "A002"]})
    assert list(by_group.index) == ["a", "a + b", "b", "other", "cash"]
    np.testing.assert_allclose([by_group["total"].sum(), attribution.over_time().iloc[-1].sum()], gain, atol=1e-10)


def test_each_kind_of_gain_goes_to_its_own_part():
    close = pd.DataFrame({"GAINS": 100.0, "STAYS": 100.0}, pd.bdate_range("2020-01-01", periods=400))
    close.iloc[-1, 0] = 110  # the only move, so the market gains 5%

    def parts(weights, commission=0.0):
        env = held_out(close, commission=commission, fill="same_close")
        return attribution_of(lambda _: np.array(weights), env)[0].by_asset()

    half_in_cash = parts([0.25, 0.25])
    assert half_in_cash.sum().tolist() == pytest.approx([-0.025, 0, 0, -0.025])
    # GAINS is half the wealth overweight, and beats the market by 5 points. STAYS is as far under, and trails as far.
    picked = parts([1, 0])
    assert picked["selection"].tolist() == pytest.approx([0.025, 0.025, 0]) and not picked["timing"].any()
    in_cash = parts([0, 0], commission=0.01)
    assert in_cash["costs"].sum() == pytest.approx(0.01 / 1.01 * 1.05)


def test_doing_nothing_has_no_parts(bars):
    env = held_out(bars)
    assert not attribution_of(Fixed(env), env)[0].by_asset().any(axis=None)
    assert attribution_of(follow_trend, env)[0].by_asset()["selection"].abs().sum() > 0.01


@pytest.fixture(scope="module")
def signals():
    """Returns follow `good`, go against `bad`, and ignore `junk`."""
    rng = np.random.default_rng(0)
    dates = pd.bdate_range("2010-01-01", periods=1200, name="date")
    features = {
        name: pd.DataFrame(rng.normal(size=(1200, 12))).ewm(span=20).mean() * 4.5 for name in ("good", "bad", "junk")
    }
    returns = 0.003 * features["good"].shift(2, fill_value=0) - 0.002 * features["bad"].shift(2, fill_value=0)
    close = 100 * (1 + returns + rng.normal(0, 0.015, returns.shape)).cumprod()
    rows = pd.MultiIndex.from_product([dates, [f"S{n}" for n in range(12)]], names=["date", "ticker"])
    columns = {name: table.to_numpy().ravel() for name, table in (features | {"close": close}).items()}
    return pd.DataFrame(columns, rows).reset_index()


@pytest.mark.parametrize(("algo", "steps"), [("hindsight", 12_000), ("boosted", 60)])
def test_the_signals_that_pay_rank_first_with_their_signs(algo, steps, signals, tmp_path):
    env_kwargs = NEUTRAL | {"data": signals, "features": ["good", "bad", "junk"]}
    run = so.train(algo, "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs=env_kwargs, folder=tmp_path)
    day = signals["date"].unique()[1100]
    found = so.explain_run(run, as_of=day)
    assert set(found.drivers.index[:2]) == {"good", "bad"}
    assert found.drivers.loc["good", "direction"] > 0.7 and found.drivers.loc["bad", "direction"] < -0.7
    assert found.drivers.loc["junk", "importance"] < 0.3 * found.drivers["importance"].iloc[1]

    result = so.backtest_runs(run, end=day, baselines="none")
    positions = found.positions
    assert found.date == day and positions["target"].abs().is_monotonic_decreasing
    np.testing.assert_allclose(positions["target"], result.targets.iloc[-1][positions.index], atol=1e-6)
    pd.testing.assert_frame_equal(found.by_asset, result.attribution, atol=1e-6)

    # The aim is what the agent buys with an empty account.
    orders = so.orders_for(run, {"cash": 1e6}, as_of=day).table.set_index("ticker")
    np.testing.assert_allclose(positions.iloc[:, 2:].sum(axis=1), orders["target_weight"][positions.index], atol=1e-5)


def test_inputs_outside_those_of_training_are_named(run, bars, cli, tmp_path):
    assert so.explain_run(run).novelty.loc["volatility_change", "beyond"] == 0
    days = bars["date"].unique()
    crash = bars["date"].map(dict(zip(days[-6:], [0.85, 1.0, 0.8, 0.95, 0.75, 0.6], strict=True))).fillna(1)
    crashed = bars.assign(**{name: bars[name] * crash for name in ("open", "high", "low", "close", "adj_close")})
    crashed.to_csv(path := tmp_path / "crash.csv", index=False)
    code, out, _ = cli("explain", run.path, "--data", path, "--groups", "<b>:A000,A001", "--out", tmp_path / "why")
    novelty = pd.read_csv(tmp_path / "why" / "novelty.csv", index_col="input")
    assert code == 0 and "volatility_change" in out.split("outside those of training")[1] and "<b> " in out
    assert novelty.loc["volatility_change", "beyond"] > 1 and novelty.loc["volatility_change", "assets_outside"] > 0.9
    assert "&lt;b&gt;" in so.explain_run(run, groups={"<b>": ["A000"]})._repr_html_()


@pytest.mark.parametrize(
    ("algo", "env", "hyperparams"),
    [
        ("dqn", "Trading-v0", {}),
        ("ppo", "Portfolio-v0", {"n_steps": 8, "batch_size": 8, "env_kwargs.covariance": "full"}),
        ("ppo", "Portfolio-v0", {"n_steps": 8, "batch_size": 8, "frame_stack": 2}),
    ],
)
def test_other_kinds_of_agent_are_explained(algo, env, hyperparams, prices, tmp_path):
    env_kwargs = {"data": prices, "test_start": "none"}
    run = so.train(algo, env, seed=0, n_timesteps=64, env_kwargs=env_kwargs, hyperparams=hyperparams, folder=tmp_path)
    found = so.explain_run(run)
    assert "in-sample" in found.heading and len(found.by_asset) == 7
    if "frame_stack" in hyperparams:
        assert found.drivers.empty and "wrappers or a memory" in repr(found)
    else:
        assert found.drivers["importance"].max() > 0
        np.testing.assert_allclose(found.positions.iloc[:, 2:].sum(axis=1), found.positions["aim"])


def test_compare_uses_the_common_unseen_days(prices, cli, tmp_path):
    def trained(algo, steps, hyperparams=None, **env_kwargs):
        settings = {"env_kwargs": {"data": prices} | env_kwargs, "hyperparams": hyperparams, "n_timesteps": steps}
        return so.train(algo, "Portfolio-v0", seed=0, folder=tmp_path, **settings)

    runs = [
        trained("boosted", 10, test_start=f"{prices.index[600]:%Y-%m-%d}"),
        trained("hindsight", 1024, {"learning_rate": 0.03}),
        trained("hindsight", 1024, {"learning_rate": 0.02}, end=f"{prices.index[690]:%Y-%m-%d}", commission=0.002),
    ]
    table = so.compare_runs(runs)
    assert list(table.index) == ["boosted/Portfolio-v0_1", "hindsight/Portfolio-v0_1", "hindsight/Portfolio-v0_2"]
    assert set(table.columns[:-11]) == {"algo", "learning_rate", "commission", "first_trained", "last_seen"}
    assert table[["start", "end", "trials"]].iloc[0].tolist() == [prices.index[600], prices.index[690], 3]
    for run, (_, row) in zip(runs, table.iterrows(), strict=True):
        alone = so.backtest_runs(run, start=prices.index[600], end=prices.index[690], baselines="none")
        assert (row["sharpe"], row["verdict"]) == (alone.metrics["agent"]["sharpe"], alone.verdict)
        assert row["deflated_sharpe"] == pytest.approx(alone.evidence["deflated_excess_sharpe"] or np.nan, nan_ok=True)
    assert so.compare_runs(runs[1:])["trials"].tolist() == [3, 3]

    code, out, _ = cli("compare", tmp_path, "--out", tmp_path / "table.csv")
    assert code == 0 and "3 trial(s)" in out and len(pd.read_csv(tmp_path / "table.csv")) == 3
    assert "must be later" in cli("compare", tmp_path, "--start", f"{prices.index[590]:%Y-%m-%d}")[2]
    assert "would overwrite" in cli("compare", tmp_path, "--out", runs[0].config_path)[2]


def test_names_that_clash_and_strangers_in_a_folder_do_no_harm(prices, cli, tmp_path):
    settings = {"seed": 0, "n_timesteps": 32, "folder": tmp_path}
    env_kwargs = {"data": prices, "features": {"target": lambda prices: prices.close.pct_change(3)}}
    run = so.train("scmdp_sac", "Portfolio-v0", env_kwargs=env_kwargs, hyperparams={"reward_scale": 10}, **settings)
    assert "target (feature)" in so.explain_run(run).drivers.index
    so.train("scmdp_sac", "Portfolio-v0", env_kwargs={"data": prices, "costs": [FixedFee(fee=1)]}, **settings)
    so.train("dqn", "FlappyBird-v0", hyperparams={"validation": None}, **settings)
    code, out, _ = cli("compare", tmp_path)
    assert code == 0 and "hyperparams.reward_scale" in out and " costs " in out


def test_a_backtest_can_be_pickled(prices):
    result = so.backtest([lambda _: np.full(6, 0.1)] * 2, held_out(prices), classical=False)
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()
