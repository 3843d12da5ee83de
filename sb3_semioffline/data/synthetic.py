"""Markets with a known edge, for checking that an agent finds one, and none where there is none."""

import numpy as np
import pandas as pd

from sb3_semioffline.errors import check_choice

EDGES = ("momentum", "reversion", "none")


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
    """
    check_choice("edge", edge, EDGES)
    rng = np.random.default_rng(seed)
    noise = pd.DataFrame(rng.normal(0, 0.014, (days, assets)))
    # The lag of two days leaves time to decide at one close and fill at the next.
    recent = noise.ewm(span=horizon, adjust=False).mean().shift(2).fillna(0) * horizon**0.5
    recent.iloc[:horizon] = 0
    own = (noise + {"momentum": 1, "reversion": -1, "none": 0}[edge] * strength * recent).to_numpy()
    market, sectors = rng.normal(0, 0.009, (days, 1)), rng.normal(0, 0.004, (days, 4))
    moves = own + market + sectors[:, rng.integers(4, size=assets)]
    if shift_day is not None:
        shifted = own + 0.5 * market + 2 * sectors[:, rng.integers(4, size=assets)]
        moves[shift_day:] = 2 * shifted[shift_day:]
    dates = pd.bdate_range("2000-01-03", periods=days, name="date")
    return pd.DataFrame(50 * (1.0002 + moves).cumprod(0), dates, [f"A{i:03d}" for i in range(assets)])
