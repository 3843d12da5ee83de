"""
Which inputs foretell anything on the training days.

Returns are nearly all noise, and a network fits some of it with every input that it is given. So before training,
each input is tested by itself, and is scaled down unless the evidence for it is clear.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_semioffline.common.day_table import in_turn
from sb3_semioffline.common.env_access import TrainingMarket
from sb3_semioffline.common.inputs import asset_mean, make_inputs
from sb3_semioffline.common.market_view import CONSTANT, LEAST_RELEVANCE, asset_inputs, market_inputs
from sb3_semioffline.common.validation import FLAT, earned_trust, t_statistic
from sb3_semioffline.market.arrays import total
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator

EVIDENCE = 2.5  # the t-statistic up to which an input counts for nothing; noise passes it once in 80 tests
RETURN_LIMIT = 4  # in deviations; one wild return is no evidence
# One market has too few bull and bear spells to single out its own trend, the usual ground for stepping aside. So
# that always counts. Whether timing by it is trusted is decided after training.
MARKET_TREND = "trend_63"
DECIMALS = 9


class Relevance(NamedTuple):
    """See ``MarketView``."""

    asset: th.Tensor
    market: th.Tensor


def decision_days(training: TrainingMarket) -> np.ndarray:
    """The days whose ``earnable_returns`` end within the span."""
    return np.arange(training.days.start, training.days.stop - 1 - training.simulator.broker.fill_delay)


def earnable_returns(simulator: PortfolioSimulator, days: np.ndarray) -> np.ndarray:
    """Days x assets: the first return that an order at each close can earn, from its fill to the next fill."""
    prices = simulator.broker.fill_prices
    fills = days + simulator.broker.fill_delay
    return prices[fills + 1] / prices[fills] - 1


def surprises(returns: th.Tensor, present: th.Tensor) -> th.Tensor:
    """Each asset's return less the day's mean, in units of the day's deviation."""
    relative = (returns - asset_mean(returns, present)) * present
    deviation = asset_mean(relative.square(), present).sqrt()
    return (relative / (deviation + FLAT)).clamp(-RETURN_LIMIT, RETURN_LIMIT)


def measure_relevance(markets: Sequence[TrainingMarket]) -> Relevance:
    """The evidence of all these markets together."""
    linear, curved, timing = (np.concatenate(scores) for scores in zip(*map(_daily_scores, markets), strict=True))
    asset = np.maximum(_trust_in_each(linear), _trust_in_each(curved)).clip(min=LEAST_RELEVANCE)
    market = np.where(np.isin(markets[0].simulator.market.names, MARKET_TREND), 1, _trust_in_each(timing))
    return Relevance(th.as_tensor(asset).float(), th.as_tensor(market).float())


def _daily_scores(training: TrainingMarket) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    Days x inputs, three times: what betting on each input would have made. The bets are on assets by the input, on
    assets by its size either way, and on the benchmark by the input's mean.
    """
    simulator = training.simulator
    linear, curved, means, worths = [], [], [], []
    for days, observation in in_turn(simulator, decision_days(training)):
        inputs = make_inputs(observation)
        returns = earnable_returns(simulator, days)
        surprise = surprises(th.as_tensor(returns).float()[..., None], inputs.present)
        own = asset_inputs(inputs)
        linear.append(asset_mean(own * surprise, inputs.present)[:, 0])
        curved.append(asset_mean(own.abs() * surprise, inputs.present)[:, 0])

        # By the objective, so that an input counts too if it foretells risk and the objective minds that.
        backdrop = simulator.backdrop(days, days + 1)
        weights = simulator.benchmark.weights(days)
        weights = weights if weights.any() else simulator.market.equal_weights(days)
        worths.append(simulator.objective.reward(total(weights * returns), backdrop))
        means.append(market_inputs(inputs)[:, 0].numpy())
    is_trend = np.isin(simulator.market.names, MARKET_TREND)
    timing = _timing_scores(np.concatenate(means, dtype=np.float64), np.concatenate(worths), is_trend)
    return np.concatenate(linear), np.concatenate(curved), timing


def _timing_scores(means: np.ndarray, worth: np.ndarray, is_trend: np.ndarray) -> np.ndarray:
    """Only what an input adds to the trend and to a constant counts."""
    trend = means[:, is_trend]
    constant = means[:, CONSTANT:]
    bets = np.hstack([_unexplained(means[:, :CONSTANT], np.hstack([trend, constant])), constant])
    surprise = _unexplained(worth, trend)
    return bets * surprise / (surprise.std() + FLAT)


def _unexplained(columns: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The residuals of a regression, without its rounding errors."""
    return (columns - known @ np.linalg.lstsq(known, columns)[0]).round(DECIMALS)


def _trust_in_each(scores: np.ndarray) -> np.ndarray:
    return np.array([earned_trust(abs(t_statistic(daily)), EVIDENCE) for daily in scores.T])
