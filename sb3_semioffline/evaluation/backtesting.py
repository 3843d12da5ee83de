"""Running an agent and the baselines over the same days, through the same account."""

from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd

from sb3_semioffline import PORTFOLIO_ENVS
from sb3_semioffline.common.agents import Model, WeightFunction, make_agent
from sb3_semioffline.common.env_access import AnyEnv, changing_wrappers, names_of, one_market_env
from sb3_semioffline.common.seen import last_seen
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.result import Backtest
from sb3_semioffline.evaluation.strategies import WeightTable
from sb3_semioffline.evaluation.trial import BacktestOptions
from sb3_semioffline.market.side_data import side_paths
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.simulation.simulator import Strategy

Decider: TypeAlias = Model | WeightFunction | pd.DataFrame


def backtest(
    agent: Decider | Sequence[Decider],
    env: AnyEnv,
    *,
    baselines: str | Sequence[str] | None = None,
    classical: bool = True,
    trials: int = 1,
    risk_free: float = 0.0,
) -> Backtest:
    """
    Backtest over the env's span, such as that of ``gym.make("Portfolio-v0", data=..., span="test")``.

    :param agent: An SB3 model; a function from one observation to weights; a DataFrame of target weights by date
        and ticker; or a list of these, as an ensemble
    :param env: A market env or a ``VecEnv`` of one. The agent acts through its wrappers
    :param baselines: The names of those to run beside the benchmark, or ``none``
    :param classical: Without ``baselines``: whether to run momentum and the four risk-based portfolios too
    :param trials: The number of agents that were tried on these prices, for the deflated Sharpe ratio
    :param risk_free: A rate a year, for the Sharpe and Sortino ratios alone. The env's ``cash_rate`` also pays it
    """
    market_env = one_market_env(env, "backtest")
    simulator = market_env.simulator
    prices = simulator.market.prices
    days = market_env.days
    deciders = list(agent) if isinstance(agent, Sequence) else [agent]

    members: dict[str, Strategy] = {}
    for number, decider in enumerate(deciders, start=1):
        if not isinstance(decider, pd.DataFrame):
            members[f"agent {number}"] = make_agent(decider, env, days[-1])
        elif wrappers := changing_wrappers(env):
            raise UserError(
                f"a table of weights observes nothing and takes no action, so leave out {names_of(wrappers)}"
            )
        else:
            members[f"agent {number}"] = WeightTable(simulator, decider, days)

    seen_dates = filter(None, map(last_seen, deciders))
    first_unseen = max([market_env.spans.test.start, *(days_up_to(prices, date) for date in seen_dates)])
    picked_late = is_picked_late(market_env.market_spec.universe)
    options = BacktestOptions(
        baselines=baselines, classical=classical, trials=trials, risk_free=risk_free, picked_late=picked_late
    )
    result = Backtest(simulator, members, days, first_unseen, [prices], options)
    result.inputs = market_env.market_spec.paths() + side_paths(dict(simulator.mandate))
    return result


def is_picked_late(env_id: str) -> bool:
    """Whether the env has a list of assets of its own. Each was drawn up at the end of its period."""
    return env_id in PORTFOLIO_ENVS and env_id != "Portfolio-v0"
