"""A critic's estimates beside the returns that actually follow: the paper's Figure 3."""

from collections.abc import Mapping

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_semioffline.common.inputs import asset_mean, make_inputs
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.envs.market_env import step_infos
from sb3_semioffline.errors import UserError
from sb3_semioffline.scmdp.policies import flat
from sb3_semioffline.scmdp.sac import SCMDPSAC

ROLLOUTS, MAX_DAYS = 4, 500


@th.no_grad()
def value_and_return(model: SCMDPSAC, days: range) -> tuple[float, float]:
    """
    The mean Q-value along sampled rollouts, and the mean discounted return that followed.

    Both are soft: the return includes the entropy bonus, as the critic's target does. Only the first third
    of each rollout is averaged, so that most of each return lies within it.
    """
    buffer = model.replay_buffer
    if not isinstance(buffer, MarketReplayBuffer):
        raise UserError("value curves need scmdp_sac, offline_sac, bcq_sac or cql_sac on a portfolio env")
    simulator, steps = buffer.simulator, min(MAX_DAYS, len(days) - 1)
    state = simulator.start(np.linspace(days.start, days.stop - 1 - steps, ROLLOUTS).astype(int))
    values, rewards, bonuses = [], [], []
    for _ in range(steps):
        obs = simulator.observe(state)
        inputs = make_inputs({key: th.as_tensor(rows, device=model.device) for key, rows in obs.items()})
        encoded = model.policy.features_extractor.encode(inputs)
        action, log_prob = model.actor.action_log_prob(encoded, inputs.present)
        values.append(asset_mean(model.critic(encoded, action), inputs.present).amin(0).mean().item())
        bonuses.append(-(model.alpha * asset_mean(log_prob, inputs.present)).mean().item())
        after, settlement = simulator.step(state, flat(action).double().cpu().numpy())
        reward, infos = (
            simulator.reward(state.account, after.account),
            step_infos(state.day, settlement.credit),
        )
        rewards.append(buffer.rewards_of(state.day, state.account.weights, reward, infos).mean())
        state = after
    returns, following = np.zeros(steps), 0.0
    for t in reversed(range(steps)):
        returns[t] = rewards[t] + model.gamma * following
        following = returns[t] + bonuses[t]
    early = slice(max(steps // 3, 1))
    return float(np.mean(values[early])), float(returns[early].mean())


class ValueCurves(BaseCallback):
    """Logs ``values/<span>_estimate`` and ``values/<span>_return``. Training goes as it would without it."""

    def __init__(self, spans: Mapping[str, range], points: int = 6):
        super().__init__()
        self.spans, self.points, self.logged = spans, points, 0

    def _on_step(self) -> bool:
        if self.num_timesteps * self.points >= (self.logged + 1) * self.model._total_timesteps:
            self.logged += 1
            with th.random.fork_rng():
                for name, days in self.spans.items():
                    estimate, realised = value_and_return(self.model, days)  # type: ignore[arg-type]
                    self.logger.record(f"values/{name}_estimate", estimate)
                    self.logger.record(f"values/{name}_return", realised)
            self.logger.dump(self.num_timesteps)
        return True
