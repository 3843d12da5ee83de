"""The orders of an account that trades whole lots, or only amounts that are worth their fee."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_semioffline.market.arrays import total, worth
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.broker import Broker
from sb3_semioffline.simulation.lots import is_worth_trading, nearest_lots, round_down, round_to_lots

# An order of this share of its position is placed whatever the fee, or a tiny account would never trade.
LARGE_CHANGE = 0.5
# A lack of cash may shrink a purchase to this share of the smallest order. Below that it is dropped.
MOST_SHRUNK = 0.5


@dataclass(frozen=True, eq=False)
class CoarseOrders:
    """
    One decision, for one account or a batch. Orders are in adjusted shares.

    :param highest: No purchase is enlarged to a weight above this
    """

    broker: Broker
    day: np.ndarray
    account: Account
    targets: np.ndarray
    highest: np.ndarray

    @cached_property
    def orders(self) -> np.ndarray:
        orders = self._in_lots(self._in_fractions)
        min_trade = self.broker.mandate.min_trade
        if not min_trade:
            return orders
        # Rounding can leave an order too small, and a sale that is then dropped pays for nothing.
        orders = self._affordable(self._at_least(min_trade, orders))
        if (lot := self.broker.adjusted_lot(self.day)) is not None:
            orders = np.where((orders > 0) & (self.account.shares >= 0), round_down(orders, lot), orders)
        return self._at_least(min_trade, orders)

    @property
    def are_a_gain(self) -> np.ndarray:
        """For each account, whether the orders close a position, or bring it clearly closer to its targets."""
        exits = (self.targets == 0) & (self.orders != 0)
        return is_worth_trading(self._in_fractions, self.orders, self._close) | (total(exits) > 0)

    @cached_property
    def _close(self) -> np.ndarray:
        return self.broker.market.close[self.day]

    @cached_property
    def _most_shares(self) -> np.ndarray:
        return self.highest * self.account.wealth / self._close

    def _affordable(self, orders: np.ndarray) -> np.ndarray:
        return self.broker.within_means(self.day, self.account, orders)

    def _at_least(self, money: np.ndarray | float, orders: np.ndarray) -> np.ndarray:
        """Without the orders that are smaller, unless they close a position."""
        closes_position = np.isclose(orders, -self.account.shares, rtol=1e-12, atol=0)
        return orders * ((abs(orders) * self._close >= money) | closes_position)

    @cached_property
    def _in_fractions(self) -> np.ndarray:
        """The affordable orders that are large enough to place."""
        wanted = self.broker.wanted(self.day, self.account, self.targets)
        if not self.broker.smallest_order:
            return self._affordable(wanted)
        position = np.maximum(abs(self.targets), abs(self.account.weights)) * self.account.wealth
        smallest = np.clip(LARGE_CHANGE * position, self.broker.mandate.min_trade, self.broker.smallest_order)
        orders = self._with_pooled(wanted, self._at_least(smallest, wanted), smallest)
        return self._at_least(MOST_SHRUNK * smallest, self._affordable(orders))

    def _with_pooled(self, wanted: np.ndarray, orders: np.ndarray, smallest: np.ndarray) -> np.ndarray:
        """The money of the purchases that were too small would lie idle. It makes the largest few large enough."""
        idle = worth(wanted - orders, self._close)
        enlarged = smallest / self._close
        held = self.account.shares
        is_waiting = (wanted > orders) & (held >= 0) & (held + enlarged <= self._most_shares)
        ranking = np.argsort(-wanted * self._close * is_waiting, axis=-1, kind="stable")
        spent_up_to = np.take_along_axis(smallest * is_waiting, ranking, -1).cumsum(-1)
        is_funded = np.take_along_axis(spent_up_to <= idle, np.argsort(ranking, axis=-1), -1)
        return np.where(is_waiting & is_funded, enlarged, orders)

    def _in_lots(self, wanted: np.ndarray) -> np.ndarray:
        broker = self.broker
        held = self.account.shares
        lot = broker.adjusted_lot(self.day)
        if lot is None:
            return wanted
        if broker.on_margin:
            return nearest_lots(wanted, held, lot)
        cash = self.account.cash
        if other_costs := broker.other_costs(self.day, self._close):  # set aside, for orders of one lot more each
            cash = cash - total(other_costs(wanted + np.sign(wanted) * lot))
        return round_to_lots(wanted, held, cash, self._close, lot, broker.cost_rate, self._most_shares)
