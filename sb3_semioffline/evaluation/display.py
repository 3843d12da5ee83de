"""Figures as text, for the terminal and the report alike."""

from collections.abc import Mapping

from sb3_semioffline.evaluation.metrics import Figures

COLUMNS = {
    "total_return": ("Total", ".1%"),
    "annual_return": ("Annual", ".1%"),
    "volatility": ("Vol.", ".1%"),
    "sharpe": ("Sharpe", ".2f"),
    "sortino": ("Sortino", ".2f"),
    "calmar": ("Calmar", ".2f"),
    "max_drawdown": ("Drawdown", ".1%"),
    "turnover": ("Turnover", ".1%"),
    "costs": ("Costs", ",.0f"),
}


def figure_rows(figures: Mapping[str, Figures]) -> list[list[str]]:
    """A header, then a row for each strategy."""
    columns = {key: COLUMNS[key] for key in next(iter(figures.values()))}
    rows = [["", *(title for title, _ in columns.values())]]
    for name, values in figures.items():
        cells = ("-" if values[key] is None else format(values[key], style) for key, (_, style) in columns.items())
        rows.append([name, *cells])
    return rows
