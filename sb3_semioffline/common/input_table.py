"""A policy's inputs on the training days, kept for replay. Preparing them anew would take a third of an update."""

import torch as th

from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.day_table import DayTable
from sb3_semioffline.common.inputs import N_RISK, Inputs, Observation, holding_inputs
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator


class InputTable:
    """An asset's inputs are those of the whole market, as they are when the policy acts."""

    def __init__(self, policy: AssetPolicy, simulator: PortfolioSimulator, n_days: int):
        self.policy = policy
        n_indicators = policy.features_extractor.n_indicators
        n_whole = policy.market_view.n_columns if policy.market_view else 0
        n_factors = simulator.market.factors.shape[-1]
        # Those of the parts of `_row`.
        self.widths = [n_indicators, n_factors, n_indicators, N_RISK, n_indicators, 1, 1, 1, n_whole]
        self.days = DayTable(self._row, simulator, range(n_days), policy.device)

    @classmethod
    def if_it_fits(cls, policy: AssetPolicy, simulator: PortfolioSimulator, days: range) -> "InputTable | None":
        """None if it would be too large. It covers the days before these too, as a loaded buffer can hold them."""
        if simulator.settings.covariance != "factors":
            return None
        table = cls(policy, simulator, days.stop)
        return None if table.days.table is None else table

    def _row(self, observation: Observation) -> th.Tensor:
        inputs = self.policy.features_extractor.prepare(observation)
        present = inputs.present
        for_all = [inputs.mean_variance.expand_as(present), present.sum(1, keepdim=True).expand_as(present)]
        whole = [self.policy.market_view.measure(inputs)] if self.policy.market_view else []
        own = [observation["indicators"], observation["factors"], inputs.tech, inputs.risk, inputs.spillover, present]
        return th.cat([*own, *for_all, *whole], -1)

    def inputs(self, days: th.Tensor, assets: th.Tensor, account: th.Tensor) -> Inputs:
        """
        Those of some assets on each of the days. Their ``observation`` has no account.

        :param account: Each day's, for all assets
        """
        assert self.days.table is not None
        places = days[:, None] * self.days.table.shape[1] + assets
        rows = self.days.table.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)
        indicators, factors, tech, risk, spillover, present, variance, n_present, whole = rows.split(self.widths, -1)
        weights = account.index_select(1, assets)[..., None]
        holding = holding_inputs(weights, account[:, -1:, None], n_present)
        observation = {"indicators": indicators, "factors": factors}
        return Inputs(observation, present, tech, risk, spillover, holding, present, variance[:, :1], whole)
