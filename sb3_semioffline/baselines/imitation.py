"""A Transformer that learns to name the expert's stock."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn
from torch.nn import functional as F

from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.expert import expert_days, expert_picks
from sb3_semioffline.common.extractors import AssetExtractor, indicators_shape
from sb3_semioffline.common.inputs import N_RISK, Inputs, Observation, draw_shown
from sb3_semioffline.common.market_algorithm import MarketAlgorithm, Update
from sb3_semioffline.common.portfolio_algorithm import EnvArgument, LearningRate
from sb3_semioffline.common.portfolio_policy import OptimizerClass, PortfolioPolicy
from sb3_semioffline.common.state_learners import Activation, mlp
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, Share, checked

ABSENT_LOGIT = -1e4  # no chance, and still finite
# The shared entries of a `weights` action that moves everything at once.
NO_RESERVE = 0.0
FULL_PACE = 1.0


class IndicatorsAndRisk(AssetExtractor):
    """Describes an asset by its indicators and its row of the covariance in brief. It has no weights."""

    def __init__(self, observation_space: spaces.Space, centred: bool = True):
        _, n_indicators = indicators_shape(observation_space)
        super().__init__(observation_space, n_indicators + N_RISK, centred)

    def describe(self, inputs: Inputs) -> th.Tensor:
        return th.cat([inputs.tech, inputs.risk], -1)


class ImitationPolicy(PortfolioPolicy):
    """
    Assets are the tokens, without positions. It buys the likeliest one and sells the rest, whatever it holds.

    The extractor's and the optimiser's settings are as in ``AssetPolicy``.

    :param width: The size of a token
    :param n_heads: The heads of attention
    :param n_layers: The Transformer's layers
    :param net_arch: Hidden layers between the Transformer and an asset's logit; by default none
    :param activation_fn: The activation there and in the Transformer
    """

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: Count = 32,
        n_heads: Count = 2,
        n_layers: Count = 1,
        net_arch: list[Count] | None = None,
        activation_fn: Activation = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] = IndicatorsAndRisk,
        features_extractor_kwargs: dict[str, Any] | None = None,
        optimizer_class: OptimizerClass = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ):
        if width % n_heads:
            raise UserError(f"width must be a multiple of n_heads, and {width} is not one of {n_heads}")
        settings = {
            "width": width,
            "n_heads": n_heads,
            "n_layers": n_layers,
            "net_arch": net_arch,
            "activation_fn": activation_fn,
            "features_extractor_class": features_extractor_class,
            "features_extractor_kwargs": features_extractor_kwargs,
            "optimizer_class": optimizer_class,
            "optimizer_kwargs": optimizer_kwargs,
        }
        super().__init__(observation_space, action_space, optimizer_class, optimizer_kwargs or {}, settings)
        self.features_extractor = self.make_extractor(features_extractor_class, features_extractor_kwargs or {})
        self.embed = nn.Linear(self.features_extractor.asset_dim, width)
        self.hidden = mlp(width, 0, net_arch or [], activation_fn)
        self.head = nn.Linear(net_arch[-1] if net_arch else width, 1)
        layer = nn.TransformerEncoderLayer(
            width, n_heads, dim_feedforward=2 * width, dropout=0.0, activation=activation_fn(), batch_first=True
        )
        self.transformer = nn.TransformerEncoder(layer, n_layers, enable_nested_tensor=False)
        self.optimizer = self.make_optimizer(self.parameters(), lr_schedule(1))

    def logits(self, observation: Observation, shown: th.Tensor | None = None) -> th.Tensor:
        """
        Batch x assets: the unnormalised log-probability that each asset is the expert's pick.

        :param observation: Its account is not read, and may be left out
        :param shown: 0 for the assets whose indicators are masked
        """
        batch_size, n_assets, _ = observation["indicators"].shape
        no_account = th.zeros(batch_size, n_assets + 1, device=self.device)
        inputs = self.features_extractor.prepare(observation | {"account": no_account}, shown)
        tokens = self.embed(self.features_extractor.describe(inputs))

        is_absent = inputs.present[..., 0] == 0
        # Attention needs a token, so on a day with no asset at all it ignores none.
        ignored = is_absent & ~is_absent.all(1, keepdim=True)
        tokens = self.transformer(tokens, src_key_padding_mask=ignored)
        return self.head(self.hidden(tokens))[..., 0] + ABSENT_LOGIT * is_absent

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        assert isinstance(observation, dict)
        logits = self.logits(observation)
        is_pick = F.one_hot(logits.argmax(1), logits.shape[1]).bool()
        scores = th.where(is_pick, 1.0, -1.0)
        if self.n_shared == 0:  # orders in shares
            return scores
        shared = scores.new_tensor([NO_RESERVE, FULL_PACE]).expand(len(scores), -1)
        return th.cat([scores, shared], 1)


class Imitation(MarketAlgorithm):
    """
    Classifies which asset gains most from the next fill to the one after. A timestep is one day of a batch.

    :param batch_size: The days in an update
    :param mask_ratio: The share of assets whose indicators are zeroed in updates; the paper's is 0.5
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": ImitationPolicy}
    policy: ImitationPolicy

    @checked
    def __init__(
        self,
        policy: str | type[ImitationPolicy],
        env: EnvArgument,
        learning_rate: LearningRate = 1e-3,
        batch_size: Count = 32,
        mask_ratio: Share = 0.0,
        **kwargs: Any,
    ):
        self.batch_size = batch_size
        self.mask_ratio = mask_ratio
        super().__init__(policy, env, learning_rate, **kwargs)

    def updates(self) -> Iterator[Update]:
        simulator, span = training_market(self.env, type(self).__name__)
        market = simulator.market.to(self.device)
        days = expert_days(simulator, span)
        picks = th.as_tensor(expert_picks(simulator, np.array(days)), device=self.device)
        while True:
            rows = th.randint(len(days), (self.batch_size,), device=self.device)
            observation = market.observe(days.start + rows, simulator.settings.covariance)
            shown = None
            if self.mask_ratio:
                shown = draw_shown(self.batch_size, self.policy.n_assets, self.mask_ratio, self.device)
            logits = self.policy.logits(observation, shown)
            accuracy = (logits.argmax(1) == picks[rows]).float().mean()
            yield Update(F.cross_entropy(logits, picks[rows]), self.batch_size, {"accuracy": accuracy})
