"""
SAC on the learned states: Algorithm 1 of the paper.

| the paper | here |
|---|---|
| Line 2: load the expert's buffer | ``ReplaySAC.prefill`` in ``common/replay_sac.py``, from ``common/expert.py`` |
| Line 4: the state (u_ns, u_stnr, account) | ``StateLearners.encode`` in ``common/state_learners.py`` |
| Line 5: collect a trajectory | SB3's ``collect_rollouts`` |
| Line 7: update the critics and both state learners | ``SCMDPSAC.update_critics``, below |
| Line 7: update the actor | ``PortfolioSAC.update_actor`` in ``common/portfolio_sac.py`` |

What is in ``common`` is shared with the paper's baselines. As in the paper, ``ns`` stands for the non-stationary
state learner, and ``stnr`` for the stationary one.
"""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_semioffline.common.asset_policy import with_whole_market
from sb3_semioffline.common.portfolio_sac import Batch
from sb3_semioffline.common.state_learners import active_learners, elbo_loss
from sb3_semioffline.common.turns import TurnTakingSAC
from sb3_semioffline.scmdp.policies import PaperPolicy, SCMDPPolicy
from sb3_semioffline.settings import Count, NonNegative, checked

LEARNER_RATE = 1e-3
BETA = 0.01
LEARNER_DELAY = 4


class SCMDPSAC(TurnTakingSAC):
    """
    SAC with the two state learners of the stationarity-constrained MDP.

    Each learner minimises its own L2 + beta KL together with the critics' loss, at its own rate. The actor's loss
    does not reach them.

    The policy is ``MultiInputPolicy`` or ``PaperPolicy``, and ``policy_kwargs`` takes ``AssetPolicy``'s settings.
    Other arguments are those of ``PortfolioSAC``, ``ReplaySAC`` and SB3's SAC.

    :param ns_learning_rate: The learning rate of the non-stationary learner. It is constant, even where
        ``learning_rate`` is a schedule
    :param stnr_learning_rate: Likewise, of the stationary learner
    :param beta: The weight of each learner's KL term
    :param learner_delay: The learners' own losses are added once in this many updates
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MultiInputPolicy": SCMDPPolicy,
        "PaperPolicy": PaperPolicy,
    }

    @checked
    def __init__(
        self,
        *args: Any,
        ns_learning_rate: NonNegative = LEARNER_RATE,
        stnr_learning_rate: NonNegative = LEARNER_RATE,
        beta: NonNegative = BETA,
        learner_delay: Count = LEARNER_DELAY,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        self.ns_learning_rate = ns_learning_rate
        self.stnr_learning_rate = stnr_learning_rate
        self.beta = beta
        self.learner_delay = learner_delay
        super().__init__(*args, _init_setup_model=False, **kwargs)
        self.policy_kwargs = with_whole_market(self.policy_class, self.policy_kwargs)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        super()._setup_model()
        # One optimiser, with a group of parameters for each learner. A learner that is off has an empty group.
        learners = active_learners(self.policy.features_extractor)
        if learners is None and self.env is not None:
            rates = {"ns_learning_rate": LEARNER_RATE, "stnr_learning_rate": LEARNER_RATE}
            self.warn_if_unused(rates | {"beta": BETA, "learner_delay": LEARNER_DELAY})
        ns_parameters = list(learners.ns.parameters()) if learners and learners.ns else []
        stnr_parameters = list(learners.stnr.parameters()) if learners and learners.stnr else []
        groups = [
            {"params": ns_parameters, "lr": self.ns_learning_rate},
            {"params": stnr_parameters, "lr": self.stnr_learning_rate},
        ]
        self.learner_optimizer = self.policy.make_optimizer(groups, self.ns_learning_rate)

    def update_critics(self, batch: Batch, state: th.Tensor) -> None:
        """One step of the critics and of both learners. The critics' loss reaches the learners through ``state``."""
        learners = active_learners(self.policy.features_extractor)
        learner_losses = {}
        if learners and self._n_updates % self.learner_delay == 0:
            tomorrow = batch.next_inputs.observation["indicators"]
            learner_losses = learners.losses(state, batch.inputs, tomorrow)
        critic_loss = self.critic_loss(batch, state)

        loss = critic_loss + elbo_loss(learner_losses, self.beta)
        self.descend(loss, self.critic.optimizer, self.learner_optimizer)
        self._losses |= learner_losses | {"critic_loss": critic_loss}

    def _set_learning_rates(self) -> None:
        super()._set_learning_rates()
        ns_group, stnr_group = self.learner_optimizer.param_groups
        ns_group["lr"] = self.ns_learning_rate
        stnr_group["lr"] = self.stnr_learning_rate

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "learner_optimizer"], tensors
