"""Assets that are suspended, delisted or go to zero."""

import numpy as np
import pandas as pd
import pytest
from helpers import held_out

from sb3_semioffline import Prices, audit_run, backtest, orders_for, train
from sb3_semioffline.evaluation.audit import check_fills

DATES = pd.bdate_range("2020-01-01", periods=700)


def half_and_half(b, **settings):
    """Half the account is in B from day 400. A never moves."""
    close = pd.DataFrame({"A": 10.0, "B": b}, DATES)
    env = held_out(Prices(close, close), test_start=DATES[400], commission=0, **settings)
    result = backtest(pd.DataFrame({"A": 0.5, "B": 0.5}, DATES[:1]), env, classical=False)
    assert all(check.passed for check in check_fills(result.agent))
    return result.equity["agent"].set_axis(range(400, 700)) / 1e6, " ".join(result.warnings)


def path(*stretches):
    """Prices from (first day, price) pairs."""
    prices = np.full(700, 20.0)
    for day, price in stretches:
        prices[day:] = price
    return prices


@pytest.mark.parametrize(
    ("last_price", "settings", "paid"),
    [(18, {}, 18), (8, {}, 8 * 0.7), (8, {"delisting_loss": 0}, 8), (18, {"delisting_loss": 0.5}, 9)],
)
def test_ten_days_after_its_last_price_an_asset_becomes_cash(last_price, settings, paid):
    wealth, warnings = half_and_half(path((600, last_price), (651, np.nan)), **settings)
    assert wealth[659] == pytest.approx(0.5 + last_price / 40)
    assert wealth[660] == wealth[699] == pytest.approx(0.5 + paid / 40)
    assert f"B, {last_price / (20 + last_price):.1%} of the portfolio" in warnings
    assert f"on {DATES[660]:%Y-%m-%d}" in warnings and "would be -50.0%" in warnings


def test_a_suspended_asset_reopens_at_its_real_price_however_late():
    wealth, warnings = half_and_half(path((420, np.nan), (680, 4.8)))
    assert wealth[679] == pytest.approx(1) and wealth[680] == pytest.approx(0.5 + 0.5 * 0.24)
    assert f"B (50.0%, until {DATES[679]:%Y-%m-%d})" in warnings and "delisted" not in warnings


def test_a_holding_that_is_frozen_at_the_end_is_named_with_the_result_if_it_were_worthless():
    wealth, warnings = half_and_half(path((694, np.nan)))
    assert wealth[699] == pytest.approx(1) and "B (50.0%" in warnings and "would be -50.0% and not +0.0%" in warnings


@pytest.mark.parametrize("settings", [{}, {"delisting_loss": 0}])
def test_a_last_close_of_zero_is_a_total_loss(settings):
    wealth, warnings = half_and_half(path((500, 0), (501, np.nan)), **settings)
    assert (wealth[499], wealth[500], wealth[699]) == pytest.approx((1, 0.5, 0.5)) and "less 100%" in warnings


def test_orders_do_not_count_dead_stock_and_the_audit_takes_its_end_as_given(prices, tmp_path):
    ending = prices.copy()
    ending.iloc[650:, 0] = ending.iloc[640:680, 1] = ending.iloc[621:, 2] = np.nan
    ending.iloc[620, 2] = 0
    run = train("hindsight", "Portfolio-v0", n_timesteps=1, folder=tmp_path, env_kwargs={"data": ending})
    holdings = {"A000": 10, "A001": 10, "A002": 10, "cash": 1000}
    orders = orders_for(run, holdings, as_of=prices.index[670])
    assert orders.wealth == pytest.approx(1000 + 10 * prices.iloc[639, 1])  # A001 is only suspended
    assert any("not counted" in note and "A000" in note and "A002" in note for note in orders.notes)
    assert not orders.table["shares"].iloc[:3].any() and orders.cash_after < 1
    assert all(check.passed for check in audit_run(run))
