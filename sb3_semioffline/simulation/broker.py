"""From target weights to share orders, and from those to fills, on a mandate's terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.times import CALENDAR_YEAR
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, Array, like, namespace, on_day, positive
from sb3_semioffline.market.calendar import QUARTER
from sb3_semioffline.market.market import Market
from sb3_semioffline.market.side_data import INDEX
from sb3_semioffline.simulation.account import Account, Quotes, Rates, Settlement, affordable, settle
from sb3_semioffline.simulation.costs import Cost, FixedFee, Impact, Trade
from sb3_semioffline.simulation.mandate import Mandate

# Orders are sized on this much of the wealth, so that a target of zero sells the last trace of a holding.
# Sales stop at what is held.
JUST_OVER_ALL = 1 + 1e-15
# An order waits until the fixed fee is at most this share of it.
WORST_FEE = 0.005


@dataclass(frozen=True, eq=False)
class Broker(Generic[Array]):
    """
    Only ``fill`` reads the market after the day that it is given.

    :param smooth: For gradients: there are no lots, and fixed fees and the least trade set in gradually
    """

    market: Market[Array]
    mandate: Mandate
    smooth: bool = False

    def check(self) -> None:
        """Refuse terms that the prices cannot support."""
        prices = self.market.prices
        for name in ("impact", "max_volume_share"):
            if not getattr(self.mandate, name):
                continue
            has_volume = prices.close.columns.isin([INDEX]) | (prices.volume is not None and (prices.volume > 0).any())
            if lacking := list(prices.close.columns[~has_volume & prices.close.notna().any()]):
                raise UserError(f"{name} needs volumes, and {prices.source} has none for {listing(lacking)}")

    @cached_property
    def on_margin(self) -> bool:
        return self.mandate.on_margin

    @cached_property
    def cost_rate(self) -> float:
        return self.mandate.cost_rate

    @cached_property
    def fill_delay(self) -> int:
        """The days from a decision to its fill."""
        return 0 if self.mandate.fill == "same_close" else 1

    @cached_property
    def fill_prices(self) -> Array:
        return self.market.open if self.mandate.fill == "next_open" else self.market.close

    @cached_property
    def recovery(self) -> Array:
        """For each asset, the share of its last price that it pays if it is delisted."""
        by_default = 1 - self.market.delisting_loss
        if self.mandate.delisting_loss is None:
            return by_default
        xp = namespace(by_default)
        # A last close of 0 is a total loss under any setting.
        return xp.where(by_default == 0, by_default, 1 - self.mandate.delisting_loss)

    @cached_property
    def smallest_order(self) -> float:
        """The money below which an order is not worth placing."""
        return max(self.mandate.min_trade, self.mandate.fixed_fee / WORST_FEE)

    @cached_property
    def trades_coarsely(self) -> bool:
        """Whether a small change of weight leads to no trade."""
        return not self.smooth and (self.mandate.lot > 0 or self.smallest_order > 0)

    @cached_property
    def _has_lots(self) -> bool:
        return self.mandate.lot > 0 and not self.smooth

    def adjusted_lot(self, day: Array) -> Array | None:
        """``mandate.lot`` counts the source's shares. This is the same lot in the account's adjusted ones, or None."""
        return self.mandate.lot * self.market.unit[day] if self._has_lots else None

    # Costs and interest

    @cached_property
    def _costs(self) -> list[Cost]:
        costs = list(self.mandate.costs)
        if self.mandate.fixed_fee:
            costs.append(FixedFee(fee=self.mandate.fixed_fee, smoothing=self.smallest_order if self.smooth else 0))
        if self.mandate.impact:
            costs.append(Impact(strength=self.mandate.impact))
        return costs

    @cached_property
    def _volatility(self) -> Array:
        returns = self.market.prices.close.pct_change()
        deviation = returns.rolling(self.market.calendar.window(QUARTER), min_periods=2).std()
        return like(self.market.close, deviation.ffill().fillna(0).to_numpy())

    @cached_property
    def _usual_value(self) -> Array:
        prices = self.market.prices
        value = prices.raw_close * (np.nan if prices.volume is None else prices.volume)
        usual = value.where(value > 0).rolling(self.market.calendar.window(QUARTER), min_periods=1).mean().ffill()
        return like(self.market.close, usual.fillna(np.inf).to_numpy())

    @cached_property
    def _most_shares(self) -> Array | None:
        """For each bar, the adjusted shares that a fill may take. A missing volume is taken to be the one before."""
        volume = self.market.prices.volume
        if self.mandate.max_volume_share is None or volume is None:
            return None
        unlimited = 1 / TINY  # finite, so that it can be rounded to lots
        shares = (self.mandate.max_volume_share * volume.ffill()).fillna(unlimited)
        return like(self.market.close, shares.to_numpy()) * self.market.unit

    def describe_trade(self, day: Array, price: Array, shares: Array) -> Trade[Array]:
        """What a ``Cost`` is told of adjusted shares that were ordered at the close of ``day``."""
        value = shares * price
        bought = positive(value)
        source_shares = abs(shares) / self.market.unit[day]
        return Trade(bought, bought - value, source_shares, self._volatility[day], self._usual_value[day])

    def _charge(self, day: Array, price: Array, shares: Array) -> Array:
        trade = self.describe_trade(day, price, shares)
        charged = sum(cost(trade) for cost in self._costs)
        # A sale never costs more than it brings in.
        return namespace(shares).minimum(charged, trade.value * (1 - self.cost_rate))

    def other_costs(self, day: Array, price: Array) -> Callable[[Array], Array] | None:
        """As in ``Quotes``."""
        return partial(self._charge, day, price) if self._costs else None

    @cached_property
    def _years(self) -> np.ndarray:
        """From each close to the next."""
        return np.append(np.diff(self.market.dates) / CALENDAR_YEAR, 0)

    def _compounded(self, rate: float | pd.Series) -> np.ndarray:
        return (1 + np.asarray(rate)) ** self._years - 1

    @cached_property
    def cash_returns(self) -> Array:
        """From each close to the next, at the rate that is known at the first."""
        rate = self.mandate.cash_rate
        return like(
            self.market.close, self._compounded(self.market.prices.cash_rate if isinstance(rate, str) else rate)
        )

    @cached_property
    def rates(self) -> Rates[Array] | None:
        if not self.on_margin and not self.mandate.cash_rate:
            return None
        spread = like(self.market.close, self._compounded(self.mandate.margin_spread))
        return Rates(self.cash_returns, spread, like(self.market.close, self._compounded(self.mandate.borrow_rate)))

    # Orders

    @cached_property
    def _shares_per_cash(self) -> Array:
        """The shares that a unit of cash orders at each close: none of an asset that is not trading."""
        return self.market.tradable / self.market.close

    def within_means(self, day: Array, account: Account[Array], orders: Array) -> Array:
        """The orders as far as the account can pay for them at the day's close. On margin it always can."""
        if self.on_margin:
            return orders
        close = self.market.close[day]
        return affordable(account, orders, close, self.cost_rate, self.other_costs(day, close) if self._costs else None)

    def orders(self, day: Array, account: Account[Array], targets: Array) -> Array:
        """The orders in fractions of adjusted shares that move to ``targets``."""
        return self.within_means(day, account, self.wanted(day, account, targets))

    def wanted(self, day: Array, account: Account[Array], targets: Array) -> Array:
        """The same, whether or not they are affordable."""
        money = (targets - account.weights) * (account.wealth * JUST_OVER_ALL)
        if self.smooth and self.mandate.min_trade:
            money = money * abs(money) / (abs(money) + self.mandate.min_trade)
        orders = money * self._shares_per_cash[day]
        if self.on_margin:  # nothing else would stop a sale at exactly what is held
            closes_position = (targets == 0) & (account.shares != 0) & self.market.tradable[day]
            orders = namespace(orders).where(closes_position, -account.shares, orders)
        return orders

    # Fills

    @cached_property
    def _fills_as_planned(self) -> bool:
        return not (self.fill_delay or self.trades_coarsely) and self._most_shares is None

    def fill(self, day: Array, account: Account[Array], orders: Array) -> Settlement[Array]:
        """Fill the ``orders`` of the close of ``day``, and value the account at the next close."""
        market = self.market
        tomorrow = day + 1
        fill_day = tomorrow if self.fill_delay else day
        price = self.fill_prices[fill_day]
        rates = self.rates
        quotes = Quotes(
            price,
            market.tradable[fill_day],
            market.close[tomorrow],
            self.adjusted_lot(day) if self._has_lots else None,
            None if market.delisted is None else market.delisted[tomorrow],
            self.recovery,
            self.other_costs(day, price) if self._costs else None,
            None if self._most_shares is None else self._most_shares[fill_day],
            None if rates is None else Rates(*(on_day(rate, day) for rate in rates)),
            self.on_margin,
            self._fills_as_planned,
        )
        return settle(account, orders, quotes, self.cost_rate)
