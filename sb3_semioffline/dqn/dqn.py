"""The DQN of "Deep Q-Network for Stochastic Process Environments", on top of SB3's."""

import math
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import Env, spaces
from pydantic import Field, SkipValidation
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy
from torch.nn import functional as F

from sb3_semioffline.common.threads import torch_threads
from sb3_semioffline.dqn.policies import KaimingCnnPolicy, KaimingPolicy
from sb3_semioffline.dqn.replay import PrioritizedReplayBuffer
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Number, Positive, Share, checked


class KaimingDQN(DQN):
    """
    SB3's DQN with the paper's network and exponential epsilon, and optional prioritised replay.

    Each env draws for itself whether to explore. Other arguments are ``DQN``'s.

    :param policy: ``MlpPolicy``, or ``CnnPolicy`` for images; see ``KaimingPolicy`` for ``policy_kwargs``
    :param env: An env with ``Box`` observations and ``Discrete`` actions
    :param exploration_decay_steps: Epsilon is final + (initial - final) exp(-steps / this), counting the
        steps of all envs. ``None`` gives SB3's linear schedule, which ``exploration_fraction`` sets
    :param exploration_weights: A weight for each action, to which epsilon's random choice is proportional. By
        default all are equally likely
    :param random_warm_up: Act uniformly at random until ``learning_starts``, as SB3 does. Otherwise be
        epsilon-greedy from the first step, as the paper is
    :param prioritized_replay: Replay transitions in proportion to their TD errors. A ``replay_buffer_class``
        must then be ``PrioritizedReplayBuffer`` or a subclass
    :param priority_alpha: How much the errors count; 0 is uniform replay
    :param priority_beta: How much of the resulting bias is undone at first; it rises to 1 over the run
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": KaimingPolicy,
        "CnnPolicy": KaimingCnnPolicy,
    }
    action_space: spaces.Discrete

    n_threads: int | None = 1  # torch's, during `learn`; None leaves its own setting

    @checked
    def __init__(
        self,
        policy: SkipValidation[str | type[DQNPolicy]],
        env: SkipValidation[Env | VecEnv | str],
        *,
        exploration_decay_steps: Annotated[Number, Field(ge=1)] | None = 1000,
        exploration_weights: list[Positive] | None = None,
        random_warm_up: bool = True,
        prioritized_replay: bool = False,
        priority_alpha: Share = 0.6,
        priority_beta: Share = 0.4,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(policy, env, _init_setup_model=False, **kwargs)
        self.exploration_decay_steps = exploration_decay_steps
        self.exploration_weights = exploration_weights
        self.random_warm_up = random_warm_up
        self.prioritized_replay = prioritized_replay
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        if self.replay_buffer_class is not None:
            if issubclass(self.replay_buffer_class, PrioritizedReplayBuffer):
                self.prioritized_replay = True
            elif prioritized_replay:
                raise _keeps_no_priorities(self.replay_buffer_class)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.exploration_weights is not None and len(self.exploration_weights) != self.action_space.n:
            raise UserError(f"exploration_weights needs a weight for each of the {self.action_space.n} actions")
        if not self.prioritized_replay:
            super()._setup_model()
            return
        self.replay_buffer = self._make_prioritized_buffer()
        # SB3 keeps a buffer that is already made. But if it saw a class, it would warn that `n_steps` is ignored.
        buffer_class = self.replay_buffer_class
        self.replay_buffer_class = None
        super()._setup_model()
        self.replay_buffer_class = buffer_class

    def _make_prioritized_buffer(self) -> PrioritizedReplayBuffer:
        buffer_class = self.replay_buffer_class
        # A loaded model may name one of the two classes that SB3 records when the user chooses none.
        if buffer_class is None or buffer_class in (ReplayBuffer, NStepReplayBuffer):
            buffer_class = PrioritizedReplayBuffer
        if not issubclass(buffer_class, PrioritizedReplayBuffer):
            raise _keeps_no_priorities(buffer_class)
        own_settings = {"n_steps": self.n_steps, "gamma": self.gamma, "alpha": self.priority_alpha}
        return buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **self.replay_buffer_kwargs | own_settings,
        )

    def load_replay_buffer(self, path: str | Path | BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """
        Load a pickled replay buffer, as SB3 does.

        With prioritised replay, transitions saved without priorities, or with those of another
        ``priority_alpha``, all start at one priority.
        """
        super().load_replay_buffer(path, truncate_last_traj)
        loaded = self.replay_buffer
        assert loaded is not None
        has_own_priorities = isinstance(loaded, PrioritizedReplayBuffer) and loaded.alpha == self.priority_alpha
        if self.prioritized_replay and not has_own_priorities:
            buffer = self._make_prioritized_buffer()
            buffer.take_transitions(loaded)
            self.replay_buffer = buffer

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.random_warm_up:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        if self.num_timesteps == 0:
            # SB3 first sets epsilon after a step, and leaves it at 0 until then.
            self.exploration_rate = self.exploration_initial_eps
        return super()._sample_action(learning_starts=0, action_noise=action_noise, n_envs=n_envs)

    def _on_step(self) -> None:
        super()._on_step()
        if self.exploration_decay_steps is not None:
            # A function of the step count, which is saved, so a reloaded model stays on the curve.
            decay = math.exp(-self.num_timesteps / self.exploration_decay_steps)
            final = self.exploration_final_eps
            self.exploration_rate = final + (self.exploration_initial_eps - final) * decay
            self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        Epsilon-greedy actions. SB3 tosses one coin for the whole batch; here each env has its own.

        :param observation: One observation, or a batch
        :param state: Passed through; only recurrent policies use it, and ``episode_start``
        :param deterministic: Never explore
        :return: An action for each observation, and ``state``
        """
        actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        if not deterministic:
            explore = np.random.random(actions.shape) < self.exploration_rate
            weights = self.exploration_weights
            chances = None if weights is None else np.divide(weights, sum(weights))
            random_actions = np.random.choice(self.action_space.n, size=actions.shape, p=chances)
            actions = np.where(explore, random_actions, actions)
        return actions, state

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        """As SB3's, on ``n_threads`` threads."""
        with torch_threads(self.n_threads):
            return super().learn(*args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Update the Q-network ``gradient_steps`` times, each on ``batch_size`` replayed transitions."""
        if self.prioritized_replay:
            self._train_by_priority(gradient_steps, batch_size)
        else:
            super().train(gradient_steps, batch_size)
        # SB3 leaves training mode on, in which `policy(obs)` would act with dropout.
        self.policy.set_training_mode(False)

    def _train_by_priority(self, gradient_steps: int, batch_size: int) -> None:
        """SB3's update, except that each loss is weighted and each TD error goes back to the buffer."""
        buffer = self.replay_buffer
        assert isinstance(buffer, PrioritizedReplayBuffer)
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        # From `priority_beta` at the start of the run to 1 at its end.
        beta = 1 - (1 - self.priority_beta) * self._current_progress_remaining

        losses = []
        for _ in range(gradient_steps):
            indices, weights = buffer.draw(batch_size, beta)
            batch = buffer.transitions(indices, self._vec_normalize_env)
            assert batch.discounts is not None
            with th.no_grad():
                next_values = self.q_net_target(batch.next_observations).amax(dim=1, keepdim=True)
                targets = batch.rewards + (1 - batch.dones) * batch.discounts * next_values
            values = self.q_net(batch.observations).gather(1, batch.actions.long())

            errors = (values.detach() - targets).abs()
            buffer.set_errors(indices, errors.flatten().cpu().numpy())

            huber = F.smooth_l1_loss(values, targets, reduction="none").flatten()
            loss = (buffer.to_torch(weights) * huber).mean()
            losses.append(loss.item())

            self.policy.optimizer.zero_grad()
            loss.backward()
            th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))


def _keeps_no_priorities(buffer_class: type[ReplayBuffer]) -> UserError:
    return UserError(
        f"prioritized_replay cannot use the replay_buffer_class {buffer_class.__name__}, which keeps no "
        "priorities; subclass sb3_semioffline.dqn.PrioritizedReplayBuffer, or leave one of the two out"
    )
