"""Building a config's envs and its model. Nothing in a config is evaluated or imported."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.common.env_access import changing_wrappers, lookup_simulator, market_envs
from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.common.portfolio_algorithm import PortfolioAlgorithm
from sb3_semioffline.common.trust import with_trust
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.batched import make_env
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError, check_choice, import_extra
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.hyperparams import policy_class, resolve_hyperparams
from sb3_semioffline.zoo.markets import OTHER_ENV, other_settings, read_other_market
from sb3_semioffline.zoo.parts import Part, env_with_objects, make_part, with_classes
from sb3_semioffline.zoo.registry import algorithm_class

SCHEDULES = ("learning_rate", "clip_range")
NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
SPANS = ("span", "validation_start", "test_start")  # the run's own market sets them for all
DEFAULT_NOISE_STD = 0.1


def wrap(env: gym.Env, wrappers: Sequence[Part]) -> gym.Env:
    for wrapper in wrappers:
        env = make_part("env_wrapper", wrapper, env)
    return env


def vectorise(env: Any, n_envs: int, wrappers: Sequence[Part], frame_stack: int) -> VecEnv:
    """One of this package's envs as a VecEnv. It is natively batched unless a gymnasium wrapper needs single envs."""

    def make_single() -> gym.Env:
        return wrap(Monitor(copy(env)), wrappers)  # copies share the market

    batch = DummyVecEnv([make_single] * n_envs) if wrappers else env.batched(n_envs)
    return VecFrameStack(batch, frame_stack) if frame_stack > 1 else batch


def schedule(name: str, value: object) -> float | Callable[[float], float]:
    """A number, or rl-zoo's ``lin_3e-4`` for a linear decay to zero."""
    text = str(value)
    try:
        start = float(text.removeprefix("lin_"))
    except ValueError:
        start = np.nan
    if not 0 <= start < np.inf:
        raise UserError(f"{name} must be a number of at least 0, or a decay such as lin_3e-4, not {value!r}")
    return LinearSchedule(start, 0.0, 1.0) if text.startswith("lin_") else start


def constructor_arguments(config: Config, env: VecEnv) -> dict[str, Any]:
    """The config's hyperparameters, with objects for what it holds as text."""
    arguments = with_classes(resolve_hyperparams(config.algo, config.policy, config.hyperparams))
    arguments["policy_kwargs"] = with_classes(arguments["policy_kwargs"])
    for name in SCHEDULES:
        if name in arguments:
            arguments[name] = schedule(name, arguments[name])
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])

    noise_type = arguments.pop("noise_type", None)
    noise_std = arguments.pop("noise_std", None)
    if noise_type is not None:
        mean = np.zeros(env.action_space.shape or ())
        arguments["action_noise"] = NOISES[noise_type](
            mean, mean + (DEFAULT_NOISE_STD if noise_std is None else noise_std)
        )
    elif noise_std is not None:
        raise UserError("noise_std needs a noise_type: normal or ornstein-uhlenbeck")
    return arguments


def _construct(config: Config, env: VecEnv, trusted: bool, arguments: dict[str, Any]) -> BaseAlgorithm:
    policy: type[BasePolicy] = policy_class(config.algo, config.policy)
    construct: Callable[..., BaseAlgorithm] = algorithm_class(config.algo)
    try:
        return construct(with_trust(policy) if trusted else policy, env, **arguments)
    except UserError:
        raise
    except (AssertionError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise UserError(f"{config.algo} cannot run with these settings: {error}") from error


def _takes_compact_replay(config: Config, env: VecEnv, arguments: dict[str, Any]) -> bool:
    """Whether it is one of SB3's own off-policy algorithms, whose buffer would copy the market into each transition."""
    algorithm = algorithm_class(config.algo)
    is_stock = algorithm.__module__.startswith(("stable_baselines3", "sb3_contrib"))
    if not (is_stock and issubclass(algorithm, OffPolicyAlgorithm)):
        return False
    is_plain = arguments.get("replay_buffer_class") is None and arguments.get("n_steps", 1) == 1
    return is_plain and lookup_simulator(env) is not None and not changing_wrappers(env)


def add_other_markets(model: BaseAlgorithm, config: Config, stored: Sequence[Prices] | None = None) -> None:
    """:param stored: Their prices, for a run that has read them before"""
    if not config.other_markets:
        return
    if not isinstance(model, PortfolioAlgorithm):
        raise UserError(f"{config.algo} learns from one market; hindsight, scmdp_sac and boosted take several")
    own = market_envs(model.get_env())[0]
    for number, changes in enumerate(config.other_markets):
        for name in changes:
            check_choice("setting of another market", name, [name for name in own.setting_names() if name not in SPANS])
        settings = env_with_objects(config.env_kwargs | changes)
        prices = read_other_market(own, settings) if stored is None else stored[number]
        env = make_env(OTHER_ENV, **other_settings(own, settings, prices))
        if env.market.names != own.market.names:
            raise UserError(f"all markets need the same indicators and features, and those of {prices.source} differ")
        model.add_env(vectorise(env, config.n_envs, config.env_wrapper, config.frame_stack))


def other_market_envs(model: BaseAlgorithm) -> list[MarketEnv]:
    return [market_envs(env)[0] for env in model.other_envs] if isinstance(model, PortfolioAlgorithm) else []


def make_model(
    config: Config, env_kwargs: dict[str, Any], device: str = "cpu", tensorboard_log: str | None = None
) -> BaseAlgorithm:
    """A new model on its training env."""
    check_choice("device", device, ("cpu", "cuda", "auto", *(f"cuda:{i}" for i in range(th.cuda.device_count()))))
    if device.startswith("cuda") and not th.cuda.is_available():
        raise UserError("torch finds no CUDA device here; use --device cpu")
    if tensorboard_log:
        import_extra("tensorboard", "tensorboard")
    if config.n_threads:
        th.set_num_threads(config.n_threads)

    env = vectorise(
        make_env(config.env, **env_with_objects(env_kwargs)), config.n_envs, config.env_wrapper, config.frame_stack
    )
    arguments = constructor_arguments(config, env)
    arguments |= {"seed": config.seed, "device": device, "tensorboard_log": tensorboard_log}
    compact_replay = _takes_compact_replay(config, env, arguments)
    if compact_replay:
        arguments["replay_buffer_class"] = MarketReplayBuffer
    tilts_benchmark = any(market.simulator.zero_is_benchmark for market in market_envs(env))
    weighs_evidence = config.validation is not None and config.validation["evidence"] is not None

    model = _construct(config, env, tilts_benchmark and weighs_evidence, arguments)
    if hasattr(model, "n_threads"):
        model.n_threads = config.n_threads
    if compact_replay:
        assert isinstance(model, OffPolicyAlgorithm) and isinstance(model.replay_buffer, MarketReplayBuffer)
        model.replay_buffer.attach(env)
    return model


class _Spaces(gym.Env):
    """As much of an env as rebuilding a model needs."""

    def __init__(self, env: VecEnv):
        self.observation_space = env.observation_space
        self.action_space = env.action_space


def _no_optimizer(*args: object, **kwargs: object) -> None:
    """Stands in for an optimiser, the first of which takes torch a second to load."""


def make_acting_model(config: Config, env: VecEnv, trusted: bool, device: str) -> BaseAlgorithm:
    """
    A model that only predicts: it has no replay to speak of, and no optimisers.

    :param env: Gives the spaces; the model does not keep it
    :param trusted: Whether its policy has a trust
    """
    arguments = constructor_arguments(config, env)
    arguments["device"] = device
    if "buffer_size" in arguments:
        arguments["buffer_size"] = 1
    if isinstance(arguments.get("ent_coef"), str):  # a learned one has an optimiser of its own
        arguments["ent_coef"] = 1.0
    arguments["policy_kwargs"]["optimizer_class"] = _no_optimizer
    with warnings.catch_warnings():  # SB3's advice is about training
        warnings.simplefilter("ignore", UserWarning)
        return _construct(config, DummyVecEnv([partial(_Spaces, env)]), trusted, arguments)


def make_keep_best(config: Config, env_kwargs: dict[str, Any], model: BaseAlgorithm) -> KeepBest | None:
    """The config's validation, on envs that are wrapped as the model's are."""
    if config.validation is None:
        return None
    settings = dict(config.validation)
    changes = settings.pop("env_kwargs") | ({"span": "validation"} if config.env in MARKET_ENVS else {})
    envs = [make_env(config.env, **env_with_objects(env_kwargs | changes))]
    for other in other_market_envs(model):
        if other.spans.validation:
            envs.append(
                make_env(OTHER_ENV, **env_with_objects(other.settings() | {"data": other.market.prices} | changes))
            )
    n_envs = settings.pop("n_envs")
    return KeepBest([vectorise(env, n_envs, config.env_wrapper, config.frame_stack) for env in envs], **settings)
