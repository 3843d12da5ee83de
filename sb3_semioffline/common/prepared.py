"""A policy as a strategy whose market inputs are prepared for many days at once."""

from dataclasses import dataclass, field

import numpy as np
import torch as th

from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.day_table import days_at_once, observe_empty
from sb3_semioffline.common.inputs import N_ACCOUNT, account_inputs
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import State


@dataclass(eq=False, repr=False)
class PreparedPolicy:
    """
    It gives the actions of ``predict``. A day's row is made of that day's observation alone, so preparing later days
    with it shows it nothing of them. The policy's weights must not change meanwhile.

    :param policy: One whose ``sees_market_apart`` is true
    """

    policy: AssetPolicy
    simulator: PortfolioSimulator
    _rows: np.ndarray = field(init=False)  # for each day of the market, its row in what is prepared, or -1
    _states: th.Tensor = field(init=False)
    _present: th.Tensor = field(init=False)
    _actions: np.ndarray = field(init=False)  # only for a policy that does not read the account

    def __post_init__(self) -> None:
        self._rows = np.full(len(self.simulator.market.dates), -1)

    @th.inference_mode()
    def __call__(self, state: State) -> np.ndarray:
        if (self._rows[state.day] < 0).any():
            self._prepare(self._coming_days(state.day))
        rows = self._rows[state.day]
        if not self.policy.reads_account:
            return self._actions[rows]

        device = self.policy.device
        chosen = th.as_tensor(np.atleast_1d(rows), device=device)
        present = self._present.index_select(0, chosen)
        account = th.as_tensor(np.atleast_2d(self.simulator.observe_account(state)), device=device)
        seen = self._states.index_select(0, chosen)
        seen[..., -N_ACCOUNT:] = account_inputs(account, present)
        return self._act(seen, present).reshape(*np.shape(state.day), -1)

    def _coming_days(self, day: np.ndarray) -> np.ndarray:
        count = max(days_at_once(self.simulator) // np.size(day), 1)
        if np.ndim(day):
            return np.unique(np.add.outer(day, np.arange(count)).clip(max=len(self._rows) - 1))
        # Float32 rounds by a row's place in its batch. With fixed blocks, orders equal the backtest's to the last bit.
        return day - day % count + np.arange(count)

    def _prepare(self, days: np.ndarray) -> None:
        is_known = days < len(self._rows)  # the last day stands in for any beyond it
        self._rows[:] = -1
        self._rows[days[is_known]] = np.flatnonzero(is_known)
        days = days.clip(max=len(self._rows) - 1)
        inputs = self.policy.features_extractor.prepare(
            observe_empty(self.simulator, th.as_tensor(days, device=self.policy.device))
        )
        self._states = self.policy.encode(inputs)
        self._present = inputs.present
        if not self.policy.reads_account:
            self._actions = self._act(self._states, self._present)

    def _act(self, states: th.Tensor, present: th.Tensor) -> np.ndarray:
        actions = self.policy.best_action(states, present) * self.policy.action_scale()
        return actions.cpu().numpy()
