"""An explanation's tables, and their text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_semioffline.common.agents import Agent, ModelAgent
from sb3_semioffline.data.times import stamp
from sb3_semioffline.evaluation.attribution import Attribution, largest_parts
from sb3_semioffline.evaluation.diagnosis import diagnose_agent
from sb3_semioffline.evaluation.explain.drivers import POSITION_COLUMNS, contributions, rank_drivers
from sb3_semioffline.evaluation.track import Track, benchmark_track
from sb3_semioffline.files import refuse_overwrite, to_csv, write_text

TABLES = ("drivers", "positions", "values", "novelty", "by_asset", "by_group")
# Drivers are measured on days spread over the span: as many as make about this many asset-days, within this range.
SAMPLED_ROWS = 4000
SAMPLED_DAYS = (8, 250)
SHOWN_ROWS = 8
SHOWN_REASONS = 3
NEGLIGIBLE = 5e-5  # of wealth; it would print as 0.00%
CLEAR_DIRECTION = 0.3
MANY_OUTSIDE = 0.2  # of the assets, where 1% is usual


@dataclass(eq=False, repr=False)
class Explanation:
    """
    What ``explain_run`` returns. It prints the largest entries of each table.

    :param date: The close that ``positions``, ``values`` and ``novelty`` are about
    :param heading: The days that the other tables are about
    :param drivers: By input: its ``importance``, its ``direction`` and its effect on ``exposure``
    :param positions: By ticker, the largest first: the ``target`` of that close, the ``aim`` that targets move towards,
        the aim at ``neutral`` inputs, and what each input adds to that
    :param values: By ticker: each input on that day, as the agent sees it
    :param novelty: By input: ``today``'s mean, training's ``low`` and ``high``, how far it lies ``beyond`` them,
        and the share of ``assets_outside`` training's range
    :param by_asset: The total return over the benchmark's, as ``timing``, ``selection``, ``costs`` and their ``total``
    :param by_group: The same by group
    """

    date: pd.Timestamp
    heading: str
    drivers: pd.DataFrame
    positions: pd.DataFrame
    values: pd.DataFrame
    novelty: pd.DataFrame
    by_asset: pd.DataFrame
    by_group: pd.DataFrame
    notes: list[str]
    inputs: list[Path] = field(default_factory=list)

    def save(self, folder: str | Path) -> None:
        """Write each table as CSV."""
        paths = {name: Path(folder, f"{name}.csv") for name in TABLES}
        refuse_overwrite(paths.values(), self.inputs)
        for name, path in paths.items():
            write_text(path, to_csv(getattr(self, name).reset_index(allow_duplicates=True)))

    def _shown_drivers(self) -> pd.DataFrame:
        top = self.drivers[self.drivers["importance"] > NEGLIGIBLE].head(SHOWN_ROWS)
        words = np.select(
            [top["direction"] > CLEAR_DIRECTION, top["direction"] < -CLEAR_DIRECTION], ["more", "less"], "it depends"
        )
        columns = {
            "wealth moved": top["importance"].map("{:.1%}".format),
            "when high, holds": [f"{word} ({value:+.2f})" for word, value in zip(words, top["direction"], strict=True)],
            "moved to or from cash": top["exposure"].map("{:.1%}".format),
        }
        return pd.DataFrame(columns)

    def _shown_positions(self) -> pd.DataFrame:
        top = self.positions[self.positions["target"].abs() > NEGLIGIBLE].head(SHOWN_ROWS)
        table = top.iloc[:, : len(POSITION_COLUMNS)].map("{:z.2%}".format)
        if not self.values.empty:
            table["largest parts (the input's value)"] = [self._reasons(ticker) for ticker in top.index]
        return table

    def _reasons(self, ticker: str) -> str:
        parts = self.positions.loc[ticker].iloc[len(POSITION_COLUMNS) :]
        largest = parts.abs()[parts.abs() > NEGLIGIBLE].nlargest(SHOWN_REASONS).index
        return ", ".join(f"{parts[name]:+.2%} {name} ({self.values.loc[ticker, name]:.2f})" for name in largest) or "-"

    def _shown_novelty(self) -> pd.DataFrame:
        strange = self.novelty[(self.novelty["beyond"] > 0) | (self.novelty["assets_outside"] > MANY_OUTSIDE)]
        table = strange.head(SHOWN_ROWS).map("{:.2f}".format)
        return table.assign(assets_outside=strange["assets_outside"].map("{:.0%}".format))

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        day = stamp(self.date)
        strange = self._shown_novelty()
        sections = {
            "What drives the weights that it aims for": self._shown_drivers(),
            f"The largest positions on {day}": self._shown_positions(),
            f"Inputs on {day} that lie outside those of training{': none' if strange.empty else ''}": strange,
            "The total return over the benchmark's": largest_parts(self.by_asset, SHOWN_ROWS).map("{:+z.2%}".format),
            "The same by group": self.by_group.map("{:+z.2%}".format) if len(self.by_group) > 2 else pd.DataFrame(),
        }
        return [(title, table.rename_axis(None)) for title, table in sections.items() if len(table) or table is strange]

    def __repr__(self) -> str:
        blocks = [f"{title}\n{table.to_string()}" if len(table) else title for title, table in self._sections()]
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return "\n\n".join(filter(None, [self.heading, *blocks, notes]))

    def _repr_html_(self) -> str:
        blocks = [f"<p>{escape(self.heading)}</p>"]
        for title, table in self._sections():
            blocks += [f"<p><b>{escape(title)}</b></p>", table.to_html(border=0) if len(table) else ""]
        return "\n".join([*blocks, *(f"<p>Note: {escape(note)}</p>" for note in self.notes)])


def explain(
    agent: Agent, track: Track, heading: str, novelty: pd.DataFrame, groups: Mapping[str, Sequence[str]] | None
) -> Explanation:
    """Explain a track, and its last close."""
    market = track.simulator.market
    attribution = Attribution(track, benchmark_track(track.simulator, track.days))
    by_group = attribution.by_group(groups)
    notes = diagnose_agent(agent, track)
    positions = pd.DataFrame({"target": track.targets[-1]}, pd.Index(market.tickers, name="ticker"))
    drivers = pd.DataFrame(columns=["importance", "direction", "exposure"], dtype=float)
    values = pd.DataFrame()

    if isinstance(agent, ModelAgent):
        n_days = int(np.clip(SAMPLED_ROWS // len(market.tickers), *SAMPLED_DAYS))
        states = track.states(np.unique(np.linspace(len(track.days) - 1, 1, n_days).astype(int)))
        found = contributions(agent, states)
        drivers = rank_drivers(found, market.active[states.day])
        parts = pd.DataFrame(found.parts[-1], positions.index, found.names)
        positions = pd.concat([positions.assign(aim=found.aim[-1], neutral=found.neutral[-1]), parts], axis=1)
        values = pd.DataFrame(found.values[-1], positions.index, found.names)
    else:
        notes.append("It acts through wrappers or a memory, so one day's inputs cannot be switched off to explain it.")

    order = np.argsort(-abs(track.targets[-1]), kind="stable")
    by_asset = attribution.by_asset()
    return Explanation(
        track.dates[-1], heading, drivers, positions.iloc[order], values, novelty, by_asset, by_group, notes
    )
