"""A finished backtest: its tables, its verdict and its files."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_semioffline.evaluation.metrics import Figures
from sb3_semioffline.evaluation.statistics import (
    MATERIAL,
    Comparison,
    break_even_cost,
    compare,
    deflated_sharpe,
)
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.files import to_csv, write_text


@dataclass(eq=False)
class Backtest:
    """
    :param tracks: The ``agent`` first, then the baselines, all through the same account
    :param in_sample: For each close, whether the agent trained or validated on it
    :param windows: The agent's and equal weight's figures under the paper's protocol
    :param members: Each member of an ensemble on its own
    :param trials: The number of runs that were tried on these prices
    :param curves: Learning curves by run, and ``commands`` to reproduce the result, for the report
    """

    tracks: dict[str, Track]
    in_sample: np.ndarray
    windows: dict[str, Figures]
    members: dict[str, Figures]
    warnings: list[str]
    trials: int = 1
    risk_free: float = 0.0
    title: str = "Backtest"
    curves: dict[str, pd.DataFrame] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)

    @property
    def agent(self) -> Track:
        return self.tracks["agent"]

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
        return self.agent.trades

    @property
    def equity(self) -> pd.DataFrame:
        return pd.DataFrame({name: track.wealth for name, track in self.tracks.items()}, self.agent.dates)

    @cached_property
    def metrics(self) -> dict[str, Figures]:
        return {name: track.figures(self.risk_free) for name, track in self.tracks.items()}

    @cached_property
    def comparison(self) -> Comparison:
        year = self.agent.days_a_year
        return compare(self.agent.returns, self.tracks["equal_weight"].returns, year, self.risk_free)

    @property
    def verdict(self) -> str:
        """``better``, ``worse`` or ``cannot be told apart``: the Sharpe ratio, against equal weight's."""
        return self.comparison.verdict

    @cached_property
    def evidence(self) -> dict[str, Any]:
        agent, passive = self.agent, self.tracks["equal_weight"]
        gain = np.log((agent.wealth[-1] + 1e-300) / (passive.wealth[-1] + 1e-300)) / len(agent.returns)
        extra_turnover = float(agent.turnover.mean() - passive.turnover.mean())
        return {
            "sharpe_difference": self.comparison.difference,
            "interval": self.comparison.interval,
            "break_even_cost": break_even_cost(float(gain), extra_turnover, agent.simulator.rules.cost),
            "trials": self.trials,
            "deflated_sharpe": deflated_sharpe(agent.returns, self.trials),
            "deflated_excess_sharpe": deflated_sharpe(agent.returns - passive.returns, self.trials),
        }

    @property
    def heading(self) -> str:
        dates, seen = self.agent.dates, self.agent.dates[self.in_sample]
        sample = "out of sample"
        if len(seen):
            sample = "in-sample" if self.in_sample.all() else f"in-sample up to {seen[-1]:%Y-%m-%d}"
        return f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}, {sample}; {self.agent.simulator.terms}"

    @property
    def sentence(self) -> str:
        finding = {"better": "is better than", "worse": "is worse than"}.get(self.verdict, f"{self.verdict} from")
        scope = "The"
        if self.in_sample.any():
            scope = f"{'In-sample' if self.in_sample.all() else 'Partly in-sample'}, which proves nothing, the"
        return f"{scope} agent {finding} equal weight after costs."

    def findings(self) -> list[str]:
        """The evidence behind the verdict, in words."""
        evidence, interval = self.evidence, self.comparison.interval
        spread = (
            f"95% interval {interval[0]:+.2f} to {interval[1]:+.2f}" if interval else "too few days for an interval"
        )
        small = f"; under {MATERIAL} does not count" if abs(self.comparison.difference) < MATERIAL else ""
        lines = [f"Sharpe ratio against equal weight: {self.comparison.difference:+.2f} ({spread}{small})."]
        if len(self.members) > 1:
            sharpes = [figures["sharpe"] or 0.0 for figures in self.members.values()]
            lines.append(
                f"Each run alone has a Sharpe ratio of {', '.join(f'{x:.2f}' for x in sharpes)} "
                f"(deviation {np.std(sharpes, ddof=1):.2f})."
            )
        cost = evidence["break_even_cost"]
        if self.agent.turnover.mean() < self.tracks["equal_weight"].turnover.mean():
            lines.append("It trades less than equal weight, so higher costs would only favour it.")
        elif cost:
            lines.append(f"Its return matches equal weight's at a cost of {cost * 1e4:.0f} bp a trade.")
        else:
            lines.append("It would not earn more than equal weight even if trading were free.")
        if (own := evidence["deflated_sharpe"]) is not None and (
            excess := evidence["deflated_excess_sharpe"]
        ) is not None:
            lines.append(
                f"Deflated Sharpe ratio, counting {self.trials} run{'s' * (self.trials > 1)} tried: {own:.2f}, and "
                f"{excess:.2f} for the return over equal weight (0.95 is significant)."
            )
        return lines

    def summary(self) -> dict[str, Any]:
        """The content of ``metrics.json``."""
        simulator, dates = self.agent.simulator, self.agent.dates.strftime("%Y-%m-%d")
        about = {
            "start": dates[0],
            "end": dates[-1],
            "in_sample_days": int(self.in_sample.sum()),
            "fill": simulator.fill_time,
            "cost": simulator.rules.cost,
            "days_a_year": self.agent.days_a_year,
            "risk_free": self.risk_free,
        }
        verdict = {
            "verdict": self.verdict,
            "sentence": self.sentence,
            **self.evidence,
            "warnings": self.warnings,
        }
        return self.metrics | {
            "about": about,
            "verdict": verdict,
            "windows": self.windows,
            "members": self.members,
        }

    def save(self, folder: str | Path) -> None:
        """Write the four CSV files, ``metrics.json`` and ``report.html``."""
        from sb3_semioffline.evaluation.report import render

        for name in ("weights", "targets", "equity"):
            write_text(Path(folder, f"{name}.csv"), to_csv(getattr(self, name).reset_index(names="date")))
        write_text(Path(folder, "trades.csv"), to_csv(self.trades))
        write_text(Path(folder, "metrics.json"), json.dumps(self.summary(), indent=2, allow_nan=False) + "\n")
        write_text(Path(folder, "report.html"), render(self))
