"""Noticing closes that leave out dividends, and so understate returns."""

from collections.abc import Collection

import numpy as np

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.columns import DIVIDEND_NAMES, is_named
from sb3_semioffline.data.weekends import is_coin

YEAR = 252  # trading days, in which a stock that pays dividends has paid one
MOST = 0.9
SAMPLE_ASSETS = 30  # enough to judge a whole file by
SINGLE_PRECISION = 2e-7  # Yahoo writes 125.07 as 125.069999695


def are_whole_cents(closes: np.ndarray) -> bool:
    """Whether these are prices as an exchange quotes them. Adjusting for a dividend gives them many decimals."""
    is_whole = np.abs(closes - closes.round(2)) <= SINGLE_PRECISION * closes
    return bool(is_whole.mean() > MOST)


def _looks_quoted(prices: Prices, closes: np.ndarray) -> bool:
    """Whether a stock's closes are whole cents throughout its last year."""
    rows = np.flatnonzero(closes > 0)[-YEAR:]
    return len(rows) == YEAR and are_whole_cents(closes[rows]) and not is_coin(prices.dates[rows], closes[rows])


def dividend_notes(prices: Prices, adjusted: Collection[str]) -> list[str]:
    """
    One note if the closes probably leave out dividends, and otherwise none.

    :param adjusted: The tickers whose closes the source calls adjusted
    """
    advice = "which understates returns by the yield, 3 points a year for utilities; give an adj_close column"
    if any(is_named(name, DIVIDEND_NAMES) for name in prices.extras):  # they have been allowed for
        return []
    closes = prices.raw_close.to_numpy()
    plain = [asset for asset, ticker in enumerate(prices.tickers) if ticker not in adjusted]
    sample = plain[:: len(plain) // SAMPLE_ASSETS + 1]
    quoted = [prices.tickers[asset] for asset in sample if _looks_quoted(prices, closes[:, asset])]
    # An adjusted file has whole cents too, but only for the few stocks that pay nothing.
    if len(quoted) > len(sample) / 2:
        return [f"Closes such as {quoted[0]}'s look like quoted prices without dividends, {advice}"]
    return []
