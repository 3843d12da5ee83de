"""Telling a split that the prices were not adjusted for from a real crash or rally."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Pairs, as_mapping, listing, option
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.errors import UserError, check_choice

SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 200, 1000)
RATIOS = np.array([1.5, *SIZES, *(1 / size for size in SIZES)])  # new shares for each old one
JUMP = 1.42  # a 3-for-2 split on a good day
WINDOW = 20


@dataclass(frozen=True)
class Jump:
    """A large move in a close, and the ratio of the split that it looks like, if any."""

    ticker: str
    date: pd.Timestamp
    move: float
    ratio: float | None

    def __str__(self) -> str:
        return f"{self.ticker} {self.move - 1:+.1%} on {self.date:%Y-%m-%d}"

    @property
    def kind(self) -> str:
        assert self.ratio
        terms = f"{self.ratio:g}-for-1" if self.ratio > 1 else f"1-for-{1 / self.ratio:g} reverse"
        return f"{terms.replace('1.5-for-1', '3-for-2')} split"


def _tolerance(ratio: float, usual: float, has_evidence: bool) -> float:
    """
    How far, in logs, the move may miss the ratio: the day's own return comes on top of a split.

    Real falls of a third are common and of a half not rare, so those must come closer, above all where
    no open or volume speaks for a split.
    """
    if ratio == 1.5:
        return 0.02 if has_evidence else 0.0075
    if ratio in (2, 0.5):
        return 0.06 if has_evidence else 0.035
    return float(np.clip(4 * usual, 0.06, 0.15))


def _split_ratio(close: np.ndarray, opens: np.ndarray, volume: np.ndarray, t: int, coin: bool) -> float | None:
    """The split that explains an asset's move into its ``t``-th priced day, or None if it looks real."""
    past = slice(max(t - 1 - WINDOW, 0), t)
    moves = np.abs(np.diff(np.log(close[past])))
    usual = float(np.median(moves)) if len(moves) else 0.0
    step = math.log(close[t] / close[t - 1])
    if abs(step) < 8 * usual or (len(moves) == WINDOW and not moves.any()):
        return None  # such moves are its habit, or a stale quote is catching up
    if t > 1 and abs(math.log(close[t] / close[t - 2])) < abs(step) / 2:
        return None  # the way back from a spike
    if t + 1 < len(close) and abs(math.log(close[t + 1] / close[t - 1])) < abs(step) / 2:
        return None  # a spike: a split lasts
    # A split takes effect overnight, so it shows best in the open.
    overnight = step if np.isnan(opens[t]) else math.log(opens[t] / close[t - 1])
    if abs(overnight) < abs(step) / 2:
        return None
    ratio = float(RATIOS[np.abs(np.log(RATIOS) + overnight).argmin()])
    traded = volume[past][volume[past] > 0]
    surge = volume[t] / np.median(traded) / max(ratio, 1) if len(traded) else np.nan
    if surge > (2.5 if ratio == 1.5 else 5) or (coin and 0.1 < ratio < 2):
        return None  # news brings far more volume than a split does; and coins double overnight
    # Bad earnings often open a third down, so an open alone does not speak for a 3-for-2 split.
    has_evidence = not np.isnan(surge) or (ratio != 1.5 and not np.isnan(opens[t]))
    miss = min(abs(math.log(ratio) + move) for move in (overnight if has_evidence else step, step))
    return ratio if miss <= _tolerance(ratio, usual, has_evidence and not coin) else None


def find_jumps(prices: Prices) -> Iterator[Jump]:
    """Every large move that is not the whole market's, nor a coin's ordinary one."""
    close = prices.close.to_numpy()
    before = prices.close.ffill().to_numpy() if np.isnan(close).any() else close
    moves = close[1:] / before[:-1]
    large = (moves > JUMP) | (moves < 1 / JUMP)
    weekend = prices.dates.day_of_week[1:] >= 5
    for asset in np.flatnonzero(large.any(0)):
        days = np.flatnonzero(~np.isnan(close[:, asset]))
        opens, volume = (
            np.full(len(days), np.nan) if table is None else table.to_numpy()[days, asset]
            for table in (prices.open, prices.volume)
        )
        coin = (np.abs(moves[weekend, asset] - 1) > 0).sum() > 0.15 * len(days)
        for day in np.flatnonzero(large[:, asset]) + 1:
            market = np.abs(np.log(moves[day - 1]))
            if (market > 0.1).sum() > max(2, np.isfinite(market).sum() / 2):
                continue
            ratio = _split_ratio(close[days, asset], opens, volume, int(days.searchsorted(day)), coin)
            if ratio or not coin:
                yield Jump(prices.tickers[asset], prices.dates[day], moves[day - 1, asset], ratio)


def _adjust(prices: Prices, jumps: list[Jump]) -> Prices:
    """Restate the days before each split in the new shares."""
    shares = pd.DataFrame(1.0, prices.dates, prices.tickers)
    for jump in jumps:
        shares.loc[prices.dates < jump.date, jump.ticker] *= jump.ratio
    tables = {name: table for name, table in prices.tables().items() if name != "raw_close"}
    return replace(prices, **{n: t * shares if n == "volume" else t / shares for n, t in tables.items()})


def settle_splits(prices: Prices, splits: Pairs | None, adjusted: Collection[str]) -> Prices:
    """
    Stop at a suspected split unless ``splits`` says what to do with it.

    :param splits: "adjust" or "keep", for all tickers or by ticker
    :param adjusted: The tickers whose closes the source calls adjusted; their jumps are only noted
    """
    default = splits if isinstance(splits, str) and "=" not in splits else None
    rules = {} if default else as_mapping("splits", splits, "AAPL=adjust,GE=keep")
    for rule in [default] if default else rules.values():
        check_choice("splits", rule, ("adjust", "keep"))
    rules = {ticker_key(ticker): rule for ticker, rule in rules.items()}
    groups: dict[str | None, list[Jump]] = {None: [], "adjust": [], "keep": []}
    for jump in find_jumps(prices):
        if jump.ratio:
            fallback = "keep" if jump.ticker in adjusted else default
            groups[rules.get(ticker_key(jump.ticker), fallback)].append(jump)
        elif jump.ticker not in adjusted:
            groups["keep"].append(jump)
    if groups[None]:
        first, *others = groups[None]
        raise UserError(
            f"{prices.source}: {first} looks like an unadjusted {first.kind}"
            f"{f' (also {listing(others, 5)})' if others else ''}. Use adjusted closes, or give "
            f"{option('splits', 'adjust')} to adjust it, or {option('splits', 'keep')} if the move is real; "
            f"{first.ticker}=adjust settles one ticker"
        )
    notes = [f"Adjusted for a {jump.kind}: {jump}" for jump in groups["adjust"]]
    if groups["keep"]:
        notes.append(f"Kept as real moves; check that none is a split: {listing(groups['keep'], 8)}")
    if groups["adjust"]:
        prices = _adjust(prices, groups["adjust"])
    return prices.noting(*notes)
