"""Checking a config's settings against the constructor that will take them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, create_model
from stable_baselines3.common.policies import BasePolicy

from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.settings import Count, NonNegative, Number, Settings, Share, Whole
from sb3_semioffline.zoo.parts import KINDS, find_class
from sb3_semioffline.zoo.registry import algorithm_class

# The run supplies these itself.
NOT_SETTINGS = {"policy", "env", "seed", "device", "verbose", "tensorboard_log"}
# SB3 annotates its settings with bare types. These limits lie well above real use.
LIMITS = {
    "batch_size": Annotated[Count, Field(le=65_536)],
    "buffer_size": Annotated[Count, Field(le=100_000_000)],
    "n_steps": Annotated[Count, Field(le=1_000_000)],
    "learning_starts": Annotated[Whole, Field(ge=0)],
    "max_grad_norm": NonNegative | None,
    "gamma": Share,
    "tau": Share,
}
PLAIN_TYPES = {int: Whole, float: Number, bool: bool, int | None: Whole | None, float | None: Number | None}
# rl-zoo's way to give an `action_noise`, which is an object.
NOISE_SETTINGS = {"noise_type": Literal["normal", "ornstein-uhlenbeck"] | None, "noise_std": NonNegative}


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The settings of a constructor, with those that it passes on to its parent as ``**kwargs``."""
    found: dict[str, inspect.Parameter] = {}
    for parent in cls.__mro__:
        if "__init__" not in vars(parent):
            continue
        own = inspect.signature(parent).parameters.values()
        for parameter in own:
            name = parameter.name
            is_internal = name in NOT_SETTINGS or name.startswith("_")
            takes_unknown_class = name.endswith("_class") and name not in KINDS
            if parameter.default is not parameter.empty and not is_internal and not takes_unknown_class:
                found.setdefault(name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
            break
    return found


def _type_to_check(parameter: inspect.Parameter) -> Any:
    """A config holds text for some objects, such as a schedule. Those are left for the constructor to check."""
    annotation = parameter.annotation
    if parameter.name in LIMITS:
        return LIMITS[parameter.name] | None if parameter.default is None else LIMITS[parameter.name]
    if parameter.name in KINDS:
        return Any
    if any(get_origin(part) in (Annotated, Literal) for part in (annotation, *get_args(annotation))):
        return Any if parameter.name in ("learning_rate", "clip_range") else annotation
    return PLAIN_TYPES.get(annotation, Any)


def with_defaults(kind: str, cls: type, given: object, also_known: Sequence[str] = ()) -> dict[str, Any]:
    """
    Check settings against a constructor, and add its plain defaults, so that a run outlives changes to them.

    :param kind: What an error calls such a setting
    :param also_known: Names that the caller has taken out, which an error lists too
    """
    if not isinstance(given, Mapping):
        raise UserError(f"{kind}s must be a mapping of names to values, not {given!r}")
    known = parameters(cls)
    types = {name: _type_to_check(parameter) for name, parameter in known.items()}
    if known.pop("action_noise", None):
        del types["action_noise"]
        types |= NOISE_SETTINGS
    for name in given:
        check_choice(kind, name, sorted([*types, *also_known]))

    # Each field has an alias, since a setting's name could clash with one of pydantic's own.
    fields: dict[str, Any] = {f"field{i}": (types[name], Field(alias=name)) for i, name in enumerate(given)}
    checked = create_model("Given", __base__=Settings, **fields)(**given)
    values = dict(zip(given, dict(checked).values(), strict=True))
    plain = bool | int | float | str | None
    return {
        name: parameter.default for name, parameter in known.items() if isinstance(parameter.default, plain)
    } | values


def policy_class(algo: str, policy: str) -> type[BasePolicy]:
    """:param policy: One of the algorithm's aliases, or a class's dotted name"""
    if "." in policy:
        return find_class("policy", policy)
    aliases = algorithm_class(algo).policy_aliases
    check_choice("policy", policy, aliases)
    return aliases[policy]


def resolve_hyperparams(
    algo: str, policy: str, given: Mapping[str, Any], also_known: Sequence[str] = ()
) -> dict[str, Any]:
    """Every setting of an algorithm and of its policy."""
    hyperparams = with_defaults(f"{algo} hyperparameter", algorithm_class(algo), given, also_known)
    given_to_policy = hyperparams.get("policy_kwargs") or {}
    chosen_policy = policy_class(algo, policy)
    resolved = with_defaults("policy setting", chosen_policy, given_to_policy)
    # SB3's algorithms pass some of their policies' settings themselves, so only our own policies get their defaults.
    recorded = resolved if chosen_policy.__module__.startswith("sb3_semioffline") else given_to_policy
    hyperparams["policy_kwargs"] = {name: resolved[name] for name in recorded}
    return hyperparams
