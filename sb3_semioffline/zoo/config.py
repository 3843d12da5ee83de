"""A run's settings: the zoo's defaults, with a preset and the user's changes laid over them."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sb3_semioffline import ENVS, PORTFOLIO_ENVS
from sb3_semioffline.errors import UserError, check_choice, check_range
from sb3_semioffline.zoo.algorithms import ALGORITHMS, resolve_hyperparams, with_defaults
from sb3_semioffline.zoo.values import merge, read_yaml

PRESETS = ("default", "paper")
RUN_SETTINGS = ("n_timesteps", "n_envs", "n_threads", "policy", "validation", "env_kwargs")
PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package, and a clone beside it.
ZOO_CONFIGS = next(path for root in (PACKAGE, PACKAGE.parent) if (path := root / "zoo_configs").is_dir())


@dataclass(frozen=True)
class Config:
    """
    :param n_threads: Torch's threads; None leaves its default
    :param validation: ``KeepBest``'s settings, with ``n_envs`` and ``env_kwargs`` for its env;
        None keeps the last weights
    """

    algo: str
    env: str
    preset: str
    seed: int
    n_timesteps: int
    n_envs: int
    n_threads: int | None
    policy: str
    hyperparams: dict[str, Any]
    validation: dict[str, Any] | None
    env_kwargs: dict[str, Any]


def zoo_entry(algo: str, env: str, preset: str, conf_file: str | Path | None) -> dict[str, Any]:
    """The env's entry in the algorithm's file, with that of ``conf_file`` laid over it."""
    entries = read_yaml(ZOO_CONFIGS / f"{algo}.yml")
    if env not in entries:
        raise UserError(f"{algo} does not run on {env}; choose from: {', '.join(e for e in ENVS if e in entries)}")
    layers = [entries[env]]
    if conf_file is not None:
        own = read_yaml(conf_file)
        if "format" in own:  # a run's config.yml, which repeats the run
            stored = read_yaml(conf_file, yaml.SafeLoader)
            return stored["hyperparams"] | {name: stored[name] for name in RUN_SETTINGS}
        layers.append(own.get(env, own.get("default")))
        if not isinstance(layers[-1], dict):
            raise UserError(f"{conf_file} has no settings under {env!r} or 'default', only: {', '.join(own)}")
    if preset == "paper" and not any("paper" in layer for layer in layers):
        raise UserError(f"{algo} on {env} is in neither paper, so its only preset is 'default'")
    entry: dict[str, Any] = {}
    for layer in layers:
        entry = merge(entry, {name: value for name, value in layer.items() if name != "paper"})
        entry = merge(entry, layer.get("paper", {}) if preset == "paper" else {})
    return entry


def make_config(
    algo: str,
    env: str,
    *,
    seed: int | None = None,
    n_timesteps: int | None = None,
    preset: str = "default",
    conf_file: str | Path | None = None,
    env_kwargs: dict[str, Any] | None = None,
    hyperparams: dict[str, Any] | None = None,
) -> Config:
    """Resolve and check every setting but the env's. Without a ``seed``, one is drawn and recorded."""
    check_choice("algo", algo, ALGORITHMS)
    check_choice("env", env, ENVS)
    check_choice("preset", preset, PRESETS)
    entry = merge(zoo_entry(algo, env, preset, conf_file), hyperparams or {})
    entry = merge(entry, {"env_kwargs": env_kwargs or {}})
    if n_timesteps is not None:
        entry["n_timesteps"] = n_timesteps
    seed = secrets.randbelow(2**31) if seed in (None, -1) else seed
    counts = {name: entry.pop(name, 1) for name in ("n_timesteps", "n_envs", "n_threads")}
    check_range("seed", seed, 0, 2**32 - 1)
    check_range("n_timesteps", counts["n_timesteps"], 1, 1e12)
    check_range("n_envs", counts["n_envs"], 1, 65_536)
    check_range("n_threads", counts["n_threads"] or 1, 1, 1024)
    policy = entry.pop("policy", "MultiInputPolicy" if env in PORTFOLIO_ENVS else "MlpPolicy")
    env_settings, validation = entry.pop("env_kwargs"), entry.pop("validation", {})
    if "span" in env_settings:
        raise UserError("train always learns on the training span; move its end with --test-start")
    return Config(
        algo=algo,
        env=env,
        preset=preset,
        seed=int(seed),
        n_timesteps=int(counts["n_timesteps"]),
        n_envs=int(counts["n_envs"]),
        n_threads=counts["n_threads"] and int(counts["n_threads"]),
        policy=policy,
        hyperparams=resolve_hyperparams(algo, policy, entry),
        validation=None if validation in (None, False) else resolve_validation(validation),
        env_kwargs=env_settings,
    )


def resolve_validation(given: Any) -> dict[str, Any]:
    from sb3_semioffline.common.keep_best import KeepBest

    if not isinstance(given, dict):
        raise UserError(f"validation must be a mapping of KeepBest's settings, or null, not {given!r}")
    settings = dict(given)
    env = {"n_envs": settings.pop("n_envs", 1), "env_kwargs": settings.pop("env_kwargs", {})}
    return with_defaults("validation setting", KeepBest, settings) | env
