"""Tables of returns: telling them from prices, and compounding them into prices."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import Returns, option
from sb3_semioffline.data.prices import name_cells
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA, Block
from sb3_semioffline.errors import UserError

FIRST_PRICE = 100.0
COMPOUNDED = "Compounded the returns into prices that start at 100, so numbers of shares mean nothing"
FEWEST_TO_JUDGE = 10
LEAST_NEGATIVE_SHARE = 0.15
LARGEST_USUAL_FRACTION = 0.12  # a larger median size, even of a month's return, is in percent
# Kenneth French's files write -99.99 or -999 for a missing return, and CRSP's -66, -77, -88 or -99.
MISSING_CODES = {"percent": (-99.99, -999), "simple": (-66, -77, -88, -99, -99.99, -999)}
# Growth factors lie around 1 as a pegged coin's price does, but further from it.
FACTOR_DEVIATIONS = (0.004, 0.3)


def unit_of(values: np.ndarray) -> Returns:
    """The likelier unit of some returns."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return "percent" if sizes.size and np.median(sizes) > LARGEST_USUAL_FRACTION else "simple"


def holds_returns(source: str, values: np.ndarray) -> UserError:
    return UserError(f"{source} holds returns, and not prices; give {option('returns', unit_of(values))}")


def check_kind(blocks: Sequence[Block], returns: Returns | None, source: str) -> None:
    """Refuse returns that were taken for prices, and prices that were said to be returns."""
    closes = [block.fields[field].ravel() for block in blocks for field in CLOSES if field in block.fields]
    n_negative = sum(np.count_nonzero(values < 0) for values in closes)
    if not n_negative and returns is None:
        return
    values = np.concatenate([np.empty(0), *closes])
    n_moves = np.count_nonzero(abs(values) > 0)
    if n_moves < FEWEST_TO_JUDGE:
        return
    if returns is None and n_negative > LEAST_NEGATIVE_SHARE * n_moves:
        raise holds_returns(source, values)
    if returns is not None and not n_negative and np.nanmedian(values) > LARGEST_USUAL_FRACTION:
        raise UserError(f"{source} has no negative number, so it holds prices or growth factors; leave out returns")
    if returns == "simple" and unit_of(values) == "percent":
        raise UserError(f"the returns in {source} are too large for fractions; give {option('returns', 'percent')}")


def refuse_growth_factors(close: pd.DataFrame, source: str) -> None:
    """A table of 1 + return is all positive, but unlike a price it forgets each day's move by the next."""
    first = close.iloc[:, 0].dropna()
    if len(first) < 2 * FEWEST_TO_JUDGE or abs(first.median() - 1) > FACTOR_DEVIATIONS[1]:
        return
    is_around_one = (close.mean() - 1).abs() < close.std()
    forgets = close.diff().std() > close.std()
    if (is_around_one & forgets).all() and FACTOR_DEVIATIONS[0] < close.std().median() < FACTOR_DEVIATIONS[1]:
        raise UserError(
            f"{source} holds growth factors, and not prices; subtract 1 from them, and give --returns simple"
        )


def compound(tables: dict[str, pd.DataFrame], unit: Returns, source: str) -> dict[str, pd.DataFrame]:
    """Tables whose closes are returns, with prices in their place. Opens, highs and lows have no place beside them."""
    given = tables["close"] if "close" in tables else tables["adj_close"]
    returns = given.mask(given.isin(MISSING_CODES[unit])) / (100 if unit == "percent" else 1)
    if (is_impossible := (returns < -1).to_numpy()).any():
        raise UserError(f"{source}: the return of {name_cells(returns, is_impossible)[0]} is below -100%")
    kept = {field: table for field, table in tables.items() if field == "volume" or field.startswith(EXTRA)}
    return kept | {"adj_close": FIRST_PRICE * (1 + returns).cumprod()}
