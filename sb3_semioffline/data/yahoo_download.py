"""Asking Yahoo for one ticker's history, through yfinance. It is imported late, as it is slow to load."""

import sys
from concurrent.futures import Future
from datetime import date
from threading import Thread

import numpy as np
import pandas as pd
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential
from tqdm import tqdm

from sb3_semioffline.data.times import duration
from sb3_semioffline.data.yahoo_cache import DAILY, FIELDS, History
from sb3_semioffline.errors import UserError

CHART_URL = "https://query2.finance.yahoo.com/v8/finance/chart/"
COLUMNS = {"open": "Open", "high": "High", "low": "Low", "close": "Close", "adj_close": "Adj Close", "volume": "Volume"}
FIRST_ANSWER_SECONDS = 10.0
ANSWER_SECONDS = 90.0
ATTEMPTS = 7
BACK_OFF = wait_exponential(multiplier=2, max=60)
EVENING = 18  # the hour by which an exchange has closed
HTTP_NOT_FOUND = 404
WAYS_OUT = (
    "Without Yahoo, give your own prices with --data PATH, set SB3_SEMIOFFLINE_DATA to a folder with the "
    "paper's markets, or use the embedded prices: python train.py --algo scmdp_sac --env Sp500Sample-v0"
)


def _finished_bars(stamps: pd.DatetimeIndex, interval: str) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are whole bars, and each row's day, or its start in UTC."""
    now = pd.Timestamp.now(stamps.tz)
    if interval != DAILY:
        has_ended = stamps + duration("interval", interval) <= now
        return has_ended & ~stamps.duplicated(keep="last"), stamps.tz_convert(None).to_numpy("datetime64[s]")
    days = stamps.tz_localize(None).normalize()
    keep = ~days.duplicated(keep="last")
    # Today's bar is not a close until the evening; coins, which Yahoo keeps in UTC, trade until midnight.
    if now.hour < EVENING or str(stamps.tz) == "UTC":
        keep &= days != now.tz_localize(None).normalize()
    return keep, days.to_numpy("datetime64[D]")


def _to_history(frame: pd.DataFrame, currency: str, interval: str = DAILY) -> History:
    keep, days = _finished_bars(frame.index, interval)
    return History(
        days=days[keep],
        values=frame.loc[keep, [COLUMNS[field] for field in FIELDS]].to_numpy(np.float64),
        splits=frame.loc[keep, "Stock Splits"].to_numpy(np.float64),
        fetched=date.today().isoformat(),
        currency=currency,
        timezone="" if interval == DAILY else str(frame.index.tz),
    )


def _confirm_gone(symbol: str) -> None:
    """
    Raise unless Yahoo says "Not Found", or answers in good order with no prices.

    yfinance raises the same exceptions for a server's error as for an unknown symbol, and drops the error's code.
    So we ask once more, through its session, and read the code.
    """
    from yfinance.data import YfData

    answer = YfData().get(url=CHART_URL + symbol, params={"range": "max", "interval": "3mo"}).json()
    chart = answer.get("chart") or {}
    error = chart.get("error") or {}
    results = chart.get("result")
    if error.get("code") == "Not Found" or (results and not error and not results[0].get("timestamp")):
        return
    # yfinance remembers the failed answer, and would serve it again for as long as the process lives.
    if hasattr(YfData.cache_get, "cache_clear"):
        YfData.cache_get.cache_clear()
    raise ValueError(f"a server error: {error.get('code') or 'its answers disagree'}")


def download(symbol: str, interval: str = DAILY) -> History | None:
    """A ticker's whole history, or None if Yahoo has no prices for it. Any other failure is raised."""
    import yfinance as yf

    # Otherwise a failure comes back as an empty table, which would pass for a missing listing.
    was_hiding = yf.config.debug.hide_exceptions
    yf.config.debug.hide_exceptions = False
    try:
        ticker = yf.Ticker(symbol)
        frame = ticker.history(period="max", interval=interval, auto_adjust=False, actions=True)
        if frame.empty:  # every bar was null
            return None
        history = _to_history(frame, ticker.get_history_metadata().get("currency") or "", interval)
        return history if history.has_prices else None
    except yf.exceptions.YFTickerMissingError:
        _confirm_gone(symbol)
        return None
    except OSError as error:
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) != HTTP_NOT_FOUND:
            raise
        _confirm_gone(symbol)
        return None
    finally:
        yf.config.debug.hide_exceptions = was_hiding


def _download_within(symbol: str, interval: str, seconds: float) -> History | None:
    """One download makes several requests, whose time-outs add up where a firewall drops them."""
    result: Future[History | None] = Future()

    def work() -> None:
        try:
            result.set_result(download(symbol, interval))
        except BaseException as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()  # an executor's thread would keep the process from ending
    return result.result(seconds)


def download_patiently(symbol: str, is_online: bool, interval: str = DAILY) -> History | None:
    """
    :func:`download` with back-off, and with a failure as a ``UserError``.

    :param is_online: Whether Yahoo has answered before. Until then a dropped connection is not waited out,
        so that having no network fails at once
    """
    from yfinance.exceptions import YFRateLimitError

    def announce(state: RetryCallState) -> None:
        tqdm.write(f"Yahoo did not serve {symbol}; trying again in {state.upcoming_sleep:.0f} s", sys.stderr)

    retrying = Retrying(
        retry=retry_if_exception_type((YFRateLimitError, OSError) if is_online else YFRateLimitError),
        wait=BACK_OFF,
        stop=stop_after_attempt(ATTEMPTS),
        before_sleep=announce,
        reraise=True,
    )
    try:
        return retrying(_download_within, symbol, interval, ANSWER_SECONDS if is_online else FIRST_ANSWER_SECONDS)
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or "no answer in time"
        raise UserError(
            f"cannot fetch {symbol} from Yahoo ({cause}). Tickers fetched so far are kept, and the same "
            f"command resumes. {WAYS_OUT}"
        ) from error
