"""The classical portfolios, refitted on past returns only and traded through the account."""

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.market.calendar import MONTH, QUARTER, YEAR
from sb3_semioffline.market.market import build_market
from sb3_semioffline.simulation.passive import has_filled, hold, spread
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import Simulator, State

# From days x assets of returns, and the cap on a weight, to a score for each asset.
Fit = Callable[[np.ndarray, float], np.ndarray]

MANY_ASSETS = 200  # above it an optimiser takes seconds, and is refitted once a year
WINNERS = 0.2
SOLVER_DUST = 1e-6
MIN_VOLATILITY = 1e-8
MIN_INDEX_COVERAGE = 0.98
OPTIMISERS = {"minimum_variance": "MeanRisk", "risk_parity": "RiskBudgeting", "hrp": "HierarchicalRiskParity"}
CLASSICAL = ("momentum", "inverse_volatility", *OPTIMISERS)


def momentum(returns: np.ndarray, max_weight: float, skipped: int = MONTH) -> np.ndarray:
    """The best fifth over the past year without its last month, or as many as the cap needs to be fully invested."""
    growth = np.log1p(returns[: -min(skipped, len(returns) // 3)]).sum(0)
    fewest = min(math.ceil(1 / max_weight), len(growth))
    threshold = min(np.quantile(growth, 1 - WINNERS), np.sort(growth)[-fewest])
    return np.where(growth >= threshold, 1.0, 0.0)


def inverse_volatility(returns: np.ndarray, max_weight: float) -> np.ndarray:
    return 1 / returns.std(0)


def optimise(optimiser: str, returns: np.ndarray, max_weight: float) -> np.ndarray:
    """The weights of one of skfolio's optimisers; all zero if it fails."""
    from skfolio import optimization
    from skfolio.moments import LedoitWolf
    from skfolio.prior import EmpiricalPrior

    n_assets = returns.shape[1]
    if n_assets * max_weight <= 1:  # the cap leaves no choice
        return np.ones(n_assets)
    # A year of days cannot determine the covariance of hundreds of assets without shrinkage.
    prior = EmpiricalPrior(covariance_estimator=LedoitWolf())
    # Only minimum variance has a best solution under a cap. `spread` caps the other two.
    cap = {"max_weights": max_weight} if optimiser == "MeanRisk" else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = getattr(optimization, optimiser)(prior_estimator=prior, raise_on_failure=False, **cap).fit(returns)
    if model.weights_ is None:
        return np.zeros(n_assets)
    return np.where(model.weights_ > SOLVER_DUST, model.weights_, 0)


class Refitted:
    """
    Trades to freshly fitted weights every ``period`` days, and holds in between. The simulator brings them within
    the mandate's limits.

    :ivar fallbacks: The number of fits that gave no weights, so that equal ones were used
    """

    def __init__(self, simulator: Simulator, fit: Fit, period: int):
        self.simulator = simulator
        self.fit = fit
        self.period = period
        self.fallbacks = 0
        self._due_since: int | None = None

    def __call__(self, state: State) -> np.ndarray:
        today = int(state.day)
        due_since = today - (today - int(state.first_day)) % self.period
        if due_since != self._due_since:  # the mandate's schedule may have made the fit wait
            self._due_since = due_since
            self.scores = self.refit(today)
        if has_filled(self.simulator, state, due_since):
            return hold(self.simulator, state)
        return spread(self.simulator, state, self.scores)

    def refit(self, today: int) -> np.ndarray:
        market = self.simulator.market
        first = max(
            today + 1 - max(market.calendar.bars_in(YEAR), market.calendar.history), 1
        )  # the market's first day has no return
        returns = market.returns[first : today + 1].astype(np.float64)
        scores = np.zeros(len(market.tickers))
        if len(returns) > market.calendar.window(QUARTER):
            listed_throughout = (
                market.prices.close.iloc[: max(first + 1, market.calendar.bars_in(1))].notna().any().to_numpy()
            )
            usable = market.active[today] & listed_throughout & (returns.std(0) > MIN_VOLATILITY)
            if usable.sum() > 1:
                scores[usable] = self.fit(returns[:, usable], self.simulator.limits.highest[usable].max())
        if not scores.any():
            self.fallbacks += 1
            return np.ones_like(scores)
        return scores


def classical_strategies(simulator: Simulator) -> dict[str, Refitted]:
    """None for a single asset, where they would all be buy-and-hold."""
    n_assets = len(simulator.market.tickers)
    if n_assets < 2:
        return {}
    calendar = simulator.market.calendar
    month = calendar.bars_in(MONTH)
    period = calendar.bars_in(YEAR if n_assets > MANY_ASSETS else QUARTER)
    return {
        "momentum": Refitted(simulator, partial(momentum, skipped=month), month),
        "inverse_volatility": Refitted(simulator, inverse_volatility, period),
        **{name: Refitted(simulator, partial(optimise, optimiser), period) for name, optimiser in OPTIMISERS.items()},
    }


def index_simulator(simulator: Simulator, days: range) -> Simulator | None:
    """The index as the only asset, at the same costs; None unless it has prices on nearly all these days."""
    index = simulator.market.prices.index
    if index is None or index.iloc[days.start : days.stop].notna().mean() < MIN_INDEX_COVERAGE:
        return None
    close = index.ffill().to_frame("index")
    market = build_market(Prices(close, close), indicators=())
    return PortfolioSimulator(market, simulator.mandate.for_any_assets())
