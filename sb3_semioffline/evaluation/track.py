"""One strategy's record over some days."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from sb3_semioffline.data.times import stamp
from sb3_semioffline.evaluation.metrics import Figures, daily_rate, performance
from sb3_semioffline.market.arrays import TINY, positive
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.costs import Impact
from sb3_semioffline.simulation.passive import benchmark, passive_simulator
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

N_WINDOWS = 10
WINDOW_DAYS = 250
WINDOW_FIGURES = ("total_return", "annual_return", "sharpe", "max_drawdown")
SHARE_DECIMALS = 8  # converting adjusted shares back leaves 99.99999999999 for 100


def stack_accounts(accounts: Iterable[Account]) -> Account:
    """Accounts on successive days, as arrays with a row a day."""
    return Account(*map(np.array, zip(*accounts, strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """
    Arrays with a row for each close, or for each step between two.

    :param account: After that day's fills; all in cash on the first day
    :param steered: The account that the strategy saw, which with lots or fees is one that has neither
    :param targets: Decided at that close, the last one included; between decisions, the weights that are held
    :param orders: Placed at that close, in adjusted shares
    :param traded: What was filled of them, at ``price`` and for ``cost``
    :param financing: The interest on cash, less borrow fees
    """

    simulator: Simulator
    days: range
    account: Account
    steered: Account
    targets: np.ndarray
    orders: np.ndarray
    traded: np.ndarray
    price: np.ndarray
    cost: np.ndarray
    financing: np.ndarray

    @classmethod
    def follow(cls, simulator: Simulator, strategy: Strategy, days: range) -> Self:
        """Trade a strategy from cash, over these closes."""
        first = simulator.start(days.start)
        decisions = list(simulator.run(strategy, first, len(days) - 1))
        states = [first, *(decision.after for decision in decisions)]
        last_targets = simulator.decide(states[-1], strategy)
        account = stack_accounts(state.account for state in states)
        return cls(
            simulator,
            days,
            account,
            steered=account if first.fractional is None else stack_accounts(state.steered for state in states),
            targets=np.array([*(decision.targets for decision in decisions), last_targets]),
            orders=np.array([decision.orders for decision in decisions]),
            traded=np.array([decision.settlement.traded for decision in decisions]),
            price=np.array([decision.settlement.price for decision in decisions]),
            cost=np.array([decision.settlement.cost for decision in decisions]),
            financing=np.array([decision.settlement.financing for decision in decisions]),
        )

    def __repr__(self) -> str:
        return f"Track({stamp(self.dates[0])} to {stamp(self.dates[-1])}, {self.total_return:+.1%})"

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.simulator.market.dates[self.days.start : self.days.stop]

    @property
    def days_a_year(self) -> float:
        return self.simulator.market.days_a_year(self.days)

    @property
    def wealth(self) -> np.ndarray:
        return self.account.wealth

    @property
    def total_return(self) -> float:
        return float(self.wealth[-1] / self.wealth[0] - 1)

    @cached_property
    def returns(self) -> np.ndarray:
        return self._over_wealth(np.diff(self.wealth))

    @cached_property
    def turnover(self) -> np.ndarray:
        """Each step's purchases and sales, as a share of wealth."""
        return self._over_wealth(np.abs(self.traded * self.price).sum(1))

    @cached_property
    def cost_shares(self) -> np.ndarray:
        """Each step's costs, as a share of wealth."""
        return self._over_wealth(self.cost.sum(1))

    @cached_property
    def impact_shares(self) -> np.ndarray:
        """The part of ``cost_shares`` that is market impact."""
        strength = self.simulator.mandate.impact
        if not strength:
            return np.zeros_like(self.returns)
        trades = self.simulator.broker.describe_trade(np.array(self.days[:-1]), self.price, self.traded)
        return self._over_wealth(Impact(strength=strength)(trades).sum(1))

    @cached_property
    def _borrow_fees(self) -> np.ndarray:
        rates = self.simulator.broker.rates
        short = positive(-self.account.shares[:-1] - self.traded) * self.price
        return short * (0.0 if rates is None else rates.borrow[self.days[:-1]][:, None])

    @cached_property
    def gain_shares(self) -> np.ndarray:
        """Steps x assets: each one's gain before costs, as a share of wealth."""
        close = self.simulator.market.close[self.days.start : self.days.stop]
        gains = self.account.shares[:-1] * np.diff(close, axis=0) + self.traded * (close[1:] - self.price)
        return self._over_wealth((gains - self._delisting_losses).T).T

    @cached_property
    def asset_cost_shares(self) -> np.ndarray:
        """Likewise: what trading it and borrowing it cost."""
        return self._over_wealth((self.cost + self._borrow_fees).T).T

    @cached_property
    def interest_shares(self) -> np.ndarray:
        """Each step's interest on cash, as a share of wealth. At a wipe-out it includes the debt that is forgiven."""
        interest = self._over_wealth(self.financing + self._borrow_fees.sum(1))
        left = 1 + interest + (self.gain_shares - self.asset_cost_shares).sum(1)
        return interest + positive(-left)

    def cash_returns(self, risk_free: float = 0.0) -> np.ndarray:
        """What cash earned in each step, or would have at the rate ``risk_free``."""
        return self.simulator.broker.cash_returns[self.days[:-1]] + daily_rate(risk_free, self.days_a_year)

    def _over_wealth(self, amounts: np.ndarray) -> np.ndarray:
        return amounts / (self.wealth[:-1] + TINY)

    def states(self, rows: np.ndarray) -> State:
        """What the strategy saw on some of the days, as one batch."""
        cash, shares, wealth, weights = (values[rows] for values in self.steered)
        first_days = np.full_like(rows, self.days.start)
        return State(first_days + rows, first_days, Account(cash[:, None], shares, wealth[:, None], weights))

    def broken_limits(self) -> dict[str, pd.DatetimeIndex]:
        """By the limit's name, the decisions whose targets break it."""
        limits = self.simulator.limits
        if limits.is_one_cap:
            return {}
        days = np.array(self.days)
        is_due = self.simulator.schedule.is_due(days, days[0])
        breaches = limits.breaches(days[is_due], self.steered.weights[is_due], self.targets[is_due])
        return {name: self.dates[is_due][broken[:, 0]] for name, broken in breaches.items() if broken.any()}

    def figures(self, risk_free: float = 0.0) -> Figures:
        trading = {"turnover": float(self.turnover.mean()), "costs": float(self.cost.sum())}
        return performance(self.returns, self.days_a_year, self.cash_returns(risk_free)) | trading

    def weight_table(self, weights: np.ndarray) -> pd.DataFrame:
        """Weights by date and ticker, with a last column for the cash that they leave."""
        table = pd.DataFrame(weights, self.dates, self.simulator.market.tickers)
        # Only on margin is negative cash more than a rounding error.
        cash = (1 - table.sum(axis=1)).clip(lower=None if self.simulator.mandate.on_margin else 0)
        return pd.concat([table, cash.rename("cash")], axis=1)

    @cached_property
    def delisted_shares(self) -> np.ndarray:
        """For each step, the shares that a delisting turned into cash."""
        delisted = self.simulator.market.delisted
        if delisted is None:
            return np.zeros_like(self.traded)
        return (self.account.shares[:-1] + self.traded) * delisted[self.days[1:]]

    @cached_property
    def _delisting_losses(self) -> np.ndarray:
        return self.delisted_shares * self.simulator.market.close[self.days[1:]] * (1 - self.simulator.broker.recovery)

    @cached_property
    def write_offs(self) -> pd.DataFrame:
        """Those shares as sales at the last price, whose cost is the loss."""
        days = np.array(self.days[1:])
        return self._fills(days, -self.delisted_shares, self.simulator.market.close[days], self._delisting_losses)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """``date,ticker,shares,price,cost`` for each fill and each write-off."""
        fill_days = np.array(self.days[:-1]) + self.simulator.broker.fill_delay
        fills = self._fills(fill_days, self.traded, self.price, self.cost)
        return pd.concat([fills, self.write_offs]).sort_values("date", kind="stable", ignore_index=True)

    def _fills(self, days: np.ndarray, shares: np.ndarray, price: np.ndarray, cost: np.ndarray) -> pd.DataFrame:
        """A row for each step and asset with some ``shares``. ``days`` gives each step's date."""
        market = self.simulator.market
        steps, assets = shares.nonzero()
        shares = shares[steps, assets]
        price = price[steps, assets]
        if self.simulator.mandate.lot:  # lots are counted at the source's own close
            unit = market.unit[self.days.start + steps, assets]
            shares = (shares / unit).round(SHARE_DECIMALS)
            price = price * unit
        return pd.DataFrame(
            {
                "date": market.dates[days[steps]],
                "ticker": np.array(market.tickers, dtype=object)[assets],
                "shares": shares,
                "price": price,
                "cost": cost[steps, assets],
            }
        )


def benchmark_track(simulator: Simulator, days: range) -> Track:
    """What the zero action makes on an agent's own terms."""
    passive = passive_simulator(simulator)
    return Track.follow(passive, benchmark(passive), days)


def paper_windows(simulator: Simulator, strategy: Strategy, days: range) -> Figures | None:
    """The paper's protocol: mean figures over ten evenly spaced 250-day windows, each traded from cash."""
    if len(days) <= WINDOW_DAYS or not simulator.market.calendar.is_daily:
        return None
    starts = np.linspace(days.start, days[-1] - WINDOW_DAYS, N_WINDOWS).astype(int)
    decisions = simulator.run(strategy, simulator.start(starts), WINDOW_DAYS)
    later_wealth = [decision.after.account.wealth for decision in decisions]
    wealth = np.hstack([simulator.start(starts).account.wealth, *later_wealth])
    returns = np.diff(wealth) / (wealth[:, :-1] + TINY)
    cash_returns = simulator.broker.cash_returns[starts[:, None] + np.arange(WINDOW_DAYS)]
    days_a_year = simulator.market.days_a_year(days)
    windows = pd.DataFrame(
        [performance(own, days_a_year, cash) for own, cash in zip(returns, cash_returns, strict=True)]
    )
    return {name: float(windows[name].mean()) for name in WINDOW_FIGURES}
