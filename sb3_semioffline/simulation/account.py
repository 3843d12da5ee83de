"""
The one accounting function, for envs, gradients, baselines, backtests and orders.

It takes NumPy arrays or torch tensors, for one account or a batch; ``market/arrays.py`` gives their shapes.
"""

from typing import Generic, NamedTuple

import numpy as np

from sb3_semioffline.market.arrays import TINY, Array, at_most_one, namespace, positive, total, worth
from sb3_semioffline.simulation.lots import round_to_lots


class Account(NamedTuple, Generic[Array]):
    """
    What is held, and its value at one close.

    :param shares: Adjusted shares of each asset
    :param wealth: The cash plus the value of the shares
    :param weights: Each asset's share of the wealth
    """

    cash: Array
    shares: Array
    wealth: Array
    weights: Array


class Quotes(NamedTuple, Generic[Array]):
    """
    What the market does to orders between two closes.

    :param price: The price at which orders fill
    :param tradable: Whether they do fill
    :param close: The closes at the end of the step
    :param lot: The adjusted shares in a lot, or None for fractions
    :param delisted: 1 where the asset becomes cash, or None
    :param recovery: The share of its last price that a delisted asset pays
    """

    price: Array
    tradable: Array
    close: Array
    lot: Array | None = None
    delisted: Array | None = None
    recovery: Array | float = 1.0


class Settlement(NamedTuple, Generic[Array]):
    """
    :param account: At the next close
    :param traded: Shares bought, negative where sold
    :param price: The price at which they filled
    :param cost: Commission and slippage, in money
    :param credit: Each asset's gain after costs, over the earlier wealth; the sum is the account's return
    """

    account: Account[Array]
    traded: Array
    price: Array
    cost: Array
    credit: Array


def mark(cash: Array, shares: Array, close: Array) -> Account[Array]:
    """Value cash and shares at a close."""
    wealth = cash + worth(shares, close)
    per_wealth = 1 / (wealth + TINY)  # one division for the account, and not one for each asset
    return Account(cash, shares, wealth, shares * close * per_wealth)


def affordable(account: Account[Array], orders: Array, price: Array, cost_rate: float) -> Array:
    """
    Sell no more than is held, then shrink all purchases alike until the cash covers them and their costs.

    :param orders: Shares to buy, negative to sell
    :param cost_rate: The share of each trade's value that it costs
    """
    purchases = positive(orders)
    wanted_sales = purchases - orders
    sales = namespace(orders).minimum(wanted_sales, account.shares)
    cash_after_sales = account.cash + worth(sales, price) * (1 - cost_rate)
    budget = cash_after_sales / (1 + cost_rate)
    spend = worth(purchases, price)
    return purchases * at_most_one(budget / (spend + TINY)) - sales


def settle(account: Account[Array], orders: Array, quotes: Quotes[Array], cost_rate: float) -> Settlement[Array]:
    """Fill share orders as far as the market and the cash allow, and carry the account to the next close."""
    traded = affordable(account, orders * quotes.tradable, quotes.price, cost_rate)
    if quotes.lot is not None:
        assert isinstance(traded, np.ndarray), "lots have no gradient, so tensors trade in fractions"
        # The orders were whole lots, but a higher price at the fill may have shrunk the purchases to fractions.
        as_ordered = account.shares + orders
        traded = round_to_lots(
            traded, account.shares, account.cash, quotes.price, quotes.lot, cost_rate, most_shares=as_ordered
        )
    value = traded * quotes.price
    costs = abs(value) * cost_rate
    spent = value + costs
    shares = account.shares + traded

    if quotes.delisted is not None:
        delisted_shares = shares * quotes.delisted
        spent = spent - delisted_shares * quotes.close * quotes.recovery
        shares = shares - delisted_shares

    cash = positive(account.cash - total(spent))  # spending it all can leave a negative rounding error
    per_wealth = 1 / (account.wealth + TINY)
    credit = (shares * quotes.close - spent) * per_wealth - account.weights
    return Settlement(mark(cash, shares, quotes.close), traded, quotes.price, costs, credit)
