"""The replay side of the portfolio SACs: which buffer they use, the rewards in it, and the expert's prefill."""

import warnings
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_semioffline.common.asset_policy import AssetSACPolicy
from sb3_semioffline.common.env_access import changing_wrappers, market_envs, names_of, training_market
from sb3_semioffline.common.expert import expert_actions, record_pass
from sb3_semioffline.common.market_buffer import MarketReplayBuffer, can_look_up
from sb3_semioffline.common.portfolio_algorithm import PortfolioAlgorithm
from sb3_semioffline.common.threads import torch_threads
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Positive, checked
from sb3_semioffline.simulation.objectives import ORDINARY_VOLATILITY

PERCENT = 100.0  # beside the entropy bonus, a return as a plain fraction would count for nothing
# The buffer's arguments that the model sets, and the model's names for them.
REWARD_SETTINGS = {"per_asset": "credit", "relative": "relative", "reward_scale": "reward_scale"}


def refuse_reward_settings(replay_buffer_kwargs: dict[str, Any] | None) -> None:
    """The model owns the reward settings, so that there is one place to look for them."""
    for name, model_name in REWARD_SETTINGS.items():
        if name in (replay_buffer_kwargs or {}):
            raise UserError(f"replay_buffer_kwargs cannot set {name}; give the model {model_name}= instead")


class ReplaySAC(PortfolioAlgorithm, SAC):
    """
    SAC that replays from a ``MarketReplayBuffer`` where it can. Other arguments are SAC's.

    It uses SB3's own buffer on an env that is not one of this package's, on a mix of markets, and behind a
    wrapper that may change the observations. That buffer holds only the env's one reward.

    :param expert: Whether the expert's trades fill the replay buffer first, and stay in it
    :param credit: ``asset`` gives each asset its own reward and TD error, and ``portfolio`` is the paper's single
        one. By default ``asset``, where the buffer and the policy allow it
    :param relative: Whether rewards are taken relative to the benchmark's. By default, where the buffer allows it
    :param reward_scale: Multiplies the rewards. By default it makes percentages of a market env's, whatever
        that env's own ``reward_scale`` is, and leaves those of other envs and of ``VecNormalize`` alone
    """

    policy: AssetSACPolicy  # type: ignore[assignment]
    replay_buffer: ReplayBuffer

    @checked
    def __init__(
        self,
        *args: Any,
        expert: bool = False,
        credit: Literal["asset", "portfolio"] | None = None,
        relative: bool | None = None,
        reward_scale: Positive | None = None,
        **kwargs: Any,
    ):
        refuse_reward_settings(kwargs.get("replay_buffer_kwargs"))
        self.expert = expert
        self.credit = credit
        self.relative = relative
        self.reward_scale = reward_scale
        self.chooses_buffer = kwargs.get("replay_buffer_class") is None
        kwargs["policy_kwargs"] = dict(kwargs.get("policy_kwargs") or {})  # SAC writes into it
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        if not issubclass(self.policy_class, AssetSACPolicy):
            raise UserError(f"{type(self).__name__} takes one of its own policies: {', '.join(self.policy_aliases)}")
        if self.credit == "asset" and not self.policy_class.values_each_asset:
            raise UserError(f"{self.policy_class.__name__} values the portfolio whole, so it needs credit='portfolio'")
        # Release 0.1.0 saved these with the model, beside the settings that they came from.
        kwargs = self.replay_buffer_kwargs
        self.replay_buffer_kwargs = {name: value for name, value in kwargs.items() if name not in REWARD_SETTINGS}
        self._make_buffer()
        super()._setup_model()

    def _buffer_class(self) -> type[ReplayBuffer]:
        if self.replay_buffer_class is not None and (self.env is None or not self.chooses_buffer):
            return self.replay_buffer_class
        return MarketReplayBuffer if can_look_up(self.env) else DictReplayBuffer

    def _reward_settings(self) -> dict[str, Any]:
        """The arguments of a ``MarketReplayBuffer``, with the defaults filled in."""
        assert issubclass(self.policy_class, AssetSACPolicy)
        return {
            "per_asset": self.credit != "portfolio" and self.policy_class.values_each_asset,
            "relative": self.relative is not False,
            "reward_scale": self.reward_scale or self._scale_to_percent(),
        }

    def _scale_to_percent(self) -> float:
        env_scales = [env.simulator.settings.reward_scale for env in market_envs(self.env)]
        return PERCENT / max(env_scales, default=1.0) * self._scale_to_a_day()

    def _scale_to_a_day(self) -> float:
        """The entropy bonus is set for daily returns, so those of other bars are brought to that size."""
        for env in market_envs(self.env)[:1]:
            if not env.market.calendar.is_daily:
                return ORDINARY_VOLATILITY / float(np.median(env.simulator.benchmark.volatility[env.days]))
        return 1.0

    def _make_buffer(self) -> None:
        self.replay_buffer_class = self._buffer_class()
        rewards = self._reward_settings() if issubclass(self.replay_buffer_class, MarketReplayBuffer) else {}
        self.replay_buffer = self.replay_buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **self.replay_buffer_kwargs | rewards,
        )
        self._is_ready = False

    def _after_load(self, changes: dict[str, Any]) -> None:
        refuse_reward_settings(changes.get("replay_buffer_kwargs"))
        if "replay_buffer_class" in changes:
            self.chooses_buffer = False
        # Release 0.1.0 saved its defaults even beside SB3's buffer, where they had no effect.
        has_old_defaults = (self.credit, self.relative, self.reward_scale) == ("asset", True, PERCENT)
        if has_old_defaults and not isinstance(self.replay_buffer, MarketReplayBuffer):
            for name in set(REWARD_SETTINGS.values()) - changes.keys():
                setattr(self, name, None)
        super()._after_load(changes)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As SB3's ``set_env``, but ``env`` may hold other assets. Replay that does not fit it is dropped."""
        super().set_env(env, force_reset)
        self._is_ready = False
        if type(self.replay_buffer) is not self._buffer_class() or not self._fits_env(self.replay_buffer):
            if self.replay_buffer.size():
                warnings.warn("the replay buffer does not fit the new env, and has been emptied", stacklevel=2)
            self._make_buffer()

    def _fits_env(self, buffer: ReplayBuffer) -> bool:
        has_same_spaces = (buffer.observation_space, buffer.action_space) == (self.observation_space, self.action_space)
        if isinstance(buffer, MarketReplayBuffer) and buffer.size():  # its rows belong to no env in particular
            return has_same_spaces and (self.env is None or buffer.belongs_to(self.env))
        return has_same_spaces and buffer.n_envs == self.n_envs

    def load_replay_buffer(self, path: str | Path | BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """As SB3's. The loaded rewards are put on this model's ``relative`` and ``reward_scale``."""
        own = self.replay_buffer
        super().load_replay_buffer(path, truncate_last_traj)
        self._is_ready = False
        try:
            if not self._fits_env(self.replay_buffer):
                raise UserError(
                    f"the replay buffer in {path} was filled on another market, on days after this env's, "
                    "or with another kind of env"
                )
            if isinstance(self.replay_buffer, MarketReplayBuffer):
                self.replay_buffer.table = self.replay_buffer.table.to(self.device)
            if self.env is not None:
                self.prepare_replay()
        except UserError:
            self.replay_buffer = own
            raise

    def prepare_replay(self) -> None:
        """Fit the buffer to the env and to the reward settings, or refuse what it cannot honour."""
        buffer = self.replay_buffer
        self._sample_scale = 1.0
        if isinstance(buffer, MarketReplayBuffer):
            buffer.attach(self.env)
            buffer.set_rewards(**self._reward_settings())
        else:
            self._check_plain_rewards()
            is_return = bool(market_envs(self.env)) and self._vec_normalize_env is None
            self._sample_scale = self.reward_scale or (self._scale_to_percent() if is_return else 1.0)
        self._is_ready = True

    def _check_plain_rewards(self) -> None:
        reason = (
            f"{type(self.replay_buffer).__name__} holds only the env's one reward. The market's own buffer needs a "
            "single portfolio market, with no wrapper that may change the observations"
        )
        if self.credit == "asset":
            raise UserError(f"credit='asset' cannot be honoured, so set credit to 'portfolio': {reason}")
        if self.relative:
            raise UserError(f"relative=True cannot be honoured, so set it to false: {reason}")
        if self.chooses_buffer and market_envs(self.env) and None in (self.credit, self.relative):
            wrappers = names_of(changing_wrappers(self.env)) if self.env is not None else ""
            way_out = f". The env has {wrappers}; one that changes only rewards should be a gym.RewardWrapper"
            warnings.warn(
                f"learning with credit='portfolio' and relative=False: {reason}{way_out if wrappers else ''}",
                stacklevel=2,
            )

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        """As SB3's, on ``n_threads`` threads."""
        with torch_threads(self.n_threads):
            return super().learn(*args, **kwargs)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        total_timesteps, callback = super()._setup_learn(*args, **kwargs)
        self.prepare_replay()
        if self.replay_buffer.size() == 0:
            self.prefill()
        return total_timesteps, callback

    def prefill(self) -> None:
        """Put into the empty buffer whatever the model starts from."""
        if self.expert:
            record_pass(self.replay_buffer, training_market(self.env, "the expert"), expert_actions)
            if isinstance(self.replay_buffer, MarketReplayBuffer):
                self.replay_buffer.protect()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_ready", "_sample_scale"]
