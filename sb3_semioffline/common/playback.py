"""
Playing an agent through the user's own wrappers, over chosen days.

A wrapper can change observations, actions and rewards, and it can remember earlier steps. The only way to
honour it is to step it. So a ``Recorder`` takes the place of the market env, beneath all the wrappers.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from sb3_semioffline.common.env_access import AnyEnv, changing_wrappers, layers, names_of
from sb3_semioffline.envs.market_env import MarketEnv, MarketVecEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.simulation.account import Account, Settlement
from sb3_semioffline.simulation.simulator import Observation, Simulator, State, Strategy

# From the wrapped observations of a VecEnv: its actions, and None. Or, for an agent that chooses weights
# and takes no action: any action, and the strategy that gives those weights.
Act = Callable[[Any], tuple[np.ndarray, Strategy | None]]


@dataclass
class Recording:
    """
    :param days: The closes to play
    :param last_account: Replaces the account at the last close, to decide for real holdings
    :param chosen: If set, it gives the targets, and the action is ignored
    :param targets: By the day of each decision
    :param rewards: For each step between decisions, as the wrappers gave them
    :param own_rewards: The same as the env gave them
    """

    simulator: Simulator
    days: range
    last_account: Account | None = None
    chosen: Strategy | None = None
    targets: dict[int, np.ndarray] = field(default_factory=dict)
    rewards: dict[int, float] = field(default_factory=dict)
    own_rewards: dict[int, float] = field(default_factory=dict)
    is_complete: bool = False


class Recorder(gym.Wrapper):
    """Plays the days of a recording in place of a market env's own episodes, and notes the targets."""

    env: MarketEnv

    def __init__(self, env: MarketEnv, recording: Recording):
        super().__init__(copy(env))  # the user's env keeps its own episode
        self.env.simulator = recording.simulator
        self.recording = recording

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        return self._arrive(self.env.simulator.start(self.recording.days.start)), {}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        simulator = self.env.simulator
        state = self.env.state
        if self.recording.chosen is None:
            wanted = simulator.targets(state, self.env.checked_action(action))
        else:
            wanted = self.recording.chosen(state)
        targets = simulator.limit(state, wanted)
        self.recording.targets.setdefault(int(state.day), targets)

        if simulator.schedule.next_day(state.day) > self.recording.days[-1]:  # the days hold no further step
            self.recording.is_complete = True
            nothing = np.zeros_like(targets)
            self.env.settlement = Settlement(
                state.account, nothing, simulator.market.close[state.day], nothing, nothing
            )
            return simulator.observe(state), 0.0, False, False, {"day": state.day, "credit": nothing}
        after, self.env.settlement = simulator.step_to(state, targets)
        reward = float(simulator.reward(state, after))
        self.recording.own_rewards.setdefault(int(state.day), reward)
        info = {"day": state.day, "credit": self.env.settlement.credit}
        return self._arrive(after), reward, False, False, info

    def _arrive(self, state: State) -> Observation:
        if state.day == self.recording.days[-1] and self.recording.last_account is not None:
            state = replace(state, account=self.recording.last_account)
        self.env.state = state  # a wrapper may read it, as `self.unwrapped.state`
        return self.env.simulator.observe(state)


def record(env: AnyEnv, act: Act, recording: Recording) -> Recording:
    """Fill in a recording, by stepping the env's wrappers with the actions that ``act`` gives."""
    wrappers = names_of(changing_wrappers(env))
    with _recorders_beneath(env, recording) as wrapped:
        observations = wrapped.reset()
        while not recording.is_complete:
            actions, recording.chosen = act(observations)
            observations, rewards, dones, _ = wrapped.step(actions)
            # A wrapper that repeats an action pays for all its days at the last of them.
            recording.rewards[max(recording.targets)] = float(rewards[0])
            if dones.any() and not recording.is_complete:
                raise UserError(f"{wrappers} ended the episode early, and the span must be played whole")
    return recording


@contextmanager
def _recorders_beneath(env: AnyEnv, recording: Recording) -> Iterator[VecEnv]:
    """``env`` as a VecEnv whose rows all play the recording. Its layers are put back afterwards."""

    def stand_in(inner: AnyEnv) -> AnyEnv:
        if isinstance(inner, MarketEnv):
            return Recorder(inner, recording)
        if isinstance(inner, MarketVecEnv):
            return DummyVecEnv([partial(Recorder, inner.env, recording)] * inner.num_envs)
        if not isinstance(inner, gym.Wrapper | VecEnvWrapper | DummyVecEnv):
            raise UserError(f"a span cannot be played through {type(inner).__name__}; use a DummyVecEnv")
        return inner

    with ExitStack() as restore:

        def swap(layer: AnyEnv, attribute: str, value: object) -> None:
            restore.callback(setattr, layer, attribute, getattr(layer, attribute))
            setattr(layer, attribute, value)

        for layer in list(layers(env)):
            if isinstance(layer, gym.Wrapper):
                swap(layer, "env", stand_in(layer.env))
            elif isinstance(layer, VecEnvWrapper):
                swap(layer, "venv", stand_in(layer.venv))
            elif isinstance(layer, DummyVecEnv):
                swap(layer, "envs", [stand_in(inner) for inner in layer.envs])
            if isinstance(layer, VecNormalize):  # its statistics must not learn from the days that are judged
                swap(layer, "training", False)
                swap(layer, "norm_reward", False)
        outermost = stand_in(env)
        yield outermost if isinstance(outermost, VecEnv) else DummyVecEnv([lambda: outermost])
