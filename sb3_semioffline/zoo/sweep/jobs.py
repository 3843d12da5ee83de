"""One training run as a job. It takes and returns plain data, so its worker needs no shared disk."""

import hashlib
import json
import shutil
import threading
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.value_curves import ValueCurves
from sb3_semioffline.files import atomic_write
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.scmdp.sac import SCMDPSAC
from sb3_semioffline.zoo.config import Config, make_config
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.sweep.spec import Cell, Spec
from sb3_semioffline.zoo.training import fit, make_model

KEPT = ("config.yml", "prices.npz", "best_model.zip", "progress.csv", "result.json")
# Seeds are global to a process, so the threads of a Dask worker take turns.
ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    config: Config
    prices: Prices
    values: bool = False

    @cached_property
    def name(self) -> str:
        """The run's folder. Its number is a hash of all that decides the result, so a changed job runs again."""
        content = json.dumps([asdict(self.config), self.prices.digest(), self.values], sort_keys=True, default=str)
        number = int(hashlib.sha256(content.encode()).hexdigest(), 16) % 10**12
        return f"{self.config.algo}/{self.config.env}_{number}"

    def __call__(self) -> dict[str, bytes]:
        """Train, and return the run's files."""
        with ONE_AT_A_TIME, TemporaryDirectory() as scratch:
            model = make_model(self.config, self.config.env_kwargs | {"data": self.prices}, "cpu", None)
            spans = model.env.env.spans
            watched = self.values and isinstance(model, SCMDPSAC)
            watcher = ValueCurves({"train": spans.train, "test": spans.test}) if watched else None
            run = fit(Run.create(scratch, self.config, model.env.env), model, False, watcher=watcher)
            return {name: (run.path / name).read_bytes() for name in KEPT}


def store(files: dict[str, bytes], path: Path) -> None:
    """Write a job's run folder, which appears whole or not at all."""
    draft = path.with_name(f".new-{path.name}")
    shutil.rmtree(draft, ignore_errors=True)
    for name in KEPT:
        with atomic_write(draft / name) as file:
            file.write(files[name])
    draft.rename(path)


class Planner:
    """Turns cells into jobs. Each market is read once, here, and its universe is fixed before the first fold."""

    def __init__(self, spec: Spec):
        self.spec = spec
        self._markets: dict[str, tuple[Prices, list[dict[str, Any]]]] = {}

    def job(self, cell: Cell, seed: int, fold: int, searched: dict[str, Any]) -> Job:
        settings = {name: getattr(cell, name) for name in ("preset", "n_timesteps", "env_kwargs")}
        config = make_config(cell.algo, cell.env, seed=seed, hyperparams=cell.hyperparams | searched, **settings)
        prices, folds = self._market(MarketSpec.among(cell.env, config.env_kwargs))
        env_kwargs = config.env_kwargs | folds[fold] | {"data": None, "tickers": prices.tickers, "coverage": 0}
        return Job(replace(config, env_kwargs=env_kwargs, n_threads=1), prices, cell.values)

    def _market(self, market: MarketSpec) -> tuple[Prices, list[dict[str, Any]]]:
        key = repr(replace(market, indicators=True))
        if key not in self._markets:
            prices, spans = market.prepare()
            folds, window, dates = int(self.spec.folds), int(self.spec.window or 0), prices.dates.strftime("%Y-%m-%d")
            if len(spans.test) < 2 * folds:
                raise UserError(f"the test span has {len(spans.test)} days, too few for {folds} fold(s)")
            earliest = market.with_universe_defaults().train_start
            self._markets[key] = (
                prices,
                [
                    {
                        "test_start": dates[day],
                        "train_start": dates[day - window] if window and day > window else earliest,
                    }
                    | ({"validation_start": None} if folds > 1 else {})
                    for day in np.linspace(spans.test.start, spans.test.stop, folds + 1).astype(int)[:-1]
                ],
            )
        return self._markets[key]
