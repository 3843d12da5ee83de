"""Gradient ascent on net return, backpropagated through the account."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Annotated, Any, ClassVar, NamedTuple

import torch as th
from pydantic import Field
from stable_baselines3.common.policies import BasePolicy

from sb3_semioffline.common.asset_policy import AssetPolicy, with_whole_market
from sb3_semioffline.common.day_table import DayTable, observe_empty
from sb3_semioffline.common.env_access import training_market
from sb3_semioffline.common.inputs import Observation, sub_universe
from sb3_semioffline.common.market_algorithm import MarketAlgorithm, Update
from sb3_semioffline.common.networks import GaussianActor
from sb3_semioffline.common.portfolio_algorithm import EnvArgument, LearningRate
from sb3_semioffline.common.state_learners import active_learners, elbo_loss
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, total
from sb3_semioffline.settings import Count, NonNegative, Whole, checked
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.objectives import Backdrop, Objective
from sb3_semioffline.simulation.portfolio_simulator import N_SHARED, RESERVE, PortfolioSimulator
from sb3_semioffline.simulation.simulator import State

LEARNER_ASSETS = 16  # the state learners' own losses are taken on this many, drawn for each update
BETA = 0.01
# The default horizon is this many bars, or this many decisions if they take longer.
HORIZON_BARS = 20
HORIZON_DECISIONS = 3
# By default an update covers about this many days of all accounts together, with at least so many accounts.
ACCOUNT_DAYS = 960
ASSET_DAYS = 300_000  # in a large market it covers fewer, to spare memory
FEWEST_ACCOUNTS = 16
NEUTRAL = 0.01  # a portfolio whose weights sum to less is not in the market
PRICE_GAP = 0.02  # prices seldom rise by more between a decision and its fill
PERCENT = 100  # in percent, the utility's gradient is of the size that `max_grad_norm` expects


class Outcome(NamedTuple):
    """
    What some accounts made. Each tensor is days x accounts.

    :param returns: Each day's return on wealth, after costs
    :param benchmark_returns: The benchmark's on the same days, before costs
    :param anchor_returns: Those of the portfolio that the learner is charged for straying from. It is the policy's
        prior, or else the benchmark. Unless the objective is ``active``, it holds as much cash as the account does
    :param backdrop: The return of cash, and the benchmark's usual volatility
    :param objective: The mandate's
    """

    returns: th.Tensor
    benchmark_returns: th.Tensor
    anchor_returns: th.Tensor
    backdrop: Backdrop[th.Tensor]
    objective: Objective


class HindsightPolicy(AssetPolicy):
    """
    ``AssetPolicy``, by default on raw inputs. It is always deterministic, and has no critics.

    It does not look at the account: the action's pace already trades from whatever is held towards the
    scores. So the actions of a whole rollout come from one pass through the network.
    """

    has_learners_by_default = False
    reads_account = False
    explores = False

    def __init__(self, *args: Any, non_stationary: bool = False, stationary: bool = False, **kwargs: Any):
        super().__init__(*args, non_stationary=non_stationary, stationary=stationary, **kwargs)  # type: ignore[misc]

    def actions_and_prior(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The actions, and what they would be had nothing been learned."""
        actions = self.best_action(state, present)
        centre = self.actor.centre(state.detach()) if isinstance(self.actor, GaussianActor) else 0.0
        return actions, (th.zeros_like(actions) + centre).tanh()


class Hindsight(MarketAlgorithm):
    """
    Prices do not depend on the agent, so on past days the gradient of net return is known exactly.

    Each update carries ``batch_size`` accounts through the next ``horizon`` training days, with the env's
    own fills and costs, and ascends the ``utility`` of their returns. A timestep is one account's day. Lots have
    no gradient, so training trades fractions, and fixed fees and the least trade set in gradually.

    :param policy: ``MultiInputPolicy``; ``policy_kwargs`` takes ``AssetPolicy``'s settings
    :param env: A portfolio env with ``weights`` actions
    :param batch_size: The number of accounts; by default 48, or fewer for a longer horizon or hundreds of assets
    :param horizon: The days that a gradient flows back through; by default 20, or three decisions if that is more
    :param risk_aversion: The price of straying from the prior or the benchmark; by default the objective's
    :param shrinkage: A daily charge on the squared scores, which keeps them from drifting
    :param beta: The weight of the state learners' KL terms, where they are used
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": HindsightPolicy}
    policy: HindsightPolicy
    learns_from_several_markets = True

    @checked
    def __init__(
        self,
        policy: str | type[HindsightPolicy],
        env: EnvArgument,
        learning_rate: LearningRate = 0.012,
        batch_size: Count | None = None,
        horizon: Annotated[Whole, Field(ge=2)] | None = None,
        risk_aversion: NonNegative | None = None,
        shrinkage: NonNegative = 1e-4,
        beta: NonNegative = BETA,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        self.batch_size = batch_size
        self.horizon = horizon
        self.risk_aversion = risk_aversion
        self.shrinkage = shrinkage
        self.beta = beta
        super().__init__(policy, env, learning_rate, _init_setup_model=False, **kwargs)
        self.policy_kwargs = with_whole_market(self.policy_class, self.policy_kwargs)
        if _init_setup_model:
            self._setup_model()

    def utility(self, outcome: Outcome) -> th.Tensor:
        """What training maximises, on the scale of a day's return: the objective, less a charge for straying."""
        objective = outcome.objective
        risk_aversion = objective.risk_aversion if self.risk_aversion is None else self.risk_aversion
        excess = outcome.returns - outcome.anchor_returns
        return objective.utility(outcome.returns, outcome.backdrop) - 0.5 * risk_aversion * excess.square().mean()

    @property
    def follows_objective(self) -> bool:
        return type(self).utility is Hindsight.utility

    def updates(self) -> Iterator[Update]:
        if active_learners(self.policy.features_extractor) is None:
            self.warn_if_unused({"beta": BETA})
        markets = [training_market(env, type(self).__name__) for env in self.envs]
        return map(next, cycle([self._updates_on(*market) for market in markets]))

    def _updates_on(self, simulator: PortfolioSimulator, span: range) -> Iterator[Update]:
        if simulator.settings.action != "weights":
            raise UserError("hindsight needs action='weights', as share counts have no gradient")
        differentiable = simulator.differentiable(self.device)
        horizon = self.horizon or max(HORIZON_BARS, HORIZON_DECISIONS * simulator.schedule.usual_bars)
        horizon = min(horizon, len(span) // 2)
        account_days = min(ACCOUNT_DAYS, ASSET_DAYS // len(simulator.market.tickers))
        n_accounts = self.batch_size or max(account_days // max(horizon, HORIZON_BARS), FEWEST_ACCOUNTS)

        # Without state learners, the states do not change as the policy learns.
        states = None
        if self.policy.sees_market_apart and active_learners(self.policy.features_extractor) is None:
            states = DayTable(self._states_of, simulator, span, self.device)

        def start_before(day: int) -> State[th.Tensor]:
            return differentiable.start(th.randint(span.start, day, (n_accounts,), device=self.device))

        state = start_before(span.stop - horizon)
        while True:
            state, update = self.rollout(differentiable, state, horizon, states)
            yield update
            # An account near the span's end starts over, on a day that varies where gradients are cut off.
            is_over = (state.day + horizon >= span.stop) | (state.account.wealth[:, 0] <= 0)
            state = start_before(span.start + horizon).where(is_over, carry_on(state, simulator.mandate.cash))

    def _states_of(self, observation: Observation) -> th.Tensor:
        return self.policy.encode(self.policy.features_extractor.prepare(observation))

    def rollout(
        self, simulator: PortfolioSimulator[th.Tensor], state: State[th.Tensor], horizon: int, states: DayTable | None
    ) -> tuple[State[th.Tensor], Update]:
        """
        Trade the accounts for ``horizon`` days. Returns where they end, and the loss of getting there.

        :param states: The policy's on each day, if they are fixed
        """
        market = simulator.market
        days = state.day + th.arange(horizon, device=self.device)[:, None]  # days x accounts
        all_days = days.flatten()
        learner_losses = {}
        if states is None:
            observation = observe_empty(simulator, all_days)
            seen = self._states_of(observation)
            learner_losses = self._learner_losses(observation, market.indicators, all_days)
        else:
            seen = states.on(all_days)
        present = market.active[all_days, :, None].float()
        actions, prior_actions = self.policy.actions_and_prior(seen, present)

        accounts = [state.account]
        for action in with_least_reserve(actions, simulator).unflatten(0, days.shape).double():
            state = simulator.act_for_a_bar(state, action)
            accounts.append(state.account)
        outcome = outcome_of(simulator, days, accounts, prior_actions)

        learned_scores = (actions - prior_actions)[..., :-N_SHARED]
        objective = self.utility(outcome) - self.shrinkage * market.calendar.days_a_bar * learned_scores.square().mean()

        loss = elbo_loss(learner_losses, self.beta) - PERCENT * objective
        figures = learner_losses | {"excess_return": (outcome.returns - outcome.benchmark_returns).mean()}
        return state, Update(loss, len(all_days), figures)

    def _learner_losses(self, observation: Observation, indicators: th.Tensor, days: th.Tensor) -> dict[str, th.Tensor]:
        learners = active_learners(self.policy.features_extractor)
        if learners is None:
            return {}
        assets = th.randperm(indicators.shape[1], device=self.device)[:LEARNER_ASSETS]
        inputs = learners.prepare(sub_universe(observation, assets))
        tomorrow = indicators[days + 1][:, assets]
        return learners.losses(self.policy.encode(inputs), inputs, tomorrow)


def with_least_reserve(actions: th.Tensor, simulator: PortfolioSimulator[th.Tensor]) -> th.Tensor:
    """
    Without a reserve, costs and price gaps shrink the purchases anyway, so a small one has no gradient and could never
    grow. In training it is therefore lifted to where it starts to matter, and keeps its gradient.
    """
    least = th.full_like(actions[0], -1)
    least[RESERVE] = 2 * simulator.broker.cost_rate + PRICE_GAP * simulator.broker.fill_delay
    return actions + (least - actions.detach()).clamp(min=0)


def outcome_of(
    simulator: PortfolioSimulator[th.Tensor], days: th.Tensor, accounts: list[Account[th.Tensor]], prior: th.Tensor
) -> Outcome:
    """
    :param accounts: At the close of each of the ``days``, and at the one after
    :param prior: The prior's action on each of the flattened ``days``
    """
    wealth = th.stack([account.wealth for account in accounts])
    # An account that is wiped out has no wealth to divide by, and its later returns are 0.
    returns = wealth.diff(dim=0) / (wealth[:-1] + (wealth[:-1] <= 0))
    cash, volatility, usual_sharpe = simulator.backdrop(days, days + 1)
    close = simulator.market.close
    above_cash = close[days + 1] / close[days] - 1 - cash

    benchmark = simulator.benchmark_weights(days)
    anchor = benchmark
    if prior.any():
        empty = simulator.start(days.flatten())
        anchor = simulator.limit(empty, simulator.targets(empty, prior.double())).unflatten(0, days.shape)
    if not simulator.objective.tracks_benchmark:
        invested = total(th.stack([account.weights for account in accounts[:-1]]))
        anchor_invested = total(anchor)
        share = th.where(anchor_invested > NEUTRAL, invested / anchor_invested.clamp(min=NEUTRAL), 1)
        anchor = anchor * share.clamp(0, 1)

    def returns_of(weights: th.Tensor) -> th.Tensor:
        return (cash + total(weights * above_cash))[..., 0]

    backdrop = Backdrop(cash if isinstance(cash, float) else cash[..., 0], volatility[..., 0], usual_sharpe)
    return Outcome(returns[..., 0], returns_of(benchmark), returns_of(anchor), backdrop, simulator.objective)


def carry_on(state: State[th.Tensor], wealth: float) -> State[th.Tensor]:
    """The same portfolios without their gradients, at their starting size, for which fees and impact are meant."""
    account = Account(*(values.detach() for values in state.account))
    scale = wealth / (account.wealth + TINY)
    resized = Account(account.cash * scale, account.shares * scale, account.wealth * scale, account.weights)
    return replace(state, account=resized)
