"""The classical portfolios, refitted on past returns only and traded through the account."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.evaluation.optimisers import hrp, minimum_variance, risk_parity
from sb3_semioffline.market.calendar import MONTH, QUARTER, YEAR
from sb3_semioffline.market.market import build_market
from sb3_semioffline.simulation.passive import Fills, hold, spread
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import Simulator, State

# From days x assets of returns, and the cap on a weight, to a score for each asset.
Fit = Callable[[np.ndarray, float], np.ndarray]

MANY_ASSETS = 200  # above it the risk-based portfolios are refitted once a year
WINNERS = 0.2
MIN_VOLATILITY = 1e-8
MIN_INDEX_COVERAGE = 0.98
OPTIMISERS = {fit.__name__: fit for fit in (minimum_variance, risk_parity, hrp)}
CLASSICAL = ("momentum", "inverse_volatility", *OPTIMISERS)


def momentum(returns: np.ndarray, max_weight: float, skipped: int = MONTH) -> np.ndarray:
    """The best fifth over the past year without its last month, or as many as the cap needs to be fully invested."""
    growth = np.log1p(returns[: -min(skipped, len(returns) // 3)]).sum(0)
    fewest = min(math.ceil(1 / max_weight), len(growth))
    threshold = min(np.quantile(growth, 1 - WINNERS), np.sort(growth)[-fewest])
    return np.where(growth >= threshold, 1.0, 0.0)


def inverse_volatility(returns: np.ndarray, max_weight: float) -> np.ndarray:
    return 1 / returns.std(0)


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
        self._fills = Fills(simulator)
        self._due_since: int | None = None

    def __call__(self, state: State) -> np.ndarray:
        today = int(state.day)
        due_since = today - (today - int(state.first_day)) % self.period
        if due_since != self._due_since:  # the mandate's schedule may have made the fit wait
            self._due_since = due_since
            self.scores = self.refit(today)
        if self._fills.are_done(state, due_since):
            return hold(self.simulator, state)
        return spread(self.simulator, state, self.scores)

    @cached_property
    def _first_priced(self) -> np.ndarray:
        return self.simulator.market.prices.close.notna().to_numpy().argmax(0)

    def refit(self, today: int) -> np.ndarray:
        market = self.simulator.market
        n_returns = max(market.calendar.bars_in(YEAR), market.calendar.history)
        first = max(today + 1 - n_returns, 1)  # the market's first day has no return
        returns = market.returns[first : today + 1].astype(np.float64)
        scores = np.zeros(len(market.tickers))
        if len(returns) > market.calendar.window(QUARTER):
            listed_throughout = self._first_priced < max(first + 1, market.calendar.bars_in(1))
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
        **{name: Refitted(simulator, fit, period) for name, fit in OPTIMISERS.items()},
    }


def index_simulator(simulator: Simulator, days: range) -> Simulator | None:
    """The index as the only asset, at the same costs; None unless it has prices on nearly all these days."""
    index = simulator.market.prices.index
    if index is None or index.iloc[days.start : days.stop].notna().mean() < MIN_INDEX_COVERAGE:
        return None
    close = index.ffill().to_frame("index")
    market = build_market(Prices(close, close), indicators=())
    return PortfolioSimulator(market, simulator.mandate.for_any_assets())
