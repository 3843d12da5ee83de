"""``sb3-semioffline data``: show how prices are read, and write them in the clean layout."""

from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from sb3_semioffline import ENVS, MARKET_ENVS
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.containers import is_table, stem
from sb3_semioffline.data.sources import ReadingOptions, load_prices, source_paths
from sb3_semioffline.data.times import describe_length, labels, stamp
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text
from sb3_semioffline.market.calendar import Calendar

CLEAN_FIELDS = ("open", "high", "low", "close", "volume")


def clean_table(prices: Prices) -> pd.DataFrame:
    """A row for each day on which an asset has a price, sorted by date and ticker."""
    prices = prices.select(sorted(prices.tickers))
    days, assets = np.nonzero(prices.close.notna().to_numpy())
    columns = {
        "date": pd.Categorical.from_codes(days, labels(prices.dates, prices.is_intraday)),
        "ticker": pd.Categorical.from_codes(assets, prices.tickers),
    }
    tables = prices.tables()
    for field in CLEAN_FIELDS:
        columns[field] = tables[field].to_numpy()[days, assets] if field in tables else np.nan
    return pd.DataFrame(columns)


def _assets(prices: Prices) -> pd.DataFrame:
    """Each asset's span; its gaps are the days within that span on which only others have a price."""
    priced = prices.close.notna()
    latest_first = priced.iloc[::-1]
    listed = priced.cummax() & latest_first.cummax().iloc[::-1]
    return pd.DataFrame(
        {
            "first": priced.idxmax().map(stamp),
            "last": latest_first.idxmax().map(stamp),
            "days": priced.sum(),
            "gaps": (listed & ~priced).sum(),
            "last close": prices.close.ffill().iloc[-1].map("{:.8g}".format),
        }
    )


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _describe_bars(prices: Prices, calendar: Calendar) -> str:
    """Their length and number, and the usual trading hours."""
    a_year = calendar.rows_a_year(prices.dates, range(len(prices.dates)))
    line = f"Bars: {describe_length(calendar.bar)}, {a_year:,.0f} a year"
    if not prices.is_intraday:
        return line
    by_day = pd.Series(prices.dates.time, prices.dates.normalize()).groupby(level=0)
    first, last = by_day.first().mode()[0], by_day.last().mode()[0]
    return f"{line}; usually {calendar.bars_in(1)} a day, beginning from {first:%H:%M} to {last:%H:%M}"


def summary(prices: Prices) -> str:
    """The span, the fields, a row for each asset and the notes, as text."""
    calendar = Calendar.of(prices.dates)
    unit = "day" if calendar.is_daily else "bar"
    size = f"{_count(len(prices.tickers), 'asset')}, {_count(len(prices.dates), unit)}"
    fields = [field for field in CLEAN_FIELDS if field in prices.tables()]
    if prices.index is not None:
        fields.append("and the market index")
    lines = [
        f"{prices.source}: {size} from {stamp(prices.dates[0])} to {stamp(prices.dates[-1])}",
        f"Fields: {', '.join(fields)}",
    ]
    if not calendar.is_daily:
        lines.append(_describe_bars(prices, calendar))
    if prices.extras:
        lines.append(f"Other numeric columns, usable as features: {', '.join(prices.extras)}")
    return "\n".join([*lines, "", _assets(prices).to_string(), "", *prices.notes]).rstrip()


def _refuse_shadowing(out: Path, inputs: list[Path]) -> None:
    """An env finds its files by name in any format, so crypto.csv would be read in place of crypto.csv.gz."""
    for path in inputs:
        if is_table(out.name) and stem(out) == stem(path) and out.parent.resolve() == path.parent.resolve():
            raise UserError(f"{out} would be read in place of {path} from now on; choose another --out")


def run(source: str, out: str | None, **reading: Unpack[ReadingOptions]) -> None:
    """
    Print the summary of a source's prices.

    :param source: A path, or a market env's id
    :param out: Where to write the clean CSV, if anywhere
    :param reading: The keywords of :func:`load_prices`
    """
    is_env = source in ENVS or (source.endswith("-v0") and not Path(source).exists())
    if is_env:
        check_choice("market env", source, MARKET_ENVS)
    data = None if is_env else source
    universe = source if is_env else None
    if out:
        inputs = source_paths(data, universe)
        refuse_overwrite([Path(out)], inputs)
        if is_env:
            _refuse_shadowing(Path(out), inputs)
    prices = load_prices(data, universe, **reading)
    print(summary(prices))
    if out:
        write_text(out, to_csv(clean_table(prices)))
        print(f"Wrote {out}")
