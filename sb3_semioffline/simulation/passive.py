"""Strategies that need no skill, and the yardstick that skill is measured by."""

import numpy as np

from sb3_semioffline.market.arrays import TINY, positive, total
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

MOST_ATTEMPTS = 30  # to place an order that keeps lapsing


def passive_simulator(simulator: Simulator) -> PortfolioSimulator:
    """The agent's market and mandate, for a strategy that thinks in weights whatever the agent's actions are."""
    return PortfolioSimulator(simulator.market, simulator.mandate)


def spread(simulator: Simulator, state: State, scores: np.ndarray) -> np.ndarray:
    """
    Divide the wealth that is not frozen among the active assets, in proportion to ``scores``.

    What an asset would get above ``max_weight`` goes to the others: first to those with a score, then to the rest.
    """
    active = simulator.market.active[state.day]
    cap = simulator.limits.highest
    frozen = state.steered.weights * ~simulator.market.unfrozen[state.day]
    weights = np.zeros_like(frozen)
    left = positive(1 - total(frozen))
    # Each round caps at least one more asset, or ends.
    while True:
        has_room = active & (weights < cap)
        claims = scores * has_room
        claims = np.where(total(claims) > 0, claims, has_room)
        weights = weights + claims * left / (total(claims) + TINY)
        left = total(positive(weights - cap))
        if not np.any(left):
            return frozen + weights
        weights = np.minimum(weights, cap)


def hold(simulator: Simulator, state: State) -> np.ndarray:
    """No trade, unless a holding has grown past ``max_weight`` or is no member any more. Its money stays invested."""
    weights = state.steered.weights
    if simulator.limits.are_none or weights.min() < 0:  # `spread` makes long portfolios
        return weights
    may_hold = simulator.limits.highest * simulator.market.active[state.day]
    must_shed = (weights > may_hold) & simulator.market.unfrozen[state.day]
    return spread(simulator, state, weights) if must_shed.any() else weights


class Fills:
    """A strategy that decides only now and then places its orders again until they have filled."""

    def __init__(self, simulator: Simulator):
        self.simulator = simulator
        self._done_since: dict[tuple[int, int], int] = {}  # by the episode's first day and the decision's

    def are_done(self, state: State, decided: int) -> bool:
        """Whether every asset has had a day on which its order could fill, since the close of ``decided``."""
        today = int(state.day)
        if today == decided:
            return False
        key = (int(state.first_day), decided)
        if today >= self._done_since.get(key, today + 1):
            return True
        if is_done := self._check(state, decided):
            self._done_since[key] = today
        return is_done

    def _check(self, state: State, decided: int) -> bool:
        market = self.simulator.market
        schedule = self.simulator.schedule
        days = np.arange(decided, min(int(state.day), decided + (MOST_ATTEMPTS + 1) * schedule.most_bars))
        placed = days[schedule.is_due(days, state.first_day)]
        if len(placed) >= MOST_ATTEMPTS:
            return True
        filled = (market.tradable[placed] & market.tradable[placed + self.simulator.broker.fill_delay]).any(0)
        expected = market.active[decided] & market.active[state.day]
        return bool(len(placed) and (filled | ~expected).all())


def benchmark(simulator: PortfolioSimulator) -> Strategy:
    """The zero action: the benchmark's weights, bought at once and then restored by an eighth a day."""
    zeros = np.zeros(simulator.action_space.shape)
    return lambda state: simulator.targets(state, zeros)


def equal_weight(simulator: Simulator) -> Strategy:
    """Equal weights, restored in full at every decision."""
    return lambda state: spread(simulator, state, np.ones_like(state.steered.weights))


def buy_and_hold(simulator: Simulator) -> Strategy:
    """Equal weights in the first day's assets, bought once. One whose order lapsed is bought when it can be."""
    fills = Fills(simulator)

    def strategy(state: State) -> np.ndarray:
        account = state.steered
        # An asset that has no shares because it was delisted is no longer active.
        unbought = simulator.market.active[state.first_day] & simulator.market.active[state.day] & (account.shares == 0)
        # Under other limits than a cap, some assets are never bought.
        is_done = not simulator.limits.is_one_cap and fills.are_done(state, int(state.first_day))
        if is_done or not unbought.any():
            return hold(simulator, state)
        cash = positive(1 - total(account.weights))
        return account.weights + unbought * cash / unbought.sum()

    return strategy


def saved_costs(agent_costs: np.ndarray, benchmark_costs: np.ndarray) -> np.ndarray:
    """
    The part of each day's costs of the benchmark that the agent avoided; zero unless it paid less in all.

    Anyone can save commission by trading less, and reliably so. Added back to the benchmark's returns, the
    saving is no longer evidence of skill, while costs above the benchmark's still count against the agent.

    :param agent_costs: Each day's costs as a share of wealth, as are ``benchmark_costs``
    """
    saved = max(benchmark_costs.sum() - agent_costs.sum(), 0.0)
    return benchmark_costs * (saved / (benchmark_costs.sum() + TINY))
