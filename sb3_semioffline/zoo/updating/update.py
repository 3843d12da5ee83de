"""From a run and newer prices to its successor."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_semioffline.common.env_access import one_market_env
from sb3_semioffline.data.doubts import Rules
from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.sources import to_tickers
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.display import as_html, format_rows
from sb3_semioffline.market.side_data import SIDE_SETTINGS, as_recorded, as_stored, is_table
from sb3_semioffline.market.spans import Date, days_known_by, days_up_to
from sb3_semioffline.market.spec import READING, MarketSpec, PriceSource, already_read
from sb3_semioffline.settings import Count, Whole, checked
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.inference import history
from sb3_semioffline.zoo.inference.ensemble import Ensemble, RunPath, checked_rules
from sb3_semioffline.zoo.inference.run_prices import Tickers, choose_universe, functions_of, read_with, spec_for
from sb3_semioffline.zoo.markets import read_other_market
from sb3_semioffline.zoo.models import add_other_markets, make_model
from sb3_semioffline.zoo.parts import env_with_objects
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.start import start
from sb3_semioffline.zoo.training import fit
from sb3_semioffline.zoo.updating.review import review
from sb3_semioffline.zoo.updating.rolling import rolled_forward


@dataclass(frozen=True, eq=False, repr=False)
class Update:
    """
    What ``update_run`` returns. It stands for the new run wherever a run is asked for.

    :param run: The new run
    :param review: The old model's figures ``since``, below those of its ``backtest`` or its ``validation``
    :param sentence: Whether that was as expected
    :param restated: ``date,ticker,field,was,now`` for each return or feature that differs from the stored one
    :param notes: What has changed of the tickers and of the history
    """

    run: Run
    review: pd.DataFrame
    sentence: str
    restated: pd.DataFrame
    notes: list[str]

    def __fspath__(self) -> str:
        return os.fspath(self.run)

    def _paragraphs(self) -> list[str]:
        return ["How the old model did", *(f"Note: {note}" for note in self.notes)]

    def __repr__(self) -> str:
        heading, *notes = self._paragraphs()
        return "\n".join([heading, "", format_rows(self.review).to_string(), "", self.sentence, *notes])

    def _repr_html_(self) -> str:
        return as_html(self._paragraphs(), format_rows(self.review), self.sentence)


@checked
def _check_counts(seed: Whole | None, n_timesteps: Count | None, window: Count | None) -> None:
    """The annotations do it."""


def update_run(
    path: RunPath,
    data: PriceSource | None = None,
    *,
    tickers: Tickers = None,
    as_of: Date | None = None,
    window: int | None = None,
    rules: dict[str, Any] | None = None,
    seed: int | None = None,
    n_timesteps: int | None = None,
    folder: str | Path | None = None,
    device: str = "cpu",
    verbose: bool = False,
    **reading: Any,
) -> Update:
    """
    Make a new run that starts from this one, and has learned from the newer days too. The old run is not changed.

    :param path: The old run, or its folder
    :param data: The newer prices; by default the run's source, read again. They must overlap the run's own
    :param tickers: Other tickers of ``data`` to trade, or ``"all"``
    :param as_of: Use no later day than this
    :param window: Train and validate on so many bars; by default on all since the run's first training day
    :param rules: Changes to the mandate
    :param seed: With ``n_timesteps``: by default the old run's
    :param folder: The new run is made in ``folder/<algo>/``; by default beside the old one
    :param device: ``cpu`` or ``cuda``
    :param verbose: Print what ``train`` does
    :param reading: How to read ``data``, as for ``orders_for``
    """
    _check_counts(seed, n_timesteps, window)
    rules = checked_rules(rules)
    old = Run(path)
    if not old.result["finished"]:
        raise UserError(f"{old.path} has not finished training; continue it with train --resume {old.path}")
    # A newer table is read with the prices, as the old one may be gone.
    reading |= {name: rules.pop(name) for name in SIDE_SETTINGS if old.has_table(name) and is_table(rules.get(name))}
    spec = _with_tickers(spec_for(old, data, reading), tickers)
    newer = _reconcile(old, _known_by(read_with(old, spec, reading), as_of, old), tickers, reading)
    verdict = review(newer.ensemble)

    prices = history.with_tickers_renamed(newer.ensemble.simulator.market.prices, newer.renamed)
    given = {name: value for name, value in (("seed", seed), ("n_timesteps", n_timesteps)) if value is not None}
    config = rolled_forward(old, prices, len(prices.dates), window).changed(**given)
    model = make_model(config, as_stored(config.env_kwargs) | rules | already_read(prices), device)
    config = config.changed(env_kwargs=config.env_kwargs | rules)
    add_other_markets(model, config, _other_prices(old, config, model, reading, newer.notes))

    source = _source(old, spec, reading, rules)
    if isinstance(source["data"], str) and source["data"] != old.config.env_kwargs["data"]:
        newer.notes.append(f"Without --data, commands on the new run read {source['data']}.")
    handover = newer.ensemble.hand_over(newer.renamed)
    run = Run.create(folder or _log_folder(old), config, model, start(model, config), source, handover)
    return Update(fit(run, model, verbose=verbose), verdict.table, verdict.sentence, newer.restated, newer.notes)


class _Reconciled(NamedTuple):
    """:param ensemble: The old run on its whole history and the newer days. It knows assets by their old names"""

    ensemble: Ensemble
    renamed: dict[str, str]
    restated: pd.DataFrame
    notes: list[str]


def _reconcile(old: Run, newer: Prices, tickers: Tickers, reading: dict[str, Any]) -> _Reconciled:
    """Join the newer prices to the run's own, and find what has changed."""
    stored = old.prices
    renamed = history.renamed_tickers(stored, newer)
    history.check_features_follow(stored, newer, renamed)
    old_names = {now: was for was, now in renamed.items()}
    newer = history.with_tickers_renamed(newer, old_names)
    chosen, _ = choose_universe(old, newer, tickers and [old_names.get(name, name) for name in _names(tickers)])
    whole = history.with_earlier_days(stored, chosen, functions_of(old, reading))
    # The choice of tickers has been made, so the ensemble takes all that are left.
    ensemble = Ensemble.assemble([old], [whole], None if tickers is None else "all")

    # A bar that was made of shorter ones may have been stored before it was complete.
    settled = stored.between(None, stored.dates[-2]) if old.config.env_kwargs.get("bars") else stored
    restated = history.restatements(settled, whole)
    notes = history.describe_tickers(stored.tickers, chosen.tickers, renamed)
    notes += history.describe_restatements(settled, whole, restated)
    if tickers is None and (others := history.not_among(newer.tickers, chosen.tickers)):
        notes.append(f"Not the run's, and traded only with --tickers all: {listing(others)}.")
    return _Reconciled(ensemble, renamed, restated, notes)


def _other_prices(
    old: Run, config: Config, model: BaseAlgorithm, reading: dict[str, Any], notes: list[str]
) -> list[Prices]:
    """
    The further markets, each read again from its file.

    :param notes: Is added to
    """
    own = one_market_env(model.get_env(), "update")
    functions = functions_of(old, reading)
    markets = []
    for number, (changes, stored) in enumerate(zip(config.other_markets, old.other_prices, strict=True), start=2):
        if isinstance(changes["data"], str):
            settings = env_with_objects(config.env_kwargs | changes) | {"features": functions}
            markets.append(history.with_earlier_days(stored, read_other_market(own, settings), functions))
        else:
            markets.append(stored)
            notes.append(f"Market {number} was a table in memory, so it has no newer days.")
    return markets


def _log_folder(run: Run) -> Path:
    """A run that has been moved out of its algorithm's folder gets one beside it."""
    parent = run.path.resolve().parent
    return parent.parent if parent.name == run.config.algo else parent


def _with_tickers(spec: MarketSpec, tickers: Tickers) -> MarketSpec:
    """The user's choice replaces the one that the run was read with."""
    if tickers is None:
        return spec
    names = _names(tickers)
    return replace(spec, tickers=None if names == ["all"] else names)


def _names(tickers: Tickers) -> list[str]:
    return to_tickers(tickers if isinstance(tickers, str) else ",".join(tickers or [])) or []


def _known_by(prices: Prices, as_of: Date | None, old: Run) -> Prices:
    n_known = len(prices.dates) if as_of is None else days_known_by(prices, as_of, "--as-of")
    if n_known <= days_up_to(prices, old.data["last_seen"]):
        up_to = "" if as_of is None else f" up to {as_of}"
        raise UserError(
            f"{old.path} has seen the days up to {old.data['last_seen']}, and {prices.source} has no later one{up_to}; "
            "give newer prices with --data, or fetch them with --refresh"
        )
    return prices.map(lambda table: table.iloc[:n_known])


def _source(old: Run, spec: MarketSpec, reading: dict[str, Any], rules: dict[str, Any]) -> dict[str, Any]:
    """The env settings by which later commands read the new run's prices again."""
    own = old.config.env_kwargs
    plain = spec.plain()
    source = {name: plain[name] for name in ("data", "tickers", "start", *READING)}
    source["splits"] = Rules.parse(own["splits"]).with_those_of(Rules.parse(spec.splits)).as_text() or None
    tables = [name for name in SIDE_SETTINGS if old.has_table(name) and name not in rules]
    return source | as_recorded({name: (own | reading)[name] for name in tables})
