"""
Code that settings name: wrappers, callbacks, networks, optimisers, policies, costs and objectives.

A run stores each as its dotted name. A name that the user types is imported. One that a run's file holds never
is: its module must be loaded already, and the class must be of the kind that the setting takes.
"""

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_semioffline.errors import UserError, one_line
from sb3_semioffline.simulation.costs import Cost
from sb3_semioffline.simulation.objectives import NAMED_OBJECTIVES
from sb3_semioffline.zoo.registry import REGISTERED, Registration


class Kind(NamedTuple):
    """:param home: The module in which a name without dots is looked up"""

    base: type
    home: str


KINDS = {
    "policy": Kind(BasePolicy, "stable_baselines3.common.policies"),
    "activation_fn": Kind(th.nn.Module, "torch.nn"),
    "optimizer_class": Kind(th.optim.Optimizer, "torch.optim"),
    "features_extractor_class": Kind(BaseFeaturesExtractor, "stable_baselines3.common.torch_layers"),
    "replay_buffer_class": Kind(ReplayBuffer, "stable_baselines3.common.buffers"),
    "env_wrapper": Kind(gym.Wrapper, "gymnasium.wrappers"),
    "callback": Kind(BaseCallback, "stable_baselines3.common.callbacks"),
    "costs": Kind(Cost, "sb3_semioffline.simulation.costs"),
}
# These settings take several classes, each with its own arguments.
LISTS = ("env_wrapper", "callback")
# As rl-zoo's configs write them.
ABBREVIATIONS = {"nn": "torch.nn", "th": "torch", "optim": "torch.optim", "gym": "gymnasium"}

# A class's name, and the arguments to make it with.
Part = dict[str, dict[str, Any]]

# The classes that this process was given, by name. One that is defined in a function can be found only here.
_GIVEN: dict[str, Any] = {}


def import_package(module: str) -> None:
    """Import a module that the user named, also from the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(f"cannot import {module}: {one_line(error)}") from error


def _split(setting: str, name: str) -> tuple[str, str]:
    """The module and the class."""
    module, _, attribute = name.replace(":", ".").rpartition(".")
    first, dot, rest = module.partition(".")
    module = ABBREVIATIONS.get(first, first) + dot + rest
    return module or KINDS[setting].home, attribute


def name_of(setting: str, given: object, may_import: bool) -> str:
    """The name under which a run stores a class, which is given as itself or by name."""
    if isinstance(given, str):
        if not may_import:
            return given
        import_package(_split(setting, given)[0])
        _GIVEN[given] = find_class(setting, given)
        return given
    if not (isinstance(given, type) and issubclass(given, KINDS[setting].base)):
        raise UserError(f"{setting} takes a subclass of {KINDS[setting].base.__name__}, or its name, not {given!r:.60}")
    name = f"{given.__module__}.{given.__qualname__}"
    _GIVEN[name] = given
    return name


def find_class(setting: str, name: str) -> type:
    """The class of a stored name."""
    module, attribute = _split(setting, name)
    found = _find(setting, name)
    base = KINDS[setting].base
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{setting} takes a subclass of {base.__name__}, and {module} has none named {attribute!r}")
    return found


def _find(setting: str, name: str) -> object:
    """Nothing is imported."""
    module, attribute = _split(setting, name)
    if name not in _GIVEN and module not in sys.modules:
        raise UserError(
            f"the {setting} {name!r} is in a module that is not loaded, and a run's files never import anything. "
            f"If you trust it, add --gym-packages {module}, or import it first"
        )
    # `vars` passes over a module's `__getattr__`, which could import.
    return _GIVEN.get(name) or vars(sys.modules[module]).get(attribute)


def as_parts(setting: str, given: object, may_import: bool) -> list[Part]:
    """From rl-zoo's forms: a class, a mapping of a class to its arguments, or a list of those."""
    if given is None:
        return []
    parts = []
    for item in given if isinstance(given, list | tuple) else [given]:
        with_arguments: Mapping[Any, Any] = item if isinstance(item, Mapping) else {item: {}}
        for part, arguments in with_arguments.items():
            if not isinstance(arguments or {}, Mapping):
                raise UserError(
                    f"a class and its arguments are written '{setting}:{{my_parts.MyClass: {{k: 0.5}}}}', "
                    f"so {part} cannot have the value {arguments!r}"
                )
            parts.append({name_of(setting, part, may_import): dict(arguments or {})})
    return parts


def with_names(settings: Mapping[str, Any], may_import: bool) -> dict[str, Any]:
    """An algorithm's settings with each class in them replaced by its name."""
    named = dict(settings)
    for setting, value in settings.items():
        if setting in LISTS:
            named[setting] = as_parts(setting, value, may_import)
        elif setting == "policy" and isinstance(value, str) and "." not in value:
            continue  # one of the algorithm's aliases, such as MlpPolicy
        elif setting in KINDS and value is not None:
            named[setting] = name_of(setting, value, may_import)
        elif setting == "policy_kwargs" and isinstance(value, Mapping):
            named[setting] = with_names(value, may_import)
        elif setting == "env_kwargs" and isinstance(value, Mapping):
            named[setting] = env_with_names(value, may_import)
    return named


def _is_own_objective(setting: object) -> bool:
    return isinstance(setting, str) and setting not in NAMED_OBJECTIVES and "." in setting


def env_with_names(settings: Mapping[str, Any], may_import: bool) -> dict[str, Any]:
    """An env's settings with a function as its name, and each cost as its class's name and its fields."""
    named = dict(settings)
    objective = settings.get("objective")
    if callable(objective):
        if not inspect.isfunction(objective):
            raise UserError("a run stores its objective by name, so it must be a function that `def` has made")
        named["objective"] = f"{objective.__module__}.{objective.__qualname__}"
        _GIVEN[named["objective"]] = objective
    elif may_import and _is_own_objective(objective):
        import_package(_split("objective", str(objective))[0])
        _GIVEN[str(objective)] = _find("objective", str(objective))
    if "costs" in settings:
        costs = settings["costs"] if isinstance(settings["costs"], list | tuple) else [settings["costs"]]
        described = [{type(cost): dict(cost)} if isinstance(cost, Cost) else cost for cost in costs]
        named["costs"] = as_parts("costs", described, may_import)
    return named


def env_with_objects(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of ``env_with_names``."""
    made = dict(settings)
    if _is_own_objective(name := settings.get("objective")):
        made["objective"] = _find("objective", str(name))
        if not inspect.isfunction(made["objective"]):
            raise UserError(f"the objective {name!r} is not a Python function")
    if "costs" in settings:
        made["costs"] = [cost if isinstance(cost, Cost) else make_part("costs", cost) for cost in settings["costs"]]
    return made


def with_classes(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of ``with_names``, for the settings that take one class."""
    return {
        setting: find_class(setting, value) if setting in KINDS and isinstance(value, str) else value
        for setting, value in settings.items()
    }


def make_part(setting: str, part: Part, *first_arguments: object) -> Any:
    """Construct a wrapper, a callback or a cost."""
    ((name, arguments),) = part.items()
    part_class = find_class(setting, name)
    try:
        return part_class(*first_arguments, **arguments)
    except TypeError as error:
        raise UserError(f"cannot make the {setting} {name} with the arguments {arguments}: {error}") from error


class Extensions(NamedTuple):
    """The user's own classes, to be sent to another process. Unpickling them there imports their modules."""

    algorithms: dict[str, Registration]
    classes: dict[str, Any]

    @classmethod
    def of(cls, algo: str, class_names: list[str]) -> "Extensions":
        algorithms = {algo: REGISTERED[algo]} if algo in REGISTERED else {}
        return cls(algorithms, {name: _GIVEN[name] for name in class_names if name in _GIVEN})

    def install(self) -> None:
        REGISTERED.update(self.algorithms)
        _GIVEN.update(self.classes)
