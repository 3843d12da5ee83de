"""
Runs that learn from several markets.

The first is the run's own: commands trade it by default, and its dates divide the others' days too. Markets move
together, so a day that is held out in one must be held out in all.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from sb3_semioffline.data.options import option
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import bar_length, describe_length, last_moment, stamp
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.calendar import QUARTER
from sb3_semioffline.market.side_data import SIDE_SETTINGS, as_recorded, as_stored, with_side_data
from sb3_semioffline.market.spec import MarketSpec, already_read

OTHER_ENV = "Portfolio-v0"
MOST_MARKETS = 100
Settings = dict[str, Any]


def split_markets(env_kwargs: Settings) -> tuple[Settings, list[Settings]]:
    """
    The first market's env settings, and what each other market changes of them.

    ``data`` can be a list. ``members`` and ``cash_rate`` can then be lists as long, with null for none.
    """
    given = env_kwargs.get("data")
    sources = given if isinstance(given, list | tuple) else [given]
    if not 1 <= len(sources) <= MOST_MARKETS:
        raise UserError(f"data must name from 1 to {MOST_MARKETS} markets, not {len(sources)}")
    markets: list[Settings] = [{"data": source} if "data" in env_kwargs else {} for source in sources]
    for name, none in zip(SIDE_SETTINGS, (None, 0.0), strict=True):
        if isinstance(values := env_kwargs.get(name), list | tuple):
            if len(values) != len(markets):
                raise UserError(f"{name} lists {len(values)} entries, and needs one for each of {len(markets)} in data")
            for market, value in zip(markets, values, strict=True):
                market[name] = none if value is None else value
    first, *others = markets
    return env_kwargs | first, others


def recorded(changes: Settings) -> Settings:
    """Another market's settings as a config file holds them."""
    plain = MarketSpec.among(OTHER_ENV, changes).plain()
    return as_recorded(changes) | {name: plain[name] for name in ("data", "signals", "lag") if name in changes}


def read_other_market(own: MarketEnv, settings: Mapping[str, Any]) -> Prices:
    """Another market's prices, up to the last day on which the run's own may be trained or validated."""
    last_day = last_moment("end", own.market.prices.label(own.spans.test.start - 1))
    if settings.get("end"):
        last_day = min(last_day, last_moment("end", settings["end"]))
    prices = with_side_data(MarketSpec.among(OTHER_ENV, {**settings, "end": last_day}).read(), settings)
    if (length := bar_length(prices.dates)) != own.market.calendar.bar:
        common = describe_length(max(length, own.market.calendar.bar))
        raise UserError(
            f"all markets need bars of one length, and {prices.source} differs; give {option('bars', common)}"
        )
    held_out = prices.dates >= _first_held_out(own)
    # So few days would only add noise to validation.
    return prices if held_out.sum() >= QUARTER or held_out.all() else prices.between(None, prices.dates[~held_out][-1])


def other_settings(own: MarketEnv, settings: Mapping[str, Any], prices: Prices) -> Settings:
    """The settings of the env on prices from ``read_other_market``."""
    first_held_out = _first_held_out(own)
    validation_start = first_held_out if prices.dates[-1] >= first_held_out else "none"
    whole = already_read(prices) | {"tickers": None, "start": None, "end": None, "test_start": "none"}
    return as_stored(settings) | whole | {"validation_start": validation_start}


def _first_held_out(own: MarketEnv) -> pd.Timestamp:
    if own.spans.validation:
        return own.market.dates[own.spans.validation.start]
    return own.market.dates[own.spans.train[-1]] + pd.Timedelta(seconds=1)


def describe_others(envs: Sequence[MarketEnv]) -> list[str]:
    """A line for each of the other markets."""
    lines = []
    for env in envs:
        prices = env.market.prices
        first, last = prices.dates[[env.spans.train.start, env.spans.train[-1]]]
        lines += [f"Note: {note}" for note in prices.notes]
        lines.append(f"And {prices.source}: {len(prices.tickers)} assets; training {stamp(first)} to {stamp(last)}")
    return lines
