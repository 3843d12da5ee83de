"""An account drawn as a picture: its wealth so far, above its largest holdings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZE = (720, 480)
FPS = 30
# Left, top, right and bottom, in pixels.
WEALTH_AREA = (60, 84, 700, 290)
HOLDINGS_AREA = (20, 330, 700, 440)
MARGIN = 20
LEGEND_WIDTH = 200
BAR_WIDTH = 18
GRID_LINES = 5
TICKER_LETTERS = 7
SHOWN_ASSETS = 11

INK = "#1d2530"
FAINT = "#d5dbe3"
COLOURS = ("#1f5fbf", "#e08a1e")


class Portfolio(NamedTuple):
    """
    :param growth: Wealth over the starting wealth at each close, also those that are yet to be shown
    :param holdings: Today's share of wealth in each named holding. A short's bar shows its size
    """

    name: str
    growth: np.ndarray
    holdings: np.ndarray


def largest_assets(weights: np.ndarray) -> np.ndarray:
    """The positions of the assets that get a bar."""
    return np.argsort(-abs(weights), kind="stable")[:SHOWN_ASSETS]


def draw_chart(
    title: str, portfolios: Sequence[Portfolio], holding_names: Sequence[str], today: int, n_days: int, tallest: float
) -> Image.Image:
    """
    :param portfolios: The agent, and perhaps another to compare it with
    :param today: The last of the ``n_days`` closes to show
    :param tallest: The share of wealth that fills a bar
    """
    image = Image.new("RGB", SIZE, "white")
    pen = ImageDraw.Draw(image)
    pen.font = ImageFont.load_default(13)
    pen.text((MARGIN, 12), title, INK)
    _draw_wealth(pen, portfolios, today, n_days)
    _draw_holdings(pen, portfolios, holding_names, tallest)
    return image


def _draw_wealth(pen: ImageDraw.ImageDraw, portfolios: Sequence[Portfolio], today: int, n_days: int) -> None:
    left, top, right, bottom = WEALTH_AREA
    every_level = np.concatenate([portfolio.growth for portfolio in portfolios])
    levels = (every_level.min() - 0.01, every_level.max() + 0.01)
    for level in np.linspace(*levels, GRID_LINES):
        height = float(np.interp(level, levels, (bottom, top)))
        pen.line((left, height, right, height), FAINT)
        pen.text((left - 6, height), f"{level - 1:+.0%}", INK, anchor="rm")

    xs = np.linspace(left, right, n_days)[: today + 1]
    for number, portfolio in reversed(list(enumerate(portfolios))):  # the agent's line goes on top
        ys = np.interp(portfolio.growth[: today + 1], levels, (bottom, top))
        pen.line(list(zip(xs, ys, strict=True)), COLOURS[number], width=2)
        legend = f"{portfolio.name} {portfolio.growth[today] - 1:+.1%}"
        pen.text((MARGIN + LEGEND_WIDTH * number, 40), legend, COLOURS[number], font=ImageFont.load_default(18))


def _draw_holdings(
    pen: ImageDraw.ImageDraw, portfolios: Sequence[Portfolio], names: Sequence[str], tallest: float
) -> None:
    left, top, right, bottom = HOLDINGS_AREA
    pen.text((left, top - 24), "Largest holdings, as shares of wealth", INK)
    column_width = (right - left) / len(names)
    for column, name in enumerate(names):
        middle = left + (column + 0.5) * column_width
        for number, portfolio in enumerate(portfolios):
            start = middle + (number - len(portfolios) / 2) * BAR_WIDTH
            height = min(abs(portfolio.holdings[column]) / (tallest or 1), 1) * (bottom - top)
            pen.rectangle((start, bottom - height, start + BAR_WIDTH - 2, bottom), COLOURS[number])
        pen.text((middle, bottom + 4), name[:TICKER_LETTERS], INK, anchor="ma")
        pen.text((middle, bottom + 20), f"{portfolios[0].holdings[column]:.1%}", COLOURS[0], anchor="ma")
