"""Gradient ascent on net return, backpropagated through the account."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import torch as th
from pydantic import Field
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.inputs import Observation, sub_universe
from sb3_semioffline.common.market_algorithm import MarketAlgorithm, Update
from sb3_semioffline.common.portfolio_algorithm import EnvArgument, LearningRate
from sb3_semioffline.common.state_learners import active_learners, elbo_loss
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, NonNegative, Whole, checked
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.portfolio_simulator import N_SHARED, PortfolioSimulator
from sb3_semioffline.simulation.simulator import State

LEARNER_ASSETS = 16  # the state learners' own losses are taken on this many, drawn for each update
BETA = 0.01
PERCENT = 100  # in percent, the utility's gradient is of the size that `max_grad_norm` expects


class HindsightPolicy(AssetPolicy):
    """
    ``AssetPolicy``, by default on raw inputs. It is always deterministic, and has no critics for a ``qf`` to size.

    It does not look at the account: the action's pace already trades from whatever is held towards the
    scores. So the actions of a whole rollout come from one pass through the network.
    """

    has_learners_by_default = False

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)  # type: ignore[misc]

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        assert isinstance(observation, dict)
        without_account = observation | {"account": th.zeros_like(observation["account"])}
        return super()._predict(without_account, deterministic=True)


class Hindsight(MarketAlgorithm):
    """
    Prices do not depend on the agent, so on past days the gradient of net return is known exactly.

    Each update carries ``batch_size`` accounts through the next ``horizon`` training days, with the env's
    own fills and costs, and ascends the ``utility`` of their returns. A timestep is one account's day. Lots have
    no gradient, so training trades fractions.

    :param policy: ``MultiInputPolicy``; ``policy_kwargs`` takes ``AssetPolicy``'s settings
    :param env: A portfolio env with ``weights`` actions
    :param batch_size: The number of accounts
    :param horizon: The days that a gradient flows back through
    :param risk_aversion: The price of straying from equal weights
    :param shrinkage: A daily charge on the squared action, which keeps its entries from drifting
    :param beta: The weight of the state learners' KL terms, where they are used
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": HindsightPolicy}
    policy: HindsightPolicy

    @checked
    def __init__(
        self,
        policy: str | type[HindsightPolicy],
        env: EnvArgument,
        learning_rate: LearningRate = 3e-3,
        batch_size: Count = 16,
        horizon: Annotated[Whole, Field(ge=2)] = 32,
        risk_aversion: NonNegative = 40.0,
        shrinkage: NonNegative = 1e-4,
        beta: NonNegative = BETA,
        **kwargs: Any,
    ):
        self.batch_size = batch_size
        self.horizon = horizon
        self.risk_aversion = risk_aversion
        self.shrinkage = shrinkage
        self.beta = beta
        super().__init__(policy, env, learning_rate, **kwargs)

    def utility(self, returns: th.Tensor, benchmark_returns: th.Tensor) -> th.Tensor:
        """
        What training maximises. Override it for an objective of your own.

        :param returns: Days x accounts: each day's return on wealth, after costs
        :param benchmark_returns: Those of equal weights on the same days, before costs
        :return: One number, on the scale of a day's return
        """
        excess = returns - benchmark_returns
        return excess.mean() - 0.5 * self.risk_aversion * excess.square().mean()

    def updates(self) -> Iterator[Update]:
        simulator, span = training_market(self.env, type(self).__name__)
        if simulator.settings.action != "weights":
            raise UserError("hindsight needs action='weights', as share counts have no gradient")
        if active_learners(self.policy.features_extractor) is None:
            self.warn_if_unused({"beta": BETA})
        differentiable = simulator.differentiable(self.device)
        horizon = min(self.horizon, len(span) // 2)

        def start_before(day: int) -> State[th.Tensor]:
            return differentiable.start(th.randint(span.start, day, (self.batch_size,), device=self.device))

        state = start_before(span.stop - horizon)
        while True:
            state, update = self.rollout(differentiable, state, horizon)
            yield update
            # An account near the span's end starts over, on a day that varies where gradients are cut off.
            is_over = state.day + horizon >= span.stop
            state = carry_on(state, is_over, fresh=start_before(span.start + horizon))

    def rollout(
        self, simulator: PortfolioSimulator[th.Tensor], state: State[th.Tensor], horizon: int
    ) -> tuple[State[th.Tensor], Update]:
        """Trade the accounts for ``horizon`` days. Returns where they end, and the loss of getting there."""
        market = simulator.market
        days = state.day + th.arange(horizon, device=self.device)[:, None]  # days x accounts
        all_days = days.flatten()
        observation = market.observe(all_days, simulator.settings.covariance)
        observation["account"] = th.zeros(len(all_days), self.policy.n_assets + 1, device=self.device)
        actions = self.policy._predict(observation).unflatten(0, days.shape)

        wealth_by_day = [state.account.wealth]
        for action in actions.double():
            state, _ = simulator.step(state, action)
            wealth_by_day.append(state.account.wealth)
        wealth = th.stack(wealth_by_day).squeeze(-1)
        returns = wealth[1:] / wealth[:-1] - 1
        _, equal_weight_gains = market.equal_weights(days)
        benchmark_returns = equal_weight_gains.sum(-1)

        scores = actions[..., :-N_SHARED]
        reserve_and_pace = actions[..., -N_SHARED:]
        action_size = scores.square().mean() + reserve_and_pace.square().mean()
        objective = self.utility(returns, benchmark_returns) - self.shrinkage * action_size

        learner_losses = self._learner_losses(observation, market.indicators, all_days)
        loss = elbo_loss(learner_losses, self.beta) - PERCENT * objective
        figures = learner_losses | {"excess_return": (returns - benchmark_returns).mean()}
        return state, Update(loss, len(all_days), figures)

    def _learner_losses(self, observation: Observation, indicators: th.Tensor, days: th.Tensor) -> dict[str, th.Tensor]:
        learners = active_learners(self.policy.features_extractor)
        if learners is None:
            return {}
        assets = th.randperm(self.policy.n_assets, device=self.device)[:LEARNER_ASSETS]
        inputs = learners.prepare(sub_universe(observation, assets))
        tomorrow = indicators[days + 1][:, assets]
        return learners.losses(learners.encode(inputs), inputs, tomorrow)


def carry_on(state: State[th.Tensor], is_over: th.Tensor, fresh: State[th.Tensor]) -> State[th.Tensor]:
    """The same accounts without their gradients, and ``fresh`` ones in place of those that are over."""
    pairs = zip(fresh.account, state.account, strict=True)
    account = Account(*(th.where(is_over[:, None], new, old).detach() for new, old in pairs))
    day = th.where(is_over, fresh.day, state.day)
    return State(day=day, first_day=day, account=account)
