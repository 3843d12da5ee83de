"""Choosing, on validation, which weights to keep and how far to trust them."""

import time
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_semioffline.common.env_access import changing_wrappers, market_envs, names_of
from sb3_semioffline.common.market_view import TIMING_WEIGHTS, prior_trust_of
from sb3_semioffline.common.seen import last_day_of, mark_seen
from sb3_semioffline.common.timing import judge_timing
from sb3_semioffline.common.trust import set_trust, timing_trust_of, trust_of
from sb3_semioffline.common.validation import PooledValidation, earned_trust, luck_of_the_best, t_statistic
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, NonNegative, Number, Share, checked

Weights = dict[str, th.Tensor]

EPISODE_SEED = 1_000_000  # far from the seeds that people train and play with
# Early in a run the average looks back over at most this share of it, so that it forgets the untrained weights.
EARLY_MEMORY = 1 / 3
# Trust will shrink the chosen checkpoint, so its risk is charged this share of what training charges.
LENIENCE = 0.75


class KeepBest(BaseCallback):
    """
    Score the model on validation as it trains, and leave it with its best weights.

    On a portfolio env the score is a year of r, the daily gain over the benchmark by the mandate's objective, less
    ``risk_aversion / 2`` times the variance of the return over the benchmark. If a wrapper of ``env`` changes the
    reward, r is in that reward, and the score is its mean alone. A policy that has a trust is then pulled back
    towards the benchmark: with t the t-statistic of r, less what the best checkpoint would reach by luck, its trust
    is ``1 - (evidence / t) ** 2``. A policy that holds the prior is measured against that, and pulled back to it.

    A policy that times the market is scored without its timing. That is judged once, as training left it, by its
    t-statistic over the training and validation days together.

    On any other env the score is the mean reward of one fixed episode in each of its envs.

    :param env: The validation env, with the wrappers that the model needs. The statistics of the model's
        ``VecNormalize`` are applied, and kept with the best weights. A list of portfolio envs is scored as one
    :param n_evaluations: How often the model is scored over a call of ``learn``
    :param average: If above 0, an exponential average of the weights over about this share of the run is
        scored and kept in place of the weights themselves
    :param risk_aversion: The price of straying from the benchmark, in the score; by default the objective's
    :param evidence: The t-statistic up to which the agent stays at the benchmark; None trusts it fully
    :param stop_at: End training once the score reaches this
    :param fall_back: For a model that has been trained before: measure against the weights that it starts with,
        and pull back to those
    :ivar best: The kept checkpoint's ``score`` and ``step``; on a portfolio also ``excess``, ``t``, ``luck`` and
        ``trust``, and ``timing_t``, ``timing_trust`` and ``timing_strength``
    :ivar last_weights: The weights that training ended with
    """

    @checked
    def __init__(
        self,
        env: object,
        n_evaluations: Count = 10,
        average: Share = 0.2,
        risk_aversion: NonNegative | None = None,
        evidence: NonNegative | None = 0.5,
        stop_at: Number | None = None,
        fall_back: bool = False,
    ):
        super().__init__()
        envs: list[Any] = list(env) if isinstance(env, Sequence) else [env]
        if not envs or not all(isinstance(one, VecEnv) for one in envs):
            raise UserError("KeepBest takes a VecEnv, such as make_vec_env(env_id, span='validation')")
        markets = [market for one in envs for market in market_envs(one)]
        if any(market.span == "test" for market in markets):
            raise UserError("a checkpoint chosen on the test span leaves no test; use span='validation'")
        is_portfolio = bool(markets) and all(isinstance(market, PortfolioEnv) for market in markets)
        if len(envs) > 1 and not is_portfolio:
            raise UserError("KeepBest takes several envs only if they are portfolios")
        self.envs: list[VecEnv] = envs
        self.env = self.envs[0]
        self.n_evaluations = n_evaluations
        self.average = average
        self.risk_aversion = risk_aversion
        self.evidence = evidence
        self.stop_at = stop_at
        self.fall_back = fall_back
        self._portfolio = PooledValidation(self.envs) if is_portfolio else None
        self._forget()

    def _forget(self) -> None:
        self.best: dict[str, float] = {}
        self.best_weights: Weights = {}
        self.averaged_weights: Weights = {}
        self.last_weights: Weights = {}
        self._first_weights: Weights = {}  # with `fall_back`
        self._trusted_weights: Weights = {}  # the best checkpoint's, before they are pulled back to the first
        self._trials: list[np.ndarray] = []  # each checkpoint's daily gains
        self._best_statistics: object = None  # of the model's VecNormalize

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs, as tensors and plain values."""
        return {
            "best": self.best | ({"weights": self._trusted_weights} if self.best else {}),
            "first": self._first_weights,
            "averaged": self.averaged_weights,
            "trials": [th.as_tensor(daily) for daily in self._trials],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = {name: value for name, value in state["best"].items() if name != "weights"}
        self._trusted_weights = state["best"].get("weights", {})
        self._first_weights = state.get("first", {})  # format 1 has none
        self.best_weights = self._pulled_back()
        self.averaged_weights = state["averaged"]
        self._trials = [daily.cpu().numpy() for daily in state.get("trials", [])]  # format 1 has none

    def init_callback(self, model: BaseAlgorithm) -> None:
        is_resumed = getattr(self, "model", model) is model and model.num_timesteps > 0
        if not is_resumed:
            self._forget()
        if self.fall_back and not self._first_weights:
            self._first_weights = deepcopy(model.policy.state_dict())
        super().init_callback(model)
        for env in self.envs:
            mark_seen(model, last_day_of(env))
        self._warn_of_missing_wrappers()

    def _warn_of_missing_wrappers(self) -> None:
        if self._portfolio is None:
            return
        present = {VecNormalize, *map(type, changing_wrappers(self.env))}
        missing = [wrapper for wrapper in changing_wrappers(self.training_env) if type(wrapper) not in present]
        if missing:
            warnings.warn(
                f"the training env has {names_of(missing)}, and KeepBest's env does not, so checkpoints are "
                "chosen and trusted by their plain return. Wrap both envs alike to choose by your own terms.",
                stacklevel=2,
            )

    def _on_training_start(self) -> None:
        self._candidate = self._policy_with(self.averaged_weights)
        self._kept = self._policy_with(self._trusted_weights)
        if self._sets_trust():
            self._portfolio = PooledValidation(self.envs, self._base())
        # These share memory with the two policies, so averaging in place changes the candidate.
        self.averaged_weights = self._candidate.state_dict()
        live_weights = self.model.policy.state_dict()
        averaged_names = [name for name, values in live_weights.items() if values.is_floating_point()]
        self._averaged = [self.averaged_weights[name] for name in averaged_names]
        self._live = [live_weights[name] for name in averaged_names]
        self._averaged_at = self._scored_at = self.model.num_timesteps
        if self.fall_back and not self.best and not self._sets_trust():
            self._evaluate()  # without a trust, the first weights are simply one more checkpoint

    def _base(self) -> BasePolicy | None:
        """What a trust of 0 leaves of the policy, without timing. None if that is the benchmark."""
        base = self._policy_with(self._first_weights)
        set_trust(base, (trust_of(base) or 0.0) if self.fall_back else 0.0, timing_trust=0.0)
        return base if self.fall_back or prior_trust_of(base) else None

    def _policy_with(self, weights: Weights) -> BasePolicy:
        """A copy of the model's policy, with these weights if there are any."""
        policy = deepcopy(self.model.policy)
        if weights:
            policy.load_state_dict(weights)
        return policy

    def _on_step(self) -> bool:
        self._advance_average(self.num_timesteps - self._averaged_at)
        self._averaged_at = self.num_timesteps
        if self._evaluations_due(self.num_timesteps) > self._evaluations_due(self._scored_at):
            self._evaluate()
        return self.stop_at is None or self.best.get("score", -np.inf) < self.stop_at

    def _evaluations_due(self, step: int) -> int:
        return step * self.n_evaluations // self.model._total_timesteps

    def _advance_average(self, steps: int) -> None:
        memory = min(self.average * self.model._total_timesteps, EARLY_MEMORY * self.num_timesteps)
        th._foreach_lerp_(self._averaged, self._live, min(steps / max(memory, 1), 1.0))

    def _on_training_end(self) -> None:
        if isinstance(self.model, OnPolicyAlgorithm):  # its last update follows its last step
            self._advance_average(self.model.n_steps * self.model.n_envs)
            self._evaluate()
        elif not self.best:
            self._evaluate()
        if self._sets_trust() and timing_trust_of(self._candidate) is not None:
            self._judge_timing()
        self.last_weights = deepcopy(self.model.policy.state_dict())
        self.model.policy.load_state_dict(self.best_weights)
        normaliser = self.model.get_vec_normalize_env()
        if normaliser is not None and self._best_statistics is not None:
            normaliser.obs_rms = self._best_statistics  # type: ignore[assignment]

    def _evaluate(self) -> None:
        self._scored_at = self.num_timesteps
        set_trust(self._candidate, 1.0, timing_trust=0.0 if self._sets_trust() else 1.0)
        statistics = self._share_statistics()
        figures = self._score_episodes() if self._portfolio is None else self._score_portfolio(self._portfolio)
        if figures["score"] >= self.best.get("score", -np.inf):
            self.best = figures | {"step": self.num_timesteps}
            self._kept.load_state_dict(self.averaged_weights)
            self._best_statistics = statistics
        if self._sets_trust():
            # Each further checkpoint makes it likelier that the best one was lucky.
            self.best["luck"] = luck_of_the_best(self._trials)
            self.best["trust"] = earned_trust(self.best["t"] - self.best["luck"], self.evidence or 0.0)
            figures["trust"] = self.best["trust"]
        self._apply_trust()
        self._log(figures)

    def _apply_trust(self) -> None:
        """From the kept checkpoint to ``best_weights``."""
        if self._sets_trust():
            set_trust(self._kept, 1.0 if self.fall_back else self.best["trust"], timing_trust=0.0)
        self._trusted_weights = self._kept.state_dict()
        self.best_weights = self._pulled_back()

    def _pulled_back(self) -> Weights:
        """With ``fall_back``, the weights move from the first ones only as far as the trust says. Timing stays."""
        if not self._first_weights or "trust" not in self.best:
            return self._trusted_weights
        weights = dict(self._first_weights)
        for name, first in self._first_weights.items():
            if first.is_floating_point() and name not in TIMING_WEIGHTS:
                weights[name] = first.lerp(self._trusted_weights[name], self.best["trust"])
        return weights

    def _with_last_timing(self) -> BasePolicy:
        return self._policy_with(self.best_weights | {name: self.averaged_weights[name] for name in TIMING_WEIGHTS})

    def _judge_timing(self) -> None:
        without = self._policy_with(self.best_weights)
        timed = self._with_last_timing()
        timing = judge_timing(timed, without, self.envs, self.model.get_vec_normalize_env())
        self.best |= {"timing_t": timing.t, "timing_trust": timing.trust, "timing_strength": timing.strength}
        if timing.trust:
            self.best_weights = timed.state_dict()

    def _sets_trust(self) -> bool:
        if self.evidence is None or self._portfolio is None:
            return False
        return self._portfolio.simulator.zero_is_benchmark and trust_of(self._candidate) is not None

    def _share_statistics(self) -> object:
        """Hand the statistics of the model's ``VecNormalize`` to the validation env's, and return a copy of them."""
        trained = self.model.get_vec_normalize_env()
        if trained is None or not trained.norm_obs:
            return None
        own = unwrap_vec_normalize(self.env)
        if own is not None:
            own.obs_rms = deepcopy(trained.obs_rms)
        return deepcopy(trained.obs_rms)

    def _score_portfolio(self, validation: PooledValidation) -> dict[str, float]:
        excess = validation.excess(self._candidate, self.model.get_vec_normalize_env())
        self._trials.append(excess.daily)
        gain = float(validation.days_a_year * excess.daily.mean())
        risk_aversion = self.risk_aversion
        if risk_aversion is None:
            risk_aversion = LENIENCE * validation.simulator.objective.risk_aversion
        risk_charge = 0.5 * risk_aversion * validation.days_a_year * excess.tracking_variance
        return {"excess": gain, "t": t_statistic(excess.daily), "score": gain - risk_charge}

    def _score_episodes(self) -> dict[str, float]:
        env = self.env
        trained = self.model.get_vec_normalize_env()
        if trained is not None and trained.norm_obs and unwrap_vec_normalize(env) is None:
            env = deepcopy(trained)  # a copy has the statistics and no env
            env.set_venv(self.env)
        normaliser = unwrap_vec_normalize(env)
        if normaliser is not None:
            normaliser.training = False
            normaliser.norm_reward = False
        env.seed(EPISODE_SEED)
        if not changing_wrappers(self.env):
            return {"score": float(np.mean(evaluate_policy(self._candidate, env, env.num_envs)[0]))}
        # SB3 would report a Monitor's rewards, which it may count before a wrapper has changed them.
        totals = np.zeros(env.num_envs)

        def add_reward(step: dict[str, Any], _: dict[str, Any]) -> None:
            totals[step["i"]] += step["reward"]

        evaluate_policy(self._candidate, env, env.num_envs, callback=add_reward, warn=False)
        return {"score": float(totals.mean())}

    def _log(self, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.logger.record(f"validation/{name}", value)
        elapsed = (time.time_ns() - self.model.start_time) / 1e9
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.record("time/episodes", self.model._episode_num, exclude="tensorboard")
        self.logger.record("time/time_elapsed", elapsed, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
