"""What a portfolio agent gains over doing nothing on the validation days, and how much of that is evidence."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_semioffline.common.agents import PlayedAgent, make_agent, no_actions
from sb3_semioffline.common.env_access import one_market_env
from sb3_semioffline.common.playback import Recording, record
from sb3_semioffline.market.arrays import TINY
from sb3_semioffline.simulation.passive import benchmark, passive_simulator, saved_costs
from sb3_semioffline.simulation.simulator import Simulator, State, Strategy

WINDOW_DAYS = 125
FLAT = 1e-12  # a deviation below this is rounding
LUCK_DRAWS = 2000


class Days(NamedTuple):
    """Each validation day's return after costs, and its costs, as shares of wealth; step by step, window by window."""

    returns: np.ndarray
    costs: np.ndarray


class Excess(NamedTuple):
    """
    :param daily: Each day's gain over the benchmark by the objective, without any costs that the agent saved
    :param tracking_variance: That of the return over the benchmark's. It is 0 if a wrapper changes the reward,
        and the gain is then in that reward
    """

    daily: np.ndarray
    tracking_variance: float = 0.0


class PortfolioValidation:
    """The validation span, cut into fixed windows of about half a year. Each is traded from cash."""

    def __init__(self, env: VecEnv):
        self.env = env
        market_env = one_market_env(env, "KeepBest")
        days = market_env.days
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
        agent = make_agent(policy, self.env, self.first_days[-1] + self.steps, normaliser)
        if isinstance(agent, PlayedAgent):
            return self._excess_through_wrappers(agent)
        return self._by_objective(self._follow(self.simulator, agent))

    def _by_objective(self, own: Days) -> Excess:
        yardstick = self._benchmark.returns + saved_costs(own.costs, self._benchmark.costs)
        days = np.ravel(self.first_days + np.arange(self.steps)[:, None])
        backdrop = self.simulator.backdrop(days, days + 1)
        reward = self.simulator.objective.reward
        gain = reward(own.returns[:, None], backdrop) - reward(yardstick[:, None], backdrop)
        return Excess(gain[:, 0], float((own.returns - yardstick).var()))

    def _excess_through_wrappers(self, agent: PlayedAgent) -> Excess:
        recordings = [agent.play(days) for days in self._windows()]
        own = self._follow(self.simulator, partial(self._recorded_targets, recordings))
        rewards = self._by_day([recording.rewards for recording in recordings])
        unchanged = self._by_day([recording.own_rewards for recording in recordings])
        if np.allclose(rewards, unchanged, rtol=1e-4, atol=1e-8):
            return self._by_objective(own)
        # Saved costs are in units of return. The slope of the wrapped reward on the env's own converts them.
        slope = np.cov(rewards, unchanged)[0, 1] / (unchanged.var(ddof=1) + FLAT) * self.simulator.settings.reward_scale
        return Excess(rewards - self._benchmark_rewards - slope * saved_costs(own.costs, self._benchmark.costs))

    def _windows(self) -> list[range]:
        return [range(first, first + self.steps + 1) for first in self.first_days]

    def _follow(self, simulator: Simulator, strategy: Strategy) -> Days:
        """All windows run as one batch."""
        state = simulator.start(self.first_days)
        returns = []
        costs = []
        for decision in simulator.run(strategy, state, self.steps):
            wealth = state.account.wealth[:, 0]
            returns.append((decision.after.account.wealth[:, 0] - wealth) / (wealth + TINY))
            costs.append(decision.settlement.cost.sum(1) / (wealth + TINY))
            state = decision.after
        return Days(np.concatenate(returns), np.concatenate(costs))

    @staticmethod
    def _recorded_targets(recordings: list[Recording], state: State) -> np.ndarray:
        rows = zip(recordings, state.day, state.steered.weights, strict=True)
        return np.stack([recording.targets.get(day, held) for recording, day, held in rows])

    def _by_day(self, rewards: list[dict[int, float]]) -> np.ndarray:
        """Each window's rewards, in the order of ``Days``."""
        by_window = [
            [own.get(day, 0.0) for day in days[:-1]] for own, days in zip(rewards, self._windows(), strict=True)
        ]
        return np.ravel(by_window, order="F")

    @cached_property
    def _benchmark(self) -> Days:
        return self._follow(self.passive, benchmark(self.passive))

    @cached_property
    def _benchmark_rewards(self) -> np.ndarray:
        nothing = (no_actions(self.env, self.env.num_envs), benchmark(self.passive))
        simulator = one_market_env(self.env, "KeepBest").simulator
        recordings = [Recording(simulator, days) for days in self._windows()]
        return self._by_day([record(self.env, lambda _: nothing, recording).rewards for recording in recordings])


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
