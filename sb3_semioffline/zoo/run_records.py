"""What a run records beside its settings: its prices, its result, and what it took over from an older run."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from sb3_semioffline.data.times import SECOND, labels, latest
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.market.listings import last_priced_days
from sb3_semioffline.market.spans import Spans


class RunData(TypedDict):
    """
    What a run on a market records of its prices. Each span is its first and last date.

    :param last_seen: The last day that the model trained or validated on
    :param warm_up: The days of history that its indicators had before its first decision, up to a year
    :param bar_seconds: The length of its bars
    :param late_listings: The first date of each ticker that has no price on the first day
    :param early_endings: The last date of each ticker that has no price on the last day
    """

    source: str
    sha256: str
    dates: list[str]
    train: list[str]
    validation: list[str] | None
    test: list[str] | None
    last_seen: str
    warm_up: int | None
    bar_seconds: int
    tickers: list[str]
    late_listings: dict[str, str]
    early_endings: dict[str, str]


class RunResult(TypedDict):
    """
    :param validation: The kept checkpoint's figures, as in ``KeepBest.best``
    :param refitted: Whether the kept model has then been trained on the validation days too
    """

    steps: int
    finished: bool
    validation: NotRequired[dict[str, Any]]
    refitted: NotRequired[bool]


class Handover(TypedDict):
    """
    What an updated run takes over, so that its orders go on from where the old run's left off.

    :param first_day: The day from which decisions are counted
    :param wealth: With ``weights``: the fractional portfolio that lots follow, at the close of ``day``
    :param renamed: For each ticker that an update has found renamed, its present name
    """

    first_day: str
    day: str
    wealth: float
    weights: dict[str, float]
    renamed: dict[str, str]


def describe_data(env: MarketEnv, model_has_seen: str | None) -> RunData:
    prices = env.market.prices
    dates = labels(prices.dates, prices.is_intraday)
    spans: Spans = env.spans
    first_days = dict(zip(prices.tickers, prices.close.notna().to_numpy().argmax(0), strict=True))
    last_days = dict(zip(prices.tickers, last_priced_days(prices), strict=True))

    def first_and_last(days: range) -> list[str]:
        return [dates[days[0]], dates[days[-1]]] if days else []

    return {
        "source": prices.source,
        "sha256": prices.digest(),
        "dates": [dates[0], dates[-1]],
        "train": first_and_last(spans.train),
        "validation": first_and_last(spans.validation) or None,
        "test": first_and_last(spans.test) or None,
        "last_seen": str(latest(dates[spans.test.start - 1], model_has_seen)),
        "warm_up": min(env.market.calendar.history, spans.train.start),
        "bar_seconds": env.market.calendar.bar // SECOND,
        "tickers": prices.tickers,
        "late_listings": {ticker: dates[day] for ticker, day in first_days.items() if day > 0},
        "early_endings": {ticker: dates[day] for ticker, day in last_days.items() if day < len(dates) - 1},
    }
