"""The training loop of algorithms that read the market's arrays and never step the env."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import update_learning_rate
from torch.nn.utils import clip_grad_norm_

from sb3_semioffline.common.portfolio_algorithm import EnvArgument, LearningRate, PortfolioAlgorithm, diverged
from sb3_semioffline.common.threads import torch_threads
from sb3_semioffline.settings import Positive, checked


class Update(NamedTuple):
    """
    :param loss: What to descend
    :param timesteps: The number of days that it covers
    :param figures: Anything else to log
    """

    loss: th.Tensor
    timesteps: int
    figures: dict[str, th.Tensor]


def _warn_of_idle(callback: BaseCallback, n_updates: int) -> None:
    """SB3's periodic callbacks count their calls, so a frequency that was meant in steps may never come round."""
    for inner in callback.callbacks if isinstance(callback, CallbackList) else []:
        _warn_of_idle(inner, n_updates)
    for name in ("eval_freq", "save_freq"):
        if getattr(callback, name, 0) > callback.n_calls + n_updates:
            warnings.warn(
                f"{type(callback).__name__} will never act: its {name} counts updates here, and there are {n_updates}",
                stacklevel=2,
            )


class MarketAlgorithm(PortfolioAlgorithm):
    """
    Descends the losses that a subclass's ``updates`` draws from the training days. Callbacks step once an update.

    Other arguments are those of SB3's ``BaseAlgorithm``.

    :param max_grad_norm: The gradient's norm is clipped to this
    """

    @checked
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: EnvArgument,
        learning_rate: LearningRate,
        max_grad_norm: Positive = 1.0,
        tensorboard_log: str | Path | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        super().__init__(
            policy,
            env,
            learning_rate,
            policy_kwargs,
            tensorboard_log=None if tensorboard_log is None else str(tensorboard_log),
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            supported_action_spaces=(spaces.Box,),
        )
        self.max_grad_norm = max_grad_norm
        self._logs: dict[str, th.Tensor] = {}
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs)
        self.policy = policy.to(self.device)  # type: ignore[assignment]

    @abstractmethod
    def updates(self) -> Iterator[Update]:
        """An endless series of losses. Each is computed after the one before it has been descended."""

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str = "run",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, and return the model. The arguments are SB3's, with ``log_interval`` counted in updates."""
        with torch_threads(self.n_threads):
            arguments = (total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
            self._learn(*self._setup_learn(*arguments), log_interval)
        return self

    def _learn(self, total_timesteps: int, callback: BaseCallback, log_interval: int | None) -> None:
        callback.on_training_start(locals(), globals())
        updates = self.updates()
        while self.num_timesteps < total_timesteps:
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            self._update_learning_rate(self.policy.optimizer)
            self.policy.set_training_mode(True)
            update = next(updates)
            if self.num_timesteps == self._num_timesteps_at_start:
                _warn_of_idle(callback, math.ceil((total_timesteps - self.num_timesteps) / update.timesteps))
            self._descend(update)

            callback.update_locals(locals())
            if not callback.on_step():
                break
            if log_interval and self._n_updates % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()

    def _descend(self, update: Update) -> None:
        self._n_updates += 1
        self.num_timesteps += update.timesteps
        self._logs = update.figures | {"loss": update.loss}
        self.policy.optimizer.zero_grad()
        update.loss.backward()
        if not clip_grad_norm_(self.policy.parameters(), self.max_grad_norm).isfinite():
            raise diverged(self.num_timesteps, "its gradient is no longer finite")
        self.policy.optimizer.step()

    def _set_learning_rates(self) -> None:
        update_learning_rate(self.policy.optimizer, self.lr_schedule(self._current_progress_remaining))

    def dump_logs(self) -> None:
        for name, value in self._logs.items():
            self.logger.record(f"train/{name}", value.item())
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_logs"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
