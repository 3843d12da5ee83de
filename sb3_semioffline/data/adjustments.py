"""
Adjusted closes from what else a file holds: a factor, a previous close, a total return, or dividends.

Each is turned into *steps*: on each day, the factor by which a holder gained beyond the move of the close. A name
can mislead, and the closes may be adjusted already, so steps count only if the prices bear them out.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_semioffline.data.dividends import MOST, are_whole_cents
from sb3_semioffline.data.moves import moves_of, previous_closes
from sb3_semioffline.data.options import listing
from sb3_semioffline.data.readers import columns
from sb3_semioffline.data.readers.blocks import EXTRA, PRICE_FIELDS
from sb3_semioffline.data.splits import SMALLEST_STATED_RATIO

Tables = dict[str, pd.DataFrame]

SMALLEST_STEP = 3e-4  # in logs; anything less is rounding
REVERSE_SPLIT = 0.7  # a holder loses against the close only in a reverse split, whose step is below this
MOST_STEP_DAYS = 0.5  # a column that makes a step on a larger share of the days holds something else
MOST_DISAGREEMENT = 0.2  # of the usual move, between a stated return and that of the close
CLEAR = 8  # twice a log-likelihood ratio, of about 50 to 1
LEAST_MOVE = 1e-3
LARGEST_DAYS_MOVE = 1.25
CENT = 0.01
RECENT_CLOSES = 20
DEVIATION_OVER_MEAN_SIZE = 1.25  # of a normal variable


class Steps(NamedTuple):
    """
    :param column: The name of the column that they come from
    :param logs: Days x tickers; 0 on a day without one
    :param presumed: For each ticker, whether they apply unless the prices clearly say otherwise. If not, the prices
        must clearly call for them
    :param covers_splits: Whether no split can be left in closes that they adjust
    """

    column: str
    logs: np.ndarray
    presumed: np.ndarray | bool = True
    covers_splits: bool = True


class Adjusted(NamedTuple):
    """:param tickers: Those whose closes are adjusted for splits, by the source's word"""

    tables: Tables
    tickers: set[str]
    notes: list[str]


def _logs(steps: np.ndarray) -> np.ndarray:
    logs = np.log(np.where((steps > 0) & np.isfinite(steps), steps, 1))
    return np.where(abs(logs) > SMALLEST_STEP, logs, 0)


def _is_mostly_still(logs: np.ndarray, known: np.ndarray) -> bool:
    return bool(known.any() and (logs[known] != 0).mean() < MOST_STEP_DAYS)


def _from_previous_close(name: str, stated: np.ndarray, close: pd.DataFrame) -> Iterator[Steps]:
    """:param stated: What each close is to be compared with, by the source"""
    steps = previous_closes(close) / np.where(stated > 0, stated, np.nan)
    logs = _logs(steps)
    # A small loss is no corporate action. It shows that the file lacks a row, whose move must not be lost.
    is_small_loss = (logs < 0) & (steps > REVERSE_SPLIT)
    days = close.index.to_numpy("datetime64[D]")
    follows_gap = np.append(False, np.busday_count(days[:-1], days[1:]) > 1)[:, None]
    follows_gap = follows_gap | close.shift().isna().to_numpy()
    lacks_rows = (is_small_loss & follows_gap).any(axis=0)
    may_be_a_move = lacks_rows & follows_gap & (steps < LARGEST_DAYS_MOVE) & (logs > 0)
    moves = abs(np.log(moves_of(close)))
    known = ~np.isnan(steps + moves)
    agrees = known.any() and np.median(abs(logs[known])) <= MOST_DISAGREEMENT * np.median(moves[known])
    if agrees:
        yield Steps(name, np.where(is_small_loss | may_be_a_move, 0, logs))


def _from_factor(name: str, factor: pd.DataFrame, powers: tuple[int, ...]) -> Iterator[Steps]:
    """:param powers: 1 if closes are multiplied by it and -1 if they are divided; both if its name does not say"""
    changes = moves_of(factor.where(factor > 0))
    if _is_mostly_still(_logs(changes), ~np.isnan(changes)):
        for power in powers:
            yield Steps(name, power * _logs(changes), presumed=len(powers) == 1)


def _are_quoted_before(close: pd.DataFrame, events: np.ndarray) -> np.ndarray:
    """For each ticker, whether its closes before its last event are whole cents, and so cannot be adjusted for it."""
    quoted = np.zeros(close.shape[1], bool)
    for asset in np.flatnonzero(events.any(axis=0)):
        before = close.iloc[: np.flatnonzero(events[:, asset])[-1], asset].dropna().to_numpy()
        quoted[asset] = len(before) > 0 and are_whole_cents(before[-RECENT_CLOSES:])
    return quoted


def _named(extras: Tables, known: str) -> Iterator[tuple[str, pd.DataFrame]]:
    names = list(extras)
    return ((names[i], extras[names[i]]) for i in columns.candidates(names, known))


def _whole_adjustments(extras: Tables, close: pd.DataFrame) -> Iterator[Steps]:
    """Those that cover dividends and splits alike."""
    for name, table in _named(extras, columns.PREVIOUS_CLOSE_NAMES):
        yield from _from_previous_close(name, table.to_numpy(), close)
    for name, table in _named(extras, columns.RETURN_NAMES):
        for unit in (1, 100):  # as a fraction, or in percent
            growth = 1 + table.to_numpy() / unit
            yield from _from_previous_close(name, close.to_numpy() / np.where(growth > 0, growth, np.nan), close)


def _partial_adjustments(extras: Tables, close: pd.DataFrame) -> Iterator[Steps]:
    """Those that add up, such as one factor for splits and another for dividends."""
    for known, powers in columns.FACTOR_NAMES.items():
        for name, table in list(_named(extras, known))[:1]:
            yield from _from_factor(name, table.where(close.notna()), powers)


def _stated_events(extras: Tables, close: pd.DataFrame) -> Iterator[Steps]:
    """Dividends, and the splits that are too small for ``jumps.py`` to recognise."""
    for name, table in list(_named(extras, columns.DIVIDEND_NAMES))[:1]:
        logs = np.log1p(np.nan_to_num((table.clip(lower=0) / close).to_numpy(), posinf=0))
        if _is_mostly_still(logs, close.notna().to_numpy()):
            yield Steps(name, logs, _are_quoted_before(close, logs != 0), covers_splits=False)
    for name, table in list(_named(extras, columns.SPLIT_NAMES))[:1]:
        logs = _logs(table.to_numpy())
        logs[abs(logs) >= np.log(SMALLEST_STATED_RATIO)] = 0
        yield Steps(name, logs, _are_quoted_before(close, logs != 0), covers_splits=False)


def _borne_out(steps: Steps, moves: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """
    The steps' logs, for the ``wanted`` tickers whose closes still show them.

    A close that is not adjusted falls by the step on its day. So adding the steps makes the moves smaller.
    """
    logs = np.where(np.isnan(moves), 0, steps.logs) * wanted
    usual_move = np.nan_to_num(pd.DataFrame(abs(moves)).mean().to_numpy()) + LEAST_MOVE
    evidence = np.nansum(moves**2 - (moves + logs) ** 2, axis=0) / (DEVIATION_OVER_MEAN_SIZE * usual_move) ** 2
    presumed = np.broadcast_to(steps.presumed, evidence.shape)
    # A file is adjusted or not as a whole, so tickers pool their evidence, unless a ticker's own is clear.
    pooled = np.where(presumed, evidence[presumed].sum() > -CLEAR, evidence[~presumed].sum() > CLEAR)
    return logs * np.where(abs(evidence) > 2 * CLEAR, evidence > 0, pooled)


def _quoted_by_factor(tables: Tables, extras: Tables) -> tuple[str, Tables] | None:
    """Qlib's layout: all prices are adjusted, and a factor leads back to the quoted ones."""
    close = tables["close"]
    for name, factor in _named(extras, columns.PLAIN_FACTOR_NAMES):
        quoted = (close / factor.where(factor > 0)).to_numpy()
        known = ~np.isnan(quoted)
        is_in_cents = known.any() and (abs(quoted - quoted.round(2))[known] < CENT / 5).mean() > MOST
        starts_at_one = np.allclose(close.bfill().iloc[0].dropna(), 1)
        if (is_in_cents or starts_at_one) and not are_whole_cents(close.to_numpy()[known]):
            factor = factor.where(factor > 0).ffill().bfill().fillna(1)
            restated = {field: tables[field] / factor for field in PRICE_FIELDS if field in tables}
            volume = {"volume": tables["volume"] * factor} if "volume" in tables else {}
            return name, tables | restated | volume | {"adj_close": close}
    return None


def adjust(tables: Tables, features: Collection[str]) -> Adjusted:
    """
    The tables with an ``adj_close`` for each ticker that has none, or one that only repeats its close.

    :param features: Columns that the user takes as inputs. A vague name among them is not read as an adjustment
    """
    given = tables.get("adj_close", pd.DataFrame())
    adjusted = set(given.columns[given.notna().any()])
    extras = {field.removeprefix(EXTRA): table for field, table in tables.items() if field.startswith(EXTRA)}
    for name in features:
        if columns.is_named(name, columns.PLAIN_FACTOR_NAMES):
            extras.pop(name, None)
    close = tables.get("close", given)
    if not any(columns.is_named(name, columns.ADJUSTMENT_NAMES) for name in extras):
        return Adjusted(tables, adjusted, [])
    if not adjusted and (restated := _quoted_by_factor(tables, extras)):
        return Adjusted(restated[1], set(close.columns), [f"Took the quoted prices to be the close over {restated[0]}"])

    is_plain = np.ones(close.shape[1], bool)
    if adjusted:
        is_plain = ~((given != close) & given.notna() & close.notna()).any().to_numpy() & ("close" in tables)
    positive_close = close.where(close > 0)
    moves = np.log(moves_of(positive_close))
    total = np.zeros(close.shape)
    notes = []
    for kind in (_whole_adjustments, _partial_adjustments, _stated_events):
        # One kind of column repeats what another says, so a ticker takes the first kind that has steps for it.
        is_open = is_plain & ~total.any(axis=0)
        for steps in kind(extras, positive_close):
            wanted = is_open & ~total.any(axis=0) if kind is _whole_adjustments else is_open
            logs = _borne_out(steps, moves + total, wanted)
            total += logs
            if len(changed := close.columns[logs.any(axis=0)]):
                notes.append(f"Adjusted the closes by the column {steps.column} for {listing(changed, 8)}")
                adjusted.update(changed if steps.covers_splits else [])
            if len(kept := close.columns[(steps.logs * wanted).any(axis=0) & ~total.any(axis=0)]):
                notes.append(f"The closes seem to allow for {steps.column} already: {listing(kept, 8)}")
    if not total.any():
        return Adjusted(tables, adjusted, notes)
    # The last close stays as it is, and each earlier one falls by the steps that follow it.
    later_steps = total[::-1].cumsum(axis=0)[::-1] - total
    adj_close = close * np.exp(-later_steps)
    if not given.empty:
        adj_close.loc[:, ~is_plain] = given.loc[:, ~is_plain]
    return Adjusted(tables | {"adj_close": adj_close}, adjusted, notes)
