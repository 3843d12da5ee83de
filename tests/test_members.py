"""Point-in-time universes, dated rates, and the index as a benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Fixed, held_out

from sb3_semioffline import UserError, backtest, load_prices
from sb3_semioffline.data.readers.members import read_members
from sb3_semioffline.data.readers.rates import read_rates
from sb3_semioffline.market.side_data import with_side_data


def members_of(prices, leaves=620, joins=640):
    members = pd.DataFrame({"ticker": prices.columns, "start": prices.index[0], "end": pd.NaT})
    members["end"] = members["end"].astype(members["start"].dtype)
    members.loc[0, "end"] = prices.index[leaves]
    members.loc[1, "start"] = prices.index[joins]
    return members


@pytest.mark.parametrize("settings", [{}, {"min_weight": -0.2}, {"lot": 1}])
def test_a_leaver_is_sold_and_no_portfolio_holds_what_is_not_a_member(prices, settings):
    env = held_out(prices, members=members_of(prices), **settings)
    result = backtest(Fixed(env, [1, 1, 0, 0, 0, 0, 0, 0]), env, baselines="equal_weight,buy_and_hold,momentum")
    for name, track in result.tracks.items():
        weights = track.weight_table(track.account.weights)
        assert not weights["A000"][prices.index[622] :].any() and not weights["A001"][: prices.index[640]].any(), name
        assert weights["cash"].iloc[-1] < 0.02, name
    assert result.weights["A000"][prices.index[620]] > 0.2 and result.weights["A001"].iloc[-1] > 0.2


def test_a_newcomer_has_warm_indicators_and_others_never_depend_on_it(prices):
    def market_of(closes, **settings):
        return held_out(closes, **settings).unwrapped.market

    market = market_of(prices, members=members_of(prices))
    assert not market.indicators[639, 1].any()
    np.testing.assert_array_equal(market.indicators[640, 1], market_of(prices).indicators[640, 1])
    other = market_of(prices.assign(A001=prices["A001"].to_numpy()[::-1]), members=members_of(prices))
    np.testing.assert_allclose(market.variances(600)[2:], other.variances(600)[2:], rtol=1e-5)
    np.testing.assert_allclose(*(abs(one.factors[one.month[600], 2:, :3]) for one in (market, other)), atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "ticker,start,end\nBRK.B,2020-01-15,2020-02-03\n000001.SZ,2020-01-20,\n",
        "Symbol;Date added;Date removed\nbrk-b;15.01.2020;03.02.2020\nSZ000001;20.01.2020;31.12.2099\n",
        "BRK_B\t2020-01-15\t2020-02-03\nSZ000001\t2020-01-20\t9999-12-31\n",
        "start_date,end_date,ticker\n20200115,20200203,BRK.B\n20200120,,sz.000001\n,,\n",
    ],
)
def test_lists_of_members_are_read_as_they_are_published(text, tmp_path):
    (tmp_path / "members.csv").write_text(text)
    close = pd.DataFrame(100.0, pd.bdate_range("2020-01-01", "2020-03-01"), ["000001.SS", "000001.SZ", "BRK_B"])
    members = with_side_data(load_prices(close), {"members": tmp_path / "members.csv"}).members
    assert list(members.index[members["BRK_B"] > 0]) == list(pd.bdate_range("2020-01-15", "2020-02-03"))
    assert members["000001.SZ"].idxmax() == pd.Timestamp("2020-01-20") and members["000001.SZ"].iloc[-1] == 1
    assert not members["000001.SS"].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ticker,start,end\nA,2020-01-15,soon\n", "'soon' for A is not a date"),
        ("ticker,start,end\nA,2020-01-15,2019-01-01\n", "ends A before it starts"),
        ("ticker,weight\nA,1\n", "columns ticker,start,end"),
    ],
)
def test_a_wrong_list_of_members_is_refused(text, message, tmp_path):
    (tmp_path / "members.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_members(tmp_path / "members.csv")


def test_a_list_that_has_run_out_does_not_sell_everything(prices):
    with pytest.raises(UserError, match=f"no members after {prices.index[650]:%Y-%m-%d}"):
        held_out(prices, members=members_of(prices).assign(end=prices.index[650]))


def test_members_without_prices_are_named(prices):
    members = pd.concat([members_of(prices), pd.DataFrame({"ticker": ["GONE"], "start": prices.index[0]})])
    env = held_out(prices, members=members)
    assert "have no prices, and cannot be held: GONE" in repr(backtest(Fixed(env), env, baselines="none"))


@pytest.mark.parametrize(
    "text",
    [
        "date,rate\n2020-01-02,0.015\n2020-01-03,0.0025\n",
        "DATE,Rate (%)\n2020-01-03,0.25\n2020-01-02,1.5\n2020-01-06,.\n",
        "rate,source,date\n0.015,fed,2020-01-02\n0.0025,fed,2020-01-03\n",
        "2020-01-02;1,5%\n2020-01-03;0,25%\n",
    ],
)
def test_rates_are_read_as_fractions(text, tmp_path):
    (tmp_path / "rates.csv").write_text(text)
    rates = read_rates(tmp_path / "rates.csv")
    assert rates.to_dict() == pytest.approx({pd.Timestamp("2020-01-02"): 0.015, pd.Timestamp("2020-01-03"): 0.0025})


def test_rates_that_may_be_in_percent_are_refused(tmp_path):
    (tmp_path / "rates.csv").write_text("DATE,DTB3\n2020-01-02,1.5\n")
    with pytest.raises(UserError, match="put % in the column's name"):
        read_rates(tmp_path / "rates.csv")


def test_cash_earns_the_rate_that_was_known(prices):
    rates = pd.Series([0.0, 0.1], prices.index[[0, 650]])
    wealth = backtest(lambda obs: np.zeros(6), held_out(prices, cash_rate=rates), baselines="none").equity["agent"]
    years = (prices.index[-1] - prices.index[650]).days / 365.25
    assert wealth[prices.index[650]] == 1e6 and wealth.iloc[-1] == pytest.approx(1e6 * 1.1**years)


def test_the_index_as_a_benchmark_is_held_like_a_fund(prices):
    index = prices.mean(axis=1)
    env = held_out(replace(load_prices(prices), index=index), benchmark="index", commission=0, fill="same_close")
    result = backtest(Fixed(env), env, baselines="none")
    assert result.agent.total_return == pytest.approx(index.iloc[-1] / index[result.agent.dates[0]] - 1)
    assert "the index after costs" in result.sentence


def test_a_code_without_its_exchange_matches_only_where_that_is_plain():
    close = pd.DataFrame(
        100.0, pd.bdate_range("2020-01-01", periods=5), ["000001.SS", "000001.SZ", "600000.SS", "CASH"]
    )
    members = pd.DataFrame({"ticker": ["000001", "600000"], "start": "2020-01-01", "end": None})
    prices = with_side_data(load_prices(close), {"members": members, "benchmark": "cash"})
    assert list(prices.members.iloc[0]) == [0, 0, 1, 0] and prices.notes[-1].endswith("cannot be held: 000001")
