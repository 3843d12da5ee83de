"""A simulator as a gymnasium env and as a batched VecEnv."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.batched import BatchedEnv, Infos
from sb3_semioffline.errors import UserError, check_choice, check_range
from sb3_semioffline.market.market import build_market
from sb3_semioffline.market.spans import Spans
from sb3_semioffline.market.spec import MarketSpec, indicator_names
from sb3_semioffline.simulation.account import Rules
from sb3_semioffline.simulation.simulator import Simulator

TRAINING_EPISODE = 250


def setting_names(group: Any) -> list[str]:
    return [field.name for field in fields(group) if field.name not in ("market", "rules")]


def pick(group: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that belong to one dataclass."""
    return {name: settings[name] for name in setting_names(group) if name in settings}


def step_infos(days: np.ndarray, credits: np.ndarray) -> Infos:
    return [{"day": day, "credit": credit} for day, credit in zip(days.tolist(), credits, strict=True)]


class MarketEnv(gym.Env):
    """
    Episodes on one span of a market. Each starts all in cash and is truncated after its last day.

    ``info`` holds the ``day`` number of the decision and each asset's ``credit`` for the step.

    :param span: ``train``, ``validation`` or ``test``
    :param episode_length: Steps in an episode, which starts on a random day. By default 250 in training;
        the other spans are played whole.
    :param settings: The fields of ``MarketSpec``, of ``Rules`` and of the env's simulator
    """

    simulator_class: ClassVar[type[Simulator]]
    default_universe: ClassVar[str]

    def __init__(
        self,
        span: str = "train",
        episode_length: int | None = None,
        render_mode: None = None,
        **settings: Any,
    ):
        groups = (MarketSpec, Rules, self.simulator_class)
        names = ["span", "episode_length", *(name for group in groups for name in setting_names(group))]
        for name in settings:
            check_choice("env setting", name, sorted(names))
        check_choice("span", span, Spans._fields)
        self.market_spec = MarketSpec(**pick(MarketSpec, {"universe": self.default_universe, **settings}))
        prices, self.spans = self.market_spec.prepare()
        self.simulator = self.make_simulator(prices, settings)
        self.market = self.simulator.market
        self.span, self.days = span, getattr(self.spans, span)
        if len(self.days) < 2:
            raise UserError(f"the {span} span has under two days; choose an earlier test_start")
        self._episode = {"episode_length": episode_length}
        if episode_length is None:
            episode_length = TRAINING_EPISODE if span == "train" else len(self.days)
        check_range("episode_length", episode_length, 1)
        self.episode_length = min(int(episode_length), len(self.days) - 1)
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.action_space

    @classmethod
    def make_simulator(cls, prices: Prices, settings: dict[str, Any]) -> Simulator:
        """This env's way of trading, on prices whose extra columns are all features."""
        rules = Rules(**pick(Rules, settings))
        market = build_market(prices, indicator_names(settings.get("indicators", True)))
        return cls.simulator_class(market, rules, **pick(cls.simulator_class, settings))

    def settings(self) -> dict[str, Any]:
        """Every setting of the env but its span, as plain values."""
        own = {name: getattr(self.simulator, name) for name in setting_names(self.simulator)}
        return self.market_spec.plain() | asdict(self.simulator.rules) | own | self._episode

    def draw_start(self, rng: np.random.Generator) -> int:
        return int(rng.integers(self.days.start, self.days.stop - self.episode_length))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.simulator.start(self.draw_start(self.np_random))
        return self.simulator.observe(self.state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before = self.state
        if before.day >= before.first_day + self.episode_length:  # the next day may lie in another span
            raise gym.error.ResetNeeded("the episode is over; call reset()")
        self.state, settlement = self.simulator.step(before, self.checked(action, ()))
        reward = float(self.simulator.reward(before.account, settlement.account))
        truncated = self.state.day == before.first_day + self.episode_length
        info = {"day": before.day, "credit": settlement.credit}
        return self.simulator.observe(self.state), reward, False, truncated, info

    def checked(self, action: Any, batch: tuple[int, ...]) -> Any:
        """The action as the simulator takes it: of the right shape, finite, and within the space."""
        space, action = self.action_space, np.asarray(action)
        if isinstance(space, gym.spaces.Discrete):
            if action.shape == batch and action.dtype.kind in "iu":
                low, high = (action.min(), action.max()) if batch else (int(action),) * 2
                if low >= 0 and high < space.n:
                    return action if batch else low
        elif action.shape == (*batch, *space.shape):  # type: ignore[misc]
            if abs(action).max() <= 1:
                return action.astype(np.float64)
            if np.isfinite(action).all():
                return action.clip(-1, 1).astype(np.float64)
        raise UserError(f"actions must be finite and belong to {space}; got {np.array2string(action, threshold=6)}")

    def batched(self, n_envs: int) -> "MarketVecEnv":
        return MarketVecEnv(self, n_envs)


class MarketVecEnv(BatchedEnv):
    """Row i plays the episodes that a single env plays with seed + i."""

    env: MarketEnv

    def __init__(self, env: MarketEnv, n_envs: int):
        super().__init__(env, n_envs)
        self.simulator = env.simulator
        self.state = self.simulator.start(np.full(n_envs, env.days.start))
        self._generators = self.np_random.spawn(n_envs)

    def restart(self, rows: np.ndarray, seeds: Sequence[int | None] | None = None) -> None:
        if seeds is not None:
            self._generators = [seeding.np_random(seed)[0] for seed in seeds]
        fresh = self.simulator.start(np.array([self.env.draw_start(self._generators[row]) for row in rows]))
        for old, new in zip((*self.state[:2], *self.state.account), (*fresh[:2], *fresh.account), strict=True):
            old[rows] = new

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Infos]:
        before = self.state
        self.state, settlement = self.simulator.step(before, self.env.checked(actions, (self.num_envs,)))
        rewards = self.simulator.reward(before.account, settlement.account)[:, 0]
        truncated = self.state.day - before.first_day == self.env.episode_length
        return (
            rewards,
            np.zeros(self.num_envs, dtype=bool),
            truncated,
            self.infos(before.day, settlement.credit),
        )

    def infos(self, days: np.ndarray, credits: np.ndarray) -> Infos:
        return step_infos(days, credits)

    def observe(self, rows: np.ndarray | slice) -> Any:
        return self.simulator.observe(self.state if isinstance(rows, slice) else self.state.rows(rows))
