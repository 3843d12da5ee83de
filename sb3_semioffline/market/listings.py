"""When each asset can be traded, and when its listing ends."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.market.calendar import YEAR, Calendar

# An asset that ends below this share of its year's high is taken to have failed, and not to have been bought.
FAILURE_PRICE = 0.5
# What holders of a failed stock lose after its last listed price (Shumway, "The Delisting Bias in CRSP Data").
FAILURE_LOSS = 0.3
# A bar with no range is locked at a price limit only if most of so many bars before it had a range.
RANGE_HISTORY = 60
SMALLEST_MOVE = 1e-4


class Delistings(NamedTuple):
    """
    :param days: Days x assets: 1 on the day that an asset becomes cash
    :param losses: For each asset, the share of its last price that is lost then, by default
    """

    days: np.ndarray
    losses: np.ndarray


def happened_recently(happened: np.ndarray, grace: int) -> np.ndarray:
    """Days x assets: whether it happened on that day or within the ``grace`` bars before it."""
    days = np.arange(len(happened))[:, None]
    last_time = np.maximum.accumulate(np.where(happened, days, -grace))
    return days - last_time < grace


def last_priced_days(prices: Prices) -> np.ndarray:
    """The number of each asset's last day with a price; -1 if it has none."""
    days = np.arange(len(prices.dates))[:, None]
    return np.where(prices.close.notna(), days, -1).max(axis=0)


def tradable_days(prices: Prices) -> pd.DataFrame:
    """Days with a price, less those with no volume or locked at a limit, where the data can tell."""
    priced = prices.close.notna()
    tradable = priced
    if prices.volume is not None:
        # Some sources write zero for every volume of an asset, such as an index.
        reports_volume = (prices.volume > 0).cummax()
        tradable = tradable & ~((prices.volume == 0) & reports_volume)
    if prices.high is not None and prices.low is not None and not prices.is_intraday:  # a minute can have one trade
        # Some files copy the close into every field, for part of their history or all of it.
        has_range = (prices.high > prices.low).astype(float).where(priced)
        reports_ranges = has_range.rolling(RANGE_HISTORY, min_periods=1).mean().ffill().shift() > 0.5
        moved = (prices.close / prices.close.ffill().shift() - 1).abs() > SMALLEST_MOVE
        tradable = tradable & ~((prices.high == prices.low) & moved & reports_ranges)
    return tradable


def find_delistings(prices: Prices, calendar: Calendar) -> Delistings:
    """
    The assets whose prices end for good. One that has a price again, however much later, was only suspended.

    Telling the two apart takes later rows. In a real market it is public at once, so a fill may know it,
    but no input may.
    """
    close = prices.close.to_numpy()
    days = np.zeros(close.shape)
    losses = np.zeros(close.shape[1])
    for asset, last in enumerate(last_priced_days(prices)):
        if last < 0:
            continue
        if close[last, asset] == 0:
            days[last, asset] = 1
            losses[asset] = 1
        elif last + calendar.grace < len(close):
            days[last + calendar.grace, asset] = 1
            high = np.nanmax(close[max(last + 1 - calendar.bars_in(YEAR), 0) : last + 1, asset])
            losses[asset] = FAILURE_LOSS if close[last, asset] < FAILURE_PRICE * high else 0
    return Delistings(days, losses)
