"""Bars from a minute to a month: reading their stamps, resampling, and every command on them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import Fixed

from sb3_semioffline import (
    UserError,
    audit_run,
    backtest,
    backtest_runs,
    load_prices,
    make_vec_env,
    orders_for,
    synthetic_prices,
    train,
)
from sb3_semioffline.market.calendar import Calendar

AGGREGATES = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


def sessions(days, first="2023-03-01", bars_a_day=7):
    """Hourly stamps from 9:30 on, with a half day. The clocks change on 12 March."""
    hours = pd.timedelta_range("9:30:00", periods=bars_a_day, freq="h")
    stamps = pd.DatetimeIndex(
        [day + hour for day in pd.bdate_range(first, periods=days) for hour in hours], name="date"
    )
    return stamps.delete(range(2 * bars_a_day + 3, 3 * bars_a_day))


def long_bars(stamps, assets=3, strength=0.3):
    close = synthetic_prices(assets=assets, days=len(stamps), strength=strength).set_axis(stamps).round(4)
    table = close.stack().rename_axis(["date", "ticker"]).rename("close").reset_index()
    rng = np.random.default_rng(0)
    table["open"] = (table["close"] * np.exp(rng.normal(0, 0.002, len(table)))).round(4)
    ends = table[["open", "close"]]
    return table.assign(
        high=ends.max(axis=1) + 0.01, low=ends.min(axis=1) - 0.01, volume=rng.integers(1, 99, len(table))
    )


def in_new_york(stamps):
    return stamps.dt.tz_localize("America/New_York")


def serial(stamps):
    return ((stamps - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(5)


SPELLINGS = {
    "iso": lambda stamps: {"date": stamps},
    "without seconds": lambda stamps: {"date": stamps.dt.strftime("%Y-%m-%dT%H:%M")},
    "with offsets": lambda stamps: {"date": in_new_york(stamps)},
    "us spreadsheet": lambda stamps: {"date": stamps.dt.strftime("%m/%d/%Y %I:%M %p")},
    "german spreadsheet": lambda stamps: {"Datum": stamps.dt.strftime("%d.%m.%Y %H:%M")},
    "serial numbers": lambda stamps: {"date": serial(stamps)},
    "compact": lambda stamps: {"date": stamps.dt.strftime("%Y%m%d%H%M")},
    "compact with a space": lambda stamps: {"date": stamps.dt.strftime("%Y%m%d %H%M%S")},
    "two columns": lambda stamps: {"Date": stamps.dt.strftime("%Y.%m.%d"), "Time": stamps.dt.strftime("%H:%M")},
    "two columns of digits": lambda stamps: {
        "<DATE>": stamps.dt.strftime("%Y%m%d"),
        "<TIME>": stamps.dt.strftime("%H%M%S").astype(int),
    },
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_stamps_as_people_write_them(spelling, suffix, tmp_path):
    table = long_bars(sessions(15))
    written = pd.concat([pd.DataFrame(SPELLINGS[spelling](table["date"])), table.drop(columns="date")], axis=1)
    if suffix == ".xlsx" and spelling == "with offsets":
        written["date"] = written["date"].astype(str)
    path = tmp_path / f"bars{suffix}"
    {".csv": written.to_csv, ".parquet": written.to_parquet, ".xlsx": written.to_excel}[suffix](path, index=False)
    prices = load_prices(path)
    assert list(prices.dates) == list(sessions(15)) and not prices.extras
    np.testing.assert_allclose(prices.close, table.pivot(index="date", columns="ticker", values="close"))


def test_unix_times_are_utc_until_a_zone_is_named():
    table = long_bars(sessions(15))
    unix = table.assign(date=in_new_york(table["date"]).dt.as_unit("ms").astype("int64"))
    assert list(load_prices(unix).dates[[0, -1]].hour) == [14, 19]  # summer time has begun in between
    assert list(load_prices(unix, timezone="America/New_York").dates) == list(sessions(15))


def test_clocks_that_differ_or_repeat_an_hour_become_utc(tmp_path):
    utc = pd.date_range("2023-10-27", periods=96, freq="h", tz="UTC", name="date")  # Europe's clocks go back
    close = synthetic_prices(assets=2, days=96)
    close.iloc[:, :1].set_axis(utc.tz_convert("Europe/Berlin")).to_csv(tmp_path / "berlin.csv")
    assert list(load_prices(tmp_path).dates) == list(utc.tz_convert(None))
    close.iloc[:, 1:].set_axis(utc.tz_convert("Asia/Tokyo")).to_csv(tmp_path / "tokyo.csv")
    both = load_prices(tmp_path)
    np.testing.assert_allclose(both.close, close)
    assert "Times are in UTC" in both.notes[0]

    by_day = close.set_axis(utc.tz_convert("Europe/Berlin")).resample("1D").last()
    np.testing.assert_allclose(load_prices(tmp_path, bars="1D", timezone="Europe/Berlin").close, by_day)
    close.iloc[:, :1].add_prefix("N").set_axis(utc.tz_convert(None)).to_csv(tmp_path / "naive.csv")
    with pytest.raises(UserError, match=r"others without.*--timezone"):
        load_prices(tmp_path)
    assert load_prices(tmp_path, timezone="UTC").close.notna().all(axis=None)


def test_daily_rows_with_times_stay_days():
    table = long_bars(pd.bdate_range("2023-01-02", periods=30))
    closing_times = pd.to_timedelta(table["ticker"].map({"A000": "16h", "A001": "16.5h", "A002": "17.5h"}))
    assert load_prices(table.assign(date=table["date"] + closing_times)).dates.is_normalized


@pytest.mark.parametrize("length", ["2h", "1D"])
def test_resampling_gives_the_run_that_pandas_resampling_does(length, tmp_path):
    table = long_bars(sessions(170))
    by_pandas = table.set_index("date").groupby("ticker").resample(length).agg(AGGREGATES).dropna().reset_index()
    settings = {"seed": 0, "n_timesteps": 1000, "folder": tmp_path, "hyperparams": {"validation.evidence": None}}
    ours = train("hindsight", "Portfolio-v0", env_kwargs={"data": table, "bars": length}, **settings)
    theirs = train("hindsight", "Portfolio-v0", env_kwargs={"data": by_pandas}, **settings)
    assert ours.data["sha256"] == theirs.data["sha256"] and ours.result == theirs.result
    # Newer hourly prices are resampled as the run's were, and a daily run refuses them as they are.
    pd.testing.assert_frame_equal(
        *(backtest_runs(run, data=data, baselines="none").targets for run, data in ((ours, table), (theirs, by_pandas)))
    )
    with pytest.raises(UserError, match=f"--bars {length}"):
        backtest_runs(theirs, data=table)


def test_weeks_and_months_bear_their_last_day_and_span_a_split():
    table = long_bars(pd.bdate_range("2020-01-01", "2021-12-31"), assets=1)
    before = np.where(table["date"] < "2020-06-17", 2, 1)
    quoted = table.assign(adj_close=table["close"], **{name: table[name] * before for name in list(AGGREGATES)[:4]})
    for length, rule in (("1W", "W-FRI"), ("1M", "BME")):
        expected = table.set_index("date").resample(rule).agg(AGGREGATES)
        prices = load_prices(quoted, bars=length)
        assert list(prices.dates) == list(expected.index)
        for field in AGGREGATES:
            np.testing.assert_allclose(getattr(prices, field)["A000"], expected[field])


def test_a_bar_that_is_still_running_is_left_out():
    stamps = pd.date_range(end=pd.Timestamp.now("UTC").floor("min") - pd.Timedelta("1min"), periods=50, freq="h")
    prices = load_prices(synthetic_prices(assets=2, days=50).set_axis(stamps))
    assert len(prices.dates) == 49 and "has not ended yet" in prices.notes[0]


def test_stamps_at_the_bars_ends_are_moved():
    table = long_bars(sessions(5))
    assert list(load_prices(table.assign(date=table["date"] + pd.Timedelta("1h")), stamps="end").dates) == list(
        sessions(5)
    )


@pytest.mark.parametrize(
    ("stamps", "options", "message"),
    [
        (pd.date_range("2010-01-01", periods=30, freq="QS"), {}, "at most a month"),
        (pd.date_range("2020-01-01", periods=300, freq="10s"), {}, "--bars 1min"),
        (pd.bdate_range("2020-01-01", periods=30), {"bars": "1h"}, "cannot be split"),
        (sessions(9), {"bars": "7min"}, "divide a day"),
        (sessions(9), {"bars": "often"}, "length of time"),
        (sessions(9), {"timezone": "EST5"}, "America/New_York"),
    ],
)
def test_refusals(stamps, options, message):
    with pytest.raises(UserError, match=message):
        load_prices(synthetic_prices(assets=2, days=len(stamps)).set_axis(stamps), **options)


def test_assets_whose_bars_never_meet_are_refused():
    table = long_bars(sessions(30))
    table.loc[table["ticker"] == "A001", "date"] += pd.Timedelta("30min")
    with pytest.raises(UserError, match=r"other times.*--bars 1D"):
        load_prices(table)
    assert len(load_prices(table, bars="1D").dates) == 30


CALENDARS = {
    "minutes": (pd.date_range("2023-01-06", periods=4000, freq="min"), 525_600),
    "hours": (sessions(120), 252 * 7),
    "weeks": (pd.date_range("2005-01-03", periods=500, freq="W-MON"), 52.2),
    "months": (pd.date_range("1995-01-01", periods=300, freq="MS"), 12),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_every_command_works_on_other_bars(name, cli, tmp_path):
    stamps, a_year = CALENDARS[name]
    assert Calendar.of(stamps).usual_bars_a_year == pytest.approx(a_year, rel=0.01)
    long_bars(stamps).to_csv(path := tmp_path / "bars.csv", index=False)
    assert "Bars: " in cli("data", path)[1]
    code, out, _ = cli(
        *(
            "train",
            "--algo",
            "hindsight",
            "--env",
            "Portfolio-v0",
            "--data",
            path,
            "-n",
            1500,
            "-f",
            tmp_path,
            "--seed",
            0,
        ),
        *("-params", "validation.evidence:null", "validation.n_evaluations:1", "--env-kwargs", "cash_rate:0.03"),
    )
    assert code == 0 and "only on daily bars" in out
    run = tmp_path / "hindsight" / "Portfolio-v0_1"
    assert cli("backtest", run)[0] == 0 and all(check.passed for check in audit_run(run))

    wealth = pd.read_csv(run / "backtest" / "equity.csv", index_col="date", parse_dates=True)["agent"]
    assert list(wealth.index) == list(stamps[-len(wealth) :]) and len(wealth) == round(len(stamps) / 5)
    summary = json.loads((run / "backtest" / "metrics.json").read_text())
    if name != "minutes":  # its test is under a day, so the year is counted over more bars
        years = (wealth.index[-1] - wealth.index[0]) / pd.Timedelta(days=365.25)
        growth = (wealth.iloc[-1] / wealth.iloc[0]) ** (1 / years)
        assert summary["agent"]["annual_return"] == pytest.approx(growth - 1, rel=0.05 if name == "hours" else 1e-9)

    # The orders are the backtest's, and a bar counts only once it has ended.
    track = backtest_runs(run, baselines="none").agent
    held = dict(zip(track.simulator.market.tickers, track.account.shares[20], strict=True))
    began, following = track.dates[20:22]
    ended = {"minutes": following, "hours": began + pd.Timedelta("1h")}.get(
        name, (following - pd.Timedelta("1D")).date()
    )
    orders = orders_for(run, held, cash=track.account.cash[20], as_of=ended)
    assert orders.date == began
    np.testing.assert_allclose(orders.table["shares"], track.orders[20], atol=1e-6)
    assert orders_for(run, held, cash=0, as_of=began).date == track.dates[19]


def test_a_night_or_a_weekend_neither_freezes_nor_delists():
    stamps = pd.date_range("2023-01-02", "2023-03-05 23:00", freq="h")  # it ends on a Sunday
    close = synthetic_prices("none", assets=2, days=len(stamps)).set_axis(stamps)
    close.loc[(stamps.day_of_week > 4) | (stamps.hour < 14) | (stamps.hour > 20), "A001"] = np.nan
    env = make_vec_env("Portfolio-v0", data=close, span="test")
    assert env.env.market.active[20:].all() and env.env.market.delisted is None
    assert backtest(Fixed(env), env, baselines="none").weights["A001"].iloc[-1] > 0.3


def test_schedules_members_and_rates_go_by_the_clock():
    stamps = sessions(60)
    last_day = stamps[-20].normalize()
    members = pd.DataFrame({"ticker": ["A000", "A001"], "start": "2020-01-01", "end": [last_day, None]})
    rates = pd.Series([0.01, 0.05], [stamps[0].normalize() - pd.Timedelta("1D"), last_day])
    settings = {"rebalance": "daily", "members": members, "cash_rate": rates, "span": "test"}
    env = make_vec_env("Portfolio-v0", data=long_bars(stamps), **settings)
    prices = env.env.market.prices
    assert prices.members["A000"].eq(stamps.normalize() <= last_day).all()
    assert prices.cash_rate.eq(np.where(stamps.normalize() <= last_day, 0.01, 0.05)).all()
    assert set(backtest(Fixed(env), env, baselines="none").trades["date"].dt.hour[2:]) == {10}


@pytest.mark.parametrize(("algo", "steps"), [("hindsight", 10_000), ("scmdp_sac", 2400)])
def test_an_edge_is_found_on_hourly_bars_as_on_daily_ones(algo, steps, tmp_path):
    daily = synthetic_prices(assets=12, days=1501, strength=0.2)
    hourly = (daily ** (7**-0.5)).set_axis(sessions(215, "2020-01-06"))
    ratios = []
    for data, commission in ((daily, 0.001), (hourly, 0.001 / 7**0.5)):
        settings = {
            "env_kwargs": {"data": data, "commission": commission},
            "hyperparams": {"validation.n_evaluations": 2},
        }
        result = backtest_runs(
            train(algo, "Portfolio-v0", seed=0, n_timesteps=steps, folder=tmp_path, **settings), baselines="none"
        )
        excess = result.agent.returns - result.tracks["benchmark"].returns
        ratios.append(excess.mean() / excess.std())
    assert ratios[0] > 0.15 and ratios[1] > 0.85 * ratios[0]
