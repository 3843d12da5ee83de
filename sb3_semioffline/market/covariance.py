"""The covariance of trailing returns: factors that are refitted now and then, or a day's whole matrix on demand."""

import numpy as np
import pandas as pd
from array_api_compat import array_namespace
from threadpoolctl import threadpool_limits

from sb3_semioffline.market.arrays import Array, rows
from sb3_semioffline.market.calendar import YEAR, Calendar

N_FACTORS = 8


def fit_factors(window: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
    """
    Assets x 9: the loadings on the eight leading principal components, then each asset's own variance.

    :param window: Days x assets of returns
    :param members: The assets that the components are made of; by default all. Others only get loadings on them
    """
    n_days, n_assets = window.shape
    # Scaled so that `centred.T @ centred` is the covariance of 252 bars, which for daily ones is a year.
    centred = (window - window.mean(0)) * (YEAR / max(n_days - 1, 1)) ** 0.5
    # Decomposing the smaller of the two Gram matrices keeps the cost linear in assets.
    fitted = centred if members is None else centred[:, members]
    if members is None and n_assets <= n_days:
        variances, directions = np.linalg.eigh(centred.T @ centred)
        loadings = _leading(directions * np.sqrt(variances.clip(0)))
    else:
        loadings = centred.T @ _leading(np.linalg.eigh(fitted @ fitted.T).eigenvectors)
    # A component's sign is arbitrary. Choosing it by the loadings' skew does not depend on the tickers' order.
    signs = np.where((loadings**2 * loadings).sum(0) < 0, -1, 1)

    factors = np.zeros((n_assets, N_FACTORS + 1))
    factors[:, : loadings.shape[1]] = loadings * signs
    factors[:, -1] = (np.einsum("da,da->a", centred, centred) - (loadings**2).sum(1)).clip(0)
    return factors


def _leading(components: np.ndarray) -> np.ndarray:
    """The largest components first; ``eigh`` gives them last."""
    return components[:, ::-1][:, :N_FACTORS]


@threadpool_limits.wrap(1, "blas")  # threads only contend over matrices this small
def refitted_factors(
    returns: np.ndarray, dates: pd.DatetimeIndex, calendar: Calendar, members: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Factors fitted at each month's first close, or each day's for shorter bars; and the fit that each row sees."""
    periods = dates.to_numpy("datetime64[D]" if calendar.days_a_bar < 1 else "datetime64[M]")
    _, first_days, month = np.unique(periods, return_index=True, return_inverse=True)
    fits = [
        fit_factors(returns[max(day + 1 - calendar.history, 0) : day + 1], None if members is None else members[day])
        for day in first_days
    ]
    return np.array(fits, dtype=np.float32), month


def full_covariance(returns: Array, day: Array, history: int = YEAR) -> Array:
    """The N x N covariance of 252 bars, from the ``history`` returns up to each ``day``; days before the data are 0."""
    xp = array_namespace(returns)
    days = xp.asarray(day)[..., None] - xp.arange(history, device=returns.device)
    days = xp.clip(days, 0, None)  # the first day's return is 0
    window = rows(returns, days.reshape(-1)).reshape(*days.shape, -1)
    # In place: a batch of windows takes megabytes, and fresh memory costs more than the sums do.
    window -= xp.mean(window, axis=-2, keepdims=True)
    return window.mT @ window * (YEAR / (history - 1))
