"""Whether a difference from equal weight is more than luck."""

from dataclasses import dataclass

import numpy as np

from sb3_semioffline.evaluation.metrics import FLAT, sharpe

MIN_DAYS = 40
RESAMPLES = 1000
# Rebalancing equal weights a little less often is reliably worth about 0.01. That is not an edge.
MATERIAL = 0.05


@dataclass(frozen=True)
class Comparison:
    """
    :param difference: The agent's Sharpe ratio less the benchmark's
    :param interval: Its 95% interval; None on a span too short to resample
    """

    difference: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if self.interval is not None and abs(self.difference) >= MATERIAL:
            if self.interval[0] > 0:
                return "better"
            if self.interval[1] < 0:
                return "worse"
        return "cannot be told apart"


def compare(agent: np.ndarray, benchmark: np.ndarray, days_a_year: int, risk_free: float = 0.0) -> Comparison:
    """Resample blocks of days, the same ones for both, which keeps their correlation and its persistence."""

    def difference(first: np.ndarray, second: np.ndarray) -> float:
        return sharpe(first, days_a_year, risk_free) - sharpe(second, days_a_year, risk_free)

    if len(agent) < MIN_DAYS:
        return Comparison(difference(agent, benchmark), None)
    from arch.bootstrap import CircularBlockBootstrap

    bootstrap = CircularBlockBootstrap(round(len(agent) ** (1 / 3)), agent, benchmark, seed=0)
    low, high = np.quantile(bootstrap.apply(difference, RESAMPLES), [0.025, 0.975])
    return Comparison(difference(agent, benchmark), (float(low), float(high)))


def deflated_sharpe(returns: np.ndarray, trials: int) -> float | None:
    """
    The probability that the true Sharpe ratio is positive, given that this is the best of ``trials`` runs.

    The other runs' test figures are not consulted: they are taken to scatter as skill-free runs would.
    """
    if len(returns) < MIN_DAYS or returns.std() < FLAT:
        return None
    from skfolio.measures import expected_max_sharpe_ratio, probabilistic_sharpe_ratio

    luck = expected_max_sharpe_ratio(n_trials=trials, trial_sharpe_ratio_std=(len(returns) - 1) ** -0.5)
    probability = float(probabilistic_sharpe_ratio(returns, benchmark_sharpe_ratio=luck))
    return probability if np.isfinite(probability) else None


def break_even_cost(gain: float, extra_turnover: float, cost: float) -> float | None:
    """
    The cost a trade at which the same trades would no longer gain on the benchmark.

    It is 0 if they lose even for free, and None if the agent trades less, so that costs only favour it.

    :param gain: The mean daily log return over the benchmark's, at ``cost``
    :param extra_turnover: The mean daily turnover over the benchmark's
    """
    return None if extra_turnover < 0 else max(cost + gain / max(extra_turnover, FLAT), 0.0)
