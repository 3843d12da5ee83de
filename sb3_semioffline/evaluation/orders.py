"""Tomorrow's orders, by the backtest's own path from a state to share orders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import PlayedAgent
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.display import as_html
from sb3_semioffline.evaluation.strategies import mean_of
from sb3_semioffline.evaluation.track import SHARE_DECIMALS
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.simulation.account import Account, mark
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

# A target below this is a trace that a slow exit has left, and not worth a note.
SMALLEST_NAMED_TARGET = 1e-4


@dataclass(eq=False, repr=False)
class Orders:
    """
    What ``orders_for`` returns. It prints, and shows in a notebook, as the orders to place.

    :param date: The bar at whose close they were decided
    :param table: ``ticker,shares,price,target_weight`` for the whole universe, at the source's own close
    :param wealth: The worth of the cash and of the holdings in the universe, without any that are delisted
    :param cash_after: The cash that is left if they fill at these prices, after costs
    :param terms: The fill time and the costs
    :param next_decision: When the next one is due, in words
    :param notes: What was left alone or could not be bought, and why
    :param inputs: The files that they were made from, which ``save`` will not write over
    """

    date: pd.Timestamp
    table: pd.DataFrame
    wealth: float
    cash_after: float
    terms: str
    next_decision: str
    notes: list[str]
    inputs: list[Path] = field(default_factory=list)
    is_intraday: bool = False

    def save(self, path: str | Path) -> None:
        """Write ``table`` as CSV."""
        refuse_overwrite([Path(path)], self.inputs)
        write_text(path, to_csv(self.table))

    def _to_place(self) -> pd.DataFrame:
        """As text, the sales first."""
        table = self.table.set_index("ticker").rename_axis(None)
        table = pd.concat([table[table["shares"] < 0], table[table["shares"] > 0]])
        size = table["shares"].abs()
        columns = {
            "order": np.where(table["shares"] > 0, "buy", "sell"),
            "shares": size.map(lambda shares: f"{shares:,.6f}".rstrip("0").rstrip(".")),
            "price": table["price"].map("{:,.6g}".format),
            "value": (size * table["price"]).map("{:,.2f}".format),
            "target": table["target_weight"].map("{:.2%}".format),
        }
        return pd.DataFrame(columns, table.index)

    @property
    def _bar_name(self) -> str:
        return f"the bar that began {stamp(self.date)}" if self.is_intraday else stamp(self.date)

    def _paragraphs(self) -> list[str]:
        return [
            f"Orders decided at the close of {self._bar_name}, for {self.terms}",
            f"The account is worth {self.wealth:,.2f}. At these prices, {self.cash_after:,.2f} stays in cash.",
            f"The next decision is due {self.next_decision}.",
            *(f"Note: {note}" for note in self.notes),
        ]

    def __repr__(self) -> str:
        heading, *remarks = self._paragraphs()
        to_place = self._to_place()
        table = to_place.to_string() if len(to_place) else "No orders: hold."
        return "\n".join([heading, "", table, "", *remarks, "Nothing was placed."])

    def _repr_html_(self) -> str:
        return as_html(self._paragraphs(), self._to_place(), "Nothing was placed.")


class Opening(NamedTuple):
    """
    How the backtest began that the orders go on from.

    :param first_day: Its first day, from which decisions are counted. It may be yet to come
    :param resumed: After an update: a later day, and the fractional portfolio that was handed over at its close
    """

    first_day: int
    resumed: tuple[int, Account] | None = None

    @classmethod
    def after(cls, prices: Prices, last_seen: str, warm_up: int) -> "Opening":
        """A backtest begins with the first unseen day. On earlier days it is one in-sample, from the very first."""
        is_in_sample = prices.dates[-1] < pd.Timestamp(last_seen)
        return cls(warm_up if is_in_sample else max(days_up_to(prices, last_seen), warm_up))

    def fractional_account(self, simulator: Simulator, strategy: Strategy, day: int) -> Account:
        """The portfolio that lots follow, traded up to the close of ``day`` as in the backtest."""
        in_fractions = simulator.in_fractions
        state = in_fractions.start(min(self.first_day, day))
        if self.resumed is not None:
            state = replace(state, day=in_fractions.start(self.resumed[0]).day, account=self.resumed[1])
        for decision in in_fractions.run(strategy, state, day - int(state.day)):
            state = decision.after
        return state.account


def make_orders(
    simulator: Simulator,
    members: Sequence[Strategy],
    shares: Mapping[str, float],
    cash: float,
    opening: Opening,
    delisted: np.ndarray,
    now: bool = False,
) -> Orders:
    """
    The orders at the market's last close.

    :param members: The agent, or those of an ensemble
    :param shares: Holdings as a broker counts them, unadjusted
    :param delisted: Whether each asset's prices have ended for good
    :param now: Decide whatever the schedule says
    """
    market = simulator.market
    day = len(market.dates) - 1
    tickers = np.array(market.tickers, dtype=object)
    listed = market.prices.close.notna().any().to_numpy()
    # The adjusted shares that one real share counts as.
    unit = market.unit[day]
    price = market.close[day] * unit

    held = np.array([shares.get(ticker, 0.0) for ticker in tickers]) * listed
    account = mark(np.asarray(cash, np.float64), held * ~delisted * unit, market.close[day])
    if not account.wealth > 0:
        raise UserError(
            "the cash and the holdings in the model's universe are worth nothing, so there is nothing to trade"
        )
    next_decision = simulator.schedule.describe_next(day, opening.first_day)
    # A run that has just been trained starts at once, on the eve of its backtest.
    is_due = now or day == opening.first_day - 1 or bool(simulator.schedule.is_due(day, opening.first_day))  # type: ignore[arg-type]
    if not is_due and not account.shares.any():  # an account that is all cash starts now, as a backtest does
        opening = Opening(day)
        is_due = True
    targets, adjusted_orders = _decide(simulator, members, account, opening, day, is_due)
    orders = adjusted_orders / unit
    if simulator.mandate.lot:
        orders = orders.round(SHARE_DECIMALS)
    orders[orders == 0] = 0.0  # or -0.0 would be written as a sale

    wealth = float(account.wealth)
    dead = [f"{tickers[i]} (last worth {held[i] * price[i]:,.2f})" for i in np.flatnonzero(delisted & (held != 0))]
    is_member = True if market.prices.members is None else market.prices.members.iloc[-1].to_numpy() > 0
    frozen = np.flatnonzero(listed & ~delisted & ~market.tradable[day] & (is_member | (held != 0)))
    unbought = np.flatnonzero((abs(targets) > SMALLEST_NAMED_TARGET) & (held + orders == 0) & market.tradable[day])
    named = {
        "Outside the model's universe, and left alone": sorted(shares.keys() - set(tickers[listed])),
        "Prices have ended, so left alone and not counted as wealth": dead,
        "No fresh price or no free trading on this day, so not traded": [
            f"{tickers[i]} ({account.weights[i]:.1%} of the account)" if held[i] else tickers[i] for i in frozen
        ],
        "Not bought, as whole lots come closer to the targets without them": [
            f"{tickers[i]} (target {targets[i] * wealth:,.0f}, a lot {simulator.mandate.lot * price[i]:,.0f})"
            for i in unbought
            if simulator.mandate.lot and is_due
        ],
        "Not bought, as the order would be too small for min_trade or for its fee": [
            f"{tickers[i]} (target {targets[i] * wealth:,.0f})"
            for i in unbought
            if simulator.broker.smallest_order and not simulator.mandate.lot and is_due
        ],
    }
    notes = [f"{cause}: {', '.join(items)}." for cause, items in named.items() if items]
    if not is_due:
        notes.insert(0, "No decision is due at this close. If you have missed the last one, give --now.")
    spent = orders @ price + simulator.mandate.cost_rate * abs(orders) @ price
    if other_costs := simulator.broker.other_costs(day, market.close[day]):  # type: ignore[arg-type]
        spent += other_costs(adjusted_orders).sum()
    table = pd.DataFrame({"ticker": tickers, "shares": orders, "price": price, "target_weight": targets})
    return Orders(
        date=market.dates[day],
        table=table[listed],
        wealth=wealth,
        cash_after=cash - spent if simulator.mandate.on_margin else max(cash - spent, 0.0),
        terms=simulator.terms,
        next_decision=next_decision,
        notes=notes,
        is_intraday=market.prices.is_intraday,
    )


def _decide(
    simulator: Simulator, members: Sequence[Strategy], account: Account, opening: Opening, day: int, is_due: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The targets, and the orders in adjusted shares, for a real account at the close of ``day``."""
    for member in members:
        if isinstance(member, PlayedAgent):
            member.last_account = account
    strategy = mean_of(members)
    fractional = opening.fractional_account(simulator, strategy, day) if simulator.steers_fractions else None
    state = State(simulator.start(day).day, simulator.start(min(opening.first_day, day)).day, account, fractional)
    targets = simulator.limit(state, strategy(state)) if is_due else state.steered.weights
    return targets, simulator.orders(state, targets)
