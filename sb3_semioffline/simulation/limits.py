"""
Bringing wanted weights within a mandate's limits, by arithmetic that gradients pass through.

1. With ``max_positions``, only the largest positions stay.
2. Each weight is clipped to its own range.
3. A group that is out of its range is moved to it, each of its assets by the same share of the room that it has.
4. The total is moved likewise to what was wanted, within ``net``. So what one limit takes is not left in cash.
5. The portfolio shrinks towards the least that the minimums allow, usually cash, until it is within ``max_gross``
   and ``max_volatility``.

Weights that keep every limit come out as they went in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, Array, at_most_one, in_order, like, namespace, positive, total
from sb3_semioffline.market.market import Market
from sb3_semioffline.simulation.mandate import MOST_LEVERAGE, Mandate, by_ticker, places_of

UNLIMITED = 100.0 * MOST_LEVERAGE  # finite, so that arithmetic on it is too
ROUNDING = 1e-12
BROKEN = 1e-6  # a limit is kept to within this
# Groups that overlap are fitted in turn, again and again. Others take one pass.
MOST_PASSES = 200
# Among equals, the assets that are held get a place, and then the calmest. These only break ties.
HELD_FIRST = 1e-7
CALMEST_FIRST = 1e-9
SURE_PLACE = 1e3  # added to the priority of an asset that must be held


@dataclass(frozen=True)
class Sum(Generic[Array]):
    """A range for the sum of the weights where ``members`` is 1."""

    members: Array
    low: float
    high: float

    def gap(self, weights: Array) -> Array:
        """What the sum lacks to be within the range; negative if it is too large."""
        now = total(weights * self.members)
        return now.clip(self.low, self.high) - now


class Bounds(NamedTuple, Generic[Array]):
    """The range of each weight on one day."""

    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Limits(Generic[Array]):
    """
    A mandate's limits on one market.

    :param fixed_passes: For a traced graph, which cannot branch on the weights: the passes over the groups. No step
        is then skipped
    """

    market: Market[Array]
    mandate: Mandate
    fixed_passes: int | None = None

    def _may_skip(self, is_needed: Array) -> bool:
        return self.fixed_passes is None and not is_needed.any()

    @cached_property
    def lowest(self) -> Array:
        default, _ = self.mandate.default_range
        return like(self.market.close, by_ticker("min_weight", self.mandate.min_weight, self.market.tickers, default))

    @cached_property
    def highest(self) -> Array:
        _, default = self.mandate.default_range
        return like(self.market.close, by_ticker("max_weight", self.mandate.max_weight, self.market.tickers, default))

    @cached_property
    def groups(self) -> dict[str, Sum[Array]]:
        sums = {}
        for name, group in self.mandate.groups.items():
            members = np.zeros(len(self.market.tickers))
            members[places_of(f"the group {name}", group.tickers, self.market.tickers)] = 1
            low = -UNLIMITED if group.min is None else group.min
            high = UNLIMITED if group.max is None else group.max
            sums[f"the group {name}"] = Sum(like(self.market.close, members), low, high)
        return sums

    @cached_property
    def net(self) -> Sum[Array]:
        return Sum(like(self.market.close, np.ones(len(self.market.tickers))), *self.mandate.net)

    @cached_property
    def is_one_cap(self) -> bool:
        """Whether an ordinary long-only portfolio has nothing to keep to but one ``max_weight`` for all."""
        mandate = self.mandate
        least_net, most_net = mandate.net
        is_ordinary = mandate.min_weight == 0 and least_net <= 0 and most_net == mandate.max_gross == 1
        others = (mandate.groups, mandate.max_positions, mandate.max_volatility, mandate.members)
        return is_ordinary and not any(others) and isinstance(mandate.max_weight, float)

    @cached_property
    def are_none(self) -> bool:
        """Whether every long-only portfolio keeps them."""
        return self.is_one_cap and bool((self.highest >= 1).all())

    def apply(self, day: Array, held: Array, wanted: Array) -> Array:
        """The weights within the limits. Frozen holdings stay as they are, and assets that are not members are 0."""
        xp = namespace(wanted)
        if self.is_one_cap:  # what is asked above it stays in cash, which the next action invests again
            capped = wanted if self.are_none else xp.minimum(wanted, self.highest)
            return xp.where(self.market.active[day], capped, held)

        bounds = self._bounds(day, held)
        asked = xp.where(self.market.active[day], xp.maximum(wanted, bounds.low), bounds.low)
        weights = self._fit(asked, self._among_chosen(day, bounds, abs(asked) + HELD_FIRST * (held != 0)))
        if self.mandate.max_positions and self.groups:  # the largest positions may be unable to meet the groups' ranges
            least = self._least(day, bounds)
            weights = xp.where(self._worst_gap(weights) > self._worst_gap(least) + BROKEN, least, weights)
        weights = self._shrink(day, weights, bounds)
        # Rounding must not turn holding into a trade.
        return xp.where(total(abs(weights - wanted)) < ROUNDING, wanted, weights)

    def _bounds(self, day: Array, held: Array) -> Bounds[Array]:
        frozen_weights = held * ~self.market.unfrozen[day]
        active = self.market.active[day]
        return Bounds(self.lowest * active + frozen_weights, self.highest * active + frozen_weights)

    def choose(self, day: Array, held: Array, priority: Array) -> Array:
        """The ``max_positions`` assets that get a place: those that must be held, then those of highest priority."""
        return self._choose(day, self._bounds(day, held), priority)

    def _choose(self, day: Array, bounds: Bounds[Array], priority: Array) -> Array:
        must_be_held = (bounds.low > 0) | (bounds.high < 0)
        cannot_be_held = (bounds.low == 0) & (bounds.high == 0)
        priority = priority - CALMEST_FIRST * self.market.variances(day)
        priority = priority + 2 * SURE_PLACE * must_be_held - 4 * SURE_PLACE * cannot_be_held
        needed = must_be_held
        for group in self.groups.values():
            # Enough of its assets to reach its range, and enough others to be invested while it is within its cap.
            needs = [
                (group.low, group.members * bounds.high),
                (-group.high, group.members * -bounds.low),
                (self.net.high - group.high, (1 - group.members) * bounds.high),
            ]
            for amount, room in needs:
                if amount > 0:
                    needed = needed | ((_room_before(priority, room) < amount - ROUNDING) & (room > 0))
        return _ranks(priority + SURE_PLACE * needed) < (self.mandate.max_positions or priority.shape[-1])

    def _among_chosen(self, day: Array, bounds: Bounds[Array], priority: Array) -> Bounds[Array]:
        if self.mandate.max_positions is None:
            return bounds
        chosen = self._choose(day, bounds, priority)
        # More frozen holdings than places cannot be helped.
        kept = chosen | ~self.market.unfrozen[day]
        return Bounds(bounds.low * kept, bounds.high * kept)

    def _fit(self, asked: Array, bounds: Bounds[Array]) -> Array:
        """Steps 2 to 4."""
        weights = asked.clip(bounds.low, bounds.high)
        for group in self.groups.values():
            weights = _move(weights, group.gap(weights), _room(weights, bounds, group.members))

        up, down = _room(weights, bounds, self.net.members)
        for group in self.groups.values():  # moving the total must not take a group out of its range
            now = total(weights * group.members)
            up = _at_most(up, group.members, positive(group.high - now))
            down = _at_most(down, group.members, positive(now - group.low))
        wanted_total = total(asked).clip(self.net.low, self.net.high)
        weights = _move(weights, wanted_total - total(weights), (up, down))

        for _ in range((self.fixed_passes or MOST_PASSES) if self.groups else 0):
            if self._may_skip(self._worst_gap(weights) > ROUNDING):
                break
            before = weights
            for each in (self.groups | {"net": self.net}).values():
                weights = _move(weights, each.gap(weights), _room(weights, bounds, each.members))
            if self._may_skip(abs(weights - before) >= ROUNDING):  # today's listings leave no way to keep them all
                break
        return weights

    def _worst_gap(self, weights: Array) -> Array:
        worst = abs(self.net.gap(weights))
        for group in self.groups.values():
            worst = namespace(weights).maximum(worst, abs(group.gap(weights)))
        return worst

    def _least(self, day: Array, bounds: Bounds[Array]) -> Array:
        """The portfolio that holds only what the minimums call for."""
        nothing = 0 * bounds.low
        return self._fit(nothing, self._among_chosen(day, bounds, nothing))

    def _shrink(self, day: Array, weights: Array, bounds: Bounds[Array]) -> Array:
        """Step 5. Every mix of two portfolios that keep the limits of steps 2 to 4 keeps them too."""
        gross = total(abs(weights))
        cap = self.mandate.max_volatility
        if cap is None and self._may_skip(gross > self.mandate.max_gross + ROUNDING):
            return weights
        # Mixing in other assets would add positions.
        held_bounds = self._among_chosen(day, bounds, abs(weights))
        least = self._fit(0 * weights, held_bounds)
        extra = weights - least

        least_gross = total(abs(least))
        is_over = gross > self.mandate.max_gross
        share = 1 - is_over * at_most_one((gross - self.mandate.max_gross) / (positive(gross - least_gross) + ROUNDING))
        if cap is not None:
            # The variance of `least + share * extra` is a quadratic in the share. This is its larger root.
            square = self.market.covariance_of(day, extra, extra) + ROUNDING**2
            cross = self.market.covariance_of(day, least, extra)
            spare = positive(cap**2 - self.market.covariance_of(day, least, least))
            root = ((cross * cross + square * spare + TINY) ** 0.5 - cross) / square
            share = namespace(weights).minimum(share, root)
        return least + share * extra

    def breaches(self, day: Array, held: Array, weights: Array) -> dict[str, Array]:
        """For each limit by name, whether the weights break it."""
        bounds = self._bounds(day, held)
        excess = {
            "min_weight": total(positive(bounds.low - weights)),
            "max_weight": total(positive(weights - bounds.high)),
            "net": abs(self.net.gap(weights)),
            "max_gross": total(abs(weights)) - self.mandate.max_gross,
            **{name: abs(group.gap(weights)) for name, group in self.groups.items()},
        }
        if self.mandate.max_positions:
            excess["max_positions"] = total(abs(weights) > 0) - self.mandate.max_positions
        if self.mandate.max_volatility:
            volatility = self.market.covariance_of(day, weights, weights) ** 0.5
            excess["max_volatility"] = volatility - self.mandate.max_volatility
        return {name: amount > BROKEN for name, amount in excess.items()}

    def check(self: "Limits[np.ndarray]", benchmark: np.ndarray | None) -> None:
        """
        Refuse limits that cannot all hold, even on the day with the most assets.

        :param benchmark: Its weights, if the user gave them. Cutting it down would leave an easier one to beat
        """
        for asset in np.flatnonzero(self.lowest > self.highest):
            raise UserError(f"min_weight is above max_weight for {self.market.tickers[asset]}")
        for name, group in self.groups.items():
            if group.low > group.high:
                raise UserError(f"{name} has a min above its max")
        day = self.market.active.sum(1).argmax()
        nothing = np.zeros(len(self.market.tickers))

        def broken_by(weights: np.ndarray) -> list[str]:
            breaches = self.breaches(day, nothing, weights)
            return [name for name, is_broken in breaches.items() if is_broken and name != "max_volatility"]

        if broken := broken_by(self._least(day, self._bounds(day, nothing))):
            raise UserError(f"the limits cannot all hold: the others leave no way to keep {' and '.join(broken)}")
        if benchmark is not None and (broken := broken_by(benchmark * self.market.active[day])):
            raise UserError(
                f"the benchmark, {self.mandate.benchmark_name}, breaks {' and '.join(broken)}, and is held within the "
                "agent's own limits. Widen them, for one ticker with a mapping such as {SPY: 1, default: 0.05}"
            )
        if self.mandate.max_volatility:
            self._check_volatility()

    def _check_volatility(self: "Limits[np.ndarray]") -> None:
        _, months = np.unique(self.market.month, return_index=True)
        days = months[months >= min(self.market.calendar.history, months[-1])]
        nothing = np.zeros((len(days), len(self.market.tickers)))
        least = self._least(days, self._bounds(days, nothing))
        if self.breaches(days, nothing, least)["max_volatility"].mean() > 0.5:
            raise UserError("the limits cannot all hold: what the minimums call for is mostly above max_volatility")


def _room(weights: Array, bounds: Bounds[Array], members: Array) -> tuple[Array, Array]:
    """How far each member's weight can rise, and fall."""
    return (bounds.high - weights) * members, (weights - bounds.low) * members


def _move(weights: Array, change: Array, room: tuple[Array, Array]) -> Array:
    """Change the weights' sum, as far as there is room. Each uses the same share of its own."""
    up, down = room
    rise = positive(change)
    fall = rise - change
    return weights + up * at_most_one(rise / (total(up) + TINY)) - down * at_most_one(fall / (total(down) + TINY))


def _at_most(room: Array, members: Array, most: Array) -> Array:
    """The room, with that of the members shrunk alike to come to at most ``most``."""
    share = at_most_one(most / (total(room * members) + TINY))
    return room * (1 - members * (1 - share))


def _ranks(priority: Array) -> Array:
    """0 for the highest."""
    xp = namespace(priority)
    return xp.argsort(xp.argsort(-priority, axis=-1, stable=True), axis=-1)


def _room_before(priority: Array, room: Array) -> Array:
    """For each asset, the total room of those that rank above it."""
    xp = namespace(priority)
    order = xp.argsort(-priority, axis=-1, stable=True)
    by_rank = in_order(room, order)
    return in_order(by_rank.cumsum(-1) - by_rank, xp.argsort(order, axis=-1))
