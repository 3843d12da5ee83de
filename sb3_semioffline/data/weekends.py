"""Which days an asset trades on. Most exchanges rest on Saturday and Sunday, and some on Friday and Saturday."""

from calendar import FRIDAY, SATURDAY, SUNDAY

import numpy as np
import pandas as pd

from sb3_semioffline.data.moves import previous_closes

FEWEST_WEEKS = 10  # a weekday that has been still for fewer may only be quiet
COIN_SHARE = 0.075  # of its days: half of the seventh that each weekday would have


def is_coin(dates: pd.DatetimeIndex, closes: np.ndarray) -> bool:
    """Whether an asset with these closes, given without gaps, moves on all of Friday, Saturday and Sunday."""
    weekdays = dates.day_of_week[1:][np.diff(closes) != 0]
    return all((weekdays == day).sum() > COIN_SHARE * len(dates) for day in (FRIDAY, SATURDAY, SUNDAY))


def find_padding(close: pd.DataFrame) -> np.ndarray:
    """Which closes only repeat the last one over an exchange's weekend, as in a file that joins stocks with coins."""
    weekdays = close.index.day_of_week.to_numpy()
    padding = np.zeros_like(close.to_numpy(), bool)
    if (weekdays >= SATURDAY).sum() < FEWEST_WEEKS:
        return padding
    change = close.to_numpy() - previous_closes(close)
    moved = np.abs(change) > 0
    for weekday in (FRIDAY, SATURDAY, SUNDAY):
        rows = weekdays == weekday
        has_traded = np.logical_or.accumulate(moved[rows])
        repeats = (change[rows] == 0) & ~has_traded
        padding[rows] = repeats & (repeats.sum(axis=0) >= FEWEST_WEEKS)
    works_sundays = moved[weekdays == SUNDAY].any(axis=0)
    padding[weekdays == FRIDAY] &= works_sundays
    # A price that hardly ever moves, as a money fund's, is not padded.
    return padding & (moved.sum(axis=0) > padding.sum(axis=0))
