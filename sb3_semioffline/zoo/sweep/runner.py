"""Running a sweep: searches, then the runs, then their evaluation. Whatever is finished is skipped."""

import json
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from sb3_semioffline.errors import UserError, import_extra
from sb3_semioffline.files import to_csv, write_text
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.sweep.jobs import Job, Planner, store
from sb3_semioffline.zoo.sweep.results import Evaluation, save_value_curves, summarise
from sb3_semioffline.zoo.sweep.spec import Cell, read_spec
from sb3_semioffline.zoo.sweep.workers import Workers
from sb3_semioffline.zoo.team import count_trials

# Trials are proposed in rounds of a fixed size, so that a search does not depend on the number of workers.
ROUND = 4


class Task(NamedTuple):
    """A run to make: for the results, or as a search's ``trial``."""

    cell: Cell
    seed: int
    fold: int
    searched: dict[str, Any]
    trial: int | None = None

    def __str__(self) -> str:
        which = f"seed {self.seed}, fold {self.fold}" if self.trial is None else f"trial {self.trial}"
        return f"{self.cell.label} on {self.cell.market}, {which}"


def suggest(trial: Any, space: dict[str, Any]) -> dict[str, Any]:
    def one(name: str, values: Any) -> Any:
        if isinstance(values, list):  # by position, as a choice may itself be a list
            return values[trial.suggest_categorical(name, range(len(values)))]
        whole = isinstance(values["low"], int) and isinstance(values["high"], int)
        return (trial.suggest_int if whole else trial.suggest_float)(name, **values)

    return {name: one(name, values) for name, values in space.items()}


class Sweep:
    """
    :ivar results: A row for each cell and seed
    :ivar failures: A line for each job that failed
    """

    def __init__(self, path: str | Path, out: str | Path | None):
        self.spec, self.out = read_spec(path), Path(out or Path("sweeps", Path(path).stem))
        self.command = shlex.join(["sb3-semioffline", "sweep", str(path), "--out", str(self.out)])
        self.planner = Planner(self.spec)
        self.records: list[dict[str, Any]] = []
        self.failures: list[str] = []
        self.results = pd.DataFrame()

    def fail(self, what: Any, error: BaseException) -> str:
        cause = " ".join((str(error) if isinstance(error, UserError) else repr(error)).split())
        self.failures.append(f"{what}: {cause}")
        print(f"FAILED {self.failures[-1]}", flush=True)
        return cause

    def train(self, tasks: Sequence[Task], workers: Workers) -> list[Path | None]:
        """Each task's run, or None where it failed."""
        jobs: dict[int, Job] = {}
        errors: dict[int, str] = {}
        for i, task in enumerate(tasks):
            try:
                jobs[i] = self.planner.job(task.cell, task.seed, task.fold, task.searched)
            except UserError as error:
                errors[i] = self.fail(task, error)
        paths = {i: self.out / "runs" / job.name for i, job in jobs.items()}
        missing = {paths[i]: job for i, job in jobs.items() if not paths[i].exists()}
        if skipped := sum(path not in missing for path in paths.values()):
            print(f"Skipping {skipped} finished job(s)", flush=True)
        for done, (path, outcome) in enumerate(workers.run(missing), 1):
            same = [i for i in paths if paths[i] == path]
            if isinstance(outcome, BaseException):
                errors |= {i: self.fail(tasks[i], outcome) for i in same}
            else:
                store(outcome, path)
                print(f"[{done}/{len(missing)}] {tasks[same[0]]}", flush=True)

        for i, task in enumerate(tasks):
            record = {
                "label": task.cell.label,
                "market": task.cell.market,
                "seed": task.seed,
                "fold": task.fold,
            }
            record |= {
                "trial": task.trial,
                "searched": json.dumps(task.searched),
                "error": errors.get(i),
                "run": None,
            }
            if i not in errors:
                record["run"] = paths[i].relative_to(self.out).as_posix()
                record["validation_score"] = Run(paths[i]).result["validation"].get("score")
            self.records.append(record)
        write_text(self.out / "jobs.csv", to_csv(pd.DataFrame(self.records).astype({"trial": "Int64"})))
        return [None if i in errors else paths[i] for i in range(len(tasks))]

    def search(self, cell: Cell, workers: Workers) -> dict[str, Any] | None:
        """The hyperparameters with the best validation score before the first fold; None if no trial has one."""
        if cell.search is None:
            return {}
        optuna = import_extra("optuna", "optuna")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed, n_trials = self.spec.seeds[0], int(cell.search["trials"])
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=ROUND)
        )
        scored = []
        for first in range(0, n_trials, ROUND):
            trials = [study.ask() for _ in range(min(ROUND, n_trials - first))]
            try:
                tasks = [Task(cell, seed, 0, suggest(trial, cell.search["space"]), trial.number) for trial in trials]
            except (TypeError, ValueError) as error:
                raise UserError(f"the search space of {cell.label} is not valid: {error}") from error
            for task, path in zip(tasks, self.train(tasks, workers), strict=True):
                score = path and Run(path).result["validation"].get("score")
                study.tell(task.trial, score, state=optuna.trial.TrialState.FAIL if score is None else None)
                scored += [] if score is None else [(score, task.searched)]
        if not scored:
            self.fail(cell.name, UserError("no trial of the search has a validation score"))
            return None
        return max(scored, key=lambda pair: pair[0])[1]

    def run(self, trainers: Workers, evaluators: Workers) -> None:
        spec = self.spec
        searched = [(cell, best) for cell in spec.cells if (best := self.search(cell, trainers)) is not None]
        tasks = [Task(c, seed, k, best) for c, best in searched for seed in spec.seeds for k in range(int(spec.folds))]
        paths = iter(self.train(tasks, trainers))

        evaluations = {}
        for cell, _ in searched:
            by_seed = {seed: [next(paths) for _ in range(int(spec.folds))] for seed in spec.seeds}
            if whole := {seed: list(filter(None, folds)) for seed, folds in by_seed.items() if all(folds)}:
                trials = count_trials([Run(next(iter(whole.values()))[0])])
                evaluations[cell.name] = Evaluation(cell, whole, trials, self.out, spec.reports, self.command)
        rows = {name: evaluation.stored() for name, evaluation in evaluations.items()}
        for name, outcome in evaluators.run({name: evaluations[name] for name in rows if rows[name] is None}):
            if isinstance(outcome, BaseException):
                self.fail(f"the backtest of {name}", outcome)
            else:
                rows[name] = outcome

        self.results = pd.DataFrame([row for cell_rows in rows.values() for row in cell_rows or []])
        if len(self.results):
            self.results = self.results.drop_duplicates(["market", "terms", "label", "seed"]).astype({"seed": "Int64"})
            write_text(self.out / "results.csv", to_csv(self.results))
            write_text(self.out / "summary.md", summary := summarise(self.results))
            if any(cell.values for cell in spec.cells):
                save_value_curves(pd.DataFrame(self.records), self.out)
            print(
                f"\n{summary}\nThe tables are in {self.out}"
                + spec.reports * ", with a report for each cell in results/"
            )
        if self.failures:
            print(
                f"{len(self.failures)} job(s) failed, and a rerun tries them again:",
                *self.failures,
                sep="\n  ",
            )


def run_sweep(
    path: str | Path, out: str | Path | None = None, jobs: int | None = None, scheduler: str | None = None
) -> Sweep:
    """Run a sweep file. Backtests run on this machine, which holds the runs, also when a cluster trains."""
    sweep = Sweep(path, out)
    sweep.out.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            stack.enter_context(FileLock(sweep.out / ".lock").acquire(blocking=False))
            local = stack.enter_context(Workers(jobs))
            sweep.run(stack.enter_context(Workers(scheduler=scheduler)) if scheduler else local, local)
    except Timeout as error:
        raise UserError(f"another sweep is writing to {sweep.out}") from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Stopped. Finished jobs are saved; run the same command to continue.") from None
    return sweep
