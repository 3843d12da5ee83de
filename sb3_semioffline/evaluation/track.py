"""One strategy's record over some days."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sb3_semioffline.evaluation.metrics import Figures, performance
from sb3_semioffline.simulation.account import TINY, Account
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

N_WINDOWS, WINDOW_DAYS = 10, 250


@dataclass(frozen=True, eq=False)
class Track:
    """
    Arrays with a row for each close, or for each step between two.

    :param account: After that day's fills; all in cash on the first day
    :param targets: Decided at that close, the last one included
    :param orders: Placed at that close, in adjusted shares
    :param traded: What was filled of them, at ``price`` and for ``cost``
    """

    simulator: Simulator
    days: range
    account: Account
    targets: np.ndarray
    orders: np.ndarray
    traded: np.ndarray
    price: np.ndarray
    cost: np.ndarray

    @classmethod
    def follow(cls, simulator: Simulator, strategy: Strategy, days: range) -> "Track":
        first = simulator.start(np.int64(days.start))
        steps = list(simulator.run(strategy, first, len(days) - 1))
        accounts = [first.account, *(step.settlement.account for step in steps)]
        last = State(np.int64(days[-1]), first.day, accounts[-1])
        return cls(
            simulator,
            days,
            Account(*map(np.stack, zip(*accounts, strict=True))),
            np.stack([*(step.targets for step in steps), simulator.limit(last, strategy(last))]),
            np.stack([step.orders for step in steps]),
            *(np.stack([getattr(step.settlement, name) for step in steps]) for name in ("traded", "price", "cost")),
        )

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.simulator.market.dates[self.days.start : self.days.stop]

    @property
    def days_a_year(self) -> int:
        return self.simulator.market.days_a_year(self.days)

    @property
    def wealth(self) -> np.ndarray:
        return self.account.wealth

    @cached_property
    def returns(self) -> np.ndarray:
        return np.diff(self.wealth) / (self.wealth[:-1] + TINY)

    @cached_property
    def turnover(self) -> np.ndarray:
        """Each step's purchases and sales, as a share of wealth."""
        return np.abs(self.traded * self.price).sum(1) / (self.wealth[:-1] + TINY)

    def states(self, rows: np.ndarray) -> State:
        days = self.days.start + np.arange(len(self.days))
        cash, shares, wealth, weights = self.account
        batch = Account(cash[:, None], shares, wealth[:, None], weights)
        return State(days, np.full_like(days, self.days.start), batch).rows(rows)

    def figures(self, risk_free: float = 0.0) -> Figures:
        trading = {"turnover": float(self.turnover.mean()), "costs": float(self.cost.sum())}
        return performance(self.returns, self.days_a_year, risk_free) | trading

    def weight_table(self, weights: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(weights, self.dates, self.simulator.market.tickers)
        return pd.concat([table, (1 - table.sum(axis=1)).clip(lower=0).rename("cash")], axis=1)

    @cached_property
    def write_offs(self) -> pd.DataFrame:
        """Holdings that delistings turned into cash, as sales at the last price whose cost is the loss."""
        market, days = self.simulator.market, np.array(self.days[1:])
        shares = self.account.shares[:-1] + self.traded
        shares = 0 * shares if market.delisted is None else shares * market.delisted[days]
        loss = shares * market.close[days] * self.simulator.rules.delisting_loss
        return self._fills(days, -shares, market.close[days], loss)

    @cached_property
    def trades(self) -> pd.DataFrame:
        days = np.array(self.days[:-1]) + self.simulator.fill_delay
        fills = self._fills(days, self.traded, self.price, self.cost)
        return pd.concat([fills, self.write_offs]).sort_values("date", kind="stable", ignore_index=True)

    def _fills(self, days: np.ndarray, shares: np.ndarray, price: np.ndarray, cost: np.ndarray) -> pd.DataFrame:
        market, cells = self.simulator.market, shares.nonzero()
        shares, price = shares[cells], price[cells]
        if self.simulator.rules.lot:  # lots are counted at the source's own close
            unit = market.unit[self.days.start + cells[0], cells[1]]
            shares, price = (shares / unit).round(8), price * unit
        ticker = np.array(market.tickers, dtype=object)[cells[1]]
        fills = {"date": market.dates[days[cells[0]]], "ticker": ticker, "shares": shares, "price": price}
        return pd.DataFrame(fills | {"cost": cost[cells]})


def paper_windows(simulator: Simulator, strategy: Strategy, days: range) -> Figures | None:
    """The paper's protocol: mean figures over ten evenly spaced 250-day windows, each traded from cash."""
    if len(days) <= WINDOW_DAYS:
        return None
    starts = np.linspace(days.start, days.stop - 1 - WINDOW_DAYS, N_WINDOWS).astype(int)
    steps = simulator.run(strategy, simulator.start(starts), WINDOW_DAYS)
    returns = np.stack([step.settlement.credit.sum(1) for step in steps], axis=1)
    windows = pd.DataFrame([performance(window, simulator.market.days_a_year(days)) for window in returns])
    return {name: float(windows[name].mean()) for name in ("total_return", "annual_return", "sharpe", "max_drawdown")}
