"""Conservative Q-learning (Kumar et al., 2020) on SAC."""

import math
from typing import Any

import torch as th

from sb3_semioffline.baselines.offline import OfflineSAC
from sb3_semioffline.scmdp.sac import Batch


class CQLSAC(OfflineSAC):
    """
    Offline SAC whose critic pays for valuing other actions above the data's: CQL(H).

    :param cql_weight: The weight of that penalty
    :param n_samples: The uniform actions, and as many of the actor's, that estimate it
    """

    def __init__(self, *args: Any, cql_weight: float = 1.0, n_samples: int = 2, **kwargs: Any):
        self.cql_weight, self.n_samples = cql_weight, n_samples
        super().__init__(*args, **kwargs)

    def critic_loss(self, batch: Batch, state: th.Tensor) -> th.Tensor:
        with th.no_grad():
            drawn = [self.actor.action_log_prob(state, batch.inputs.present) for _ in range(self.n_samples)]
            uniform = th.full_like(drawn[0][1], batch.action.shape[-1] * math.log(0.5))
            drawn += [(2 * th.rand_like(batch.action) - 1, uniform) for _ in range(self.n_samples)]
            actions, log_densities = (th.stack(part) for part in zip(*drawn, strict=True))
        values = batch.pool(self.critic(state, th.cat([batch.action[None], actions])))
        # An importance-sampled log of the integral of exp(Q) over all actions
        soft_maximum = (values[:, 1:] - batch.pool(log_densities)).logsumexp(1) - math.log(len(actions))
        return super().critic_loss(batch, state) + self.cql_weight * batch.mean(soft_maximum - values[:, 0])
