"""Running a sweep: searches, then the runs, then their backtests. Whatever is finished is skipped."""

import json
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from sb3_semioffline.errors import UserError, import_extra, one_line
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text
from sb3_semioffline.market.side_data import side_paths
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.zoo.inference.ensemble import count_trials
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.sweep.cell_backtest import CellBacktest, Row
from sb3_semioffline.zoo.sweep.jobs import Job, JobMaker, store
from sb3_semioffline.zoo.sweep.plan import Cell, read_plan
from sb3_semioffline.zoo.sweep.summary import save_value_curves, summarise
from sb3_semioffline.zoo.sweep.workers import Workers

# Trials are proposed in rounds of a fixed size, so that a search does not depend on the number of workers.
TRIALS_A_ROUND = 4
FILES = ("jobs.csv", "results.csv", "summary.md", "values.csv", "values.html")


class Task(NamedTuple):
    """
    A run to make: for the results, or as a search's ``trial``.

    :param earlier: The run that it is an update of
    """

    cell: Cell
    seed: int
    fold: int
    searched: dict[str, Any]
    trial: int | None = None
    earlier: Path | None = None

    def __str__(self) -> str:
        which = f"seed {self.seed}, fold {self.fold}" if self.trial is None else f"trial {self.trial}"
        return f"{self.cell.label} on {self.cell.market}, {which}"


def validation_score(run: Path | None) -> float | None:
    return None if run is None else Run(run).result.get("validation", {}).get("score")


class Sweep:
    """
    :ivar results: A row for each cell and seed
    :ivar failures: A line for each job that failed
    """

    def __init__(self, path: str | Path, out: str | Path | None):
        self.plan = read_plan(path)
        self.out = Path(out or Path("sweeps", Path(path).stem))
        self.command = shlex.join(["sb3-semioffline", "sweep", str(path), "--out", str(self.out)])
        self.job_maker = JobMaker(self.plan)
        self.job_rows: list[Row] = []
        self.failures: list[str] = []
        self.results = pd.DataFrame()
        prices = [file for cell in self.plan.cells for file in MarketSpec.among(cell.env, cell.env_kwargs).paths()]
        tables = [file for cell in self.plan.cells for file in side_paths(cell.env_kwargs)]
        refuse_overwrite([self.out / name for name in FILES], [path, *prices, *tables])

    def run(self, trainers: Workers, backtesters: Workers) -> None:
        backtests = []
        for cell, runs in self._train_cells(trainers):
            first_run = Run(next(iter(runs.values()))[0])
            folder = self.out / "results" / cell.name
            command = self.command if self.plan.reports else None
            backtests.append(
                CellBacktest(
                    cell,
                    runs,
                    first_run.config.extensions(),
                    count_trials([first_run]),
                    folder,
                    command,
                    self.plan.update,
                )
            )
        self._write_results(self._backtest(backtests, backtesters))
        if self.failures:
            print(f"{len(self.failures)} job(s) failed, and a rerun tries them again:", *self.failures, sep="\n  ")

    def _fail(self, what: object, error: BaseException) -> str:
        cause = one_line(error if isinstance(error, UserError) else repr(error))
        self.failures.append(f"{what}: {cause}")
        print(f"FAILED {self.failures[-1]}", flush=True)
        return cause

    def _train_cells(self, workers: Workers) -> list[tuple[Cell, dict[int, list[Path]]]]:
        """Each cell with its runs by seed and fold. A seed counts only if all its folds were trained."""
        tasks = []
        for cell in self.plan.cells:
            best = self._search(cell, workers)
            if best is not None:
                folds_at_once = range(1 if self.plan.update else self.plan.folds)
                tasks += [Task(cell, seed, fold, best) for seed in self.plan.seeds for fold in folds_at_once]
        finished = []
        while tasks:
            done = [(task, path) for task, path in zip(tasks, self._train(tasks, workers), strict=True) if path]
            finished += done
            updates = [task._replace(fold=task.fold + 1, earlier=path) for task, path in done if self.plan.update]
            tasks = [task for task in updates if task.fold < self.plan.folds]

        trained = []
        for cell in self.plan.cells:
            runs = {}
            for seed in self.plan.seeds:
                folds = [path for task, path in finished if task.cell is cell and task.seed == seed]
                if len(folds) == self.plan.folds:
                    runs[seed] = folds
            if runs:
                trained.append((cell, runs))
        return trained

    def _search(self, cell: Cell, workers: Workers) -> dict[str, Any] | None:
        """The hyperparameters with the best validation score before the first fold; None if no trial has one."""
        search = cell.search
        if search is None:
            return {}
        optuna = import_extra("optuna", "optuna")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = self.plan.seeds[0]
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=TRIALS_A_ROUND)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        fractional = search.fractional_settings(partial(self.job_maker.accepts, cell))

        scored = []
        for done in range(0, search.trials, TRIALS_A_ROUND):
            trials = [study.ask() for _ in range(min(TRIALS_A_ROUND, search.trials - done))]
            try:
                tasks = [Task(cell, seed, 0, search.suggest(trial, fractional), trial.number) for trial in trials]
            except ValueError as error:
                raise UserError(f"the search space of {cell.label} is not valid: {error}") from error
            for task, path in zip(tasks, self._train(tasks, workers), strict=True):
                score = validation_score(path)
                if score is None:
                    study.tell(task.trial, state=optuna.trial.TrialState.FAIL)
                else:
                    study.tell(task.trial, score)
                    scored.append((score, task.searched))
        if not scored:
            self._fail(cell.name, UserError("no trial of the search has a validation score"))
            return None
        _, best = max(scored, key=lambda pair: pair[0])
        return best

    def _train(self, tasks: Sequence[Task], workers: Workers) -> list[Path | None]:
        """Each task's run, or None where it failed."""
        jobs: dict[Path, Job] = {}
        # Tasks with the same settings share one job.
        numbers: dict[Path, list[int]] = {}
        errors: dict[int, str] = {}
        for number, task in enumerate(tasks):
            try:
                job = self.job_maker.job(task.cell, task.seed, task.fold, task.searched, task.earlier)
            except UserError as error:
                errors[number] = self._fail(task, error)
                continue
            path = self.out / "runs" / job.name
            jobs[path] = job
            numbers.setdefault(path, []).append(number)

        missing = {path: job for path, job in jobs.items() if not path.exists()}
        if skipped := len(jobs) - len(missing):
            print(f"Skipping {skipped} finished job(s)", flush=True)
        for done, (path, outcome) in enumerate(workers.run(missing), start=1):
            if isinstance(outcome, BaseException):
                errors |= {number: self._fail(tasks[number], outcome) for number in numbers.pop(path)}
            else:
                store(outcome, path)
                print(f"[{done}/{len(missing)}] {tasks[numbers[path][0]]}", flush=True)

        runs = {number: path for path, shared in numbers.items() for number in shared}
        for number, task in enumerate(tasks):
            self._record(task, runs.get(number), errors.get(number))
        if self.job_rows:
            write_text(self.out / "jobs.csv", to_csv(pd.DataFrame(self.job_rows).astype({"trial": "Int64"})))
        return [runs.get(number) for number in range(len(tasks))]

    def _record(self, task: Task, run: Path | None, error: str | None) -> None:
        self.job_rows.append(
            {
                "label": task.cell.label,
                "market": task.cell.market,
                "seed": task.seed,
                "fold": task.fold,
                "trial": task.trial,
                "searched": json.dumps(task.searched),
                "error": error,
                "run": None if run is None else run.relative_to(self.out).as_posix(),
                "validation_score": validation_score(run),
            }
        )

    def _backtest(self, backtests: list[CellBacktest], workers: Workers) -> list[Row]:
        """The rows of all cells, in the cells' order."""
        rows = {backtest.cell.name: backtest.stored_rows() for backtest in backtests}
        missing = {backtest.cell.name: backtest for backtest in backtests if rows[backtest.cell.name] is None}
        for name, outcome in workers.run(missing):
            if isinstance(outcome, BaseException):
                self._fail(f"the backtest of {name}", outcome)
            else:
                rows[name] = outcome
        return [row for cell_rows in rows.values() for row in cell_rows or []]

    def _write_results(self, rows: list[Row]) -> None:
        if not rows:
            return
        # Each cell of a market brings the same rows for the benchmark and equal weight.
        self.results = (
            pd.DataFrame(rows).drop_duplicates(["market", "terms", "label", "seed"]).astype({"seed": "Int64"})
        )
        summary = summarise(self.results)
        write_text(self.out / "results.csv", to_csv(self.results))
        write_text(self.out / "summary.md", summary)
        if any(cell.values for cell in self.plan.cells):
            save_value_curves(pd.DataFrame(self.job_rows), self.out)
        reports = ", with a report for each cell in results/" if self.plan.reports else ""
        print(f"\n{summary}\nThe tables are in {self.out}{reports}")


def run_sweep(
    path: str | Path, out: str | Path | None = None, jobs: int | None = None, scheduler: str | None = None
) -> Sweep:
    """
    Run a sweep file. Backtests run on this machine, which holds the runs, also when a cluster trains.

    :param out: The folder for the runs and the results; by default ``sweeps/<the file's name>``
    :param jobs: The number of local processes; by default one a core
    :param scheduler: The address of a Dask scheduler to train on
    """
    sweep = Sweep(path, out)
    sweep.out.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            stack.enter_context(FileLock(sweep.out / ".lock").acquire(blocking=False))
            local = stack.enter_context(Workers(jobs))
            trainers = stack.enter_context(Workers(scheduler=scheduler)) if scheduler else local
            sweep.run(trainers, local)
    except Timeout as error:
        raise UserError(f"another sweep is writing to {sweep.out}") from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Stopped. Finished jobs are saved; run the same command to continue.") from None
    return sweep
