"""How a run did on days that it had never seen, beside what one had reason to expect."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import make_agent
from sb3_semioffline.evaluation.display import MAIN_FIGURES
from sb3_semioffline.evaluation.statistics import MIN_DAYS
from sb3_semioffline.evaluation.strategies import mean_of
from sb3_semioffline.evaluation.track import Track, benchmark_track
from sb3_semioffline.evaluation.verdict import Verdict
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.zoo.inference.ensemble import Ensemble

DEVIATIONS = 1.96  # a range of 95%


class Review(NamedTuple):
    """:param table: A row for the days that set the expectation, if there are any, and one for the days ``since``"""

    table: pd.DataFrame
    sentence: str


def review(ensemble: Ensemble) -> Review:
    """:param ensemble: One run, on the newer prices"""
    (run,) = ensemble.runs
    simulator = ensemble.simulator
    prices = simulator.market.prices
    last_day = len(prices.dates) - 1
    first_unseen = min(ensemble.first_unseen, last_day - 1)  # a return needs two closes
    old_last_day = days_up_to(prices, run.data["dates"][1]) - 1

    agent = mean_of(list(ensemble.agents.values()))
    strategies = {"since": (agent, range(first_unseen, last_day + 1))}
    if old_last_day - first_unseen >= MIN_DAYS and last_day > old_last_day:
        strategies = {
            "backtest": (agent, range(first_unseen, old_last_day + 1)),
            "since": (agent, range(old_last_day, last_day + 1)),
        }
    elif validation := run.data["validation"]:
        days = range(int(prices.dates.searchsorted(validation[0])), days_up_to(prices, validation[1]))
        validated = make_agent(run.model(simulator, validated=True), run.acting_env(simulator), last_day)
        strategies = {"validation": (validated, days), **strategies}

    verdicts = {}
    for name, (strategy, days) in strategies.items():
        verdicts[name] = Verdict.out_of_sample(
            Track.follow(simulator, strategy, days), benchmark_track(simulator, days)
        )
    table = pd.DataFrame({name: _figures(verdict) for name, verdict in verdicts.items()}).T.infer_objects()
    return Review(table, _judge(verdicts))


def _figures(verdict: Verdict) -> dict[str, object]:
    agent = verdict.agent
    figures = agent.figures()
    return {
        "start": agent.dates[0],
        "end": agent.dates[-1],
        **{name: np.nan if figures[name] is None else figures[name] for name in MAIN_FIGURES},
        "over_benchmark": (agent.returns - verdict.yardstick).mean() * agent.days_a_year,
        "sharpe_difference": verdict.sharpe_difference,
    }


def _judge(verdicts: dict[str, Verdict]) -> str:
    *earlier, gains = (verdict.agent.returns - verdict.yardstick for verdict in verdicts.values())
    made = f"On {len(gains):,} bars that it had never seen, it made {gains.sum():+.2%} over the benchmark."
    if not earlier:
        return f"{made} It had neither a test nor a validation span to set an expectation."
    (before,) = earlier
    expected = len(gains) * before.mean()
    # The new days scatter, and the earlier mean is uncertain too.
    margin = DEVIATIONS * before.std() * (len(gains) + len(gains) ** 2 / len(before)) ** 0.5
    place = "within" if abs(gains.sum() - expected) <= margin else "below" if gains.sum() < expected else "above"
    ground = "backtest" if "backtest" in verdicts else "validation, which chose the model and so flatters it,"
    return (
        f"{made} Its {ground} led one to expect {expected:+.2%}, with a 95% range of {expected - margin:+.2%} to "
        f"{expected + margin:+.2%}. The result is {place} that range."
    )
