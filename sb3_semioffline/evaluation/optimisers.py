"""
Three portfolios that need only a covariance. Tests compare each with skfolio's.

The covariance of a year of returns has no more dimensions than days, so it is kept as those returns. The first two
then take time in proportion to the number of assets, where a solver that is given the matrix takes its cube.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SOLVER_DUST = 1e-6
SOLVER_OPTIONS = {"ftol": 1e-13, "gtol": 1e-9, "maxiter": 2000}
LOG_CAPS = (-15, 15)  # from a cap that all amounts reach to one that none does
CAP_TOLERANCE = 1e-3
LEAST_WEIGHT = 1e-9  # a logarithm needs it
MOST_ORDERED = 200  # assets; the best order of a tree's leaves takes the cube of their number to find


class Covariance(NamedTuple):
    """``spread.T @ spread + ridge * identity``, in units of the assets' mean variance."""

    spread: np.ndarray
    ridge: float

    @classmethod
    def of(cls, returns: np.ndarray) -> "Covariance":
        """Ledoit and Wolf's: a year is too short for hundreds of assets, so theirs is shrunk to the identity."""
        n_days, n_assets = returns.shape
        centred = returns - returns.mean(0)
        spread = centred / (centred**2).sum(0).mean() ** 0.5
        by_day = spread @ spread.T
        size = (by_day**2).sum()
        # How far the sample's lies from the identity, and how much of that is sampling error.
        distance = size - n_assets
        error = (by_day.diagonal() ** 2).sum() - size / n_days
        shrinkage = error / distance if distance > error else 1.0
        return cls(spread * (1 - shrinkage) ** 0.5, shrinkage)

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.spread.T @ (self.spread @ weights) + self.ridge * weights

    @property
    def variances(self) -> np.ndarray:
        return (self.spread**2).sum(0) + self.ridge

    def among(self, assets: np.ndarray) -> "Covariance":
        return Covariance(self.spread[:, assets], self.ridge)


def _minimise(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, low: float, high: float
) -> np.ndarray:
    """:param loss: Gives its gradient too"""
    from scipy.optimize import Bounds, minimize

    weights = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(low, high), options=SOLVER_OPTIONS).x
    return weights / weights.sum()


def minimum_variance(returns: np.ndarray, max_weight: float) -> np.ndarray:
    """Amounts that minimise half their variance less their sum are in proportion to the weights of least variance."""
    from scipy.optimize import brentq

    n_assets = returns.shape[1]
    if n_assets * max_weight <= 1:  # the cap leaves no choice
        return np.full(n_assets, 1 / n_assets)
    covariance = Covariance.of(returns)

    def loss(amounts: np.ndarray) -> tuple[float, np.ndarray]:
        risk = covariance.times(amounts)
        return amounts @ risk / 2 - amounts.sum(), risk - 1

    weights = _minimise(loss, np.zeros(n_assets), 0, np.inf)
    if weights.max() > max_weight:  # find the cap on the amounts that makes this one on the weights

        def capped(log_cap: float) -> np.ndarray:
            return _minimise(loss, np.zeros(n_assets), 0, np.exp(log_cap))

        log_cap = brentq(lambda log_cap: capped(log_cap).max() - max_weight, *LOG_CAPS, xtol=CAP_TOLERANCE)
        weights = capped(log_cap)
    return np.where(weights > SOLVER_DUST, weights, 0)


def risk_parity(returns: np.ndarray, max_weight: float) -> np.ndarray:
    """Each asset adds the same to the variance, which is where this loss has no slope. The caller applies the cap."""
    covariance = Covariance.of(returns)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        risk = covariance.times(weights)
        return weights @ risk / 2 - np.log(weights).sum(), risk - 1 / weights

    start = covariance.variances**-0.5
    start *= (len(start) / (start @ covariance.times(start))) ** 0.5
    return _minimise(loss, start, LEAST_WEIGHT, np.inf)


def hrp(returns: np.ndarray, max_weight: float) -> np.ndarray:
    """
    Hierarchical risk parity. Assets are ordered by a tree of their correlations, and the money is halved again and
    again, each half getting a share by the other's variance. The caller applies the cap.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    covariance = Covariance.of(returns)
    n_assets = returns.shape[1]
    distances = (0.5 * (1 - np.corrcoef(returns.T))).clip(0) ** 0.5
    tree = linkage(squareform(distances, checks=False), "ward", optimal_ordering=n_assets <= MOST_ORDERED)

    def variance(assets: np.ndarray) -> float:
        own = covariance.among(assets)
        weights = 1 / own.variances
        return weights @ own.times(weights) / weights.sum() ** 2

    weights = np.ones(n_assets)
    clusters = [leaves_list(tree)]
    while clusters:
        first, second = np.split(cluster := clusters.pop(), [len(cluster) // 2])
        first_variance, second_variance = variance(first), variance(second)
        weights[first] *= second_variance / (first_variance + second_variance)
        weights[second] *= first_variance / (first_variance + second_variance)
        clusters += [half for half in (first, second) if len(half) > 1]
    return weights
