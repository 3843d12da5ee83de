"""Tomorrow's orders, by the backtest's own path from a state to share orders."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_semioffline.errors import UserError
from sb3_semioffline.files import to_csv, write_text
from sb3_semioffline.simulation.account import mark
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy


@dataclass(frozen=True, eq=False)
class Orders:
    """
    :param date: The close at which they were decided
    :param table: ``ticker,shares,price,target_weight`` for the whole universe, at the source's own close
    :param wealth: The worth of the cash and of the holdings in the universe
    :param cash_after: The cash that is left if they fill at these prices, after costs
    """

    date: pd.Timestamp
    table: pd.DataFrame
    wealth: float
    cash_after: float
    terms: str
    notes: list[str]

    def save(self, path: str | Path) -> None:
        write_text(path, to_csv(self.table))


def make_orders(
    simulator: Simulator, strategy: Strategy, shares: Mapping[str, float], cash: float, first_day: int
) -> Orders:
    """
    The orders at the market's last close.

    :param shares: Holdings as a broker counts them, unadjusted
    :param first_day: The day that the episode is taken to have begun, for envs that observe it
    """
    market, notes = simulator.market, []
    day, tickers = np.int64(len(market.dates) - 1), np.array(market.tickers, dtype=object)
    listed = market.prices.close.notna().any().to_numpy()
    if outside := sorted(shares.keys() - set(tickers[listed])):
        notes.append(f"Outside the model's universe, and left alone: {', '.join(outside)}.")
    held, unit = np.array([shares.get(ticker, 0.0) for ticker in tickers]) * listed, market.unit[day]
    state = State(day, np.int64(first_day), mark(np.float64(cash), held * unit, market.close[day]))
    if not state.account.wealth.item() > 0:
        raise UserError("the holdings have no cash and nothing in the model's universe, so there is nothing to trade")
    if len(frozen := tickers[listed & ~market.tradable[day]]):
        notes.append(f"No fresh price or no free trading on this day, so not traded: {', '.join(frozen)}.")

    targets = simulator.limit(state, strategy(state))
    orders, price = simulator.orders(state, targets) / unit, market.close[day] * unit
    if simulator.rules.lot:
        orders = orders.round(8)
    spent = orders @ price + simulator.rules.cost * abs(orders) @ price
    table = pd.DataFrame({"ticker": tickers, "shares": orders + 0.0, "price": price, "target_weight": targets})
    return Orders(
        market.dates[day],
        table[listed],
        state.account.wealth.item(),
        max(cash - spent, 0.0),
        simulator.terms,
        notes,
    )
