"""An actor and critics whose weights all assets share."""

import math
from copy import deepcopy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import Schedule
from torch import nn
from torch.nn import functional as F

from sb3_semioffline.common.inputs import N_ACCOUNT, asset_mean, make_inputs
from sb3_semioffline.common.state_learners import StateLearners
from sb3_semioffline.common.trust import Trusted
from sb3_semioffline.errors import UserError

BASIS = 8


def per_asset(action: th.Tensor, n_assets: int) -> th.Tensor:
    """An env's action as rows: each asset's own entry, then the entries that all assets share."""
    return th.cat([action[:, :n_assets, None], action[:, None, n_assets:].expand(-1, n_assets, -1)], -1)


def flat(rows: th.Tensor) -> th.Tensor:
    """The inverse of ``per_asset``."""
    return th.cat([rows[..., 0], rows[..., 0, 1:]], -1)


class AssetActor(nn.Module):
    """
    A squashed Gaussian over each asset's own entry of the action and ``n_shared`` entries for them all.

    It starts at the zero action.
    """

    optimizer: th.optim.Optimizer

    def __init__(self, state_dim: int, n_shared: int, width: int):
        super().__init__()
        self.n_shared = n_shared
        self.body = nn.Sequential(nn.Linear(state_dim, width), nn.SiLU())
        self.head = nn.Linear(width, 2 * (1 + n_shared))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def _gaussian(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, ...]:
        """Mu and log sigma of the own entries, followed by those of the shared ones, for which assets vote."""
        out = self.head(self.body(state))
        own, shared = out[..., :2], asset_mean(out[..., 2:], present).unflatten(-1, (-1, 2))
        return th.cat([own, shared.squeeze(-3)], -2).unbind(-1)

    def forward(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        """The deterministic action, as the env takes it."""
        return self._gaussian(state, present)[0].tanh()

    def action_log_prob(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A sampled action as rows, and the log-probability of each row."""
        mu, log_sigma = self._gaussian(state, present)
        log_sigma, noise = log_sigma.clamp(-5, 1), th.randn_like(mu)
        action = th.addcmul(mu, log_sigma.exp(), noise).tanh()
        log_prob = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_sigma - (1 + 1e-6 - action.square()).log()
        n = state.shape[1]
        return per_asset(action, n), (log_prob[:, :n] + log_prob[:, n:].sum(1, keepdim=True))[..., None]


class StackedMLP(nn.Module):
    """Independent one-hidden-layer networks on the same input, run as one."""

    def __init__(self, n_networks: int, n_inputs: int, n_outputs: int, width: int):
        super().__init__()

        def uniform(rows: int, columns: int, fan_in: int) -> nn.Parameter:
            return nn.Parameter((2 * th.rand(n_networks, rows, columns) - 1) / fan_in**0.5)

        self.w1, self.b1 = uniform(n_inputs, width, n_inputs), uniform(1, width, n_inputs)
        self.w2, self.b2 = uniform(width, n_outputs, width), uniform(1, n_outputs, width)

    def forward(self, x: th.Tensor) -> th.Tensor:
        hidden = F.silu(th.baddbmm(self.b1, x.flatten(0, -2).expand(len(self.w1), -1, -1), self.w1))
        return th.baddbmm(self.b2, hidden, self.w2).unflatten(1, x.shape[:-1])


class AssetCritic(nn.Module):
    """
    Each asset's Q-values, as the product of a view of its market and a view of its holding and action.

    A gain is a forecast times a position. A plain MLP has to discover that product in returns that are
    nearly all noise, and overfits first.
    """

    optimizer: th.optim.Optimizer

    def __init__(self, state_dim: int, n_shared: int, width: int, n_critics: int):
        super().__init__()
        self.market = StackedMLP(n_critics, state_dim - N_ACCOUNT, BASIS, width)
        self.position = StackedMLP(n_critics, N_ACCOUNT + 1 + n_shared, BASIS + 1, width // 2)

    def forward(self, state: th.Tensor, action: th.Tensor) -> th.Tensor:
        """Critics x batch x assets x 1. Several actions for each state, stacked, add their axis before batch."""
        holding = state[..., -N_ACCOUNT:].expand(*action.shape[:-1], -1)
        position = self.position(th.cat([holding, action], -1))
        market = self.market(state[..., :-N_ACCOUNT].view(*[1] * (action.ndim - 3), *state.shape[:-1], -1))
        return position[..., :1] + (position[..., 1:] * market).sum(-1, keepdim=True)


class AssetPolicy(Trusted):
    """
    The state learners and the actor. The action holds one entry an asset, then any shared ones.

    :param width: The width of the hidden layers
    :param weight_decay: AdamW's
    :param latent_dim: With ``non_stationary`` and ``stationary``: see ``StateLearners``
    """

    features_extractor: StateLearners

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        width: int = 16,
        weight_decay: float = 0.0,
        latent_dim: int = 4,
        non_stationary: bool = True,
        stationary: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.AdamW,
    ):
        super().__init__(
            observation_space,
            action_space,
            StateLearners,
            {
                "width": width,
                "latent_dim": latent_dim,
                "non_stationary": non_stationary,
                "stationary": stationary,
            },
            optimizer_class=optimizer_class,
            optimizer_kwargs={"weight_decay": weight_decay, "fused": True},
            squash_output=True,
        )
        self.width = width
        self.features_extractor = self.make_features_extractor()  # type: ignore[assignment]
        n_shared = get_action_dim(action_space) - self.features_extractor.n_assets
        if n_shared < 0 or len(action_space.shape) > 1:
            raise UserError("this policy needs a flat action with one entry an asset, then any shared entries")
        self.actor = AssetActor(self.features_extractor.state_dim, n_shared, width)
        self._build(lr_schedule(1))

    def _build(self, learning_rate: float) -> None:
        self.optimizer = self.make_optimizer(self.parameters(), learning_rate)

    def make_optimizer(self, parameters: Any, learning_rate: float) -> th.optim.Optimizer:
        return self.optimizer_class(parameters, lr=learning_rate, **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self.features_extractor_kwargs | {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            "weight_decay": self.optimizer_kwargs["weight_decay"],
        }

    def set_layers_mode(self, training: bool) -> None:
        self.training = training  # no layer depends on it, and visiting them all would slow every step

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        inputs = make_inputs({key: value.float() for key, value in observation.items()})
        state = self.features_extractor.encode(inputs)
        if deterministic:
            return self.actor(state, inputs.present)
        return flat(self.actor.action_log_prob(state, inputs.present)[0])


class SCMDPPolicy(AssetPolicy):
    """Adds twin critics. They and their targets read the state that the one extractor gives the actor."""

    def _build(self, learning_rate: float) -> None:
        self.critic = AssetCritic(self.features_extractor.state_dim, self.actor.n_shared, self.width, n_critics=2)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self.actor.optimizer = self.make_optimizer(self.actor.parameters(), learning_rate)
        self.critic.optimizer = self.make_optimizer(self.critic.parameters(), learning_rate)
