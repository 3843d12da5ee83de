"""Filling in the report's template."""

import calendar
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from sb3_semioffline.data.times import stamp
from sb3_semioffline.evaluation.attribution import Attribution, largest_parts
from sb3_semioffline.evaluation.display import format_figures
from sb3_semioffline.evaluation.report.charts import attribution_chart, history_charts, lead_charts, learning_charts
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.evaluation.verdict import Verdict

LISTED_TRADES = 200
LISTED_ASSETS = 10
MONTHS = range(1, 13)


def monthly_returns(track: Track) -> dict[int, list[float | None]]:
    """Each year's months, then its total."""
    growth = 1 + pd.Series(track.returns, track.dates[1:])
    months = growth.groupby([growth.index.year, growth.index.month]).prod() - 1
    years = growth.groupby(growth.index.year).prod() - 1
    return {year: [*(months.get((year, month)) for month in MONTHS), total] for year, total in years.items()}


@dataclass(frozen=True)
class Page:
    """What the report shows. ``Backtest`` describes each part."""

    title: str
    heading: str
    assessment: Verdict
    findings: list[str]
    warnings: list[str]
    tracks: dict[str, Track]
    metrics: pd.DataFrame
    windows: pd.DataFrame
    members: pd.DataFrame
    curves: Mapping[str, pd.DataFrame]
    commands: Sequence[str]

    def render(self) -> str:
        agent = self.tracks["agent"]
        trades = agent.trades.assign(value=(agent.trades["shares"] * agent.trades["price"]).abs())
        seen = agent.dates[self.assessment.in_sample].astype(str)
        attribution = Attribution(agent, self.tracks["benchmark"])
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
        return templates.get_template("page.html").render(
            page=self,
            stamp=stamp,
            format_figures=format_figures,
            lead=lead_charts(self.tracks),
            attribution=[attribution_chart(attribution)],
            by_asset=largest_parts(attribution.by_asset(), LISTED_ASSETS),
            by_group=attribution.by_group() if agent.simulator.mandate.groups else None,
            history=history_charts(self.tracks),
            learning=learning_charts(self.curves),
            in_sample=[seen[0], seen[-1]] if len(seen) else None,
            months=[*(calendar.month_abbr[month] for month in MONTHS), "Year"],
            monthly={name: monthly_returns(self.tracks[name]) for name in ("agent", "benchmark")},
            trades=list(trades.nlargest(LISTED_TRADES, "value").sort_index().itertuples()),
            n_trades=len(trades),
            plotly=get_plotlyjs(),
        )
