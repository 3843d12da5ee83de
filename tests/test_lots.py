"""Whole shares follow the fractional portfolio."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from helpers import Fixed, follow_trend, held_out

from sb3_semioffline import backtest, backtest_runs, orders_for, synthetic_prices, train
from sb3_semioffline.simulation.lots import round_to_lots

SMALL = {"lot": 1, "cash": 10_000}


@pytest.fixture(scope="module")
def dear():
    """Sixty stocks at about 20 to 2,000, of which an equal share of the small account is 167."""
    prices = synthetic_prices(assets=60, days=600)
    return prices / prices.iloc[480] * np.geomspace(20, 2000, 60)


def test_rounding_is_affordable_and_nearly_the_best_there_is():
    rng = np.random.default_rng(0)
    ours, best = [], []
    for _ in range(200):
        price, held = rng.uniform(10, 400, 6), rng.integers(0, 4, 6).astype(float)
        cash = np.float64(rng.uniform(0, 1000))
        wanted = rng.dirichlet(np.ones(6)) * 0.98 * (cash + held @ price) / price - held

        def is_affordable(orders, price=price, cash=cash):
            return orders @ price + 0.005 * abs(orders) @ price <= cash

        def error(orders, price=price, wanted=wanted):
            return np.sqrt((((orders - wanted) * price) ** 2).sum() + ((orders - wanted) @ price) ** 2)

        orders = round_to_lots(wanted, held, cash, price, np.ones(6), 0.005)
        assert is_affordable(orders) and (orders == orders.round()).all() and (held + orders >= 0).all()
        ours.append(error(orders))
        best.append(
            min(map(error, filter(is_affordable, np.floor(wanted) + np.array(list(product([0, 1], repeat=6))))))
        )
    assert np.mean(ours) < 1.15 * np.mean(best)


def test_a_small_account_stays_invested_and_close_to_the_fractional_portfolio(dear):
    model = Fixed(held_out(dear), [*np.linspace(-0.2, 0.2, 60), 0, -0.3])
    returns = dear.pct_change().to_numpy()[481:]
    for agent in (model, follow_trend):
        fractional = backtest(agent, held_out(dear, cash=10_000), classical=False)
        whole = backtest(agent, held_out(dear, **SMALL), classical=False)
        assert whole.targets.equals(fractional.targets) and (whole.trades["shares"] % 1 == 0).all()
        for name in ("agent", "benchmark", "equal_weight", "buy_and_hold"):
            ideal = fractional.tracks[name].account
            share_weight = dear.to_numpy()[480:] / ideal.wealth[:, None]
            nearest = (ideal.weights / share_weight).round() * share_weight  # which need not be affordable
            weights = whole.tracks[name].account.weights
            ours, theirs = (((held - ideal.weights)[:-1] * returns).sum(1).std() for held in (weights, nearest))
            assert ours < theirs, name  # the tracking error against the fractional portfolio
            assert weights[1:].sum(1).mean() > 0.99, name
        assert whole.agent.turnover.mean() < 1.5 * fractional.agent.turnover.mean()


def test_rounding_up_keeps_the_cap_and_holding_places_no_order(dear):
    env = gym.make("Portfolio-v0", data=dear, span="test", max_weight=0.02, fill="same_close", **SMALL).unwrapped
    env.reset()
    env.step(np.zeros(62))
    shares = env.state.account.shares
    assert 0.015 < (shares * dear.iloc[480]).max() / 10_000 <= 0.02
    env = gym.make("Portfolio-v0", data=dear, span="test", **SMALL).unwrapped
    env.reset()
    env.step(np.zeros(62))
    shares = env.state.account.shares
    for _ in range(100):
        env.step(-np.ones(62))
    assert np.array_equal(env.state.account.shares, shares)


def test_orders_spend_the_cash_name_what_they_leave_out_and_are_the_backtests(dear, tmp_path):
    settings = {"env_kwargs": {"data": dear} | SMALL, "hyperparams": {"validation": None, "learning_rate": 0.02}}
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=1024, folder=tmp_path, **settings)
    orders = orders_for(run, {"cash": 10_000})
    left_out = orders.table.loc[orders.table["shares"] == 0, "ticker"]
    (note,) = [note for note in orders.notes if note.startswith("Not bought")]
    assert orders.cash_after < 100 and len(left_out) > 5 and all(ticker in note for ticker in left_out)

    track = backtest_runs(run, classical=False).agent
    trading_days = np.flatnonzero(track.orders.any(1))
    for row in (0, trading_days[3], trading_days[-1]):
        holdings = dict(zip(dear.columns, track.account.shares[row], strict=True)) | {"cash": track.account.cash[row]}
        assert orders_for(run, holdings, as_of=track.dates[row]).table["shares"].tolist() == track.orders[row].tolist()
