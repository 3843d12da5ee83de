"""A run's settings: the zoo's defaults, with a preset and the user's changes laid over them."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from sb3_semioffline import ENVS, MARKET_ENVS, PORTFOLIO_ENVS
from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.envs.batched import EnvCount
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.settings import Count, Settings, Whole, checked
from sb3_semioffline.zoo.hyperparams import resolve_hyperparams, with_defaults
from sb3_semioffline.zoo.markets import split_markets
from sb3_semioffline.zoo.migration import read_stored_config
from sb3_semioffline.zoo.parsing import merge, merge_all, read_yaml
from sb3_semioffline.zoo.parts import KINDS, Extensions, Part, with_names
from sb3_semioffline.zoo.registry import algorithm_class, check_config_keys, zoo_configs

Preset = Literal["default", "paper"]
Layer = dict[str, Any]

# The keys of a zoo config that are the run's own. Any other goes to the algorithm.
RUN_SETTINGS = (
    "n_timesteps",
    "n_envs",
    "n_threads",
    "policy",
    "validation",
    "env_kwargs",
    "env_wrapper",
    "frame_stack",
    "callback",
    "init",
    "refit",
    "other_markets",
)
# rl-zoo's keys for SB3's VecEnv wrappers, whose statistics and code a run folder does not hold.
VEC_WRAPPER_SETTINGS = ("normalize", "vec_env_wrapper")
DRAW_A_SEED = -1  # as in rl-zoo
SEEDS = 2**32
NO_INIT = "none"


class Config(Settings):
    """
    Every resolved setting of a run. Classes are held by their dotted names.

    :param n_threads: Torch's threads; None leaves its default
    :param validation: ``KeepBest``'s settings, with ``n_envs`` and ``env_kwargs`` for its env;
        None keeps the last weights
    :param env_wrapper: Gymnasium wrappers for each env, innermost first
    :param frame_stack: The agent sees so many of the latest observations at once
    :param callback: SB3 callbacks for training
    :param init: The folder of a run to start from, or ``none``. By default it is the prior, where that suits
    :param refit: Whether it trains once more at the end, on the validation days too. By default it does if it
        keeps no test span
    :param other_markets: For each further market to learn from, what it changes of ``env_kwargs``
    """

    algo: str
    env: str
    preset: Preset = "default"
    seed: Annotated[Whole, Field(ge=0, lt=SEEDS)]
    n_timesteps: Annotated[Count, Field(le=10**12)] = 50_000
    n_envs: EnvCount = 1
    n_threads: Annotated[Count, Field(le=1024)] | None = 1
    policy: str
    hyperparams: dict[str, Any]
    validation: dict[str, Any] | None
    env_kwargs: dict[str, Any]
    env_wrapper: list[Part] = Field(default_factory=list)
    frame_stack: Annotated[Count, Field(le=1000)] = 1
    callback: list[Part] = Field(default_factory=list)
    init: str | None = None
    refit: bool | None = None
    other_markets: list[dict[str, Any]] = Field(default_factory=list)

    @property
    def refits(self) -> bool:
        if self.refit is not None:
            return self.refit
        keeps_no_test = str(self.env_kwargs.get("test_start") or "").lower() == "none"
        return keeps_no_test and self.validation is not None

    def extensions(self) -> Extensions:
        """The user's own classes that another process needs to run this config."""
        settings = self.hyperparams | self.hyperparams["policy_kwargs"]
        names = [self.policy, *(value for name, value in settings.items() if name in KINDS)]
        names += [name for part in self.env_wrapper + self.callback for name in part]
        names += [name for part in self.env_kwargs.get("costs", []) for name in part]
        names.append(self.env_kwargs.get("objective"))
        return Extensions.of(self.algo, names)


class ValidationEnv(Settings):
    """The keys of ``validation`` that are about its env."""

    n_envs: EnvCount = 1
    env_kwargs: dict[str, Any] = Field(default_factory=dict)


@checked
def make_config(
    algo: str,
    env: str,
    *,
    seed: Whole | None = None,
    n_timesteps: Count | None = None,
    preset: Preset = "default",
    conf_file: str | Path | None = None,
    env_kwargs: dict[str, Any] | None = None,
    hyperparams: dict[str, Any] | None = None,
    init: str | os.PathLike[str] | None = None,
) -> Config:
    """Resolve and check every setting but the env's. Without a ``seed``, one is drawn and recorded."""
    algorithm = algorithm_class(algo)
    check_choice("env", env, ENVS)
    own_settings = merge_all(hyperparams or {}, {"env_kwargs": env_kwargs or {}})
    own_settings = with_names(own_settings, may_import=True)
    if n_timesteps is not None:
        own_settings["n_timesteps"] = n_timesteps
    if init is not None:
        own_settings["init"] = os.fspath(init)
    entry = merge(_defaults(algo, env, preset, conf_file, own_settings), own_settings)

    for name in VEC_WRAPPER_SETTINGS:
        if entry.pop(name, None):
            raise UserError(
                f"a run cannot hold {name}. The envs' observations are standardised already, and "
                "env_kwargs.reward_scale scales rewards. A model built in Python can have any VecEnv wrapper"
            )
    run_settings = {name: entry.pop(name) for name in RUN_SETTINGS if name in entry}
    run_settings.setdefault("policy", _default_policy(algorithm.policy_aliases, env))
    validation = run_settings.get("validation", {})
    if isinstance(run_settings.get("init"), str) and run_settings["init"] != NO_INIT:
        run_settings["init"] = str(Path(run_settings["init"]).expanduser().resolve())
        if isinstance(validation, dict):
            validation = {"fall_back": True} | validation
    run_settings["validation"] = resolve_validation(validation)
    run_settings["env_kwargs"], others = split_markets(run_settings["env_kwargs"])
    if others:
        run_settings["other_markets"] = others
    if "span" in run_settings["env_kwargs"]:
        raise UserError("train always learns on the training span; move its end with --test-start")
    if run_settings["validation"] is None and env in MARKET_ENVS:
        run_settings["env_kwargs"].setdefault("validation_start", "none")  # no day is held back for nothing
    if run_settings.get("refit") and (run_settings["validation"] is None or env not in MARKET_ENVS):
        raise UserError("refit adds a market's validation days to its training days, and this run has none")
    return Config(
        algo=algo,
        env=env,
        preset=preset,
        seed=secrets.randbelow(SEEDS // 2) if seed in (None, DRAW_A_SEED) else seed,
        hyperparams=resolve_hyperparams(algo, run_settings["policy"], entry, also_known=RUN_SETTINGS),
        **run_settings,
    )


def _default_policy(aliases: Mapping[str, type], env: str) -> str:
    """The alias for the env's kind of observation, such as ``MultiInputLstmPolicy`` for a portfolio."""
    prefix = "MultiInput" if env in PORTFOLIO_ENVS else "Mlp"
    return next((alias for alias in aliases if alias.startswith(prefix)), f"{prefix}Policy")


def _defaults(algo: str, env: str, preset: Preset, conf_file: str | Path | None, own_settings: Layer) -> Layer:
    """The env's entry in the algorithm's zoo config, with that of ``conf_file`` laid over it."""
    layers = _zoo_layers(algo, env)
    if conf_file is not None:
        own_entries = read_yaml(conf_file)
        if "format" in own_entries:  # a run's config.yml, which repeats that run. It may be a stranger's
            stored = read_stored_config(Path(conf_file))
            return stored["hyperparams"] | {name: stored[name] for name in RUN_SETTINGS if name in stored}
        layers.append(_entry_for(env, own_entries, str(conf_file)))
    if preset == "paper" and not any("paper" in layer for layer in layers):
        raise UserError(f"{algo} on {env} is in neither paper, so its only preset is 'default'")

    env_settings = merge_all(*layers, own_settings).get("env_kwargs") or {}
    entry: Layer = {}
    for layer in layers:
        for section in _sections(layer, preset, env_settings):
            entry = merge(entry, with_names(merge_all(section), may_import=True))
    return entry


def _zoo_layers(algo: str, env: str) -> list[Layer]:
    configs = [source if isinstance(source, Mapping) else read_yaml(source) for source in zoo_configs(algo)]
    for config in configs:
        check_config_keys(algo, config)
    fitting = [config for config in configs if env in config or "default" in config]
    if not fitting:
        supported = [name for name in ENVS if any(name in config for config in configs)]
        raise UserError(f"{algo} does not run on {env}; choose from: {', '.join(supported)}")
    return [_entry_for(env, config, f"the config of {algo}") for config in fitting]


def _entry_for(env: str, entries: Mapping[str, Any], source: str) -> Layer:
    entry = entries.get(env, entries.get("default"))
    if not isinstance(entry, dict):
        raise UserError(f"{source} has no settings under {env!r} or 'default', only: {', '.join(map(str, entries))}")
    return entry


def _sections(entry: Layer, preset: Preset, env_settings: Mapping[str, Any]) -> list[Layer]:
    """The parts of an entry that apply: its own settings, then the paper's, or the variants that fit the env."""
    own = {name: value for name, value in entry.items() if name not in ("paper", "variants")}
    if preset == "paper":
        return [own, entry.get("paper", {})]
    sections = [own]
    for variant in entry.get("variants", []):
        if not isinstance(variant, dict) or not isinstance(variant.get("when"), dict):
            raise UserError("each of `variants` needs `when`: the env settings for which it applies")
        if all(env_settings.get(name) == value for name, value in variant["when"].items()):
            sections.append({name: value for name, value in variant.items() if name != "when"})
    return sections


def resolve_validation(given: object) -> dict[str, Any] | None:
    if given is None or given is False:
        return None
    if not isinstance(given, dict):
        raise UserError(f"validation must be a mapping of KeepBest's settings, or null, not {given!r}")
    env = ValidationEnv.among(given)
    if moved := env.env_kwargs.keys() & {*MarketSpec.names(), "span"}:
        raise UserError(
            f"validation.env_kwargs cannot set {', '.join(sorted(moved))}: validation uses the run's own prices and "
            "days, so that it never reaches the test. Set it in env_kwargs"
        )
    own = {name: value for name, value in given.items() if name not in ValidationEnv.model_fields}
    return with_defaults("validation setting", KeepBest, own) | dict(env)
