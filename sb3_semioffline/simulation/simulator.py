"""Trading as pure functions: observe, choose targets, place orders, fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, cast

import numpy as np
from gymnasium import spaces

from sb3_semioffline.market.arrays import TINY, Array, namespace, on_day, total
from sb3_semioffline.market.market import Market
from sb3_semioffline.settings import Positive, Settings
from sb3_semioffline.simulation.account import Account, Settlement, mark
from sb3_semioffline.simulation.benchmark import Benchmark
from sb3_semioffline.simulation.broker import Broker
from sb3_semioffline.simulation.coarse_orders import CoarseOrders
from sb3_semioffline.simulation.limits import Limits
from sb3_semioffline.simulation.mandate import Mandate
from sb3_semioffline.simulation.objectives import USUAL_SHARPE_A_DAY, Backdrop, Objective, make_objective
from sb3_semioffline.simulation.schedule import Schedule

Observation = np.ndarray | dict[str, np.ndarray]

BASIS_POINTS = 10_000
# An account close to being wiped out can have any weights. It observes them clipped to this.
WEIGHT_LIMIT = 100.0


@dataclass(slots=True)  # never changed, but not frozen: that would slow each step by a tenth
class State(Generic[Array]):
    """
    An account at the close of ``day``, in an episode that began on ``first_day``.

    :param day: A row of the market: a whole number for one account, and an array of them for a batch
    :param fractional: A day's small changes of weight would each be less than a lot, or not worth a fee. So
        with those, a strategy steers this second account, which has neither, and ``account`` follows it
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

    def where(self, mask: Array, other: "State[Array]") -> "State[Array]":
        """A batch with this one's accounts where ``mask`` is true, and the other's elsewhere."""
        xp = namespace(self.account.shares)

        def pick(own: Account[Array], others: Account[Array]) -> Account[Array]:
            return Account(*(xp.where(mask[:, None], *pair) for pair in zip(own, others, strict=True)))

        fractional = None
        if self.fractional is not None and other.fractional is not None:
            fractional = pick(self.fractional, other.fractional)
        day = xp.where(mask, self.day, other.day)
        first_day = xp.where(mask, self.first_day, other.first_day)
        return State(day, first_day, pick(self.account, other.account), fractional)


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
    A market and a mandate. Subclasses say what an agent sees and does.

    Observations, targets and orders read no row after the state's day, so no decision can depend on the future.
    Only fills and rewards do.

    An asset is *tradable* on a day when it has a price and traded freely; only then do its orders fill. After ten
    days without that it is *frozen*: its target is its present weight. One that is not frozen, and is a member if the
    mandate lists them, is *active*, and may be bought.

    :param smooth: Whether it is made for gradients; see ``Broker``
    :cvar mandate_defaults: Where this way of trading differs from ``Mandate``'s own defaults
    """

    settings_class: ClassVar[type[SimulatorSettings]]
    mandate_defaults: ClassVar[dict[str, Any]] = {}

    market: Market[Array]
    mandate: Mandate
    settings: SimulatorSettings
    smooth: bool = False

    def __post_init__(self) -> None:
        if self.smooth:  # it is made from one that has been checked
            return
        self.broker.check()
        _ = self.objective  # a function that cannot serve is refused now, and not at the first step
        if not self.limits.are_none or self.benchmark.fixed_weights is not None:
            self.limits.check(self.benchmark.fixed_weights)  # type: ignore[misc, arg-type]

    @cached_property
    def objective(self) -> Objective:
        return make_objective(self.mandate.objective)

    @cached_property
    def benchmark(self) -> Benchmark[Array]:
        return Benchmark(self.market, self.mandate)

    @cached_property
    def schedule(self) -> Schedule[Array]:
        return Schedule(self.market, self.mandate.rebalance)

    @cached_property
    def limits(self) -> Limits[Array]:
        return Limits(self.market, self.mandate)

    @cached_property
    def broker(self) -> Broker[Array]:
        return Broker(self.market, self.mandate, self.smooth)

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
        """The weights that an action asks for, before the limits. They leave frozen holdings as they are."""

    @property
    def zero_is_benchmark(self) -> bool:
        """Whether actions are tilts of the benchmark, so that the zero action holds it."""
        return False

    @cached_property
    def steers_fractions(self) -> bool:
        """Whether states have a ``fractional`` account. Only small tilts need one: other actions are large steps."""
        return self.broker.trades_coarsely and self.zero_is_benchmark

    @cached_property
    def in_fractions(self) -> Self:
        """The simulator of the ``fractional`` account."""
        return self.with_mandate(lot=0, fixed_fee=0, min_trade=0)

    @property
    def fill_time(self) -> str:
        """When orders fill on this market, in words."""
        opens = self.market.prices.open
        if self.mandate.fill == "next_open" and (opens is None or opens.isna().all(axis=None)):
            return "next close"
        return self.mandate.fill.replace("_", " ")

    @property
    def terms(self) -> str:
        """The fill time and the costs, which every result states."""
        mandate = self.mandate
        terms = [f"fills at the {self.fill_time}", f"{mandate.cost_rate * BASIS_POINTS:g} bp a trade"]
        if mandate.fixed_fee:
            terms.append(f"a fee of {mandate.fixed_fee:g}")
        if mandate.impact:
            terms.append(f"impact {mandate.impact:g}")
        terms += [type(cost).__name__ for cost in mandate.costs]
        if mandate.rebalance != 1:
            how_often = mandate.rebalance if isinstance(mandate.rebalance, str) else f"every {mandate.rebalance} bars"
            terms.append(f"decided {how_often}")
        return ", ".join(terms)

    def with_mandate(self, **changes: object) -> Self:
        """The same market under a changed mandate."""
        return replace(self, mandate=self.mandate.changed(**changes))

    def start(self, day: Array | int) -> State[Array]:
        """An account all in cash at the close of ``day``, or a batch of them for an array of days."""
        day = cast(Array, day)
        close = self.market.close[day]
        no_shares = namespace(close).zeros_like(close)
        cash = total(no_shares) + self.mandate.cash  # an amount for each account
        account = mark(cash, no_shares, close)
        return State(day, day, account, account if self.steers_fractions else None)

    def limit(self, state: State[Array], targets: Array) -> Array:
        """The targets within the mandate's limits."""
        return self.limits.apply(state.day, state.steered.weights, targets)

    def decide(self, state: State[Array], strategy: Callable[[State[Array]], Array]) -> Array:
        """A strategy's targets within the limits where a decision is due, and the present weights elsewhere."""
        if self.schedule.is_every_bar:
            return self.limit(state, strategy(state))
        held = state.steered.weights
        is_due = self.schedule.is_due(state.day, state.first_day)
        if not is_due.any():
            return held
        return namespace(held).where(is_due[..., None], self.limit(state, strategy(state)), held)

    def orders(self, state: State[Array], targets: Array) -> Array:
        """The orders, in adjusted shares, that the account places."""
        if not self.broker.trades_coarsely:
            return self.broker.orders(state.day, state.account, targets)
        assert isinstance(targets, np.ndarray), "steps have no gradient, so tensors trade smoothly"
        coarse = CoarseOrders(self.broker, state.day, state.account, targets, self.limits.highest)
        if state.fractional is None:
            return coarse.orders
        strategy_moves = total(abs(targets - state.fractional.weights)) > 0
        if not strategy_moves.any():
            return np.zeros_like(targets)
        return np.where(strategy_moves & coarse.are_a_gain, coarse.orders, 0.0)

    def trade(self, state: State[Array], targets: Array) -> Decision[Array]:
        """Trade towards ``targets``, which must be within the limits, and move to the next close."""
        orders = self.orders(state, targets)
        return Decision(targets, orders, *self._settle(state, targets, orders))

    def _settle(self, state: State[Array], targets: Array, orders: Array) -> tuple[Settlement[Array], State[Array]]:
        day = state.day
        settlement = self.broker.fill(day, state.account, orders)
        fractional = state.fractional
        if fractional is not None:
            broker = self.in_fractions.broker
            fractional = broker.fill(day, fractional, broker.orders(day, fractional, targets)).account
        return settlement, State(day + 1, state.first_day, settlement.account, fractional)

    def run(
        self, strategy: Callable[[State[Array]], Array], state: State[Array], bars: int
    ) -> Iterator[Decision[Array]]:
        """Follow a strategy for some bars, one at a time."""
        for _ in range(bars):
            decision = self.trade(state, self.decide(state, strategy))
            yield decision
            state = decision.after

    def step(self, state: State[Array], action: Array) -> tuple[State[Array], Settlement[Array]]:
        """Take an agent's action, and move to the next decision."""
        targets = self.targets(state, action)
        # An action's targets already leave frozen holdings alone, so without limits nothing would change.
        if not self.limits.are_none:
            targets = self.limit(state, targets)
        return self.step_to(state, targets)

    def act_for_a_bar(self, state: State[Array], action: Array) -> State[Array]:
        """Take an agent's action where a decision is due, hold elsewhere, and move to the next close."""
        if self.schedule.is_every_bar:
            return self.step(state, action)[0]
        return self.trade(state, self.decide(state, lambda state: self.targets(state, action))).after

    def step_to(self, state: State[Array], targets: Array) -> tuple[State[Array], Settlement[Array]]:
        """Trade towards ``targets``, then hold until the next decision. The settlement covers all of those bars."""
        settlement, after = self._settle(state, targets, self.orders(state, targets))
        if self.schedule.is_every_bar:
            return after, settlement

        credit = settlement.credit
        financing = settlement.financing
        next_day = self.schedule.next_day(state.day)
        while (is_waiting := after.day < next_day).any():
            # In a batch, accounts that have arrived repeat their last bar, and its result is not used.
            waiting = replace(after, day=after.day - 1 * ~is_waiting)
            _, _, held, later = self.trade(waiting, waiting.steered.weights)
            counts = is_waiting[..., None] if is_waiting.ndim else 1
            credit = credit + counts * held.credit * (after.account.wealth / (state.account.wealth + TINY))
            financing = financing + counts * held.financing
            after = later.where(is_waiting, after) if is_waiting.ndim else later
        return after, settlement._replace(account=after.account, credit=credit, financing=financing)

    @cached_property
    def _cash_growth(self) -> Array | None:
        """What a unit of cash has become by each close."""
        if not self.mandate.cash_rate:
            return None
        growth = 1 + self.broker.cash_returns
        return growth.cumprod(0) / growth

    @cached_property
    def _usual_sharpe(self) -> float:
        return self.market.calendar.per_bar(USUAL_SHARPE_A_DAY)

    def backdrop(self, day: Array, next_day: Array) -> Backdrop[Array]:
        """What the objective judges a return between these closes against, shaped as an account's cash is."""
        growth = self._cash_growth
        cash: Array | float = 0.0 if growth is None else on_day(growth, next_day) / on_day(growth, day) - 1
        return Backdrop(cash, on_day(self.benchmark.volatility, day), self._usual_sharpe)

    def benchmark_weights(self, day: Array) -> Array:
        """The benchmark within the limits, as it would be bought on that day."""
        weights = self.benchmark.weights(day)
        return weights if self.limits.are_none else self.limits.apply(day, 0 * weights, weights)

    def reward(self, before: State[Array], after: State[Array]) -> Array:
        """What the objective makes of the return between two states."""
        wealth = before.account.wealth
        returns = (after.account.wealth - wealth) / (wealth + TINY)
        return self.objective.reward(returns, self.backdrop(before.day, after.day)) * self.settings.reward_scale
