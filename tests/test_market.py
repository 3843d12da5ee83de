from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import stockstats
import torch as th

from sb3_semioffline import UserError, synthetic_prices
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.market import indicators
from sb3_semioffline.market.covariance import fit_factors, full_covariance
from sb3_semioffline.market.lookahead import causal_feature, change_future, foresight
from sb3_semioffline.market.market import build_market, fill_gaps
from sb3_semioffline.market.spans import split


def test_indicators_match_stockstats(bars):
    prices = load_prices(bars)
    filled = fill_gaps(prices)
    theirs = stockstats.wrap(pd.DataFrame({name: getattr(prices, name)["A000"] for name in ("close", "high", "low")}))
    ours = {
        "macd": indicators.macd(filled),
        "boll_ub": indicators.bollinger(filled, 2),
        "boll_lb": indicators.bollinger(filled, -2),
        "rsi_30": indicators.rsi(filled, 30),
        "cci_30": indicators.cci(filled, 30),
        "dx_30": indicators.dx(filled, 30),
        "close_60_sma": indicators.sma(filled.close, 60),
    }
    for name, table in ours.items():
        assert table["A000"].to_numpy()[400:] == pytest.approx(theirs[name].to_numpy()[400:], abs=2e-3), name


@pytest.mark.parametrize("n", [3, 20, 300])
def test_factors_keep_the_variances_and_the_leading_components(n):
    window = synthetic_prices(assets=n, days=253).pct_change().to_numpy()[1:]
    covariance, factors = 252 * np.cov(window.T), fit_factors(window)
    assert (factors[:, :-1] ** 2).sum(1) + factors[:, -1] == pytest.approx(np.diag(covariance))
    assert (factors[:, :-1] ** 2).sum(0)[:n] == pytest.approx(np.linalg.eigvalsh(covariance)[::-1][:8])
    assert fit_factors(window[:, ::-1]) == pytest.approx(factors[::-1], abs=1e-8)


def test_full_covariance_is_that_of_the_trailing_year(prices):
    market = build_market(load_prices(prices))
    expected = 252 * prices.pct_change().iloc[149:401].cov().to_numpy()
    assert full_covariance(market.returns, np.int64(400)) == pytest.approx(expected, rel=1e-4)
    assert full_covariance(market.to("cpu").returns, th.tensor([400]))[0].numpy() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("day", [30, 310, 599, 640])
def test_nothing_known_on_a_day_depends_on_later_prices(bars, day):
    prices = load_prices(bars)
    prices = replace(prices, extras={"size": prices.volume * prices.close})
    market = build_market(prices)
    for other in map(build_market, (change_future(prices, day), prices.between(None, prices.dates[day]))):
        for name in ("close", "open", "unit", "tradable", "active", "indicators"):
            assert np.array_equal(getattr(market, name)[: day + 1], getattr(other, name)[: day + 1]), name
        for covariance in ("factors", "full"):
            ours, theirs = (m.observe(np.arange(day + 1), covariance) for m in (market, other))
            assert all(np.array_equal(ours[key], theirs[key]) for key in ours)
    assert not np.array_equal(market.indicators, build_market(change_future(prices, day)).indicators)


def test_inputs_are_scale_free(bars):
    scaled = bars.copy()
    scaled.loc[scaled["ticker"] == "A001", ["open", "high", "low", "close", "adj_close"]] *= 1e-4
    ours, theirs = (build_market(load_prices(table)) for table in (bars, scaled))
    assert np.abs(ours.indicators - theirs.indicators).max() < 1e-5
    assert np.abs(ours.factors - theirs.factors).max() < 1e-5


def test_the_market_is_shared_and_read_only(prices):
    first, second = (gym.make("Portfolio-v0", data=prices, span=span).unwrapped for span in ("train", "test"))
    assert first.market is second.market
    with pytest.raises(ValueError, match="read-only"):
        first.market.close[0, 0] = 1


def test_gaps_follow_the_index_for_features_but_are_frozen_for_the_account():
    dates = pd.bdate_range("2020-01-06", periods=4)
    close = pd.DataFrame({"A": [10, np.nan, np.nan, 12], "B": [5, 5.5, 5.5, 5]}, dates)
    market = build_market(Prices(close, close, index=pd.Series([100, 102, 51, 51], dates)))
    assert market.returns[:, 0] == pytest.approx([0, 0.02, -0.5, 12 / 5.1 - 1])
    assert list(market.close[:, 0]) == [10, 10, 10, 12] and list(market.tradable[:, 0]) == [1, 0, 0, 1]
    assert build_market(Prices(close, close)).returns[1, 0] == pytest.approx(0.1)


def test_days_without_volume_or_locked_at_a_limit_are_not_tradable(bars):
    one = bars[bars["ticker"] == "A000"].reset_index(drop=True)
    one.loc[100, "volume"] = 0
    one.loc[100, ["open", "high", "low", "close", "adj_close"]] = one.loc[99, ["close"] * 4 + ["adj_close"]].to_numpy()
    one.loc[200, ["open", "high", "low"]] = one.loc[200, "close"]
    assert list((~build_market(load_prices(one)).tradable[:, 0]).nonzero()[0]) == [100, 200]
    copies = one.assign(open=one["close"], high=one["close"], low=one["close"], volume=0)
    assert build_market(load_prices(copies)).tradable.all()


def test_spans():
    prices = load_prices(synthetic_prices(assets=2, days=2000))
    assert split(prices) == (range(252, 1280), range(1280, 1600), range(1600, 2000))
    assert split(prices, test_start="none") == (range(252, 1600), range(1600, 2000), range(2000, 2000))
    assert split(prices, test_start=prices.dates[1000]).validation == range(800, 1000)
    with pytest.raises(UserError, match=r"A000.*too short to train on"):
        split(prices.between(None, prices.dates[100]))


def test_the_coverage_filter_does_not_see_the_test_span(prices):
    gaps = prices.copy()
    gaps.iloc[600:, 0] = gaps.iloc[100:150, 1] = np.nan
    assert gym.make("Portfolio-v0", data=gaps, coverage=0.98).unwrapped.market.tickers[:2] == ["A000", "A002"]
    assert len(gym.make("Portfolio-v0", data=gaps).unwrapped.market.tickers) == 6


LEAKS = {
    "centred": lambda p: p.close.rolling(11, center=True).mean(),
    "z_score": lambda p: (p.close - p.close.mean()) / p.close.std(),
    "shifted": lambda p: p.close.pct_change().shift(-1),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leaking_feature_is_refused_by_name_and_traced_as_a_column(prices, name):
    with pytest.raises(UserError, match=f"'{name}' looks ahead"):
        gym.make("Portfolio-v0", data=prices, features={name: LEAKS[name]})
    assert foresight(LEAKS[name](load_prices(prices)), prices)


@pytest.mark.parametrize("name", indicators.INDICATORS)
def test_built_in_features_pass_both_checks(name):
    prices = load_prices(synthetic_prices(assets=5, days=400))
    values = causal_feature(name, lambda p: indicators.INDICATORS[name](fill_gaps(p)), prices)
    assert foresight(values, prices.close) is None


def test_a_column_becomes_an_input(bars):
    env = gym.make("Portfolio-v0", data=bars.assign(mood=np.arange(len(bars)) % 7), features=["mood"]).unwrapped
    assert env.market.names[-2] == "mood" and env.market.indicators[400:, 0, -2].std() == pytest.approx(1, abs=0.1)
    with pytest.raises(UserError, match="no column for the feature 'nope'"):
        gym.make("Portfolio-v0", data=bars, features=["nope"])
