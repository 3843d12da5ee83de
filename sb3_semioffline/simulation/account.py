"""
The one accounting function, for envs, gradients, baselines, backtests and orders.

Arrays are NumPy or torch. Their last axis is the assets, after any batch axes. Cash and wealth keep that
axis at length 1 in a batch. For a single account they are scalars, whose arithmetic is ten times quicker.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from sb3_semioffline.errors import check_choice, check_range
from sb3_semioffline.market.market import Array

FILLS = ("next_open", "next_close", "same_close")
TINY = 1e-30
NUMPY = (np.ndarray, float)
ones = cache(np.ones)


@dataclass(frozen=True)
class Rules:
    """
    The terms on which an account trades.

    :param cash: The starting cash
    :param commission: The share of each trade's value that is paid in fees
    :param slippage: The share of each trade's value that is lost to a worse price
    :param fill: When a close's orders fill; ``next_open`` uses the next close where there is no open
    :param lot: Orders are multiples of this many shares at the source's close; 0 allows fractions
    :param max_weight: The largest target weight of any one asset; the excess stays in cash
    :param delisting_loss: The share of its last price that a delisted asset loses
    """

    cash: float = 1_000_000.0
    commission: float = 0.001
    slippage: float = 0.0
    fill: str = "next_open"
    lot: int = 0
    max_weight: float = 1.0
    delisting_loss: float = 0.0

    def __post_init__(self) -> None:
        check_range("cash", self.cash, 0.01, 1e15)
        check_range("commission", self.commission, 0, 0.25)
        check_range("slippage", self.slippage, 0, 0.25)
        check_choice("fill", self.fill, FILLS)
        check_range("lot", self.lot, 0)
        check_range("max_weight", self.max_weight, 1e-6, 1)
        check_range("delisting_loss", self.delisting_loss, 0, 1)

    @property
    def cost(self) -> float:
        return self.commission + self.slippage


class Account(NamedTuple):
    """Cash and adjusted shares, with their worth at one close."""

    cash: Array
    shares: Array
    wealth: Array
    weights: Array


class Quotes(NamedTuple):
    """
    What the market does to orders between two closes.

    :param price: The price at which orders fill
    :param tradable: Whether they do fill
    :param close: The closes at the end of the step
    :param lot: The adjusted shares in a lot, or None for fractions
    :param delisted: 1 where the asset turns into cash, or None
    """

    price: Array
    tradable: Array
    close: Array
    lot: Array | None = None
    delisted: Array | None = None


class Settlement(NamedTuple):
    """
    :param traded: Shares bought, negative where sold
    :param cost: Commission and slippage
    :param credit: Each asset's gain after costs, over the earlier wealth; the sum is the account's return
    """

    account: Account
    traded: Array
    price: Array
    cost: Array
    credit: Array


def namespace(array: Array) -> Any:
    # NumPy's own functions skip the compatibility layer, which costs as much as a small array's sum.
    return np if isinstance(array, NUMPY) else array_namespace(array)


def positive(values: Array) -> Array:
    if isinstance(values, float):
        return 0.0 if values < 0 else values
    return np.maximum(values, 0.0) if isinstance(values, np.ndarray) else values.clamp(min=0)


def total(values: Array) -> Array:
    """The sum over assets."""
    if not isinstance(values, np.ndarray):
        return values.sum(-1, keepdim=values.ndim > 1)
    sums = values.dot(ones(values.shape[-1]))  # three times the speed of `sum` on rows this short
    return sums if values.ndim == 1 else sums[..., None]


def dot(shares: Array, prices: Array) -> Array:
    return shares.dot(prices) if shares.ndim == 1 else namespace(shares).vecdot(shares, prices)[..., None]


def entry(values: Array, index: int) -> Array:
    """One entry of each account's row, shaped as its cash is."""
    return values[index] if values.ndim == 1 else values[..., index, None]


def whole_lots(shares: Array, lot: Array) -> Array:
    """Round towards zero; the margin keeps a whole lot whole through rounding errors."""
    return namespace(shares).trunc(shares / lot * (1 + 1e-9)) * lot


def mark(cash: Array, shares: Array, close: Array) -> Account:
    """Value cash and shares at a close."""
    wealth = cash + dot(shares, close)
    return Account(cash, shares, wealth, shares * close * (1 / (wealth + TINY)))


def affordable(account: Account, orders: Array, price: Array, lot: Array | None, cost: float) -> Array:
    """Sell no more than is held, then shrink all purchases alike until the cash covers them and the costs."""
    buys = positive(orders)
    sales = namespace(orders).minimum(buys - orders, account.shares)
    budget = (account.cash + dot(sales, price) * (1 - cost)) / (1 + cost)
    buys = buys * (budget / (budget + positive(dot(buys, price) - budget) + TINY))
    return (buys if lot is None else whole_lots(buys, lot)) - sales


def settle(account: Account, orders: Array, quotes: Quotes, rules: Rules) -> Settlement:
    """Fill share orders as far as the market and the cash allow, and carry the account to the next close."""
    traded = affordable(account, orders * quotes.tradable, quotes.price, quotes.lot, rules.cost)
    value = traded * quotes.price
    cost = abs(value) * rules.cost
    spent, shares = value + cost, account.shares + traded
    if quotes.delisted is not None:
        spent = spent - shares * quotes.delisted * quotes.close * (1 - rules.delisting_loss)
        shares = shares * (1 - quotes.delisted)
    after = mark(positive(account.cash - total(spent)), shares, quotes.close)
    credit = (shares * quotes.close - spent) * (1 / (account.wealth + TINY)) - account.weights
    return Settlement(after, traded, quotes.price, cost, credit)
