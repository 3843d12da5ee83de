"""Figures of a series of daily returns. One that the returns do not define is None."""

import math

import numpy as np

Figures = dict[str, float | None]
FLAT = 1e-12  # a deviation below this is rounding


def daily_rate(annual_rate: float, days_a_year: float) -> float:
    return (1 + annual_rate) ** (1 / days_a_year) - 1


def volatility(returns: np.ndarray, days_a_year: float) -> float:
    """The sample deviation, annualised."""
    return float(returns.std(ddof=1) * days_a_year**0.5) if len(returns) > 1 else 0.0


def sharpe(excess: np.ndarray, days_a_year: float) -> float:
    """Mean over sample deviation of the returns above cash, annualised; 0 if they are flat."""
    deviation = volatility(excess, days_a_year)
    return float(excess.mean() * days_a_year / deviation) if deviation > FLAT * days_a_year**0.5 else 0.0


def drawdown(returns: np.ndarray) -> np.ndarray:
    """Each close's share lost since the highest so far, the starting wealth included."""
    wealth = np.concatenate([[1.0], np.cumprod(1 + returns)])
    return 1 - wealth / np.maximum.accumulate(wealth)


def performance(returns: np.ndarray, days_a_year: float, cash_returns: np.ndarray | float = 0.0) -> Figures:
    """Compounded, and annualised by the market's calendar. The Sharpe and Sortino ratios are above ``cash_returns``."""
    growth = np.prod(1 + returns)
    with np.errstate(over="ignore"):  # a large gain over a few days
        annual = growth ** (days_a_year / len(returns)) - 1
    worst = drawdown(returns).max()
    excess = returns - cash_returns
    downside = np.sqrt(np.mean(np.minimum(excess, 0) ** 2))
    figures = {
        "total_return": growth - 1,
        "annual_return": annual,
        "volatility": volatility(returns, days_a_year),
        "sharpe": sharpe(excess, days_a_year),
        "sortino": excess.mean() / downside * days_a_year**0.5 if downside > FLAT else math.nan,
        "calmar": annual / worst if worst > FLAT else math.nan,
        "max_drawdown": worst,
    }
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
