"""One training run as a job. It takes and returns plain data, so its worker needs no shared disk."""

import hashlib
import json
import shutil
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sb3_semioffline.common.env_access import one_market_env
from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.batched import make_env
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.value_curves import ValueCurves
from sb3_semioffline.files import atomic_write
from sb3_semioffline.market.side_data import as_stored, with_side_data
from sb3_semioffline.market.spans import Spans
from sb3_semioffline.market.spec import MarketSpec, already_read
from sb3_semioffline.zoo.config import NO_INIT, Config, make_config
from sb3_semioffline.zoo.models import make_model
from sb3_semioffline.zoo.parts import Extensions, env_with_objects
from sb3_semioffline.zoo.sweep.plan import Cell, Plan
from sb3_semioffline.zoo.training import begin, fit

KEPT_FILES = ("config.yml", "prices.npz", "best_model.zip", "progress.csv", "result.json")
NUMBER_DIGITS = 12
# Seeds are global to a process, so the threads of a Dask worker take turns.
ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    """:param values: Log Q-values beside Monte Carlo returns"""

    config: Config
    prices: Prices
    extensions: Extensions
    values: bool = False

    @cached_property
    def name(self) -> str:
        """The run's folder. Its number is a hash of all that decides the result, so a changed job runs again."""
        content = json.dumps([dict(self.config), self.prices.digest(), self.values], sort_keys=True, default=str)
        number = int(hashlib.sha256(content.encode()).hexdigest(), 16) % 10**NUMBER_DIGITS
        return f"{self.config.algo}/{self.config.env}_{number}"

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return self.config.env_kwargs | already_read(self.prices)

    def __call__(self) -> dict[str, bytes]:
        """Train, and return the run's files."""
        with ONE_AT_A_TIME, TemporaryDirectory() as scratch:
            self.extensions.install()
            model = make_model(self.config, self.env_kwargs)
            callbacks = []
            if self.values and isinstance(model, PortfolioSAC):
                spans = one_market_env(model.get_env(), "a sweep").spans
                callbacks.append(ValueCurves({"train": spans.train, "test": spans.test}))
            run = fit(begin(scratch, self.config, model), model, callbacks)
            return {name: (run.path / name).read_bytes() for name in KEPT_FILES if (run.path / name).exists()}


def store(files: dict[str, bytes], path: Path) -> None:
    """Write a job's run folder, which appears whole or not at all."""
    draft = path.with_name(f".new-{path.name}")
    shutil.rmtree(draft, ignore_errors=True)
    for name, content in files.items():
        with atomic_write(draft / name) as file:
            file.write(content)
    draft.rename(path)


class JobMaker:
    """Turns cells into jobs. Each market is read once, here, and its universe is fixed before the first fold."""

    def __init__(self, plan: Plan):
        self.plan = plan
        self._markets: dict[str, tuple[Prices, Spans]] = {}

    def job(self, cell: Cell, seed: int, fold: int, searched: dict[str, Any]) -> Job:
        """:param searched: Hyperparameters to lay over the cell's own"""
        config = make_config(
            cell.algo,
            cell.env,
            seed=seed,
            preset=cell.preset,
            n_timesteps=cell.n_timesteps,
            env_kwargs=cell.env_kwargs,
            hyperparams=cell.hyperparams | searched,
        )
        if config.other_markets or config.init not in (None, NO_INIT):
            raise UserError("a sweep's job carries one market and no other run, so it takes neither several nor init")
        market = MarketSpec.among(cell.env, config.env_kwargs)
        prices, spans = self._prepared(market)
        prices = with_side_data(prices, config.env_kwargs)
        fixed_universe = {"data": None, "tickers": prices.tickers, "coverage": 0}
        env_kwargs = as_stored(config.env_kwargs) | self._fold_dates(market, prices, spans, fold) | fixed_universe
        return Job(config.changed(env_kwargs=env_kwargs, n_threads=1), prices, config.extensions(), cell.values)

    def accepts(self, cell: Cell, searched: dict[str, Any]) -> bool:
        """Whether a cell's config and env take these hyperparameters."""
        try:
            make_env(cell.env, **env_with_objects(self.job(cell, seed=0, fold=0, searched=searched).env_kwargs))
        except UserError:
            return False
        return True

    def _prepared(self, market: MarketSpec) -> tuple[Prices, Spans]:
        key = repr(replace(market, indicators=True))  # they do not change the prices
        if key not in self._markets:
            self._markets[key] = market.prepare()
        return self._markets[key]

    def _fold_dates(self, market: MarketSpec, prices: Prices, spans: Spans, fold: int) -> dict[str, Any]:
        """The env settings that end training and validation before a fold's stretch of the test span."""
        n_folds = self.plan.folds
        if len(spans.test) < 2 * n_folds:
            raise UserError(f"the test span has {len(spans.test)} days, too few for {n_folds} fold(s)")
        first_day = int(np.linspace(spans.test.start, spans.test.stop, n_folds + 1)[fold])
        dates: dict[str, Any] = {"test_start": prices.label(first_day)}
        if self.plan.window and first_day > self.plan.window:
            dates["train_start"] = prices.label(first_day - self.plan.window)
        else:
            dates["train_start"] = market.with_universe_defaults().train_start
        if n_folds > 1 and spans.validation:  # it moves with the fold
            dates["validation_start"] = None
        return dates
