"""Markets whose assets do not all trade on the same days."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_semioffline import Hindsight, UserError, backtest, make_vec_env, orders_for, synthetic_prices, train


@pytest.fixture(scope="module")
def mixed():
    """Four stocks, and a wilder coin that also trades at weekends."""
    stocks = synthetic_prices("none", assets=4, days=700)
    days = pd.date_range(stocks.index[0], stocks.index[-1])
    coin = pd.Series(np.exp(np.random.default_rng(1).normal(0, 0.04, len(days)).cumsum()), days)
    return stocks.reindex(days).assign(COIN=coin)


@pytest.mark.parametrize("start", ["2002-05-03", "2002-05-04"])  # a Friday and a Saturday
def test_a_weekend_start_neither_idles_the_cash_nor_hands_it_to_the_coin(mixed, start):
    result = backtest(lambda obs: np.full(5, 0.2), gym.make("Portfolio-v0", data=mixed, span="test", test_start=start))
    for name, track in result.tracks.items():
        assert track.account.weights[7].sum() > 0.95, name
        # The zero action spreads all idle cash each day, so the coin takes more of it until the stocks can fill.
        assert name in ("momentum", "benchmark") or track.account.weights[:8, -1].max() < 0.3, name
    assert (result.trades.loc[result.trades["ticker"] != "COIN", "date"].dt.day_of_week < 5).all()


def test_stocks_do_not_take_on_the_coins_weekends(mixed):
    market = gym.make("Portfolio-v0", data=mixed).unwrapped.market
    assert market.returns[:, :4] == pytest.approx(mixed.ffill().pct_change().fillna(0).iloc[:, :4].to_numpy(), abs=1e-6)


def test_hindsight_is_not_drawn_to_what_trades_most_often(mixed):
    model = Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", data=mixed), 0.01, horizon=16, seed=0).learn(
        5000
    )
    result = backtest(model, gym.make("Portfolio-v0", data=mixed, span="test"), classical=False)
    assert result.weights["COIN"].mean() == pytest.approx(0.2, abs=0.05)


def test_the_year_is_that_of_the_days_measured(mixed):
    market = gym.make("Portfolio-v0", data=mixed.assign(COIN=mixed["COIN"]["2002":])).unwrapped.market
    last = len(market.dates)
    assert (market.days_a_year(range(400)), market.days_a_year(range(last - 150, last))) == pytest.approx(
        (365.25 * 5 / 7, 365.25), abs=1
    )


def test_orders_on_a_day_with_one_price_keep_the_others_shares_in_cash(prices, tmp_path):
    dead = prices.assign(A005=prices["A005"].iloc[:200])
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": dead})
    latest = dead.iloc[300:, :5].rename(columns=str.lower)
    latest.iloc[-1, 1:] = np.nan
    orders = orders_for(run, {"cash": 1000}, data=latest)
    assert (orders.table["shares"] * orders.table["price"]).tolist() == pytest.approx([200, 0, 0, 0, 0, 0], abs=10)
    assert orders.table["target_weight"].tolist() == pytest.approx([0.2] * 5 + [0], abs=0.01)
    with pytest.raises(UserError, match="--tickers all"):
        orders_for(run, {"cash": 1000}, data=latest.add_prefix("x"))


@pytest.mark.parametrize("method", ["bfill", "interpolate"])
def test_filling_a_gap_from_its_far_side_is_look_ahead(bars, method):
    with pytest.raises(UserError, match="looks ahead"):
        gym.make("Portfolio-v0", data=bars, features={"filled": lambda p: getattr(p.close, method)()})


@pytest.mark.parametrize("calendar", ["mixed", "every third day", "Sunday to Thursday"])
def test_annual_returns_agree_with_the_time_that_passed(calendar):
    days = pd.date_range("2010-01-01", "2019-12-31")
    dates = {
        "mixed": days[(days.day_of_week < 5) | (days.year >= 2019)],  # a coin joins for the last year
        "every third day": days[::3],
        "Sunday to Thursday": days[~days.day_of_week.isin([4, 5])],
    }[calendar]
    close = pd.DataFrame({"A": 1.384 ** ((dates - dates[0]).days / 365.25)}, dates)
    env = gym.make("Portfolio-v0", data=close, span="test", commission=0, fill="same_close")
    assert backtest(lambda obs: [1], env).metrics["agent"]["annual_return"] == pytest.approx(0.384)
