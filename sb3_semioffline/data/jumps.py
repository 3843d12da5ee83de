"""Finding the large lasting moves in prices, and saying what each looks like."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from sb3_semioffline.data.asset_days import AssetDays
from sb3_semioffline.data.moves import COLLAPSE, SPIKE, WILD, beyond, moves_of
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.columns import SPLIT_NAMES, is_named
from sb3_semioffline.data.splits import shows_stated_split, split_ratio
from sb3_semioffline.data.times import stamp

LARGE = 1.42  # the least move that is looked at: a 3-for-2 split on a good day
CRASH = 0.1  # in logs. When most assets move by this much, the market did, and none of them split
FEWEST_IN_A_CRASH = 3


class Kind(Enum):
    """What a jump looks like."""

    REAL = auto()
    REOPENING = auto()  # real, after a long gap
    STATED_SPLIT = auto()  # the source has a column of splits, and this is one of them
    SPLIT = auto()
    IMPOSSIBLE = auto()
    REUSED_TICKER = auto()
    WILD_FIRST_CLOSE = auto()
    WILD_LAST_CLOSE = auto()


@dataclass(frozen=True)
class Jump:
    """
    A large move in a close.

    :param date: The first day at the new price; ``previous_date`` is the last at the old one
    :param move: The new price as a multiple of the old
    :param ratio: New shares for each old one, if a split would explain it
    """

    ticker: str
    previous_date: pd.Timestamp
    date: pd.Timestamp
    move: float
    kind: Kind
    ratio: float | None = None

    def __str__(self) -> str:
        return f"{self.ticker} {self.move - 1:+.1%} on {stamp(self.date)}"


def _impossibility(asset: AssetDays, day: int) -> Kind | None:
    """Why a move cannot be real, if it cannot."""
    move = asset.move(day)
    if not beyond(move, WILD) or asset.is_failure(day):
        return None
    # In these two cases nothing shows that the earlier price belongs to this asset.
    if asset.follows_long_gap(day):
        return Kind.REUSED_TICKER
    if day == 1:
        return Kind.WILD_FIRST_CLOSE
    if 1 / COLLAPSE <= move < 1:
        return None
    return Kind.WILD_LAST_CLOSE if asset.is_last(day) else Kind.IMPOSSIBLE


def _is_market_wide(moves: np.ndarray) -> bool:
    """Whether most of the assets' moves on one day are a crash's, or a rebound's."""
    n_large = (np.abs(np.log(moves)) > CRASH).sum()
    return bool(n_large >= FEWEST_IN_A_CRASH and n_large > np.isfinite(moves).sum() / 2)


def _is_worth_a_note(asset: AssetDays, day: int, is_adjusted: bool) -> bool:
    """Coins leap often, and adjusted closes are less in doubt, so their moves must be larger."""
    if asset.is_coin:
        return bool(beyond(asset.move(day), WILD))
    return bool(beyond(asset.move(day), SPIKE if is_adjusted else LARGE))


def _classify(asset: AssetDays, day: int, is_adjusted: bool, is_market_wide: bool) -> tuple[Kind | None, float | None]:
    """A large move's kind, or None if it is not worth a word; and the ratio of a split that would explain it."""
    impossibility = _impossibility(asset, day)
    if is_market_wide and not impossibility:
        return None, None
    ratio = split_ratio(asset, day)
    if asset.follows_long_gap(day):  # any move can then happen to be near a split's ratio
        return impossibility or Kind.REOPENING, ratio
    if ratio and not is_adjusted and impossibility in (None, Kind.IMPOSSIBLE):
        return Kind.SPLIT, ratio
    if impossibility:
        return impossibility, ratio
    if ratio or _is_worth_a_note(asset, day, is_adjusted):
        return Kind.REAL, ratio
    return None, None


def _wild_last_raw_closes(prices: Prices) -> Iterator[Jump]:
    """Orders are counted at the last close as given, which can be wrong while the adjusted one is right."""
    if prices.raw_close is prices.close:
        return
    all_closes = prices.close.to_numpy()
    all_raw_closes = prices.raw_close.to_numpy()
    for column, ticker in enumerate(prices.tickers):
        rows = np.flatnonzero(all_closes[:, column] > 0)[-2:]
        if len(rows) < 2:
            continue
        before, last = rows
        move = all_closes[last, column] / all_closes[before, column]
        raw_move = all_raw_closes[last, column] / all_raw_closes[before, column]
        # A real split moves only the raw close too, so the limit is the widest.
        if beyond(raw_move, COLLAPSE) and not beyond(move, LARGE):
            yield Jump(ticker, prices.dates[before], prices.dates[last], raw_move, Kind.WILD_LAST_CLOSE)


def find_jumps(prices: Prices, adjusted: Collection[str]) -> Iterator[Jump]:
    """
    The jumps that need settling, or are worth a note.

    :param prices: Without spikes
    :param adjusted: The tickers whose closes the source calls adjusted, and so are not suspected of splits
    """
    moves = moves_of(prices.close)
    moves[moves == 0] = np.nan  # a total loss is not in doubt
    large = beyond(moves, LARGE)
    stated = next((table.to_numpy() for name, table in prices.extras.items() if is_named(name, SPLIT_NAMES)), None)
    # Vendors write 0 or 1 on a day with no split.
    to_examine = large if stated is None else large | ((stated > 0) & (stated != 1) & ~np.isnan(moves))

    for column in np.flatnonzero(to_examine.any(axis=0)):
        asset = AssetDays.of(prices, int(column))
        for row in np.flatnonzero(to_examine[:, column]):
            day = int(asset.rows.searchsorted(row))
            kind: Kind | None = None
            ratio = None
            if stated is not None and shows_stated_split(asset.move(day), stated[row, column]):
                kind = Kind.STATED_SPLIT
                ratio = float(stated[row, column])
            elif large[row, column]:
                kind, ratio = _classify(asset, day, asset.ticker in adjusted, _is_market_wide(moves[row]))
            if kind:
                yield Jump(asset.ticker, asset.dates[day - 1], asset.dates[day], asset.move(day), kind, ratio)
    yield from _wild_last_raw_closes(prices)
