"""Features extractors that give each asset a row, and the adapters that fit any other extractor to that form."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_semioffline.common.inputs import N_ACCOUNT, N_RISK, Inputs, Observation, make_inputs
from sb3_semioffline.errors import UserError


def indicators_shape(observation_space: spaces.Space) -> tuple[int, int]:
    """The number of assets, and of each one's indicators. It refuses a space that is not a portfolio's."""
    parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
    has_covariance = "factors" in parts or "covariance" in parts
    shape = parts["indicators"].shape if "indicators" in parts else None
    if shape is None or len(shape) != 2 or not has_covariance or "account" not in parts:
        raise UserError(
            "this policy needs a Dict observation of indicators (assets x inputs), factors or covariance, and account"
        )
    if parts["account"].shape != (shape[0] + 1,):
        raise UserError(
            "this policy reads one day's observation, whose indicators sum up the past; leave out frame_stack"
        )
    return shape[0], shape[1]


class AssetExtractor(BaseFeaturesExtractor, ABC):
    """
    The base class of an extractor whose weights all assets share. A subclass writes ``describe``::

        class Tanh(AssetExtractor):
            def __init__(self, observation_space, size=8):
                super().__init__(observation_space, asset_dim=size)
                self.layer = nn.Linear(self.n_indicators, size)

            def describe(self, inputs):
                return self.layer(inputs.tech).tanh()

    It also serves SB3's own policies, which get all assets' rows as one flat vector.

    :param asset_dim: The number of features that ``describe`` gives an asset
    :param centred: Whether ``inputs.tech`` is the indicators less the market's mean
    :ivar state_dim: The length of a row of ``encode``
    """

    # False if the weights fit only the assets that they were trained on. Otherwise `describe` may be given any
    # number of assets, and the SACs train it on samples of them.
    fits_any_universe: ClassVar[bool] = True

    def __init__(self, observation_space: spaces.Space, asset_dim: int, centred: bool = True):
        self.n_assets, self.n_indicators = indicators_shape(observation_space)
        self.centred = centred
        self.asset_dim = asset_dim
        self.state_dim = asset_dim + N_ACCOUNT
        super().__init__(observation_space, features_dim=self.n_assets * self.state_dim)

    @abstractmethod
    def describe(self, inputs: Inputs) -> th.Tensor:
        """What the market shows of each asset, as batch x assets x ``asset_dim``."""

    def prepare(self, observation: Observation, shown: th.Tensor | None = None) -> Inputs:
        """The inputs of a batch of observations; see ``make_inputs``."""
        return make_inputs({key: part.float() for key, part in observation.items()}, shown, self.centred)

    def encode(self, inputs: Inputs) -> th.Tensor:
        """The state, batch x assets x ``state_dim``: each asset's description, then its part of the account."""
        described = self.describe(inputs)
        if described.shape[-1] != self.asset_dim:
            raise UserError(
                f"describe gives an asset {described.shape[-1]} features, and asset_dim is {self.asset_dim}"
            )
        return th.cat([described, inputs.account], -1)

    def forward(self, observations: Observation) -> th.Tensor:
        """The state as one flat vector a sample."""
        return self.encode(self.prepare(observations)).flatten(1)

    def plain_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that have no loss and no learning rate of their own, and so learn with the critics."""
        return self.parameters()


class WithContext(AssetExtractor):
    """Gives each asset its raw inputs, followed by what an ordinary extractor makes of the whole observation."""

    fits_any_universe = False

    def __init__(self, observation_space: spaces.Space, context: BaseFeaturesExtractor):
        _, n_indicators = indicators_shape(observation_space)
        super().__init__(observation_space, asset_dim=2 * n_indicators + N_RISK + context.features_dim)
        self.context = context

    def describe(self, inputs: Inputs) -> th.Tensor:
        context = self.context(inputs.masked_observation())
        for_each_asset = context[:, None].expand(-1, self.n_assets, -1)
        return th.cat([inputs.tech, inputs.risk, inputs.spillover, for_each_asset], -1)


class SingleRow(AssetExtractor):
    """An ordinary extractor's features as one row, for networks that read the whole portfolio at once."""

    fits_any_universe = False

    def __init__(self, observation_space: spaces.Space, whole: BaseFeaturesExtractor):
        super().__init__(observation_space, asset_dim=whole.features_dim)
        self._features_dim = whole.features_dim
        self.whole = whole

    def describe(self, inputs: Inputs) -> th.Tensor:
        return self.whole(inputs.masked_observation())[:, None]

    def encode(self, inputs: Inputs) -> th.Tensor:
        return self.describe(inputs)  # the extractor has seen the account already
