"""The algorithms that ``train`` knows by name. Listing them imports none."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from sb3_semioffline import ENVS
from sb3_semioffline.errors import UserError, check_choice

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

ENTRY_POINT_GROUP = "sb3_semioffline.algorithms"
PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package, and a clone beside it.
ZOO_CONFIGS = PACKAGE / "zoo_configs" if (PACKAGE / "zoo_configs").is_dir() else PACKAGE.parent / "zoo_configs"

BUILT_IN = {
    "scmdp_sac": "sb3_semioffline:SCMDPSAC",
    "hindsight": "sb3_semioffline:Hindsight",
    "boosted": "sb3_semioffline:Boosted",
    "dqn": "sb3_semioffline:KaimingDQN",
    "offline_sac": "sb3_semioffline:OfflineSAC",
    "bcq_sac": "sb3_semioffline:BCQSAC",
    "cql_sac": "sb3_semioffline:CQLSAC",
    "imitation": "sb3_semioffline:Imitation",
    "a2c": "stable_baselines3:A2C",
    "ddpg": "stable_baselines3:DDPG",
    "ppo": "stable_baselines3:PPO",
    "sac": "stable_baselines3:SAC",
    "td3": "stable_baselines3:TD3",
    "crossq": "sb3_contrib:CrossQ",
    "ppo_lstm": "sb3_contrib:RecurrentPPO",
    "qrdqn": "sb3_contrib:QRDQN",
    "tqc": "sb3_contrib:TQC",
    "trpo": "sb3_contrib:TRPO",
}

ZooConfig = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Registration:
    algorithm: "type[BaseAlgorithm]"
    config: ZooConfig | None = None


REGISTERED: dict[str, Registration] = {}


def register_algorithm(name: str, algorithm: "type[BaseAlgorithm]", config: ZooConfig | None = None) -> None:
    """
    Make an algorithm known to ``train``, to sweeps and to every command that opens its runs.

    An installed package can do the same with an entry point in the group ``sb3_semioffline.algorithms``.

    :param name: What ``--algo`` calls it: letters, digits and underscores
    :param algorithm: A subclass of SB3's ``BaseAlgorithm``
    :param config: Its default settings: a YAML file or a mapping, keyed by env id or ``default``, like those in
        ``zoo_configs``. They are laid over those of the nearest built-in algorithm that it inherits from
    """
    from stable_baselines3.common.base_class import BaseAlgorithm

    if not re.fullmatch(r"\w+", name) or name in BUILT_IN:
        raise UserError(f"an algorithm needs a name of its own, in letters, digits and underscores, not {name!r}")
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)):
        raise UserError(f"{name} must be a subclass of SB3's BaseAlgorithm, not {algorithm!r}")
    if isinstance(config, Mapping):
        check_config_keys(name, config)
    REGISTERED[name] = Registration(algorithm, config)


def check_config_keys(name: str, config: Mapping[str, Any]) -> None:
    """Keys that start with an underscore are free, to hold YAML anchors."""
    for key in config:
        if key not in (*ENVS, "default") and not str(key).startswith("_"):
            raise UserError(f"the config of {name} must be keyed by env id or 'default', and has the key {key!r}")


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow enough to delay --help

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def algorithm_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *REGISTERED, *_installed()]))


def algorithm_class(name: str) -> "type[BaseAlgorithm]":
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if name not in REGISTERED and name in _installed():
        algorithm = resolve_name(_installed()[name])  # its module may register it, with a config
        REGISTERED.setdefault(name, Registration(algorithm))
    try:
        check_choice("algo", name, algorithm_names())
    except UserError as error:
        raise UserError(f"{error}. For one of your own, name its module with --gym-packages, or import it") from None
    return REGISTERED[name].algorithm


def name_of_algorithm(algorithm: type) -> str | None:
    """The name under which exactly this class is known."""
    return next((name for name in algorithm_names() if algorithm_class(name) is algorithm), None)


def zoo_configs(name: str) -> list[ZooConfig]:
    """Where an algorithm's default settings are: its parent's, then its own."""
    if name in BUILT_IN:
        return [ZOO_CONFIGS / f"{name}.yml"]
    algorithm = algorithm_class(name)
    built_in = {algorithm_class(built_in_name): built_in_name for built_in_name in BUILT_IN}
    parent = next((built_in[parent] for parent in algorithm.__mro__ if parent in built_in), None)
    inherited = [] if parent is None else zoo_configs(parent)
    own = REGISTERED[name].config
    if own is not None:
        return [*inherited, own]
    return inherited or [{"default": {}}]
