"""Tables as text, for the terminal, a notebook and the report alike."""

from collections.abc import Sequence
from html import escape

import pandas as pd

from sb3_semioffline.data.times import stamp

# Each figure's heading and format.
FIGURES = {
    "total_return": ("Total", "{:.1%}"),
    "annual_return": ("Annual", "{:.1%}"),
    "volatility": ("Vol.", "{:.1%}"),
    "sharpe": ("Sharpe", "{:.2f}"),
    "sortino": ("Sortino", "{:.2f}"),
    "calmar": ("Calmar", "{:.2f}"),
    "max_drawdown": ("Drawdown", "{:.1%}"),
    "turnover": ("Turnover", "{:.1%}"),
    "costs": ("Costs", "{:,.0f}"),
    "over_benchmark": ("Over benchmark", "{:+.1%}"),
    "sharpe_difference": ("Sharpe gain", "{:+.2f}"),
    "deflated_sharpe": ("Deflated", "{:.2f}"),
}

# Those that a table with a row for each run or span shows.
MAIN_FIGURES = ("annual_return", "volatility", "sharpe", "max_drawdown", "turnover")


def format_figures(figures: pd.DataFrame) -> pd.DataFrame:
    """From numbers with a column for each portfolio, to text with a row for each."""
    return format_rows(figures.T)


def format_rows(table: pd.DataFrame) -> pd.DataFrame:
    """As text. A column that is not one of the ``FIGURES`` keeps its name."""
    columns = {}
    for name, values in table.items():
        is_figure = name in FIGURES and values.dtype.kind == "f"
        heading, style = FIGURES[str(name)] if is_figure else (str(name), "{}")
        as_text = stamp if values.dtype.kind == "M" else style.format
        columns[heading] = values.map(as_text).where(values.notna(), "-")
    return pd.DataFrame(columns)


def as_html(paragraphs: Sequence[str], table: pd.DataFrame, conclusion: str) -> str:
    """A notebook's view. Pandas escapes the table's cells."""
    first, *others = (f"<p>{escape(text)}</p>" for text in paragraphs)
    return "\n".join([first, table.to_html(border=0), *others, f"<p><b>{escape(conclusion)}</b></p>"])
