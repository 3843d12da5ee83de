"""Choosing, on validation, which weights to keep and how far to trust them."""

import time
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.common.market_buffer import simulator_of
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.evaluation.strategies import Agent, equal_weight
from sb3_semioffline.scmdp.policies import AssetPolicy
from sb3_semioffline.simulation.simulator import Strategy

WINDOW_DAYS = 125
EPISODE_SEED = 1_000_000  # far from the seeds that people train and play with


class KeepBest(BaseCallback):
    """
    Score the model on validation as it trains, and leave it with its best weights.

    On a portfolio env the span is cut into fixed windows of about half a year, each traded from cash. The
    score is a year's ``mean(r) - risk_aversion / 2 * var(r)`` of the daily return r over equal weights.
    An SC-MDP or hindsight actor is then pulled back towards equal weights unless the evidence is strong:
    with t the t-statistic of r, its action is scaled by ``1 - (evidence / t) ** 2``, and by 0 below that.

    On any other env the score is the mean reward of one fixed episode in each of its envs.

    :param env: The validation env
    :param n_evaluations: How often the model is scored over a call of ``learn``
    :param average: If above 0, an exponential average of the weights over about this share of the run is
        scored and kept in place of the weights themselves
    :param risk_aversion: The price of straying from equal weights, in the score
    :param evidence: The t-statistic up to which the agent stays at equal weights; None trusts it fully
    :param stop_at: End training once the score reaches this
    """

    def __init__(
        self,
        env: VecEnv,
        n_evaluations: int = 10,
        average: float = 0.2,
        risk_aversion: float = 30.0,
        evidence: float | None = 0.5,
        stop_at: float | None = None,
    ):
        super().__init__()
        check_range("n_evaluations", n_evaluations, 1)
        check_range("average", average, 0, 1)
        if not isinstance(env, VecEnv):
            raise UserError("KeepBest takes a VecEnv, such as make_vec_env(env_id, span='validation')")
        if env.has_attr("span") and env.get_attr("span", 0)[0] == "test":
            raise UserError("a checkpoint chosen on the test span leaves no test; use span='validation'")
        self.env, self.simulator = env, simulator_of(env)
        self.n_evaluations, self.average, self.stop_at = n_evaluations, average, stop_at
        self.risk_aversion, self.evidence = risk_aversion, evidence
        self.best: dict[str, Any] = {}  # the score, its step and the weights; t and trust on a portfolio
        self.averaged: dict[str, th.Tensor] = {}
        self.last: dict[str, th.Tensor] = {}  # the weights that training ended with

    def init_callback(self, model: BaseAlgorithm) -> None:
        if getattr(self, "model", model) is not model or not model.num_timesteps:  # a new run, and not a resumed one
            self.best, self.averaged = {}, {}
        super().init_callback(model)
        if self.env.has_attr("spans"):  # saved with the model, so that a backtest can label the days that it saw
            market, days = (self.env.get_attr(name, 0)[0] for name in ("market", "days"))
            vars(model)["last_seen"] = f"{market.dates[days[-1]]:%Y-%m-%d}"

    def _on_training_start(self) -> None:
        self._candidate = deepcopy(self.model.policy)
        if self.averaged:
            self._candidate.load_state_dict(self.averaged)
        self.averaged = self._candidate.state_dict()
        pairs = zip(self.averaged.values(), self.model.policy.state_dict().values(), strict=True)
        self._floats = [list(side) for side in zip(*(p for p in pairs if p[0].is_floating_point()), strict=True)]
        self._previous = self._scored = self.model.num_timesteps

    def _advance_average(self, steps: int) -> None:
        # Early on the average looks back less far, so that it forgets the untrained weights.
        memory = min(self.average * self.model._total_timesteps, self.num_timesteps / 3)
        th._foreach_lerp_(*self._floats, min(steps / max(memory, 1), 1.0))  # type: ignore[call-overload]

    def _on_step(self) -> bool:
        now, total = self.num_timesteps, self.model._total_timesteps
        self._advance_average(now - self._previous)
        self._previous = now
        if now * self.n_evaluations // total > self._scored * self.n_evaluations // total:
            self._evaluate()
        return self.stop_at is None or self.best.get("score", -np.inf) < self.stop_at

    def _on_training_end(self) -> None:
        if on_policy := isinstance(self.model, OnPolicyAlgorithm):  # its last update follows its last step
            self._advance_average(self.model.n_steps * self.model.n_envs)
        if on_policy or not self.best:
            self._evaluate()
        self.last = deepcopy(self.model.policy.state_dict())
        self.model.policy.load_state_dict(self.best["weights"])

    def _evaluate(self) -> None:
        self._scored = self.num_timesteps
        if self.simulator is None:
            self.env.seed(EPISODE_SEED)
            result = {"score": float(evaluate_policy(self._candidate, self.env, self.env.num_envs)[0])}  # type: ignore[arg-type]
        else:
            result = self._score_portfolio()
        if result["score"] >= self.best.get("score", -np.inf):
            kept = deepcopy(self._candidate)
            if isinstance(kept, AssetPolicy):
                kept.actor.trust.fill_(result.get("trust", 1.0))
            self.best = result | {"step": self.num_timesteps, "weights": kept.state_dict()}
        for name, value in result.items():
            self.logger.record(f"validation/{name}", value)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.record("time/episodes", self.model._episode_num, exclude="tensorboard")
        self.logger.record("time/time_elapsed", (time.time_ns() - self.model.start_time) / 1e9, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _score_portfolio(self) -> dict[str, float]:
        assert self.simulator is not None
        excess = self._returns(Agent(self.simulator, self._candidate)) - self._passive_returns
        year = self.simulator.market.days_a_year(self.env.get_attr("days", 0)[0])
        t = float(excess.mean() / (excess.std() + 1e-12) * len(excess) ** 0.5)
        result = {"excess": float(year * excess.mean()), "t": t}
        result["score"] = result["excess"] - float(0.5 * self.risk_aversion * year * excess.var())
        if (
            self.evidence is not None
            and isinstance(self._candidate, AssetPolicy)
            and self.simulator.action == "weights"
        ):
            result["trust"] = 1 - (self.evidence / t) ** 2 if t > self.evidence else 0.0
        return result

    @cached_property
    def _passive_returns(self) -> np.ndarray:
        assert self.simulator is not None
        return self._returns(equal_weight(self.simulator))

    def _returns(self, strategy: Strategy) -> np.ndarray:
        """A strategy's daily returns in all windows, which run as one batch."""
        assert self.simulator is not None
        days = self.env.get_attr("days", 0)[0]
        windows = max(round(len(days) / WINDOW_DAYS), 1)
        steps = (len(days) - 1) // windows
        state = self.simulator.start(days[-1] - steps * np.arange(windows, 0, -1))
        return np.concatenate([step.settlement.credit.sum(1) for step in self.simulator.run(strategy, state, steps)])
