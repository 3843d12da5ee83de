"""Where prices come from."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.prices import Prices
from sb3_semioffline.market.universes import UNIVERSES


def _read(data: Any) -> Prices:
    frame = data if isinstance(data, pd.DataFrame) else pd.read_csv(data, index_col=0, parse_dates=True)
    source = "the DataFrame" if frame is data else str(data)
    frame = frame.set_axis(pd.DatetimeIndex(frame.index, name="date").as_unit("s"))
    if "ticker" not in frame:
        close = frame.astype(float).sort_index(axis=1)
        return Prices(close, close, source=source)
    wide = frame.pivot(columns="ticker").astype(float)
    factor = wide["adj_close"] / wide["close"]
    bars = {name: wide[name] * factor for name in ("open", "high", "low")}
    return Prices(wide["adj_close"], wide["close"], **bars, volume=wide["volume"], source=source)


def load_prices(
    data: Any = None, universe: str | None = None, *, tickers: Any = None, start: Any = None,
    end: Any = None, columns: Any = None, date_format: Any = None, decimal: Any = None,
    splits: Any = None, refresh: bool = False,
) -> Prices:  # fmt: skip
    """Clean prices from ``data``, or else those of the env ``universe``."""
    index = None
    if data is None and universe in UNIVERSES and (folder := os.environ.get("SB3_SEMIOFFLINE_DATA")):
        data, index = (Path(folder, f"{UNIVERSES[universe].name}{end}.csv.gz") for end in ("", "_index"))
    elif data is None and universe in ("Sp500Sample-v0", "Trading-v0"):
        spec = find_spec("skfolio")
        assert spec and spec.origin
        sample = Path(spec.origin).parent / "datasets" / "data"
        data, index = sample / "sp500_dataset.csv.gz", sample / "sp500_index.csv.gz"
        tickers = tickers or (["JPM"] if universe == "Trading-v0" else None)
    elif data is None:
        raise UserError(f"{universe} needs prices: give --data PATH")
    prices = data if isinstance(data, Prices) else _read(data)
    if index:
        prices = replace(prices, index=_read(index).close.iloc[:, 0].reindex(prices.dates))
    return (prices.select(tickers) if tickers else prices).between(start, end)
