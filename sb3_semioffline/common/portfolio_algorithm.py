"""What every portfolio algorithm shares: moving to another universe, and remembering the days that it saw."""

import warnings
from io import BufferedIOBase
from pathlib import Path
from typing import Any, ClassVar, Self

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.common.env_access import AnyEnv, reads_market, training_market
from sb3_semioffline.common.extractors import indicators_shape
from sb3_semioffline.common.market_view import CONSTANT, LEAST_RELEVANCE
from sb3_semioffline.common.portfolio_policy import PortfolioPolicy
from sb3_semioffline.common.relevance import measure_relevance
from sb3_semioffline.common.seen import last_day_of, mark_seen
from sb3_semioffline.data.times import latest
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.settings import NonNegative

# An env or its id; None while a model is being loaded.
EnvArgument = AnyEnv | str | None
# A number, or a function of the share of training that remains.
LearningRate = NonNegative | Schedule


def diverged(step: int, sign: str) -> UserError:
    """The error that ends a run. ``sign`` says how the divergence shows."""
    return UserError(f"training diverged by step {step}: {sign}; try a lower learning_rate")


class PortfolioAlgorithm(BaseAlgorithm):
    """
    An SB3 algorithm that takes an env with any number of assets, if its policy's weights fit any.

    :cvar learns_from_several_markets: Whether it honours ``add_env``
    :ivar n_threads: Torch's threads during ``learn``; None leaves its own setting
    """

    policy: PortfolioPolicy
    learns_from_several_markets: ClassVar[bool] = False
    n_threads: int | None = 1
    other_envs: tuple[VecEnv, ...] = ()

    @property
    def envs(self) -> list[VecEnv]:
        """Its own env, then those of ``add_env``."""
        return [] if self.env is None else [self.env, *self.other_envs]

    @property
    def follows_objective(self) -> bool:
        """Whether it trains for the mandate's objective, so that an input matters only if it foretells returns."""
        return True

    def add_env(self, env: GymEnv) -> None:
        """
        Learn from a further market too. The markets take turns, and can differ in their assets and calendars.

        :param env: With the same inputs as the model's own env, and as many rows
        """
        if not self.learns_from_several_markets:
            raise UserError(
                f"{type(self).__name__} learns from one market; hindsight, scmdp_sac and boosted take several"
            )
        check_for_correct_spaces(env, *self.policy.spaces_for(indicators_shape(env.observation_space)[0]))
        self.other_envs = (*self.other_envs, self._wrap_env(env, self.verbose))

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        check_choice("policy", policy_name, self.policy_aliases)
        return self.policy_aliases[policy_name]

    def warn_if_unused(self, defaults: dict[str, float]) -> None:
        """For a policy without state learners: name those of their settings that are not at these defaults."""
        # A rate that only follows the main one, as in the shipped configs, is no setting of its own.
        rate = self.learning_rate
        if changed := [name for name, default in defaults.items() if getattr(self, name) not in (default, rate)]:
            warnings.warn(f"{', '.join(changed)} will have no effect: this policy has no state learners", stacklevel=2)

    @classmethod
    def load(
        cls,
        path: str | Path | BufferedIOBase,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As SB3's ``load``, but ``env`` may hold other assets. Learning rates in ``kwargs`` reach the optimisers."""
        # SB3 would refuse an env of another size, so the env is handed over afterwards.
        model = super().load(path, None, device, custom_objects, print_system_info, force_reset, **kwargs)
        model._after_load(kwargs)
        if env is not None:
            env = model._wrap_env(env, model.verbose)
            model.n_envs = env.num_envs
            model.set_env(env, force_reset)
            model.set_random_seed(model.seed)
        return model

    def _after_load(self, changes: dict[str, Any]) -> None:
        """Finish loading. ``changes`` are the settings that the user gave to ``load``."""
        self._set_learning_rates()  # the optimisers' saved state has just put the old ones back

    def _set_learning_rates(self) -> None:
        """Give every optimiser the rate that the model's settings and progress call for."""
        raise NotImplementedError

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As SB3's ``set_env``, but ``env`` may hold other assets."""
        n_assets, _ = indicators_shape(env.observation_space)
        if n_assets != self.policy.n_assets:
            observation_space, action_space = self.policy.spaces_for(n_assets)
            check_for_correct_spaces(env, observation_space, action_space)
            for holder in (self, self.policy):
                holder.observation_space = observation_space
                holder.action_space = action_space
            force_reset = True
        super().set_env(env, force_reset)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise UserError("the model has no env to learn in; pass env= to load, or call set_env")
        mark_seen(self, latest(*map(last_day_of, self.envs)))
        total_timesteps, callback = super()._setup_learn(*args, **kwargs)
        self.weigh_inputs()  # only now, so that callbacks are first shown the policy as it came
        return total_timesteps, callback

    def weigh_inputs(self) -> None:
        """
        Measure the relevance of each input on the training days; ``learn`` does so as it begins.

        An input keeps what it has shown on any earlier days, as the weights may rest on it.
        """
        view = self.policy.market_view
        if view is None:
            return
        if self.follows_objective and all(map(reads_market, self.envs)):
            relevance = measure_relevance([training_market(env) for env in self.envs])
            view.asset_relevance.clamp_(min=relevance.asset.to(self.device))
            view.market_relevance.clamp_(min=relevance.market.to(self.device))
        else:  # returns do not say what a wrapper, a subclass or another kind of env rewards
            view.asset_relevance.fill_(1)
            view.market_relevance.clamp_(min=LEAST_RELEVANCE)  # in full, they would drown the constant
            view.market_relevance[CONSTANT] = 1

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "other_envs"]
