"""Strategies made of other strategies, or of weights that were worked out elsewhere."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import as_weight_rows
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.simulation.passive import Fills
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy


def mean_of(members: Sequence[Strategy]) -> Strategy:
    """The mean of the members' targets."""
    if len(members) == 1:
        return members[0]

    def strategy(state: State) -> np.ndarray:
        first, *others = (member(state) for member in members)
        # Averaging the differences leaves no rounding error where all agree, so that holding places no order.
        return first + sum(other - first for other in others) / len(members)

    return strategy


def in_turn(members: Sequence[Strategy], first_days: Sequence[int]) -> Strategy:
    """Each member decides from its first day until the next one's, all on one account."""

    def strategy(state: State) -> np.ndarray:
        # In a batch, each account can be in another member's turn.
        turns = (np.searchsorted(first_days, state.day, side="right") - 1).clip(0)
        targets = np.zeros_like(state.account.weights)
        for turn in np.unique(turns):
            targets = np.where((turns == turn)[..., None], members[turn](state), targets)
        return targets

    return strategy


class WeightTable:
    """
    Target weights by date and ticker. Each row is decided at the first decision on or after its date.

    Between rows the account holds. An empty cell is 0, and a row with only empty cells is no decision.
    """

    def __init__(self, simulator: Simulator, table: pd.DataFrame, days: range):
        self.simulator = simulator
        dates = simulator.market.dates
        table = _indexed_by_date(table, simulator.market.prices.is_intraday).dropna(how="all").fillna(0)
        decided = dates.searchsorted(table.index)
        if not len(table) or decided[0] > days[-1]:
            raise UserError(f"the table has no weights up to {stamp(dates[days[-1]])}, where the span ends")
        self.decided = decided.tolist()
        self.weights = as_weight_rows(table, simulator)
        self._fills = Fills(simulator)

    def __call__(self, state: State) -> np.ndarray:
        if isinstance(state.day, np.ndarray) and state.day.ndim:
            return np.stack([self(state.rows(row)) for row in range(len(state.day))])
        latest = bisect_right(self.decided, state.day) - 1
        # A row from before the episode is traded on its first day.
        decided = max(self.decided[latest], int(state.first_day))
        if latest < 0 or self._fills.are_done(state, decided):
            return state.steered.weights
        return self.weights[latest]


def _indexed_by_date(table: pd.DataFrame, is_intraday: bool) -> pd.DataFrame:
    if "date" in table.columns:
        table = table.set_index("date")
    try:
        dates = table.index
        if not isinstance(dates, pd.DatetimeIndex):
            dates = pd.to_datetime(dates.astype(str), format="ISO8601")
        dates = dates.tz_localize(None)
        dates = dates if is_intraday else dates.normalize()
        table = table.astype(float)
    except (ValueError, TypeError) as error:
        raise UserError("a table of weights needs dates as its index, tickers as its columns, and numbers") from error
    if dates.has_duplicates:
        raise UserError(f"the table has more than one row of weights for {stamp(dates[dates.duplicated()][0])}")
    return table.set_axis(dates).sort_index()
