"""Replay that stores the day's number and looks the market up."""

import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

from sb3_semioffline.common.env_access import changing_wrappers, lookup_simulator, market_envs, names_of
from sb3_semioffline.common.extractors import indicators_shape
from sb3_semioffline.envs.batched import Infos
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import total
from sb3_semioffline.simulation.objectives import Backdrop
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.schedule import Schedule

# These leave the observations alone, and what they do to actions and rewards is stored as it comes.
STORABLE_WRAPPERS = (gym.RewardWrapper, gym.ActionWrapper, gym.wrappers.TimeLimit, SubprocVecEnv)
USE_SB3_BUFFER = "use SB3's own buffer, with replay_buffer_class=DictReplayBuffer"


class Columns(NamedTuple):
    """The parts of some rows of a buffer's table. They are views, so writing to one changes the rows."""

    day: th.Tensor
    account: th.Tensor
    next_account: th.Tensor
    action: th.Tensor
    rewards: th.Tensor
    terminated: th.Tensor


class Step(NamedTuple):
    """What the market says of a batch of steps, each from one decision to the next."""

    day: np.ndarray
    next_day: np.ndarray
    equal_weights: np.ndarray
    backdrop: Backdrop


def can_look_up(env: VecEnv | None) -> bool:
    """Whether the env's observations are surely those of one market, so that ``MarketReplayBuffer`` can serve it."""
    if env is None or lookup_simulator(env) is None:
        return False
    # The second test reaches into other processes, which `changing_wrappers` cannot.
    are_storable = all(isinstance(wrapper, STORABLE_WRAPPERS) for wrapper in changing_wrappers(env))
    return are_storable and not any(env.env_is_wrapped(gym.ObservationWrapper))


class MarketReplayBuffer(ReplayBuffer):
    """
    One table on the model's device, with 16 bytes an asset for each transition. Call ``attach`` before use.

    Other arguments are those of SB3's ``ReplayBuffer``. No market is stored twice, whatever
    ``optimize_memory_usage`` says.

    :param per_asset: Give each asset its own reward, such that their mean is the portfolio's
    :param relative: Subtract the benchmark's reward, which no action changes, and credit each action with the
        returns from its own fill to the next
    :param reward_scale: Multiplies the rewards
    """

    # The names of the env's wrappers. Behind any, each observation is compared with the market's.
    wrappers = ""
    _simulator: PortfolioSimulator | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Box,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        per_asset: bool = False,
        relative: bool = False,
        reward_scale: float = 1.0,
    ):
        # `ReplayBuffer`'s own constructor would allocate the arrays that this class is here to avoid.
        BaseBuffer.__init__(self, max(buffer_size, n_envs), observation_space, action_space, device, n_envs)
        self.handle_timeout_termination = handle_timeout_termination
        self.per_asset = per_asset
        self.relative = relative
        self.reward_scale = reward_scale
        n_assets, _ = indicators_shape(observation_space)
        n_rewards = n_assets if per_asset else 1
        self.widths = [1, n_assets + 1, n_assets + 1, self.action_dim, n_rewards, 1]  # of the `Columns`
        self.table = th.zeros(self.buffer_size, sum(self.widths), device=self.device)
        self.protected = 0  # the first rows, which are never overwritten
        self.digest = ""  # of the prices that the stored days belong to

    @property
    def simulator(self) -> PortfolioSimulator:
        if self._simulator is None:
            raise UserError("this buffer looks days up in an env's market; call its attach(env) first")
        return self._simulator

    def columns(self, rows: slice | th.Tensor) -> Columns:
        """Some of the stored transitions."""
        return Columns(*self.table[rows].split(self.widths, 1))

    def belongs_to(self, env: VecEnv | None) -> bool:
        """Whether the stored days are of this env's prices, and reach no further than its span does."""
        if lookup_simulator(env) is None:
            return False
        market_env = market_envs(env)[0]
        market = market_env.market
        # A run's checkpoint stores no digest, as the run keeps its own prices.
        has_same_prices = self.digest in ("", market.digest) or self.digest == market.prices.format_1_digest()
        days = self.columns(slice(self.size())).day.long().cpu().numpy()
        return has_same_prices and bool((market_env.simulator.schedule.next_day(days) <= market_env.days[-1]).all())

    def attach(self, env: VecEnv | None) -> None:
        """Look days up in this env's market. Stored days that do not belong to it are dropped."""
        simulator = lookup_simulator(env)
        if env is None or simulator is None:
            raise UserError(f"this buffer needs the unscaled observations of one portfolio's market; {USE_SB3_BUFFER}")
        self.wrappers = names_of(changing_wrappers(env))
        if self.relative and not can_look_up(env):  # the stored account must be the true one, and cannot be checked
            raise UserError(f"relative rewards cannot honour {self.wrappers}; {USE_SB3_BUFFER}")
        if self.size() and not self.belongs_to(env):
            warnings.warn("the replay buffer held days that are not this env's, and has been emptied", stacklevel=2)
            self.reset()
        self._simulator = simulator
        self._last_day = market_envs(env)[0].days[-1]
        self._schedule = Schedule(simulator.market.to(self.device), simulator.mandate.rebalance)
        self.digest = simulator.market.digest

    def reset(self) -> None:
        super().reset()
        self.protected = 0

    def protect(self) -> None:
        """Keep what is stored now, however long training goes on."""
        if self.full:
            raise UserError(f"buffer_size {self.buffer_size} leaves no room beside the expert's transitions")
        self.protected = self.pos

    def add(  # type: ignore[override]
        self,
        obs: dict[str, np.ndarray],
        next_obs: dict[str, np.ndarray],
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Infos,
    ) -> None:
        """Store one step of every env. Each info must hold the ``day`` and the ``credit`` that a market env gives."""
        day = np.array([info["day"] for info in infos])
        if self.wrappers:
            self._check_against_market(obs, day)
            self._check_against_market(next_obs, self.simulator.schedule.next_day(day))
        terminated = done
        if self.handle_timeout_termination:
            terminated = done & ~np.array([info.get("TimeLimit.truncated", False) for info in infos])
        credit = np.array([info["credit"] for info in infos])
        rewards = self.rewards_of(day, obs["account"][:, :-1], next_obs["account"][:, :-1], reward[:, None], credit)
        columns = [day[:, None], obs["account"], next_obs["account"], action, rewards, terminated[:, None]]
        self._append(th.as_tensor(np.concatenate(columns, axis=1, dtype=np.float32), device=self.device))

    def _check_against_market(self, observation: dict[str, np.ndarray], day: np.ndarray) -> None:
        for key, looked_up in self.simulator.market.observe(day, self.simulator.settings.covariance).items():
            # A covariance is computed on demand, and rounds differently in a batch.
            if not np.allclose(observation[key], looked_up, rtol=1e-4, atol=1e-6):
                raise UserError(f"{self.wrappers} changed the {key}, which this buffer looks up; {USE_SB3_BUFFER}")

    def _append(self, rows: th.Tensor) -> None:
        while len(rows):
            count = min(len(rows), self.buffer_size - self.pos)
            self.table[self.pos : self.pos + count] = rows[:count]
            rows = rows[count:]
            self.pos += count
            if self.pos == self.buffer_size:
                self.pos = self.protected
                self.full = True

    def rewards_of(
        self, day: np.ndarray, weights: np.ndarray, next_weights: np.ndarray, reward: np.ndarray, credit: np.ndarray
    ) -> np.ndarray:
        """
        The rewards to learn from, as batch x assets, or batch x 1 for the whole portfolio.

        :param weights: Each asset's share of wealth before the step, and ``next_weights`` after it
        :param reward: The env's, as batch x 1
        :param credit: Each asset's part of the step's return
        """
        step = self._step(day)
        rewards = self._split(step, reward, credit)
        if self.relative:
            rewards -= self._unearned(step, weights, next_weights)
        return self._as_stored(day, rewards)

    def _step(self, day: np.ndarray) -> Step:
        next_day = self.simulator.schedule.next_day(day)
        return Step(day, next_day, self.simulator.market.equal_weights(day), self.simulator.backdrop(day, next_day))

    def _split(self, step: Step, reward: np.ndarray, credit: np.ndarray) -> np.ndarray:
        """Each asset gets what its gain was worth at the margin. The rest, such as a wrapper's part, is shared."""
        slope = self.simulator.objective.slope(total(credit), step.backdrop)
        rewards = self.simulator.settings.reward_scale * slope * credit
        return rewards + step.equal_weights * (reward - total(rewards))

    def _unearned(self, step: Step, weights: np.ndarray, next_weights: np.ndarray) -> np.ndarray:
        """What a relative reward is less than the plain one."""
        # Until an order fills, the holdings are those of the decision before. If their gain stayed in this step's
        # reward, a signal that lasts one day would be gone from the state by the time that it paid.
        earned_before = self._gain_until_fill(step.day, weights)
        earned_later = self._gain_until_fill(step.next_day, next_weights)
        return self._passive_rewards(step, weights) + earned_before - earned_later

    def _gain_until_fill(self, day: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each asset's part of the gain over the benchmark, from a close to the fill of its orders."""
        simulator = self.simulator
        fill_day = day + simulator.broker.fill_delay
        is_in_span = fill_day <= self._last_day
        prices = simulator.broker.fill_prices[np.minimum(fill_day, self._last_day)]
        returns = (prices / simulator.market.close[day] - 1) * is_in_span[:, None]

        # As in `_passive_rewards`, the market's own move is shared equally.
        equal_weights = simulator.market.equal_weights(day)
        overweight = weights - simulator.benchmark_weights(day)
        own_overweight = overweight - equal_weights * total(overweight)
        gain = overweight * returns - own_overweight * total(equal_weights * returns)
        return simulator.settings.reward_scale * gain

    def _passive_rewards(self, step: Step, weights: np.ndarray) -> np.ndarray:
        """Each asset's part of the benchmark's reward."""
        simulator = self.simulator
        returns = simulator.market.close[step.next_day] / simulator.market.close[step.day] - 1
        benchmark = simulator.benchmark_weights(step.day)
        credit = benchmark * returns
        benchmark_return = total(credit) + (1 - total(benchmark)) * step.backdrop.cash
        reward = simulator.settings.reward_scale * simulator.objective.reward(benchmark_return, step.backdrop)

        # This term sums to zero. It spares an overweight asset the market's own move.
        overweight = weights - benchmark
        overweight -= step.equal_weights * total(overweight)
        return self._split(step, reward, credit + overweight * total(step.equal_weights * returns))

    def _as_stored(self, day: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """From rewards that sum to the portfolio's, to those that average to it or to that sum; scaled."""
        if not self.per_asset:
            return self.reward_scale * rewards.sum(1, keepdims=True)
        n_active = self.simulator.market.active[day].sum(1, keepdims=True)
        return self.reward_scale * (n_active * rewards)

    def set_rewards(self, per_asset: bool, relative: bool, reward_scale: float) -> None:
        """Take other reward settings, and work out the stored rewards again under them."""
        if per_asset != self.per_asset:
            stored = "asset" if self.per_asset else "portfolio"
            raise UserError(f"the replay buffer holds rewards by {stored}, so the model needs credit={stored!r}")
        stored_rows = self.columns(slice(self.size()))
        if relative != self.relative:
            day = stored_rows.day[:, 0].long().cpu().numpy()
            weights = stored_rows.account[:, :-1].cpu().numpy()
            next_weights = stored_rows.next_account[:, :-1].cpu().numpy()
            passive = self._as_stored(day, self._unearned(self._step(day), weights, next_weights))
            stored_rows.rewards.add_(th.as_tensor(-passive if relative else passive).to(self.table))
        if reward_scale != self.reward_scale:
            stored_rows.rewards.mul_(reward_scale / self.reward_scale)
        self.relative = relative
        self.reward_scale = reward_scale

    def draw(self, batch_size: int) -> tuple[Columns, th.Tensor, th.Tensor]:
        """Stored transitions drawn uniformly, with each one's day and next day."""
        drawn = self.columns(th.randint(self.size(), (batch_size,), device=self.device))
        day = drawn.day[:, 0].long()
        return drawn, day, self._schedule.next_day(day)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> DictReplayBufferSamples:  # type: ignore[override]
        """Transitions drawn uniformly, in SB3's form. With ``per_asset`` the rewards are batch x assets."""
        drawn, day, next_day = self.draw(batch_size)
        market = self.simulator.market.to(self.device)
        form = self.simulator.settings.covariance
        obs = market.observe(day, form) | {"account": drawn.account}
        next_obs = market.observe(next_day, form) | {"account": drawn.next_account}
        return DictReplayBufferSamples(obs, drawn.action, next_obs, drawn.terminated, drawn.rewards)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_simulator", "_schedule")}
