"""Prices from Yahoo: what the cache has, and downloads for the rest."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from tqdm import tqdm

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.readers.blocks import EXTRA, Block
from sb3_semioffline.data.times import DAY, Clock, describe_length, duration
from sb3_semioffline.data.yahoo_cache import DAILY, FIELDS, History, load_history, save_history
from sb3_semioffline.data.yahoo_download import WAYS_OUT, download_patiently
from sb3_semioffline.errors import UserError

SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.^=&_-]{0,39}")
# Yahoo serves a renamed company's whole history under its new symbol only. Files and runs keep the old one.
RENAMED = {"FI": "FISV"}  # Fiserv, in November 2025
# Yahoo's intervals below a day, longest first, and the days back that it serves of each. It has a month of minutes,
# but gives only eight days of them at a time.
INTRADAY = {"1h": 730, "30m": 60, "15m": 60, "5m": 60, "2m": 60, "1m": 8}
MOST_GONE = 0.25  # if a larger share of the tickers has no prices, Yahoo is at fault

# For cache files that do not record a currency: the usual one, by the symbol's suffix.
EXCHANGE_SUFFIXES = {
    "EUR": "AS AT BR DE F HE IR LS MC MI PA VI",
    "CNY": "SS SZ",
    "INR": "BO NS",
    "KRW": "KQ KS",
    "CAD": "TO V",
    "TWD": "TW TWO",
    "AUD": "AX",
    "BRL": "SA",
    "CHF": "SW",
    "DKK": "CO",
    "GBp": "L",
    "HKD": "HK",
    "JPY": "T",
    "MXN": "MX",
    "NOK": "OL",
    "SEK": "ST",
}
COIN_PAIR = re.compile(r"\w+-(?P<currency>[A-Z]{3})")
US_STOCK = re.compile(r"[A-Z]+(-[A-Z]{1,2})?")


def _guess_currency(symbol: str) -> str:
    if pair := COIN_PAIR.fullmatch(symbol):
        return pair["currency"]
    if US_STOCK.fullmatch(symbol):
        return "USD"
    _, _, suffix = symbol.partition(".")
    return next((currency for currency, suffixes in EXCHANGE_SUFFIXES.items() if suffix in suffixes.split()), "")


def _interval_for(bars: pd.Timedelta | None, start: pd.Timestamp | None) -> str:
    """The longest of Yahoo's intervals that such bars can be made of."""
    if bars is None or bars >= DAY:
        return DAILY
    interval = next(name for name in INTRADAY if not bars % duration("interval", name))
    first_day = pd.Timestamp.today().normalize() - INTRADAY[interval] * DAY
    if start is not None and start < first_day:
        raise UserError(
            f"Yahoo serves bars of {describe_length(bars)} only for the last {INTRADAY[interval]} days, from "
            f"{first_day:%Y-%m-%d} on; leave out start, take longer bars, or give your own with --data"
        )
    return interval


def _update(
    histories: dict[str, History], wanted: list[str], optional: Collection[str], n_tickers: int, interval: str
) -> None:
    """Download the ``wanted`` symbols, of ``n_tickers`` in all, into ``histories`` and the cache."""
    gone = []
    for i, symbol in enumerate(tqdm(wanted, "Fetching from Yahoo", unit="ticker")):
        history = download_patiently(RENAMED.get(symbol, symbol), is_online=i > 0, interval=interval)
        if history is None:
            gone.append(symbol)
        else:
            save_history(symbol, history, interval)
            histories[symbol] = history

    unknown = [symbol for symbol in gone if symbol not in optional and symbol not in histories]
    if unknown:
        raise UserError(f"Yahoo has no prices for {listing(unknown, 20)}: misspelt, or no longer listed")
    if len(gone) > max(MOST_GONE * n_tickers, 1):
        raise UserError(
            f"Yahoo reports no prices for {listing(gone)}, too many to be delistings; try later. {WAYS_OUT}"
        )
    for symbol in gone:
        histories[symbol] = replace(histories.get(symbol, History.empty()), gone=True)
        save_history(symbol, histories[symbol], interval)


def _histories(symbols: list[str], optional: Collection[str], refresh: bool, interval: str) -> dict[str, History]:
    histories = {}
    for symbol in symbols:
        cached = load_history(symbol, interval)
        # A ticker that had no prices is asked for again, unless the user can do without it.
        if cached is not None and (cached.has_prices or symbol in optional):
            histories[symbol] = cached
    wanted = [symbol for symbol in symbols if refresh or symbol not in histories]
    if wanted:
        _update(histories, wanted, optional, len(symbols), interval)
    return {symbol: histories[symbol] for symbol in symbols}


def _is_spoilt(history: History) -> np.ndarray:
    """Yahoo's adjustment for a large dividend can make old prices negative, and users cannot mend that."""
    return (history.field("close") == 0) | (history.field("adj_close") == 0) | (history.values < 0).any(axis=1)


def _to_block(symbol: str, history: History, keep: np.ndarray) -> Block:
    fields = {name: history.field(name)[keep] for name in FIELDS}
    if history.splits.any():
        fields[EXTRA + "Stock Splits"] = history.splits[keep]
    n_days = int(keep.sum())
    currency = history.currency or _guess_currency(symbol)
    marks = {currency: np.ones(n_days, bool)} if currency else {}
    days = history.days[keep]
    clock = None
    if history.timezone:
        local = pd.DatetimeIndex(days, tz="UTC").tz_convert(history.timezone).tz_localize(None).to_numpy(days.dtype)
        clock = Clock(local, offsets=local - days, is_intraday=True)
    return Block("Yahoo", days, np.arange(n_days), [symbol], np.zeros(n_days, int), fields, marks, clock)


def _notes(histories: Mapping[str, History]) -> list[str]:
    """What is gone, spoilt or guessed."""
    gone = []
    spoilt = []
    unchecked = []
    for symbol, history in histories.items():
        if history.gone or not history.has_prices:
            gone.append(f"{symbol} (kept as of {history.fetched})" if history.has_prices else f"{symbol} (left out)")
        if n_spoilt := _is_spoilt(history).sum():
            spoilt.append(f"{symbol} ({n_spoilt} days)")
        # London quotes in pence, pounds and dollars, so its suffix is a poor guide. An index is not traded.
        if history.has_prices and not history.currency and "." in symbol and _guess_currency(symbol) in ("", "GBp"):
            unchecked.append(symbol)
    notes = []
    if gone:
        notes.append(f"Yahoo no longer has {', '.join(gone)}")
    if spoilt:
        notes.append(f"Left out days on which Yahoo's prices are not positive: {listing(spoilt)}")
    if unchecked:
        notes.append(f"The cache does not say which currency {listing(unchecked)} are in; --refresh finds out")
    return notes


def fetch(
    tickers: Sequence[str],
    optional: Collection[str],
    refresh: bool,
    bars: pd.Timedelta | None = None,
    start: pd.Timestamp | None = None,
) -> tuple[list[Block], list[str]]:
    """
    The tickers' whole histories.

    :param optional: The tickers that are left out with a note, not an error, if Yahoo has no prices for them
    :param refresh: Replace every ticker's history. New rows are never appended, as each dividend
        changes all the adjusted closes before it
    :param bars: The length of the bars that will be made of them, from ``start`` on; by default a day
    :return: A block for each ticker that has prices, and notes
    """
    for ticker in tickers:
        if not SYMBOL.fullmatch(ticker.upper()):
            raise UserError(f"{ticker!r} is not a Yahoo symbol, such as AAPL, BRK-B, 600519.SS or BTC-USD")
    symbols = list(dict.fromkeys(ticker.upper() for ticker in tickers))
    histories = _histories(symbols, optional, refresh, _interval_for(bars, start))

    listed = [history for history in histories.values() if not history.gone]
    fetch_dates = {history.fetched for history in listed}
    earliest = min(fetch_dates or {history.fetched for history in histories.values()})
    notes = [f"Fetched from Yahoo on {earliest}; --refresh (or --env-kwargs refresh:true) fetches anew"]
    # Unless all end together, the tickers that were fetched first would seem to be delisted.
    cut_to_earliest = len(fetch_dates) > 1
    if cut_to_earliest:
        notes.append(f"Left out the days from {earliest} on, which only the tickers fetched later have")

    blocks = []
    for symbol, history in histories.items():
        keep = ~_is_spoilt(history)
        if cut_to_earliest:
            keep &= history.days < np.datetime64(earliest)
        if history.has_prices and keep.any():
            blocks.append(_to_block(symbol, history, keep))
    if not blocks:
        raise UserError(f"Yahoo has no usable prices for {listing(symbols)}; try --refresh. {WAYS_OUT}")
    return blocks, notes + _notes(histories)
