"""
Rounding orders to whole lots.

Rounding each order towards zero would leave a small account a third in cash. Here orders are rounded down
together, and the money that this frees buys back the lots that bring the account closest to what it wanted.
Closeness is the sum of the squared errors in money: each asset's, and that of the total invested.
"""

import numpy as np

from sb3_semioffline.market.arrays import total, worth

# A share of a lot that is no more than a rounding error.
SLACK = 1e-7
# An account trades only if its squared error is this many times what trading can make it. Otherwise it
# would swap lots to and fro each day, wherever two roundings are nearly as good.
TOLERATED_ERROR = 1.15


def round_down(shares: np.ndarray, lot: np.ndarray) -> np.ndarray:
    return np.floor(shares / lot + SLACK) * lot


def nearest_lots(wanted: np.ndarray, held: np.ndarray, lot: np.ndarray) -> np.ndarray:
    """For an account that needs no cash: each order to the nearest lot. None is rounded past closing a position."""
    orders = np.round(wanted / lot) * lot
    overshoots = (held != 0) & ((held + orders) * (held + wanted) <= 0) & (held * (held + wanted) >= 0)
    return np.where(overshoots, -held, orders)


def round_to_lots(
    wanted: np.ndarray,
    held: np.ndarray,
    cash: np.ndarray,
    price: np.ndarray,
    lot: np.ndarray,
    cost_rate: float,
    most_shares: np.ndarray | float = np.inf,
) -> np.ndarray:
    """
    The affordable orders in whole lots that come closest to ``wanted``. A whole position can always be sold.

    :param wanted: Affordable orders in fractions of shares, negative for sales
    :param held: The shares held
    :param lot: The shares in a lot
    :param cost_rate: The share of each trade's value that it costs
    :param most_shares: No purchase is rounded up to a position above this
    """
    orders = np.maximum(round_down(wanted, lot), -held)
    # An order that needed no rounding stays as it is: it may be zero because the asset is not trading.
    was_rounded = wanted - orders > SLACK * lot
    # Each pass adds at most a lot to each order. Cheap assets can take several, for dear ones that are out of reach.
    while was_rounded.any():
        larger = round_down(orders, lot) + lot
        allowed = was_rounded & ((larger <= 0) | (held + larger <= most_shares + SLACK * lot))
        missing = (wanted - orders) * price
        step = (larger - orders) * price
        # Selling a lot less forgoes its price after costs. Buying a lot more takes its price and the costs.
        outlay = step * np.where(orders < 0, 1 - cost_rate, 1 + cost_rate)
        cash_left = cash - worth(orders, price) - cost_rate * worth(abs(orders), price)
        chosen = _choose_round_ups(allowed, missing, step, outlay, cash_left)
        if not chosen.any():
            break
        orders = np.where(chosen, larger, orders)
    return orders


def _choose_round_ups(
    allowed: np.ndarray, missing: np.ndarray, step: np.ndarray, outlay: np.ndarray, cash: np.ndarray
) -> np.ndarray:
    """
    Which orders to round up: the most useful first, while the cash lasts and they lower the error.

    :param missing: The money by which each position falls short with its order as it stands
    :param step: The money that rounding up adds to it
    :param outlay: The cash that this takes
    """
    # Rounding up adds step * (step - 2 * missing) to an asset's squared error. Divided by step, the money
    # that it takes, that gives the ranking.
    ranking = np.argsort(step - 2 * missing, axis=-1, kind="stable")
    waiting, missing, step, outlay = (np.take_along_axis(x, ranking, -1) for x in (allowed, missing, step, outlay))
    uninvested = total(missing)
    chosen = np.zeros_like(waiting)
    while True:
        # It also adds step * (step - 2 * uninvested) to the total's squared error. The two changes sum to
        # 2 * step * (step - missing - uninvested), so a lot helps while that is negative.
        waiting &= (outlay <= cash) & (step - missing < uninvested)
        if not waiting.any():
            break
        # Take the leading run that fits. The next round goes on with the cheaper lots behind it.
        fits = np.cumsum(outlay * waiting, -1) <= cash
        helps = np.cumsum(step * waiting, -1) - missing < uninvested
        taken = waiting & np.logical_and.accumulate(~waiting | (fits & helps), axis=-1)
        chosen |= taken
        waiting &= ~taken
        cash = cash - total(outlay * taken)
        uninvested = uninvested - total(step * taken)
    return np.take_along_axis(chosen, np.argsort(ranking, axis=-1), -1)


def is_worth_trading(wanted: np.ndarray, rounded: np.ndarray, price: np.ndarray) -> np.ndarray:
    """For each account, whether the rounded orders bring it clearly closer to what it wants than holding does."""

    def squared_error(missing_shares: np.ndarray) -> np.ndarray:
        missing = missing_shares * price
        return total(missing**2) + total(missing) ** 2

    return squared_error(wanted) > TOLERATED_ERROR * squared_error(wanted - rounded)
