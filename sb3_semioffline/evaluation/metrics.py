"""Figures of a series of daily returns. One that the returns do not define is None."""

import math

import numpy as np

Figures = dict[str, float | None]
FLAT = 1e-12  # a deviation below this is rounding


def daily_rate(annual_rate: float, days_a_year: float) -> float:
    return (1 + annual_rate) ** (1 / days_a_year) - 1


def sharpe(returns: np.ndarray, days_a_year: float, risk_free: float = 0.0) -> float:
    """Mean over sample deviation, annualised; 0 for a flat curve. ``risk_free`` is a rate a year."""
    deviation = returns.std(ddof=1) if len(returns) > 1 else 0.0
    if deviation < FLAT:
        return 0.0
    return float((returns.mean() - daily_rate(risk_free, days_a_year)) / deviation * days_a_year**0.5)


def drawdown(returns: np.ndarray) -> np.ndarray:
    """Each close's share lost since the highest so far, the starting wealth included."""
    wealth = np.concatenate([[1.0], np.cumprod(1 + returns)])
    return 1 - wealth / np.maximum.accumulate(wealth)


def performance(returns: np.ndarray, days_a_year: float, risk_free: float = 0.0) -> Figures:
    """Compounded, and annualised by the market's calendar."""
    growth = np.prod(1 + returns)
    with np.errstate(over="ignore"):  # a large gain over a few days
        annual = growth ** (days_a_year / len(returns)) - 1
    worst = drawdown(returns).max()
    excess = returns - daily_rate(risk_free, days_a_year)
    downside = np.sqrt(np.mean(np.minimum(excess, 0) ** 2))
    figures = {
        "total_return": growth - 1,
        "annual_return": annual,
        "volatility": returns.std(ddof=1) * days_a_year**0.5 if len(returns) > 1 else 0.0,
        "sharpe": sharpe(returns, days_a_year, risk_free),
        "sortino": excess.mean() / downside * days_a_year**0.5 if downside > FLAT else math.nan,
        "calmar": annual / worst if worst > FLAT else math.nan,
        "max_drawdown": worst,
    }
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
