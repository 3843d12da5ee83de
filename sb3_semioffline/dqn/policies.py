"""The paper's Q-network: SB3's, with dropout and Kaiming weights."""

import inspect
import math
from typing import Annotated, Any

import torch as th
from pydantic import Field
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from sb3_semioffline.settings import Number, checked

DRAWS_PER_NUMBER = 4  # A random int64 is four random int16
N_LEVELS = 2**16


class KaimingPolicy(DQNPolicy):
    """
    ``DQNPolicy`` with the paper's two changes. Other arguments are ``DQNPolicy``'s.

    The online network is in training mode for updates only, and the target network never, so dropout
    affects neither the actions nor the targets.

    :param dropout: The share of each hidden layer's units dropped in an update
    :param kaiming: Draw weights with variance 2 / fan-in and zero the biases, in the features extractor too;
        otherwise keep PyTorch's
    """

    @checked
    def __init__(
        self, *args: Any, dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.1, kaiming: bool = True, **kwargs: Any
    ):
        # Set first, because SB3's constructor builds the networks.
        self.dropout = dropout
        self.kaiming = kaiming
        super().__init__(*args, **kwargs)
        self.set_training_mode(False)

    def _build(self, lr_schedule: Schedule) -> None:
        # The zoo's configs ask for a fused optimiser, only for speed. Some, such as RMSprop, have no such form.
        if "fused" not in inspect.signature(self.optimizer_class).parameters:
            self.optimizer_kwargs = {name: value for name, value in self.optimizer_kwargs.items() if name != "fused"}
        super()._build(lr_schedule)

    def make_q_net(self) -> QNetwork:
        """A new Q-network. SB3 calls this twice, for the online network and for the target."""
        network = super().make_q_net()
        if self.dropout:
            network.q_net = _with_dropout(network.q_net, self.dropout)
        if self.kaiming:
            _draw_kaiming_weights(network)
        return network

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"dropout": self.dropout, "kaiming": self.kaiming}


class KaimingCnnPolicy(KaimingPolicy):
    """``KaimingPolicy`` behind the convolutions of SB3's ``CnnPolicy``, for images."""

    def __init__(self, *args: Any, **kwargs: Any):
        kwargs.setdefault("features_extractor_class", NatureCNN)
        super().__init__(*args, **kwargs)


class QuickDropout(nn.Dropout):
    """
    Dropout that spends 16 random bits on a unit, and so rounds ``p`` down to a multiple of 1 / 65,536.

    On a CPU, PyTorch's own spends 64, and drawing them would take a fifth of the paper's update.
    """

    def forward(self, units: th.Tensor) -> th.Tensor:
        if not self.training:
            return units
        numbers = units.new_empty(math.ceil(units.numel() / DRAWS_PER_NUMBER), dtype=th.int64)
        numbers.random_(th.iinfo(th.int64).min, None)  # All 64 bits
        draws = numbers.view(th.int16)[: units.numel()].view(units.shape)
        n_dropped = int(self.p * N_LEVELS)
        kept = draws.float().ge_(th.iinfo(th.int16).min + n_dropped)
        scale = kept.div_(1 - n_dropped / N_LEVELS)
        return units * scale.to(units.dtype)


def _with_dropout(mlp: nn.Sequential, dropout: float) -> nn.Sequential:
    """The same layers, with dropout after each activation."""
    layers: list[nn.Module] = []
    for layer in mlp:
        layers.append(layer)
        is_activation = not isinstance(layer, nn.Linear)
        if is_activation:
            layers.append(QuickDropout(dropout))
    return nn.Sequential(*layers)


def _draw_kaiming_weights(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
