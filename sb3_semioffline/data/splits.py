"""Telling a split that the prices were not adjusted for from a real crash or rally. Moves here are in logs."""

import math

import numpy as np

from sb3_semioffline.data.asset_days import AssetDays

THREE_FOR_TWO = 1.5
SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 200, 1000)
RATIOS = np.array([THREE_FOR_TWO, *SIZES, *(1 / size for size in SIZES)])  # new shares for each old one
SMALLEST_STATED_RATIO = 1.2  # below this, an ordinary day's move could pass for the split

WINDOW = 20  # the days that set an asset's usual move and volume
UNUSUAL = 8  # a split stands out by this many usual moves
NEWS_VOLUME = 5  # times the volume that the split itself would explain
NEWS_VOLUME_THREE_FOR_TWO = 2.5
COIN_REAL_RATIOS = (0.1, 2)  # between these, a move is a coin's ordinary one: under tenfold up, under half down

# How far the move may miss the ratio, since the day's own return comes on top of a split. Real falls of a third are
# common and of a half not rare, so those must come closer, above all with no open or volume to go by.
TOLERANCE_WITH_EVIDENCE = {THREE_FOR_TWO: 0.02, 2: 0.06, 0.5: 0.06}
TOLERANCE_WITH_CLOSES_ALONE = {THREE_FOR_TWO: 0.0075, 2: 0.035, 0.5: 0.035}
TOLERANCE_IN_USUAL_MOVES = 4  # for larger ratios, kept within these bounds
TOLERANCE_BOUNDS = (0.06, 0.15)


def describe_split(ratio: float) -> str:
    """A ratio in words, such as "4-for-1 split"."""
    if ratio == THREE_FOR_TWO:
        return "3-for-2 split"
    return f"{ratio:g}-for-1 split" if ratio > 1 else f"1-for-{1 / ratio:g} reverse split"


def shows_stated_split(move: float, ratio: float) -> bool:
    """Whether a close's ``move``, as a factor, shows that a split which the source states is not adjusted for."""
    if not 0 < ratio < math.inf:
        return False
    size = abs(math.log(ratio))
    return size >= math.log(SMALLEST_STATED_RATIO) and abs(math.log(move * ratio)) < size / 3


def _tolerance(ratio: float, usual_move: float, has_evidence: bool) -> float:
    tolerances = TOLERANCE_WITH_EVIDENCE if has_evidence else TOLERANCE_WITH_CLOSES_ALONE
    return tolerances.get(ratio, float(np.clip(TOLERANCE_IN_USUAL_MOVES * usual_move, *TOLERANCE_BOUNDS)))


def _is_round_trip(closes: np.ndarray, day: int) -> bool:
    """Whether the move mostly undoes the one before, or is mostly undone by the next. A split lasts."""
    half_step = abs(math.log(closes[day] / closes[day - 1])) / 2
    if day >= 2 and abs(math.log(closes[day] / closes[day - 2])) < half_step:
        return True
    return day + 1 < len(closes) and abs(math.log(closes[day + 1] / closes[day - 1])) < half_step


def split_ratio(asset: AssetDays, day: int) -> float | None:
    """The ratio of the split that explains an asset's move on a day, or None if the move looks real."""
    if asset.is_failure(day) or _is_round_trip(asset.closes, day):
        return None
    past = slice(max(day - 1 - WINDOW, 0), day)
    past_moves = np.abs(np.diff(np.log(asset.closes[past])))
    usual_move = float(np.median(past_moves)) if len(past_moves) else 0.0
    step = math.log(asset.move(day))
    if abs(step) < UNUSUAL * usual_move:
        return None
    if len(past_moves) == WINDOW and not past_moves.any():
        return None  # a stale quote is catching up

    # A split takes effect overnight, so it shows best in the open.
    has_open = not np.isnan(asset.opens[day])
    overnight = math.log(asset.opens[day] / asset.closes[day - 1]) if has_open else step
    if abs(overnight) < abs(step) / 2:
        return None
    ratio = float(RATIOS[np.abs(np.log(RATIOS) + overnight).argmin()])
    if asset.is_coin and COIN_REAL_RATIOS[0] < ratio < COIN_REAL_RATIOS[1]:
        return None

    past_volumes = asset.volumes[past][asset.volumes[past] > 0]
    has_volume = len(past_volumes) > 0 and not np.isnan(asset.volumes[day])
    if has_volume:
        surge = asset.volumes[day] / np.median(past_volumes) / max(ratio, 1)
        if surge > (NEWS_VOLUME_THREE_FOR_TWO if ratio == THREE_FOR_TWO else NEWS_VOLUME):
            return None

    # Bad earnings often open a third down, so an open alone does not speak for a 3-for-2 split.
    has_evidence = has_volume or (has_open and ratio != THREE_FOR_TWO)
    miss = abs(math.log(ratio) + step)
    if has_evidence:
        miss = min(miss, abs(math.log(ratio) + overnight))
    # A coin never closes, so its open and volume say nothing of a night.
    return ratio if miss <= _tolerance(ratio, usual_move, has_evidence and not asset.is_coin) else None
