"""Markets with a known edge, for checking that an agent finds one, and none where there is none."""

import numpy as np
import pandas as pd

from sb3_semioffline.errors import check_choice

EDGES = {"momentum": 1, "reversion": -1, "none": 0}  # the sign with which a recent move carries on
FIRST_DAY = "2000-01-03"
LATEST_DAY = "2025-12-31"
FIRST_PRICE = 50
DAILY_GROWTH = 1.0002
OWN_VOLATILITY = 0.014
MARKET_VOLATILITY = 0.009
SECTOR_VOLATILITY = 0.004
N_SECTORS = 4
LAG = 2  # days, which leave time to decide at one close and fill at the next


def _dates(days: int) -> pd.DatetimeIndex:
    """Business days. Too many to fit begin earlier, as dates in the future are refused."""
    dates = pd.bdate_range(FIRST_DAY, periods=days, name="date")
    if (dates > LATEST_DAY).any():
        return pd.bdate_range(end=LATEST_DAY, periods=days, name="date")
    return dates


def synthetic_prices(
    edge: str = "momentum",
    *,
    assets: int = 30,
    days: int = 3000,
    strength: float = 0.1,
    horizon: int = 20,
    shift_day: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """
    Daily closes from 2000 on. Returns are a market factor, one of four sector factors and own noise.

    :param edge: An asset's own recent move continues (``momentum``), is given back (``reversion``),
        or says nothing (``none``)
    :param strength: The predictable part of a day's own move, as a share of its noise
    :param horizon: The number of days that the recent move covers
    :param shift_day: From this day on volatility doubles, and sectors are dealt again and matter more
    :return: A table of ``days`` x ``assets``, the same for the same ``seed``
    """
    check_choice("edge", edge, EDGES)
    rng = np.random.default_rng(seed)
    noise = pd.DataFrame(rng.normal(0, OWN_VOLATILITY, (days, assets)))
    # A mean over the horizon is smaller than one day's noise by the horizon's square root.
    recent = noise.ewm(span=horizon, adjust=False).mean().shift(LAG).fillna(0) * horizon**0.5
    recent.iloc[:horizon] = 0
    own = (noise + EDGES[edge] * strength * recent).to_numpy()
    market = rng.normal(0, MARKET_VOLATILITY, (days, 1))
    sectors = rng.normal(0, SECTOR_VOLATILITY, (days, N_SECTORS))
    moves = own + market + sectors[:, rng.integers(N_SECTORS, size=assets)]
    if shift_day is not None:
        shifted = own + 0.5 * market + 2 * sectors[:, rng.integers(N_SECTORS, size=assets)]
        moves[shift_day:] = 2 * shifted[shift_day:]
    closes = FIRST_PRICE * (DAILY_GROWTH + moves).cumprod(axis=0)
    return pd.DataFrame(closes, _dates(days), [f"A{i:03d}" for i in range(assets)])
