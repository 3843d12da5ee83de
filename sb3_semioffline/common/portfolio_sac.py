"""SAC's updates on a portfolio, with one pass through the features extractor for the critics and the actor."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch as th
from pydantic import Field
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import configure_logger, update_learning_rate

from sb3_semioffline.common.asset_policy import AssetSACPolicy
from sb3_semioffline.common.env_access import market_envs
from sb3_semioffline.common.input_table import InputTable
from sb3_semioffline.common.inputs import Inputs, Observation, asset_mean, draw_shown, sub_universe
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.common.networks import RowActor, RowCritic, as_rows
from sb3_semioffline.common.portfolio_algorithm import EnvArgument, LearningRate, diverged
from sb3_semioffline.common.replay_sac import ReplaySAC
from sb3_semioffline.envs.market_env import MarketVecEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, NonNegative, Positive, Share, Whole, checked

# Values are checked once in this many updates, since reading a number waits for the device.
CHECK_INTERVAL = 100
# A run has diverged once its values are this many times what its rewards allow.
DIVERGENCE_MARGIN = 2
# An untrained critic's values are of this order, however small the rewards are.
UNTRAINED_VALUE = 10.0
NORM_EPSILON = 1e-6
UNIFORM_ENTROPY = math.log(2)  # the most that one entry in [-1, 1] can have


class Batch(NamedTuple):
    """
    Transitions as batch x rows x features. A row is an asset, or the whole portfolio for SB3's own networks.

    :param present: Which rows count today, and ``next_present`` tomorrow
    :param reward: It has a single row if it is the whole portfolio's
    :param discount: Gamma, or 0 where the episode terminated
    """

    inputs: Inputs
    next_inputs: Inputs
    present: th.Tensor
    next_present: th.Tensor
    action: th.Tensor
    reward: th.Tensor
    discount: th.Tensor

    def pool(self, values: th.Tensor) -> th.Tensor:
        """The rows' values at the level of the rewards: as they are, or their mean for the portfolio."""
        return values if self.reward.shape[1] > 1 else asset_mean(values, self.present)

    def mean(self, values: th.Tensor) -> th.Tensor:
        """The mean over everything, without the assets that are absent."""
        return asset_mean(values, self.present).mean()


def clip_norm(gradients: list[th.Tensor], largest: float) -> None:
    """Torch's ``clip_grad_norm_``, without the checks that take three quarters of its time on networks this small."""
    norm = th.stack(th._foreach_norm(gradients)).norm()
    th._foreach_mul_(gradients, (largest / (norm + NORM_EPSILON)).clamp(max=1))


class PortfolioSAC(ReplaySAC):
    """
    SAC on a portfolio. The critics' loss trains the features extractor, and the actor's loss does not.

    It raises ``UserError`` once its values leave the range that its rewards allow. Other arguments are
    ``ReplaySAC``'s and SAC's. Entropies are those of one row of the action.

    :param mask_ratio: The share of assets whose indicators are zeroed in updates; the paper's is 0.5
    :param assets_per_update: With credit by asset, an update learns from this many, drawn at random. A policy
        that is tied to its assets learns from them all
    :param policy_delay: The actor learns once in this many updates
    :param fade_entropy: Whether a fixed ``ent_coef`` falls linearly to 0 over a call of ``learn``. The bonus holds the
        policy back, so validation can then choose among bolder and bolder checkpoints
    :param max_grad_norm: The gradient's norm is clipped to this
    :ivar lowest_value: With ``highest_value``, the range of the Q-values in the batches that have been checked
    """

    actor: RowActor  # type: ignore[assignment]
    critic: RowCritic  # type: ignore[assignment]
    critic_target: RowCritic  # type: ignore[assignment]
    _input_table: InputTable | None = None

    @checked
    def __init__(
        self,
        policy: str | type[AssetSACPolicy],
        env: EnvArgument,
        learning_rate: LearningRate = 1e-3,
        buffer_size: Count = 20_000,
        batch_size: Count = 32,
        tau: Share = 0.05,
        gamma: Share = 0.9,
        ent_coef: NonNegative | str = 0.05,
        mask_ratio: Share = 0.0,
        assets_per_update: Annotated[Whole, Field(ge=2)] = 16,
        policy_delay: Count = 2,
        max_grad_norm: Positive = 10.0,
        fade_entropy: bool = False,
        **kwargs: Any,
    ):
        if kwargs.get("use_sde") or kwargs.get("n_steps", 1) != 1:
            raise UserError(f"{type(self).__name__} supports neither use_sde nor n_steps")
        self.mask_ratio = mask_ratio
        self.assets_per_update = assets_per_update
        self.policy_delay = policy_delay
        self.max_grad_norm = max_grad_norm
        self.fade_entropy = fade_entropy
        self.lowest_value = math.inf
        self.highest_value = -math.inf
        self._losses: dict[str, th.Tensor] = {}
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size=buffer_size,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            ent_coef=ent_coef,
            **kwargs,
        )

    def _setup_model(self) -> None:
        self.policy_kwargs.pop("use_sde", None)  # SAC adds it for its own policies
        is_automatic = self.target_entropy == "auto"
        if is_automatic:
            self.target_entropy = 0.0  # the policy, which SAC is about to build, knows the size of a row
        super()._setup_model()
        if is_automatic:
            self.target_entropy = -float(self.policy.row_size)
        self._largest_reward = th.zeros((), device=self.device)
        self._largest_bonus = self.alpha.item() * self.policy.row_size * UNIFORM_ENTROPY

    @property
    def alpha(self) -> th.Tensor:
        """The entropy coefficient."""
        if self.log_ent_coef is not None:
            return self.log_ent_coef.detach().exp()
        if self.fade_entropy:
            return self.ent_coef_tensor * max(self._current_progress_remaining, 0)
        return self.ent_coef_tensor

    def train(self, gradient_steps: int, batch_size: int = 32) -> None:
        """Make ``gradient_steps`` updates, each on ``batch_size`` replayed transitions."""
        if not hasattr(self, "_logger"):  # only `learn` sets one up
            self._logger = configure_logger(self.verbose)
        self.policy.set_training_mode(True)
        self._set_learning_rates()
        self.logger.record("train/learning_rate", self.lr_schedule(self._current_progress_remaining))
        for _ in range(gradient_steps):
            batch = self.sample(batch_size)
            state = self.policy.encode(batch.inputs)
            self.update_critics(batch, state)
            if self._n_updates % self.policy_delay == 0:
                self.update_actor(batch, state.detach())
            if self._n_updates % self.target_update_interval == 0:
                self.policy.update_targets(self.tau)
            self._n_updates += 1

            self._largest_reward = th.maximum(self._largest_reward, batch.reward.abs().max())
            if self._n_updates % CHECK_INTERVAL == 0:
                self._check_values(batch, state)

    def sample(self, batch_size: int) -> Batch:
        """Draw transitions from the replay buffer, and prepare them for the networks."""
        if not self._is_ready:
            self.prepare_replay()
        if self.replay_buffer.size() == 0:
            raise UserError("the replay buffer is empty; call learn or load_replay_buffer first")
        # Both days are prepared as one batch, today's samples first, as small tensors cost by the call.
        if self._input_table is not None:
            assert isinstance(self.replay_buffer, MarketReplayBuffer)
            stored, day, next_day = self.replay_buffer.draw(batch_size)
            actions, rewards, dones = stored.action, stored.rewards, stored.terminated
            assets = self._draw_assets(rewards)
            accounts = th.cat([stored.account, stored.next_account])
            inputs = self._input_table.inputs(th.cat([day, next_day]), assets, accounts)
        else:
            drawn: Any = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)  # SB3 types it for a Box
            actions, rewards, dones = drawn.actions, drawn.rewards, drawn.dones
            assets = self._draw_assets(rewards)
            both_days = {key: th.cat([part, drawn.next_observations[key]]) for key, part in drawn.observations.items()}
            inputs = self._prepare(both_days, assets)

        action = as_rows(actions, self.policy.n_rows)
        reward = self._sample_scale * rewards[..., None]
        if len(assets) < self.policy.n_assets:
            action = action.index_select(1, assets)
            reward = reward.index_select(1, assets)
        discount = self.gamma * (1 - dones[..., None])
        today = inputs.samples(slice(batch_size))
        tomorrow = inputs.samples(slice(batch_size, None))
        return Batch(
            today, tomorrow, self.policy.present(today), self.policy.present(tomorrow), action, reward, discount
        )

    def _draw_assets(self, rewards: th.Tensor) -> th.Tensor:
        """Those that an update learns from."""
        if rewards.shape[1] > self.assets_per_update and self.policy.fits_any_universe:
            return th.randperm(self.policy.n_assets, device=self.device)[: self.assets_per_update]
        return th.arange(self.policy.n_assets, device=self.device)

    def _prepare(self, observations: Observation, assets: th.Tensor) -> Inputs:
        if len(assets) < self.policy.n_assets:
            observations = sub_universe(observations, assets)
        return self.masked_inputs(observations)

    def masked_inputs(self, observations: Observation) -> Inputs:
        """The observations as an update sees them: each with a new mask, if the model masks."""
        shown = None
        if self.mask_ratio:
            # Tomorrow must be masked too. Critics that learn from half of the indicators, and are then asked about
            # all of them, answer with twice the effect. Each target would double the last, and values diverge.
            # Each day gets a mask of its own, as it would if masking were part of the observation.
            n_samples, n_assets, _ = observations["indicators"].shape
            shown = draw_shown(n_samples, n_assets, self.mask_ratio, self.device)
        return self.policy.features_extractor.prepare(observations, shown)

    def prepare_replay(self) -> None:
        super().prepare_replay()
        self._input_table = None
        buffer = self.replay_buffer
        if type(buffer) is MarketReplayBuffer and self.policy.sees_market_apart and not self.mask_ratio:
            self._input_table = InputTable.if_it_fits(self.policy, buffer.simulator, market_envs(self.env)[0].days)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """SB3's, but with the inputs looked up where the env's days are at hand."""
        is_plain = self.num_timesteps >= learning_starts and action_noise is None
        if self._input_table is None or not (is_plain and isinstance(self.env, MarketVecEnv)):
            return super()._sample_action(learning_starts, action_noise, n_envs)
        assert isinstance(self._last_obs, dict)
        days = th.as_tensor(self.env.state.day, device=self.device)
        account = th.as_tensor(self._last_obs["account"], device=self.device)
        with th.no_grad():
            inputs = self._input_table.inputs(days, th.arange(self.policy.n_assets, device=self.device), account)
            action = (self.policy.act(inputs, deterministic=False) * self.policy.action_scale()).cpu().numpy()
        return action, action

    def update_critics(self, batch: Batch, state: th.Tensor) -> None:
        """One step of the critics, and of the features extractor that gave ``state``."""
        loss = self.critic_loss(batch, state)
        self.descend(loss, self.critic.optimizer)
        self._losses["critic_loss"] = loss

    def critic_loss(self, batch: Batch, state: th.Tensor) -> th.Tensor:
        """The soft Bellman residual: equation 5 of the SC-MDP paper."""
        with th.no_grad():
            next_state = self.policy.encode(batch.next_inputs)
            target_state = self.policy.target_state(batch.next_inputs, next_state)
            y = batch.reward + batch.discount * self.next_value(batch, next_state, target_state)
        q = batch.pool(self.critic(state, batch.action))
        return batch.mean((q - y).square())

    def next_value(self, batch: Batch, next_state: th.Tensor, target_state: th.Tensor) -> th.Tensor:
        """Tomorrow's soft value: the lowest target critic's, for an action that the actor draws."""
        action, log_prob = self.actor.action_log_prob(next_state, batch.next_present)
        soft_values = self.critic_target(target_state, action) - self.alpha * log_prob
        return batch.pool(soft_values).amin(0)

    def update_actor(self, batch: Batch, state: th.Tensor) -> None:
        """One step of the actor, and of the entropy coefficient if that is learned."""
        loss, log_prob = self.actor_loss(batch, state)
        self.descend(loss, self.actor.optimizer)
        entropy = -batch.mean(log_prob.detach())
        if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
            # The coefficient falls while the entropy is above its target, and rises while it is below.
            self.descend(self.log_ent_coef.sum() * (entropy - float(self.target_entropy)), self.ent_coef_optimizer)
        self._losses |= {"actor_loss": loss, "entropy": entropy, "ent_coef": self.alpha}

    def actor_loss(self, batch: Batch, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The negative of equation 6, and the log-probabilities of the actions that it drew."""
        action, log_prob = self.actor.action_log_prob(state, batch.present)
        soft_values = self.critic(state, action) - self.alpha * log_prob
        return -batch.mean(batch.pool(soft_values).amin(0)), log_prob

    def descend(self, loss: th.Tensor, *optimizers: th.optim.Optimizer) -> None:
        """One clipped gradient step, on the parameters of these optimisers alone."""
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"] if parameter.requires_grad]
        # `backward` would also work out the gradients of every other network that the loss passes through.
        gradients = th.autograd.grad(loss, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        clip_norm([gradient for gradient in gradients if gradient is not None], self.max_grad_norm)
        for optimizer in optimizers:
            optimizer.step()

    def _set_learning_rates(self) -> None:
        for optimizer in (self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer):
            if optimizer is not None:
                update_learning_rate(optimizer, self.lr_schedule(self._current_progress_remaining))

    def value_limit(self) -> float:
        """The most that a Q-value can be, either way: the largest reward and entropy bonus yet, on every day."""
        if self.gamma == 1:
            return math.inf
        return (self._largest_reward.item() + self._largest_bonus) / (1 - self.gamma)

    @th.no_grad()
    def _check_values(self, batch: Batch, state: th.Tensor) -> None:
        """Stop a run that has diverged. Its losses can stay finite for thousands of updates more."""
        if "entropy" in self._losses:
            bonus = (self.alpha * self._losses["entropy"]).abs().item()
            self._largest_bonus = max(self._largest_bonus, bonus)
        values = batch.pool(self.critic(state, batch.action))
        self._losses["mean_value"] = batch.mean(values)
        self.lowest_value = min(self.lowest_value, values.min().item())
        self.highest_value = max(self.highest_value, values.max().item())

        size = batch.mean(values.abs()).item()
        if not math.isfinite(size):
            raise diverged(self.num_timesteps, "its values are no longer finite")
        limit = self.value_limit()
        if size > DIVERGENCE_MARGIN * max(limit, UNTRAINED_VALUE):
            sign = f"its critics give values of about {size:.3g}, and its rewards allow at most {limit:.3g}"
            raise diverged(self.num_timesteps, sign)

    def dump_logs(self) -> None:
        # Losses stay on the device until they are logged, so that an update never waits for it.
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, loss in self._losses.items():
            self.logger.record(f"train/{name}", loss.item())
        super().dump_logs()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_input_table", "_losses", "_largest_reward", "_largest_bonus"]
