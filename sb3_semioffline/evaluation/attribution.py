"""Where the gain over the benchmark came from: timing, selection and costs, asset by asset."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.arrays import TINY, total
from sb3_semioffline.simulation.mandate import places_of

PARTS = ("timing", "selection", "costs")
CASH = "cash"
UNGROUPED = "other"


class Attribution:
    """
    The agent's total return less the benchmark's, in parts that add up to it.

    | part | in each step |
    |---|---|
    | timing | How much more was invested, times the return of the benchmark's mix; and the interest on cash |
    | selection | Each asset's overweight, times its return over that mix; and what fills and delistings added |
    | costs | Commission, slippage, fees, impact and borrow fees, less the benchmark's |

    :ivar parts: For each, steps x (the assets, then cash)
    """

    def __init__(self, agent: Track, benchmark: Track):
        self.agent = agent
        market = agent.simulator.market
        days = np.array(agent.days[:-1])
        returns = market.close[days + 1] / market.close[days] - 1

        # A benchmark of cash has no mix, so equal weights stand for the market.
        held = benchmark.account.weights[:-1]
        mix = np.where(total(held) > 0, held / (total(held) + TINY), market.equal_weights(days))
        overweight = agent.account.weights[:-1] - held
        extra_exposure = total(overweight) * mix
        timing = extra_exposure * returns
        # This sums to zero. Without it, an overweight asset would be credited with the market's own move.
        market_move = (overweight - extra_exposure) * total(mix * returns)
        selection = agent.gain_shares - benchmark.gain_shares - timing - market_move
        costs = benchmark.asset_cost_shares - agent.asset_cost_shares
        interest = agent.interest_shares - benchmark.interest_shares

        # Returns compound, so a step counts by the agent's growth before it and the benchmark's after it.
        benchmark_later = np.append(np.cumprod(1 + benchmark.returns[:0:-1])[::-1], 1)
        scale = (agent.wealth[:-1] / agent.wealth[0] * benchmark_later)[:, None]
        nothing = np.zeros_like(interest)
        columns = [(timing, interest), (selection, nothing), (costs, nothing)]
        self.parts = {part: scale * np.column_stack(pair) for part, pair in zip(PARTS, columns, strict=True)}

    def by_asset(self) -> pd.DataFrame:
        """A row for each asset, and one for cash."""
        names = pd.Index([*self.agent.simulator.market.tickers, CASH], name="ticker")
        table = pd.DataFrame({part: values.sum(0) for part, values in self.parts.items()}, names)
        return table.assign(total=table.sum(axis=1))

    def by_group(self, groups: Mapping[str, Sequence[str]] | None = None) -> pd.DataFrame:
        """
        The same by group. An asset that is in several counts once, under all their names together.

        :param groups: Each one's tickers; by default the mandate's
        """
        simulator = self.agent.simulator
        if groups is None:
            groups = {name: group.tickers for name, group in simulator.mandate.groups.items()}
        memberships: list[list[str]] = [[] for _ in simulator.market.tickers]
        for name, tickers in groups.items():
            for place in set(places_of(f"the group {name}", tickers, simulator.market.tickers)):
                memberships[place].append(name)
        labels = [*(" + ".join(names) or UNGROUPED for names in memberships), CASH]
        return self.by_asset().groupby(pd.Index(labels, name="group"), sort=False).sum()

    def over_time(self) -> pd.DataFrame:
        """Each part's running sum, at each close but the first."""
        return pd.DataFrame({part: values.sum(1).cumsum() for part, values in self.parts.items()}, self.agent.dates[1:])


def largest_parts(by_asset: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows that mattered most either way, then the sum of the others, then that of all."""
    numbered = by_asset.reset_index(drop=True)  # a ticker can be named as the row for cash is
    if len(numbered) == count + 1:  # one other is as well named
        count += 1
    largest = numbered["total"].abs().nlargest(count).index
    rows = [by_asset.iloc[largest].sort_values("total", ascending=False)]
    if len(numbered) > count:
        rows.append(numbered.drop(largest).sum().to_frame(f"{len(numbered) - count} others").T)
    return pd.concat([*rows, numbered.sum().to_frame("all").T])
