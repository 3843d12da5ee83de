"""From a run and newer prices to its successor."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_semioffline.data.doubts import Rules
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.sources import to_tickers
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.display import as_html, format_rows
from sb3_semioffline.market.side_data import SIDE_SETTINGS, as_recorded, as_stored
from sb3_semioffline.market.spans import Date, days_known_by, days_up_to
from sb3_semioffline.market.spec import READING, MarketSpec, PriceSource, already_read
from sb3_semioffline.settings import Count, Whole, checked
from sb3_semioffline.zoo.inference.ensemble import Ensemble, RunPath, checked_rules
from sb3_semioffline.zoo.inference.run_prices import Tickers, read_with, spec_for
from sb3_semioffline.zoo.models import add_other_markets, make_model
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.start import start
from sb3_semioffline.zoo.training import fit
from sb3_semioffline.zoo.updating import history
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
    stored = old.prices
    if not old.result["finished"]:
        raise UserError(f"{old.path} has not finished training; continue it with train --resume {old.path}")
    reading |= {name: rules.pop(name) for name in SIDE_SETTINGS if name in rules and old.has_table(name)}
    spec = _with_tickers(spec_for(old, data, reading), tickers)
    newer = _known_by(read_with(old, spec, reading), as_of, old)

    # The old model knows a renamed asset by its old name, and the new one by its new name.
    renamed = history.renamed_tickers(stored, newer)
    newer = history.with_tickers_renamed(newer, {now: was for was, now in renamed.items()})
    chosen = Ensemble.assemble([old], [newer], _with_old_names(tickers, renamed)).simulator.market.prices
    restated = history.restatements(stored, chosen)
    ensemble = Ensemble.assemble([old], [history.with_earlier_days(stored, chosen)], tickers and "all")
    notes = history.describe_tickers(stored.tickers, chosen.tickers, renamed)
    notes += history.describe_restatements(stored, chosen, restated)
    if tickers is None and (n_others := len(set(newer.tickers) - set(chosen.tickers))):
        notes.append(f"{n_others} tickers of {newer.source} are not the run's; --tickers all would trade them too.")
    verdict = review(ensemble)

    prices = history.with_tickers_renamed(ensemble.simulator.market.prices, renamed)
    config = rolled_forward(old, prices, len(prices.dates), window)
    given = {"seed": seed, "n_timesteps": n_timesteps}
    config = config.changed(**{name: value for name, value in given.items() if value is not None})
    model = make_model(config, as_stored(config.env_kwargs) | rules | already_read(prices), device)
    are_files = all(isinstance(changes["data"], str) for changes in config.other_markets)
    with_rules = config.changed(env_kwargs=config.env_kwargs | rules)
    add_other_markets(model, with_rules, None if are_files else old.other_prices)

    handover = ensemble.hand_over(renamed)
    log_folder = old.path.resolve().parents[1] if folder is None else folder
    run = Run.create(log_folder, config, model, start(model, config), _source(old, spec, reading), handover)
    return Update(fit(run, model, verbose=verbose), verdict.table, verdict.sentence, restated, notes)


def _with_tickers(spec: MarketSpec, tickers: Tickers) -> MarketSpec:
    """The user's choice replaces the one that the run was read with."""
    if tickers is None:
        return spec
    names = _names(tickers)
    return replace(spec, tickers=None if names == ["all"] else names)


def _names(tickers: Tickers) -> list[str]:
    return to_tickers(tickers if isinstance(tickers, str) else ",".join(tickers or [])) or []


def _with_old_names(tickers: Tickers, renamed: dict[str, str]) -> Tickers:
    old_names = {now: was for was, now in renamed.items()}
    return tickers and [old_names.get(name, name) for name in _names(tickers)]


def _known_by(prices: Prices, as_of: Date | None, old: Run) -> Prices:
    n_known = len(prices.dates) if as_of is None else days_known_by(prices, as_of, "--as-of")
    if n_known <= days_up_to(prices, old.data["last_seen"]):
        up_to = "" if as_of is None else f" up to {as_of}"
        raise UserError(
            f"{old.path} has seen the days up to {old.data['last_seen']}, and {prices.source} has no later one{up_to}; "
            "give newer prices with --data, or fetch them with --refresh"
        )
    return prices.map(lambda table: table.iloc[:n_known])


def _source(old: Run, spec: MarketSpec, reading: dict[str, Any]) -> dict[str, Any]:
    """The env settings by which later commands read the new run's prices again."""
    own = old.config.env_kwargs
    plain = spec.plain()
    source = {name: plain[name] for name in ("data", "tickers", *READING)}
    source["splits"] = Rules.parse(own["splits"]).with_those_of(Rules.parse(spec.splits)).as_text() or None
    return source | as_recorded({name: (own | reading)[name] for name in SIDE_SETTINGS if old.has_table(name)})
