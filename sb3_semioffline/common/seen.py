"""The last day that a model has learned from. A backtest labels the days up to it as in-sample."""

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_semioffline.common.env_access import AnyEnv, market_envs
from sb3_semioffline.data.times import latest

# SB3 saves a model's attributes with it, so this one is still there after `load`, for any algorithm.
ATTRIBUTE = "last_seen"


def last_day_of(env: AnyEnv | None) -> str | None:
    """The last date of a market env's span."""
    return latest(*(inner.market.prices.label(inner.days[-1]) for inner in market_envs(env)))


def last_seen(agent: object) -> str | None:
    """The last date that a model or policy is known to have trained or validated on."""
    dates = [getattr(agent, ATTRIBUTE, None)]
    if isinstance(agent, BaseAlgorithm):
        dates.append(last_day_of(agent.get_env()))
    return latest(*dates)


def mark_seen(model: BaseAlgorithm, date: str | None = None) -> None:
    """Record that the model has seen the days of its own env, and those up to ``date``."""
    last_day = latest(last_seen(model), date)
    for holder in (model, model.policy):
        setattr(holder, ATTRIBUTE, last_day)
