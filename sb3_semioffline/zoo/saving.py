"""Turning a model that was built in Python into a run."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_semioffline.common.env_access import changing_wrappers, layers, names_of, one_market_env
from sb3_semioffline.common.trust import without_trust
from sb3_semioffline.errors import UserError
from sb3_semioffline.zoo.checkpoints import save_model
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.hyperparams import parameters, resolve_hyperparams
from sb3_semioffline.zoo.models import SCHEDULES
from sb3_semioffline.zoo.parts import Part, as_parts, find_class, name_of, with_names
from sb3_semioffline.zoo.registry import name_of_algorithm
from sb3_semioffline.zoo.runs import Run

# SB3's algorithms fill these in themselves, and would again.
DERIVED = ("replay_buffer_class", "replay_buffer_kwargs", "rollout_buffer_kwargs", "action_noise")


def save_run(model: BaseAlgorithm, folder: str | Path = "logs", *, env_wrapper: object = None) -> Run:
    """
    Save a model that was built in Python on a market env, so that ``backtest``, ``orders`` and ``audit`` open it.

    The run holds no checkpoint, so it cannot be resumed.

    :param model: Of a built-in or registered algorithm. It must still have its env
    :param folder: The run is made in ``folder/<algo>/``
    :param env_wrapper: The gymnasium wrappers of its env, as a zoo config gives them. A wrapper does not
        remember its arguments, so they have to be stated
    """
    algo = name_of_algorithm(type(model))
    if algo is None:
        raise UserError(f"a run names its algorithm, so first call register_algorithm for {type(model).__name__}")
    env = model.get_env()
    market_env = one_market_env(env, "save_run")
    assert env is not None
    wrappers = as_parts("env_wrapper", env_wrapper, may_import=True)
    _check_wrappers(env, wrappers)

    policy = _policy_name(model)
    stacks = [layer for layer in layers(env) if isinstance(layer, VecFrameStack)]
    config = Config(
        algo=algo,
        env=market_env.market_spec.universe,
        seed=model.seed or 0,
        n_timesteps=max(model.num_timesteps, 1),
        n_envs=model.n_envs,
        policy=policy,
        hyperparams=resolve_hyperparams(algo, policy, _hyperparams(model)),
        validation=None,
        env_kwargs={},
        env_wrapper=wrappers,
        frame_stack=stacks[0].stacked_obs.n_stack if stacks else 1,
    )
    run = Run.create(folder, config, model)
    try:
        save_model(run.model_path, model)
        run.write_result({"steps": model.num_timesteps, "finished": True, "validation": {}})
        _check_same_actions(model, run)
    except BaseException:
        shutil.rmtree(run.path)
        raise
    return run


def _check_wrappers(env: VecEnv, stated: list[Part]) -> None:
    known = {VecFrameStack, *(find_class("env_wrapper", name) for wrapper in stated for name in wrapper)}
    if unknown := [wrapper for wrapper in changing_wrappers(env) if type(wrapper) not in known]:
        raise UserError(
            f"the model's env has {names_of(unknown)}. State gymnasium wrappers in env_wrapper; of SB3's own, "
            "a run can hold only VecFrameStack. backtest and orders_for take the model itself with any of them"
        )


def _policy_name(model: BaseAlgorithm) -> str:
    policy_class = without_trust(model.policy_class)
    aliases = [alias for alias, aliased in model.policy_aliases.items() if aliased is policy_class]
    return aliases[0] if aliases else name_of("policy", policy_class, may_import=False)


def _hyperparams(model: BaseAlgorithm) -> dict[str, Any]:
    """SB3's algorithms keep each argument in an attribute of the same name."""
    names = [name for name in parameters(type(model)) if name not in DERIVED and hasattr(model, name)]
    hyperparams = {name: getattr(model, name) for name in names}
    for name in SCHEDULES:
        if callable(hyperparams.get(name)):  # a run that cannot be resumed needs only its starting value
            hyperparams[name] = float(hyperparams[name](1.0))
    if isinstance(frequency := hyperparams.get("train_freq"), TrainFreq):
        hyperparams["train_freq"] = [frequency.frequency, frequency.unit.value]
    accepted = parameters(model.policy_class)
    hyperparams["policy_kwargs"] = {name: value for name, value in model.policy_kwargs.items() if name in accepted}
    return with_names(hyperparams, may_import=False)


def _check_same_actions(model: BaseAlgorithm, run: Run) -> None:
    observation = run.acting_env().reset()
    saved, _ = run.model().predict(observation, deterministic=True)  # type: ignore[arg-type]
    original, _ = model.predict(observation, deterministic=True)  # type: ignore[arg-type]
    if not np.allclose(saved, original, atol=1e-5):
        raise UserError(f"{type(model).__name__} acts on more than its settings and weights, so a run cannot hold it")
