"""Starting and resuming runs."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger, make_output_format

from sb3_semioffline.common.env_access import one_market_env
from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.common.market_view import prior_trust_of
from sb3_semioffline.common.refit import Refit
from sb3_semioffline.common.seen import mark_seen
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.zoo.checkpoints import has_checkpoint, restore_checkpoint, save_model
from sb3_semioffline.zoo.config import SEEDS, Config, Preset, make_config
from sb3_semioffline.zoo.markets import describe_others
from sb3_semioffline.zoo.models import add_other_markets, make_keep_best, make_model, other_market_envs
from sb3_semioffline.zoo.parts import make_part
from sb3_semioffline.zoo.runs import VALIDATED, Run
from sb3_semioffline.zoo.start import start
from sb3_semioffline.zoo.supervisor import History, Supervisor

Callbacks = BaseCallback | Sequence[BaseCallback]


def train(
    algo: str,
    env: str,
    *,
    seed: int | None = None,
    n_timesteps: int | None = None,
    preset: Preset = "default",
    conf_file: str | Path | None = None,
    env_kwargs: dict[str, Any] | None = None,
    hyperparams: dict[str, Any] | None = None,
    init: str | os.PathLike[str] | None = None,
    callback: Callbacks = (),
    folder: str | Path = "logs",
    device: str = "cpu",
    tensorboard_log: str | None = None,
    verbose: bool = False,
) -> Run:
    """
    Train as the command line does, into a new run folder. Ctrl-C saves the run before it is raised.

    :param algo: A built-in or registered algorithm's name
    :param env: An env's id
    :param seed: By default one is drawn, and recorded
    :param n_timesteps: By default the zoo config's
    :param preset: ``paper`` for the paper as written
    :param conf_file: YAML to lay over the algorithm's zoo config, or a run's ``config.yml``
    :param env_kwargs: The env's settings, such as ``{"data": "prices.csv"}``. With a list as ``data``, one model learns
        from all those markets
    :param hyperparams: Any keys of a zoo config. Classes can be given as themselves
    :param init: A run or its folder to start from, or ``none``. By default it is the prior, where that suits
    :param callback: SB3 callbacks for this call. To store one with the run, put its class in ``hyperparams``
    :param folder: The run is made in ``folder/algo/``
    :param device: ``cpu`` or ``cuda``
    :param tensorboard_log: A folder in which to log for TensorBoard too
    :param verbose: Print the spans, the notes on the prices and a progress bar
    """
    config = make_config(
        algo,
        env,
        seed=seed,
        n_timesteps=n_timesteps,
        preset=preset,
        conf_file=conf_file,
        env_kwargs=env_kwargs,
        hyperparams=hyperparams,
        init=init,
    )
    model = make_model(config, config.env_kwargs, device, tensorboard_log)
    return fit(begin(folder, config, model), model, callback, verbose)


def begin(folder: str | Path, config: Config, model: BaseAlgorithm) -> Run:
    """Give a new model its further markets and its first weights, and make its run."""
    add_other_markets(model, config)
    return Run.create(folder, config, model, start(model, config))


def resume(
    path: str | os.PathLike[str],
    n_timesteps: int | None = None,
    *,
    callback: Callbacks = (),
    device: str = "cpu",
    tensorboard_log: str | None = None,
    verbose: bool = False,
) -> Run:
    """
    Continue a run from its last checkpoint. The other arguments are those of ``train``.

    :param path: The run, or its folder
    :param n_timesteps: A new number of steps in all; by default the run's own
    """
    run = Run(path)
    if n_timesteps == run.config.n_timesteps:
        n_timesteps = None
    if n_timesteps is not None and n_timesteps <= run.result["steps"]:
        raise UserError(
            f"-n counts the run's steps in all, so it must be above the {run.result['steps']} that are done"
        )
    if n_timesteps is None and run.result["finished"] and run.model_path.exists():
        run.model()  # says so if the finished run is damaged
        return run
    model = make_model(run.config, run.env_kwargs(), device, tensorboard_log)
    add_other_markets(model, run.config, run.other_prices)
    if not has_checkpoint(run.checkpoint_path):
        start(model, run.config)
    return fit(run, model, callback, verbose, n_timesteps)


def fit(
    run: Run, model: BaseAlgorithm, callback: Callbacks = (), verbose: bool = False, n_timesteps: int | None = None
) -> Run:
    """
    Train a run's model, from its checkpoint if it has one.

    :param n_timesteps: A new number of steps in all
    """
    try:
        lock = FileLock(run.path / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another process is training {run.path}") from error
    with lock:
        for partial in run.path.glob(".*.partial"):  # left by a process that was killed while writing
            partial.unlink()
        keep_best = make_keep_best(run.config, run.env_kwargs(), model)
        callbacks = [callback] if isinstance(callback, BaseCallback) else list(callback)
        callbacks += [make_part("callback", part) for part in run.config.callback]
        _restore(run, model, keep_best)
        if n_timesteps is not None:
            run.extend(n_timesteps)
        if verbose:
            print(introduce(run, model), flush=True)
        interrupted = _learn(run, model, keep_best, callbacks, verbose)
        if run.config.refits and keep_best is not None and not interrupted:
            _refit(run, Refit(keep_best), str(model.device), callbacks, verbose)
    if interrupted:
        raise KeyboardInterrupt(f"Saved at step {model.num_timesteps}. Continue with: train --resume {run.path}")
    return run


def _restore(run: Run, model: BaseAlgorithm, keep_best: KeepBest | None) -> None:
    restore_checkpoint(run.checkpoint_path, model, keep_best)
    if run.result["steps"] and not model.num_timesteps:
        raise UserError(f"{run.path} has no checkpoint {run.checkpoint_path.name} to resume from")
    if model.num_timesteps:  # the first seed again would replay the first episodes
        model.set_random_seed((run.config.seed + model.num_timesteps) % SEEDS)
    mark_seen(model)


def _learn(
    run: Run, model: BaseAlgorithm, keep_best: KeepBest | None, callbacks: list[BaseCallback], verbose: bool
) -> bool:
    """Train to the run's end and save it. Returns whether a signal stopped it first."""
    history = History(run, model.num_timesteps)
    writers: list[KVWriter] = [history]
    if model.tensorboard_log:
        folder = Path(model.tensorboard_log, run.config.algo, run.path.name)
        writers.append(make_output_format("tensorboard", str(folder)))
    model.set_logger(Logger(str(run.path), writers))

    supervisor = Supervisor(run, keep_best, history, verbose)
    callbacks = [*callbacks, supervisor] if keep_best is None else [*callbacks, keep_best, supervisor]
    steps_left = max(run.config.n_timesteps - model.num_timesteps, 0)
    with supervisor.watching():
        model.learn(steps_left, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        if keep_best is not None:  # the checkpoint must match the optimisers' state
            model.policy.load_state_dict(keep_best.last_weights)
        supervisor.save(finished=not (supervisor.interrupted or run.config.refits))
    model.logger.close()
    return supervisor.interrupted


def _refit(run: Run, refit: Refit, device: str, callbacks: list[BaseCallback], verbose: bool) -> None:
    """Train a second model on all the days before the test, and finish the run. A resume begins this part again."""
    if refit.is_needed:
        if verbose:
            print("Training once more, on the validation days too", flush=True)
        model = make_model(run.config, run.env_kwargs() | {"validation_start": "none"}, device)
        add_other_markets(model, run.config, run.other_prices)
        start(model, run.config)
        model.learn(run.config.n_timesteps, [*callbacks, refit], log_interval=None)  # type: ignore[arg-type]
        if refit.is_complete:  # a user's callback may have stopped it
            shutil.copyfile(run.model_path, run.path / VALIDATED)
            run.write_result(run.result | {"refitted": True})
            mark_seen(model, run.data["last_seen"])
            save_model(run.model_path, model)
    run.write_result(run.result | {"finished": True})


def introduce(run: Run, model: BaseAlgorithm) -> str:
    """What is about to be trained, and on which days."""
    config = run.config
    lines = [f"{config.algo} on {config.env}, seed {config.seed}, in {run.path}"]
    if model.num_timesteps:
        lines.append(f"Resuming at step {model.num_timesteps} of {config.n_timesteps}")
    if run.has_market:
        simulator = one_market_env(model.get_env(), "train").simulator
        prices = simulator.market.prices
        lines += [f"Note: {note}" for note in prices.notes]
        for name, trace in leaking_features(prices).items():
            lines.append(f"Warning: feature {name!r} seems to look ahead, which will void the verdict: {trace}")
        spans = f"training {' to '.join(run.data['train'])}"
        if run.data["validation"]:
            spans += f", validation {' to '.join(run.data['validation'])}"
        lines.append(f"{len(prices.tickers)} assets; {spans}; {simulator.terms}")
        lines += describe_others(other_market_envs(model))
        if run.data["test"] and run.data["last_seen"] >= run.data["test"][0]:
            lines.append(
                f"Warning: the test span is in-sample up to {run.data['last_seen']}; a backtest starts after it."
            )
    return "\n".join([*lines, run.start] if run.start else lines)


def _base_name(run: Run) -> str:
    """What validation measured the agent against."""
    if run.config.validation and run.config.validation.get("fall_back"):
        return "the run that it started from"
    return "the prior" if prior_trust_of(run.model(validated=True).policy) else "the benchmark"


def conclude(run: Run) -> str:
    """What validation says of a finished run, and what to do next. It holds no figure from the test span."""
    lines = []
    if best := run.result.get("validation"):
        base = _base_name(run) if "t" in best else ""
        figures = f"score {best['score']:.4g}"
        if "t" in best and not run.config.env_wrapper:  # a wrapper may have changed the reward's unit
            figures = f"{best['excess']:+.1%} a year over {base}"
        if "t" in best:
            figures += f", t = {best['t']:.1f}"
        if best.get("luck"):
            figures += f", of which luck would give the best checkpoint {best['luck']:.1f}"
        lines.append(f"Kept step {best['step']}. On validation: {figures}.")
        if best.get("trust") == 0:
            lines.append(f"That is no evidence of an edge among the assets, so the agent stays with {base}.")
        elif "trust" in best:
            lines.append(f"On that evidence, the agent acts at {best['trust']:.0%} of its full strength.")
        if best.get("timing_trust"):
            lines.append(
                f"It also steps aside into cash: over the training and validation days that gained, with t = "
                f"{best['timing_t']:.1f}, which earns it a trust of {best['timing_trust']:.0%}."
            )
        if run.result.get("refitted"):
            lines.append(f"With these choices it was trained again, on all days up to {run.data['last_seen']}.")

    if not run.has_market:
        command = f"enjoy --algo {run.config.algo} --env {run.config.env} -f {run.path.parents[1]}"
    elif run.data["test"]:
        command = f"backtest {run.path}"
    else:
        command = f"orders {run.path} --holdings FILE"
    return "\n".join([*lines, f"Saved {run.path}. Next: sb3-semioffline {command}"])
