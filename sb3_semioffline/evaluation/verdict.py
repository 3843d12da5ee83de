"""Whether an agent beat its benchmark, and the evidence for saying so."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from sb3_semioffline.evaluation.statistics import (
    MATERIAL,
    SIGNIFICANT,
    Comparison,
    break_even_cost,
    compare,
    deflated_excess_sharpe,
    deflated_sharpe,
)
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.passive import saved_costs
from sb3_semioffline.simulation.simulator import BASIS_POINTS

FINDINGS = {"better": "is better than", "worse": "is worse than", "cannot be told apart": "cannot be told apart from"}


class Evidence(TypedDict):
    sharpe_difference: float
    interval: tuple[float, float] | None
    saved_costs: float
    break_even_cost: float | None
    trials: int
    deflated_sharpe: float | None
    deflated_excess_sharpe: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """
    The agent against the benchmark: what the zero action would have made in the same account.

    :param in_sample: For each close, whether the agent trained or validated on it
    :param leaks: By name, the features that look ahead, and how that shows. Any of them voids the verdict
    :param trials: The number of runs that were tried on these prices
    :param risk_free: A rate a year, for the Sharpe ratios
    """

    agent: Track
    benchmark: Track
    in_sample: np.ndarray
    leaks: dict[str, str]
    trials: int
    risk_free: float

    @cached_property
    def saved_costs(self) -> np.ndarray:
        """Each day's costs that the benchmark paid and the agent did not, as a share of wealth."""
        return saved_costs(self.agent.cost_shares, self.benchmark.cost_shares)

    @property
    def yardstick(self) -> np.ndarray:
        """The daily returns to beat: the benchmark's, with no more costs than the agent paid."""
        return self.benchmark.returns + self.saved_costs

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.agent.returns, self.yardstick, self.agent.days_a_year, self.risk_free)

    @property
    def word(self) -> str:
        """``better``, ``worse``, ``cannot be told apart``, or ``void`` if a feature looks ahead."""
        return "void" if self.leaks else self.comparison.verdict

    @property
    def sentence(self) -> str:
        if self.leaks:
            return f"The verdict is void: the agent reads {' and '.join(map(repr, self.leaks))}, which looks ahead."
        finding = f"agent {FINDINGS[self.word]} equal weight after costs."
        if self.in_sample.all():
            return f"In-sample, which proves nothing, the {finding}"
        if self.in_sample.any():
            return f"Partly in-sample, which proves nothing, the {finding}"
        return f"The {finding}"

    @cached_property
    def evidence(self) -> Evidence:
        agent = self.agent
        daily_gain = np.log((agent.wealth[-1] + TINY) / (self.benchmark.wealth[-1] + TINY)) / len(agent.returns)
        extra_turnover = agent.turnover.mean() - self.benchmark.turnover.mean()
        excess = deflated_excess_sharpe(agent.returns, self.yardstick, agent.days_a_year, self.trials)
        return {
            "sharpe_difference": self.comparison.difference,
            "interval": self.comparison.interval,
            "saved_costs": float(self.saved_costs.mean() * agent.days_a_year),
            "break_even_cost": break_even_cost(
                float(daily_gain), float(extra_turnover), agent.simulator.rules.cost_rate
            ),
            "trials": self.trials,
            "deflated_sharpe": None if self.leaks else deflated_sharpe(agent.returns, self.trials),
            "deflated_excess_sharpe": None if self.leaks else excess,
        }

    def findings(self) -> list[str]:
        """The evidence in words."""
        if self.leaks:
            return [f"The feature {name!r} looks ahead: {trace}." for name, trace in self.leaks.items()]
        if np.array_equal(self.agent.wealth, self.benchmark.wealth):
            return ["The agent holds the benchmark, so their difference is exactly 0."]
        return [self._describe_difference(), self._describe_costs(), *self._describe_significance()]

    def _describe_difference(self) -> str:
        difference = self.comparison.difference
        interval = self.comparison.interval
        remarks = (
            f"95% interval {interval[0]:+.2f} to {interval[1]:+.2f}" if interval else "too few days for an interval"
        )
        if abs(difference) < MATERIAL:
            remarks += f"; under {MATERIAL} does not count"
        return f"Sharpe ratio against the benchmark: {difference:+.2f} ({remarks})."

    def _describe_costs(self) -> str:
        break_even = self.evidence["break_even_cost"]
        if break_even is None:
            saved = self.evidence["saved_costs"]
            return f"It trades less than the benchmark. The {saved:.2%} a year that this saves is not counted as skill."
        if break_even > 0:
            return f"Its return matches the benchmark's at a cost of {break_even * BASIS_POINTS:.0f} bp a trade."
        return "It would not earn more than the benchmark even if trading were free."

    def _describe_significance(self) -> list[str]:
        probability = self.evidence["deflated_excess_sharpe"]
        if probability is None:
            return []
        runs = "1 run" if self.trials == 1 else f"{self.trials} runs"
        return [
            f"Deflated Sharpe ratio of the return over the benchmark, counting {runs} tried: {probability:.2f} "
            f"({SIGNIFICANT} is significant)."
        ]
