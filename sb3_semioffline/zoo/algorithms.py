"""The algorithms that the command line knows, and building one from plain settings."""

import inspect
from importlib import import_module
from typing import Any

from sb3_semioffline.errors import UserError, check_choice, check_range

ALGORITHMS = {
    "scmdp_sac": "sb3_semioffline:SCMDPSAC",
    "hindsight": "sb3_semioffline:Hindsight",
    "dqn": "sb3_semioffline:KaimingDQN",
    "offline_sac": "sb3_semioffline:OfflineSAC",
    "bcq_sac": "sb3_semioffline:BCQSAC",
    "cql_sac": "sb3_semioffline:CQLSAC",
    "imitation": "sb3_semioffline:Imitation",
    "sac": "stable_baselines3:SAC",
    "ppo": "stable_baselines3:PPO",
    "tqc": "sb3_contrib:TQC",
    "qrdqn": "sb3_contrib:QRDQN",
}
TIED_TO_TICKERS = ("dqn", "sac", "ppo", "tqc", "qrdqn")  # they read the observation as one flat vector
# The run supplies these, or they take objects, which a config file cannot hold.
NOT_SETTINGS = {"policy", "env", "seed", "device", "verbose", "tensorboard_log", "action_noise"}
ACTIVATIONS = ("ReLU", "Tanh", "SiLU", "ELU", "GELU", "LeakyReLU")
RANGES = {
    "batch_size": (1,),
    "buffer_size": (1,),
    "n_steps": (1,),
    "gamma": (0, 1),
    "tau": (0, 1),
    "width": (2,),
    "latent_dim": (1,),
}


def algorithm_class(name: str) -> Any:
    check_choice("algo", name, ALGORITHMS)
    module, attribute = ALGORITHMS[name].split(":")
    return getattr(import_module(module), attribute)


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The settings of a constructor, with those that it passes on to its parent as ``**kwargs``."""
    found: dict[str, inspect.Parameter] = {}
    for parent in cls.__mro__:
        if "__init__" not in vars(parent):
            continue
        own = inspect.signature(parent).parameters
        found |= {
            name: parameter
            for name, parameter in own.items()
            if parameter.default is not parameter.empty
            and name not in found.keys() | NOT_SETTINGS
            and not name.startswith("_")
            and not name.endswith("_class")
        }
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
            break
    return found


def with_defaults(kind: str, cls: type, given: Any) -> dict[str, Any]:
    """Check settings against a constructor and add its defaults, so that a run outlives changes to them."""
    if not isinstance(given, dict):
        raise UserError(f"{kind}s must be a mapping of names to values, not {given!r}")
    known, settings = parameters(cls), dict(given)
    for name, value in given.items():
        check_choice(kind, name, sorted(known))
        annotation = known[name].annotation
        if annotation == float | None and value is not None:
            annotation = float
        if annotation is bool:
            check_choice(name, value, (True, False))
        elif annotation in (int, float):
            signed = name.endswith(("_init", "_freq", "gradient_steps", "stop_at"))
            check_range(name, value, *RANGES.get(name, (-1e15 if signed else 0, 1e15)))
            if annotation is int and value != int(value):
                raise UserError(f"{name} must be a whole number, not {value!r}")
            settings[name] = annotation(value)
    plain = bool | int | float | str | None
    return {name: p.default for name, p in known.items() if isinstance(p.default, plain)} | settings


def resolve_hyperparams(algo: str, policy: str, given: dict[str, Any]) -> dict[str, Any]:
    cls = algorithm_class(algo)
    check_choice("policy", policy, cls.policy_aliases)
    hyperparams = with_defaults(f"{algo} hyperparameter", cls, given)
    policy_class, policy_kwargs = cls.policy_aliases[policy], hyperparams.get("policy_kwargs") or {}
    resolved = with_defaults("policy setting", policy_class, policy_kwargs)
    # SB3's algorithms pass some of their policies' settings themselves, so those defaults are left out.
    ours = policy_class.__module__.startswith("sb3_semioffline")
    hyperparams["policy_kwargs"] = {name: resolved[name] for name in (resolved if ours else policy_kwargs)}
    return hyperparams


def schedule(name: str, value: Any) -> Any:
    """A number, or rl-zoo's ``lin_3e-4`` for a linear decay to zero."""
    from stable_baselines3.common.utils import LinearSchedule

    if isinstance(value, str) and value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    check_range(name, value, 0, 1e30)
    return value


def build_model(
    algo: str, policy: str, env: Any, hyperparams: dict[str, Any], *, learns: bool = True, **run_settings: Any
) -> Any:
    """
    Construct an algorithm from plain values. Nothing in them is evaluated or imported.

    :param learns: False leaves out the replay and the optimisers, the first of which takes torch a second to load
    """
    from torch import nn

    from sb3_semioffline.common.env_access import lookup_simulator
    from sb3_semioffline.common.market_buffer import MarketReplayBuffer

    kwargs = resolve_hyperparams(algo, policy, hyperparams)
    policy_kwargs = kwargs["policy_kwargs"]
    if not learns:
        kwargs |= {name: 1 for name in ("buffer_size", "ent_coef") if name in kwargs}
        kwargs |= {"batch_size": kwargs["n_steps"]} if algo == "ppo" else {}  # or it warns of a short rollout
        policy_kwargs["optimizer_class"] = lambda *_, **__: None
    if "activation_fn" in policy_kwargs:
        activation = str(policy_kwargs["activation_fn"]).removeprefix("nn.")
        check_choice("activation_fn", activation, ACTIVATIONS)
        policy_kwargs["activation_fn"] = getattr(nn, activation)
    if isinstance(kwargs.get("train_freq"), list):
        kwargs["train_freq"] = tuple(kwargs["train_freq"])
    compact_replay = learns and algo in ("sac", "tqc") and lookup_simulator(env) is not None
    if compact_replay:
        kwargs["replay_buffer_class"] = MarketReplayBuffer
    try:
        kwargs |= {name: schedule(name, kwargs[name]) for name in ("learning_rate", "clip_range") if name in kwargs}
        model = algorithm_class(algo)(policy, env, **kwargs, **run_settings)
    except UserError:
        raise
    except (AssertionError, TypeError, ValueError, MemoryError) as error:
        raise UserError(f"{algo} cannot run with these settings: {error}") from error
    if compact_replay:
        model.replay_buffer.attach(env)
    return model
