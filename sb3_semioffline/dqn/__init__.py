"""The DQN of "Deep Q-Network for Stochastic Process Environments"."""

from sb3_semioffline.dqn.dqn import KaimingDQN
from sb3_semioffline.dqn.extractors import RowCNN
from sb3_semioffline.dqn.policies import KaimingCnnPolicy, KaimingPolicy
from sb3_semioffline.dqn.replay import PrioritizedReplayBuffer

__all__ = ["KaimingCnnPolicy", "KaimingDQN", "KaimingPolicy", "PrioritizedReplayBuffer", "RowCNN"]
