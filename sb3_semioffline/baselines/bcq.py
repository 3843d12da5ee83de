"""Batch-constrained Q-learning (Fujimoto et al., 2019) on SAC."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_semioffline.baselines.offline import OfflineSAC, RawInputPolicy
from sb3_semioffline.common.inputs import asset_mean, make_inputs
from sb3_semioffline.common.state_learners import Gaussian, kl_divergence, mlp, sample
from sb3_semioffline.scmdp.policies import AssetActor, flat, per_asset
from sb3_semioffline.scmdp.sac import Batch

LATENT = 2
# The KL term's weight. Actions lie in [-1, 1], so a heavier one makes the decoder ignore its latent.
KL_WEIGHT = 0.05


class PerturbedActor(AssetActor):
    """A conditional VAE proposes actions like the data's, and SAC's actor moves them by at most ``phi``."""

    def __init__(self, state_dim: int, n_shared: int, width: int, phi: float):
        super().__init__(state_dim + 1 + n_shared, n_shared, width)
        self.phi = phi
        self.encoder = Gaussian(state_dim + 1 + n_shared, LATENT, width)
        self.decoder = mlp(state_dim + LATENT, 1 + n_shared, width)

    def propose(self, state: th.Tensor, present: th.Tensor, z: th.Tensor) -> th.Tensor:
        rows = self.decoder(th.cat([state, z], -1)).tanh()
        return th.cat([rows[..., :1], asset_mean(rows[..., 1:], present).expand(-1, rows.shape[1], -1)], -1)

    def vae_loss(self, state: th.Tensor, present: th.Tensor, action: th.Tensor) -> th.Tensor:
        q = self.encoder(th.cat([state, action], -1))
        standard = th.cat([th.zeros_like(q[..., :LATENT]), th.ones_like(q[..., :LATENT])], -1)
        error = (self.propose(state, present, sample(q)) - action).square().sum(-1, keepdim=True)
        return error + KL_WEIGHT * kl_divergence(q, standard)

    def perturb(self, state: th.Tensor, present: th.Tensor, z: th.Tensor) -> th.Tensor:
        """The deterministic action for a latent, as rows."""
        proposal = self.propose(state, present, z)
        shift = per_asset(self._gaussian(th.cat([state, proposal], -1), present)[0].tanh(), state.shape[1])
        return (proposal + self.phi * shift).clamp(-1, 1)

    def action_log_prob(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        proposal = self.propose(state, present, th.randn(*state.shape[:2], LATENT, device=state.device)).detach()
        shift, log_prob = super().action_log_prob(th.cat([state, proposal], -1), present)
        return (proposal + self.phi * shift).clamp(-1, 1), log_prob


class BCQPolicy(RawInputPolicy):
    """
    Acts with the candidate that the critics value most, asset by asset.

    :param phi: The most that the perturbation moves a proposed action
    """

    actor: PerturbedActor

    def __init__(self, *args: Any, phi: float = 0.05, **kwargs: Any):
        self.phi = phi
        super().__init__(*args, **kwargs)

    def _build(self, learning_rate: float) -> None:
        self.actor = PerturbedActor(self.features_extractor.state_dim, self.actor.n_shared, self.width, self.phi)
        super()._build(learning_rate)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"phi": self.phi}

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        if not deterministic:
            return super()._predict(observation)
        inputs = make_inputs(observation)
        state = self.features_extractor.encode(inputs)
        # Fixed latents, the centre and two deviations out along each axis, keep the choice deterministic.
        axes = 2 * th.eye(LATENT, device=state.device)
        latents = th.cat([0 * axes[:1], axes, -axes])
        z = latents.repeat_interleave(len(state), 0)[:, None].expand(-1, state.shape[1], -1)
        copies = (len(latents), 1, 1)
        candidates = self.actor.perturb(state.repeat(copies), inputs.present.repeat(copies), z)
        candidates = candidates.unflatten(0, (len(latents), -1))
        own = candidates[..., :1].gather(0, self.critic(state, candidates).amin(0).argmax(0, keepdim=True))
        return flat(th.cat([own[0], candidates[0, ..., 1:]], -1))


class BCQSAC(OfflineSAC):
    """
    Offline SAC that considers only actions near the data's.

    :param n_candidates: The target is the best of this many proposed actions
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": BCQPolicy}
    actor: PerturbedActor  # type: ignore[assignment]

    def __init__(self, *args: Any, n_candidates: int = 3, **kwargs: Any):
        self.n_candidates = n_candidates
        super().__init__(*args, **kwargs)

    def next_value(self, batch: Batch, next_state: th.Tensor) -> th.Tensor:
        value_of_a_candidate = super().next_value
        return th.stack([value_of_a_candidate(batch, next_state) for _ in range(self.n_candidates)]).amax(0)

    def actor_loss(self, batch: Batch, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        loss, log_prob = super().actor_loss(batch, state)
        return loss + batch.mean(self.actor.vae_loss(state, batch.inputs.present, batch.action)), log_prob
