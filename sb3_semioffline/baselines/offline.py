"""SAC on a fixed buffer."""

from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.expert import record
from sb3_semioffline.errors import UserError
from sb3_semioffline.scmdp.policies import SCMDPPolicy
from sb3_semioffline.scmdp.sac import SCMDPSAC
from sb3_semioffline.simulation.simulator import State


class RawInputPolicy(SCMDPPolicy):
    """SC-MDP's actor and critics without the state learners."""

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)  # type: ignore[misc]


class OfflineSAC(SCMDPSAC):
    """
    SAC that never acts: it learns from a buffer that is filled once. A timestep is one round of updates.

    Other arguments are ``SCMDPSAC``'s.

    :param expert: Whether the buffer holds the expert's pass over the training days
    :param random_passes: The number of passes with uniformly random actions that it holds too
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": RawInputPolicy}

    def __init__(
        self,
        policy: str | type[SCMDPPolicy],
        env: GymEnv | str,
        expert: bool = True,
        random_passes: int = 0,
        buffer_size: int = 100_000,
        learning_starts: int = 0,
        **kwargs: Any,
    ):
        self.random_passes = random_passes
        kwargs |= {"buffer_size": buffer_size, "learning_starts": learning_starts}
        super().__init__(policy, env, expert=expert, **kwargs)

    def prefill(self) -> None:
        assert self.replay_buffer is not None
        if not (self.expert or self.random_passes):
            raise UserError("an offline learner needs data: set expert or random_passes")
        super().prefill()

        def random_actions(_: Any, state: State) -> np.ndarray:
            return np.random.uniform(-1, 1, (len(state.day), *self.action_space.shape))  # type: ignore[misc]

        for _ in range(self.random_passes):
            record(self.replay_buffer, *training_market(self.env), random_actions)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        self.num_timesteps += 1
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        if kwargs["log_interval"] and self.num_timesteps % (100 * kwargs["log_interval"]) == 0:
            self.dump_logs()
        return RolloutReturn(1, 0, continue_training=callback.on_step())
