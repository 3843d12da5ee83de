"""
Actors and critics that read a state as rows: batch x rows x features.

With weights shared across assets there is a row for each asset. SB3's own networks read the whole portfolio as
one row. The losses are the same for both.
"""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import Actor
from torch import nn

from sb3_semioffline.common.inputs import N_ACCOUNT, asset_mean
from sb3_semioffline.common.state_learners import Activation, mlp

LOG_STD_MIN = -5
LOG_STD_MAX = 1
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
TANH_EPSILON = 1e-6  # keeps the log of tanh's slope finite at actions of -1 and 1
N_PRODUCTS = 8  # the terms in `AssetCritic`'s product of market and position


def as_rows(action: th.Tensor, n_rows: int) -> th.Tensor:
    """
    An env's action as batch x rows x entries: each row's own entry, then the entries that all rows share.

    A single row is thus the whole action.
    """
    own = action[:, :n_rows, None]
    shared = action[:, None, n_rows:].expand(-1, n_rows, -1)
    return th.cat([own, shared], -1)


def as_action(rows: th.Tensor) -> th.Tensor:
    """The inverse of ``as_rows``."""
    own = rows[..., 0]
    shared = rows[..., 0, 1:]
    return th.cat([own, shared], -1)


class RowActor(nn.Module, ABC):
    """An actor. Its methods take the state, and ``present``: batch x rows x 1, which is 0 for an absent asset."""

    optimizer: th.optim.Optimizer

    @abstractmethod
    def forward(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        """The deterministic action, as the env takes it."""

    @abstractmethod
    def action_log_prob(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A sampled action as rows, and the log-probability of each row."""


class GaussianActor(RowActor):
    """SAC's actor: a Gaussian, squashed into [-1, 1] by tanh."""

    @abstractmethod
    def gaussian(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Mu and log sigma, each with the shape of the env's action."""

    def centre(self, state: th.Tensor) -> th.Tensor | float:
        """Added to every action before tanh. The entropy bonus draws the action towards it."""
        return 0.0

    def reach(self, mu: th.Tensor) -> th.Tensor | float:
        """For each entry, how far from the ``centre`` the entropy bonus spreads it, with SAC's usual reach as 1."""
        return 1.0

    def forward(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        mu, _ = self.gaussian(state, present)
        return (self.centre(state) + mu).tanh()

    def action_log_prob(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mu, log_sigma = self.gaussian(state, present)
        noise = th.randn_like(mu)
        reach = self.reach(mu)
        drawn = mu / reach + log_sigma.exp() * noise
        action = (self.centre(state) + reach * drawn).tanh()

        # The Gaussian's density, divided by the slope of tanh.
        log_density = -0.5 * noise.square() - LOG_SQRT_TWO_PI - log_sigma
        log_prob = log_density - (1 + TANH_EPSILON - drawn.tanh().square()).log()

        n_rows = state.shape[1]
        row_log_prob = log_prob[:, :n_rows] + log_prob[:, n_rows:].sum(1, keepdim=True)
        return as_rows(action, n_rows), row_log_prob[..., None]


class AssetActor(GaussianActor):
    """
    One network for all assets. It gives each its own entry of the action, and a vote on the shared entries.

    It starts at the zero action.

    :param n_shared: The entries of the action that belong to no asset
    """

    def __init__(self, state_dim: int, n_shared: int, hidden: list[int], activation_fn: Activation):
        super().__init__()
        self.body = mlp(state_dim, 0, hidden, activation_fn)
        self.head = nn.Linear(hidden[-1] if hidden else state_dim, 2 * (1 + n_shared))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def gaussian(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        pairs = self.head(self.body(state))  # a (mu, log sigma) for the own entry, then one for each shared entry
        own = pairs[..., :2]
        mean_vote = asset_mean(pairs[..., 2:], present).squeeze(1)
        shared = mean_vote.unflatten(-1, (-1, 2))
        mu, log_sigma = th.cat([own, shared], 1).unbind(-1)
        return mu, log_sigma.clamp(LOG_STD_MIN, LOG_STD_MAX)


class StackedMLP(nn.Module):
    """Independent networks on the same input, run as one. The output gains a first axis, for the network."""

    def __init__(self, n_networks: int, sizes: list[int], activation_fn: Activation):
        """:param sizes: The input's, the hidden layers' and the output's"""
        super().__init__()
        self.n_networks = n_networks
        self.n_layers = len(sizes) - 1
        self.activation = activation_fn()
        for layer, (n_inputs, n_outputs) in enumerate(pairwise(sizes), start=1):
            for name, n_rows in ((f"w{layer}", n_inputs), (f"b{layer}", 1)):
                uniform = 2 * th.rand(n_networks, n_rows, n_outputs) - 1
                self.register_parameter(name, nn.Parameter(uniform / n_inputs**0.5))  # as `nn.Linear` starts

    def forward(self, features: th.Tensor) -> th.Tensor:
        values = features.flatten(0, -2).expand(self.n_networks, -1, -1)
        for layer in range(1, self.n_layers + 1):
            values = th.baddbmm(getattr(self, f"b{layer}"), values, getattr(self, f"w{layer}"))  # b + values @ w
            if layer < self.n_layers:
                values = self.activation(values)
        return values.unflatten(1, features.shape[:-1])


class RowCritic(nn.Module, ABC):
    """Several critics, of which SAC believes the lowest."""

    optimizer: th.optim.Optimizer

    @abstractmethod
    def forward(self, state: th.Tensor, action: th.Tensor) -> th.Tensor:
        """
        The Q-values, as critics x batch x rows x 1.

        :param action: As rows. Several actions for each state, stacked on a first axis, add that axis before batch
        """


class AssetCritic(RowCritic):
    """
    Each asset's Q-values, as the product of a view of its market and a view of its holding and action.

    A gain is a forecast times a position. A plain MLP has to discover that product in returns that are
    nearly all noise, and overfits first.

    :param direct: Whether the holding, the cash and the action's entries are themselves among the terms. A product
        of two networks that both start small is slow to leave zero
    """

    def __init__(
        self, state_dim: int, n_shared: int, hidden: list[int], activation_fn: Activation, n_critics: int, direct: bool
    ):
        super().__init__()
        self.direct = direct
        self.market = StackedMLP(n_critics, [state_dim - N_ACCOUNT, *hidden, N_PRODUCTS], activation_fn)
        # A position is only a few numbers, so half the width serves. Its first output is a term of its own.
        narrow = [max(width // 2, 1) for width in hidden]
        self.position = StackedMLP(n_critics, [N_ACCOUNT + 1 + n_shared, *narrow, 1 + N_PRODUCTS], activation_fn)

    def forward(self, state: th.Tensor, action: th.Tensor) -> th.Tensor:
        holding = state[..., -N_ACCOUNT:].expand(*action.shape[:-1], -1)
        plain_position = th.cat([holding, action], -1)
        position = self.position(plain_position)
        if self.direct:
            position = position + nn.functional.pad(plain_position, (1, N_PRODUCTS - plain_position.shape[-1]))
        market = self.market(state[..., :-N_ACCOUNT])
        if action.ndim > state.ndim:  # one view of the market serves all the stacked actions
            market = market[:, None]
        return position[..., :1] + (position[..., 1:] * market).sum(-1, keepdim=True)


def _reading_features(state_dim: int, activation_fn: Activation) -> dict[str, Any]:
    """The arguments that make one of SB3's networks take a state that is already extracted."""
    space = spaces.Box(-math.inf, math.inf, (state_dim,))
    return {
        "observation_space": space,
        "features_extractor": FlattenExtractor(space),
        "features_dim": state_dim,
        "activation_fn": activation_fn,
    }


class OrdinaryActor(GaussianActor):
    """SB3's own actor, on a state of one row."""

    def __init__(self, state_dim: int, action_space: spaces.Box, hidden: list[int], activation_fn: Activation):
        super().__init__()
        self.net = Actor(action_space=action_space, net_arch=hidden, **_reading_features(state_dim, activation_fn))

    def gaussian(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mu, log_sigma, _ = self.net.get_action_dist_params(state[:, 0])
        return mu, log_sigma


class OrdinaryCritic(RowCritic):
    """SB3's own critics, on a state of one row."""

    def __init__(
        self, state_dim: int, action_space: spaces.Box, hidden: list[int], activation_fn: Activation, n_critics: int
    ):
        super().__init__()
        settings = _reading_features(state_dim, activation_fn)
        settings["share_features_extractor"] = False  # or SB3 would keep the gradient from reaching the state
        self.net = ContinuousCritic(action_space=action_space, net_arch=hidden, n_critics=n_critics, **settings)

    def forward(self, state: th.Tensor, action: th.Tensor) -> th.Tensor:
        samples = action.shape[:-1]
        values = self.net(state.expand(*samples, -1).flatten(0, -2), action.flatten(0, -2))
        return th.stack(values).unflatten(1, samples)
