"""Whether a difference from the benchmark is more than luck."""

from dataclasses import dataclass

import numpy as np

from sb3_semioffline.evaluation.metrics import FLAT, sharpe

MIN_DAYS = 40
RESAMPLES = 1000
INTERVAL = (0.025, 0.975)
# A smaller difference in Sharpe ratio is not worth acting on, however reliable it is.
MATERIAL = 0.05
SIGNIFICANT = 0.95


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
            low, high = self.interval
            if low > 0:
                return "better"
            if high < 0:
                return "worse"
        return "cannot be told apart"


def compare(agent: np.ndarray, benchmark: np.ndarray, days_a_year: float, risk_free: float = 0.0) -> Comparison:
    """Resample blocks of days, the same ones for both, which keeps their correlation and its persistence."""

    def difference(first: np.ndarray, second: np.ndarray) -> float:
        return sharpe(first, days_a_year, risk_free) - sharpe(second, days_a_year, risk_free)

    if len(agent) < MIN_DAYS:
        return Comparison(difference(agent, benchmark), None)
    from arch.bootstrap import CircularBlockBootstrap

    block_days = round(len(agent) ** (1 / 3))  # the usual rule for estimating a variance
    bootstrap = CircularBlockBootstrap(block_days, agent, benchmark, seed=0)
    low, high = np.quantile(bootstrap.apply(difference, RESAMPLES), INTERVAL)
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
