"""Starting and resuming runs."""

from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock, Timeout
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, make_output_format

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.envs.batched import BatchedEnv, make_vec_env
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.errors import UserError, check_choice, check_range, import_extra
from sb3_semioffline.market.lookahead import foresight
from sb3_semioffline.zoo.algorithms import build_model
from sb3_semioffline.zoo.checkpoints import restore_checkpoint
from sb3_semioffline.zoo.config import Config, make_config
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.supervisor import History, Supervisor


def train(
    algo: str,
    env: str,
    *,
    folder: str | Path = "logs",
    device: str = "cpu",
    tensorboard_log: str | None = None,
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """
    Train as the command line does, into a new run folder. Ctrl-C saves the run before it is raised.

    :param settings: ``seed``, ``n_timesteps``, ``preset``, ``conf_file``, ``env_kwargs`` and ``hyperparams``
    """
    config = make_config(algo, env, **settings)
    model = make_model(config, config.env_kwargs, device, tensorboard_log)
    return fit(Run.create(folder, config, model.env.env), model, verbose)


def resume(
    path: str | Path | Run,
    n_timesteps: int | None = None,
    *,
    device: str = "cpu",
    tensorboard_log: str | None = None,
    verbose: bool = False,
) -> Run:
    """Continue a run from its last checkpoint, up to its own number of steps or ``n_timesteps`` in all."""
    run = Run(Path(path))
    if n_timesteps is not None and n_timesteps != run.config.n_timesteps:
        check_range("-n, the run's steps in all,", n_timesteps, run.result["steps"] + 1)
    elif run.result["finished"] and (run.path / "best_model.zip").exists():
        run.model()  # says so if the finished run is damaged
        return run
    return fit(run, make_model(run.config, run.env_kwargs(), device, tensorboard_log), verbose, n_timesteps)


def make_model(config: Config, env_kwargs: dict[str, Any], device: str, tensorboard_log: str | None) -> Any:
    check_choice("device", device, ("cpu", "cuda", "auto", *(f"cuda:{i}" for i in range(th.cuda.device_count()))))
    if device.startswith("cuda") and not th.cuda.is_available():
        raise UserError("torch finds no CUDA device here; use --device cpu")
    if tensorboard_log:
        import_extra("tensorboard", "tensorboard")
    if config.n_threads:
        th.set_num_threads(config.n_threads)
    env = make_vec_env(config.env, config.n_envs, **env_kwargs)
    settings: dict[str, Any] = {"seed": config.seed, "device": device, "tensorboard_log": tensorboard_log}
    return build_model(config.algo, config.policy, env, config.hyperparams, **settings)


def make_keep_best(config: Config, env_kwargs: dict[str, Any]) -> KeepBest | None:
    if config.validation is None:
        return None
    settings = dict(config.validation)
    env_kwargs = env_kwargs | settings.pop("env_kwargs")
    if config.env in MARKET_ENVS:
        env_kwargs["span"] = "validation"
    return KeepBest(make_vec_env(config.env, settings.pop("n_envs"), **env_kwargs), **settings)


def fit(
    run: Run, model: Any, verbose: bool, n_timesteps: int | None = None, watcher: BaseCallback | None = None
) -> Run:
    try:
        lock = FileLock(run.path / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another process is training {run.path}") from error
    with lock:
        for partial in run.path.glob(".*.partial"):  # left by a process that was killed while writing
            partial.unlink()
        keep_best = make_keep_best(run.config, run.env_kwargs())
        restore_checkpoint(run.path / f"{run.config.env}.zip", model, keep_best)
        if run.result["steps"] and not model.num_timesteps:
            raise UserError(f"{run.path} has no checkpoint {run.config.env}.zip to resume from")
        if n_timesteps is not None:
            run.extend(n_timesteps)
        if model.num_timesteps:  # the first seed again would replay the first episodes
            model.set_random_seed((run.config.seed + model.num_timesteps) % 2**32)
        if verbose:
            print(introduce(run, model.env, model.num_timesteps), flush=True)

        history = History(run, model.num_timesteps)
        writers: list[Any] = [history]
        if model.tensorboard_log:
            folder = Path(model.tensorboard_log, run.config.algo, run.path.name)
            writers.append(make_output_format("tensorboard", str(folder)))
        model.set_logger(Logger(str(run.path), writers))
        supervisor = Supervisor(run, keep_best, history, verbose)
        with supervisor.watching():
            callbacks = [callback for callback in (watcher, keep_best, supervisor) if callback is not None]
            steps = max(run.config.n_timesteps - model.num_timesteps, 0)
            model.learn(steps, callbacks, log_interval=None, reset_num_timesteps=False)
            if keep_best is not None:  # the checkpoint must match the optimisers' state
                model.policy.load_state_dict(keep_best.last_weights)
            supervisor.save(finished=not supervisor.interrupted)
        model.logger.close()
    if supervisor.interrupted:
        raise KeyboardInterrupt(f"Saved at step {model.num_timesteps}. Continue with: train --resume {run.path}")
    return run


def introduce(run: Run, env: BatchedEnv, steps_done: int) -> str:
    config = run.config
    lines = [f"{config.algo} on {config.env}, seed {config.seed}, in {run.path}"]
    if steps_done:
        lines.append(f"Resuming at step {steps_done} of {config.n_timesteps}")
    if isinstance(env.env, MarketEnv):
        simulator, data = env.env.simulator, run.data
        lines += [f"Note: {note}" for note in simulator.market.prices.notes]
        traces = {name: foresight(table, run.prices.close) for name, table in run.prices.extras.items()}
        lines += [f"Warning: feature {name!r} seems to look ahead: {trace}" for name, trace in traces.items() if trace]
        lines.append(
            f"{len(data['tickers'])} assets; training {' to '.join(data['train'])}, validation "
            f"{' to '.join(data['validation'])}; {simulator.terms}"
        )
    return "\n".join(lines)


def conclude(run: Run) -> str:
    """What validation says of a finished run. It holds no figure from the test span."""
    best, lines = run.result.get("validation"), []
    if best:
        figures = f"score {best['score']:.4g}"
        if "t" in best:
            figures = f"{best['excess']:+.1%} a year against equal weight, t = {best['t']:.1f}"
        lines.append(f"Kept step {best['step']}. On validation: {figures}.")
        if best.get("trust", 1) == 0:
            lines.append("That is no evidence of an edge, so the agent stays at equal weights.")
        elif "trust" in best:
            lines.append(f"On that evidence, the agent acts at {best['trust']:.0%} of its full strength.")
    command = f"backtest {run.path}"
    if run.config.env not in MARKET_ENVS:
        folder = run.path.parents[1]
        command = f"enjoy --algo {run.config.algo} --env {run.config.env}" + (folder != Path("logs")) * f" -f {folder}"
    elif not run.data["test"]:
        command = f"orders {run.path} --holdings FILE"
    return "\n".join([*lines, f"Saved {run.path}. Next: sb3-semioffline {command}"])
