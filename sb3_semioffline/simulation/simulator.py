"""One day of trading as pure functions: observe, choose targets, place orders, fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_semioffline.market.market import Array, Market
from sb3_semioffline.simulation.account import (
    Account,
    Quotes,
    Rules,
    Settlement,
    affordable,
    mark,
    namespace,
    settle,
    total,
    whole_lots,
)


class State(NamedTuple):
    """An account at the close of ``day``, in an episode that began on ``first_day``."""

    day: Array
    first_day: Array
    account: Account

    def rows(self, rows: Array) -> "State":
        return State(self.day[rows], self.first_day[rows], Account(*(x[rows] for x in self.account)))


Strategy = Callable[[State], Array]  # the target weights that it wants in a state


class Decision(NamedTuple):
    """One step of a run: where it started, what was asked for, and what came of it."""

    state: State
    targets: Array
    orders: Array
    settlement: Settlement


def side_by_side(*parts: Array) -> np.ndarray:
    """The parts of an observation as float32 rows."""
    return np.concatenate([(part,) if isinstance(part, float) else part for part in parts], -1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Simulator(ABC):
    """
    A market and the rules of trading it. Subclasses say what an agent sees, does and earns.

    Only ``fill`` reads the market after the state's day, so no decision can depend on the future.
    """

    market: Market
    rules: Rules

    @property
    @abstractmethod
    def observation_space(self) -> spaces.Space: ...

    @property
    @abstractmethod
    def action_space(self) -> spaces.Space: ...

    @abstractmethod
    def observe(self, state: State) -> Any: ...

    @abstractmethod
    def targets(self, state: State, action: Array) -> Array:
        """The weights that an action asks for. They hold the assets that are not active."""

    @abstractmethod
    def reward(self, before: Account, after: Account) -> Array: ...

    @property
    def fill_time(self) -> str:
        """When orders fill on this market, in words."""
        no_opens = self.market.prices.open is None or self.market.prices.open.isna().all(axis=None)
        return "next close" if self.rules.fill == "next_open" and no_opens else self.rules.fill.replace("_", " ")

    @property
    def terms(self) -> str:
        return f"fills at the {self.fill_time}, {self.rules.cost * 1e4:g} bp a trade"

    @property
    def fill_delay(self) -> int:
        """The days from a decision to its fill."""
        return int(self.rules.fill != "same_close")

    @property
    def fill_prices(self) -> Array:
        return self.market.open if self.rules.fill == "next_open" else self.market.close

    def start(self, day: Array) -> State:
        """Accounts all in cash at the close of ``day``."""
        close = self.market.close[day]
        nothing = 0 * close
        return State(day, day + 0, mark(total(nothing) + self.rules.cash, nothing, close))

    def limit(self, state: State, targets: Array) -> Array:
        """Apply the cap on any one weight, and hold the assets that are not active."""
        xp = namespace(targets)
        if self.rules.max_weight < 1:
            targets = xp.clip(targets, None, self.rules.max_weight)
        return xp.where(self.market.active[state.day], targets, state.account.weights)

    @cached_property
    def _shares_for_one(self) -> Array:
        """The shares that a unit of cash orders at each close: none of an asset that is not trading."""
        return self.market.tradable / self.market.close

    def lot(self, day: Array) -> Array | None:
        return self.rules.lot * self.market.unit[day] if self.rules.lot else None

    def orders(self, state: State, targets: Array) -> Array:
        """The orders, in adjusted shares, that move to ``targets`` and are affordable at the day's close."""
        account, close, lot = state.account, self.market.close[state.day], self.lot(state.day)
        # The margin makes a zero target sell the last fraction of a share; sales stop at the holding.
        orders = (targets - account.weights) * (account.wealth * (1 + 1e-15)) * self._shares_for_one[state.day]
        if lot is not None:
            orders = namespace(orders).where(targets > 0, whole_lots(orders, lot), orders)
        return affordable(account, orders, close, lot, self.rules.cost)

    def fill(self, state: State, orders: Array) -> tuple[State, Settlement]:
        """Fill the orders and move to the next close."""
        market, tomorrow = self.market, state.day + 1
        day = tomorrow if self.fill_delay else state.day
        quotes = Quotes(
            price=self.fill_prices[day],
            tradable=market.tradable[day],
            close=market.close[tomorrow],
            lot=self.lot(state.day),
            delisted=None if market.delisted is None else market.delisted[tomorrow],
        )
        settlement = settle(state.account, orders, quotes, self.rules)
        return State(tomorrow, state.first_day, settlement.account), settlement

    def step(self, state: State, action: Array) -> tuple[State, Settlement]:
        targets = self.targets(state, action)
        if self.rules.max_weight < 1:
            targets = self.limit(state, targets)
        return self.fill(state, self.orders(state, targets))

    def run(self, strategy: Strategy, state: State, steps: int) -> Iterator[Decision]:
        """Follow a strategy for some days."""
        for _ in range(steps):
            targets = self.limit(state, strategy(state))
            orders = self.orders(state, targets)
            after, settlement = self.fill(state, orders)
            yield Decision(state, targets, orders, settlement)
            state = after
