"""Running an agent and the baselines over the same days, through the same account."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits

from sb3_semioffline import PORTFOLIO_ENVS
from sb3_semioffline.common.agents import Model, WeightFunction, make_agent
from sb3_semioffline.common.env_access import AnyEnv, changing_wrappers, names_of, one_market_env
from sb3_semioffline.common.seen import last_seen
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.evaluation.classical import CLASSICAL, classical_strategies, index_simulator
from sb3_semioffline.evaluation.diagnosis import (
    diagnose_agent,
    diagnose_mandate,
    diagnose_stuck_holdings,
    diagnose_universe,
)
from sb3_semioffline.evaluation.result import Backtest, figure_table
from sb3_semioffline.evaluation.strategies import WeightTable, mean_of
from sb3_semioffline.evaluation.track import Track, benchmark_track, paper_windows
from sb3_semioffline.evaluation.verdict import Verdict
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.side_data import side_paths
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.market.spec import as_list
from sb3_semioffline.settings import Count, Number, Settings
from sb3_semioffline.simulation.passive import buy_and_hold, equal_weight, passive_simulator
from sb3_semioffline.simulation.simulator import Simulator, Strategy

Decider: TypeAlias = Model | WeightFunction | pd.DataFrame

SIMPLE_BASELINES = ("equal_weight", "buy_and_hold", "index")


class BacktestOptions(Settings):
    """See ``backtest``. ``picked_late`` says that the universe is known to hold only survivors."""

    classical: bool = True
    baselines: str | Sequence[str] | None = None
    trials: Count = 1
    risk_free: Annotated[Number, Field(ge=-0.5, le=1)] = 0.0
    picked_late: bool = False

    def baseline_names(self) -> list[str]:
        if self.baselines is None:
            return [*SIMPLE_BASELINES, *(CLASSICAL if self.classical else ())]
        names = [name for name in as_list(self.baselines) if name not in ("none", "benchmark")]
        for name in names:
            check_choice("baseline", name, (*SIMPLE_BASELINES, *CLASSICAL, "none"))
        return names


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
    result = run_backtest(simulator, members, days, first_unseen, [prices], options)
    result.inputs = market_env.market_spec.paths() + side_paths(dict(simulator.mandate))
    return result


def is_picked_late(env_id: str) -> bool:
    """Whether the env has a list of assets of its own. Each was drawn up at the end of its period."""
    return env_id in PORTFOLIO_ENVS and env_id != "Portfolio-v0"


@threadpool_limits.wrap(limits=1)  # threads only contend over arrays this small
def run_backtest(
    simulator: Simulator,
    members: Mapping[str, Strategy],
    days: range,
    first_unseen: int,
    observed: Sequence[Prices],
    options: BacktestOptions,
) -> Backtest:
    """
    Backtest the members as an ensemble, and each alone.

    :param first_unseen: The first day on which no member trained or validated
    :param observed: The prices and features that the members read
    """
    if len(days) < 2 or not members:
        raise UserError("a backtest needs an agent and at least two days")
    if options.risk_free and simulator.mandate.cash_rate:
        raise UserError("the ratios are already above the mandate's cash_rate, so leave out risk_free")
    baseline_names = options.baseline_names()
    strategy = mean_of(list(members.values()))
    track = Track.follow(simulator, strategy, days)

    alone = {}
    warnings = []
    for name, member in members.items():
        own_track = track if len(members) == 1 else Track.follow(simulator, member, days)
        alone[name] = own_track.figures(options.risk_free)
        prefix = "" if len(members) == 1 else f"{name}: "
        warnings += [prefix + finding for finding in diagnose_agent(member, own_track)]
    warnings += diagnose_mandate(track)
    warnings += diagnose_stuck_holdings(strategy, track)
    warnings += diagnose_universe(track, options.picked_late)

    passive = passive_simulator(simulator)
    baselines, notes = run_baselines(simulator, days, baseline_names)
    warnings += notes
    if options.baselines and "index" in baseline_names and index_simulator(simulator, days) is None:
        warnings.append("These prices come without an index. In the files, equal weight stands in for it.")
    warnings += dict.fromkeys(note for prices in observed for note in prices.notes)
    windows = {"agent": paper_windows(simulator, strategy, days)}
    if "equal_weight" in baselines:
        windows["equal_weight"] = paper_windows(passive, equal_weight(passive), days)
    assessment = Verdict(
        agent=track,
        benchmark=baselines["benchmark"],
        in_sample=np.array(days) < first_unseen,
        leaks={name: trace for prices in observed for name, trace in leaking_features(prices).items()},
        trials=options.trials,
        risk_free=options.risk_free,
    )
    return Backtest(
        tracks={"agent": track, **baselines},
        assessment=assessment,
        windows=figure_table({name: figures for name, figures in windows.items() if figures}),
        members=figure_table(alone),
        warnings=warnings,
    )


def run_baselines(simulator: Simulator, days: range, names: Sequence[str]) -> tuple[dict[str, Track], list[str]]:
    """The tracks of the benchmark and of the named baselines, and what should be said about them."""
    passive = passive_simulator(simulator)
    fitted = classical_strategies(passive)
    simple = {"equal_weight": equal_weight(passive), "buy_and_hold": buy_and_hold(passive)}
    tracks = {"benchmark": benchmark_track(simulator, days)}
    notes = []
    for name in names:
        if name in simple:
            tracks[name] = Track.follow(passive, simple[name], days)
        elif name in fitted:
            tracks[name] = Track.follow(passive, fitted[name], days)
            if n_failed := fitted[name].fallbacks:
                notes.append(f"{name} could not be fitted {n_failed} times, and took equal weights then.")
        elif name == "index" and (index := index_simulator(simulator, days)):
            tracks[name] = Track.follow(index, buy_and_hold(index), days)
        elif name == "index":
            tracks[name] = tracks.get("equal_weight") or Track.follow(passive, simple["equal_weight"], days)
    return tracks, notes
