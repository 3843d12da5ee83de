"""SAC on a fixed buffer."""

from typing import Annotated, Any, ClassVar

import torch as th
from pydantic import Field
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.common.asset_policy import AssetSACPolicy, OrdinarySACPolicy
from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.expert import random_actions, record_pass
from sb3_semioffline.common.portfolio_algorithm import EnvArgument
from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.common.state_learners import active_learners
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, Whole, checked

ZeroOrMore = Annotated[Whole, Field(ge=0)]

LEARNER_SETTINGS = ("ns_learning_rate", "stnr_learning_rate", "beta", "learner_delay")
STEPS_AN_EPISODE = 100  # SB3 counts `log_interval` in episodes, and there are none here


class RawInputPolicy(AssetSACPolicy):
    """An actor and critics that all assets share, without state learners."""

    has_learners_by_default = False

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)


class OrdinaryRawInputPolicy(RawInputPolicy, OrdinarySACPolicy):
    """The paper's: SB3's own actor and critics on all assets' inputs at once, without state learners."""


class OfflineSAC(PortfolioSAC):
    """
    SAC that never acts: it learns from a buffer that is filled once. A timestep is one round of updates.

    The policy is ``MultiInputPolicy`` or ``PaperPolicy``. Other arguments are ``PortfolioSAC``'s.

    :param expert: Whether the buffer holds the expert's pass over the training days
    :param random_passes: The number of passes with uniformly random actions that it holds too
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MultiInputPolicy": RawInputPolicy,
        "PaperPolicy": OrdinaryRawInputPolicy,
    }

    @checked
    def __init__(
        self,
        policy: str | type[AssetSACPolicy],
        env: EnvArgument,
        expert: bool = True,
        random_passes: ZeroOrMore = 0,
        buffer_size: Count = 100_000,
        learning_starts: ZeroOrMore = 0,
        **kwargs: Any,
    ):
        name = type(self).__name__
        if kwargs.get("action_noise") is not None:
            raise UserError(f"{name} never acts, so it has no use for action_noise; random_passes varies its data")
        if kwargs.get("train_freq", 1) != 1:
            raise UserError(f"{name} never acts, so it has no use for train_freq; set gradient_steps")
        if given := [setting for setting in LEARNER_SETTINGS if setting in kwargs]:
            raise UserError(f"{name} trains no state learners, so it has no use for {', '.join(given)}")
        self.random_passes = random_passes
        super().__init__(policy, env, expert=expert, buffer_size=buffer_size, learning_starts=learning_starts, **kwargs)

    def prepare_replay(self) -> None:
        # This is not refused earlier, so that a model that release 0.1.0 trained with them still loads and acts.
        if active_learners(self.policy.features_extractor):
            raise UserError(
                f"{type(self).__name__} cannot train state learners; "
                "leave non_stationary and stationary off, or use scmdp_sac"
            )
        training_market(self.env, type(self).__name__)  # refuses the wrappers that it would never step
        super().prepare_replay()

    def prefill(self) -> None:
        if not (self.expert or self.random_passes):
            raise UserError("an offline learner needs data: set expert or random_passes")
        super().prefill()
        for _ in range(self.random_passes):
            record_pass(self.replay_buffer, training_market(self.env), random_actions)

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, log_interval: int | None = None, **unused: object
    ) -> RolloutReturn:
        """Count one timestep, in place of stepping the env."""
        self.num_timesteps += 1
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        if log_interval and self.num_timesteps % (STEPS_AN_EPISODE * log_interval) == 0:
            self.dump_logs()
        return RolloutReturn(episode_timesteps=1, n_episodes=0, continue_training=callback.on_step())

    def set_parameters(
        self, load_path_or_dict: str | dict[str, Any], exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """As SB3's, but it passes over the state learners' optimiser that release 0.1.0 saved."""
        if isinstance(load_path_or_dict, dict):
            saved = load_path_or_dict
        else:
            _, saved, _ = load_from_zip_file(load_path_or_dict, load_data=False, device=device)
        own = {name: state for name, state in saved.items() if name != "learner_optimizer"}
        super().set_parameters(own, exact_match, device)
