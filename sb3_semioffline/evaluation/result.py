"""A finished backtest: its tables, its verdict and its files."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from sb3_semioffline.data.times import describe_length, stamp
from sb3_semioffline.evaluation.attribution import Attribution
from sb3_semioffline.evaluation.display import as_html, format_figures
from sb3_semioffline.evaluation.metrics import Figures
from sb3_semioffline.evaluation.statistics import Comparison
from sb3_semioffline.evaluation.track import WINDOW_DAYS, Track
from sb3_semioffline.evaluation.trial import Trial, figure_table
from sb3_semioffline.evaluation.verdict import Evidence
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text

MOMENT = 2.0  # seconds


def figure_mapping(table: pd.DataFrame) -> dict[str, Figures]:
    """A table of figures for JSON, which has null for NaN."""
    return table.astype(object).where(table.notna(), None).to_dict()


def describe_span(track: Track, in_sample: np.ndarray) -> str:
    """:param in_sample: For each close, whether the agent trained or validated on it"""
    dates = track.dates
    if in_sample.all():
        sample = "in-sample"
    elif in_sample.any():
        sample = f"in-sample up to {stamp(dates[in_sample][-1])}"
    else:
        sample = "out of sample"
    return f"{stamp(dates[0])} to {stamp(dates[-1])}, {sample}; {track.simulator.terms}"


class Backtest(Trial):
    """
    What ``backtest`` and ``backtest_runs`` return. It prints, and shows in a notebook, as a short table.

    Baselines and statistics are worked out when they are first read.

    :ivar inputs: The files that the prices came from, which ``save`` will not write over
    :ivar curves: Learning curves by run, and ``commands`` to reproduce the result, for the report
    """

    title = "Backtest"
    inputs: Sequence[Path] = ()
    curves: Mapping[str, pd.DataFrame] = MappingProxyType({})
    commands: Sequence[str] = ()

    @property
    def wealth(self) -> pd.Series:
        """The agent's at each close."""
        return pd.Series(self.agent.wealth, self.agent.dates, name="agent")

    @property
    def weights(self) -> pd.DataFrame:
        """The shares of wealth at each close, after that day's fills."""
        return self.agent.weight_table(self.agent.account.weights)

    @property
    def targets(self) -> pd.DataFrame:
        """The weights decided at each close."""
        return self.agent.weight_table(self.agent.targets)

    @property
    def trades(self) -> pd.DataFrame:
        """``date,ticker,shares,price,cost`` for each fill."""
        return self.agent.trades

    @property
    def equity(self) -> pd.DataFrame:
        """Each portfolio's wealth at each close."""
        return pd.DataFrame({name: track.wealth for name, track in self.tracks.items()}, self.agent.dates)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A column for each portfolio, so that ``metrics["agent"]["sharpe"]`` is one figure."""
        return figure_table({name: track.figures(self.assessment.risk_free) for name, track in self.tracks.items()})

    @property
    def _shown_metrics(self) -> pd.DataFrame:
        return self.metrics.drop(columns="index") if self.lacks_index else self.metrics

    @property
    def windows_differ(self) -> bool:
        """Whether the first and the last of the ten windows share at most half of their days."""
        return not self.windows.empty and len(self.agent.days) >= 1.5 * WINDOW_DAYS

    @cached_property
    def attribution(self) -> pd.DataFrame:
        """By asset: the total return over the benchmark's, as ``timing``, ``selection``, ``costs`` and ``total``."""
        return Attribution(self.agent, self.track("benchmark")).by_asset()

    @property
    def verdict(self) -> str:
        """``better``, ``worse`` or ``cannot be told apart`` from the benchmark; ``void`` if a feature looks ahead."""
        return self.assessment.word

    @property
    def sentence(self) -> str:
        """The verdict in words."""
        return self.assessment.sentence

    @property
    def comparison(self) -> Comparison:
        """The difference from the benchmark, and its interval: in Sharpe ratio, or as the objective has it."""
        return self.assessment.comparison

    @property
    def evidence(self) -> Evidence:
        """The figures behind the verdict."""
        return self.assessment.evidence

    @property
    def in_sample(self) -> np.ndarray:
        """For each close, whether the agent trained or validated on it."""
        return self.assessment.in_sample

    @property
    def trials(self) -> int:
        """The number of runs that were tried on these prices."""
        return self.assessment.trials

    @property
    def heading(self) -> str:
        """The dates, whether the agent had seen them, the fill time and the costs."""
        return describe_span(self.agent, self.in_sample)

    def findings(self) -> list[str]:
        """The evidence behind the verdict, in words."""
        lines = self.assessment.findings()
        if len(self.members.columns) > 1:
            sharpes = self.members.loc["sharpe"]
            each = ", ".join(f"{sharpe:.2f}" for sharpe in sharpes)
            lines.append(f"Each run alone has a Sharpe ratio of {each} (deviation {sharpes.std():.2f}).")
        return lines

    def _remarks(self) -> list[str]:
        return [*self.findings(), *(f"Note: {warning}" for warning in self.warnings)]

    def describe(self, details: Sequence[str] = ()) -> str:
        """The table, any lines of ``details``, the evidence and the verdict."""
        table = format_figures(self._shown_metrics).to_string()
        return "\n".join(
            [f"{self.title}: {self.heading}", "", table, *details, "", *self._remarks(), "", self.sentence]
        )

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        paragraphs = [f"{self.title}: {self.heading}", *self._remarks()]
        return as_html(paragraphs, format_figures(self._shown_metrics), self.sentence)

    def summary(self) -> dict[str, Any]:
        """The content of ``metrics.json``."""
        simulator = self.agent.simulator
        about = {
            "start": simulator.market.prices.label(self.agent.days[0]),
            "end": simulator.market.prices.label(self.agent.days[-1]),
            "in_sample_days": int(self.in_sample.sum()),
            "benchmark": simulator.mandate.benchmark_name,
            "index": "equal weight stands in" if self.lacks_index else None,
            "fill": simulator.fill_time,
            "cost": simulator.mandate.cost_rate,
            "bars": describe_length(simulator.market.calendar.bar),
            "days_a_year": self.agent.days_a_year,
            "risk_free": self.assessment.risk_free,
        }
        verdict = {
            "verdict": self.verdict,
            "sentence": self.sentence,
            **self.evidence,
            "leaks": self.assessment.leaks,
            "warnings": self.warnings,
        }
        return {
            **figure_mapping(self.metrics),
            "about": about,
            "verdict": verdict,
            "windows": figure_mapping(self.windows),
            "members": figure_mapping(self.members),
        }

    def save(self, folder: str | Path, progress_bar: bool = False) -> None:
        """
        Write the weights, targets, equity and trades as CSV, ``metrics.json`` and ``report.html``.

        :param progress_bar: Show one, if the baselines and the files take more than a moment
        """
        contents = {
            "weights.csv": lambda: to_csv(self.weights.reset_index(names="date")),
            "targets.csv": lambda: to_csv(self.targets.reset_index(names="date")),
            "equity.csv": lambda: to_csv(self.equity.reset_index(names="date")),
            "trades.csv": lambda: to_csv(self.trades),
            "metrics.json": lambda: json.dumps(self.summary(), indent=2, allow_nan=False) + "\n",
            "report.html": self._report,
        }
        refuse_overwrite([Path(folder, name) for name in contents], self.inputs)
        steps = tqdm([*self.names, *contents], unit="step", leave=False, delay=MOMENT, disable=not progress_bar)
        for name in steps:
            steps.set_postfix_str(name, refresh=False)
            if name in contents:
                write_text(Path(folder, name), contents[name]())
            else:
                self.track(name)

    def _report(self) -> str:
        from sb3_semioffline.evaluation.report.page import Page  # plotly takes a while to import

        page = Page(
            title=self.title,
            heading=self.heading,
            assessment=self.assessment,
            findings=self.findings(),
            warnings=self.warnings,
            tracks={name: self.tracks[name] for name in self._shown_metrics},
            metrics=self._shown_metrics,
            windows=self.windows if self.windows_differ else pd.DataFrame(),
            members=self.members,
            curves=self.curves,
            commands=self.commands,
        )
        return page.render()
