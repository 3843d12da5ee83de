"""From a sweep's rows to its tables and its figure."""

from pathlib import Path

import pandas as pd

from sb3_semioffline.files import to_csv, write_text
from sb3_semioffline.zoo.runs import STEP, Run
from sb3_semioffline.zoo.sweep.cell_backtest import PAPER_NAMES

TABLES = {
    "whole test span": ["total_return", "sharpe", "sharpe_difference", "max_drawdown", "turnover"],
    "ten 250-day windows": [f"{span}_{name}" for span in ("train", "test") for name in PAPER_NAMES.values()],
}
UPPER_QUANTILE = 0.975  # of a 95% interval


def with_interval(values: pd.Series) -> str:
    """The mean over seeds, and the half-width of its 95% interval."""
    from scipy.stats import t

    values = values.dropna().astype(float)
    if len(values) < 2:
        return f"{values.mean():.3f}" if len(values) else "-"
    return f"{values.mean():.3f} ± {t.ppf(UPPER_QUANTILE, len(values) - 1) * values.sem():.3f}"


def summarise(results: pd.DataFrame) -> str:
    """Two tables a market, in Markdown: the whole test span, and the paper's ten windows."""
    parts = ["Means over seeds, with 95% intervals. The training span is in-sample."]
    for (market, terms), rows in results.groupby(["market", "terms"], sort=False):
        leaking = rows[rows["leaks"] != ""].drop_duplicates("label")
        for row in leaking.itertuples():
            parts.append(
                f"**The figures of {row.label} on {market} are void: it reads {row.leaks}, which looks ahead.**"
            )
        labels = rows["label"].mask(rows["label"].isin(leaking["label"]), rows["label"] + " (void)")
        by_label = rows.groupby(labels, sort=False)
        for title, columns in TABLES.items():
            if rows[columns].notna().any(axis=None):
                table = by_label[columns].agg(with_interval).assign(seeds=by_label["seed"].count())
                parts.append(f"{market}: {title}; {terms}\n\n{table.to_markdown(disable_numparse=True)}")
        parts += [f"Note on {market}: {notes}" for notes in rows["notes"].unique() if notes]
    return "\n\n".join(parts) + "\n"


def save_value_curves(jobs: pd.DataFrame, out: Path) -> None:
    """
    The paper's Figure 3, as means over seeds: ``values.csv`` and ``values.html``.

    :param jobs: The rows of ``jobs.csv``
    """
    import plotly.express as px

    curves = []
    for job in jobs[jobs["run"].notna() & jobs["trial"].isna()].itertuples():
        log = Run(out / job.run).log().set_index(STEP).filter(like="values/")
        if len(log.columns):
            curves.append(log.dropna().rename_axis("step").reset_index().assign(agent=f"{job.label}, {job.market}"))
    if not curves:
        return
    table = pd.concat(curves).melt(["agent", "step"])
    table = table.groupby(["agent", "variable", "step"], sort=False).mean().reset_index()
    # The log names its columns like values/train_estimate.
    table[["span", "series"]] = table.pop("variable").str.removeprefix("values/").str.split("_", expand=True)
    write_text(out / "values.csv", to_csv(table))
    layout = {"facet_col": "agent", "facet_col_wrap": 4, "facet_col_spacing": 0.05, "facet_row_spacing": 0.12}
    figure = px.line(table, "step", "value", color="span", line_dash="series", template="plotly_white", **layout)
    figure.update_yaxes(matches=None, showticklabels=True).update_xaxes(matches=None, showticklabels=True)
    figure.for_each_annotation(lambda title: title.update(text=title.text.removeprefix("agent=")))
    write_text(out / "values.html", figure.to_html(config={"displayModeBar": False}))
