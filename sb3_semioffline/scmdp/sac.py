"""SAC on the learned states: Algorithm 1 of the paper."""

from typing import Any, ClassVar, NamedTuple

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import polyak_update
from torch.nn.utils import clip_grad_norm_

from sb3_semioffline.common.env_access import lookup_simulator, training_market
from sb3_semioffline.common.expert import record
from sb3_semioffline.common.inputs import Inputs, Observation, asset_mean, make_inputs, sub_universe
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.common.state_learners import elbo_loss
from sb3_semioffline.errors import UserError, check_choice, check_range
from sb3_semioffline.scmdp.policies import AssetActor, AssetCritic, SCMDPPolicy, per_asset


class Batch(NamedTuple):
    """Transitions as batch x assets x features. A reward for the whole portfolio has one row."""

    obs: Observation
    inputs: Inputs
    next_inputs: Inputs
    tomorrow: th.Tensor
    action: th.Tensor
    reward: th.Tensor
    discount: th.Tensor

    def pool(self, values: th.Tensor) -> th.Tensor:
        """Per-asset values at the level of the rewards: as they are, or their mean for the portfolio."""
        return values if self.reward.shape[1] > 1 else asset_mean(values, self.inputs.present)

    def mean(self, values: th.Tensor) -> th.Tensor:
        """The mean over everything, without the assets that are absent."""
        return asset_mean(values, self.inputs.present).mean()


class SCMDPSAC(SAC):
    """
    SAC with the two state learners of the stationarity-constrained MDP.

    Other arguments are SAC's. ``policy_kwargs`` takes the settings of ``AssetPolicy`` and ``StateLearners``.
    On an env that is not one of this package's, SB3's own buffer and one TD error a sample are used.

    :param ns_learning_rate: The learning rate of the non-stationary learner
    :param stnr_learning_rate: The learning rate of the stationary learner
    :param beta: The weight of each learner's KL term
    :param mask_ratio: The share of assets whose indicators are zeroed in updates; the paper's is 0.5
    :param expert: Whether the expert's trades fill the replay buffer first, and stay in it
    :param credit: ``asset`` gives each asset its own TD error; ``portfolio`` is the paper's single one
    :param relative: Whether rewards are taken relative to equal weights
    :param reward_scale: Multiplies a portfolio env's rewards; 100 makes them percentages
    :param assets_per_update: With credit by asset, an update learns from this many, drawn at random
    :param policy_delay: The actor learns in every so many updates
    :param learner_delay: The state learners' own losses are added in every so many updates
    :param max_grad_norm: The gradient's norm is clipped to this
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": SCMDPPolicy}
    policy: SCMDPPolicy  # type: ignore[assignment]
    actor: AssetActor  # type: ignore[assignment]
    critic: AssetCritic  # type: ignore[assignment]
    critic_target: AssetCritic  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[SCMDPPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 20_000,
        batch_size: int = 32,
        tau: float = 0.05,
        gamma: float = 0.9,
        ent_coef: str | float = 0.05,
        ns_learning_rate: float = 1e-3,
        stnr_learning_rate: float = 1e-3,
        beta: float = 0.01,
        mask_ratio: float = 0.0,
        expert: bool = False,
        credit: str = "asset",
        relative: bool = True,
        reward_scale: float = 100.0,
        assets_per_update: int = 16,
        policy_delay: int = 2,
        learner_delay: int = 4,
        max_grad_norm: float = 10.0,
        **kwargs: Any,
    ):
        check_choice("credit", credit, ("asset", "portfolio"))
        check_range("mask_ratio", mask_ratio, 0, 1)
        check_range("assets_per_update", assets_per_update, 2)
        check_range("policy_delay", policy_delay, 1)
        check_range("learner_delay", learner_delay, 1)
        if kwargs.get("use_sde") or kwargs.get("n_steps", 1) != 1:
            raise UserError("SC-MDP supports neither use_sde nor n_steps")
        self.ns_learning_rate, self.stnr_learning_rate = ns_learning_rate, stnr_learning_rate
        self.beta, self.mask_ratio, self.expert = beta, mask_ratio, expert
        self.credit, self.relative, self.reward_scale = credit, relative, reward_scale
        self.assets_per_update, self.max_grad_norm = assets_per_update, max_grad_norm
        self.policy_delay, self.learner_delay = policy_delay, learner_delay
        self._losses: dict[str, th.Tensor] = {}
        kwargs |= {"buffer_size": buffer_size, "batch_size": batch_size, "tau": tau, "gamma": gamma}
        super().__init__(policy, env, learning_rate, ent_coef=ent_coef, **kwargs)  # type: ignore[arg-type]

    def _setup_model(self) -> None:
        self.policy_kwargs.pop("use_sde", None)
        if self.replay_buffer_class is None and lookup_simulator(self.env):
            self.replay_buffer_class = MarketReplayBuffer
        if self.replay_buffer_class is MarketReplayBuffer:
            rewards = {"relative": self.relative, "reward_scale": self.reward_scale}
            self.replay_buffer_kwargs = rewards | {"per_asset": self.credit == "asset"}
        if self.target_entropy == "auto":  # entropies are those of one asset's row of the action
            n_shared = self.action_space.shape[0] - self.observation_space["indicators"].shape[0]  # type: ignore[index]
            self.target_entropy = -1.0 - n_shared
        super()._setup_model()
        learners = self.policy.features_extractor
        rates = ((learners.ns, self.ns_learning_rate), (learners.stnr, self.stnr_learning_rate))
        groups = [{"params": list(learner.parameters()) if learner else [], "lr": lr} for learner, lr in rates]
        self.learner_optimizer = self.policy.make_optimizer(groups, self.ns_learning_rate)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        buffer = self.replay_buffer
        if isinstance(buffer, MarketReplayBuffer):
            buffer.attach(self.env)
        if buffer is not None and buffer.size() == 0:
            self.prefill()
        return super()._setup_learn(*args, **kwargs)

    def prefill(self) -> None:
        if self.expert and self.replay_buffer is not None:
            record(self.replay_buffer, *training_market(self.env))
            if isinstance(self.replay_buffer, MarketReplayBuffer):
                self.replay_buffer.protect()

    def train(self, gradient_steps: int, batch_size: int = 32) -> None:
        self.policy.set_training_mode(True)
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([optimizer for optimizer in optimizers if optimizer is not None])
        learners = self.policy.features_extractor
        for _ in range(gradient_steps):
            batch = self.sample(batch_size)
            state = learners.encode(batch.inputs)

            # The critic's loss reaches the state learners, beside their own.
            losses = {}
            if self._n_updates % self.learner_delay == 0:
                losses = learners.losses(state, batch.inputs, batch.obs, batch.tomorrow)
            critic_loss = self.critic_loss(batch, state)
            self.descend(critic_loss + elbo_loss(losses, self.beta), self.critic.optimizer, self.learner_optimizer)
            self._losses |= losses | {"critic_loss": critic_loss}

            # The actor's loss does not.
            if self._n_updates % self.policy_delay == 0:
                actor_loss, log_prob = self.actor_loss(batch, state.detach())
                self.descend(actor_loss, self.actor.optimizer)
                if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
                    surplus = batch.mean(log_prob.detach()) + self.target_entropy  # type: ignore[operator]
                    self.descend(-self.log_ent_coef.sum() * surplus, self.ent_coef_optimizer)
                self._losses |= {"actor_loss": actor_loss, "ent_coef": self.alpha}

            if self._n_updates % self.target_update_interval == 0:
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
            self._n_updates += 1

    @property
    def alpha(self) -> th.Tensor:
        return self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()

    def sample(self, batch_size: int) -> Batch:
        data: Any = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)  # type: ignore[union-attr]
        # Today and tomorrow are prepared as one batch, as small tensors cost by the call.
        both = {key: th.cat([rows, data.next_observations[key]]).float() for key, rows in data.observations.items()}
        n = both["indicators"].shape[1]
        action, reward = per_asset(data.actions, n), data.rewards[..., None]
        if reward.shape[1] > self.assets_per_update:
            assets = th.randperm(n, device=self.device)[: self.assets_per_update]
            both, action, reward = sub_universe(both, assets), action[:, assets], reward[:, assets]
        shown = None
        if self.mask_ratio:
            ranks = th.rand(batch_size, action.shape[1], 1, device=self.device).argsort(1)
            shown = th.cat([ranks >= int(self.mask_ratio * action.shape[1]), th.ones_like(ranks)])
        inputs, next_inputs = map(Inputs._make, zip(*(x.chunk(2) for x in make_inputs(both, shown)), strict=True))
        obs = {key: rows[:batch_size] for key, rows in both.items()}
        discount = self.gamma * (1 - data.dones[..., None])
        return Batch(obs, inputs, next_inputs, both["indicators"][batch_size:], action, reward, discount)

    def next_value(self, batch: Batch, next_state: th.Tensor) -> th.Tensor:
        action, log_prob = self.actor.action_log_prob(next_state, batch.next_inputs.present)
        return batch.pool(self.critic_target(next_state, action) - self.alpha * log_prob).amin(0)

    def critic_loss(self, batch: Batch, state: th.Tensor) -> th.Tensor:
        """Equation 5."""
        with th.no_grad():
            next_state = self.policy.features_extractor.encode(batch.next_inputs)
            y = batch.reward + batch.discount * self.next_value(batch, next_state)
        return batch.mean((batch.pool(self.critic(state, batch.action)) - y).square())

    def actor_loss(self, batch: Batch, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Equation 6, and the log-probabilities of the actions that it drew."""
        action, log_prob = self.actor.action_log_prob(state, batch.inputs.present)
        return batch.mean(batch.pool(self.alpha * log_prob - self.critic(state, action)).amax(0)), log_prob

    def descend(self, loss: th.Tensor, *optimizers: th.optim.Optimizer) -> None:
        """One clipped gradient step, on the parameters of these optimizers alone."""
        parameters = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
        gradients = th.autograd.grad(loss, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
        for optimizer in optimizers:
            optimizer.step()

    def dump_logs(self) -> None:
        # Losses stay on the device until they are logged, so that an update never waits for it.
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, loss in self._losses.items():
            self.logger.record(f"train/{name}", loss.item())
        super().dump_logs()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_losses"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "learner_optimizer"], tensors
