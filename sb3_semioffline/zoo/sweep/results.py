"""From a sweep's runs to its tables and its figure."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_semioffline.evaluation.backtesting import BacktestOptions, is_picked_late, run_backtest
from sb3_semioffline.evaluation.strategies import in_turn
from sb3_semioffline.evaluation.track import Track, paper_windows
from sb3_semioffline.files import to_csv, write_text
from sb3_semioffline.simulation.passive import equal_weight
from sb3_semioffline.simulation.simulator import Simulator, Strategy
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.sweep.spec import Cell
from sb3_semioffline.zoo.team import Team, learning_curves

SHORT = {"total_return": "PR", "annual_return": "AR", "sharpe": "SR", "max_drawdown": "MDD"}


@dataclass(frozen=True)
class Evaluation:
    """
    Backtests one cell. A seed's folds take turns on one account, so holdings carry over and changes are paid for.

    :param runs: For each seed, its run of each fold
    :param trials: The number of runs that the sweep made on this market
    """

    cell: Cell
    runs: dict[int, list[Path]]
    trials: int
    out: Path
    report: bool
    command: str

    @property
    def folder(self) -> Path:
        return self.out / "results" / self.cell.name

    @property
    def key(self) -> list:
        return [[path.name for paths in self.runs.values() for path in paths], self.trials, self.report]

    def stored(self) -> list[dict[str, Any]] | None:
        """The rows of an earlier evaluation of the same runs."""
        path = self.folder / "rows.json"
        earlier = json.loads(path.read_bytes()) if path.exists() else {"key": None}
        return earlier["rows"] if earlier["key"] == self.key else None

    def __call__(self) -> list[dict[str, Any]]:
        runs = {seed: [Run(path) for path in paths] for seed, paths in self.runs.items()}
        members: dict[str, Strategy] = {}
        for seed, folds in runs.items():
            team = Team.assemble(folds, [run.prices for run in folds])
            simulator, agents = team.simulator, list(team.agents.values())
            starts = [simulator.market.dates.get_loc(run.data["test"][0]) for run in folds]
            members[f"seed {seed}"] = in_turn(agents, starts) if len(agents) > 1 else agents[0]
        first, last = (simulator.market.dates.get_loc(date) for date in folds[0].data["train"])
        spans = {"train": range(first, last + 1), "test": range(starts[0], len(simulator.market.dates))}

        passive = measure(simulator, equal_weight(simulator), spans)
        names = {"market": self.cell.market, "terms": simulator.terms}
        rows = [names | {"label": "equal_weight", "seed": None} | passive]
        for seed, member in zip(runs, members.values(), strict=True):
            rows.append(names | {"label": self.cell.label, "seed": seed} | measure(simulator, member, spans))
        for row in rows:
            row["sharpe_difference"] = row["sharpe"] - passive["sharpe"]
        if self.report:
            picked_late = is_picked_late(self.cell.env)
            result = run_backtest(
                simulator,
                members,
                spans["test"],
                starts[0],
                [simulator.market.prices],
                BacktestOptions(trials=self.trials, picked_late=picked_late),
            )
            result.title, result.commands = f"{self.cell.label} on {self.cell.market}", [self.command]
            result.curves = learning_curves(
                {f"seed {seed}, fold {k}": run for seed, folds in runs.items() for k, run in enumerate(folds)}
            )
            result.save(self.folder)
        write_text(self.folder / "rows.json", json.dumps({"key": self.key, "rows": rows}))
        return rows


def measure(simulator: Simulator, strategy: Strategy, spans: dict[str, range]) -> dict[str, Any]:
    """Figures over the whole test span, and under the paper's protocol on both spans."""
    figures = Track.follow(simulator, strategy, spans["test"]).figures()
    for span, days in spans.items():
        windows = paper_windows(simulator, strategy, days) or {}
        figures |= {f"{span}_{short}": windows.get(name) for name, short in SHORT.items()}
    return figures


def with_interval(values: pd.Series) -> str:
    """The mean over seeds, and the half-width of its 95% interval."""
    from scipy.stats import t

    values = values.dropna().astype(float)
    if len(values) < 2:
        return f"{values.mean():.3f}" if len(values) else "-"
    return f"{values.mean():.3f} ± {t.ppf(0.975, len(values) - 1) * values.sem():.3f}"


def markdown(table: pd.DataFrame) -> str:
    rows = [list(table.columns), ["---"] * table.shape[1], *table.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def summarise(results: pd.DataFrame) -> str:
    """Two tables a market, in Markdown: the whole test span, and the paper's ten windows."""
    tables = {
        "Whole test span": ["total_return", "sharpe", "sharpe_difference", "max_drawdown", "turnover"],
        "Ten 250-day windows": [f"{span}_{short}" for span in ("train", "test") for short in SHORT.values()],
    }
    parts = ["Means over seeds, with 95% intervals. The training span is in-sample."]
    for (market, terms), rows in results.groupby(["market", "terms"], sort=False):
        groups = rows.groupby("label", sort=False)
        for title, columns in tables.items():
            if rows[columns].notna().any(axis=None):
                table = groups[columns].agg(with_interval).assign(seeds=groups["seed"].count())
                parts.append(f"{market}: {title.lower()}; {terms}\n\n{markdown(table.reset_index())}")
    return "\n\n".join(parts) + "\n"


def save_value_curves(runs: pd.DataFrame, out: Path) -> None:
    """The paper's Figure 3, as means over seeds: ``values.csv`` and ``values.html``."""
    import plotly.express as px

    curves = []
    for row in runs[runs["run"].notna() & runs["trial"].isna()].itertuples():
        log = pd.read_csv(out / row.run / "progress.csv").set_index("time/total_timesteps").filter(like="values/")
        if len(log.columns):
            curves.append(log.dropna().rename_axis("step").reset_index().assign(agent=f"{row.label}, {row.market}"))
    if not curves:
        return
    table = pd.concat(curves).melt(["agent", "step"])
    table = table.groupby(["agent", "variable", "step"], sort=False).mean().reset_index()
    table[["span", "series"]] = table.pop("variable").str.removeprefix("values/").str.split("_", expand=True)
    write_text(out / "values.csv", to_csv(table))
    layout = {"facet_col": "agent", "facet_col_wrap": 4, "facet_col_spacing": 0.05, "facet_row_spacing": 0.12}
    figure = px.line(table, "step", "value", color="span", line_dash="series", template="plotly_white", **layout)
    figure.update_yaxes(matches=None, showticklabels=True).update_xaxes(matches=None, showticklabels=True)
    figure.for_each_annotation(lambda title: title.update(text=title.text.removeprefix("agent=")))
    write_text(out / "values.html", figure.to_html(config={"displayModeBar": False}))
