"""Adjustments that a file holds, tables of returns, and other layouts of vendors."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_semioffline import UserError, load_prices, orders_for, synthetic_prices, train
from sb3_semioffline.data.readers.holdings import read_holdings

CASES = Path(__file__).parents[2] / "shared" / "cases"
TRUE = synthetic_prices("none", assets=1, days=300)["A000"]
DAYS = TRUE.index
# What a holder gains beyond the close: two dividends, and a bonus issue of 3 for 10.
DIVIDENDS = pd.Series(1.0, DAYS).mask(DAYS.isin(DAYS[[60, 250]]), 1.03)
BONUS = pd.Series(1.0, DAYS).mask(DAYS[150] == DAYS, 1.3)
FACTOR = (DIVIDENDS * BONUS).cumprod()
QUOTED = (TRUE / FACTOR).round(2)
ADJUSTED = QUOTED * FACTOR / FACTOR.iloc[-1]
TOTAL_RETURN = ADJUSTED.pct_change()

COLUMNS = {
    "compustat": {"ajexdi": 1.3 / BONUS.cumprod(), "trfd": DIVIDENDS.cumprod()},
    "a factor that multiplies": {"adj_factor": 7 * FACTOR},
    "a plain factor that multiplies": {"factor": FACTOR},
    "a plain factor that divides": {"factor": 1 / FACTOR},
    "previous close": {"pre_close": QUOTED.shift() / DIVIDENDS / BONUS},
    "total return": {"RET": TOTAL_RETURN.round(6), "CFACPR": 1.3 / BONUS.cumprod()},
    "percent change": {"pct_chg": (100 * TOTAL_RETURN).round(4)},
    "dividends and splits": {"Dividends": QUOTED * (DIVIDENDS - 1), "Stock Splits": BONUS.where(BONUS > 1, 0)},
}
SAVED = {
    "plainly": lambda table, path: table.to_csv(path, index=False),
    "in German": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "newest first": lambda table, path: table[::-1].to_csv(path, index=False, encoding="utf-16", sep="\t"),
}


def table(close=QUOTED, **columns):
    return pd.DataFrame({"close": close, **columns}).reset_index()


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", COLUMNS)
def test_closes_are_adjusted_by_what_the_file_holds(kind, saved, tmp_path):
    SAVED[saved](table(**COLUMNS[kind], open=QUOTED * 1.001), tmp_path / "X.csv")
    prices = load_prices(tmp_path / "X.csv")
    np.testing.assert_allclose(prices.close["X"], ADJUSTED, rtol=1e-5)
    np.testing.assert_allclose(prices.open["X"], ADJUSTED * 1.001, rtol=1e-5)
    np.testing.assert_allclose(prices.raw_close["X"], QUOTED)


@pytest.mark.parametrize("kind", ["a factor that multiplies", "a plain factor that divides", "dividends and splits"])
def test_closes_that_are_adjusted_already_are_not_adjusted_again(kind):
    np.testing.assert_allclose(load_prices(table(ADJUSTED, **COLUMNS[kind])).close["ASSET"], ADJUSTED)


@pytest.mark.parametrize(
    "columns",
    [
        {"return": TOTAL_RETURN.shift(-1)},  # a label for a forecast
        {"return": TOTAL_RETURN.rolling(5).sum()},
        {"factor": pd.Series(np.random.default_rng(0).uniform(0.5, 2, 300), DAYS)},
        {"factor": pd.Series(np.arange(300) // 21 % 5 + 1, DAYS)},  # a quintile
        {"dividend": pd.Series(0.03, DAYS)},  # a yield
    ],
)
def test_a_column_that_only_has_such_a_name_changes_nothing(columns):
    close = TRUE.round(2)
    prices = load_prices(table(close, **columns))
    assert prices.close["ASSET"].eq(close).all() and prices.raw_close["ASSET"].eq(close).all()


def test_the_move_of_a_missing_row_is_not_lost():
    close = TRUE.round(2)
    gapped = table(close, prev_close=close.shift()).drop(range(10, 300, 20))
    np.testing.assert_allclose(load_prices(gapped).close["ASSET"], gapped["close"])


def test_an_id_follows_a_renamed_asset_across_files(tmp_path):
    rows = table(PERMNO=1, TICKER=np.where(DAYS[100] > DAYS, "OLD", "NEW"), close=TRUE)
    rows[:150].assign(TICKER="OLD").to_csv(tmp_path / "first.csv", index=False)
    rows[150:].to_csv(tmp_path / "second.csv", index=False)
    assert load_prices(tmp_path).close.count().to_dict() == {"NEW": 300}
    assert load_prices(tmp_path, columns="ticker=TICKER").tickers == ["NEW", "OLD"]


@pytest.mark.parametrize(
    ("names", "ticker"),
    [
        (("Bid", "Ask"), "ASSET"),
        (("bid_close", "ask_close"), "ASSET"),
        (("BidClose", "AskClose"), "ASSET"),
        (("EURUSD.Bid", "EURUSD.Ask"), "EURUSD"),
    ],
)
def test_bid_and_ask_are_one_asset(names, ticker):
    prices = load_prices(pd.DataFrame(dict(zip(names, (TRUE - 0.01, TRUE + 0.01), strict=True))))
    assert prices.tickers == [ticker]
    np.testing.assert_allclose(prices.close[ticker], TRUE)


def test_tickers_that_are_called_bid_and_ask_stay():
    assert load_prices(synthetic_prices(assets=3, days=50).set_axis(["ASK", "BID", "IBM"], axis=1)).tickers == [
        "ASK",
        "BID",
        "IBM",
    ]


CLOSES = synthetic_prices("none", assets=2, days=120)
RETURNS = CLOSES.pct_change().iloc[1:]
HINTED = {
    "fractions": lambda path: RETURNS.to_csv(path),
    "percent": lambda path: (100 * RETURNS).to_csv(path),
    "percent signs": lambda path: RETURNS.map("{:.6%}".format).to_csv(path),
    "long returns": lambda path: RETURNS.stack().rename_axis(["date", "permno"]).rename("RET").to_csv(path),
    "months": lambda path: (
        (100 * RETURNS).set_axis(pd.period_range("1990-01", periods=119, freq="M").strftime("%Y%m")).to_csv(path)
    ),
    "short dates": lambda path: CLOSES[1:].to_csv(path, date_format="%y%m%d"),
    "no header": lambda path: (
        table(CLOSES["A000"])[1:]
        .assign(
            low=lambda t: t.close - 3,
            high=lambda t: t.close + 3,
            close=lambda t: t.close + 1,
            last=CLOSES["A000"][1:].to_numpy(),
            volume=np.arange(119) % 7 + 1,
        )
        .to_csv(path, header=False, index=False)
    ),
    "kinds of rows": lambda path: pd.concat(
        [table(CLOSES["A000"][1:], series="EQ"), table(CLOSES["A001"][50:], series="N4")]
    ).to_csv(path, index=False),
}


@pytest.mark.parametrize("kind", HINTED)
def test_each_hint_works_when_it_is_pasted(kind, cli, tmp_path):
    HINTED[kind](path := tmp_path / "A000.csv")
    words = ["data", path, "--out", tmp_path / "clean.csv"]
    code, _, error = cli(*words)
    assert code == 1
    while code:
        hint = shlex.split(re.findall(r"(--[\w-]+ [^(]+) \(or --env-kwargs", error)[-1])
        assert hint[0] not in words
        code, _, error = cli(*(words := words + hint))
    close = pd.read_csv(tmp_path / "clean.csv").query("ticker == 'A000'")["close"].to_numpy()
    np.testing.assert_allclose(close[1:] / close[:-1] - 1, RETURNS["A000"][1:], atol=1e-7)


@pytest.mark.parametrize(
    ("data", "returns", "message"),
    [
        (1 + RETURNS, None, "growth factors"),
        (CLOSES, "simple", "no negative number"),
        (100 * RETURNS, "simple", "--returns percent"),
        (RETURNS, "log", "unknown returns"),
    ],
)
def test_the_wrong_kind_of_numbers_is_refused(data, returns, message):
    with pytest.raises(UserError, match=message):
        load_prices(data, returns=returns)


def test_returns_train_but_give_no_orders(tmp_path):
    (100 * synthetic_prices(assets=2, days=300).pct_change()).to_csv(path := tmp_path / "returns.csv")
    run = train(
        "hindsight", "Portfolio-v0", n_timesteps=1, env_kwargs={"data": path, "returns": "percent"}, folder=tmp_path
    )
    with pytest.raises(UserError, match="orders are counted at prices"):
        orders_for(run, {"cash": 100})
    assert len(orders_for(run, {"cash": 100}, data=synthetic_prices(assets=2, days=300)).table) == 2


needs_cases = pytest.mark.skipif(not CASES.exists(), reason="needs the made-up files in ../shared/cases")


def case(name):
    return next(CASES.glob(f"{name}_*"))


@needs_cases
def test_the_shared_price_cases():
    for name in ("p07", "p09", "p14", "p15"):
        np.testing.assert_allclose(load_prices(case(name)).close.iloc[[0, -1], 0], [50.14, 50.04], rtol=1e-5)
    assert list(load_prices(case("p10")).close.count()) == [20, 20]
    assert load_prices(case("p11")).raw_close.iloc[-1, 0] == pytest.approx(50.04, abs=1e-3)
    assert load_prices(case("p16"), rows="SERIES=EQ").close["QXA"].iloc[-1] == 50.04
    for name, message in (
        ("p16", "SERIES=EQ"),
        ("p17", "close=5 volume=6"),
        ("p19", "returns percent"),
        ("p20", "returns simple"),
    ):
        with pytest.raises(UserError, match=message):
            load_prices(case(name))
    assert load_prices(case("p19"), returns="percent").close["SecA"].iloc[-1] == pytest.approx(93.1723, abs=1e-4)
    assert load_prices(case("p20"), returns="simple").tickers == ["QXA", "QXB"]


@needs_cases
def test_the_shared_holdings_cases():
    both = {"QXA": 120, "QXB": 15.5}
    expected = {"h01": both, "h03": both | {"VMFXX": 2500.5}, "h04": both, "h07": both, "h08": both | {"QXB": 15}}
    for name, shares in expected.items():
        assert read_holdings(case(name), list(both), cash=None if name == "h04" else 2500.5)[:2] == (shares, 2500.5)
    assert read_holdings(case("h09"), ["QXA.NS", "QXB.NS"]).shares == {"QXA.NS": 120, "QXB.NS": 15}
