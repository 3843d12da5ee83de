"""``sb3-semioffline data``: show how prices are read, and write them in the clean layout."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_semioffline import ENVS, MARKET_ENVS
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.files import to_csv, write_text

CLEAN_FIELDS = ("open", "high", "low", "close", "volume")


def clean_table(prices: Prices) -> pd.DataFrame:
    """A row for each day on which an asset has a price, sorted by date and ticker."""
    prices = prices.select(sorted(prices.tickers))
    day, asset = np.nonzero(prices.close.notna().to_numpy())
    labels = {
        "date": pd.Categorical.from_codes(day, prices.dates.strftime("%Y-%m-%d")),
        "ticker": pd.Categorical.from_codes(asset, prices.tickers),
    }
    fields = {name: table.to_numpy()[day, asset] for name, table in prices.tables().items()}
    return pd.DataFrame(labels | {name: fields.get(name, np.nan) for name in CLEAN_FIELDS})


def _assets(prices: Prices) -> pd.DataFrame:
    """Each asset's span; its gaps are the days within that span on which only others have a price."""
    priced = prices.close.notna()
    listed = priced.cummax() & priced[::-1].cummax()[::-1]
    return pd.DataFrame(
        {
            "first": priced.idxmax().dt.date,
            "last": priced[::-1].idxmax().dt.date,
            "days": priced.sum(),
            "gaps": (listed & ~priced).sum(),
            "last close": prices.close.ffill().iloc[-1].map("{:.8g}".format),
        }
    )


def summary(prices: Prices) -> str:
    n_days, n_assets = prices.close.shape
    fields = [name for name in CLEAN_FIELDS if name in prices.tables()]
    lines = [
        f"{prices.source}: {n_assets} asset{'s' * (n_assets != 1)}, {n_days} day{'s' * (n_days != 1)} "
        f"from {prices.dates[0]:%Y-%m-%d} to {prices.dates[-1]:%Y-%m-%d}",
        f"Fields: {', '.join(fields)}{'' if prices.index is None else ', and the market index'}",
    ]
    if prices.extras:
        lines.append(f"Other numeric columns, usable as features: {', '.join(prices.extras)}")
    return "\n".join([*lines, "", _assets(prices).to_string(), "", *prices.notes]).rstrip()


def run(source: str, out: str | None, **reading: Any) -> None:
    """
    :param source: A path, or a market env's id
    :param out: Where to write the clean CSV, if anywhere
    :param reading: The keywords of :func:`load_prices`
    """
    is_env = source in ENVS or (source.endswith("-v0") and not Path(source).exists())
    if is_env:
        check_choice("market env", source, MARKET_ENVS)
    elif out and Path(out).resolve() == Path(source).resolve():
        raise UserError(f"--out would overwrite {source}; give another name")
    prices = load_prices(None, source, **reading) if is_env else load_prices(source, **reading)
    print(summary(prices))
    if out:
        write_text(out, to_csv(clean_table(prices)))
        print(f"Wrote {out}")
