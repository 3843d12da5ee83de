"""What a portfolio is for, what it may do, and what that costs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.spec import as_list
from sb3_semioffline.settings import Count, NonNegative, Number, Positive, Settings, Share
from sb3_semioffline.simulation.costs import Cost

MOST_LEVERAGE = 10
OTHERS = "default"  # in a mapping by ticker, the key for all that it does not name
NAMED_BENCHMARKS = {"equal_weight": "equal weight", "cash": "cash", "index": "the index"}


def _as_text(ticker: object) -> object:
    """YAML reads a ticker such as 7203 as a number."""
    return str(ticker) if isinstance(ticker, int) else ticker


def _as_range(value: object) -> object:
    if isinstance(value, int | float):
        return value, value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be a number, or a range such as [0, 1]")
    return value


Ticker = Annotated[str, BeforeValidator(_as_text)]
Weight = Annotated[Number, Field(ge=-MOST_LEVERAGE, le=MOST_LEVERAGE)]
Cap = Annotated[Number, Field(gt=0, le=MOST_LEVERAGE)]
CostRate = Annotated[Number, Field(ge=0, le=0.25)]
Rate = Annotated[Number, Field(ge=-0.5, le=1)]


class Group(Settings):
    """A range for the sum of some assets' weights."""

    tickers: Annotated[list[Ticker], BeforeValidator(as_list)]
    min: Weight | None = None
    max: Weight | None = None


class Mandate(Settings):
    """
    The one object that the reward, the learners, validation, the baselines, the verdict and orders all read.

    Each field is an env setting. Weights are shares of wealth, and rates are for a year.

    :param objective: ``sharpe``, ``active``, ``growth``, or a function from a tensor of returns to one number
    :param benchmark: ``equal_weight``, ``cash``, ``index``, a ticker, or weights by ticker. The zero action holds it
    :param rebalance: Decide every so many bars, ``daily``, ``weekly`` or ``monthly``
    :param min_weight: For each asset: a number, or a mapping by ticker with ``default`` for the others. Below 0 it
        allows shorts
    :param max_weight: Likewise
    :param net: The range of the weights' sum
    :param max_gross: The cap on the sum of their sizes
    :param groups: By name, some ``tickers`` with a ``min`` or a ``max`` for the sum of their weights
    :param max_positions: The most assets that are held at once
    :param max_volatility: The cap on the portfolio's forecast volatility
    :param members: A file or DataFrame of ``ticker,start,end``: who may be held when
    :param cash: The starting cash
    :param fill: When a close's orders fill; ``next_open`` uses the next close where there is no open
    :param lot: Orders are multiples of this many shares at the source's close; 0 allows fractions
    :param commission: The share of each trade's value that is paid in fees
    :param slippage: The share of each trade's value that is lost to a worse price
    :param fixed_fee: The money that each trade costs
    :param min_trade: No smaller order is placed, except to close a position
    :param impact: A trade also costs ``impact * volatility * sqrt(its value / a usual bar's)`` of its value
    :param costs: Further ``Cost`` objects
    :param max_volume_share: A fill takes at most this share of the bar's volume
    :param cash_rate: What cash earns: a number, or a file, DataFrame or Series of dated rates
    :param borrow_rate: What short positions pay
    :param margin_spread: What negative cash pays above ``cash_rate``
    :param delisting_loss: The share of its last price that a delisted asset loses. By default 30% if the
        price had more than halved from its year's high, else nothing
    """

    objective: Literal["sharpe", "active", "growth"] | Callable[..., Any] = "sharpe"
    benchmark: Ticker | dict[Ticker, Weight] = "equal_weight"
    rebalance: Literal["daily", "weekly", "monthly"] | Count = 1

    min_weight: Weight | dict[Ticker, Weight] = 0.0
    max_weight: Cap | dict[Ticker, Weight] = 1.0
    net: Annotated[tuple[Weight, Weight], BeforeValidator(_as_range)] = (0.0, 1.0)
    max_gross: Cap = 1.0
    groups: dict[Ticker, Group] = Field(default_factory=dict)
    max_positions: Count | None = None
    max_volatility: Positive | None = None
    members: str | None = None

    cash: Annotated[Number, Field(ge=0.01, le=1e15)] = 1_000_000.0
    fill: Literal["next_open", "next_close", "same_close"] = "next_open"
    lot: NonNegative = 0
    commission: CostRate = 0.001
    slippage: CostRate = 0.0
    fixed_fee: NonNegative = 0.0
    min_trade: NonNegative = 0.0
    impact: NonNegative = 0.0
    costs: list[InstanceOf[Cost]] = Field(default_factory=list)
    max_volume_share: Annotated[Number, Field(gt=0, le=1)] | None = None
    cash_rate: Rate | str = 0.0
    borrow_rate: Share = 0.005
    margin_spread: Share = 0.01
    delisting_loss: Share | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        least_net, most_net = self.net
        if least_net > most_net:
            raise UserError(f"net must run from low to high, not {list(self.net)}")
        if most_net > max(self.max_gross, 1):
            raise UserError(f"net reaches {most_net:g}, which max_gross of {self.max_gross:g} forbids; raise that too")
        if self.max_gross > 1 and not self.on_margin:
            raise UserError("max_gross above 1 needs shorts or leverage: set min_weight below 0, or net above 1")
        if self.benchmark == "equal_weight" and most_net <= 0:
            raise UserError(f"equal weight cannot be held with net {list(self.net)}; set benchmark:cash")
        if self.min_trade >= self.cash or self.fixed_fee >= self.cash:
            raise UserError(f"min_trade and fixed_fee must be below the cash of {self.cash:,g}")
        for name, group in self.groups.items():
            if group.min is None and group.max is None:
                raise UserError(f"the group {name} needs a min or a max")
        return self

    @property
    def cost_rate(self) -> float:
        """The share of each trade's value that it costs."""
        return self.commission + self.slippage

    @property
    def default_range(self) -> tuple[float, float]:
        """The least and the most weight of an asset that the mandate does not name."""
        lowest = self.min_weight.get(OTHERS, 0.0) if isinstance(self.min_weight, dict) else self.min_weight
        highest = self.max_weight.get(OTHERS, 1.0) if isinstance(self.max_weight, dict) else self.max_weight
        return lowest, highest

    @property
    def allows_shorts(self) -> bool:
        lowest = self.min_weight.values() if isinstance(self.min_weight, dict) else [self.min_weight]
        return any(weight < 0 for weight in lowest)

    @property
    def on_margin(self) -> bool:
        """Whether the account may borrow, shares or money. Otherwise nothing in it is ever negative."""
        return self.allows_shorts or self.net[1] > 1

    @property
    def benchmark_name(self) -> str:
        """As a sentence has it."""
        if isinstance(self.benchmark, dict):
            return " + ".join(f"{weight:.0%} {ticker}" for ticker, weight in self.benchmark.items())
        return NAMED_BENCHMARKS.get(self.benchmark, self.benchmark)

    def plain(self) -> dict[str, Any]:
        """The settings, with groups as the mappings that users write."""
        return dict(self) | {"groups": {name: dict(group) for name, group in self.groups.items()}}

    def for_any_assets(self) -> "Mandate":
        """The same account, fill time and prices of trading, with nothing that is about particular assets."""
        kept = ("cash", "fill", "commission", "slippage", "fixed_fee")
        return Mandate(**{name: getattr(self, name) for name in kept})


def places_of(setting: str, names: Sequence[str], tickers: Sequence[str]) -> list[int]:
    """Where the tickers that a setting names are among a market's."""
    places = {ticker_key(ticker): place for place, ticker in enumerate(tickers)}
    if unknown := [name for name in names if ticker_key(name) not in places]:
        raise UserError(f"{setting} names {listing(unknown)}, and the assets are {listing(tickers)}")
    return [places[ticker_key(name)] for name in names]


def by_ticker(setting: str, given: float | Mapping[str, float], tickers: Sequence[str], default: float) -> np.ndarray:
    """A number for each of a market's assets, from one for all or from a mapping."""
    if not isinstance(given, Mapping):
        return np.full(len(tickers), float(given))
    named = {name: value for name, value in given.items() if name != OTHERS}
    values = np.full(len(tickers), given.get(OTHERS, default))
    values[places_of(setting, list(named), tickers)] = list(named.values())
    return values
