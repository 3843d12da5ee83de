"""One asset's priced days, as the checks on its jumps see them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sb3_semioffline.data.moves import NEARBY
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.weekends import is_coin

LONG_GAP = pd.Timedelta(days=60)
LONGEST_HOLIDAY = 5  # an asset with no price on more of the source's last days has ended
TURMOIL = 1.8  # nearly a halving or a doubling


@dataclass(frozen=True)
class AssetDays:
    """
    Arrays over the days on which an asset has a positive close. A ``day`` is a position among these.

    :param rows: Each day's row in the prices
    :param opens: NaN where unknown, as are ``volumes``
    :param is_coin: Whether it trades every day of the week
    :param has_ended: Whether its prices end before the source's do, or in a total loss
    """

    ticker: str
    rows: np.ndarray
    dates: pd.DatetimeIndex
    closes: np.ndarray
    opens: np.ndarray
    volumes: np.ndarray
    is_coin: bool
    has_ended: bool

    @classmethod
    def of(cls, prices: Prices, asset: int) -> "AssetDays":
        """The days of the ticker at position ``asset``."""
        all_closes = prices.close.iloc[:, asset].to_numpy()
        rows = np.flatnonzero(all_closes > 0)

        def column(table: pd.DataFrame | None) -> np.ndarray:
            return np.full(len(rows), np.nan) if table is None else table.iloc[:, asset].to_numpy()[rows]

        days_after = len(all_closes) - 1 - rows[-1]
        return cls(
            ticker=prices.tickers[asset],
            rows=rows,
            dates=prices.dates[rows],
            closes=all_closes[rows],
            opens=column(prices.open),
            volumes=column(prices.volume),
            is_coin=is_coin(prices.dates[rows], all_closes[rows]),
            has_ended=days_after > LONGEST_HOLIDAY or bool((all_closes == 0).any()),
        )

    def move(self, day: int) -> float:
        """The day's close as a multiple of the one before."""
        return self.closes[day] / self.closes[day - 1]

    def is_last(self, day: int) -> bool:
        return day == len(self.closes) - 1

    def follows_long_gap(self, day: int) -> bool:
        return self.dates[day] - self.dates[day - 1] > LONG_GAP

    def is_failure(self, day: int) -> bool:
        """
        Whether a fall on this day looks like a failure: it is the asset's last, or the days around it are in turmoil.

        A split or a change of unit is one step between calm days.
        """
        if self.move(day) > 1:
            return False
        if self.is_last(day) and self.has_ended:
            return True
        before = self.closes[max(day - NEARBY, 0) : day]
        after = self.closes[day : day + NEARBY]
        return before.max() / before[-1] > TURMOIL or after.max() / after.min() > TURMOIL
