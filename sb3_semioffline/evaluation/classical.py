"""The classical portfolios, refitted on past returns only and traded through the account."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.portfolio import PortfolioSimulator
from sb3_semioffline.evaluation.strategies import spread
from sb3_semioffline.market.indicators import YEAR
from sb3_semioffline.market.market import build_market
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

MONTH, QUARTER = 21, 63
MANY_ASSETS = 200  # above it an optimiser takes seconds, and is refitted once a year
OPTIMISERS = {
    "inverse_volatility": "InverseVolatility",
    "minimum_variance": "MeanRisk",
    "risk_parity": "RiskBudgeting",
    "hrp": "HierarchicalRiskParity",
}


def momentum(returns: np.ndarray) -> np.ndarray:
    """The best fifth over the past year, leaving out the last month."""
    growth = np.log1p(returns[:-MONTH]).sum(0)
    return 1.0 * (growth >= np.quantile(growth, 0.8))


def optimise(name: str, returns: np.ndarray) -> np.ndarray:
    from skfolio import optimization
    from skfolio.moments import LedoitWolf
    from skfolio.prior import EmpiricalPrior

    # A year of days cannot determine the covariance of hundreds of assets without shrinkage.
    prior = None if name == "InverseVolatility" else EmpiricalPrior(covariance_estimator=LedoitWolf())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = getattr(optimization, name)(prior_estimator=prior, raise_on_failure=False).fit(returns)
    if model.weights_ is None:
        return np.zeros(returns.shape[1])
    return np.where(model.weights_ > 1e-6, model.weights_, 0)


class Refitted:
    """
    Trades to freshly fitted weights every ``period`` days, and holds in between.

    :ivar fallbacks: The number of fits that gave no weights, so that equal ones were used
    """

    def __init__(self, simulator: Simulator, fit: Callable[[np.ndarray], np.ndarray], period: int):
        self.simulator, self.fit, self.period = simulator, fit, period
        self.fallbacks = 0

    def __call__(self, state: State) -> np.ndarray:
        market, waited = self.simulator.market, (state.day - state.first_day) % self.period
        if not waited:
            self.scores = self.refit(state)
        # Orders are placed again until every asset has had a day on which its own could fill.
        placed = np.arange(state.day - waited, state.day)
        filled = (market.tradable[placed] & market.tradable[placed + self.simulator.fill_delay]).any(0)
        done = (filled | ~market.active[state.day - waited] | ~market.active[state.day]).all()
        return state.account.weights if done else spread(self.simulator, state, self.scores)

    def refit(self, state: State) -> np.ndarray:
        market = self.simulator.market
        returns = market.returns[max(state.day + 1 - YEAR, 1) : state.day + 1].astype(np.float64)
        scores = np.zeros(len(market.tickers))
        if len(returns) > QUARTER:
            seasoned = market.prices.close.iloc[: state.day + 2 - len(returns)].notna().any().to_numpy()
            usable = market.active[state.day] & seasoned & (returns.std(0) > 1e-8)
            if usable.sum() > 1:
                scores[usable] = self.fit(returns[:, usable])
        if not scores.any():
            self.fallbacks += 1
            scores += 1
        return scores


def classical_strategies(simulator: Simulator) -> dict[str, Strategy]:
    """None for a single asset, where they would all be buy-and-hold."""
    n = len(simulator.market.tickers)
    if n < 2:
        return {}
    period = YEAR if n > MANY_ASSETS else QUARTER
    optimised = {key: Refitted(simulator, partial(optimise, name), period) for key, name in OPTIMISERS.items()}
    return {"momentum": Refitted(simulator, momentum, MONTH), **optimised}


def index_simulator(simulator: Simulator, days: range) -> Simulator | None:
    """The index as the only asset, at the same costs; None unless it has prices on nearly all these days."""
    index = simulator.market.prices.index
    if index is None or index.iloc[days.start : days.stop].notna().mean() < 0.98:
        return None
    close = index.ffill().to_frame("index")
    rules = replace(simulator.rules, lot=0, max_weight=1.0)
    return PortfolioSimulator(build_market(Prices(close, close), ()), rules)
