"""One training run as a job. It takes and returns plain data, so its worker needs no shared disk."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Sequence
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
from sb3_semioffline.market.spans import Spans, first_day
from sb3_semioffline.market.spec import MarketSpec, already_read
from sb3_semioffline.zoo.config import NO_INIT, Config, make_config
from sb3_semioffline.zoo.models import make_model
from sb3_semioffline.zoo.parts import Extensions, env_with_objects
from sb3_semioffline.zoo.runs import VALIDATED, Run
from sb3_semioffline.zoo.sweep.plan import Cell, Plan
from sb3_semioffline.zoo.training import begin, fit
from sb3_semioffline.zoo.updating.rolling import rolled_forward

MODEL_FILES = ("config.yml", "best_model.zip", VALIDATED, "result.json")
KEPT_FILES = (*MODEL_FILES, "prices.npz", "progress.csv")
HASH_DIGITS = 8
LONGEST_TITLE = 120  # file systems limit a name's length
# Seeds are global to a process, so the threads of a Dask worker take turns.
ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    """
    :param title: What its folder is named for
    :param values: Log Q-values beside Monte Carlo returns
    :param earlier: For an update: the files of the run that it starts from, which ``config.init`` names
    """

    title: str
    config: Config
    prices: Prices
    extensions: Extensions
    values: bool = False
    earlier: dict[str, bytes] | None = None

    @cached_property
    def name(self) -> str:
        """The run's folder. It ends with a hash of all that decides the result, so a changed job runs again."""
        content = json.dumps([dict(self.config), self.prices.digest(), self.values], sort_keys=True, default=str)
        title = re.sub(r"[^\w.=-]+", "", self.title)[:LONGEST_TITLE]
        return f"{self.config.algo}/{title}_{hashlib.sha256(content.encode()).hexdigest()[:HASH_DIGITS]}"

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return self.config.env_kwargs | already_read(self.prices)

    def __call__(self) -> dict[str, bytes]:
        """Train, and return the run's files."""
        with ONE_AT_A_TIME, TemporaryDirectory() as scratch:
            self.extensions.install()
            config = self.config
            if self.earlier is not None and config.init not in (None, NO_INIT):
                store(self.earlier, earlier := Path(scratch, str(config.init)))
                config = config.changed(init=str(earlier))
            model = make_model(config, self.env_kwargs)
            callbacks = []
            if self.values and isinstance(model, PortfolioSAC):
                spans = one_market_env(model.get_env(), "a sweep").spans
                callbacks.append(ValueCurves({"train": spans.train, "test": spans.test}))
            files = read_files(fit(begin(scratch, config, model), model, callbacks).path, KEPT_FILES)
            # An update is to name the run beside it, and not the copy here.
            return files | {"config.yml": files["config.yml"].replace(f"{scratch}{os.sep}".encode(), b"")}


def read_files(path: Path, names: Sequence[str]) -> dict[str, bytes]:
    return {name: (path / name).read_bytes() for name in names if (path / name).exists()}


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

    def job(self, cell: Cell, seed: int, fold: int, searched: dict[str, Any], earlier: Path | None = None) -> Job:
        """
        :param searched: Hyperparameters to lay over the cell's own
        :param earlier: The run of the fold before, if this one is an update of it
        """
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
        dates = self._fold_dates(market, prices, spans, fold)
        config = config.changed(env_kwargs=as_stored(config.env_kwargs) | dates | fixed_universe, n_threads=1)
        if self.plan.update and config.validation is not None and config.refit is None:
            config = config.changed(refit=True)  # as a model for trading would be

        files = None
        if earlier is not None:
            n_known = first_day(prices, "a fold", dates["test_start"])
            config = rolled_forward(Run(earlier), prices, n_known, self.plan.window)
            if config.init not in (None, NO_INIT):  # a job must not depend on where the sweep is kept
                config = config.changed(init=earlier.name)
            files = read_files(earlier, MODEL_FILES)
        return Job(self._title(cell, seed, fold, searched), config, prices, config.extensions(), cell.values, files)

    def _title(self, cell: Cell, seed: int, fold: int, searched: dict[str, Any]) -> str:
        words = [cell.name, f"seed{seed}"]
        if self.plan.folds > 1:
            words.append(f"fold{fold}")
        for name, value in searched.items():
            words.append(f"{name.rpartition('.')[2]}={value:{'.3g' if isinstance(value, float) else ''}}")
        return "_".join(words)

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
        start = int(np.linspace(spans.test.start, spans.test.stop, n_folds + 1)[fold])
        dates: dict[str, Any] = {"test_start": prices.label(start)}
        if self.plan.window and start > self.plan.window:
            dates["train_start"] = prices.label(start - self.plan.window)
        else:
            dates["train_start"] = market.with_universe_defaults().train_start
        if n_folds > 1 and spans.validation:  # it moves with the fold
            dates["validation_start"] = None
        return dates
