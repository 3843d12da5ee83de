"""What is adjusted, left out or refused once the numbers are read, and where each env's prices come from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_semioffline.data.sources import load_prices, source_paths
from sb3_semioffline.data.universes import UNIVERSES
from sb3_semioffline.errors import UserError

MARKETS = Path(__file__).parents[2] / "shared" / "markets"
DATES = pd.bdate_range("2020-01-01", periods=120)
DAY = DATES[60]  # 2020-03-25


@pytest.fixture
def bars():
    """Fields by ticker, as yfinance gives them."""
    rng = np.random.default_rng(0)
    close = pd.DataFrame(100 * np.exp(rng.normal(0, 0.01, (120, 4)).cumsum(0)), DATES, list("ABCD"))
    close.loc[DAY:] *= close.iloc[59] / close.loc[DAY]  # a flat day, on which tests plant their moves
    opens = close.shift().fillna(close) * rng.uniform(0.998, 1.002, close.shape)
    high, low = np.maximum(opens, close) * 1.004, np.minimum(opens, close) * 0.996
    return pd.concat({"open": opens, "high": high, "low": low, "close": close, "volume": 0 * close + 1e6}, axis=1)


def step(bars, move, tickers="B", volume=1.0):
    """Multiply the tickers' prices from DAY on."""
    bars = bars.copy()
    for ticker in tickers:
        bars.loc[DAY:, [(field, ticker) for field in ("open", "high", "low", "close")]] *= move
        bars.loc[DAY, ("volume", ticker)] *= volume
    return bars


@pytest.mark.parametrize("closes_only", [True, False])
@pytest.mark.parametrize(("ratio", "noise"), [(2, 1.02), (3, 0.97), (4, 1.04), (20, 1), (1.5, 1), (0.1, 0.96)])
def test_a_split_stops_until_it_is_settled(bars, ratio, noise, closes_only):
    split, truth = step(bars, noise / ratio), step(bars, noise)
    data = split["close"] if closes_only else split
    with pytest.raises(UserError, match=r"B .* on 2020-03-25 looks like .*--splits adjust.*splits:keep"):
        load_prices(data)
    with pytest.raises(UserError, match="looks like"):
        load_prices(data, splits={"A": "keep"})
    np.testing.assert_allclose(load_prices(data, splits="keep").close, split["close"])
    adjusted = load_prices(data, splits="B=adjust")
    np.testing.assert_allclose(adjusted.close, truth["close"] / [1, ratio, 1, 1])
    np.testing.assert_allclose(adjusted.raw_close, split["close"])
    assert "2020-03-25" in adjusted.notes[0]
    if not closes_only:
        np.testing.assert_allclose(adjusted.open, truth["open"] / [1, ratio, 1, 1])
        assert adjusted.volume["B"].iloc[0] == pytest.approx(1e6 * ratio)


def test_real_moves_load_as_they_are(bars):
    during_the_day = step(bars, 0.5)
    during_the_day.loc[DAY, [("open", "B"), ("high", "B")]] *= 2
    spike = bars["close"].copy()
    spike.loc[DAY, "B"] /= 2.9
    coins = step(bars, 2)["close"].set_axis(pd.date_range("2020-01-01", periods=120))
    declared = step(bars, 0.5).rename(columns={"close": "adj close"})
    crashes = [step(bars, move)["close"] for move in (0.4, 0.48, 0.57)] + [step(bars, 0.5, "ABC")["close"]]
    for data in [*crashes, spike, coins, step(bars, 0.5, volume=25), during_the_day, declared]:
        close = data if data.columns.nlevels == 1 else data.get("close", data.get("adj close"))
        np.testing.assert_allclose(load_prices(data).close, close)
    assert "B -52.0% on 2020-03-25" in load_prices(crashes[1]).notes[0]


@pytest.mark.parametrize("fields", [["open", "high", "low", "close"], ["open", "close"]])
def test_opens_that_the_closes_were_adjusted_without_are_left_out(bars, fields):
    bars["close", "B"] *= 0.95
    prices = load_prices(bars[fields])
    assert prices.open["B"].iloc[10:].isna().all()
    np.testing.assert_allclose(prices.open[["A", "C", "D"]], bars["open"][["A", "C", "D"]])
    assert "do not agree with the close" in prices.notes[0]


def test_one_bad_bar_costs_only_its_day(bars):
    bars.loc[DAY, ("open", "A")] = 0
    bars.loc[DAY, ("open", "B")] *= 1.2
    bars.loc[DAY, ("high", "C")] *= 0.9
    missing = load_prices(bars).open.isna().stack()
    assert list(missing.index[missing]) == [(DAY, "A"), (DAY, "B"), (DAY, "C")]


def test_later_days_do_not_change_how_earlier_ones_are_read(bars):
    changed = bars.copy()
    changed.loc[DAY:, "close"] = changed.loc[DAY:, "close"].to_numpy() * 1.1
    before = DATES[59]
    assert load_prices(changed).open.loc[DAY:].isna().all(axis=None)
    assert load_prices(changed).between(None, before).digest() == load_prices(bars.loc[:before]).digest()


def test_missing_adjusted_closes(bars):
    adjusted = (bars["close"] * 0.8).assign(B=np.nan)
    adjusted.loc[DAY, "A"] = np.nan
    prices = load_prices(bars.join(pd.concat({"adj close": adjusted}, axis=1)))
    np.testing.assert_allclose(prices.close, adjusted.assign(B=bars["close", "B"]))
    assert np.isnan([table.loc[DAY, "A"] for table in prices.tables().values()]).all()
    assert "No adjusted close for B" in prices.notes[0]


@pytest.mark.parametrize(("field", "value"), [("close", 0), ("close", -1), ("close", np.inf), ("open", -1)])
def test_impossible_prices_are_refused_unless_they_are_not_wanted(bars, field, value):
    bars.loc[DAY, (field, "B")] = value
    with pytest.raises(UserError, match=f"{field} of B on 2020-03-25"):
        load_prices(bars)
    assert load_prices(bars, tickers="C,a").tickers == ["C", "a"]
    assert len(load_prices(bars, end="2020-03-24").dates) == 60


def test_repeats_are_dropped_and_conflicts_refused(bars, tmp_path):
    close = bars["close"]
    np.testing.assert_allclose(load_prices(pd.concat([close, close.iloc[:9]])).close, close)
    later = close.loc[[DAY], ["B"]] + 1
    for extra in (later, later.shift(1, "h")):
        with pytest.raises(UserError, match=r"B has more than one close on 2020-03-25.*duplicates"):
            load_prices(pd.concat([close, extra]))
    close.to_csv(tmp_path / "first.csv")
    later.to_csv(tmp_path / "second.csv")
    with pytest.raises(UserError, match=r"second\.csv: B has more than one close on 2020-03-25"):
        load_prices(tmp_path)


@pytest.mark.parametrize("padded", [False, True])
def test_stocks_have_no_price_on_a_coins_weekend(bars, padded):
    days = pd.date_range(DATES[0], DATES[-1])
    coin = pd.Series(100 + np.sin(np.arange(len(days))), days, name="BTC")
    joined = pd.concat([bars["close", "A"].rename("A"), coin], axis=1, sort=True)
    close = load_prices(joined.ffill() if padded else joined).close
    assert list(close["A"].dropna().index) == list(DATES)
    assert close["BTC"].count() == len(days)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tickers": ["A", "Z"]}, "no prices for Z from 2020-01-01 to 2020-06-16"),
        ({"tickers": ["A", "a"]}, "each asset once"),
        ({"start": "2021"}, "no days between"),
        ({"start": "soon"}, "start must be a date"),
        ({"start": "2020-03-01", "end": "2020-02-01"}, "is after end"),
        ({"splits": "ignore"}, "choose from: adjust, keep"),
        ({"columns": {"price": "A"}}, "unknown column 'price'"),
        ({"columns": "close=Z"}, "no column 'Z' for close"),
        ({"columns": ["close"]}, "write it like --columns close=NAME"),
    ],
)
def test_bad_options(bars, options, message):
    with pytest.raises(UserError, match=message):
        load_prices(bars["close"], **options)


def test_clean_prices_pass_through(bars):
    prices = load_prices(bars)
    assert load_prices(prices, "Nasdaq-v0") is prices
    part = load_prices(prices, tickers=["D", "A"], start=DAY)
    np.testing.assert_allclose(part.close, bars["close"].loc[DAY:, ["D", "A"]])


def test_a_papers_market_and_its_index_come_from_the_folder(bars, tmp_path, monkeypatch):
    bars.to_csv(path := tmp_path / "nasdaq100.csv.gz")
    monkeypatch.setenv("SB3_SEMIOFFLINE_DATA", str(tmp_path))
    prices = load_prices(None, "Nasdaq-v0")
    assert prices.tickers == list("ABCD")
    assert prices.index is None
    assert "No index" in prices.notes[0]
    (bars["close", "A"] * 7).rename("close").to_csv(tmp_path / "nasdaq100_index.csv")
    for data in (None, path, tmp_path):
        np.testing.assert_allclose(load_prices(data, "Nasdaq-v0").index, bars["close", "A"] * 7)
        assert source_paths(data, "Nasdaq-v0") == [path, tmp_path / "nasdaq100_index.csv"]
    assert source_paths(tmp_path, "Portfolio-v0") == [tmp_path]
    assert source_paths(bars, "Nasdaq-v0") == source_paths(None, "Crypto-v0") == []
    monkeypatch.setenv("SB3_SEMIOFFLINE_DATA", str(tmp_path / "typo"))
    with pytest.raises(UserError, match="not a folder"):
        load_prices(None, "Nasdaq-v0")


def test_the_embedded_sample():
    prices = load_prices(None, "Sp500Sample-v0")
    assert len(prices.tickers) == 20
    assert prices.index.notna().all()
    assert prices.close["AAPL"].pct_change()["2000-09-29"] == pytest.approx(-0.52, abs=0.005)
    # Its crashes load from a user's file too, where nothing says that the closes are adjusted.
    assert load_prices(prices.close).close.equals(prices.close)
    with pytest.raises(UserError, match="--data PATH, or tickers"):
        load_prices(None, "Portfolio-v0")


@pytest.mark.skipif(not MARKETS.is_dir(), reason="vendors' prices are not shipped")
@pytest.mark.parametrize("env", UNIVERSES)
def test_real_markets_load_even_without_their_adjusted_column(env):
    prices = load_prices(MARKETS, env)
    assert tuple(prices.tickers) == UNIVERSES[env].tickers
    assert prices.index.notna().all()
    assert prices.open.count().equals(prices.close.count())
    for fields in (["close"], ["open", "close"], ["open", "high", "low", "close", "volume"]):
        data = pd.concat({field: getattr(prices, field) for field in fields}, axis=1)
        assert load_prices(data).close.equals(prices.close)
