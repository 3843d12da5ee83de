"""One day of trading as pure functions: observe, choose targets, place orders, fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, Self, cast

import numpy as np
from gymnasium import spaces

from sb3_semioffline.market.arrays import Array, namespace, total
from sb3_semioffline.market.market import Market
from sb3_semioffline.settings import Positive, Settings
from sb3_semioffline.simulation.account import Account, Quotes, Settlement, affordable, mark, settle
from sb3_semioffline.simulation.lots import is_worth_trading, round_to_lots
from sb3_semioffline.simulation.rules import Rules

Observation = np.ndarray | dict[str, np.ndarray]

# Orders are sized on this much of the wealth, so that a target of zero sells the last trace of a holding.
# Sales stop at what is held.
JUST_OVER_ALL = 1 + 1e-15
BASIS_POINTS = 10_000


@dataclass(slots=True)  # never changed, but not frozen: that would slow each step by a tenth
class State(Generic[Array]):
    """
    An account at the close of ``day``, in an episode that began on ``first_day``.

    :param day: A row of the market: a whole number for one account, and an array of them for a batch
    :param fractional: A day's small changes of weight would all round to no lot at all. So with lots, a
        strategy steers this second account, which trades fractions, and ``account`` follows it
    """

    day: Array
    first_day: Array
    account: Account[Array]
    fractional: Account[Array] | None = None

    @property
    def steered(self) -> Account[Array]:
        """The account that a strategy sees and decides for."""
        return self.account if self.fractional is None else self.fractional

    def arrays(self) -> list[Array]:
        """Every array of the state, in a fixed order."""
        arrays = [self.day, self.first_day]
        for account in (self.account, self.fractional):
            if account is not None:
                arrays += [account.cash, account.shares, account.wealth, account.weights]
        return arrays

    def rows(self, rows: Array | int) -> "State[Array]":
        """Some of a batch's accounts, or one of them."""

        def pick(account: Account[Array]) -> Account[Array]:
            if isinstance(rows, int):  # a single account's cash and wealth are scalars
                return Account(
                    account.cash[rows, 0], account.shares[rows], account.wealth[rows, 0], account.weights[rows]
                )
            return Account(*(values[rows] for values in account))

        fractional = None if self.fractional is None else pick(self.fractional)
        return State(self.day[rows], self.first_day[rows], pick(self.account), fractional)


# A function from a state to the weights that it wants.
Strategy = Callable[[State], np.ndarray]


class Decision(NamedTuple, Generic[Array]):
    """One day: what was asked for, what came of it, and the state at the next close."""

    targets: Array
    orders: Array
    settlement: Settlement[Array]
    after: State[Array]


class SimulatorSettings(Settings):
    """:param reward_scale: Multiplies the reward"""

    reward_scale: Positive = 1.0


@dataclass(frozen=True, eq=False)
class Simulator(ABC, Generic[Array]):
    """
    A market and the rules of trading it. Subclasses say what an agent sees, does and earns.

    Observations, targets and orders read no row after the state's day, so no decision can depend on the future.
    Only ``fill`` does: the next prices, and what a delisting pays.

    An asset is *tradable* on a day when it has a price and traded freely; only then do its orders fill. It stays
    *active* for ten days more, so that a holiday does not take it out of a portfolio. A holding that is not active
    is *frozen*: its target is its present weight.
    """

    settings_class: ClassVar[type[SimulatorSettings]]

    market: Market[Array]
    rules: Rules
    settings: SimulatorSettings

    @property
    @abstractmethod
    def observation_space(self) -> spaces.Space: ...

    @property
    @abstractmethod
    def action_space(self) -> spaces.Space: ...

    @abstractmethod
    def observe(self, state: State) -> Observation: ...

    @abstractmethod
    def targets(self, state: State[Array], action: Array) -> Array:
        """The weights that an action asks for. They leave frozen holdings as they are."""

    @abstractmethod
    def reward(self, before: Account[Array], after: Account[Array]) -> Array: ...

    @property
    def zero_is_benchmark(self) -> bool:
        """Whether actions are tilts of the benchmark, so that the zero action holds it."""
        return False

    @property
    def steers_fractions(self) -> bool:
        """Whether states have a ``fractional`` account. Only small tilts need one: other actions order whole lots."""
        return self.rules.lot > 0 and self.zero_is_benchmark

    @property
    def fill_time(self) -> str:
        """When orders fill on this market, in words."""
        opens = self.market.prices.open
        if self.rules.fill == "next_open" and (opens is None or opens.isna().all(axis=None)):
            return "next close"
        return self.rules.fill.replace("_", " ")

    @property
    def terms(self) -> str:
        """The fill time and the costs, which every result states."""
        return f"fills at the {self.fill_time}, {self.rules.cost_rate * BASIS_POINTS:g} bp a trade"

    @cached_property
    def fill_delay(self) -> int:
        """The days from a decision to its fill."""
        return 0 if self.rules.fill == "same_close" else 1

    @cached_property
    def fill_prices(self) -> Array:
        return self.market.open if self.rules.fill == "next_open" else self.market.close

    @cached_property
    def recovery(self) -> Array:
        """For each asset, the share of its last price that it pays if it is delisted."""
        by_default = 1 - self.market.delisting_loss
        if self.rules.delisting_loss is None:
            return by_default
        xp = namespace(by_default)
        # A last close of 0 is a total loss under any setting.
        return xp.where(by_default == 0, by_default, 1 - self.rules.delisting_loss)

    @cached_property
    def _shares_per_cash(self) -> Array:
        """The shares that a unit of cash orders at each close: none of an asset that is not trading."""
        return self.market.tradable / self.market.close

    def with_rules(self, **changes: object) -> Self:
        """The same market under some other rules."""
        return replace(self, rules=self.rules.changed(**changes))

    def start(self, day: Array | int) -> State[Array]:
        """An account all in cash at the close of ``day``, or a batch of them for an array of days."""
        day = cast(Array, day)
        close = self.market.close[day]
        no_shares = namespace(close).zeros_like(close)
        cash = total(no_shares) + self.rules.cash  # an amount for each account
        account = mark(cash, no_shares, close)
        return State(day, day, account, account if self.steers_fractions else None)

    def limit(self, state: State[Array], targets: Array) -> Array:
        """Apply the cap on any one weight, and leave frozen holdings as they are."""
        xp = namespace(targets)
        if self.rules.max_weight < 1:
            targets = xp.clip(targets, None, self.rules.max_weight)
        return xp.where(self.market.active[state.day], targets, state.steered.weights)

    def adjusted_lot(self, day: Array) -> Array | None:
        """``rules.lot`` counts the source's shares. This is the same lot in the account's adjusted ones, or None."""
        return self.rules.lot * self.market.unit[day] if self.rules.lot else None

    def fractional_orders(self, day: Array, account: Account[Array], targets: Array) -> Array:
        """The orders, in adjusted shares, that move to ``targets`` and are affordable at the day's close."""
        money = (targets - account.weights) * (account.wealth * JUST_OVER_ALL)
        orders = money * self._shares_per_cash[day]
        return affordable(account, orders, self.market.close[day], self.rules.cost_rate)

    def orders(self, state: State[Array], targets: Array) -> Array:
        """The orders that the account places: ``fractional_orders``, in whole lots if the rules have them."""
        account = state.account
        wanted = self.fractional_orders(state.day, account, targets)
        lot = self.adjusted_lot(state.day)
        if lot is None:
            return wanted

        assert isinstance(wanted, np.ndarray), "lots have no gradient, so tensors trade in fractions"
        close = self.market.close[state.day]
        most_shares = self.rules.max_weight * account.wealth / close
        orders = round_to_lots(wanted, account.shares, account.cash, close, lot, self.rules.cost_rate, most_shares)
        if state.fractional is None:
            return orders
        strategy_moves = total(abs(targets - state.fractional.weights)) > 0
        exits = (targets == 0) & (orders < 0)
        should_trade = strategy_moves & (is_worth_trading(wanted, orders, close) | (total(exits) > 0))
        return np.where(should_trade, orders, 0.0)

    def fill(self, day: Array, account: Account[Array], orders: Array, lot: Array | None) -> Settlement[Array]:
        """Fill the orders that were placed at the close of ``day``, and value the account at the next close."""
        market = self.market
        tomorrow = day + 1
        fill_day = tomorrow if self.fill_delay else day
        quotes = Quotes(
            price=self.fill_prices[fill_day],
            tradable=market.tradable[fill_day],
            close=market.close[tomorrow],
            lot=lot,
            delisted=None if market.delisted is None else market.delisted[tomorrow],
            recovery=self.recovery,
        )
        return settle(account, orders, quotes, self.rules.cost_rate)

    def trade(self, state: State[Array], targets: Array) -> Decision[Array]:
        """Trade towards ``targets``, which must be within the limits, and move to the next close."""
        day = state.day
        orders = self.orders(state, targets)
        settlement = self.fill(day, state.account, orders, self.adjusted_lot(day))
        fractional = state.fractional
        if fractional is not None:
            fractional_orders = self.fractional_orders(day, fractional, targets)
            fractional = self.fill(day, fractional, fractional_orders, None).account
        return Decision(targets, orders, settlement, State(day + 1, state.first_day, settlement.account, fractional))

    def step(self, state: State[Array], action: Array) -> tuple[State[Array], Settlement[Array]]:
        """Take an agent's action, and move to the next close."""
        targets = self.targets(state, action)
        # An action's targets already leave frozen holdings alone, so without a cap `limit` would change nothing.
        if self.rules.max_weight < 1:
            targets = self.limit(state, targets)
        decision = self.trade(state, targets)
        return decision.after, decision.settlement

    def run(
        self, strategy: Callable[[State[Array]], Array], state: State[Array], steps: int
    ) -> Iterator[Decision[Array]]:
        """Follow a strategy for some days."""
        for _ in range(steps):
            decision = self.trade(state, self.limit(state, strategy(state)))
            yield decision
            state = decision.after


def side_by_side(*parts: np.ndarray) -> np.ndarray:
    """The parts of an observation, joined into float32 rows."""
    # A single account's cash is a scalar, and NumPy's float64 is a float.
    columns = [(part,) if isinstance(part, float) else part for part in parts]
    return np.concatenate(columns, -1, dtype=np.float32)
