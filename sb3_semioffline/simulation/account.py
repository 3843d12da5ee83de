"""
The one accounting function, for envs, gradients, baselines, backtests and orders.

It takes NumPy arrays or torch tensors, for one account or a batch; ``market/arrays.py`` gives their shapes.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np

from sb3_semioffline.market.arrays import TINY, Array, at_most_one, positive, smaller, total, worth
from sb3_semioffline.simulation.lots import round_down, round_to_lots


class Account(NamedTuple, Generic[Array]):
    """
    What is held, and its value at one close.

    :param shares: Adjusted shares of each asset; negative where it is sold short
    :param wealth: The cash plus the value of the shares
    :param weights: Each asset's share of the wealth
    """

    cash: Array
    shares: Array
    wealth: Array
    weights: Array


class Rates(NamedTuple, Generic[Array]):
    """
    Interest over one step, as shares of what it is paid on.

    :param cash: Earned on cash, the proceeds of short sales included, and paid on negative cash
    :param spread: Paid on negative cash besides
    :param borrow: Paid on the value of short positions
    """

    cash: Array
    spread: Array
    borrow: Array


class Quotes(NamedTuple, Generic[Array]):
    """
    What the market and the broker do to orders between two closes. Each part that can be None then plays no role.

    :param price: The price at which orders fill
    :param tradable: Whether they do fill
    :param close: The closes at the end of the step
    :param lot: The adjusted shares in a lot
    :param delisted: 1 where the asset becomes cash
    :param recovery: The share of its last price that a delisted asset pays
    :param other_costs: From the shares traded, what each asset's trade costs beyond a share of its value
    :param most_shares: The most of each asset that can be traded
    :param on_margin: Whether shares and money can be borrowed
    :param is_as_planned: Whether the orders were made affordable at these very quotes, so that they fill whole
    """

    price: Array
    tradable: Array
    close: Array
    lot: Array | None = None
    delisted: Array | None = None
    recovery: Array | float = 1.0
    other_costs: Callable[[Array], Array] | None = None
    most_shares: Array | None = None
    rates: Rates[Array] | None = None
    on_margin: bool = False
    is_as_planned: bool = False


class Settlement(NamedTuple, Generic[Array]):
    """
    :param account: At the next close
    :param traded: Shares bought, negative where sold
    :param price: The price at which they filled
    :param cost: What each asset's trade cost, in money
    :param credit: Each asset's gain after costs and borrow fees, over the earlier wealth. With the interest on
        cash, they sum to the account's return
    :param financing: The interest on cash, less borrow fees, in money
    """

    account: Account[Array]
    traded: Array
    price: Array
    cost: Array
    credit: Array
    financing: Array | float = 0.0


def mark(cash: Array, shares: Array, close: Array) -> Account[Array]:
    """Value cash and shares at a close."""
    return _valued(cash, shares, shares * close)


def _valued(cash: Array, shares: Array, holdings: Array) -> Account[Array]:
    """:param holdings: What each asset's shares are worth"""
    wealth = cash + total(holdings)
    per_wealth = 1 / (wealth + TINY)  # one division for the account, and not one for each asset
    return Account(cash, shares, wealth, holdings * per_wealth)


def affordable(
    account: Account[Array],
    orders: Array,
    price: Array,
    cost_rate: float,
    other_costs: Callable[[Array], Array] | None = None,
) -> Array:
    """
    Sell no more than is held, then shrink all purchases alike until the cash covers them and their costs.

    :param orders: Shares to buy, negative to sell
    :param cost_rate: The share of each trade's value that it costs
    :param other_costs: As in ``Quotes``
    """
    purchases = positive(orders)
    wanted_sales = purchases - orders
    sales = smaller(wanted_sales, account.shares)
    cash_after_sales = account.cash + worth(sales, price) * (1 - cost_rate)
    if other_costs is not None:  # set aside in full: smaller purchases cannot cost more
        cash_after_sales = positive(cash_after_sales - total(other_costs(purchases - sales)))
    budget = cash_after_sales / (1 + cost_rate)
    spend = worth(purchases, price)
    return purchases * at_most_one(budget / (spend + TINY)) - sales


def _in_lots_again(
    account: Account, orders: np.ndarray, traded: np.ndarray, quotes: Quotes, cost_rate: float
) -> np.ndarray:
    """The orders were whole lots, but a higher price at the fill may have shrunk the purchases to fractions."""
    assert quotes.lot is not None
    cash = account.cash if quotes.other_costs is None else account.cash - total(quotes.other_costs(orders))
    as_ordered = account.shares + orders
    return round_to_lots(traded, account.shares, cash, quotes.price, quotes.lot, cost_rate, most_shares=as_ordered)


def settle(account: Account[Array], orders: Array, quotes: Quotes[Array], cost_rate: float) -> Settlement[Array]:
    """Fill share orders as far as the market and the cash allow, and carry the account to the next close."""
    traded = orders * quotes.tradable
    if quotes.most_shares is not None:
        most = quotes.most_shares if quotes.lot is None else round_down(quotes.most_shares, quotes.lot)  # type: ignore[arg-type]
        traded = traded.clip(-most, most)  # type: ignore[arg-type]
    if not (quotes.on_margin or quotes.is_as_planned):
        ordered = traded
        traded = affordable(account, ordered, quotes.price, cost_rate, quotes.other_costs)
        if quotes.lot is not None:
            traded = _in_lots_again(account, ordered, traded, quotes, cost_rate)  # type: ignore[arg-type, assignment]
    value = traded * quotes.price
    costs = abs(value) * cost_rate
    if quotes.other_costs is not None:
        costs = costs + quotes.other_costs(traded)
    spent = value + costs
    shares = account.shares + traded

    financing: Array | float = 0.0
    cash = account.cash
    if quotes.rates is not None:  # on what is held after the fills, for the whole step
        cash_after_fills = cash - total(spent)
        interest = cash_after_fills * quotes.rates.cash - positive(-cash_after_fills) * quotes.rates.spread
        borrow_fees = positive(-shares) * quotes.price * quotes.rates.borrow
        cash = cash + interest
        spent = spent + borrow_fees
        financing = interest - total(borrow_fees)

    if quotes.delisted is not None:
        delisted_shares = shares * quotes.delisted
        spent = spent - delisted_shares * quotes.close * quotes.recovery
        shares = shares - delisted_shares

    cash = cash - total(spent)
    per_wealth = 1 / (account.wealth + TINY)
    holdings = shares * quotes.close
    credit = (holdings - spent) * per_wealth - account.weights
    if quotes.on_margin:  # an account that is wiped out is closed, and owes nothing more
        is_solvent = cash + total(holdings) > 0
        cash = cash * is_solvent
        shares = shares * is_solvent
        holdings = holdings * is_solvent
    else:
        cash = positive(cash)  # spending it all can leave a negative rounding error
    return Settlement(_valued(cash, shares, holdings), traded, quotes.price, costs, credit, financing)
