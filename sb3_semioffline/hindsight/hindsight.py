"""Gradient ascent on net return, backpropagated through the account."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from torch.nn.utils import clip_grad_norm_

from sb3_semioffline.envs.account import Account
from sb3_semioffline.envs.portfolio import PortfolioSimulator
from sb3_semioffline.envs.simulator import State
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.scmdp.buffer import simulator_of
from sb3_semioffline.scmdp.inputs import make_inputs, sub_universe
from sb3_semioffline.scmdp.learners import elbo_loss
from sb3_semioffline.scmdp.policies import AssetPolicy

LEARNER_ASSETS = 16


class HindsightPolicy(AssetPolicy):
    """
    SC-MDP's actor, by default on raw inputs. It is always deterministic.

    It does not look at the account: the action's pace already trades from whatever is held towards the
    scores. So the actions of a whole rollout come from one pass through the network.
    """

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return super()._predict(observation | {"account": 0 * observation["account"]}, deterministic=True)


class Hindsight(BaseAlgorithm):
    """
    Prices do not depend on the agent, so on past days the gradient of net return is known exactly.

    Each update carries ``batch_size`` accounts through the next ``horizon`` training days, with the env's
    own fills and costs, and ascends ``mean(r) - risk_aversion / 2 * mean(r ** 2)`` of the return r over
    equal weights. Lots have no gradient, so training uses fractional shares.

    :param policy: ``MultiInputPolicy``; ``policy_kwargs`` can turn on either state learner
    :param env: A portfolio env with ``weights`` actions
    :param batch_size: The number of accounts
    :param horizon: The days that a gradient flows back through
    :param risk_aversion: The price of straying from equal weights
    :param shrinkage: A daily charge on the squared action, which keeps its entries from drifting
    :param beta: The weight of the state learners' KL terms, where they are used
    :param max_grad_norm: The gradient's norm is clipped to this
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": HindsightPolicy}
    policy: HindsightPolicy

    def __init__(
        self,
        policy: str | type[HindsightPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-3,
        batch_size: int = 16,
        horizon: int = 32,
        risk_aversion: float = 40.0,
        shrinkage: float = 1e-4,
        beta: float = 0.01,
        max_grad_norm: float = 1.0,
        tensorboard_log: str | None = None,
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
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            supported_action_spaces=(spaces.Box,),
        )
        check_range("batch_size", batch_size, 1)
        check_range("horizon", horizon, 2)
        check_range("risk_aversion", risk_aversion, 0)
        self.batch_size, self.horizon = batch_size, horizon
        self.risk_aversion, self.shrinkage = risk_aversion, shrinkage
        self.beta, self.max_grad_norm = beta, max_grad_norm
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs)
        self.policy = policy.to(self.device)  # type: ignore[assignment]

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 10,
        tb_log_name: str = "Hindsight",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """A timestep is one account's day; callbacks step once an update."""
        simulator = simulator_of(self.env)
        if self.env is None or simulator is None or simulator.action != "weights":
            raise UserError("hindsight needs a portfolio env with action='weights', and no VecNormalize")
        span = self.env.get_attr("days", 0)[0]
        simulator = replace(simulator, market=simulator.market.to(self.device), rules=replace(simulator.rules, lot=0))
        horizon = min(self.horizon, len(span) // 2)
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())

        def draw_days(stop: int) -> th.Tensor:
            return th.randint(span.start, stop, (self.batch_size,), device=self.device)

        state = simulator.start(draw_days(span.stop - horizon))
        while self.num_timesteps < total_timesteps:
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            state, logs = self.train(simulator, state, horizon)
            # An account near the span's end starts over. The shift varies where gradients are cut off.
            over, fresh = state.day + horizon >= span.stop, simulator.start(draw_days(span.start + horizon))
            account = (th.where(over[:, None], *pair).detach() for pair in zip(fresh.account, state.account, strict=True))
            day = th.where(over, fresh.day, state.day)
            state = State(day, day, Account(*account))

            self.num_timesteps += self.batch_size * horizon
            callback.update_locals(locals())
            if not callback.on_step():
                break
            if log_interval and self._n_updates % log_interval == 0:
                for name, value in logs.items():
                    self.logger.record(f"train/{name}", value.item())
                self.dump_logs()
        callback.on_training_end()
        return self

    def train(self, simulator: PortfolioSimulator, state: State, horizon: int) -> tuple[State, dict[str, th.Tensor]]:
        """One rollout and one gradient step."""
        self._update_learning_rate(self.policy.optimizer)
        market, learners = simulator.market, self.policy.features_extractor
        days = (state.day + th.arange(horizon, device=self.device)[:, None]).flatten()
        obs = market.observe(days, simulator.covariance)
        obs["account"] = th.zeros(len(days), learners.n_assets + 1, device=self.device)
        actions = self.policy._predict(obs)

        wealth = [state.account.wealth]
        for action in actions.double().unflatten(0, (horizon, -1)):
            state, _ = simulator.step(state, action)
            wealth.append(state.account.wealth)
        tradable = market.tradable[days]
        passive = (market.returns[days + 1] * tradable).sum(1) / tradable.sum(1).clamp(min=1)
        excess = (th.stack(wealth[1:]) / th.stack(wealth[:-1]) - 1).flatten() - passive
        size = actions[:, :-2].square().mean() + actions[:, -2:].square().mean()
        utility = excess.mean() - 0.5 * self.risk_aversion * excess.square().mean() - self.shrinkage * size

        losses = {}
        if learners.ns or learners.stnr:
            assets = th.randperm(learners.n_assets, device=self.device)[:LEARNER_ASSETS]
            obs = sub_universe(obs, assets)
            inputs = make_inputs(obs)
            losses = learners.losses(learners.encode(inputs), inputs, obs, market.indicators[days + 1][:, assets])
        self.policy.optimizer.zero_grad()
        (elbo_loss(losses, self.beta) - 100 * utility).backward()
        clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        self._n_updates += 1
        return state, losses | {"utility": utility, "excess_return": excess.mean()}

    def dump_logs(self) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
