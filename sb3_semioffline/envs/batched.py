"""What every natively batched env shares, and the functions that make an env by its id."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from pydantic import Field
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_semioffline import ENVS
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.settings import Count, checked

Infos = list[dict[str, Any]]
EnvCount = Annotated[Count, Field(le=65_536)]
# What SB3's function of the same name takes, and a batch cannot.
SB3_ARGUMENTS = ("env_kwargs", "wrapper_class", "wrapper_kwargs", "vec_env_cls", "monitor_dir")


class BatchedEnv(VecEnv):
    """
    Many episodes of one env, held in arrays and stepped together.

    Subclasses restart, advance and observe the batch. This class adds SB3's conventions: the reset
    within the step, ``terminal_observation``, and the episode statistics that ``Monitor`` would give.

    A batch has no env for each row. So ``get_attr`` reads the settings that all rows share, ``set_attr``
    changes those in ``settable``, and whatever would need a row's own env is refused.

    :param env: The single env whose spaces and settings the batch shares. It is never stepped
    :param n_envs: The number of episodes that run at once
    """

    settable: ClassVar[tuple[str, ...]] = ()

    def __init__(self, env: gym.Env, n_envs: int):
        self.env = env
        super().__init__(n_envs, env.observation_space, env.action_space)
        self.np_random = np.random.default_rng()
        self._returns = np.zeros(n_envs)
        self._lengths = np.zeros(n_envs, dtype=np.int64)
        self._started = time.time()

    @abstractmethod
    def restart(self, rows: np.ndarray, seeds: Sequence[int | None] | None = None) -> None:
        """Begin new episodes in ``rows``. ``seeds``, one a row, come with a seeded ``reset``."""

    @abstractmethod
    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Infos]:
        """Step every episode, and return the rewards, terminated, truncated and fresh infos."""

    @abstractmethod
    def observe(self, rows: np.ndarray | slice) -> np.ndarray | dict[str, np.ndarray]:
        """The observations of ``rows``, in arrays that later steps do not overwrite."""

    def reset(self) -> VecEnvObs:
        seeded = self._seeds[0] is not None
        if seeded:
            self.np_random = np.random.default_rng(self._seeds[0])
        self.restart(np.arange(self.num_envs), self._seeds if seeded else None)
        self._reset_seeds()
        self._returns[:] = 0
        self._lengths[:] = 0
        return self.observe(slice(None))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, terminated, truncated, infos = self.advance(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        ended = dones.nonzero()[0]
        if len(ended):
            self._report_ends(ended, terminated, infos)
            self._returns[ended] = 0
            self._lengths[ended] = 0
            self.restart(ended)
        return self.observe(slice(None)), rewards.astype(np.float32), dones, infos

    def _report_ends(self, rows: np.ndarray, terminated: np.ndarray, infos: Infos) -> None:
        """Add to the infos of ``rows`` what SB3 expects at the end of an episode."""
        last = self.observe(rows)
        elapsed = time.time() - self._started
        for position, row in enumerate(rows.tolist()):
            info = infos[row]
            if isinstance(last, dict):
                info["terminal_observation"] = {key: values[position] for key, values in last.items()}
            else:
                info["terminal_observation"] = last[position]
            info["TimeLimit.truncated"] = not terminated.item(row)
            info["episode"] = {"r": self._returns.item(row), "l": self._lengths.item(row), "t": elapsed}

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if attr_name not in self.settable:
            self._refuse(f"set {attr_name!r} (it can set: {', '.join(self.settable)})")
        if len(set(self._get_indices(indices))) < self.num_envs:
            self._refuse(f"set {attr_name!r} for only some of its rows")
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == "get_wrapper_attr":
            return self.get_attr(args[0], indices)
        self._refuse(f"call {method_name!r} on each row")

    def _refuse(self, what: str) -> NoReturn:
        raise UserError(
            f"a batch shares one env's settings, so it cannot {what}; pass settings to make_vec_env, "
            "or make separate envs with SB3's own make_vec_env"
        )

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def make_env(env_id: str, **env_kwargs: Any) -> Any:
    """One of this package's envs, without the checking wrappers that ``gym.make`` adds."""
    check_choice("env", env_id, ENVS)
    spec = gym.spec(env_id)
    env_class = load_env_creator(str(spec.entry_point))
    return env_class(**spec.kwargs | env_kwargs)


@checked
def make_vec_env(env_id: str, n_envs: EnvCount = 1, seed: int | None = None, **env_kwargs: Any) -> BatchedEnv:
    """
    Make a natively batched SB3 ``VecEnv``.

    :param env_id: One of this package's envs
    :param n_envs: The number of episodes that run at once
    :param seed: Seeds the first reset
    :param env_kwargs: The settings that ``gym.make`` takes for this env
    """
    for name in env_kwargs.keys() & set(SB3_ARGUMENTS):
        raise UserError(
            f"this make_vec_env takes the env's settings as keywords, and no {name}. SB3's own, in "
            "stable_baselines3.common.env_util, takes it, and makes separate envs that can have gymnasium wrappers"
        )
    batch = make_env(env_id, **env_kwargs).batched(n_envs)
    if seed is not None:
        batch.seed(seed)
    return batch
