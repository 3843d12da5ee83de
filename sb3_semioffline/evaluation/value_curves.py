"""A critic's estimates beside the returns that actually follow: the paper's Figure 3."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor

from sb3_semioffline.common.inputs import asset_mean
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.common.networks import as_action
from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.errors import UserError

N_ROLLOUTS = 4
MAX_DAYS = 500
# Only this first share of a rollout is averaged, so that most of each day's return lies within the rollout.
AVERAGED_SHARE = 1 / 3


class Day(NamedTuple):
    """Means over the rollouts: the critics' estimate, the reward, and the entropy bonus of the action taken."""

    value: float
    reward: float
    bonus: float


@th.no_grad()
def sampled_days(model: BaseAlgorithm, days: range) -> list[Day]:
    """Follow the model's sampled actions from a few starts in ``days``, evenly spaced."""
    if not isinstance(model, PortfolioSAC) or not isinstance(model.replay_buffer, MarketReplayBuffer):
        raise UserError("value curves need scmdp_sac, offline_sac, bcq_sac or cql_sac on a portfolio env")
    policy = model.policy
    buffer = model.replay_buffer
    simulator = buffer.simulator
    n_days = min(MAX_DAYS, len(days) - 1)
    state = simulator.start(np.linspace(days.start, days[-1] - n_days, N_ROLLOUTS).astype(int))

    rollout = []
    while simulator.schedule.next_day(state.day).max() <= days[-1]:
        observation = obs_as_tensor(simulator.observe(state), model.device)
        assert isinstance(observation, dict)
        # Critics that learn from masked states value the policy that acts on them, so that is the one to follow.
        inputs = model.masked_inputs(observation)
        encoded = policy.encode(inputs)
        present = policy.present(inputs)
        action, log_prob = policy.actor.action_log_prob(encoded, present)
        value = asset_mean(policy.critic(encoded, action), present).amin(0)
        bonus = -model.alpha * asset_mean(log_prob, present)

        after, settlement = simulator.step(state, as_action(action).double().cpu().numpy())
        env_reward = simulator.reward(state, after)
        reward = buffer.rewards_of(
            state.day, state.steered.weights, after.steered.weights, env_reward, settlement.credit
        )
        rollout.append(Day(value.mean().item(), float(reward.mean()), bonus.mean().item()))
        state = after
    return rollout


def value_and_return(model: BaseAlgorithm, days: range) -> tuple[float, float]:
    """
    The mean Q-value along sampled rollouts in ``days``, and the mean discounted return that followed.

    Both are soft: the return includes the entropy bonus of every later action, as the critics' target does.
    A model that masks its states in updates is followed on masked states.
    """
    rollout = sampled_days(model, days)
    assert isinstance(model, PortfolioSAC)
    returns = np.zeros(len(rollout))
    next_soft_value = 0.0
    for t in reversed(range(len(rollout))):
        returns[t] = rollout[t].reward + model.gamma * next_soft_value
        next_soft_value = returns[t] + rollout[t].bonus
    n_averaged = max(int(AVERAGED_SHARE * len(rollout)), 1)
    values = [day.value for day in rollout[:n_averaged]]
    return float(np.mean(values)), float(returns[:n_averaged].mean())


class ValueCurves(BaseCallback):
    """
    Logs ``values/<span>_estimate`` and ``values/<span>_return``. Training goes as it would without it.

    :param spans: The days of each span, by name
    :param points: How often over a run they are logged
    :ivar rows: What has been logged, each with its ``step``
    """

    def __init__(self, spans: Mapping[str, range], points: int = 6):
        super().__init__()
        self.spans = spans
        self.points = points
        self.rows: list[dict[str, float]] = []

    def _on_step(self) -> bool:
        points_due = self.num_timesteps * self.points // self.model._total_timesteps
        if points_due > len(self.rows):
            self._log_point()
        return True

    def _log_point(self) -> None:
        figures = {}
        with th.random.fork_rng():  # the rollouts must not use up training's random numbers
            for name, days in self.spans.items():
                figures[f"{name}_estimate"], figures[f"{name}_return"] = value_and_return(self.model, days)
        for name, figure in figures.items():
            self.logger.record(f"values/{name}", figure)
        self.logger.dump(self.num_timesteps)
        self.rows.append({"step": self.num_timesteps} | figures)
