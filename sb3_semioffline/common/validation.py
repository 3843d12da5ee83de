"""What a portfolio agent gains over doing nothing on the validation days, and how much of that is evidence."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_semioffline.common.agents import PlayedAgent, make_agent, no_actions
from sb3_semioffline.common.env_access import one_market_env
from sb3_semioffline.common.playback import Recording, record
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.objectives import Backdrop
from sb3_semioffline.simulation.passive import benchmark, passive_simulator, saved_costs
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

WINDOW_DAYS = 125
FLAT = 1e-12  # a deviation below this is rounding
LUCK_DRAWS = 2000


class Days(NamedTuple):
    """
    Each day's return after costs, its costs and what was invested, as shares of wealth; step by step, window by window.
    """

    returns: np.ndarray
    costs: np.ndarray
    invested: np.ndarray


class Played(NamedTuple):
    """:param recordings: One a window if the env's wrappers had to be stepped, and otherwise none"""

    days: Days
    recordings: list[Recording]


class Excess(NamedTuple):
    """
    :param daily: Each day's gain over the base by the objective, without any costs that the agent saved
    :param tracking_variance: That of the return over the base's. It is 0 if a wrapper changes the reward,
        and the gain is then in that reward
    """

    daily: np.ndarray
    tracking_variance: float = 0.0


class PortfolioValidation:
    """
    An env's span, cut into fixed windows of about 125 bars. Each is traded from cash.

    :param base: What a policy is measured against; by default the benchmark
    :param with_training_days: Whether the span reaches back to the first training day
    """

    def __init__(self, env: VecEnv, base: BasePolicy | None = None, with_training_days: bool = False):
        self.env = env
        self.base = base
        self._played_base: Played | None = None
        market_env = one_market_env(env, "KeepBest")
        days = range(market_env.spans.train.start, market_env.days.stop) if with_training_days else market_env.days
        self.days_a_year = market_env.market.days_a_year(days)
        self.simulator = market_env.simulator
        self.passive = passive_simulator(self.simulator)
        if self.simulator.zero_is_benchmark:
            # Lots change no target, and the luck of rounding is no evidence.
            self.simulator = self.passive = self.simulator.with_mandate(lot=0)  # type: ignore[assignment]

        n_windows = max(round(len(days) / WINDOW_DAYS), 1)
        self.steps = (len(days) - 1) // n_windows
        self.first_days = days[-1] - self.steps * np.arange(n_windows, 0, -1)  # the last window ends with the span

    def excess(self, policy: BasePolicy, normaliser: VecNormalize | None) -> Excess:
        """:param normaliser: The one that the policy trains behind"""
        own, recordings = self._play(policy, normaliser)
        base = self._base(normaliser)
        rewards = self._by_day([recording.rewards for recording in recordings])
        unchanged = self._by_day([recording.own_rewards for recording in recordings])
        if np.allclose(rewards, unchanged, rtol=1e-4, atol=1e-8):
            return self._by_objective(own, base.days)

        # Saved costs are in units of return. The slope of the wrapped reward on the env's own converts them.
        slope = np.cov(rewards, unchanged)[0, 1] / (unchanged.var(ddof=1) + FLAT) * self.simulator.settings.reward_scale
        base_rewards = self._by_day([recording.rewards for recording in base.recordings or self._benchmark_recordings])
        return Excess(rewards - base_rewards - slope * saved_costs(own.costs, base.days.costs))

    def excess_at_equal_means(self, policy: BasePolicy) -> Excess:
        """The excess if all that is invested earned the same, before costs. Only risk and costs then differ."""
        cash = np.ravel(self._backdrop.cash)
        usual_return = self._backdrop.usual_sharpe * self.volatility

        def at_usual_mean(days: Days, sign: int) -> Days:
            expected = cash + usual_return * days.invested - days.costs
            surprise = days.returns - expected
            return days._replace(returns=expected + sign * (surprise - surprise.mean()))

        # Each day also counts with its surprise mirrored. That leaves its size, and takes out the luck of its sign.
        own = self._play(policy, None).days
        base = self._base(None).days
        real, mirrored = (self._by_objective(at_usual_mean(own, sign), at_usual_mean(base, sign)) for sign in (1, -1))
        return real._replace(daily=(real.daily + mirrored.daily) / 2)

    @cached_property
    def _backdrop(self) -> Backdrop:
        days = np.ravel(self.first_days + np.arange(self.steps)[:, None])
        return self.simulator.backdrop(days, days + 1)

    @property
    def volatility(self) -> float:
        """The benchmark's usual one, a bar."""
        return float(self._backdrop.volatility.mean())

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        """Those of an ``Excess``'s days."""
        return self.simulator.market.dates[np.ravel(self.first_days + np.arange(self.steps)[:, None])]

    def _by_objective(self, own: Days, base: Days) -> Excess:
        yardstick = base.returns + saved_costs(own.costs, base.costs)
        reward = self.simulator.objective.reward
        gain = reward(own.returns[:, None], self._backdrop) - reward(yardstick[:, None], self._backdrop)
        return Excess(gain[:, 0], float((own.returns - yardstick).var()))

    def _play(self, policy: BasePolicy, normaliser: VecNormalize | None) -> Played:
        agent = make_agent(policy, self.env, self.first_days[-1] + self.steps, normaliser)
        if not isinstance(agent, PlayedAgent):
            return Played(self._follow(self.simulator, agent), [])
        recordings = [agent.play(days) for days in self._windows()]
        return Played(self._follow(self.simulator, partial(self._recorded_targets, recordings)), recordings)

    def _base(self, normaliser: VecNormalize | None) -> Played:
        """It is played once, unless the statistics that its observations are scaled by can change."""
        if self._played_base is None and self.base is None:
            self._played_base = Played(self._follow(self.passive, benchmark(self.passive)), [])
        if self.base is not None and (self._played_base is None or normaliser is not None):
            self._played_base = self._play(self.base, normaliser)
        assert self._played_base is not None
        return self._played_base

    def _windows(self) -> list[range]:
        return [range(first, first + self.steps + 1) for first in self.first_days]

    def _follow(self, simulator: Simulator, strategy: Strategy) -> Days:
        """All windows run as one batch."""
        state = simulator.start(self.first_days)
        returns = []
        costs = []
        invested = []
        for decision in simulator.run(strategy, state, self.steps):
            wealth = state.account.wealth[:, 0]
            returns.append((decision.after.account.wealth[:, 0] - wealth) / (wealth + TINY))
            costs.append(decision.settlement.cost.sum(1) / (wealth + TINY))
            invested.append(state.account.weights.sum(1))
            state = decision.after
        return Days(np.concatenate(returns), np.concatenate(costs), np.concatenate(invested))

    @staticmethod
    def _recorded_targets(recordings: list[Recording], state: State) -> np.ndarray:
        rows = zip(recordings, state.day, state.steered.weights, strict=True)
        return np.stack([recording.targets.get(day, held) for recording, day, held in rows])

    def _by_day(self, rewards: list[dict[int, float]]) -> np.ndarray:
        """Each window's rewards, in the order of ``Days``; none if there are no recordings."""
        by_window = [
            [own.get(day, 0.0) for day in days[:-1]] for own, days in zip(rewards, self._windows(), strict=False)
        ]
        return np.ravel(by_window, order="F")

    @cached_property
    def _benchmark_recordings(self) -> list[Recording]:
        nothing = (no_actions(self.env, self.env.num_envs), benchmark(self.passive))
        simulator = one_market_env(self.env, "KeepBest").simulator
        recordings = [Recording(simulator, days) for days in self._windows()]
        return [record(self.env, lambda _: nothing, recording) for recording in recordings]


class PooledValidation:
    """One market or several as one series of days. The arguments are ``PortfolioValidation``'s."""

    def __init__(self, envs: Sequence[VecEnv], base: BasePolicy | None = None, with_training_days: bool = False):
        self.markets = [PortfolioValidation(env, base, with_training_days) for env in envs]
        self.simulator = self.markets[0].simulator
        self.days_a_year = self.markets[0].days_a_year

    def excess(self, policy: BasePolicy, normaliser: VecNormalize | None) -> Excess:
        return self._pooled([market.excess(policy, normaliser) for market in self.markets])

    def excess_at_equal_means(self, policy: BasePolicy) -> Excess:
        return self._pooled([market.excess_at_equal_means(policy) for market in self.markets])

    def _pooled(self, excesses: list[Excess]) -> Excess:
        """Each date counts once, as markets move together. All are scaled to the first one's volatility."""
        if len(excesses) == 1:
            return excesses[0]
        gains = []
        variances = []
        for market, excess in zip(self.markets, excesses, strict=True):
            scale = self.markets[0].volatility / market.volatility
            gains.append(pd.Series(scale * excess.daily, market.dates))
            variances.append(scale**2 * excess.tracking_variance)
        return Excess(pd.concat(gains).groupby(level=0).mean().to_numpy(), float(np.mean(variances)))


def t_statistic(daily: np.ndarray) -> float:
    return float(daily.mean() / (daily.std() + FLAT) * len(daily) ** 0.5)


def luck_of_the_best(trials: list[np.ndarray]) -> float:
    """
    The t-statistic that the best of these checkpoints is expected to reach with no skill at all.

    It is 1.5 for ten that are unrelated, and 0 for ten that are the same. A run's checkpoints lie in between,
    so it is simulated from the correlations of their daily gains.
    """
    varying = [daily for daily in trials if daily.std() > FLAT]
    if len(varying) < 2:
        return 0.0
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(np.zeros(len(varying)), np.corrcoef(varying), LUCK_DRAWS, method="eigh")
    # By symmetry the expected maximum is half the expected range, which has far less sampling noise.
    return float(np.ptp(draws, axis=1).mean() / 2)


def earned_trust(t: float, evidence: float) -> float:
    """James and Stein's shrinkage: 0 up to a t-statistic of ``evidence``, and nearly 1 far above it."""
    return 1 - (evidence / t) ** 2 if t > evidence else 0.0
