"""Refitting, `update`, and a year of orders against the walk-forward backtest of the same procedure."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch as th

import sb3_semioffline as so
from sb3_semioffline.common.trust import trust_of

BRIEF = {"n_timesteps": 2048, "hyperparams": {"learning_rate": 0.03, "validation.n_evaluations": 2}}


def trained(data, folder, algo="hindsight", **env_kwargs):
    return so.train(algo, "Portfolio-v0", seed=0, env_kwargs={"data": data} | env_kwargs, folder=folder, **BRIEF)


def weights_of(run, **options):
    return th.nn.utils.parameters_to_vector(run.model(**options).policy.parameters())


@pytest.fixture(scope="module")
def old(prices, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    prices.iloc[:620].to_csv(folder / "prices.csv")
    return trained(folder / "prices.csv", folder)


def test_a_run_for_trading_learns_from_its_validation_days_too(prices, tmp_path):
    run = trained(prices, tmp_path, test_start="none")
    assert run.result["refitted"] and run.result["finished"]
    assert trust_of(run.model().policy) == trust_of(run.model(validated=True).policy) > 0

    hyperparams = BRIEF["hyperparams"] | {"refit": False}
    env_kwargs = {"data": prices, "test_start": "none"}
    plain = so.train(
        "hindsight",
        "Portfolio-v0",
        seed=0,
        n_timesteps=2048,
        env_kwargs=env_kwargs,
        hyperparams=hyperparams,
        folder=tmp_path,
    )
    assert th.equal(weights_of(plain), weights_of(run, validated=True))
    assert not th.equal(weights_of(plain), weights_of(run))
    assert not trained(prices, tmp_path).config.refits  # a test span is kept, so it is not yet for trading


def test_the_refit_is_the_model_that_all_days_give(prices, tmp_path):
    def kept(validation):
        hyperparams = {"validation": validation, "learning_rate": 0.03}
        settings = {"env_kwargs": {"data": prices, "test_start": "none"}, "hyperparams": hyperparams}
        return weights_of(so.train("hindsight", "Portfolio-v0", seed=0, n_timesteps=2048, folder=tmp_path, **settings))

    th.testing.assert_close(kept({"n_evaluations": 1, "average": 0, "evidence": None}), kept(None))


def test_a_refit_that_is_stopped_is_resumed(prices, tmp_path, monkeypatch):
    def press_ctrl_c(_):
        raise KeyboardInterrupt

    whole = trained(prices, tmp_path / "whole", test_start="none")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sb3_semioffline.common.refit.Refit._on_step", press_ctrl_c)
        trained(prices, tmp_path, test_start="none")
    path = tmp_path / "hindsight" / "Portfolio-v0_1"
    assert not so.Run(path).result["finished"]
    assert th.equal(weights_of(so.resume(path)), weights_of(whole))


def test_an_update_rolls_the_spans_forward_and_leaves_the_old_run_alone(old, prices, tmp_path):
    before = {path.name: path.read_bytes() for path in old.path.iterdir()}
    prices.to_csv(newer := tmp_path / "newer.csv")
    update = so.update_run(old, newer, folder=tmp_path)
    assert before == {path.name: path.read_bytes() for path in old.path.iterdir()}

    def length(span):
        return len(prices.loc[span[0] : span[1]])

    data = update.run.data
    assert data["last_seen"] == data["validation"][1] == f"{prices.index[-1]:%Y-%m-%d}" and data["test"] is None
    assert length(data["validation"]) == length(old.data["validation"])
    assert update.restated.empty and "newer.csv" in update.notes[0] and "Starts from the weights" in update.run.start

    expected = so.backtest_runs(old, baselines="none")
    since = so.backtest_runs(old, data=newer, start=prices.index[619], baselines="none")
    for name, result in (("backtest", expected), ("since", since)):
        assert update.review.loc[name, "sharpe"] == pytest.approx(result.metrics["agent"]["sharpe"])
    assert "On 80 bars" in update.sentence and "within that range" in repr(update)

    # The new run reads the new file, and has nothing left to learn from it.
    assert so.orders_for(update, {"cash": 1000}).date == prices.index[-1]
    with pytest.raises(so.UserError, match="has no later one"):
        so.update_run(update)


def test_an_edge_that_has_died_is_reported_and_loses_its_trust(tmp_path):
    trending = so.synthetic_prices("momentum", assets=10, days=1500, strength=0.3)
    reverting = so.synthetic_prices("reversion", assets=10, days=1800, strength=0.3).iloc[1500:]
    old = trained(trending, tmp_path)
    update = so.update_run(old, pd.concat([trending, reverting / reverting.iloc[0] * trending.iloc[-1]]))
    assert "below that range" in update.sentence
    assert trust_of(old.model().policy) > 0.5 and trust_of(update.run.model().policy) == 0


def test_restated_history_is_named_and_a_rescaled_one_is_not(old, prices, tmp_path):
    newer = prices * [1, 0.97, 0.5, 1, 1, 1]  # as dividends and a split leave an adjusted history
    newer.iloc[400, 3] *= 1.03
    update = so.update_run(old, newer.drop(prices.index[100]), folder=tmp_path)
    assert update.restated[["date", "ticker"]].values.tolist() == [[day, "A003"] for day in prices.index[400:402]]
    assert update.restated["now"][0] == pytest.approx(1.03 * prices.iloc[400, 3] / prices.iloc[399, 3] - 1)
    assert "2 returns differ, of A003" in update.notes[0] and f"{prices.index[100]:%Y-%m-%d}" in update.notes[1]


def test_changed_tickers_are_followed_or_refused(old, prices, tmp_path):
    newer = prices.rename(columns={"A001": "META"}).assign(NEW=prices["A000"].to_numpy()[::-1])
    update = so.update_run(old, newer, folder=tmp_path)
    assert update.run.data["tickers"] == ["A000", "META", *prices.columns[2:]]
    assert "A001 is now META" in update.notes[0] and "--tickers all" in update.notes[1]

    held = {"A001": 10, "cash": 0}
    orders = so.orders_for(so.update_run(update, newer.shift(1, "B").iloc[-1:].combine_first(newer)), held)
    assert "Counted A001 as META" in repr(orders) and orders.wealth == pytest.approx(10 * newer["META"].iloc[-1])

    with pytest.raises(so.UserError, match=r"no prices .* for A002"):
        so.update_run(old, newer.drop(columns="A002"), folder=tmp_path)
    update = so.update_run(old, newer.drop(columns="A002"), tickers="all", folder=tmp_path)
    assert update.notes[1:] == ["No longer traded: A002.", "Newly traded: NEW."]


def test_a_file_of_recent_days_gives_the_run_that_the_whole_history_does(old, prices, tmp_path):
    rescaled = prices * 0.5
    whole = so.update_run(old, rescaled, folder=tmp_path).run
    recent = so.update_run(old, rescaled.iloc[600:], folder=tmp_path).run
    pd.testing.assert_frame_equal(recent.prices.close, whole.prices.close)
    th.testing.assert_close(weights_of(recent), weights_of(whole))
    by_each = (so.orders_for(whole, {"cash": 1e4}, data=data).table for data in (rescaled, rescaled.iloc[690:]))
    pd.testing.assert_frame_equal(*by_each, atol=1e-4)
    with pytest.raises(so.UserError, match="shares no day"):
        so.update_run(old, rescaled.iloc[620:], folder=tmp_path)


def test_settings_of_an_update(old, prices, tmp_path):
    options = {"as_of": prices.index[680], "window": 300, "rules": {"commission": 0.002}, "seed": 5, "n_timesteps": 512}
    run = so.update_run(old, prices, folder=tmp_path, **options).run
    assert len(prices.loc[run.data["train"][0] : run.data["last_seen"]]) == 300 and len(run.prices.dates) == 681
    assert (run.config.env_kwargs["commission"], run.config.seed, run.config.n_timesteps) == (0.002, 5, 512)
    with pytest.raises(so.UserError, match="leaves none to train on"):
        so.update_run(old, prices, window=50, folder=tmp_path)


@pytest.mark.parametrize(
    ("algo", "env", "steps"),
    [("scmdp_sac", "Portfolio-v0", 320), ("boosted", "Portfolio-v0", 20), ("dqn", "Trading-v0", 128)],
)
def test_every_kind_of_learner_is_updated(algo, env, steps, prices, tmp_path):
    old = so.train(algo, env, seed=0, n_timesteps=steps, env_kwargs={"data": prices.iloc[:620]}, folder=tmp_path)
    run = so.update_run(old, prices).run
    assert run.path == old.path.with_name(f"{env}_2") and run.result["finished"]
    assert all(check.passed for check in so.audit_run(run))


@pytest.mark.parametrize("mandate", [{}, {"lot": 1, "cash": 50_000}], ids=["fractions", "whole shares"])
def test_a_year_on_the_command_line_matches_its_walk_forward_backtest(mandate, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = so.synthetic_prices("momentum", assets=5, days=900, strength=0.3).round(4)
    first = 640
    mandate = {"rebalance": "weekly", "fill": "same_close", "cash": 1_000_000} | mandate

    def run(*words):
        code, out, error = cli(*words)
        assert code == 0, error
        return out

    prices.to_csv("all.csv")
    env_kwargs = mandate | {"data": "all.csv", "test_start": f"{prices.index[first]:%Y-%m-%d}"}
    spec = {"algos": ["hindsight"], "envs": ["Portfolio-v0"], "env_kwargs": env_kwargs, "folds": 4, "update": True}
    (tmp_path / "spec.yml").write_text(str(spec | BRIEF))
    run("sweep", "spec.yml", "--jobs", 1, "--out", "sweep")
    expected = pd.read_csv("sweep/results/hindsight-Portfolio-v0/equity.csv", index_col="date")

    prices.iloc[:first].to_csv("prices.csv")
    settings = ["--env-kwargs", *(f"{name}:{value}" for name, value in mandate.items()), "-n", BRIEF["n_timesteps"]]
    settings += ["--hyperparams", *(f"{name}:{value}" for name, value in BRIEF["hyperparams"].items()), "--seed", 0]
    run(
        "train",
        "--algo",
        "hindsight",
        "--env",
        "Portfolio-v0",
        "--data",
        "prices.csv",
        "--test-start",
        "none",
        *settings,
    )
    number = 1
    shares = pd.Series(0.0, prices.columns)
    cash = mandate["cash"]
    for day in range(first, len(prices) - 1):
        prices.iloc[: day + 1].to_csv("prices.csv")
        if day + 1 in (705, 770, 835):  # the eve of each later quarter
            assert "led one to expect" in run("update", f"logs/hindsight/Portfolio-v0_{number}", "--data", "prices.csv")
            number += 1
        if day == first or prices.index[day].day_name() == "Monday":
            pd.concat([shares, pd.Series({"cash": cash})]).rename_axis("ticker").rename("shares").to_csv("holdings.csv")
            run("orders", f"logs/hindsight/Portfolio-v0_{number}", "--holdings", "holdings.csv", "--out", "orders.csv")
            orders = pd.read_csv("orders.csv", index_col="ticker")
            values = orders["shares"] * orders["price"]
            shares = (shares + orders["shares"]).clip(lower=0)
            cash = max(cash - values.sum() - 0.001 * values.abs().sum(), 0)

    wealth = cash + shares @ prices.iloc[-1]
    assert number == 4 and wealth == pytest.approx(expected["agent"].iloc[-1], rel=1e-6)
    assert abs(np.log(wealth / expected["benchmark"].iloc[-1])) > 0.05  # the agent is far from doing nothing


def test_a_weekly_run_decides_once_a_week_unless_it_is_told_to(prices, tmp_path):
    run = trained(prices, tmp_path, rebalance="weekly", test_start="none")
    week = prices.loc["2002-08-12":"2002-08-16"].index

    def trades(day, **options):
        return so.orders_for(run, {"A000": 10, "cash": 1000}, as_of=day, **options).table["shares"].any()

    assert [trades(day) for day in week] == [True, False, False, False, False] and trades(week[-1], now=True)


def test_an_update_says_that_it_holds_the_prior(cli, tmp_path):
    run = so.train("hindsight", "Sp500Sample-v0", seed=0, n_timesteps=1, env_kwargs={"start": "2018"}, folder=tmp_path)
    assert "Starts from the low-risk prior" in run.start and "a year over the prior" in cli("update", run.path)[1]


def test_a_rename_that_the_signals_lack_is_refused(prices, tmp_path):
    scores = prices.pct_change(5).stack().rename_axis(["date", "ticker"]).rename("score").reset_index()
    run = trained(prices.iloc[:620], tmp_path, signals=scores)
    with pytest.raises(so.UserError, match="A001 is now META, and the feature 'score'"):
        so.update_run(run, prices.rename(columns={"A001": "META"}), signals=scores)


def test_a_features_function_is_applied_to_the_whole_history(prices, tmp_path):
    def below_peak(prices):
        return prices.close / prices.close.cummax() - 1

    run = trained(prices.iloc[:620], tmp_path, features=[below_peak])
    update = so.update_run(run, prices.iloc[610:], features=[below_peak])
    np.testing.assert_allclose(update.run.prices.extras["below_peak"], prices / prices.cummax() - 1)
    assert update.restated.empty


def test_further_markets_keep_their_assets_and_their_first_days(tmp_path):
    longer = so.synthetic_prices(assets=3, days=1300, seed=1)
    shorter = so.synthetic_prices(assets=3, days=1300, seed=2).iloc[500:]
    paths = [tmp_path / "own.csv", tmp_path / "other.csv"]
    for table, path in zip((shorter, longer), paths, strict=True):
        table.iloc[:-100].to_csv(path)
    run = trained(paths, tmp_path, tickers=["A000", "A001"], test_start="none")
    for table, path in zip((shorter, longer), paths, strict=True):
        table.iloc[-200:].to_csv(path)
    new = so.update_run(run).run
    (other,) = new.other_prices
    assert other.tickers == ["A000", "A001"] and len(other.dates) == 1300
    assert new.config.other_markets[0]["train_start"] is None


def test_what_the_old_run_was_told_still_holds(prices, tmp_path):
    prices.iloc[:620].to_csv(path := tmp_path / "prices.csv")
    pd.Series(0.02, prices.index[100:], name="rate").to_csv(rates := tmp_path / "rates.csv")
    env_kwargs = {"data": path, "start": prices.index[100], "cash_rate": rates, "rebalance": 5}
    hyperparams = {"refit": False, "validation.evidence": None}
    run = so.train(
        "boosted", "Portfolio-v0", n_timesteps=4, env_kwargs=env_kwargs, hyperparams=hyperparams, folder=tmp_path
    )
    prices.to_csv(path)
    new = so.update_run(run, as_of=prices.index[650]).run
    assert not new.result.get("refitted") and new.data["dates"][0] == run.data["dates"][0]
    assert so.update_run(run, rules={"cash_rate": 0.01}).run.config.env_kwargs["cash_rate"] == 0.01

    # Its decisions stay five bars apart from the old run's, whichever day a file begins with.
    for day, data in product(range(690, 695), (None, prices.iloc[421:], prices.iloc[422:])):
        options = {"as_of": prices.index[day], "data": data}
        assert so.orders_for(new, {"A000": 1, "cash": 9}, **options).next_decision == (
            so.orders_for(run, {"A000": 1, "cash": 9}, as_of=prices.index[day]).next_decision
        )


def test_a_refit_keeps_the_trust_that_its_timing_had_earned(tmp_path):
    rng = np.random.default_rng(0)
    regime = np.repeat(np.resize([0.004, -0.004], 15), 100)
    close = 100 * (1 + pd.DataFrame(regime[:, None] + rng.normal(0, 0.01, (1500, 3)))).cumprod()
    run = trained(close.set_axis(pd.bdate_range("2005", periods=1500)).add_prefix("S"), tmp_path, test_start="none")
    assert run.result["refitted"]
    assert 0 < run.result["validation"]["timing_trust"] == pytest.approx(run.model().policy.timing_trust.item())
