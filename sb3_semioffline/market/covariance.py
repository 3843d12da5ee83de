"""The covariance of trailing returns: monthly factors, or a day's whole matrix on demand."""

from typing import Any

import numpy as np
import pandas as pd
from array_api_compat import array_namespace

from sb3_semioffline.market.indicators import YEAR

N_FACTORS = 8


def fit_factors(window: np.ndarray) -> np.ndarray:
    """Loadings (N x 8) on the principal components of the returns, then each asset's own variance."""
    centred = (window - window.mean(0)) * (YEAR / max(len(window) - 1, 1)) ** 0.5
    # Decomposing the smaller of the two Gram matrices keeps the cost linear in assets.
    if centred.shape[1] <= len(centred):
        variances, directions = np.linalg.eigh(centred.T @ centred)
        loadings = (directions * np.sqrt(variances.clip(0)))[:, : -N_FACTORS - 1 : -1]
    else:
        loadings = centred.T @ np.linalg.eigh(centred @ centred.T).eigenvectors[:, : -N_FACTORS - 1 : -1]
    factors = np.zeros((centred.shape[1], N_FACTORS + 1))
    # A component's sign is arbitrary; this choice of it does not depend on the tickers' order.
    factors[:, : loadings.shape[1]] = loadings * np.where((loadings**3).sum(0) < 0, -1, 1)
    factors[:, -1] = ((centred**2).sum(0) - (loadings**2).sum(1)).clip(0)
    return factors


def monthly_factors(returns: np.ndarray, dates: pd.DatetimeIndex) -> tuple[np.ndarray, np.ndarray]:
    """Factors fitted at each month's first close, and for each day the number of the fit that it sees."""
    _, first_days, month = np.unique(dates.to_numpy("datetime64[M]"), return_index=True, return_inverse=True)
    fits = [fit_factors(returns[max(day + 1 - YEAR, 0) : day + 1]) for day in first_days]
    return np.array(fits, dtype=np.float32), month


def full_covariance(returns: Any, day: Any) -> Any:
    """The annualised N x N covariance of the 252 returns up to each ``day``; days before the data are 0."""
    xp = array_namespace(returns)
    rows = xp.asarray(day)[..., None] - xp.arange(YEAR, device=returns.device)
    window = returns[xp.clip(rows, 0, None)]
    centred = window - xp.mean(window, axis=-2, keepdims=True)
    return centred.mT @ centred * (YEAR / (YEAR - 1))
