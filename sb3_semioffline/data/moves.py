"""How far a price can move. These limits tell errors from real crashes and rallies."""

import numpy as np
import pandas as pd

# Each is a factor between one close and the next.
SPIKE = 3  # out and back again by this much is a bad print
WILD = 6  # real days of coins reach a little over 5, and a slipped decimal point is 10
COLLAPSE = 25  # -96%. Failures lose 90% in a day, and pounds in place of pence lose 99%

NEARBY = 10  # the priced days within which a spike comes back, and a failure shows


def _filled(close: pd.DataFrame) -> np.ndarray:
    """The closes, carried through their gaps. Looking for a gap is much quicker than filling none."""
    values = close.to_numpy()
    return close.ffill().to_numpy() if np.isnan(values).any() else values


def previous_closes(close: pd.DataFrame) -> np.ndarray:
    """For each day, each asset's latest close before it; NaN where there is none."""
    previous = np.full_like(close.to_numpy(), np.nan)
    previous[1:] = _filled(close)[:-1]
    return previous


def moves_of(close: pd.DataFrame) -> np.ndarray:
    """Each close as a multiple of the asset's previous one."""
    values = close.to_numpy()
    moves = np.empty_like(values)
    moves[:1] = np.nan
    np.divide(values[1:], _filled(close)[:-1], out=moves[1:])
    return moves


def beyond(moves: np.ndarray | float, factor: float) -> np.ndarray:
    """Which moves are a rise or a fall by more than the factor."""
    return np.greater(moves, factor) | np.less(moves, 1 / factor)
