"""Gradient ascent on net return, backpropagated through the account."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.inputs import make_inputs, sub_universe
from sb3_semioffline.common.market_algorithm import MarketAlgorithm
from sb3_semioffline.common.state_learners import elbo_loss
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.scmdp.policies import AssetPolicy
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import State

LEARNER_ASSETS = 16


class HindsightPolicy(AssetPolicy):
    """
    SC-MDP's actor, by default on raw inputs. It is always deterministic.

    It does not look at the account: the action's pace already trades from whatever is held towards the
    scores. So the actions of a whole rollout come from one pass through the network.
    """

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)  # type: ignore[misc]

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return super()._predict(observation | {"account": 0 * observation["account"]}, deterministic=True)


class Hindsight(MarketAlgorithm):
    """
    Prices do not depend on the agent, so on past days the gradient of net return is known exactly.

    Each update carries ``batch_size`` accounts through the next ``horizon`` training days, with the env's
    own fills and costs, and ascends ``mean(r) - risk_aversion / 2 * mean(r ** 2)`` of the return r over
    equal weights. A timestep is one account's day. Lots have no gradient, so training trades fractions.

    :param policy: ``MultiInputPolicy``; ``policy_kwargs`` can turn on either state learner
    :param env: A portfolio env with ``weights`` actions
    :param batch_size: The number of accounts
    :param horizon: The days that a gradient flows back through
    :param risk_aversion: The price of straying from equal weights
    :param shrinkage: A daily charge on the squared action, which keeps its entries from drifting
    :param beta: The weight of the state learners' KL terms, where they are used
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
        **kwargs: Any,
    ):
        check_range("batch_size", batch_size, 1)
        check_range("horizon", horizon, 2)
        check_range("risk_aversion", risk_aversion, 0)
        self.batch_size, self.horizon = batch_size, horizon
        self.risk_aversion, self.shrinkage, self.beta = risk_aversion, shrinkage, beta
        super().__init__(policy, env, learning_rate, **kwargs)

    def batches(self) -> Iterator[tuple[int, dict[str, th.Tensor]]]:
        simulator, span = training_market(self.env)
        if simulator.settings.action != "weights":
            raise UserError("hindsight needs action='weights', as share counts have no gradient")
        simulator = simulator.differentiable(self.device)
        horizon = min(self.horizon, len(span) // 2)

        def start(before: int) -> State:
            return simulator.start(th.randint(span.start, before, (self.batch_size,), device=self.device))

        state = start(span.stop - horizon)
        while True:
            state, logs = self.rollout(simulator, state, horizon)
            yield self.batch_size * horizon, logs
            # An account near the span's end starts over, on a day that varies where gradients are cut off.
            over, fresh = state.day + horizon >= span.stop, start(span.start + horizon)
            account = (
                th.where(over[:, None], *pair).detach() for pair in zip(fresh.account, state.account, strict=True)
            )
            day = th.where(over, fresh.day, state.day)
            state = State(day, day, Account(*account))

    def rollout(self, simulator: PortfolioSimulator, state: State, horizon: int) -> tuple[State, dict[str, th.Tensor]]:
        market, learners = simulator.market, self.policy.features_extractor
        days = (state.day + th.arange(horizon, device=self.device)[:, None]).flatten()
        obs = market.observe(days, simulator.settings.covariance)
        obs["account"] = th.zeros(len(days), learners.n_assets + 1, device=self.device)
        actions = self.policy._predict(obs)

        wealth = [state.account.wealth]
        for action in actions.double().unflatten(0, (horizon, -1)):
            state, _ = simulator.step(state, action)
            wealth.append(state.account.wealth)
        passive = market.equal_weights(days)[1].sum(1)
        excess = (th.stack(wealth[1:]) / th.stack(wealth[:-1]) - 1).flatten() - passive
        size = actions[:, :-2].square().mean() + actions[:, -2:].square().mean()
        utility = excess.mean() - 0.5 * self.risk_aversion * excess.square().mean() - self.shrinkage * size

        losses = {}
        if learners.ns or learners.stnr:
            assets = th.randperm(learners.n_assets, device=self.device)[:LEARNER_ASSETS]
            obs = sub_universe(obs, assets)
            inputs = make_inputs(obs)
            losses = learners.losses(learners.encode(inputs), inputs, obs, market.indicators[days + 1][:, assets])
        loss = elbo_loss(losses, self.beta) - 100 * utility  # in percent, which suits the clipping
        return state, losses | {"loss": loss, "excess_return": excess.mean()}
