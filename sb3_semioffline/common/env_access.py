"""Finding the market behind an env that a user hands over, and the wrappers in between."""

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecVideoRecorder,
)

from sb3_semioffline.envs.batched import BatchedEnv
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator

AnyEnv = gym.Env | VecEnv

# These only watch: they change no observation, action or reward.
WATCHING_WRAPPERS = (
    Monitor,
    VecMonitor,
    VecCheckNan,
    VecVideoRecorder,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
)


class TrainingMarket(NamedTuple):
    """A portfolio's simulator, and the days on which a learner may look ahead."""

    simulator: PortfolioSimulator
    days: range


def layers(env: AnyEnv) -> Iterator[AnyEnv]:
    """The env, then all that it wraps, outermost first."""
    yield env
    if isinstance(env, VecEnvWrapper):
        yield from layers(env.venv)
    elif isinstance(env, gym.Wrapper):
        yield from layers(env.env)
    elif isinstance(env, DummyVecEnv):
        for inner in env.envs:
            yield from layers(inner)


def changing_wrappers(env: AnyEnv) -> list[AnyEnv]:
    """The layers that may change what an agent sees, does or earns. Envs in other processes may hide some."""
    plain = (MarketEnv, BatchedEnv, DummyVecEnv)
    return [layer for layer in layers(env) if not isinstance(layer, plain) and type(layer) not in WATCHING_WRAPPERS]


def names_of(wrappers: list[AnyEnv]) -> str:
    return ", ".join(dict.fromkeys(type(wrapper).__name__ for wrapper in wrappers))


def market_envs(env: AnyEnv | None) -> list[MarketEnv]:
    """The distinct market envs inside ``env``; none if it is another kind of env."""
    if isinstance(env, gym.Env):
        inner = [env.unwrapped]
    elif isinstance(env, VecEnv) and isinstance(batch := env.unwrapped, BatchedEnv):
        inner = [batch.env]
    elif isinstance(env, VecEnv) and env.has_attr("market_spec"):
        inner = env.get_attr("unwrapped")
    else:
        inner = []
    return [one for one in inner if isinstance(one, MarketEnv)]


def are_alike(envs: list[MarketEnv]) -> bool:
    """Whether the envs trade the same days of the same market, on the same terms."""

    def identity(env: MarketEnv) -> tuple[object, ...]:
        return env.days, env.simulator.mandate, env.simulator.settings, env.market.names

    first, *others = envs
    return all(
        identity(other) == identity(first)
        # Envs in other processes hold copies of the market.
        and (other.market is first.market or other.market.digest == first.market.digest)
        for other in others
    )


def one_market_env(env: AnyEnv | None, purpose: str) -> MarketEnv:
    """
    The market env inside ``env``, or an error if there is none or there are several that differ.

    :param purpose: What needs it, as the error names it
    """
    envs = market_envs(env)
    if not envs:
        raise UserError(f"{purpose} takes one of this package's market envs, from gym.make or make_vec_env")
    if not are_alike(envs):
        raise UserError(f"{purpose} takes one market, and the envs of this VecEnv differ in prices, days or settings")
    return envs[0]


def lookup_simulator(env: AnyEnv | None) -> PortfolioSimulator | None:
    """The simulator in whose market the env's observations can be looked up by day, if there is one."""
    envs = market_envs(env)
    if env is None or not envs or not are_alike(envs):
        return None
    simulator = envs[0].simulator
    if not isinstance(simulator, PortfolioSimulator) or env.observation_space != simulator.observation_space:
        return None
    return None if any(isinstance(layer, VecNormalize) for layer in layers(env)) else simulator


def reads_market(env: AnyEnv) -> bool:
    """Whether ``training_market`` takes this env."""
    return lookup_simulator(env) is not None and market_envs(env)[0].span == "train" and not changing_wrappers(env)


def training_market(env: AnyEnv | None, purpose: str = "learning with hindsight") -> TrainingMarket:
    """
    For a learner that reads the market's arrays and does not step the env. It would pass over any wrapper.

    :param purpose: What needs it, as an error names it
    """
    inner = one_market_env(env, purpose)
    if not isinstance(inner.simulator, PortfolioSimulator) or inner.span != "train":
        raise UserError(f"{purpose} needs the training span of a portfolio env")
    assert env is not None
    if wrappers := changing_wrappers(env):
        raise UserError(
            f"{purpose} reads the market and never steps the env, so it cannot honour {names_of(wrappers)}; "
            "remove it, or use a learner that acts in the env, such as ppo, or scmdp_sac without its expert"
        )
    return TrainingMarket(inner.simulator, inner.days)
