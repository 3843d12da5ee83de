"""What depends on the market alone, worked out for many days at once. Small tensors cost by the call."""

from collections.abc import Callable, Iterator

import numpy as np
import torch as th

from sb3_semioffline.common.inputs import Observation
from sb3_semioffline.market.arrays import Array
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator

ROWS_AT_ONCE = 20_000  # asset-days; more would not fit the processor's cache
FULL_COVARIANCE_COST = 10  # it is made of a year of returns for each day
MOST_DAYS_AT_ONCE = 512
MOST_BYTES = 2**29


def days_at_once(simulator: PortfolioSimulator) -> int:
    cost = 1 if simulator.settings.covariance == "factors" else FULL_COVARIANCE_COST
    return min(max(ROWS_AT_ONCE // (cost * len(simulator.market.tickers)), 1), MOST_DAYS_AT_ONCE)


def observe_empty(simulator: PortfolioSimulator[Array], days: th.Tensor) -> Observation:
    """The observations of an account that holds nothing, on the device of ``days``."""
    market = simulator.market.to(days.device)
    account = th.zeros(len(days), len(market.tickers) + 1, device=days.device)
    return market.observe(days, simulator.settings.covariance) | {"account": account}


def in_turn(
    simulator: PortfolioSimulator, days: np.ndarray, device: th.device | str = "cpu"
) -> Iterator[tuple[np.ndarray, Observation]]:
    """Some of the days at a time, each time with ``observe_empty``."""
    for some in np.array_split(days, -(-len(days) // days_at_once(simulator))):
        yield some, observe_empty(simulator, th.as_tensor(some, device=device))


class DayTable:
    """
    A function of ``observe_empty`` on each day of a span. A table too large to keep is worked out as it is read.

    :param function: Gives days x assets x features
    """

    @th.no_grad()
    def __init__(
        self,
        function: Callable[[Observation], th.Tensor],
        simulator: PortfolioSimulator,
        days: range,
        device: th.device,
    ):
        self.function = function
        self.simulator = simulator
        self.first_day = days.start
        self.table: th.Tensor | None = None
        one_day = self.on(th.tensor([days.start], device=device))
        if one_day.nbytes * len(days) <= MOST_BYTES:
            self.table = one_day.new_empty(len(days), *one_day.shape[1:])
            for some, observation in in_turn(simulator, np.array(days), device):
                self.table[some - days.start] = function(observation)

    @th.no_grad()
    def on(self, days: th.Tensor) -> th.Tensor:
        if self.table is not None:
            return self.table.index_select(0, days - self.first_day)
        parts = days.split(days_at_once(self.simulator))
        return th.cat([self.function(observe_empty(self.simulator, some)) for some in parts])
