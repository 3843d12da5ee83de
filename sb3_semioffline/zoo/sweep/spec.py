"""A sweep file, and the cells that it describes."""

import re
from dataclasses import dataclass, field, fields
from functools import reduce
from pathlib import Path
from typing import Any

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.errors import UserError, check_choice, check_range
from sb3_semioffline.zoo.algorithms import ALGORITHMS
from sb3_semioffline.zoo.values import merge, read_yaml

SHARED = ("preset", "n_timesteps", "hyperparams", "env_kwargs", "search", "values")
MAX_JOBS = 100_000


@dataclass(frozen=True)
class Cell:
    """
    One algorithm on one market: a row of the results.

    :param label: The algorithm's name in the results, as ``market`` is the env's
    :param search: ``trials``, and a ``space`` of hyperparameters to search first
    :param values: Log Q-values beside Monte Carlo returns, if the algorithm has SC-MDP's critic
    """

    label: str
    market: str
    algo: str
    env: str
    preset: str = "default"
    n_timesteps: int | None = None
    hyperparams: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] | None = None
    values: bool = False

    @property
    def name(self) -> str:
        return f"{self.label}-{self.market}"


@dataclass(frozen=True)
class Spec:
    """
    :param folds: The test span is cut into this many stretches, with a model trained before each
    :param window: The days before each stretch to train and validate on; None for all of them
    :param reports: Write each cell's backtest and report
    """

    cells: list[Cell]
    seeds: list[int] = field(default_factory=lambda: [0])
    folds: int = 1
    window: int | None = None
    reports: bool = True


def labelled(entries: Any, kind: str, choices: Any) -> dict[str, dict[str, Any]]:
    """Each label's settings, from a list of names or from a mapping of labels to settings."""
    if not isinstance(entries, dict):
        entries = dict.fromkeys(map(str, entries if isinstance(entries, list) else [entries]))
    result = {}
    for label, settings in entries.items():
        if not re.fullmatch(r"\w[\w.-]*", str(label)) or not isinstance(settings or {}, dict):
            raise UserError(f"{kind}s: {label!r} must be a plain name, with a mapping of settings or none")
        result[str(label)] = settings = {kind: label, **(settings or {})}
        check_choice(kind, settings[kind], choices)
        for name in settings:
            check_choice(f"setting of {label}", name, (kind, *SHARED, *(["envs"] if kind == "algo" else [])))
    return result


def check_search(search: Any) -> None:
    if not isinstance(search, dict) or set(search) != {"trials", "space"} or not isinstance(search["space"], dict):
        raise UserError("search takes `trials` and a `space` that maps hyperparameters to their ranges")
    check_range("trials", search["trials"], 1, MAX_JOBS)
    for name, values in search["space"].items():
        ranged = isinstance(values, dict) and {"low", "high"} <= set(values) <= {"low", "high", "log"}
        if not (ranged or (isinstance(values, list) and values)):
            raise UserError(f"search space of {name}: give a list of choices, or {{low: .., high: .., log: true}}")
        if name.startswith(("validation.risk", "env_kwargs.reward")):
            raise UserError(f"{name} changes the validation score itself, so trials could not be compared")


def read_spec(path: str | Path) -> Spec:
    content = read_yaml(path)
    own = [f.name for f in fields(Spec) if f.name != "cells"]
    for name in content:
        check_choice("sweep setting", name, ("algos", "envs", *own, *SHARED))
    if not (content.get("algos") and content.get("envs")):
        raise UserError(f"{path} must list `algos` and `envs`")
    markets = labelled(content["envs"], "env", MARKET_ENVS)
    cells = []
    for label, algo in labelled(content["algos"], "algo", ALGORITHMS).items():
        for market in algo.pop("envs", markets):
            check_choice(f"env of {label}", market, markets)
            settings = {name: content[name] for name in SHARED if name in content}
            layers = [{k: v for k, v in x.items() if v is not None} for x in (settings, markets[market], algo)]
            if not all(isinstance(x.get(name, {}), dict) for x in layers for name in ("hyperparams", "env_kwargs")):
                raise UserError(f"{label} on {market}: hyperparams and env_kwargs must be mappings")
            cells.append(Cell(label, market, **reduce(merge, layers)))
            if cells[-1].search is not None:
                check_search(cells[-1].search)
    spec = Spec(cells, **{name: content[name] for name in own if name in content})
    if not (isinstance(spec.seeds, list) and spec.seeds and all(type(s) is int and s >= 0 for s in spec.seeds)):
        raise UserError("seeds must be a list of whole numbers, such as [0, 1, 2]")
    if len(set(spec.seeds)) < len(spec.seeds):
        raise UserError("a seed is listed twice, which would narrow the intervals without new evidence")
    check_range("folds", spec.folds, 1, 1000)
    check_range("window", spec.window or 1, 1)
    check_range("the number of jobs", len(cells) * len(spec.seeds) * spec.folds, 1, MAX_JOBS)
    return spec
