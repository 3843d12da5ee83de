"""Telling from its numbers which columns of a table are one asset's bars."""

from collections.abc import Mapping
from itertools import combinations, permutations

import numpy as np

MOST_BAR_COLUMNS = 16
FEWEST_BAR_ROWS = 15
BAR_SAMPLE_ROWS = 200
WIDEST_RANGE = 5  # high less low, in typical changes from bar to bar
FOLLOWS_THE_CLOSE = 0.02  # a column whose ratio to the close varies by less than this share is a price
FEWEST_CROSSINGS = 0.25  # the share of bars on which open and close swap places


def find_bars(values: np.ndarray, crossing: bool = True) -> dict[str, int] | None:
    """
    The positions of two columns that lie within a narrow range that two others set. The first is taken for the open.

    :param values: Rows x columns
    :param crossing: Whether the two must keep swapping places, which several assets' closes seldom do
    """
    values = values[np.isfinite(values).all(axis=1)][:BAR_SAMPLE_ROWS]
    if len(values) < (FEWEST_BAR_ROWS if crossing else 2) or values.shape[1] > MOST_BAR_COLUMNS:
        return None
    never_below = (values[:, :, None] >= values[:, None, :]).all(axis=0)
    found: list[tuple[float, dict[str, int]]] = []
    for high, low in permutations(range(values.shape[1]), 2):
        between = sorted(set(np.flatnonzero(never_below[high] & never_below[:, low])) - {high, low})
        for first, second in combinations(between, 2):
            typical_range = np.median(values[:, high] - values[:, low])
            is_narrow = typical_range < WIDEST_RANGE * np.abs(np.diff(values[:, first])).mean()
            crossings = np.diff(values[:, first] > values[:, second]).mean()
            if not crossing or (is_narrow and crossings > FEWEST_CROSSINGS):
                found.append((typical_range, {"open": int(first), "high": high, "low": low, "close": int(second)}))
    return min(found, key=lambda candidate: candidate[0])[1] if found else None


def guess_roles(columns: Mapping[int, np.ndarray]) -> dict[str, int] | None:
    """
    For a hint: the likeliest role of each column of numbers, by its position. The volume is the next after the bars.

    :param columns: By position
    """
    positions = list(columns)
    if len(positions) == 1:
        return {"close": positions[0]}
    bars = find_bars(np.column_stack(list(columns.values())), crossing=False) if positions else None
    if bars is None:
        return None
    roles = {role: positions[place] for role, place in bars.items()}
    # An average price or an adjusted close can stand between the bars and the volume.
    later = {i: columns[i] / columns[roles["close"]] for i in positions if i > max(roles.values())}
    volumes = [i for i, ratio in later.items() if np.nanstd(ratio) > FOLLOWS_THE_CLOSE * np.nanmean(ratio)]
    return roles | {"volume": volumes[0]} if volumes else roles
