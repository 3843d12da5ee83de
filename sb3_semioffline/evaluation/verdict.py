"""Whether an agent beat its benchmark, and the evidence for saying so."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from sb3_semioffline.evaluation.metrics import sharpe
from sb3_semioffline.evaluation.statistics import (
    SIGNIFICANT,
    Comparison,
    Measure,
    break_even_cost,
    capacity,
    compare,
    deflated_excess_sharpe,
    deflated_sharpe,
    measure_of,
    risk_measures,
)
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.passive import saved_costs
from sb3_semioffline.simulation.simulator import BASIS_POINTS

FINDINGS = {"better": "is better than", "worse": "is worse than", "cannot be told apart": "cannot be told apart from"}


DIRECTIONS = {1: "higher", -1: "lower", 0: "cannot be told apart"}


class RiskEvidence(TypedDict):
    difference: float
    interval: tuple[float, float] | None
    verdict: str


class Evidence(TypedDict):
    """``difference`` and ``interval`` are in the figure that ``tested`` names."""

    tested: str
    difference: float
    interval: tuple[float, float] | None
    sharpe_difference: float
    volatility: RiskEvidence
    drawdown: RiskEvidence
    capacity: float | None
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
    :param risk_free: A rate a year for the Sharpe ratios, where the mandate has no ``cash_rate``
    """

    agent: Track
    benchmark: Track
    in_sample: np.ndarray
    leaks: dict[str, str]
    trials: int
    risk_free: float

    @classmethod
    def out_of_sample(
        cls, agent: Track, benchmark: Track, leaks: dict[str, str] | None = None, trials: int = 1
    ) -> "Verdict":
        """That of days which the agent has not seen."""
        return cls(agent, benchmark, np.zeros(len(agent.days), dtype=bool), leaks or {}, trials, risk_free=0.0)

    @cached_property
    def saved_costs(self) -> np.ndarray:
        """Each day's costs that the benchmark paid and the agent did not, as a share of wealth."""
        return saved_costs(self.agent.cost_shares, self.benchmark.cost_shares)

    @property
    def yardstick(self) -> np.ndarray:
        """The daily returns to beat: the benchmark's, with no more costs than the agent paid."""
        return self.benchmark.returns + self.saved_costs

    @property
    def sharpe_difference(self) -> float:
        """The agent's Sharpe ratio less the yardstick's, whatever the verdict tests."""
        cash = self.agent.cash_returns(self.risk_free)
        days_a_year = self.agent.days_a_year
        return sharpe(self.agent.returns - cash, days_a_year) - sharpe(self.yardstick - cash, days_a_year)

    @cached_property
    def measure(self) -> Measure:
        """What the verdict tests."""
        return measure_of(self.agent.simulator.objective, self.agent.days_a_year)

    @cached_property
    def _comparisons(self) -> list[tuple[Measure, Comparison]]:
        """That of the verdict, then those of risk."""
        measures = [self.measure, *risk_measures(self.agent.days_a_year)]
        found = compare(self.agent.returns, self.yardstick, self.agent.cash_returns(self.risk_free), measures)
        return list(zip(measures, found, strict=True))

    @property
    def comparison(self) -> Comparison:
        return self._comparisons[0][1]

    @property
    def risks(self) -> dict[str, Comparison]:
        return {measure.name: comparison for measure, comparison in self._comparisons[1:]}

    @property
    def word(self) -> str:
        """``better``, ``worse``, ``cannot be told apart``, or ``void`` if a feature looks ahead."""
        return "void" if self.leaks else self.comparison.verdict

    @property
    def sentence(self) -> str:
        if self.leaks:
            return f"The verdict is void: the agent reads {' and '.join(map(repr, self.leaks))}, which looks ahead."
        benchmark = self.agent.simulator.mandate.benchmark_name
        finding = f"agent {FINDINGS[self.word]} {benchmark} after costs, by {self.measure.name}."
        if risks := [f"{DIRECTIONS[risk.direction]} {name}" for name, risk in self.risks.items() if risk.direction]:
            finding += f" It has {' and '.join(risks)}."
        if self.in_sample.all():
            return f"In-sample, which proves nothing, the {finding}"
        if self.in_sample.any():
            return f"Partly in-sample, which proves nothing, the {finding}"
        return f"The {finding}"

    @cached_property
    def deflated_excess_sharpe(self) -> float | None:
        if self.leaks:
            return None
        return deflated_excess_sharpe(self.agent.returns, self.yardstick, self.agent.days_a_year, self.trials)

    @cached_property
    def evidence(self) -> Evidence:
        agent = self.agent
        daily_gain = np.log((agent.wealth[-1] + TINY) / (self.benchmark.wealth[-1] + TINY)) / len(agent.returns)
        extra_turnover = agent.turnover.mean() - self.benchmark.turnover.mean()
        extra_impact = agent.impact_shares.mean() - self.benchmark.impact_shares.mean()
        cash = agent.cash_returns(self.risk_free)
        return {
            "tested": self.measure.name,
            "difference": self.comparison.difference,
            "interval": self.comparison.interval,
            "sharpe_difference": self.sharpe_difference,
            "volatility": self._risk_evidence("volatility"),
            "drawdown": self._risk_evidence("drawdown"),
            "capacity": capacity(float(daily_gain), float(extra_impact), agent.simulator.mandate.cash),
            "saved_costs": float(self.saved_costs.mean() * agent.days_a_year),
            "break_even_cost": break_even_cost(
                float(daily_gain), float(extra_turnover), agent.simulator.mandate.cost_rate
            ),
            "trials": self.trials,
            "deflated_sharpe": None if self.leaks else deflated_sharpe(agent.returns - cash, self.trials),
            "deflated_excess_sharpe": self.deflated_excess_sharpe,
        }

    def _risk_evidence(self, name: str) -> RiskEvidence:
        risk = self.risks[name]
        return {"difference": risk.difference, "interval": risk.interval, "verdict": DIRECTIONS[risk.direction]}

    def findings(self) -> list[str]:
        """The evidence in words."""
        if self.leaks:
            return [f"The feature {name!r} looks ahead: {trace}." for name, trace in self.leaks.items()]
        if np.array_equal(self.agent.wealth, self.benchmark.wealth):
            return ["The agent holds the benchmark, so their difference is exactly 0."]
        differences = [_describe_difference(*pair) for pair in self._comparisons]
        return [*differences, self._describe_costs(), *self._describe_capacity(), *self._describe_significance()]

    def _describe_capacity(self) -> list[str]:
        capital = self.evidence["capacity"]
        if not self.agent.simulator.mandate.impact:
            return []
        if capital is None:
            return [
                "Its trades have no more market impact than the benchmark's, so more capital would not hurt it more."
            ]
        if capital > 0:
            return [f"Market impact would use up its return over the benchmark at a capital of {capital:,.0f}."]
        return ["It would not earn more than the benchmark at any capital."]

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


def _describe_difference(measure: Measure, comparison: Comparison) -> str:
    style = measure.style
    remarks = "too few days for an interval"
    if comparison.interval:
        low, high = comparison.interval
        remarks = f"95% interval {low:{style}} to {high:{style}}"
    if abs(comparison.difference) < measure.material:
        remarks += f"; under {measure.material:{style.removeprefix('+')}} does not count"
    name = measure.name[0].upper() + measure.name[1:]
    return f"{name} against the benchmark: {comparison.difference:{style}} ({remarks})."
