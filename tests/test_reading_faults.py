"""Bad prices are never traded, and real moves load unchanged."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_semioffline.data.readers.holdings import read_holdings
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.data.synthetic import synthetic_prices
from sb3_semioffline.errors import UserError

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared cases and markets are not shipped")
with_and_without_adjusted = pytest.mark.parametrize("adjusted", [True, False])

N_DAYS = 500
DAY = 100
DATES = pd.bdate_range("2020-01-01", periods=N_DAYS)
EVERY_DAY = pd.date_range("2020-01-01", periods=N_DAYS)
SUNDAY_TO_THURSDAY = pd.bdate_range("2020-01-01", periods=N_DAYS, freq="C", weekmask="Sun Mon Tue Wed Thu")


def calm(dates=DATES):
    rng = np.random.default_rng(0)
    return pd.DataFrame(50 * np.exp(rng.normal(0, 0.01, (N_DAYS, 3)).cumsum(axis=0)), dates, list("ABC"))


def scaled(close, days, factor):
    """The closes with B's multiplied on these days."""
    close = close.copy()
    close.iloc[days, 1] *= factor
    return close


def source(close, adjusted=True, **fields):
    return pd.concat({"close": close, **({"adj close": close} if adjusted else {}), **fields}, axis=1)


def ways_out(data, match, **options):
    """The ``splits`` values that a refusal offers, by their last rule."""
    with pytest.raises(UserError, match=match) as refusal:
        load_prices(data, **options)
    offers = [shlex.split(offer)[0] for offer in re.findall(r"--splits (\S+)", str(refusal.value))]
    return {re.split("[=,]", offer)[-1]: offer for offer in offers}


@with_and_without_adjusted
@pytest.mark.parametrize("factor", [100, 0.01, 10, 0.2])
@pytest.mark.parametrize("days", [[DAY], [DAY, DAY + 1, DAY + 2], [DAY, DAY + 2, DAY + 3], [1], [N_DAYS - 2]])
def test_a_spike_is_left_out_with_its_bar(days, factor, adjusted):
    close = scaled(calm(), days, factor)
    prices = load_prices(source(close, adjusted, open=close, high=close * 1.01, low=close * 0.99), splits="keep")
    expected = scaled(calm(), days, np.nan)
    for table in (prices.close, prices.raw_close, prices.open):
        np.testing.assert_allclose(table, expected)
    assert f"comes back: B on {DATES[days[0]]:%Y-%m-%d}" in prices.notes[0]


def wrong_in_one(field, day):
    return pd.concat({"close": calm(), "adj close": calm(), field: scaled(calm(), day, 100)}, axis=1)


@pytest.mark.parametrize("field", ["close", "adj close"])
def test_a_spike_in_one_of_the_two_closes_is_left_out(field):
    prices = load_prices(wrong_in_one(field, DAY))
    np.testing.assert_allclose(prices.raw_close, scaled(calm(), DAY, np.nan))
    np.testing.assert_allclose(prices.close, scaled(calm(), DAY, np.nan))


@pytest.mark.parametrize(("factor", "field"), [(100, "high"), (0.01, "low")])
def test_a_wild_open_is_left_out_even_within_its_range(factor, field):
    bars = {"high": calm() * 1.01, "low": calm() * 0.99, "open": scaled(calm(), DAY, factor)}
    bars[field] = scaled(bars[field], DAY, factor)
    prices = load_prices(source(calm(), **bars))
    np.testing.assert_allclose(prices.open, scaled(calm(), DAY, np.nan))
    assert f"wild opens; those days fill at the close: B on {DATES[DAY]:%Y-%m-%d}" in prices.notes[0]


def after_a_gap(factor):
    return scaled(scaled(calm(), slice(DAY, DAY + 260), np.nan), slice(DAY + 260, None), factor)


FAULTS = {
    "rise": (scaled(calm(), slice(DAY, None), 70), DAY, "too large a jump", slice(DAY)),
    "fall": (scaled(calm(), slice(DAY, None), 1 / 70), DAY, "too large a jump", slice(DAY)),
    "reused higher": (after_a_gap(9), DAY + 260, "reused", slice(DAY)),
    "reused lower": (after_a_gap(0.1), DAY + 260, "reused", slice(DAY)),
    "high first": (scaled(calm(), 0, 10), 1, "wild first close on 2020-01-01", 0),
    "low first": (scaled(calm(), 0, 0.01), 1, "wild first close on 2020-01-01", 0),
    "high last": (scaled(calm(), -1, 10), -1, "wild last close", -1),
    "low last": (scaled(calm(), -1, 0.01), -1, "wild last close", -1),
}


@with_and_without_adjusted
@pytest.mark.parametrize("fault", FAULTS)
def test_an_impossible_jump_is_refused_by_name_with_ways_out_that_work(fault, adjusted):
    close, day, cause, doubtful = FAULTS[fault]
    data = source(close, adjusted)
    message = f"B .* on {DATES[day]:%Y-%m-%d} .*{cause}"
    offers = ways_out(data, message)
    np.testing.assert_allclose(load_prices(data, splits=offers["keep"]).close, close)
    np.testing.assert_allclose(load_prices(data, splits=offers["drop"]).close, scaled(close, doubtful, np.nan))
    for too_broad in ("keep", "adjust", "A=keep"):
        ways_out(data, message, splits=too_broad)


def test_a_change_from_pence_to_pounds_can_be_adjusted():
    data = source(scaled(calm(), slice(DAY), 100))
    offers = ways_out(data, "too large a jump")
    np.testing.assert_allclose(load_prices(data, splits=offers["adjust"]).close, calm())


def test_a_wild_last_close_is_refused_where_only_orders_would_use_it():
    data = wrong_in_one("close", -1)
    offers = ways_out(data, "B .* wild last close")
    np.testing.assert_allclose(load_prices(data, splits=offers["drop"]).raw_close, scaled(calm(), -1, np.nan))


def test_a_way_out_keeps_the_rules_that_were_given():
    close = scaled(calm(), -1, 100).rename(columns={"B": "GC=F"})
    close.iloc[:DAY, 0] *= 4
    offers = ways_out(close, "GC=F .* wild last close", splits="adjust")
    np.testing.assert_allclose(
        load_prices(close, splits=offers["drop"]).close[["A", "GC=F"]], scaled(calm(), -1, np.nan)[["A", "B"]]
    )


def collapse(dates):
    close = calm(dates)
    for day, factor in enumerate([0.8, 0.45, 0.066, 0.0036, 0.027, 4.5, 0.57], DAY):
        close = scaled(close, slice(day, None), factor)
    return close


def ending(factor):
    return scaled(scaled(calm(), DAY, factor), slice(DAY + 1, None), np.nan)


REAL = {
    "a coin rises 356%": scaled(calm(EVERY_DAY), slice(DAY, None), 4.56),
    "a coin rises 356% on the last day": scaled(calm(EVERY_DAY), -1, 4.56),
    "a coin collapses": collapse(EVERY_DAY),
    "a stock collapses": collapse(DATES),
    "a stock loses 94%": scaled(calm(), slice(DAY, None), 0.058),
    "a listing ends 90% down": ending(0.1),
    "a listing ends 99% down": ending(0.01),
    "a suspension ends 76% down": after_a_gap(0.24),
    "a suspension ends 280% up": after_a_gap(3.8),
}


@with_and_without_adjusted
@pytest.mark.parametrize("case", REAL)
def test_real_moves_load_unchanged(case, adjusted):
    np.testing.assert_array_equal(load_prices(source(REAL[case], adjusted)).close, REAL[case])


@pytest.mark.parametrize("days", [slice(DAY, None), -1])
def test_a_fall_of_90_percent_loads_where_it_is_no_split(days):
    close = scaled(calm(), days, 0.1)
    volume = scaled(calm() * 0 + 1000, days, 80)
    for data in (source(close), source(close, adjusted=False, volume=volume)):
        np.testing.assert_array_equal(load_prices(data).close, close)


@pytest.mark.parametrize("ratio", [5, 1.25, 0.1])
def test_a_stated_split_is_adjusted_only_if_the_closes_show_it(ratio):
    stated = calm() * 0
    stated.iloc[DAY, :2] = ratio  # A's closes are adjusted already
    close = scaled(calm(), slice(DAY), ratio)
    data = source(close, **{"Stock Splits": stated})
    np.testing.assert_allclose(load_prices(data).close, calm())
    np.testing.assert_allclose(load_prices(data, splits="B=keep").close, close)


def test_a_date_in_the_future_is_refused():
    future = pd.Timestamp.today().normalize() + pd.Timedelta(days=30)
    close = pd.concat([calm(), calm().iloc[[-1], [1]].set_axis([future])])
    offers = ways_out(close, f"B on {future:%Y-%m-%d} is dated in the future", splits="keep")
    np.testing.assert_array_equal(load_prices(close, splits=offers["drop"]).close, calm())
    assert load_prices(close, splits=offers["keep"]).dates[-1] == future
    assert load_prices(calm().reindex(close.index)).dates[-1] == DATES[-1]  # an empty row is no price


def test_many_tickers_are_settled_at_once():
    close = synthetic_prices(assets=12, days=50)
    close.iloc[-1] *= 100
    offers = ways_out(close, "wild last close")
    assert offers["drop"] == "every=drop"
    np.testing.assert_array_equal(load_prices(close, splits=offers["drop"]).close, close.iloc[:-1])


def test_a_very_long_synthetic_market_stays_in_the_past():
    assert len(load_prices(synthetic_prices(assets=1, days=12_000)).dates) == 12_000


@with_and_without_adjusted
@pytest.mark.parametrize("first_zero", [DAY, N_DAYS - 1])
def test_a_last_close_of_0_is_a_total_loss(first_zero, adjusted):
    close = scaled(calm(), slice(first_zero, None), 0)
    prices = load_prices(source(close, adjusted, open=calm(), high=calm() * 1.01, low=close * 0.99))
    expected = scaled(close, slice(first_zero + 1, None), np.nan)
    np.testing.assert_array_equal(prices.close, expected)
    np.testing.assert_array_equal(prices.raw_close, expected)
    for table in (prices.open, prices.high, prices.low):
        assert table["B"].last_valid_index() == DATES[first_zero - 1]
    (note,) = prices.notes
    assert re.search(f"total loss.*B on {DATES[first_zero]:%Y-%m-%d}", note)


def test_a_lone_assets_total_loss_keeps_its_day():
    assert load_prices(scaled(calm(), slice(DAY, None), 0)[["B"]]).close["B"].iloc[DAY:].tolist() == [0]


@pytest.mark.parametrize("days", [0, DAY, slice(None)])
def test_any_other_close_of_0_is_refused(days):
    with pytest.raises(UserError, match=r"close of B on .* is 0"):
        load_prices(scaled(calm(), days, 0))


def test_a_sunday_to_thursday_stock_is_no_coin():
    with pytest.raises(UserError, match="1-for-4 reverse split"):
        load_prices(scaled(calm(SUNDAY_TO_THURSDAY), slice(DAY, None), 4))


def test_each_exchanges_own_weekend_is_emptied():
    columns = {"GULF": calm(SUNDAY_TO_THURSDAY)["A"], "US": calm()["B"], "COIN": calm(EVERY_DAY)["C"]}
    joined = pd.concat(columns, axis=1, sort=True).loc[: EVERY_DAY[-1]]
    np.testing.assert_array_equal(load_prices(joined.ffill(), tickers=list(columns)).close, joined)


def volumes(closes, volume, **fields):
    days = DATES[: len(closes)]
    return load_prices(pd.DataFrame({"close": closes, "volume": volume, **fields}, days)).volume["ASSET"].tolist()


def test_a_volume_of_0_is_missing_while_the_price_moves():
    nan = np.nan
    closes = [10, 10, 10.1, 10.2, 10.2, 10.3, 10.3, 10.3, 10.3, 10.4]
    given = [9, 0, 9, 0, 0, 0, 0, 0, 0, 9]
    expected = [9, 0, 9, nan, nan, nan, nan, 0, 0, 9]
    for n_days in range(1, len(closes) + 1):  # whatever comes later
        np.testing.assert_array_equal(volumes(closes[:n_days], given[:n_days]), expected[:n_days])
    # A flat bar is a halt, and so is a copy of a traded day's bar. A new range is trading.
    bars = {"high": [11, 11, 11.1, 11.2, 10.1], "low": [9, 9, 9, 9, 10.1]}
    np.testing.assert_array_equal(volumes([10, 10, 10, 10.1, 10.1], [9, 0, 0, 0, 0], **bars), [9, 0, nan, nan, 0])


def says_dividends(data):
    return sum("dividends" in note for note in load_prices(data).notes)


def test_closes_without_dividends_are_noted_once():
    quoted = calm().round(2)
    paid = calm() * 0
    paid.iloc[DAY] = 0.4
    for data in (quoted, quoted.astype("float32")):
        assert says_dividends(data) == 1
    adjusted = pd.concat({"close": quoted, "adj close": quoted * 0.9, "dividends": paid}, axis=1)
    one_pays_nothing = calm().assign(A=quoted["A"])
    coins = calm(EVERY_DAY).round(2)
    for data in (source(quoted), adjusted, one_pays_nothing, coins, quoted[:40]):
        assert says_dividends(data) == 0


def write(tmp_path, files):
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text, "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize(
    "files",
    [
        {"X": "Date,A,B\n2024-01-15,$1.5,¥150"},
        {"X": "Date,A,B\n2024-01-15,$1.5,HK$150"},
        {"X": "Date,Ticker,Close\n2024-01-15,A,1.5 USD\n2024-01-15,B,150 JPY"},
        {"X": "Date,Ticker,Close,Currency\n2024-01-15,A,1.5,usd\n2024-01-15,B,150,JPY"},
        {"X": "Date,Ticker,Close,CCY\n2024-01-15,A,$1.5,USD\n2024-01-15,B,$150,CAD"},
        {"X": "Date,A,B\n,$,¥\n2024-01-15,1.5,150"},
        {"X": "Date,A (USD),B (JPY)\n2024-01-15,1.5,150"},
        {"X": "Ticker,A,A,B,B\nDate,Close,Currency,Close,Currency\n2024-01-15,1.5,USD,150,JPY"},
        {"X": "Ticker,A,B\nDate,Close,Close\n,USD,JPY\n2024-01-15,1.5,150"},
        {"A": "Date,Close\n2024-01-15,$1.5", "B": "Date,Close (EUR)\n2024-01-15,150"},
    ],
)
def test_different_currencies_are_refused_by_name(files, tmp_path):
    with pytest.raises(UserError, match=r"different currencies.*: A.* in .*; B.* in .*tickers:") as refusal:
        load_prices(write(tmp_path, files))
    offered = shlex.split(str(refusal.value).rpartition("tickers:")[2])
    assert load_prices(tmp_path, tickers=offered).close.to_numpy().tolist() == [[1.5]]


def test_a_ticker_that_changes_its_currency_is_refused(tmp_path):
    write(tmp_path, {"A": "Date,Close\n2024-01-15,$1.5\n2024-01-16,€1.4"})
    with pytest.raises(UserError, match=r"A in \$ and €"):
        load_prices(tmp_path)
    assert load_prices(tmp_path, start="2024-01-16").close["A"].tolist() == [1.4]


@pytest.mark.parametrize(
    "text",
    [
        "Date,A,B\n2024-01-15,$1.5,USD 2",
        "Date,A,B\n2024-01-15,¥1.5,2元",
        "Date,A,B\n2024-01-15,€1.5,2",
        "Date,EUR,JPY\n2024-01-15,1.5,2",
        "Date,Ticker,Close,Currency\n2024-01-15,A,1.5,Bitcoin\n2024-01-15,B,2,ETH",
        "Date,A,B\n2024-01-15,£1.5,200p",
        "Date,Ticker,Close,Currency\n2024-01-15,A,150,GBX\n2024-01-15,B,2,GBP",
        "Date,Ticker,Close,Currency\n2024-01-15,A,1.5,GBp\n2024-01-15,B,2,GBp",
    ],
)
def test_one_currency_loads_in_one_unit(text, tmp_path):
    assert load_prices(write(tmp_path, {"X": text})).raw_close.to_numpy().tolist() == [[1.5, 2]]


@needs_shared
def test_the_shared_cases():
    def case(name):
        return next((SHARED / "cases").glob(f"{name}_*"))

    codes = load_prices(case("p01"))
    assert codes.tickers == ["000901", "600901"]
    assert codes.close["000901"].iloc[-1] == 50.04
    assert read_holdings(case("h13"), codes.tickers)[:2] == ({"000901": 200, "600901": 100}, 2500.5)
    assert load_prices(case("p02")).close.iloc[-1].to_dict() == {"002901": 50.04}
    spike = load_prices(case("p04"))
    assert len(spike.dates) == 39
    assert pd.Timestamp("2023-04-05") not in spike.dates
    assert "2023-04-05" in spike.notes[0]
    assert load_prices(case("p06")).close.iloc[[0, -1], 0].tolist() == pytest.approx([50.14, 50.04])
    volume = load_prices(case("p13")).volume
    assert len(volume) == 40
    assert not (volume == 0).any(axis=None)


@needs_shared
@pytest.mark.parametrize("market", ["brazil", "china", "coins", "india", "sp500_as_it_was", "us"])
def test_the_arenas_wildest_markets_load_unchanged(market):
    rows = pd.read_parquet(SHARED / "arena" / f"{market}.parquet")
    close = load_prices(rows.assign(adj_close=rows["close"])).close
    expected = rows.pivot(index="date", columns="ticker", values="close")
    np.testing.assert_array_equal(close, expected[close.columns])
