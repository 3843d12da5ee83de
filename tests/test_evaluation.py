import json
import re

import empyrical
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, follow_trend, held_out
from scipy.stats import kurtosis, norm, skew

from sb3_semioffline import Hindsight, UserError, backtest, backtest_runs, synthetic_prices
from sb3_semioffline.evaluation.audit import check_decisions, check_fills
from sb3_semioffline.evaluation.metrics import performance
from sb3_semioffline.evaluation.statistics import compare, deflated_sharpe, measure_of
from sb3_semioffline.evaluation.strategies import in_turn
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.lookahead import change_future
from sb3_semioffline.simulation.objectives import Sharpe


@pytest.mark.parametrize("year", [252, 365])
def test_metrics_match_empyrical(year):
    returns = np.append(-0.3, np.random.default_rng(0).normal(0.001, 0.01, 300))
    expected = {
        "total_return": empyrical.cum_returns_final(returns),
        "annual_return": empyrical.annual_return(returns, annualization=year),
        "volatility": empyrical.annual_volatility(returns, annualization=year),
        "sharpe": empyrical.sharpe_ratio(returns, annualization=year),
        "sortino": empyrical.sortino_ratio(returns, annualization=year),
        "calmar": empyrical.calmar_ratio(returns, annualization=year),
        "max_drawdown": -empyrical.max_drawdown(returns),
    }
    assert performance(returns, year) == pytest.approx(expected, abs=1e-9)
    with_rate = empyrical.sharpe_ratio(returns, 1.05 ** (1 / year) - 1, annualization=year)
    assert performance(returns, year, 1.05 ** (1 / year) - 1)["sharpe"] == pytest.approx(with_rate, abs=1e-9)


@pytest.mark.parametrize("days", [2, 3, 60])
def test_flat_and_short_curves_give_clean_files(prices, days, tmp_path):
    result = backtest(lambda obs: np.zeros(6), held_out(prices, test_start=prices.index[-days]), classical=days == 2)
    result.save(tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert metrics["agent"]["sharpe"] == metrics["agent"]["total_return"] == 0
    assert "The agent never trades: it stays in cash." in result.warnings


def compare_sharpe(agent, benchmark):
    (comparison,) = compare(agent, benchmark, np.zeros_like(agent), [measure_of(Sharpe(), 252)])
    return comparison


def test_the_interval_is_calibrated():
    rng, better, covered, found = np.random.default_rng(0), 0, 0, 0
    truth = 3e-4 * 252**0.5 * ((1e-4 + 2.25e-4 / 10) ** -0.5 - (1e-4 + 2.25e-4 / 50) ** -0.5)
    for market in range(100):
        returns = 3e-4 + rng.normal(0, 0.01, (750, 1)) + rng.normal(0, 0.015, (750, 50))
        comparison = compare_sharpe(returns[:, :10].mean(1), returns.mean(1))
        better += comparison.verdict == "better"
        covered += comparison.interval[0] < truth < comparison.interval[1]
        if market < 20:
            passive = rng.normal(3e-4, 0.01, 2016)
            found += compare_sharpe(passive + rng.normal(3 / 252**0.5, 1, 2016) * 0.004, passive).verdict == "better"
    assert better <= 5 and 90 <= covered <= 99 and found >= 18


def test_the_deflated_sharpe_ratio_follows_its_paper():
    returns = np.random.default_rng(0).normal(0.001, 0.01, 1000)
    ratio, gamma = returns.mean() / returns.std(ddof=1), np.euler_gamma
    luck = ((1 - gamma) * norm.ppf(1 - 1 / 50) + gamma * norm.ppf(1 - 1 / (50 * np.e))) / 999**0.5
    variance = 1 - skew(returns) * ratio + (kurtosis(returns, fisher=False) - 1) / 4 * ratio**2
    assert deflated_sharpe(returns, 50) == pytest.approx(norm.cdf((ratio - luck) * (999 / variance) ** 0.5), abs=2e-3)
    assert deflated_sharpe(returns, 1) > deflated_sharpe(returns, 50)


def test_the_edge_vanishes_at_the_stated_cost(prices):
    result = backtest(follow_trend, held_out(prices), classical=False)
    assert result.verdict == "better"
    assert result.sentence.startswith("The agent is better than equal weight after costs, by Sharpe ratio.")
    at_cost = backtest(follow_trend, held_out(prices, commission=result.evidence["break_even_cost"]), classical=False)
    lead = [(r.equity["agent"] / r.equity["benchmark"]).iloc[-1] - 1 for r in (result, at_cost)]
    assert abs(lead[1]) < 0.03 * lead[0]
    assert backtest(follow_trend, held_out(prices, commission=0.05), classical=False).verdict == "worse"


def test_baselines_are_fitted_on_the_past(prices):
    changed = prices.copy()
    changed.iloc[630:] *= np.linspace(0.8, 1.2, 6)
    first, second = (backtest(follow_trend, held_out(table)) for table in (prices, changed))
    assert len(first.tracks) == 10 and first.equity.iloc[:70].equals(second.equity.iloc[:70])
    year = prices.pct_change().iloc[309:561]
    assert first.tracks["inverse_volatility"].targets[0] == pytest.approx(
        (1 / year.std()) / (1 / year.std()).sum(), 1e-4
    )
    winners = (prices.iloc[539] / prices.iloc[308]).nlargest(2).index
    assert set(prices.columns[first.tracks["momentum"].targets[0] > 0]) == set(winners)
    risks = {name: (year @ first.tracks[name].targets[0]).std() for name in ("minimum_variance", "equal_weight")}
    assert risks["minimum_variance"] < risks["equal_weight"]


def test_degenerate_agents_are_named(prices):
    env = held_out(prices)

    def said(agent):
        return " ".join(backtest(agent, env, classical=False).warnings)

    assert "saturates" in (text := said(Fixed(env, [1, -1, 1, -1, 1, -1, -1, 1]))) and "ignores its inputs" in text
    assert "never trades after" in said(
        lambda obs: obs["account"][:-1] if obs["account"][:-1].any() else np.full(6, 0.1)
    )
    assert "The agent" not in said(follow_trend) and "picked with hindsight" in said(follow_trend)
    with pytest.raises(UserError, match="sum to at most 1, and these sum to 6"):
        said(lambda obs: np.ones(6))


def test_seen_days_are_labelled_in_sample(run):
    assert not backtest_runs(run, classical=False).in_sample.any()
    result = backtest_runs(run, start=run.data["validation"][0], classical=False)
    assert result.in_sample.sum() == 112 and result.sentence.startswith("Partly in-sample")
    assert f"in-sample up to {run.data['validation'][1]}" in result.heading


def test_folds_carry_their_holdings_and_pay_for_the_change(prices):
    simulator = held_out(0 * prices + 10).unwrapped.simulator
    folds = in_turn([lambda state: np.eye(6)[0], lambda state: np.eye(6)[1]], [560, 600])
    track = Track.follow(simulator, folds, range(560, 700))
    assert track.wealth[40] == pytest.approx(1e6 / 1.001) and track.wealth[-1] == pytest.approx(1e6 * 0.999 / 1.001**2)


@pytest.mark.parametrize("settings", [{}, {"lot": 10}, {"action": "shares", "fill": "same_close"}])
def test_fills_reconcile_unless_one_is_missing(bars, settings):
    track = backtest(follow_trend, held_out(bars, **settings), classical=False).agent
    assert all(check.passed for check in check_fills(track))
    track.trades.loc[3, ["shares", "cost"]] = 0
    assert not check_fills(track)[0].passed


def test_the_audit_catches_a_strategy_that_peeks(run):
    def make(prices):
        simulator = run.simulator(prices)
        close = simulator.market.close
        return simulator, lambda state: 0.1 * (close[state.day + 1] / close[state.day]).clip(max=1.5)

    checks = check_decisions(make, run.prices, change_future(run.prices, 600), 600)
    assert [check.passed for check in checks] == [True, False]


def test_hostile_tickers_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "@SUM(A1)", "</script><img src=x onerror=alert(1)>"]
    backtest(
        follow_trend, held_out(synthetic_prices(assets=4, days=400).set_axis(names, axis=1)), classical=False
    ).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>alert" not in page and "<img src=x" not in page and "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<(script|link|img)[^>]*(src|href)=\"(?!data:)", page.split("<script>")[0])
    assert {"'=1+1", "'@SUM(A1)"} <= set(pd.read_csv(tmp_path / "weights.csv")) & set(
        pd.read_csv(tmp_path / "trades.csv")["ticker"]
    )


def test_a_model_remembers_what_it_saw_and_a_short_file_warms_up(run, bars):
    earlier = held_out(bars, test_start=run.data["validation"][0])
    assert backtest(run.model(), earlier, classical=False).in_sample.sum() == 112
    result = backtest_runs(run, data=bars[bars["date"] >= "2001-12-03"], classical=False)
    assert result.agent.days.start == 149 and any("need 149 bars" in warning for warning in result.warnings)


def test_a_table_of_weights_is_traded_by_date_and_label(prices):
    env = held_out(prices, commission=0, fill="same_close")
    saturday = pd.Timestamp("2002-03-02")
    table = pd.DataFrame({"a005": [1.0, np.nan], "A000": [np.nan, 0.5]}, [prices.index[10], saturday])
    wealth = backtest(table, env, classical=False).equity["agent"]
    first, switch, last = prices.index[560], pd.Timestamp("2002-03-04"), prices.index[-1]
    growth = prices.loc[switch, "A005"] / prices.loc[first, "A005"]
    growth *= 0.5 + 0.5 * prices.loc[last, "A000"] / prices.loc[switch, "A000"]
    assert wealth.iloc[-1] == pytest.approx(1e6 * growth)


def test_a_backtests_own_targets_repeat_it(bars):
    result = backtest(follow_trend, held_out(bars), classical=False)
    again = backtest(result.targets, held_out(bars), classical=False)
    np.testing.assert_allclose(again.equity["agent"], result.equity["agent"])


@pytest.mark.parametrize("labelled", [pd.Series, dict])
def test_labelled_weights_go_by_their_labels(prices, labelled):
    result = backtest(lambda obs: labelled({"A004": 0.7, "A001": 0.1}), held_out(prices), classical=False)
    assert result.targets.iloc[0].tolist() == pytest.approx([0, 0.1, 0, 0, 0.7, 0, 0.2])
    with pytest.raises(UserError, match="they name GOLD"):
        backtest(lambda obs: labelled({"GOLD": 0.5}), held_out(prices))


def test_baselines_stay_invested_under_a_cap():
    prices = synthetic_prices(assets=9, days=600)
    prices = (1 + prices.pct_change().fillna(0) * np.geomspace(0.05, 2, 9)).cumprod()  # from bills to stocks
    result = backtest(lambda obs: np.zeros(9), held_out(prices, max_weight=0.25))
    for name in result.tracks.keys() - {"agent"}:
        first = result.tracks[name].targets[0]
        assert first.sum() == pytest.approx(1) and first.max() <= 0.25, name
        assert result.tracks[name].account.weights[1:].sum(1).min() > 0.97, name
    winners = (prices.iloc[459] / prices.iloc[228]).nlargest(4).index
    assert set(prices.columns[result.tracks["momentum"].targets[0] > 0]) == set(winners)
    assert result.tracks["minimum_variance"].targets[0][:2] == pytest.approx(0.25, abs=1e-3)


def test_results_are_dataframes_and_show_as_a_short_table(prices):
    result = backtest(follow_trend, held_out(prices.rename(columns={"A000": "<b>"})), classical=False)
    assert result.metrics.loc["sharpe", "agent"] == result.metrics["agent"]["sharpe"] > 1
    lines = repr(result).splitlines()
    assert len(lines) < 20 and lines[-1] == result.sentence and any(line.startswith("benchmark ") for line in lines)
    assert "<table" in result._repr_html_() and result.sentence in result._repr_html_()


def test_a_backtest_is_that_of_the_model_as_it_was(prices):
    model = Hindsight("MultiInputPolicy", gym.make("Portfolio-v0", data=prices), 0.05, seed=0).learn(1)
    env = held_out(prices, test_start=prices.index[400])
    read_at_once, read_later = backtest(model, env, classical=False), backtest(model, env, classical=False)
    expected = read_at_once.summary()
    model.learn(2000)
    assert read_later.summary() == expected != backtest(model, env, classical=False).summary()
