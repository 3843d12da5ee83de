"""Running an agent and the baselines over the same days, through the same account."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from threadpoolctl import threadpool_limits

from sb3_semioffline import PORTFOLIO_ENVS
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.evaluation.classical import Refitted, classical_strategies, index_simulator
from sb3_semioffline.evaluation.diagnosis import diagnose_agent, diagnose_universe
from sb3_semioffline.evaluation.result import Backtest
from sb3_semioffline.evaluation.strategies import Agent, buy_and_hold, ensemble, equal_weight
from sb3_semioffline.evaluation.track import Track, paper_windows
from sb3_semioffline.simulation.simulator import Simulator, Strategy


def backtest(agent: Any, env: Any, *, classical: bool = True, trials: int = 1, risk_free: float = 0.0) -> Backtest:
    """
    Backtest over the env's span, such as that of ``gym.make("Portfolio-v0", data=..., span="test")``.

    :param agent: An SB3 model, a function from one observation to weights, or a list of them as an ensemble
    :param classical: Whether to run momentum and the four optimised portfolios too
    :param trials: The number of agents that were tried on these prices, for the deflated Sharpe ratio
    :param risk_free: A rate a year, for the Sharpe and Sortino ratios; cash earns nothing
    """
    env = getattr(env.unwrapped, "env", None) if isinstance(env, VecEnv) else getattr(env, "unwrapped", env)
    if not isinstance(env, MarketEnv):
        raise UserError("backtest takes one of this package's market envs, from gym.make or make_vec_env")
    brains = list(agent) if isinstance(agent, list | tuple) else [agent]
    members = {f"agent {i + 1}": Agent(env.simulator, brain) for i, brain in enumerate(brains)}
    in_sample = np.array(env.days) < max([env.spans.test.start, *(last_seen(brain, env) for brain in brains)])
    picked_late = is_picked_late(env.market_spec.universe)
    options = {"classical": classical, "trials": trials, "risk_free": risk_free, "picked_late": picked_late}
    return judge(env.simulator, members, env.days, in_sample, **options)


def last_seen(brain: Any, env: MarketEnv) -> int:
    """The first day after those that a model is known to have trained or validated on."""
    dates, own = [getattr(brain, "last_seen", "1700-01-01")], getattr(brain, "env", None)
    if isinstance(own, VecEnv) and own.has_attr("spans"):
        market, days = (own.get_attr(name, 0)[0] for name in ("market", "days"))
        dates.append(f"{market.dates[days[-1]]:%Y-%m-%d}")
    return int(env.market.dates.searchsorted(max(dates), side="right"))


def is_picked_late(env_id: str) -> bool:
    return env_id in PORTFOLIO_ENVS and env_id != "Portfolio-v0"


def run_baselines(simulator: Simulator, days: range, classical: bool = True) -> tuple[dict[str, Track], list[str]]:
    """The baselines' tracks, and what should be said about them."""
    strategies = {"equal_weight": equal_weight(simulator), "buy_and_hold": buy_and_hold(simulator)}
    tracks, notes = (
        {name: Track.follow(simulator, strategy, days) for name, strategy in strategies.items()},
        [],
    )
    if index := index_simulator(simulator, days):
        tracks["index"] = Track.follow(index, buy_and_hold(index), days)
    else:
        tracks["index"] = tracks["equal_weight"]
        notes.append("These prices come without an index, so equal weight stands in for it.")
    for name, strategy in (classical_strategies(simulator) if classical else {}).items():
        tracks[name] = Track.follow(simulator, strategy, days)
        if isinstance(strategy, Refitted) and strategy.fallbacks:
            notes.append(f"{name} could not be fitted {strategy.fallbacks} times, and took equal weights then.")
    return tracks, notes


@threadpool_limits.wrap(limits=1)  # threads only contend over arrays this small
def judge(
    simulator: Simulator,
    members: Mapping[str, Strategy],
    days: range,
    in_sample: np.ndarray,
    *,
    classical: bool = True,
    trials: int = 1,
    risk_free: float = 0.0,
    picked_late: bool = False,
) -> Backtest:
    """Backtest the members as an ensemble, and each alone."""
    check_range("trials", trials, 1)
    check_range("risk_free", risk_free, -0.5, 1)
    if len(days) < 2 or not members:
        raise UserError("a backtest needs an agent and at least two days")
    strategy = ensemble(list(members.values()))
    track = Track.follow(simulator, strategy, days)
    alone, warnings = {}, []
    for name, member in members.items():
        own = Track.follow(simulator, member, days) if len(members) > 1 else track
        alone[name] = own.figures(risk_free)
        findings = diagnose_agent(member, own) if isinstance(member, Agent) else []
        warnings += [f"{name}: {finding}" if len(members) > 1 else finding for finding in findings]
    tracks, notes = run_baselines(simulator, days, classical)
    warnings += diagnose_universe(track, picked_late) + notes
    contenders = {"agent": strategy, "equal_weight": equal_weight(simulator)}
    windows = {name: figures for name, s in contenders.items() if (figures := paper_windows(simulator, s, days))}
    return Backtest({"agent": track, **tracks}, in_sample, windows, alone, warnings, trials, risk_free)
