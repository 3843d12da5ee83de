"""An agent's track, with the baselines and the evidence around it, each worked out when it is first read."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.evaluation.classical import CLASSICAL, classical_strategies, index_simulator
from sb3_semioffline.evaluation.diagnosis import (
    diagnose_agent,
    diagnose_mandate,
    diagnose_stuck_holdings,
    diagnose_universe,
)
from sb3_semioffline.evaluation.metrics import Figures
from sb3_semioffline.evaluation.strategies import WeightTable, mean_of
from sb3_semioffline.evaluation.track import Track, benchmark_track, paper_windows
from sb3_semioffline.evaluation.verdict import Verdict
from sb3_semioffline.market.lookahead import leaking_features
from sb3_semioffline.market.spec import as_list
from sb3_semioffline.settings import Count, Number, Settings
from sb3_semioffline.simulation.passive import buy_and_hold, equal_weight, passive_simulator
from sb3_semioffline.simulation.simulator import Simulator, Strategy

SIMPLE_BASELINES = ("equal_weight", "buy_and_hold", "index")


class BacktestOptions(Settings):
    """See ``backtest``. ``picked_late`` says that the universe is known to hold only survivors."""

    classical: bool = True
    baselines: str | Sequence[str] | None = None
    trials: Count = 1
    risk_free: Annotated[Number, Field(ge=-0.5, le=1)] = 0.0
    picked_late: bool = False

    def baseline_names(self) -> list[str]:
        if self.baselines is None:
            return [*SIMPLE_BASELINES, *(CLASSICAL if self.classical else ())]
        names = [name for name in as_list(self.baselines) if name not in ("none", "benchmark")]
        for name in names:
            check_choice("baseline", name, (*SIMPLE_BASELINES, *CLASSICAL, "none"))
        return list(dict.fromkeys(names))


def figure_table(figures: dict[str, Figures]) -> pd.DataFrame:
    """A row for each figure, and a column for each portfolio; NaN where the returns do not define one."""
    return pd.DataFrame(figures, dtype=float)


class Trial:
    """
    The members as an ensemble, and each alone.

    :param first_unseen: The first day on which no member trained or validated
    :param observed: The prices and features that the members read
    :ivar agent: The ensemble's track
    :ivar names: Those of all the portfolios
    :ivar notes: Whatever the caller adds to the ``warnings``
    """

    def __init__(
        self,
        simulator: Simulator,
        members: Mapping[str, Strategy],
        days: range,
        first_unseen: int,
        observed: Sequence[Prices],
        options: BacktestOptions,
    ):
        if len(days) < 2 or not members:
            raise UserError("a backtest needs an agent and at least two days")
        if options.risk_free and simulator.mandate.cash_rate:
            raise UserError("the ratios are already above the mandate's cash_rate, so leave out risk_free")
        self._members = members
        self._strategy = mean_of(list(members.values()))
        self._first_unseen = first_unseen
        self._observed = observed
        self._options = options
        self._passive = passive_simulator(simulator)
        self._fitted = classical_strategies(self._passive)
        baselines = [name for name in options.baseline_names() if name in (*SIMPLE_BASELINES, *self._fitted)]
        self.names = ["agent", "benchmark", *baselines]
        self.notes: list[str] = []

        if all(isinstance(member, WeightTable) for member in members.values()):
            self.agent = Track.follow(simulator, self._strategy, days)
        else:
            with threadpool_limits(1):  # threads only contend over arrays this small
                self.agent = Track.follow(simulator, self._strategy, days)
                # A model may be trained further, so all that needs it is asked now.
                _ = self._agent_windows, self._agent_findings
        self._tracks = {"agent": self.agent}

    def __getstate__(self) -> dict[str, object]:
        """A strategy may be a function that cannot be pickled, so it is asked all that is left first."""
        _ = self._agent_windows, self._agent_findings
        return {name: value for name, value in vars(self).items() if name not in ("_members", "_strategy")}

    def track(self, name: str) -> Track:
        """The record of one of the portfolios."""
        check_choice("portfolio", name, self.names)
        if name not in self._tracks:
            with threadpool_limits(1):
                self._tracks[name] = self._follow(name)
        return self._tracks[name]

    def _follow(self, name: str) -> Track:
        days = self.agent.days
        if name == "benchmark":
            return benchmark_track(self._passive, days)
        if name == "index" and self._index is not None:
            return Track.follow(self._index, buy_and_hold(self._index), days)
        if name == "index" and "equal_weight" in self.names:
            return self.track("equal_weight")
        simple = buy_and_hold if name == "buy_and_hold" else equal_weight
        return Track.follow(self._passive, self._fitted.get(name) or simple(self._passive), days)

    @property
    def tracks(self) -> dict[str, Track]:
        """The ``agent``, its ``benchmark`` and the baselines, all through the same account."""
        return {name: self.track(name) for name in self.names}

    @cached_property
    def _index(self) -> Simulator | None:
        return index_simulator(self.agent.simulator, self.agent.days)

    @property
    def lacks_index(self) -> bool:
        """Whether the prices have no index. Its columns then repeat equal weight's, and no table shows them."""
        return "index" in self.names and self._index is None

    @cached_property
    def assessment(self) -> Verdict:
        """The verdict with its evidence."""
        return Verdict(
            agent=self.agent,
            benchmark=self.track("benchmark"),
            in_sample=np.array(self.agent.days) < self._first_unseen,
            leaks={name: trace for prices in self._observed for name, trace in leaking_features(prices).items()},
            trials=self._options.trials,
            risk_free=self._options.risk_free,
        )

    @cached_property
    def _alone(self) -> dict[str, tuple[Figures, list[str]]]:
        """Each member's figures on its own, and what is found of it."""
        alone = {}
        for name, member in self._members.items():
            is_only = len(self._members) == 1
            track = self.agent if is_only else Track.follow(self.agent.simulator, member, self.agent.days)
            findings = [finding if is_only else f"{name}: {finding}" for finding in diagnose_agent(member, track)]
            alone[name] = (track.figures(self._options.risk_free), findings)
        return alone

    @cached_property
    def members(self) -> pd.DataFrame:
        """The figures of each member of an ensemble on its own."""
        return figure_table({name: figures for name, (figures, _) in self._alone.items()})

    @cached_property
    def _agent_windows(self) -> Figures | None:
        return paper_windows(self.agent.simulator, self._strategy, self.agent.days)

    @cached_property
    def windows(self) -> pd.DataFrame:
        """The agent's and equal weight's figures under the paper's protocol; empty on a short span."""
        windows = {"agent": self._agent_windows}
        if "equal_weight" in self.names:
            windows["equal_weight"] = paper_windows(self._passive, equal_weight(self._passive), self.agent.days)
        return figure_table({name: figures for name, figures in windows.items() if figures})

    @cached_property
    def _agent_findings(self) -> list[str]:
        own = [finding for _, findings in self._alone.values() for finding in findings]
        return [*own, *diagnose_mandate(self.agent), *diagnose_stuck_holdings(self._strategy, self.agent)]

    @property
    def warnings(self) -> list[str]:
        """What the reader should know of the agent, its holdings, the baselines and the prices."""
        warnings = [*self._agent_findings, *diagnose_universe(self.agent, self._options.picked_late)]
        for name in self.tracks:
            if name in self._fitted and (n_failed := self._fitted[name].fallbacks):
                warnings.append(f"{name} could not be fitted {n_failed} times, and took equal weights then.")
        if self._options.baselines and self.lacks_index:
            warnings.append("These prices come without an index. In the files, equal weight stands in for it.")
        return [*warnings, *dict.fromkeys(note for prices in self._observed for note in prices.notes), *self.notes]
