"""SAC on several markets, which take turns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.errors import UserError

# The model's attributes of which each market has its own.
OWN_ATTRIBUTES = (
    "env",
    "n_envs",
    "replay_buffer",
    "_last_obs",
    "_sample_scale",
    "_input_table",
    "observation_space",
    "action_space",
)


class TurnTakingSAC(PortfolioSAC):
    """
    With ``add_env``, each market has its own replay buffer. In its turn it takes a step, and the updates that follow.

    SB3 knows of one env, so for the length of a turn that market's env and buffer stand in for the model's own.
    """

    learns_from_several_markets = True
    # Each market's `OWN_ATTRIBUTES`, the model's own first. It is empty while there is only one.
    _seats: tuple[dict[str, Any], ...] = ()
    _turn = 0

    def add_env(self, env: GymEnv) -> None:
        if self.action_noise is not None or self._vec_normalize_env is not None:
            raise UserError("action_noise and VecNormalize fit one market, so a model with either cannot take another")
        super().add_env(env)
        added = self.other_envs[-1]
        spaces = {"observation_space": added.observation_space, "action_space": added.action_space}
        seat = self._own_attributes() | spaces | {"env": added, "n_envs": added.num_envs, "_last_obs": None}
        self._seats = (*(self._seats or [self._own_attributes()]), seat)
        with self._in_market(len(self._seats) - 1):
            self._make_buffer()

    @property
    def replay_buffers(self) -> list[ReplayBuffer]:
        """Each market's, in the order of ``envs``."""
        return [seat["replay_buffer"] for seat in self._seats] or [self.replay_buffer]

    def _own_attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name, None) for name in OWN_ATTRIBUTES}

    @contextmanager
    def _in_market(self, number: int) -> Iterator[None]:
        if not self._seats:
            yield
            return
        self._seats[0].update(self._own_attributes())
        self._take_seat(number)
        try:
            yield
        finally:
            self._seats[number].update(self._own_attributes())
            self._take_seat(0)

    def _take_seat(self, number: int) -> None:
        vars(self).update(self._seats[number])
        self.policy.observation_space = self.observation_space  # type: ignore[assignment]
        self.policy.action_space = self.action_space  # type: ignore[assignment]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        total_timesteps, callback = super()._setup_learn(*args, **kwargs)
        for number, env in enumerate(self.other_envs, start=1):
            with self._in_market(number):
                seed = None if self.seed is None else self.seed + self.num_timesteps + number * env.num_envs
                env.seed(seed)
                self.action_space.seed(seed)  # it draws the actions of the warm-up
                self._last_obs = env.reset()  # type: ignore[assignment]
                self.prepare_replay()
                if self.replay_buffer.size() == 0:
                    self.prefill()
        return total_timesteps, callback

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, replay_buffer: ReplayBuffer, **kwargs: Any
    ) -> RolloutReturn:
        if self._seats:
            self._turn = (self._turn + 1) % len(self._seats)
            env = self.envs[self._turn]
            replay_buffer = self.replay_buffers[self._turn]
        with self._in_market(self._turn):
            return super().collect_rollouts(env, callback, train_freq, replay_buffer, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 32) -> None:
        with self._in_market(self._turn):
            super().train(gradient_steps, batch_size)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_seats", "_turn"]
