"""Market-wide series, and features from tables of their own."""

import numpy as np
import pandas as pd
import pytest

from sb3_semioffline import (
    UserError,
    audit_run,
    backtest_runs,
    load_prices,
    make_vec_env,
    orders_for,
    resume,
    synthetic_prices,
    train,
)

CLOSE = synthetic_prices("none", assets=3, days=400).round(4)
DAYS = CLOSE.index
VIX = pd.Series(15 + np.sin(np.arange(400)), DAYS, name="VIX").round(3)
QUARTERS = pd.to_datetime(["2000-03-31", "2000-06-30", "2000-09-30", "2000-12-31"])  # the last two at weekends
FIGURES = pd.DataFrame(
    {"date": QUARTERS.repeat(2), "ticker": ["A000", "a002"] * 4, "eps": np.arange(8.0) - 2, "name": "x"}
)


def market(**settings):
    return make_vec_env("Portfolio-v0", **settings).env.market


def test_a_known_series_is_not_traded_and_can_be_an_input():
    wide = CLOSE.assign(VIX=VIX)
    assert market(data=wide).names[-2] == "sma_60" and "features:VIX" in load_prices(wide).notes[0]
    assert load_prices(wide, tickers=["A000", "VIX"]).tickers == ["A000", "VIX"]
    for data in (wide, wide.stack().rename_axis(["date", "ticker"]).rename("close").reset_index()):
        built = market(data=data, features=["VIX"])
        assert built.tickers == list(CLOSE) and built.prices.extras["VIX"].eq(VIX, axis=0).all(axis=None)


def test_any_column_can_be_a_series_even_a_negative_one_on_other_days():
    spread = pd.Series([-0.5, 0.0, 0.25], pd.to_datetime(["2000-01-01", "2000-03-04", "2000-06-01"]), name="spread")
    prices = market(data=pd.concat([CLOSE, spread], axis=1, sort=True), features="spread").prices
    assert list(prices.dates) == list(DAYS)
    assert list(prices.extras["spread"].loc[["2000-01-03", "2000-03-03", "2000-03-06", "2000-12-01"], "A001"]) == [
        -0.5,
        -0.5,
        0,
        0.25,
    ]


def test_a_crisis_differs_from_a_bad_day():
    def seen(level, **settings):
        return market(
            data=CLOSE.assign(VIX=VIX.where(DAYS[300] != DAYS, level)), features="VIX", **settings
        ).indicators[300, 0, -2]

    assert 2.5 < seen(20) < seen(30) < seen(95) < 5
    assert seen(30, clip_features=True) == seen(95, clip_features=True) == 5


@pytest.mark.parametrize(
    "write",
    [
        lambda path: VIX.to_csv(path),
        lambda path: VIX.rename_axis("observation_date").astype(object).where(DAYS[0] != DAYS, ".").to_csv(path),
        lambda path: pd.DataFrame({"OPEN": VIX + 1, "HIGH": VIX + 2, "LOW": VIX - 1, "CLOSE": VIX}).to_csv(
            path, date_format="%m/%d/%Y"
        ),
        lambda path: VIX[::-1].to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", float_format="%.4f"),
        lambda path: VIX.to_csv(path, header=False),
    ],
)
def test_a_series_in_a_file_of_its_own(write, tmp_path):
    write(path := tmp_path / "VIX.csv")
    extras = market(data=CLOSE, signals=path).prices.extras
    assert list(extras) == ["VIX"]
    np.testing.assert_allclose(extras["VIX"]["A002"][1:], VIX[1:])


def test_figures_are_known_from_their_date_plus_the_lag_and_carried():
    def first_seen(**settings):
        eps = load_prices(CLOSE, signals=FIGURES, **settings).extras["eps"]
        assert eps["A001"].isna().all()
        return eps["A002"].dropna().drop_duplicates(), eps["A002"].count()

    seen, count = first_seen(lag=0)
    assert list(seen) == [-1, 1, 3, 5] and count == (QUARTERS[0] <= DAYS).sum()
    assert list(seen.index.strftime("%m-%d")) == ["03-31", "06-30", "10-02", "01-01"]
    assert list(first_seen(lag="45D")[0].index.strftime("%m-%d")) == ["05-15", "08-14", "11-14", "02-14"]
    assert first_seen(lag=0, carry=False)[1] == 4


@pytest.mark.parametrize("period", ["MS", "ME", "QS", "QE", "YE"])
def test_figures_dated_by_their_period_are_refused_without_a_lag(period):
    figures = pd.Series([1.0, 2.0, 3.0], pd.date_range("2000-02-01", periods=3, freq=period), name="prices_index")
    with pytest.raises(UserError, match=r"before it was published.*--lag 45D"):
        load_prices(CLOSE, signals=figures)
    assert load_prices(CLOSE, signals=figures.shift(12, freq="D")).signals == ("prices_index",)


def test_a_run_keeps_its_tables_lag_however_a_newer_copy_is_dated(tmp_path):
    monthly = VIX.resample("ME").last()
    env_kwargs = {"data": CLOSE[:350], "signals": pd.concat([VIX[:1], monthly])}
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=1000, env_kwargs=env_kwargs, folder=tmp_path)
    result = backtest_runs(run, data=CLOSE, signals=monthly, baselines="none")
    assert result.agent.simulator.market.prices.extras["VIX"].loc["2001-05-31", "A000"] == VIX["2001-05-31"]


def test_a_publication_date_wins_over_the_periods():
    published = FIGURES.rename(columns={"date": "datadate"}).assign(rdq=FIGURES["date"] + pd.Timedelta("20D"), permno=7)
    extras = load_prices(CLOSE, signals=published).extras
    assert list(extras) == ["eps"] and extras["eps"]["A000"].first_valid_index() == pd.Timestamp("2000-04-20")


def test_a_figure_with_a_time_waits_for_the_next_daily_close():
    news = pd.Series([1.0, 2.0], pd.to_datetime(["2000-03-01 18:00", "2000-04-04 08:00"]), name="news")
    assert load_prices(CLOSE, signals=news).extras["news"]["A000"].first_valid_index() == pd.Timestamp("2000-03-02")


def test_on_hourly_bars_a_row_is_known_only_when_its_own_bar_ends():
    hours = pd.date_range("2020-01-01", periods=400, freq="h")
    daily = pd.Series(np.arange(10.0), pd.date_range("2020-01-01", periods=10), name="daily")
    hourly = pd.Series(np.arange(400.0), hours, name="hourly")
    slower = hourly[::4].rename("slower")
    extras = load_prices(CLOSE.set_axis(hours), signals=[daily, hourly, slower]).extras
    assert extras["daily"]["A000"].first_valid_index() == hours[23]  # that bar ends with the day
    assert extras["hourly"]["A000"].eq(hourly).all() and list(extras["slower"]["A000"][6:8]) == [0, 4]


def test_a_sparse_column_of_the_price_file_is_carried():
    table = CLOSE.stack().rename_axis(["date", "ticker"]).rename("close").reset_index()
    table = table.merge(FIGURES.assign(ticker=FIGURES["ticker"].str.upper()), how="outer")
    assert market(data=table, features="eps").prices.extras["eps"]["A000"].iloc[[100, -1]].tolist() == [-2, 4]


def test_a_table_with_a_column_for_each_ticker_is_one_feature():
    scores = CLOSE.rank(axis=1)[["A002", "A000"]]
    extras = load_prices(CLOSE, signals={"data": scores, "name": "score"}).extras
    assert list(extras) == ["score"] and extras["score"]["A002"].eq(scores["A002"]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lag": "5D"}, "lag is the delay of the tables in signals"),
        ({"signals": FIGURES, "lag": "-3D"}, "length of time"),
        ({"signals": FIGURES.assign(ticker="ZZZ")}, "none of the tickers"),
        ({"signals": pd.concat([FIGURES, FIGURES.assign(eps=9)])}, "more than one eps"),
        ({"signals": FIGURES.assign(date=FIGURES["date"] + pd.DateOffset(years=9))}, "has no eps that is known"),
        ({"signals": FIGURES.astype({"eps": object}).replace({3.0: "three"})}, "'three', not a number"),
        ({"signals": [VIX, VIX]}, "both have a feature 'VIX'"),
        ({"signals": {"data": VIX, "delay": 3}}, "unknown setting of a signal"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(UserError, match=message):
        load_prices(CLOSE, **settings)


def test_files_of_features_work_from_the_command_line(cli, tmp_path):
    prices, figures, newer, held = (tmp_path / f"{name}.csv" for name in ("prices", "figures", "newer", "held"))
    scores = CLOSE.pct_change().rolling(5).sum().stack().rename_axis(["date", "ticker"]).rename("score").reset_index()
    CLOSE[:350].to_csv(prices)
    scores[scores["date"] < DAYS[350]].to_csv(figures, index=False)
    words = ["train", "--algo", "hindsight", "--env", "Portfolio-v0", "-n", 1000, "-f", tmp_path, "--seed", 0]
    words += ["--data", prices, "--signals", figures, "--lag", "2D", "-params", "validation.evidence:null"]
    assert cli(*words)[0] == 0
    run = tmp_path / "hindsight" / "Portfolio-v0_1"
    assert all(check.passed for check in audit_run(run)) and resume(run, 2500).config.env_kwargs["features"] == [
        "score"
    ]

    # Both files grow, and `orders` reads both again, with the run's lag.
    CLOSE.to_csv(prices)
    scores.assign(other=1).to_csv(figures, index=False)
    held.write_text("ticker,shares\nA000,0\n")
    assert cli("orders", run, "--holdings", held, "--cash", 1000, "--out", tmp_path / "orders.csv")[0] == 0
    targets = pd.read_csv(tmp_path / "orders.csv")["target_weight"]
    expected = backtest_runs(run, data=prices, start=DAYS[-2], baselines="none").agent.simulator.market.prices
    assert expected.extras["score"].loc["2001-07-13", "A000"] == pytest.approx(scores["score"].iloc[-9])

    scores.assign(score=-scores["score"]).to_csv(newer, index=False)
    assert not np.allclose(orders_for(run, held, cash=1000, signals=newer).table["target_weight"], targets, atol=1e-6)
    figures.rename(newer)
    np.testing.assert_allclose(orders_for(run, held, cash=1000, signals=newer).table["target_weight"], targets)
    assert cli("orders", run, "--holdings", held, "--cash", 1000, "--out", newer, "--signals", newer)[0] == 1


def test_a_series_that_foretells_the_market_is_used_for_timing(tmp_path):
    rng = np.random.default_rng(0)
    stress = pd.Series(rng.normal(size=1500)).ewm(span=10).mean() * 10**0.5
    moves = -0.003 * stress.shift(2).fillna(0).to_numpy()[:, None] + 0.01 * rng.normal(size=(1500, 1))
    days = pd.bdate_range("2005-01-03", periods=1500)
    close = pd.DataFrame(100 * (1 + moves + 0.005 * rng.normal(size=(1500, 3))).cumprod(0), days, list("ABC"))
    env_kwargs = {"data": close, "signals": (20 + 4 * stress).set_axis(days).rename("stress")}
    run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=12_000, env_kwargs=env_kwargs, folder=tmp_path)
    result = backtest_runs(run, baselines="none")
    assert result.metrics["agent"]["sharpe"] > result.metrics["benchmark"]["sharpe"] + 1
    with pytest.raises(UserError, match="pass signals again"):
        backtest_runs(run, data=close)


def test_a_column_of_half_readable_numbers_is_refused_and_not_dropped(tmp_path):
    rows = "".join(
        f"{DAYS[day]:%Y-%m-%d},{CLOSE.columns[0]},{score},5\n" for day, score in enumerate(["1", "2-", "3-"])
    )
    (path := tmp_path / "scores.csv").write_text(f"date,ticker,score,sales\n{rows}")
    with pytest.raises(UserError, match="'2-', not a number"):
        load_prices(CLOSE, signals=path)


@pytest.mark.parametrize("header", ["date,ticker,announced_on,a", "period,ticker,date,a"])
def test_of_two_columns_of_dates_the_later_says_when_a_figure_is_known(header, tmp_path):
    ticker = CLOSE.columns[0]
    rows = [f"{DAYS[day]:%Y-%m-%d},{ticker},{DAYS[day + 30]:%Y-%m-%d},{day}" for day in (10, 100)]
    (path := tmp_path / "figures.csv").write_text("\n".join([header, *rows]))
    prices = load_prices(CLOSE, signals=path)
    assert prices.extras["a"][ticker].first_valid_index() == DAYS[40]
    assert any(f"known on their {header.split(',')[2]}" in note for note in prices.notes)


def test_signals_that_could_be_misread_are_refused():
    with pytest.raises(UserError, match="minutes or months"):
        load_prices(CLOSE, signals=CLOSE, lag="3m")
    with pytest.raises(UserError, match="spell them as the prices do"):
        load_prices(CLOSE, signals=CLOSE.add_suffix(".OQ"))
