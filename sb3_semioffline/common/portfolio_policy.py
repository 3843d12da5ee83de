"""What every portfolio policy shares: SB3's settings, saving, and acting on a universe of another size."""

import inspect
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_semioffline.common.extractors import AssetExtractor, WithContext, indicators_shape
from sb3_semioffline.common.market_view import MarketView
from sb3_semioffline.common.trust import Trusted
from sb3_semioffline.errors import UserError

# An optimiser's class, or anything that is called as one.
OptimizerClass = Callable[..., Any]


def resized(space: spaces.Box, shape: tuple[int, ...]) -> spaces.Box:
    """A box of another shape, with the same widest bounds."""
    return spaces.Box(float(space.low.min()), float(space.high.max()), shape, space.dtype.type)


class PortfolioPolicy(BasePolicy):
    """
    A policy on a portfolio's observation, whose action holds one entry an asset, then any shared entries.

    :param settings: The arguments that build the subclass again, beside the spaces and the schedule
    :ivar n_shared: The number of shared entries
    """

    observation_space: spaces.Dict
    action_space: spaces.Box
    features_extractor: AssetExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        optimizer_class: OptimizerClass,
        optimizer_kwargs: dict[str, Any],
        settings: dict[str, Any],
    ):
        # The fused form is the same optimiser at twice the speed, unless the user has asked for another form.
        is_adam = optimizer_class in (th.optim.Adam, th.optim.AdamW)
        if is_adam and not optimizer_kwargs.keys() & {"foreach", "differentiable"}:
            optimizer_kwargs = {"fused": True} | optimizer_kwargs
        super().__init__(
            observation_space,
            action_space,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=True,
        )
        self.settings = settings
        self.market_view: MarketView | None = None
        if not isinstance(action_space, spaces.Box) or len(action_space.shape) != 1:
            raise UserError("this policy needs a flat, continuous action")
        self.n_shared = action_space.shape[0] - self.n_assets
        if self.n_shared < 0:
            raise UserError("this policy needs an action with one entry an asset, then any shared entries")

    @property
    def n_assets(self) -> int:
        return indicators_shape(self.observation_space)[0]

    @property
    def fits_any_universe(self) -> bool:
        """Whether the weights depend on neither the number nor the order of the assets."""
        return self.features_extractor.fits_any_universe

    def make_extractor(self, extractor_class: type[BaseFeaturesExtractor], kwargs: dict[str, Any]) -> AssetExtractor:
        """Build an extractor of any class, in a form that gives rows."""
        self.features_extractor_class = extractor_class
        self.features_extractor_kwargs = kwargs
        extractor = self.make_features_extractor()
        return extractor if isinstance(extractor, AssetExtractor) else self.adapt(extractor)

    def adapt(self, extractor: BaseFeaturesExtractor) -> AssetExtractor:
        """An extractor of flat features as one that gives rows."""
        return WithContext(self.observation_space, extractor)

    def make_optimizer(self, parameters: Iterable[th.Tensor | dict], learning_rate: float) -> th.optim.Optimizer:
        """An optimiser of the policy's class and settings, over parameters or groups of them."""
        return self.optimizer_class(parameters, lr=learning_rate, **self.optimizer_kwargs)  # type: ignore[call-arg, arg-type]

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        """The actions of ``predict``, for a batch of observations as tensors."""
        action = self._predict(obs, deterministic)
        return self.action_scale() * action if isinstance(self, Trusted) else action

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As SB3's, but the observation may hold any number of assets."""
        policy = self
        if isinstance(observation, dict) and "account" in observation:
            n_assets = np.shape(observation["account"])[-1] - 1
            if n_assets != self.n_assets:
                policy = copy(self)  # it shares the weights, and only its spaces change
                policy.observation_space, policy.action_space = self.spaces_for(n_assets)
        return super(PortfolioPolicy, policy).predict(observation, state, episode_start, deterministic)

    def spaces_for(self, n_assets: int) -> tuple[spaces.Dict, spaces.Box]:
        """The observation and action spaces in a universe of another size, if the weights fit one."""
        if not self.fits_any_universe:
            raise UserError(
                f"this model is tied to the {self.n_assets} assets that it was trained on, and cannot take {n_assets}: "
                "its networks or its features extractor read the whole portfolio as one vector"
            )
        parts: dict[str, Any] = dict(self.observation_space.spaces)
        for key in parts.keys() & {"indicators", "factors"}:
            parts[key] = resized(parts[key], (n_assets, parts[key].shape[1]))
        if "covariance" in parts:
            parts["covariance"] = resized(parts["covariance"], (n_assets, n_assets))
        parts["account"] = resized(parts["account"], (n_assets + 1,))
        return spaces.Dict(parts), resized(self.action_space, (n_assets + self.n_shared,))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self.settings | {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
        }


def takes(function: Callable[..., object], argument: str) -> bool:
    """Whether a function or a class has an argument of this name."""
    return argument in inspect.signature(function).parameters
