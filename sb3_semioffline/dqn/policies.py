"""The paper's Q-network: SB3's, with dropout and Kaiming weights."""

from typing import Any

from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from sb3_semioffline.errors import check_choice, check_range


class KaimingPolicy(DQNPolicy):
    """
    ``DQNPolicy`` with the paper's two changes. Other arguments are ``DQNPolicy``'s.

    SB3 puts the online network in training mode for updates only, and the target network never, so
    dropout affects neither the actions nor the targets.

    :param dropout: The share of each hidden layer's units dropped in an update
    :param kaiming: Draw weights with variance 2 / fan-in and zero the biases; otherwise keep PyTorch's
    """

    def __init__(self, *args: Any, dropout: float = 0.1, kaiming: bool = True, **kwargs: Any):
        check_range("dropout", dropout, 0, 0.99)
        check_choice("kaiming", kaiming, (False, True))
        self.dropout = dropout
        self.kaiming = kaiming
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        if self.dropout:
            layers: list[nn.Module] = []
            for layer in network.q_net:
                layers.append(layer)
                if isinstance(layer, self.activation_fn):
                    layers.append(nn.Dropout(self.dropout))
            network.q_net = nn.Sequential(*layers)
        if self.kaiming:
            for module in network.modules():
                if isinstance(module, nn.Linear | nn.Conv2d):
                    nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                    if module.bias is not None:
                        nn.init.zeros_(module.bias)
        return network

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"dropout": self.dropout, "kaiming": self.kaiming}


class KaimingCnnPolicy(KaimingPolicy):
    """``KaimingPolicy`` behind the convolutions of SB3's ``CnnPolicy``, for images."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **{"features_extractor_class": NatureCNN, **kwargs})
