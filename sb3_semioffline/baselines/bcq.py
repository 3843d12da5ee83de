"""Batch-constrained Q-learning (Fujimoto et al., 2019) on SAC."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_semioffline.baselines.offline import OfflineSAC, RawInputPolicy
from sb3_semioffline.common.asset_policy import OrdinarySACPolicy
from sb3_semioffline.common.inputs import asset_mean
from sb3_semioffline.common.networks import RowActor, as_action, as_rows
from sb3_semioffline.common.portfolio_sac import Batch
from sb3_semioffline.common.state_learners import Gaussian, kl_divergence, mlp, sample
from sb3_semioffline.settings import Count, NonNegative, checked

# The KL term's weight. Actions lie in [-1, 1], so a heavier one makes the decoder ignore its latent.
KL_WEIGHT = 0.05
LATENTS_AN_ASSET = 2
CANDIDATE_DISTANCE = 2  # in standard deviations of the latent
N_ORDINARY_CANDIDATES = 10


class PerturbedActor(RowActor):
    """A conditional VAE proposes actions like the data's, and SAC's actor moves them by at most ``phi``."""

    def __init__(self, policy: "BCQPolicy"):
        super().__init__()
        self.phi = policy.phi
        self.latent_dim = policy.vae_latent_dim()
        layers = (policy.actor_arch, policy.activation_fn)
        self.perturbation = policy.make_actor(policy.state_dim + policy.row_size)
        self.encoder = Gaussian(policy.state_dim + policy.row_size, self.latent_dim, *layers)
        self.decoder = mlp(policy.state_dim + self.latent_dim, policy.row_size, *layers)

    def propose(self, state: th.Tensor, present: th.Tensor, z: th.Tensor) -> th.Tensor:
        """The action, as rows, that the VAE decodes from the latent z."""
        rows = self.decoder(th.cat([state, z], -1)).tanh()
        own = rows[..., :1]
        shared = asset_mean(rows[..., 1:], present).expand(-1, rows.shape[1], -1)
        return th.cat([own, shared], -1)

    def vae_loss(self, state: th.Tensor, present: th.Tensor, action: th.Tensor) -> th.Tensor:
        """For each row, the error in rebuilding the data's action, plus the KL term."""
        posterior = self.encoder(th.cat([state, action], -1))
        mu, sigma = posterior.chunk(2, -1)
        standard_normal = th.cat([th.zeros_like(mu), th.ones_like(sigma)], -1)
        error = (self.propose(state, present, sample(posterior)) - action).square().sum(-1, keepdim=True)
        return error + KL_WEIGHT * kl_divergence(posterior, standard_normal)

    def perturb(self, state: th.Tensor, present: th.Tensor, z: th.Tensor) -> th.Tensor:
        """The deterministic action for a latent, as rows."""
        proposal = self.propose(state, present, z)
        shift = as_rows(self.perturbation(th.cat([state, proposal], -1), present), state.shape[1])
        return (proposal + self.phi * shift).clamp(-1, 1)

    def forward(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        likeliest_latent = state.new_zeros(*state.shape[:2], self.latent_dim)
        return as_action(self.perturb(state, present, likeliest_latent))

    def action_log_prob(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        z = th.randn(*state.shape[:2], self.latent_dim, device=state.device)
        proposal = self.propose(state, present, z).detach()  # the VAE learns from the data alone
        shift, log_prob = self.perturbation.action_log_prob(th.cat([state, proposal], -1), present)
        return (proposal + self.phi * shift).clamp(-1, 1), log_prob

    def _load_from_state_dict(self, state_dict: dict[str, th.Tensor], prefix: str, *args: Any) -> None:
        # Release 0.1.0 kept the perturbation's layers on this module itself.
        for key in [key for key in state_dict if key.startswith((f"{prefix}body.", f"{prefix}head."))]:
            state_dict[f"{prefix}perturbation.{key.removeprefix(prefix)}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args)


class BCQPolicy(RawInputPolicy):
    """
    Acts with the candidate that the critics value most, asset by asset.

    :param phi: The most that the perturbation moves a proposed action
    """

    actor: PerturbedActor

    @checked
    def __init__(self, *args: Any, phi: NonNegative = 0.05, **kwargs: Any):
        self.phi = phi  # set first, as the parent's constructor builds the networks
        super().__init__(*args, **kwargs)
        self.settings["phi"] = phi

    def _build(self, learning_rate: float) -> None:
        self.actor = PerturbedActor(self)
        super()._build(learning_rate)

    def vae_latent_dim(self) -> int:
        return LATENTS_AN_ASSET

    def candidate_latents(self) -> th.Tensor:
        """Candidates x latent. Fixed ones keep the choice deterministic: the centre, and out along each axis."""
        axes = CANDIDATE_DISTANCE * th.eye(self.actor.latent_dim)
        return th.cat([th.zeros_like(axes[:1]), axes, -axes])

    def best_action(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        latents = self.candidate_latents().to(state)
        n_candidates = len(latents)
        batch_size, n_rows, _ = state.shape

        # All candidates go through the actor as one larger batch.
        z = latents.repeat_interleave(batch_size, 0)[:, None].expand(-1, n_rows, -1)
        candidates = self.actor.perturb(state.repeat(n_candidates, 1, 1), present.repeat(n_candidates, 1, 1), z)
        candidates = candidates.unflatten(0, (n_candidates, batch_size))

        values = self.critic(state, candidates).amin(0)
        best = candidates.take_along_dim(values.argmax(0, keepdim=True), 0)[0]
        if not self.values_each_asset:
            return as_action(best)
        # Assets may prefer different candidates, so the entries that they share come from the central one.
        return as_action(th.cat([best[..., :1], candidates[0, ..., 1:]], -1))


class OrdinaryBCQPolicy(BCQPolicy, OrdinarySACPolicy):
    """The paper's: ordinary networks propose, perturb and value the whole portfolio's action at once."""

    def vae_latent_dim(self) -> int:
        return LATENTS_AN_ASSET * self.n_assets

    def candidate_latents(self) -> th.Tensor:
        # There are too many axes to try each, so the candidates are a sample that is the same every time.
        return th.randn(N_ORDINARY_CANDIDATES, self.actor.latent_dim, generator=th.Generator().manual_seed(0))


class BCQSAC(OfflineSAC):
    """
    Offline SAC that considers only actions near the data's.

    :param n_candidates: The target is the best of this many proposed actions
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MultiInputPolicy": BCQPolicy,
        "PaperPolicy": OrdinaryBCQPolicy,
    }
    actor: PerturbedActor  # type: ignore[assignment]

    @checked
    def __init__(self, *args: Any, n_candidates: Count = 3, **kwargs: Any):
        self.n_candidates = n_candidates
        super().__init__(*args, **kwargs)

    def next_value(self, batch: Batch, next_state: th.Tensor, target_state: th.Tensor) -> th.Tensor:
        value_of_a_draw = super().next_value
        values = [value_of_a_draw(batch, next_state, target_state) for _ in range(self.n_candidates)]
        return th.stack(values).amax(0)

    def actor_loss(self, batch: Batch, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        loss, log_prob = super().actor_loss(batch, state)
        vae_loss = batch.mean(self.actor.vae_loss(state, batch.present, batch.action))
        return loss + vae_loss, log_prob
