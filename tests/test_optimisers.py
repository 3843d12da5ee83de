"""The classical portfolios and the statistics, against the libraries that are too slow to load or to run."""

import numpy as np
import pytest
from arch.bootstrap import CircularBlockBootstrap
from skfolio import optimization
from skfolio.measures import expected_max_sharpe_ratio, probabilistic_sharpe_ratio
from skfolio.moments import LedoitWolf
from skfolio.prior import EmpiricalPrior

from sb3_semioffline.evaluation import optimisers
from sb3_semioffline.evaluation.statistics import Measure, compare, deflated_sharpe


def returns_of(n_days, n_assets):
    rng = np.random.default_rng(n_assets)
    loadings = rng.uniform(-0.5, 0.5, (3, n_assets)) + np.array([[1], [0], [0]])
    factors = rng.normal(0, 0.01, (n_days, 3)) @ loadings
    return factors + rng.standard_t(5, (n_days, n_assets)) * rng.uniform(0.002, 0.03, n_assets)


@pytest.mark.parametrize("shape", [(252, 3), (252, 40), (70, 120)])
@pytest.mark.parametrize(
    ("name", "theirs", "is_capped"),
    [
        ("minimum_variance", "MeanRisk", False),
        ("minimum_variance", "MeanRisk", True),
        ("risk_parity", "RiskBudgeting", False),
        ("hrp", "HierarchicalRiskParity", False),
    ],
)
def test_weights_are_skfolios(name, theirs, is_capped, shape):
    returns = returns_of(*shape)
    cap = 1.3 / shape[1] if is_capped else 1.0
    prior = EmpiricalPrior(covariance_estimator=LedoitWolf())
    expected = getattr(optimization, theirs)(prior_estimator=prior, max_weights=cap).fit(returns).weights_
    assert abs(getattr(optimisers, name)(returns, cap) - expected).sum() < 0.01


@pytest.mark.parametrize("trials", [1, 2, 30])
def test_the_deflated_sharpe_ratio_is_skfolios(trials):
    returns = returns_of(300, 1)[:, 0] + 0.002
    luck = expected_max_sharpe_ratio(trials, 299**-0.5)
    assert deflated_sharpe(returns, trials) == pytest.approx(probabilistic_sharpe_ratio(returns, luck))


def test_the_interval_is_archs():
    agent, benchmark = returns_of(500, 2).T
    (found,) = compare(agent, benchmark, 0 * agent, [Measure("mean", lambda returns, _: returns.mean(), 0, "")])
    means = CircularBlockBootstrap(8, agent - benchmark, seed=0).apply(np.mean, 1000)
    assert found.interval == pytest.approx(np.quantile(means, [0.025, 0.975]))
