"""Opens, highs, lows and volumes that can be trusted beside the closes. Later days never decide about a day."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sb3_semioffline.data.moves import WILD, beyond, moves_of, previous_closes
from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import name_cells

ROUNDING = 1.002  # how far a close may lie outside its day's range
AUCTION = 1.02  # how far an open may: an opening auction can print a little outside it
MOST_MISSES = 0.05  # the share of a ticker's closes that may lie outside their range
FARTHEST_OPEN = 1.5  # from both neighbouring closes, for an open with no range to check it by
MOST_LEAN = 0.75  # the net share of such opens that may lie to one side of both closes
GRACE_DAYS = 2  # so that the first few days cannot exceed that share by chance
SMALLEST_MOVE = 1.0001  # anything less is rounding


def _out_of_range(close: np.ndarray, high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """
    Where the bars are on another basis than the closes, as when only the closes are adjusted.

    A small adjustment leaves many closes inside their range by chance, so a ticker's record so far
    counts too, and so does that of the other tickers on the day.
    """
    outside = (close > high * ROUNDING) | (close * ROUNDING < low)
    if not outside.any():
        return outside
    known = ~np.isnan(close + high + low)
    misses = outside.cumsum(axis=0, dtype=np.int32)
    days = known.cumsum(axis=0, dtype=np.int32)
    wrong = outside | ((misses > 1) & (misses > MOST_MISSES * days))
    n_wrong = (wrong & known).sum(axis=1)
    most_are_wrong = (n_wrong > 1) & (n_wrong > known.sum(axis=1) / 2)
    return wrong | most_are_wrong[:, None]


def _astray(opens: np.ndarray, close: pd.DataFrame) -> np.ndarray:
    """Where opens are far from the closes before and after them, or have nearly always been to one side."""
    before = previous_closes(close)
    above = opens / np.fmax(close.to_numpy(), before)
    below = np.fmin(close.to_numpy(), before) / opens
    lean = np.cumsum(above > ROUNDING, axis=0) - np.cumsum(below > ROUNDING, axis=0)
    days = np.cumsum(~np.isnan(above), axis=0)
    return (above > FARTHEST_OPEN) | (below > FARTHEST_OPEN) | (np.abs(lean) > MOST_LEAN * days + GRACE_DAYS)


def _disagreements(bars: Mapping[str, np.ndarray], raw: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each field of the bars, where it does not agree with the closes as they were given."""
    unknown = np.broadcast_to(np.nan, raw.shape)
    high = bars.get("high", unknown)
    low = bars.get("low", unknown)
    wrong = dict.fromkeys(bars, _out_of_range(raw.to_numpy(), high, low))
    if "open" in bars:
        opens = bars["open"]
        wrong["open"] = wrong["open"] | (opens > high * AUCTION) | (opens * AUCTION < low)
        unchecked = (np.isnan(high) | np.isnan(low)) & ~np.isnan(opens)
        if unchecked.any():
            wrong["open"] |= unchecked & _astray(opens, raw)
    return wrong


def _without_wild_opens(opens: pd.DataFrame, close: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """An open far from the closes on both sides is a spike, even if the day's high or low repeats the error."""
    wild = beyond(opens.to_numpy() / close.to_numpy(), WILD)
    if wild.any():
        before = previous_closes(close)
        wild &= beyond(opens.to_numpy() / before, WILD) | np.isnan(before)
    if not wild.any():
        return opens
    notes.append(f"Left out wild opens; those days fill at the close: {listing(name_cells(close, wild), 8)}")
    return opens.mask(wild)


def clean_bars(
    tables: Mapping[str, pd.DataFrame], close: pd.DataFrame, raw: pd.DataFrame, notes: list[str]
) -> dict[str, pd.DataFrame]:
    """
    The opens, highs and lows that agree with the closes, adjusted like them.

    :param tables: The source's tables by field
    :param close: The adjusted closes; ``raw`` are the closes as given
    :param notes: Is added to
    """
    given = {field: tables[field].to_numpy() for field in ("open", "high", "low") if field in tables}
    if not given:
        return {}
    zeros = {field: values == 0 for field, values in given.items()}  # what vendors write for a price that they lack
    bars = {field: np.where(zeros[field], np.nan, given[field]) for field in given if zeros[field].any()}
    bars = given | bars
    wrong = _disagreements(bars, raw)

    adjustment = close.to_numpy() / raw.to_numpy()  # NaN, which empties the bar, on a day with no close
    needs_adjusting = not (adjustment == 1).all()
    kept = {}
    lost = np.zeros_like(adjustment, bool)
    for field, values in bars.items():
        lost |= zeros[field] | (wrong[field] & ~np.isnan(values))
        if needs_adjusting or wrong[field].any():
            values = np.where(wrong[field], np.nan, values * adjustment)
        if not np.isnan(values).all():
            kept[field] = pd.DataFrame(values, raw.index, raw.columns, copy=False)
    if lost.any():
        counts = [f"{ticker} ({n} days)" for ticker, n in zip(raw.columns, lost.sum(axis=0), strict=True) if n]
        notes.append(
            "Left out opens, highs and lows that do not agree with the close, as when only the close "
            f"is adjusted; such days fill at the close: {listing(counts, 8)}"
        )
    if "open" in kept:
        kept["open"] = _without_wild_opens(kept["open"], close, notes)
    return kept


def _shows_trading(close: pd.DataFrame, raw: pd.DataFrame, bars: Mapping[str, pd.DataFrame]) -> np.ndarray:
    """Where the price moved. A dividend during a suspension moves only one of the two closes."""
    moved = beyond(moves_of(close), SMALLEST_MOVE) & beyond(moves_of(raw), SMALLEST_MOVE)
    if "high" in bars and "low" in bars:
        # Vendors fill a suspension with copies of the last bar, so a range counts only if it is new.
        has_range = (bars["high"] > bars["low"]).to_numpy()
        is_new = beyond(moves_of(bars["high"]), SMALLEST_MOVE) | beyond(moves_of(bars["low"]), SMALLEST_MOVE)
        moved |= has_range & is_new
    return moved


def clean_volume(
    volume: pd.DataFrame, close: pd.DataFrame, raw: pd.DataFrame, bars: Mapping[str, pd.DataFrame], notes: list[str]
) -> pd.DataFrame:
    """
    The volumes of the priced days. One that has turned to 0 while the price moves is missing, and becomes NaN.

    :param bars: As :func:`clean_bars` returns them
    :param notes: Is added to
    """
    priced = ~np.isnan(close.to_numpy())
    if not priced.all():
        volume = volume.where(priced)
    zero = volume.to_numpy() == 0
    if not zero.any():
        return volume
    zero &= np.logical_or.accumulate(volume.to_numpy() > 0)  # an index, say, never had a volume to lose
    missing = zero & _shows_trading(close, raw, bars)

    # A traded price can stand still for a day. So that day is missing too, unless its bar is flat as in a halt.
    was_missing = previous_closes(pd.DataFrame(missing.astype(float)).where(priced)) == 1
    is_flat = (bars["high"] == bars["low"]).to_numpy() if "high" in bars and "low" in bars else np.False_
    missing |= zero & was_missing & ~is_flat
    if not missing.any():
        return volume
    tickers = listing(close.columns[missing.any(axis=0)], 8)
    notes.append(f"Took volumes of 0 as missing on days when the price moved, so those days can be traded: {tickers}")
    return volume.mask(missing)
