"""A Transformer that learns to name the expert's stock."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn
from torch.nn import functional as F

from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.expert import expert_picks
from sb3_semioffline.common.inputs import N_RISK, Observation, make_inputs
from sb3_semioffline.common.market_algorithm import MarketAlgorithm


class ImitationPolicy(BasePolicy):
    """
    Assets are the tokens, without positions. It buys the likeliest one and sells the rest.

    :param width: The size of a token
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        width: int = 32,
        n_heads: int = 2,
        n_layers: int = 1,
        optimizer_class: Any = th.optim.Adam,
    ):
        super().__init__(observation_space, action_space, squash_output=True)
        _, k = observation_space["indicators"].shape  # type: ignore[misc]
        self.embed, self.head = nn.Linear(k + N_RISK, width), nn.Linear(width, 1)
        layer = nn.TransformerEncoderLayer(width, n_heads, 2 * width, dropout=0.0, batch_first=True)
        self.transformer = nn.TransformerEncoder(layer, n_layers, enable_nested_tensor=False)
        self.optimizer = optimizer_class(self.parameters(), lr=lr_schedule(1))

    def forward(self, obs: Observation) -> th.Tensor:
        """A logit for each asset."""
        inputs = make_inputs(obs)
        absent = -1e4 * (1 - inputs.present[..., 0])
        tokens = self.embed(th.cat([inputs.tech, inputs.risk], -1))
        ignored = absent < absent.amax(1, keepdim=True)  # attention needs a token, even on a day with no asset
        return self.head(self.transformer(tokens, src_key_padding_mask=ignored))[..., 0] + absent

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        logits = self(observation)
        scores = 2.0 * F.one_hot(logits.argmax(1), logits.shape[1]) - 1
        if self.action_space.shape == scores.shape[1:]:
            return scores
        return th.cat([scores, scores.new_tensor([0.0, 1.0]).expand(len(scores), -1)], 1)  # no reserve, full pace


class Imitation(MarketAlgorithm):
    """
    Classifies which asset gains most from the next fill to the one after. A timestep is one day of a batch.

    :param batch_size: The days in an update
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": ImitationPolicy}

    def __init__(
        self,
        policy: str | type[ImitationPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-3,
        batch_size: int = 32,
        **kwargs: Any,
    ):
        self.batch_size = batch_size
        super().__init__(policy, env, learning_rate, **kwargs)

    def batches(self) -> Iterator[tuple[int, dict[str, th.Tensor]]]:
        simulator, span = training_market(self.env)
        market = simulator.market.to(self.device)
        picks = th.as_tensor(expert_picks(simulator, np.array(span[:-2])), device=self.device)
        account = th.zeros(self.batch_size, len(market.tickers) + 1, device=self.device)
        while True:
            rows = th.randint(len(picks), (self.batch_size,), device=self.device)
            logits = self.policy(
                market.observe(span.start + rows, simulator.settings.covariance) | {"account": account}
            )
            accuracy = (logits.argmax(1) == picks[rows]).float().mean()
            yield self.batch_size, {"loss": F.cross_entropy(logits, picks[rows]), "accuracy": accuracy}
