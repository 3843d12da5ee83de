"""Daily prices from Yahoo, through a cache that holds each ticker's whole history in one file."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from threading import Thread
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from platformdirs import user_cache_path
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from tqdm import tqdm

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.readers.layouts import Block
from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write

VERSION = 1
COLUMNS = {"open": "Open", "high": "High", "low": "Low", "close": "Close"}
COLUMNS |= {"adj_close": "Adj Close", "volume": "Volume"}
SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.^=&_-]{0,39}")
FIRST_ANSWER_SECONDS, ANSWER_SECONDS = 10.0, 90.0
BACK_OFF, ATTEMPTS = wait_exponential(multiplier=2, max=60), 7
WAYS_OUT = (
    "Without Yahoo, give your own prices with --data PATH, set SB3_SEMIOFFLINE_DATA to a folder with the "
    "paper's markets, or use the embedded prices: python train.py --algo scmdp_sac --env Sp500Sample-v0"
)


@dataclass(frozen=True)
class History:
    """
    :param values: A row for each of the ``days``, and a column for each of ``COLUMNS``
    :param fetched: The ISO date of the download
    :param gone: Whether Yahoo said that it has no such ticker when it was last asked
    """

    days: np.ndarray
    values: np.ndarray
    fetched: str
    gone: bool = False


def cache_path(symbol: str) -> Path:
    root = os.environ.get("SB3_SEMIOFFLINE_CACHE") or user_cache_path("sb3_semioffline")
    return Path(root, "yahoo", f"{quote(symbol, safe='')}.npz")


def _load(symbol: str) -> History | None:
    """The cached history; a damaged file, or one in another version, is fetched again."""
    try:
        with cache_path(symbol).open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            if file["version"] != VERSION:
                return None
            return History(file["days"], file["values"], str(file["fetched"]), bool(file["gone"]))
    except (OSError, EOFError, ValueError, KeyError, BadZipFile):
        return None


def _save(symbol: str, history: History) -> None:
    with atomic_write(cache_path(symbol)) as file:
        np.savez(file, allow_pickle=False, version=VERSION, **vars(history))


def download(symbol: str) -> pd.DataFrame | None:
    """The one call to Yahoo: a ticker's whole history, or None if Yahoo says that it has none."""
    import yfinance as yf

    # Otherwise a failure comes back as an empty table, which would pass for a missing listing.
    hidden, yf.config.debug.hide_exceptions = yf.config.debug.hide_exceptions, False
    try:
        return yf.Ticker(symbol).history(period="max", interval="1d", auto_adjust=False, actions=False)
    except yf.exceptions.YFTickerMissingError as error:
        if "status_code" in str(error):  # yfinance reports a server's error as missing prices
            raise
        return None
    except OSError as error:
        if getattr(getattr(error, "response", None), "status_code", None) != 404:
            raise
        return None
    finally:
        yf.config.debug.hide_exceptions = hidden


def _download_within(symbol: str, seconds: float) -> pd.DataFrame | None:
    """One download makes several requests, whose time-outs add up where a firewall drops them."""
    result: Future[pd.DataFrame | None] = Future()

    def work() -> None:
        try:
            result.set_result(download(symbol))
        except BaseException as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()
    return result.result(seconds)


def _fetch(symbol: str, online: bool) -> History | None:
    """Download with back-off. Until Yahoo has answered once (``online``), only rate limits are waited for."""
    from yfinance.exceptions import YFRateLimitError

    retrying = Retrying(
        retry=retry_if_exception(lambda e: isinstance(e, (YFRateLimitError, *([OSError] if online else [])))),
        wait=BACK_OFF,
        stop=stop_after_attempt(ATTEMPTS),
        before_sleep=lambda state: tqdm.write(
            f"Yahoo did not serve {symbol}; trying again in {state.upcoming_sleep:.0f} s", sys.stderr
        ),
        reraise=True,
    )
    try:
        frame = retrying(_download_within, symbol, ANSWER_SECONDS if online else FIRST_ANSWER_SECONDS)
        if frame is not None and frame.empty:
            raise ValueError("an empty answer")
        return None if frame is None else _to_history(frame)
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or "no answer in time"
        raise UserError(
            f"cannot fetch {symbol} from Yahoo ({cause}). Tickers fetched so far are kept, and the same "
            f"command resumes. {WAYS_OUT}"
        ) from error


def _to_history(frame: pd.DataFrame) -> History:
    days = frame.index.tz_localize(None).normalize()
    now = pd.Timestamp.now(frame.index.tz)
    # Today's bar is not a close until the evening; coins, which Yahoo keeps in UTC, trade until midnight.
    closed = now.hour >= 18 and str(frame.index.tz) != "UTC"
    keep = ~days.duplicated(keep="last") & (closed | (days != now.tz_localize(None).normalize()))
    values = frame[list(COLUMNS.values())].to_numpy(np.float64)
    return History(days[keep].to_numpy("datetime64[D]"), values[keep], date.today().isoformat())


def _update(histories: dict[str, History | None], wanted: list[str], optional: Collection[str]) -> None:
    """Fetch the ``wanted`` symbols into ``histories`` and the cache."""
    gone = []
    for i, symbol in enumerate(tqdm(wanted, "Fetching from Yahoo", unit="ticker")):
        if history := _fetch(symbol, online=i > 0):
            _save(symbol, history)
            histories[symbol] = history
        else:
            gone.append(symbol)
    if unknown := [symbol for symbol in gone if symbol not in optional and not histories[symbol]]:
        raise UserError(f"Yahoo has no prices for {listing(unknown, 20)}: misspelt, or no longer listed")
    if len(gone) > max(len(histories) / 4, 1):
        raise UserError(
            f"Yahoo reports no prices for {listing(gone)}, too many to be delistings; try later. {WAYS_OUT}"
        )
    nothing = History(np.empty(0, "datetime64[D]"), np.empty((0, len(COLUMNS))), date.today().isoformat())
    for symbol in gone:
        histories[symbol] = history = replace(histories[symbol] or nothing, gone=True)
        _save(symbol, history)


def fetch(tickers: Sequence[str], optional: Collection[str], refresh: bool) -> tuple[list[Block], list[str]]:
    """
    A block for each ticker that has prices, and notes.

    :param optional: The tickers that are left out with a note, not an error, if Yahoo no longer has them
    :param refresh: Replace every ticker's history. New rows are never appended, as each dividend
        changes all the adjusted closes before it.
    """
    if odd := [ticker for ticker in tickers if not SYMBOL.fullmatch(ticker.upper())]:
        raise UserError(f"{odd[0]!r} is not a Yahoo symbol, such as AAPL, BRK-B, 600519.SS or BTC-USD")
    cached = {symbol: _load(symbol) for symbol in map(str.upper, tickers)}
    cached = {s: h if h and (len(h.days) or s in optional) else None for s, h in cached.items()}
    if wanted := [symbol for symbol, history in cached.items() if refresh or not history]:
        _update(cached, wanted, optional)
    histories = {symbol: history for symbol, history in cached.items() if history}
    live = {history.fetched for history in histories.values() if not history.gone}
    first = min(live or {history.fetched for history in histories.values()})
    notes = [f"Fetched from Yahoo on {first}; --refresh (or --env-kwargs refresh:true) fetches anew"]
    if len(live) > 1:
        notes.append(f"Left out the days from {first} on, which only the tickers fetched later have")
    blocks, gone, spoilt = [], [], []
    for symbol, history in histories.items():
        if history.gone:
            gone.append(f"{symbol} ({f'kept as of {history.fetched}' if len(history.days) else 'left out'})")
        # Yahoo's adjustment for a large dividend can make old prices negative, and users cannot mend that.
        keep = ~(history.values[:, 3:5] <= 0).any(1) & ~(history.values < 0).any(1)
        if not keep.all():
            spoilt.append(f"{symbol} ({(~keep).sum()} days)")
        if len(live) > 1:  # or the tickers fetched first would seem to be delisted
            keep &= history.days < np.datetime64(first)
        if n := keep.sum():
            fields = dict(zip(COLUMNS, history.values[keep].T, strict=True))
            blocks.append(Block("Yahoo", history.days[keep], np.arange(n), [symbol], np.zeros(n, int), fields))
    if gone:
        notes.append(f"Yahoo no longer has {', '.join(gone)}")
    if spoilt:
        notes.append(f"Left out days on which Yahoo's prices are not positive: {listing(spoilt)}")
    return blocks, notes
