"""Trading a single stock in plain numbers. On arrays of one entry, NumPy's calls cost ten times their arithmetic."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sb3_semioffline.simulation.account import Account, Settlement, mark
from sb3_semioffline.simulation.simulator import Simulator, State
from sb3_semioffline.simulation.trading_simulator import TradingSimulator

NEED_ARRAYS = ("lot", "fixed_fee", "min_trade", "impact", "costs", "max_volume_share", "cash_rate")


@dataclass(frozen=True, eq=False)
class OneStockSimulator(TradingSimulator):
    """The same steps and the same accounting, on a market whose prices have no axis for the assets."""

    @classmethod
    def like(cls, simulator: Simulator) -> "OneStockSimulator | None":
        """None unless it trades one stock on plain terms. Limits, lots, fees and interest need arrays."""
        if type(simulator) is not TradingSimulator:
            return None
        market = simulator.market
        mandate = simulator.mandate
        is_plain = simulator.limits.are_none and simulator.schedule.is_every_bar and mandate.objective == "active"
        has_extras = any(getattr(mandate, name) for name in NEED_ARRAYS) or market.delisted is not None
        if len(market.tickers) > 1 or has_extras or not is_plain:
            return None
        series: dict[str, Any] = {
            name: getattr(market, name)[:, 0].astype(float) for name in ("close", "open", "tradable")
        }
        return cls(replace(market, **series), mandate, simulator.settings)

    def __post_init__(self) -> None:
        """It is made from one that has been checked."""

    @cached_property
    def grid(self) -> np.ndarray:
        return super().grid[:, 0]

    @cached_property
    def _listed(self) -> np.ndarray:
        return super()._listed[:, 0].astype(float)

    def start(self, day: Any) -> State:
        return State(day, day, mark(self.mandate.cash, 0.0, self.market.close[day]))  # type: ignore[arg-type]

    def targets(self, state: State, action: np.ndarray) -> np.ndarray:
        return super().targets(state, action if self.settings.action == "grid" else action[0])


def widened_account(account: Account) -> Account:
    """With an axis for the one asset, as everywhere else."""
    return account._replace(shares=np.atleast_1d(account.shares), weights=np.atleast_1d(account.weights))


def widened_settlement(settlement: Settlement) -> Settlement:
    by_asset = {name: np.atleast_1d(getattr(settlement, name)) for name in ("traded", "price", "cost", "credit")}
    return settlement._replace(account=widened_account(settlement.account), **by_asset)
