"""The backtest of one cell of a sweep, over its seeds and folds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sb3_semioffline
from sb3_semioffline.evaluation.backtesting import is_picked_late
from sb3_semioffline.evaluation.result import Backtest
from sb3_semioffline.evaluation.strategies import in_turn
from sb3_semioffline.evaluation.track import Track, benchmark_track, paper_windows
from sb3_semioffline.evaluation.trial import BacktestOptions
from sb3_semioffline.evaluation.verdict import Verdict
from sb3_semioffline.files import write_text
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.spans import first_day
from sb3_semioffline.simulation.passive import benchmark, equal_weight, passive_simulator
from sb3_semioffline.simulation.simulator import Simulator, Strategy
from sb3_semioffline.zoo.inference.ensemble import Ensemble, learning_curves
from sb3_semioffline.zoo.parts import Extensions
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.sweep.plan import Cell

Row = dict[str, Any]

# The paper's names for its four figures.
PAPER_NAMES = {"total_return": "PR", "annual_return": "AR", "sharpe": "SR", "max_drawdown": "MDD"}


@dataclass(frozen=True)
class CellBacktest:
    """
    A seed's folds take turns on one account, so holdings carry over and changes are paid for.

    :param runs: For each seed, its run of each fold
    :param trials: The number of runs that the sweep made on this market
    :param folder: Where its results go
    :param command: The one that repeats the sweep, for the report; None writes no report
    :param are_updates: Whether each fold is an update, which takes over at the last close that it has learned from
    """

    cell: Cell
    runs: dict[int, list[Path]]
    extensions: Extensions
    trials: int
    folder: Path
    command: str | None
    are_updates: bool

    @property
    def key(self) -> list[object]:
        """All that decides the rows."""
        names = [path.name for folds in self.runs.values() for path in folds]
        return [names, self.trials, self.command is not None, sb3_semioffline.__version__]

    def stored_rows(self) -> list[Row] | None:
        """The rows of an earlier backtest of the same runs."""
        try:
            earlier = json.loads((self.folder / "rows.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return earlier["rows"] if earlier["key"] == self.key else None

    def __call__(self) -> list[Row]:
        """A row for the benchmark, one for equal weight, and one for each seed."""
        self.extensions.install()
        runs = {seed: [Run(path) for path in paths] for seed, paths in self.runs.items()}
        strategies: dict[int, Strategy] = {}
        for seed, folds in runs.items():
            ensemble = Ensemble.assemble(folds, [run.prices for run in folds])
            agents = list(ensemble.agents.values())
            turns = [_test_days(run).start - self.are_updates for run in folds]
            strategies[seed] = in_turn(agents, turns) if len(folds) > 1 else agents[0]
        # All seeds share the market and the spans.
        simulator = ensemble.simulator
        first_fold = ensemble.runs[0]
        rows = self._rows(simulator, strategies, first_fold)
        if self.command is not None:
            self._report(simulator, strategies, runs, _test_days(first_fold))
        write_text(self.folder / "rows.json", json.dumps({"key": self.key, "rows": rows}))
        return rows

    def _rows(self, simulator: Simulator, strategies: dict[int, Strategy], first_fold: Run) -> list[Row]:
        prices = simulator.market.prices
        first, last = (first_day(prices, "train", date) for date in first_fold.data["train"])
        spans = {"train": range(first, last + 1), "test": _test_days(first_fold)}
        passive = passive_simulator(simulator)
        yardstick = benchmark_track(simulator, spans["test"])
        leaks = ", ".join(leaking_features(prices))

        def row(label: str, seed: int | None, trader: Simulator, strategy: Strategy) -> Row:
            track = Track.follow(trader, strategy, spans["test"])
            figures = track.figures()
            figures["sharpe_difference"] = Verdict.out_of_sample(track, yardstick).sharpe_difference
            for span, days in spans.items():
                windows = paper_windows(trader, strategy, days) or {}
                figures |= {f"{span}_{short}": windows.get(name) for name, short in PAPER_NAMES.items()}
            names = {"market": self.cell.market, "terms": simulator.terms, "label": label, "seed": seed}
            remarks = {"leaks": "" if seed is None else leaks, "notes": " | ".join(prices.notes)}
            return names | figures | remarks

        return [
            row("benchmark", None, passive, benchmark(passive)),
            row("equal_weight", None, passive, equal_weight(passive)),
            *(row(self.cell.label, seed, simulator, strategy) for seed, strategy in strategies.items()),
        ]

    def _report(
        self, simulator: Simulator, strategies: dict[int, Strategy], runs: dict[int, list[Run]], days: range
    ) -> None:
        members = {f"seed {seed}": strategy for seed, strategy in strategies.items()}
        options = BacktestOptions(trials=self.trials, picked_late=is_picked_late(self.cell.env))
        # Each fold decides only on days that follow all that it has seen.
        result = Backtest(simulator, members, days, days.start, [simulator.market.prices], options)
        result.title = f"{self.cell.label} on {self.cell.market}"
        result.commands = [str(self.command)]
        named = {f"seed {seed}, fold {k}": run for seed, folds in runs.items() for k, run in enumerate(folds)}
        result.curves = learning_curves(named)
        result.save(self.folder)


def _test_days(run: Run) -> range:
    test = run.data["test"]
    assert test is not None, "a sweep refuses a market without a test span"
    return range(first_day(run.prices, "test", test[0]), len(run.prices.dates))
