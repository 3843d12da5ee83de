"""What every natively batched env shares, and the function that makes one."""

import inspect
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_semioffline import ENVS
from sb3_semioffline.errors import check_choice, check_range

Infos = list[dict[str, Any]]


class BatchedEnv(VecEnv):
    """
    Many episodes of one env, held in arrays and stepped together.

    Subclasses restart, advance and observe the batch. This class adds SB3's conventions: the reset
    within the step, ``terminal_observation``, and the episode statistics that ``Monitor`` would give.

    :param env: The single env whose spaces and settings the batch shares
    :param n_envs: The number of episodes that run at once
    """

    def __init__(self, env: gym.Env, n_envs: int):
        self.env = env
        super().__init__(n_envs, env.observation_space, env.action_space)
        self.np_random = np.random.default_rng()
        self._all = np.arange(n_envs)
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
    def observe(self, rows: np.ndarray | slice) -> Any:
        """The observations of ``rows``, in arrays that later steps do not overwrite."""

    def reset(self) -> Any:
        seeded = self._seeds[0] is not None
        if seeded:
            self.np_random = np.random.default_rng(self._seeds[0])
        self.restart(self._all, self._seeds if seeded else None)
        self._reset_seeds()
        self._returns[:], self._lengths[:] = 0, 0
        return self.observe(slice(None))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, terminated, truncated, infos = self.advance(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        rows = dones.nonzero()[0]
        if len(rows):
            last = self.observe(rows)
            if isinstance(last, dict):
                last = [dict(zip(last, values, strict=True)) for values in zip(*last.values(), strict=True)]
            elapsed = time.time() - self._started
            ends = (rows, terminated[rows], self._returns[rows], self._lengths[rows])
            for observation, row, over, total, length in zip(last, *(x.tolist() for x in ends), strict=True):
                info = infos[row]
                info["terminal_observation"] = observation
                info["TimeLimit.truncated"] = not over
                info["episode"] = {"r": total, "l": length, "t": elapsed}
            self._returns[rows], self._lengths[rows] = 0, 0
            self.restart(rows)
        return self.observe(slice(None)), rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if indices is not None:
            raise ValueError("a batch shares one set of attributes, so they cannot be set by index")
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def make_env(env_id: str, **env_kwargs: Any) -> Any:
    """One of this package's envs, without gymnasium's wrappers, and with a plain error for an unknown setting."""
    check_choice("env", env_id, ENVS)
    spec = gym.spec(env_id)
    env_class = load_env_creator(str(spec.entry_point))
    known = inspect.signature(env_class).parameters
    if "settings" not in known:  # an env that takes **settings checks them itself
        for name in env_kwargs:
            check_choice("env setting", name, known)
    return env_class(**spec.kwargs | env_kwargs)


def make_vec_env(env_id: str, n_envs: int = 1, seed: int | None = None, **env_kwargs: Any) -> BatchedEnv:
    """
    Make a natively batched SB3 ``VecEnv``.

    :param env_id: One of this package's envs
    :param n_envs: The number of episodes that run at once
    :param seed: Seeds the first reset
    :param env_kwargs: The settings that ``gym.make`` takes for this env
    """
    check_range("n_envs", n_envs, 1)
    batch = make_env(env_id, **env_kwargs).batched(int(n_envs))
    if seed is not None:
        batch.seed(seed)
    return batch
