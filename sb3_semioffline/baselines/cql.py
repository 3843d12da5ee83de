"""Conservative Q-learning (Kumar et al., 2020) on SAC."""

import math
from typing import Any

import torch as th

from sb3_semioffline.baselines.offline import OfflineSAC
from sb3_semioffline.common.portfolio_sac import UNIFORM_ENTROPY, Batch
from sb3_semioffline.settings import Count, NonNegative, checked


class CQLSAC(OfflineSAC):
    """
    Offline SAC whose critic pays for valuing other actions above the data's: CQL(H).

    :param cql_weight: The weight of that penalty
    :param n_samples: The uniform actions, and as many of the actor's, that estimate it
    """

    @checked
    def __init__(self, *args: Any, cql_weight: NonNegative = 1.0, n_samples: Count = 2, **kwargs: Any):
        self.cql_weight = cql_weight
        self.n_samples = n_samples
        super().__init__(*args, **kwargs)

    def critic_loss(self, batch: Batch, state: th.Tensor) -> th.Tensor:
        other_actions, log_densities = self._draw_actions(batch, state)
        values = batch.pool(self.critic(state, th.cat([batch.action[None], other_actions])))
        data_value = values[:, 0]
        other_values = values[:, 1:]
        # The log of the integral of exp(Q) over all actions, by importance sampling.
        soft_maximum = (other_values - batch.pool(log_densities)).logsumexp(1) - math.log(len(other_actions))
        penalty = batch.mean(soft_maximum - data_value)
        return super().critic_loss(batch, state) + self.cql_weight * penalty

    @th.no_grad()
    def _draw_actions(self, batch: Batch, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The actor's actions and uniform ones, stacked; and the log of the density that each was drawn with."""
        actions = []
        log_densities = []
        for _ in range(self.n_samples):
            action, log_prob = self.actor.action_log_prob(state, batch.present)
            actions.append(action)
            log_densities.append(log_prob)
        uniform_log_density = th.full_like(batch.present, -self.policy.row_size * UNIFORM_ENTROPY)
        for _ in range(self.n_samples):
            actions.append(2 * th.rand_like(batch.action) - 1)
            log_densities.append(uniform_log_density)
        return th.stack(actions), th.stack(log_densities)
