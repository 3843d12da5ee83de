"""How far a day's inputs lie outside those that an agent was trained on."""

import numpy as np
import pandas as pd

from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.market.market import Market

USUAL = (0.005, 0.995)  # the quantiles between which training's values count as familiar
MOST_ROWS = 500_000  # asset-days; a sample of days serves beyond them


def novelty(trained: Market, days: range, market: Market, day: int) -> pd.DataFrame:
    """
    A row an input, the strangest first.

    | column | meaning |
    |---|---|
    | today | Its mean over the assets |
    | low, high | The range that held 99% of those means in training |
    | beyond | How far today's lies outside that range, in training's deviations; 0 within it |
    | assets_outside | The share of assets that lie outside the range of 99% of training's own values |

    :param days: Those of ``trained`` that the agent learned from
    """
    sampled = np.array(days)[:: len(days) * len(trained.tickers) // MOST_ROWS + 1]
    sampled = sampled[trained.active[sampled].any(1)]
    inputs = trained.indicators[sampled][..., :-1]
    means = (inputs * trained.equal_weights(sampled)[..., None]).sum(1)
    low, high = np.quantile(means, USUAL, axis=0)
    own_low, own_high = np.quantile(inputs[trained.active[sampled]], USUAL, axis=0)

    now = market.indicators[day][:, :-1]
    shares = market.equal_weights(np.asarray(day))
    today = shares @ now
    table = {
        "today": today,
        "low": low,
        "high": high,
        "beyond": abs(today - today.clip(low, high)) / (means.std(0) + TINY),
        "assets_outside": shares @ ((now < own_low) | (now > own_high)),
    }
    frame = pd.DataFrame(table, pd.Index(market.names[:-1], name="input"))
    return frame.sort_values(["beyond", "assets_outside"], ascending=False)
