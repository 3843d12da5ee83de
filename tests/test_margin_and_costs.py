"""Shorts, leverage, interest and costs, against figures worked out by hand."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, held_out

from sb3_semioffline import Cost, UserError, backtest, synthetic_prices
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.evaluation.audit import check_fills
from sb3_semioffline.evaluation.track import Track

FREE = {"cash": 1000, "commission": 0, "fill": "same_close", "borrow_rate": 0, "margin_spread": 0}
SHORT = {"min_weight": -1, "net": [-1, 1], "max_gross": 2}


class StampDuty(Cost):
    rate: float = 0.005

    def __call__(self, trade):
        return self.rate * trade.bought


def trade_once(closes, weights, volume=None, days_apart=1, **settings):
    """Take these weights at the first close, and hold."""
    dates = pd.date_range("2020-01-01", periods=len(closes), freq=f"{days_apart}D")
    close = pd.DataFrame({"X": closes, "Y": 100.0}, dates, dtype=float)
    prices = Prices(close, close, volume=None if volume is None else 0 * close + volume)
    simulator = PortfolioEnv.make_simulator(prices, FREE | {"rebalance": 1000} | settings)
    track = Track.follow(simulator, lambda state: np.array(weights, dtype=float), range(len(closes)))
    assert all(check.passed for check in check_fills(track))
    return track


def test_a_short_sale_brings_cash_and_gains_from_a_fall():
    track = trade_once([50, 40], [-0.5, 0], **SHORT)
    assert track.account.shares[1, 0] == pytest.approx(-10) and track.account.cash[1] == pytest.approx(1500)
    assert track.wealth[1] == pytest.approx(1100)


def test_a_year_of_interest_borrow_fees_and_margin():
    rates = {"cash_rate": 0.04, "borrow_rate": 0.02, "margin_spread": 0.01, "days_apart": 365}
    year = 365 / 365.25
    short = trade_once([50, 50], [-0.5, 0], **SHORT | rates)
    assert short.wealth[1] == pytest.approx(1000 + 1500 * (1.04**year - 1) - 500 * (1.02**year - 1))
    levered = trade_once([50, 50], [1, 0.5], net=[0, 2], max_gross=2, **rates)
    assert levered.wealth[1] == pytest.approx(1000 - 500 * (1.04**year - 1) - 500 * (1.01**year - 1))


def test_cash_that_earns_the_rate_has_a_sharpe_ratio_of_zero():
    figures = trade_once([50] * 400, [0, 0], cash_rate=0.05).figures()
    assert figures["annual_return"] == pytest.approx(0.05) and figures["sharpe"] == 0


def test_a_wipe_out_closes_the_account():
    track = trade_once([50, 75, 110, 20], [-1, 0], **SHORT)
    np.testing.assert_allclose(track.wealth, [1000, 500, 0, 0])
    assert track.figures()["total_return"] == -1


@pytest.mark.parametrize("objective", ["active", "sharpe", "growth"])
def test_a_wipe_out_ends_the_episode(objective):
    close = pd.DataFrame({"X": 100 * 1.08 ** np.arange(200)}, pd.bdate_range("2020-01-01", periods=200))
    settings = {"min_weight": -5, "net": [-5, 1], "max_gross": 5, "rebalance": 5, "objective": objective}
    env = gym.make("Portfolio-v0", data=Prices(close, close), **settings)
    env.reset(seed=0)
    _, reward, terminated, truncated, _ = env.step(np.array([-1, 0, 1]))
    assert terminated and not truncated and -np.inf < reward <= -1


def test_a_delisted_short_is_bought_back_at_what_holders_get():
    track = trade_once([50, 20, *[np.nan] * 12], [-0.5, 0], **SHORT)
    assert track.wealth[-1] == pytest.approx(1500 - 10 * 20 * 0.7) and not track.account.shares[-1].any()


def test_a_fixed_fee_is_paid_once_a_trade_from_the_cash():
    track = trade_once([50, 50, 50], [0.5, 0.5], fixed_fee=2)
    np.testing.assert_allclose(track.cost, [[2, 2], [0, 0]])
    assert track.wealth[-1] == pytest.approx(996) and track.account.cash.min() >= 0


def test_an_order_below_the_least_is_not_placed():
    np.testing.assert_allclose(trade_once([50, 50], [0.5, 0.09], min_trade=100).traded[0], [10, 0])


def test_a_fill_takes_its_share_of_the_volume():
    np.testing.assert_allclose(trade_once([50, 50], [1, 0], volume=70, max_volume_share=0.1).traded[0], [7, 0])


def test_impact_needs_volumes():
    with pytest.raises(UserError, match=r"impact needs volumes.* X, Y"):
        trade_once([50, 50], [1, 0], impact=1)


def test_a_users_own_cost_is_charged():
    track = trade_once([50, 50], [0.4, -0.4], costs=[StampDuty(rate=0.01)], **SHORT)
    np.testing.assert_allclose(track.cost[0], [4, 0])


def test_the_capacity_is_the_capital_at_which_the_gain_is_gone():
    close = synthetic_prices("momentum", assets=6, days=700, strength=0.3)
    prices = Prices(close, close, volume=2e7 / close)

    def follow_trend(obs):
        scores = np.exp(obs["indicators"][:, 3].astype(float))
        return scores / scores.sum()

    def result_with(cash):
        return backtest(follow_trend, held_out(prices, impact=1, cash=cash), baselines="none")

    small = result_with(1e5)
    capacity = small.evidence["capacity"]
    assert f"at a capital of {capacity:,.0f}" in repr(small)
    gains = [np.log(result.equity.iloc[-1]).diff().iloc[-1] for result in (small, result_with(capacity))]
    assert abs(gains[1]) < 0.2 * abs(gains[0])


def test_a_small_account_trades_seldom_and_stays_invested():
    prices = synthetic_prices("momentum", assets=20)
    env = held_out(prices, cash=25_000, fixed_fee=1, lot=1)
    result = backtest(Fixed(env), env, baselines="none")
    free = backtest(Fixed(env), held_out(prices, cash=25_000), baselines="none")
    assert len(result.trades) < len(free.trades) / 20
    assert (result.trades["shares"] * result.trades["price"]).abs().median() > 150
    assert result.weights["cash"].iloc[1:].mean() < 0.01


def test_the_trading_env_can_go_short():
    close = pd.DataFrame({"X": 100 * 0.999 ** np.arange(200)}, pd.bdate_range("2020-01-01", periods=200))
    env = gym.make("Trading-v0", data=close, min_weight=-1, **FREE)
    env.reset(seed=0)
    sell_all = 1
    observation, reward, *_ = env.step(sell_all)
    assert reward == pytest.approx(0.001) and observation[2] < -0.99
