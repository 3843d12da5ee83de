"""The DQN of "Deep Q-Network for Stochastic Process Environments", on top of SB3's."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch.nn import functional as F

from sb3_semioffline.dqn.policies import KaimingCnnPolicy, KaimingPolicy
from sb3_semioffline.dqn.replay import PrioritizedReplayBuffer
from sb3_semioffline.errors import check_choice, check_range


class KaimingDQN(DQN):
    """
    SB3's DQN with the paper's network and exponential epsilon, and optional prioritised replay.

    Each env draws for itself whether to explore. Other arguments are ``DQN``'s.

    :param policy: ``MlpPolicy``, or ``CnnPolicy`` for images; see ``KaimingPolicy`` for ``policy_kwargs``
    :param env: An env with ``Box`` observations and ``Discrete`` actions
    :param exploration_decay_steps: Epsilon is final + (initial - final) exp(-steps / this), counting the
        steps of all envs. ``None`` gives SB3's linear schedule, which ``exploration_fraction`` sets
    :param prioritized_replay: Replay transitions in proportion to their TD errors
    :param priority_alpha: How much the errors count; 0 is uniform replay
    :param priority_beta: How much of the resulting bias is undone at first; it rises to 1 over the run
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": KaimingPolicy,
        "CnnPolicy": KaimingCnnPolicy,
    }

    def __init__(
        self,
        policy: str | type[KaimingPolicy],
        env: GymEnv | str,
        *,
        exploration_decay_steps: float | None = 1000,
        prioritized_replay: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float = 0.4,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        if exploration_decay_steps is not None:
            check_range("exploration_decay_steps", exploration_decay_steps, 1)
        check_choice("prioritized_replay", prioritized_replay, (False, True))
        check_range("priority_alpha", priority_alpha, 0, 1)
        check_range("priority_beta", priority_beta, 0, 1)
        super().__init__(policy, env, _init_setup_model=False, **kwargs)
        self.exploration_decay_steps = exploration_decay_steps
        self.prioritized_replay = prioritized_replay
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.prioritized_replay and self.replay_buffer is None:
            self.replay_buffer = PrioritizedReplayBuffer(
                self.buffer_size,
                self.observation_space,
                self.action_space,
                device=self.device,
                n_envs=self.n_envs,
                n_steps=self.n_steps,
                gamma=self.gamma,
                alpha=self.priority_alpha,
            )
            # SB3 records its own choice of class, and on loading would warn that it overrides `n_steps`.
            self.replay_buffer_class = None
        super()._setup_model()

    def _on_step(self) -> None:
        super()._on_step()
        if self.exploration_decay_steps is not None:
            # A function of the step count, which is saved, so a reloaded model stays on the curve.
            left = math.exp(-self.num_timesteps / self.exploration_decay_steps)
            final = self.exploration_final_eps
            self.exploration_rate = final + (self.exploration_initial_eps - final) * left
            self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Epsilon-greedy actions. SB3 tosses one coin for the whole batch; here each env has its own."""
        actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        if not deterministic:
            explore = np.random.random(actions.shape) < self.exploration_rate
            random_actions = np.random.randint(self.action_space.n, size=actions.shape)  # type: ignore[attr-defined]
            actions = np.where(explore, random_actions, actions)
        return actions, state

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """SB3's update. With prioritised replay, each loss is weighted and each error is fed back."""
        buffer = self.replay_buffer
        if not isinstance(buffer, PrioritizedReplayBuffer):
            return super().train(gradient_steps, batch_size)

        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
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
            buffer.set_errors(indices, (values.detach() - targets).abs().flatten().cpu().numpy())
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
