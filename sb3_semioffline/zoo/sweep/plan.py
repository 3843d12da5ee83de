"""A sweep file, and the cells that it describes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.settings import Count, Settings, Whole
from sb3_semioffline.zoo.config import Preset
from sb3_semioffline.zoo.parsing import merge_all, read_yaml
from sb3_semioffline.zoo.registry import algorithm_names
from sb3_semioffline.zoo.sweep.search import Search

# These can stand at the top of the file, under an env or under an algorithm, which wins.
SHARED = ("preset", "n_timesteps", "hyperparams", "env_kwargs", "search", "values")
MAX_JOBS = 100_000


class Cell(Settings):
    """
    One algorithm on one market: a row of the results.

    :param label: The algorithm's name in the results, as ``market`` is the env's
    :param search: The hyperparameters to search first
    :param values: Log Q-values beside Monte Carlo returns, if the algorithm has SC-MDP's critic
    """

    label: str
    market: str
    algo: str
    env: str
    preset: Preset = "default"
    n_timesteps: Count | None = None
    hyperparams: dict[str, Any] = Field(default_factory=dict)
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    search: Search | None = None
    values: bool = False

    @property
    def name(self) -> str:
        return f"{self.label}-{self.market}"


class Plan(Settings):
    """
    :param folds: The test span is cut into this many stretches, with a model trained before each
    :param window: The days before each stretch to train and validate on; None for all of them
    :param update: Whether each fold's model is an ``update`` of the one before, and not trained anew
    :param reports: Write each cell's backtest and report
    """

    cells: list[Cell]
    seeds: Annotated[list[Annotated[Whole, Field(ge=0)]], Field(min_length=1)] = Field(default=[0])
    folds: Annotated[Count, Field(le=1000)] = 1
    window: Count | None = None
    update: bool = False
    reports: bool = True


def _labelled(entries: object, kind: str, choices: Collection[str]) -> dict[str, dict[str, Any]]:
    """
    Each label's settings, from a list of names or from a mapping of labels to settings.

    :param kind: ``algo`` or ``env``. A label that does not name one in its settings is itself the name
    """
    if not isinstance(entries, dict):
        names = entries if isinstance(entries, list) else [entries]
        entries = dict.fromkeys(map(str, names))
    allowed = (kind, *SHARED, "envs") if kind == "algo" else (kind, *SHARED)
    labelled = {}
    for label, own in entries.items():
        # A label becomes a folder's name.
        if not re.fullmatch(r"\w[\w.-]*", str(label)) or not isinstance(own or {}, dict):
            raise UserError(f"{kind}s: {label!r} must be a plain name, with a mapping of settings or none")
        settings = {kind: label, **(own or {})}
        check_choice(kind, settings[kind], choices)
        for name in settings:
            check_choice(f"setting of {label}", name, allowed)
        labelled[str(label)] = settings
    return labelled


def _make_cell(label: str, market: str, *layers: dict[str, Any]) -> Cell:
    without_blanks = [{name: value for name, value in layer.items() if value is not None} for layer in layers]
    settings = merge_all(*without_blanks)
    try:
        if "search" in settings:
            settings["search"] = Search.read(settings["search"])
        return Cell(label=label, market=market, **settings)
    except UserError as error:
        raise UserError(f"{label} on {market}: {error}") from None


def read_plan(path: str | Path) -> Plan:
    content = read_yaml(path)
    own_names = [name for name in Plan.model_fields if name != "cells"]
    for name in content:
        check_choice("sweep setting", name, ("algos", "envs", *own_names, *SHARED))
    if not (content.get("algos") and content.get("envs")):
        raise UserError(f"{path} must list `algos` and `envs`")

    shared = {name: content[name] for name in SHARED if name in content}
    markets = _labelled(content["envs"], "env", MARKET_ENVS)
    cells = []
    for label, algo in _labelled(content["algos"], "algo", algorithm_names()).items():
        for market in algo.pop("envs", markets):
            check_choice(f"env of {label}", market, markets)
            cells.append(_make_cell(label, market, shared, markets[market], algo))

    plan = Plan.among(content | {"cells": cells})
    if len(set(plan.seeds)) < len(plan.seeds):
        raise UserError("a seed is listed twice, which would narrow the intervals without new evidence")
    if len(cells) * len(plan.seeds) * plan.folds > MAX_JOBS:
        raise UserError(f"{path} describes more than the limit of {MAX_JOBS:,} jobs")
    return plan
