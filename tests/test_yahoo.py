"""The installed yfinance runs in full, against a stand-in for the one method that makes its requests."""

import json
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yfinance as yf
from curl_cffi.requests import exceptions
from tenacity import wait_none
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from sb3_semioffline.data import yahoo_cache, yahoo_download
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.data.universes import UNIVERSES
from sb3_semioffline.errors import UserError

DAYS = pd.bdate_range("2021-12-01", "2022-01-14")
CLOSE = 100.0 + np.arange(len(DAYS))


class FakeYahoo:
    def __init__(self):
        self.asked = []
        self.failures = {}  # by symbol, the answers to give before a proper one
        self.gone = set()
        self.currencies = {}
        self.closes = {}
        self.splits = {}
        self.factor = 0.5

    def chart(self, symbol):
        if symbol in self.gone:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            return {"chart": {"result": None, "error": error}}
        zone = "Asia/Shanghai" if symbol.endswith(".SS") else "America/New_York"
        stamps = (DAYS + pd.Timedelta("9.5h")).tz_localize(zone).as_unit("s").asi8
        close = self.closes.get(symbol, CLOSE)
        quote = {"open": close - 1, "high": close + 2, "low": close - 2, "close": close, "volume": close * 10}
        meta = {
            "currency": self.currencies.get(symbol, "USD"),
            "instrumentType": "EQUITY",
            "exchangeTimezoneName": zone,
        }
        indicators = {"quote": [quote], "adjclose": [{"adjclose": close * self.factor}]}
        result = {"meta": meta | {"validRanges": ["max"]}, "timestamp": stamps, "indicators": indicators}
        if symbol in self.splits:
            day, ratio = self.splits[symbol]
            split = {"date": int(stamps[day]), "numerator": ratio, "denominator": 1, "splitRatio": f"{ratio}:1"}
            result["events"] = {"splits": {str(stamps[day]): split}}
        return {"chart": {"result": [result], "error": None}}

    def get(self, url, params=None, timeout=None):
        symbol = url.rpartition("/")[2]
        self.asked.append(symbol)
        answer = queue.pop(0) if (queue := self.failures.get(symbol)) else self.chart(symbol)
        if isinstance(answer, BaseException):
            raise answer
        text = json.dumps(answer, default=np.ndarray.tolist).replace("NaN", "null")
        return SimpleNamespace(text=text, json=lambda: json.loads(text), raise_for_status=lambda: None)


@pytest.fixture
def server(tmp_path, monkeypatch):
    def no_request(*args, **kwargs):
        raise AssertionError("a request got past the stand-in")

    fake = FakeYahoo()
    monkeypatch.setattr(YfData, "_make_request", no_request)
    for method in ("get", "cache_get"):
        monkeypatch.setattr(YfData, method, staticmethod(fake.get))
    no_zones = SimpleNamespace(lookup=lambda symbol: None, store=lambda symbol, zone: None)
    monkeypatch.setattr(yf.cache, "get_tz_cache", lambda: no_zones)
    monkeypatch.setattr(yahoo_download, "BACK_OFF", wait_none())
    monkeypatch.setenv("SB3_SEMIOFFLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SB3_SEMIOFFLINE_DATA", raising=False)
    monkeypatch.setitem(UNIVERSES, "Nasdaq-v0", replace(UNIVERSES["Nasdaq-v0"], tickers=tuple("ABCD")))
    return fake


def fetch(tickers, **options):
    return load_prices(None, "Portfolio-v0", tickers=tickers, **options)


def test_prices_are_adjusted_dated_by_their_exchange_and_then_served_offline(server):
    prices = fetch(["MSFT", "600519.SS"], start="2021-12-02", end="2022-01-13")
    assert prices.tickers == ["MSFT", "600519.SS"]
    assert list(prices.dates) == list(DAYS[1:-1])
    for ticker in prices.tickers:
        np.testing.assert_allclose(prices.close[ticker], CLOSE[1:-1] / 2)
        np.testing.assert_allclose(prices.open[ticker], (CLOSE[1:-1] - 1) / 2)
        np.testing.assert_allclose(prices.raw_close[ticker], CLOSE[1:-1])
    server.asked.clear()
    assert len(fetch("msft").dates) == len(DAYS)
    assert not server.asked
    assert yf.config.debug.hide_exceptions


def test_a_refresh_replaces_the_whole_history(server):
    old = fetch("A")
    server.factor = 0.25
    np.testing.assert_allclose(fetch("A").close["A"], CLOSE / 2)
    np.testing.assert_allclose(fetch("A", refresh=True).close["A"], CLOSE / 4)
    np.testing.assert_allclose(old.close["A"], CLOSE / 2)


def test_rate_limits_and_dropped_connections_are_waited_out(server, capsys):
    server.failures = {"A": [YFRateLimitError()] * 3, "B": [exceptions.Timeout("timed out")]}
    assert fetch("A,B").close.notna().all(axis=None)
    assert capsys.readouterr().err.count("trying again") == 4


@pytest.mark.parametrize(
    "failures",
    [
        [YFRateLimitError()] * yahoo_download.ATTEMPTS,
        [exceptions.ConnectionError("reset")] * yahoo_download.ATTEMPTS,
        [FakeYahoo().chart("C"), {"status_code": 500}],
        [KeyboardInterrupt()],
    ],
)
def test_a_failed_download_stops_and_the_next_one_resumes(server, failures):
    server.failures["C"] = list(failures)
    with pytest.raises((UserError, KeyboardInterrupt), match=r"^$|cannot fetch C from Yahoo"):
        load_prices(None, "Nasdaq-v0")
    server.asked.clear()
    assert load_prices(None, "Nasdaq-v0").tickers == list("ABCD")
    assert set(server.asked) == {"C", "D", "^NDX"}


def test_no_network_fails_at_once_with_the_ways_out(server):
    server.failures["A"] = [exceptions.DNSError("Could not resolve host")] * 9
    with pytest.raises(UserError, match=r"--data PATH.*SB3_SEMIOFFLINE_DATA.*--env Sp500Sample-v0"):
        load_prices(None, "Nasdaq-v0")
    assert server.asked == ["A"]


def test_a_network_that_never_answers_is_not_waited_for(server, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(yahoo_download, "download", lambda symbol, interval: release.wait())
    monkeypatch.setattr(yahoo_download, "FIRST_ANSWER_SECONDS", 0.01)
    with pytest.raises(UserError, match="no answer in time"):
        fetch("A")
    release.set()


def test_a_delisted_member_is_named_and_a_users_ticker_refused(server):
    server.gone = {"B"}
    for _ in range(2):
        server.asked.clear()
        prices = load_prices(None, "Nasdaq-v0")
        assert prices.tickers == list("ACD")
        assert "Yahoo no longer has B (left out)" in prices.notes
        assert prices.dates[-1] == pd.Timestamp("2022-01-14")  # past the test span, for orders
        np.testing.assert_allclose(prices.index, prices.close["A"])
    assert not server.asked
    with pytest.raises(UserError, match="Yahoo has no prices for B"):
        fetch("A,B")


def test_many_missing_members_are_an_outage(server):
    server.gone = {"A", "B", "C", "^NDX"}
    with pytest.raises(UserError, match="too many to be delistings"):
        load_prices(None, "Nasdaq-v0")
    server.gone = {"^NDX"}
    prices = load_prices(None, "Nasdaq-v0")
    assert prices.tickers == list("ABCD")
    assert prices.index is None


def test_a_refresh_keeps_the_history_of_a_ticker_that_has_since_gone(server):
    fetch("A,B")
    server.gone = {"B"}
    prices = fetch("A,B", refresh=True)
    np.testing.assert_allclose(prices.close["B"], CLOSE / 2)
    assert any("no longer has B (kept as of" in note for note in prices.notes)


SERVER_ERROR = {"chart": {"result": None, "error": {"code": "Internal Server Error", "description": "Oops"}}}


@pytest.mark.parametrize(
    "failures", [[SERVER_ERROR], [SERVER_ERROR] * 9, [FakeYahoo().chart("B"), *[SERVER_ERROR] * 9]]
)
def test_a_server_error_is_not_a_delisting(server, failures):
    server.failures["B"] = list(failures)
    with pytest.raises(UserError, match=r"cannot fetch B from Yahoo \(a server error"):
        load_prices(None, "Nasdaq-v0")
    assert not yahoo_cache.cache_path("B").exists()
    server.failures.clear()
    assert load_prices(None, "Nasdaq-v0").tickers == list("ABCD")


@pytest.mark.parametrize(("symbol", "left"), [("B", "ACD"), ("^NDX", "ABCD")])
def test_a_member_with_null_bars_does_not_block_its_universe(server, symbol, left):
    server.closes[symbol] = CLOSE * np.nan
    for _ in range(2):
        server.asked.clear()
        prices = load_prices(None, "Nasdaq-v0")
        assert prices.tickers == list(left)
        assert f"Yahoo no longer has {symbol} (left out)" in prices.notes
    assert not server.asked


def test_tickers_in_different_currencies_are_refused(server):
    server.currencies = {"7203.T": "JPY", "^NDX": "EUR"}
    for _ in range(2):  # from Yahoo, then from the cache
        with pytest.raises(UserError, match=r"different currencies.*7203\.T in JPY; A, B in USD.*tickers:A,B$"):
            fetch("A,B,7203.T")
    assert load_prices(None, "Nasdaq-v0").index is not None  # the index is not traded


def test_pence_among_pounds_are_converted(server):
    server.currencies = {"BP.L": "GBp", "VUSA.L": "GBP"}
    prices = fetch("BP.L,VUSA.L")
    np.testing.assert_allclose(prices.raw_close, np.c_[CLOSE / 100, CLOSE])
    np.testing.assert_allclose(prices.open["BP.L"], (CLOSE - 1) / 200)
    np.testing.assert_allclose(prices.volume["BP.L"], CLOSE * 10)


def test_yahoos_own_errors_are_not_traded(server):
    day = np.arange(len(DAYS))
    server.closes = {"A": np.where(day == 9, 100, 1) * CLOSE, "B": np.where(day < 20, 5, 1) * CLOSE}
    server.splits = {"B": (20, 5)}
    prices = fetch("A,B")
    np.testing.assert_allclose(prices.close, np.c_[np.where(day == 9, np.nan, CLOSE), CLOSE] / 2)
    assert not prices.extras
    server.closes["C"] = np.where(day < 20, 1, 100) * CLOSE
    with pytest.raises(UserError, match=f"Yahoo: C .* on {DAYS[20]:%Y-%m-%d} is too large a jump"):
        fetch("C")


def test_a_renamed_ticker_is_fetched_by_its_new_symbol(server):
    server.gone = {"FI"}
    np.testing.assert_allclose(fetch("FI").raw_close["FI"], CLOSE)
    assert set(server.asked) == {"FISV"}


def test_a_cache_written_by_release_0_1_0_opens_offline(server, tmp_path):
    """Its files hold the made-up prices of this module, and no currency."""
    shutil.copytree(Path(__file__).parent / "fixtures" / "yahoo_cache_1", tmp_path / "cache" / "yahoo")
    prices = load_prices(None, "Nasdaq-v0")
    assert list(prices.dates) == list(DAYS)
    assert prices.tickers == list("ACD")
    assert "Yahoo no longer has B (left out)" in prices.notes
    expected = {"close": CLOSE / 2, "raw_close": CLOSE, "open": (CLOSE - 1) / 2, "volume": CLOSE * 10}
    for field, values in expected.items():
        np.testing.assert_allclose(getattr(prices, field)["D"], values)
    np.testing.assert_allclose(prices.index, CLOSE / 2)
    with pytest.raises(UserError, match=r"600519\.SS in CNY; A in USD"):
        fetch("A,600519.SS")
    assert not server.asked


def rewrite_cache(symbol, **changes):
    with np.load(path := yahoo_cache.cache_path(symbol), allow_pickle=False) as file:
        arrays = dict(file)
    np.savez(path, **arrays | changes)


def test_an_older_download_does_not_pass_for_a_delisting(server):
    fetch("A")
    rewrite_cache("A", fetched="2022-01-03")
    assert fetch("A,B").dates[-1] == pd.Timestamp("2021-12-31")


def test_damaged_and_other_versions_of_cache_files_are_fetched_again(server):
    fetch("A,B,C")
    yahoo_cache.cache_path("A").write_bytes(yahoo_cache.cache_path("A").read_bytes()[:99])
    rewrite_cache("B", version=yahoo_cache.VERSION + 1)
    server.asked.clear()
    assert fetch("A,B,C").close.notna().all(axis=None)
    assert set(server.asked) == {"A", "B"}


def test_tickers_stay_inside_the_cache_folder(server, tmp_path):
    with pytest.raises(UserError, match="not a Yahoo symbol"):
        fetch(["../outside"])
    fetch(["^NDX", "EURUSD=X"])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.parent for path in files] == [tmp_path / "cache" / "yahoo"] * 2


@pytest.mark.skipif(not os.environ.get("SB3_SEMIOFFLINE_LIVE"), reason="set SB3_SEMIOFFLINE_LIVE=1 to ask Yahoo")
@pytest.mark.enable_socket
def test_live(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_SEMIOFFLINE_CACHE", str(tmp_path))
    prices = fetch("JPM", start="2022-01-01", end="2022-12-31")
    assert len(prices.dates) == 251
    assert prices.raw_close["JPM"].iloc[-1] == pytest.approx(134.1, abs=0.01)


def test_bars_below_a_day_keep_to_yahoos_intervals_and_limits(server, monkeypatch):
    days = pd.bdate_range(end=pd.Timestamp.today().normalize() - pd.Timedelta("3D"), periods=4)
    stamps = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in range(7)])
    monkeypatch.setitem(globals(), "DAYS", stamps)
    server.closes["A"] = CLOSE[:28]
    intervals = []

    def get(url, params=None, timeout=None):
        intervals.append((params or {}).get("interval"))
        return server.get(url, params, timeout)

    for method in ("get", "cache_get"):
        monkeypatch.setattr(YfData, method, staticmethod(get))
    prices = fetch("A", bars="1h")
    assert "1h" in intervals and list(prices.dates) == list(stamps + pd.Timedelta("9.5h"))
    intervals.clear()
    assert len(fetch("A", bars="4h").dates) == 8 and not intervals
    assert yahoo_cache.load_history("A") is None  # the daily cache is another file
    with pytest.raises(UserError, match="only for the last 60 days"):
        fetch("A", bars="15min", start="2020-01-01")
