"""Whether a difference from the benchmark is more than luck."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sb3_semioffline.evaluation.metrics import FLAT, drawdown, sharpe, volatility
from sb3_semioffline.simulation.objectives import WORST_RETURN, Growth, Objective, OwnObjective

MIN_DAYS = 40
RESAMPLES = 1000
INTERVAL = (0.025, 0.975)
# The least differences that count: in Sharpe ratio, in a year's return, and in volatility or drawdown.
MATERIAL = 0.05
MATERIAL_RETURN = 0.01
MATERIAL_RISK = 0.005
SIGNIFICANT = 0.95


class Measure(NamedTuple):
    """
    A figure by which two portfolios are compared.

    :param name: As a sentence has it
    :param of: From the daily returns, and those of cash
    :param material: A smaller difference is not worth acting on, however reliable it is
    :param style: The format of a difference
    """

    name: str
    of: Callable[[np.ndarray, np.ndarray], float]
    material: float
    style: str


def measure_of(objective: Objective, days_a_year: float) -> Measure:
    """What the verdict tests. ``active`` and ``sharpe`` both ask for more return at the same risk."""
    if isinstance(objective, OwnObjective):
        material = MATERIAL_RETURN / days_a_year * objective.sensitivity
        return Measure(objective.name, lambda returns, _: objective.value(returns), material, "+.3g")
    if isinstance(objective, Growth):

        def growth(returns: np.ndarray, _: np.ndarray) -> float:
            return float(np.log1p(returns.clip(WORST_RETURN)).mean() * days_a_year)

        return Measure("growth a year", growth, MATERIAL_RETURN, "+.1%")
    return Measure("Sharpe ratio", lambda returns, cash: sharpe(returns - cash, days_a_year), MATERIAL, "+.2f")


def risk_measures(days_a_year: float) -> list[Measure]:
    return [
        Measure("volatility", lambda returns, cash: volatility(returns - cash, days_a_year), MATERIAL_RISK, "+.1%"),
        Measure("drawdown", lambda returns, _: float(drawdown(returns).max()), MATERIAL_RISK, "+.1%"),
    ]


@dataclass(frozen=True)
class Comparison:
    """
    :param difference: The agent's figure less the benchmark's
    :param interval: Its 95% interval; None on a span too short to resample
    :param material: A smaller difference does not count
    """

    difference: float
    interval: tuple[float, float] | None
    material: float = MATERIAL

    @property
    def direction(self) -> int:
        """1 if the agent's figure is higher, -1 if it is lower, and 0 if they cannot be told apart."""
        if self.interval is None or abs(self.difference) < self.material:
            return 0
        low, high = self.interval
        return (low > 0) - (high < 0)

    @property
    def verdict(self) -> str:
        """For a figure of which more is better."""
        return {1: "better", -1: "worse", 0: "cannot be told apart"}[self.direction]


def compare(
    agent: np.ndarray, benchmark: np.ndarray, cash: np.ndarray, measures: Sequence[Measure]
) -> list[Comparison]:
    """Resample blocks of days, the same ones for both, which keeps their correlation and its persistence."""

    def differences(own: np.ndarray, other: np.ndarray, cash: np.ndarray) -> np.ndarray:
        return np.array([measure.of(own, cash) - measure.of(other, cash) for measure in measures])

    intervals: list[tuple[float, float] | None] = [None] * len(measures)
    if len(agent) >= MIN_DAYS:
        resampled = [differences(agent[days], benchmark[days], cash[days]) for days in _circular_blocks(len(agent))]
        intervals = [(float(low), float(high)) for low, high in np.quantile(resampled, INTERVAL, axis=0).T]
    found = zip(differences(agent, benchmark, cash), intervals, measures, strict=True)
    return [Comparison(float(difference), interval, measure.material) for difference, interval, measure in found]


def _circular_blocks(n_days: int) -> Iterator[np.ndarray]:
    """Each resample's days. They are those of arch's bootstrap, whose import would take a quarter of a backtest."""
    block_days = round(n_days ** (1 / 3))  # the usual rule for estimating a variance
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        starts = rng.integers(n_days, size=(math.ceil(n_days / block_days), 1))
        yield (starts + np.arange(block_days)).ravel()[:n_days] % n_days


def deflated_sharpe(returns: np.ndarray, trials: int) -> float | None:
    """
    The probability that the true Sharpe ratio is positive, given that this is the best of ``trials`` runs.

    The other runs' test figures are not consulted: they are taken to scatter as skill-free runs would.
    """
    if len(returns) < MIN_DAYS or returns.std() < FLAT:
        return None
    # Bailey and Lopez de Prado's formulas. The best of so many normal draws is expected to reach this.
    normal = NormalDist()
    luck = 0.0
    if trials > 1:
        quantiles = [normal.inv_cdf(1 - 1 / count) for count in (trials, trials * math.e)]
        luck = float(np.average(quantiles, weights=[1 - np.euler_gamma, np.euler_gamma]))
    ratio = returns.mean() / returns.std(ddof=1)
    standardised = (returns - returns.mean()) / returns.std()
    # Skew and fat tails widen the ratio's standard error.
    variance = 1 - (standardised**3).mean() * ratio + ((standardised**4).mean() - 1) / 4 * ratio**2
    return normal.cdf((ratio * (len(returns) - 1) ** 0.5 - luck) / variance**0.5) if variance > 0 else None


def deflated_excess_sharpe(agent: np.ndarray, benchmark: np.ndarray, days_a_year: float, trials: int) -> float | None:
    """The same for the return over the benchmark, which must be material, as in ``Comparison.verdict``."""
    # The daily return that would lift the benchmark's Sharpe ratio by MATERIAL.
    hurdle = MATERIAL * benchmark.std() / days_a_year**0.5
    return deflated_sharpe(agent - benchmark - hurdle, trials)


def break_even_cost(gain: float, extra_turnover: float, cost: float) -> float | None:
    """
    The cost a trade at which the same trades would no longer gain on the benchmark.

    It is 0 if they lose even for free, and None if the agent trades no more than the benchmark.

    :param gain: The mean daily log return over the benchmark's, at ``cost``
    :param extra_turnover: The mean daily turnover over the benchmark's
    """
    if extra_turnover <= 0:
        return None
    return max(cost + gain / extra_turnover, 0.0)


def capacity(gain: float, extra_impact: float, capital: float) -> float | None:
    """
    The capital at which the same trades would no longer gain on the benchmark, as impact grows with its square root.

    It is 0 if they lose even without impact, and None if the agent has no more impact than the benchmark.

    :param gain: The mean daily log return over the benchmark's, with ``capital``
    :param extra_impact: The mean daily cost of impact over the benchmark's, as a share of wealth
    """
    if extra_impact <= 0:
        return None
    return capital * (max(gain + extra_impact, 0.0) / extra_impact) ** 2
