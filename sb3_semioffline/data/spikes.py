"""Finding spikes: prices that leap away and come straight back, as when a few days are in pounds among pence."""

import numpy as np
import pandas as pd

from sb3_semioffline.data.moves import NEARBY, SPIKE, beyond, moves_of

BACK = 2  # a price has come back when it is within this factor of where it left


def _spikes_of_asset(closes: np.ndarray) -> np.ndarray:
    """Which of one asset's closes, given without gaps, lie between a leap and the leap back."""
    leaps = np.flatnonzero(beyond(closes[1:] / closes[:-1], SPIKE)) + 1
    spikes = np.zeros(len(closes), bool)
    for out in leaps:
        if spikes[out - 1]:
            continue  # this leap is within a spike, or its way back
        ends = leaps[(leaps > out) & (leaps <= out + NEARBY)]
        returns = ends[~beyond(closes[ends] / closes[out - 1], BACK)]
        if len(returns):
            spikes[out : returns[0]] = True
    return spikes


def find_spikes(close: pd.DataFrame) -> np.ndarray:
    """Which of these positive closes, days x tickers, belong to a spike."""
    values = close.to_numpy()
    spikes = np.zeros_like(values, bool)
    for asset in np.flatnonzero(beyond(moves_of(close), SPIKE).any(axis=0)):
        priced = ~np.isnan(values[:, asset])
        spikes[priced, asset] = _spikes_of_asset(values[priced, asset])
    return spikes
