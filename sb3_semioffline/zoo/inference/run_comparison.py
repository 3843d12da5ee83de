"""Several runs in one table, over the days that none of them has seen."""

import math
from collections.abc import Mapping
from os import PathLike
from os.path import commonpath
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from sb3_semioffline.data.times import latest, stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.display import MAIN_FIGURES, format_rows
from sb3_semioffline.evaluation.statistics import SIGNIFICANT
from sb3_semioffline.evaluation.track import Track, benchmark_track
from sb3_semioffline.evaluation.verdict import Verdict
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.spans import Date
from sb3_semioffline.market.spec import DATES, PriceSource
from sb3_semioffline.zoo.inference.ensemble import Ensemble, Runs, count_trials, open_runs
from sb3_semioffline.zoo.inference.run_prices import input_paths, option_paths, stored_or_given
from sb3_semioffline.zoo.runs import Run

COMMON = ["start", "end", "trials"]
SPANS = ("first_trained", "last_seen")
LONGEST_SETTING = 28


@threadpool_limits.wrap(limits=1)
def compare_runs(
    runs: Runs,
    *,
    data: PriceSource | None = None,
    start: Date | None = None,
    end: Date | None = None,
    rules: dict[str, Any] | None = None,
    out: str | Path | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """
    A row a run: the settings that differ, and the figures and the verdict against its own benchmark.

    ``deflated_sharpe`` allows for choosing the best of ``trials`` runs: these, and the others beside them on the same
    tickers. ``start`` and ``end`` are the days that all rows cover. Any notes are in its ``attrs["notes"]``.

    :param runs: Runs or their folders. A folder that holds runs, such as a sweep's, stands for all of them
    :param data: Prices to use in place of those stored with the runs; ``reading`` says how to read them
    :param start: The first day; by default the first that no run has seen
    :param end: The last day; by default the last that all have prices for
    :param rules: Changes to the mandate of each
    :param out: A file in which to write the table as CSV too
    """
    opened = _runs_within(runs)
    if out is not None:
        refuse_overwrite([Path(out)], input_paths(opened, data) + option_paths((rules or {}) | reading))
    ensembles = [
        Ensemble.assemble([run], [prices], rules=rules)
        for run, prices in zip(opened, stored_or_given(opened, data, rules or {}, reading), strict=True)
    ]
    for run, ensemble in zip(opened, ensembles, strict=True):
        if len(ensemble.simulator.market.dates) - ensemble.first_unseen < 2:
            prices = "its stored prices" if data is None else ensemble.simulator.market.prices.source
            raise UserError(
                f"{run.path} has seen the days up to {run.data['last_seen']}, where {prices} end; leave it out, "
                "or give newer prices with --data"
            )
    last = min(ensemble.simulator.market.dates[ensemble.days(end=end)[-1]] for ensemble in ensembles)
    first = max(ensemble.simulator.market.dates[ensemble.days(start)[0]] for ensemble in ensembles)
    last_seen = latest(*(run.data["last_seen"] for run in opened))
    if first <= pd.Timestamp(str(last_seen)):
        raise UserError(f"a run has seen the days up to {last_seen}, so --start must be later")
    if first >= last:
        raise UserError(
            f"a run has seen the days up to {last_seen}, and another's prices end on {stamp(last)}, so they have no "
            "unseen days in common; give newer prices with --data"
        )

    trials = count_trials(opened)
    rows = [_judge(ensemble, ensemble.days(first, last), trials) for ensemble in ensembles]
    table = pd.concat([_differing_settings(opened), pd.DataFrame(rows)], axis=1)
    table = table.assign(start=first, end=last, trials=trials).set_axis(pd.Index(_names(opened), name="run"))
    table.attrs["notes"] = list(dict.fromkeys(note for ensemble in ensembles for note in ensemble.notes))
    if out is not None:
        write_text(out, to_csv(table.reset_index()))
    return table


def _runs_within(paths: Runs) -> list[Run]:
    found = []
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        inside = [model.parent for model in sorted(path.rglob("[!.]*/best_model.zip"))]
        found += [run for run in inside if Run(run).has_market] or [path]
    return open_runs(list(dict.fromkeys(run.path.resolve() for run in open_runs(found))))


def _names(runs: list[Run]) -> list[str]:
    """As much of each path as tells it from the others."""
    root = commonpath([run.path.parent for run in runs])
    return [run.path.relative_to(root).as_posix() for run in runs]


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if name == "env_kwargs" and not prefix:
            flat |= _flattened(value)
        elif name == "hyperparams":  # both can have a reward_scale
            own = _flattened(value)
            flat |= {f"{name}.{key}" if key in settings["env_kwargs"] else key: own[key] for key in own}
        elif isinstance(value, dict) and (name == "validation" or name.endswith("_kwargs")):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = str(value) if isinstance(value, list | dict) else value
    return flat


def _differing_settings(runs: list[Run]) -> pd.DataFrame:
    """What follows from the algorithm is left out: a setting of one counts only if it differs among that one's runs."""
    table = pd.DataFrame([_settings_of(run) for run in runs], dtype=object)
    for_all = {"algo", "env", "preset", "seed", *SPANS, *(name for run in runs for name in run.config.env_kwargs)}
    within_an_algorithm = (table.groupby(table["algo"].to_numpy()).nunique(dropna=False) > 1).any()
    differs = within_an_algorithm | ((table.nunique(dropna=False) > 1) & table.columns.isin(for_all))
    return table.loc[:, differs].infer_objects()


def _settings_of(run: Run) -> dict[str, Any]:
    """Those that choose the days and the assets are given by what came of them."""
    settings = {name: value for name, value in _flattened(dict(run.config)).items() if name not in (*DATES, "coverage")}
    tickers = run.data["tickers"]
    spans = dict(zip(SPANS, (run.data["train"][0], run.data["last_seen"]), strict=True))
    tables = run.config.env_kwargs.get("signals") or []
    signals = " ".join(f"{Path(str(table['data'])).stem}@{table['lag'] or 0}" for table in tables)
    return settings | spans | {"tickers": f"{' '.join(tickers)} ({len(tickers)})", "signals": signals or None}


def _judge(ensemble: Ensemble, days: range, trials: int) -> dict[str, Any]:
    simulator = ensemble.simulator
    (agent,) = ensemble.agents.values()
    track = Track.follow(simulator, agent, days)
    leaks = leaking_features(simulator.market.prices)
    verdict = Verdict.out_of_sample(track, benchmark_track(simulator, days), leaks, trials)
    deflated = verdict.deflated_excess_sharpe
    figures = pd.Series(track.figures(), dtype=float)
    return {
        **figures[list(MAIN_FIGURES)],
        "sharpe_difference": verdict.sharpe_difference,
        "deflated_sharpe": math.nan if deflated is None else deflated,
        "verdict": verdict.word,
    }


def describe_comparison(table: pd.DataFrame) -> str:
    """The table of ``compare_runs`` as text."""
    start, end, trials = table[COMMON].iloc[0]
    text = format_rows(table.drop(columns=COMMON)).rename_axis(None)
    text = text.map(lambda cell: cell if len(cell) <= LONGEST_SETTING else f"...{cell[3 - LONGEST_SETTING :]}")
    return (
        f"{stamp(start)} to {stamp(end)}, which no run has seen; each against its own benchmark, after costs\n\n"
        f"{text.to_string()}\n\n"
        f"Choosing among these counts as {trials} trial(s), with any other runs on these tickers in their folders. "
        f"A verdict does not allow for that choice. The deflated Sharpe ratio does; {SIGNIFICANT} is significant."
    ) + "".join(f"\nNote: {note}" for note in table.attrs["notes"])
