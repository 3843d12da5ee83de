"""Making sure that all prices are in one currency and one unit, since a portfolio adds them up."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.readers.blocks import PRICE_FIELDS, Block
from sb3_semioffline.data.readers.grid import Grid
from sb3_semioffline.data.readers.money import PENCE, currencies_of
from sb3_semioffline.errors import UserError

PENCE_IN_A_POUND = 100


def _marks_by_ticker(blocks: Sequence[Block], grid: Grid) -> dict[str, set[str]]:
    """The marks on each ticker's prices within the grid. A ticker with none is not listed."""
    marks = defaultdict(set)
    for block in blocks:
        if not block.marks:
            continue
        cells = grid.cells(block)
        priced = np.any([~np.isnan(block.fields[field]) for field in PRICE_FIELDS if field in block.fields], axis=0)
        for mark, marked in block.marks.items():
            for ticker in grid.tickers_at(cells[(marked & priced).ravel()]):
                marks[ticker].add(mark)
    return marks


def _possible_currencies(marks: set[str]) -> set[str]:
    """The currencies that fit all of one ticker's marks. With nothing else to go by, $ is the US dollar."""
    if marks == {"$"}:
        return {"USD"}
    return set.intersection(*map(currencies_of, marks))


def _mixed_currencies(marks: dict[str, set[str]], source: str) -> UserError:
    groups = defaultdict(list)
    for ticker, own in sorted(marks.items()):
        groups[" and ".join(sorted(own))].append(ticker)
    found = "; ".join(f"{listing(tickers, 5)} in {mark}" for mark, tickers in groups.items())
    message = f"{source} has prices in different currencies, which cannot be added up: {found}. Convert them to one"
    consistent = [tickers for tickers in groups.values() if _possible_currencies(marks[tickers[0]])]
    if consistent:
        largest_group = max(consistent, key=len)
        message += f", or keep one currency's with --env-kwargs tickers:{shlex.quote(','.join(largest_group))}"
    return UserError(message)


def _in_pounds(block: Block) -> Block:
    in_pence = [marked for mark, marked in block.marks.items() if mark in PENCE]
    if not in_pence:
        return block
    divisor = np.where(np.any(in_pence, axis=0), PENCE_IN_A_POUND, 1)
    converted = {field: values / divisor for field, values in block.fields.items() if field in PRICE_FIELDS}
    return replace(block, fields=block.fields | converted)


def in_one_currency(blocks: Sequence[Block], grid: Grid, source: str) -> tuple[list[Block], list[str]]:
    """
    Refuse prices that are marked with different currencies, and convert pence that stand among pounds.

    :param grid: The tickers and days that count
    :return: The blocks, and notes
    """
    marks = _marks_by_ticker(blocks, grid)
    if marks and not set.intersection(*map(_possible_currencies, marks.values())):
        raise _mixed_currencies(marks, source)
    in_pence = [ticker for ticker, own in marks.items() if own.intersection(PENCE)]
    if not in_pence:
        return list(blocks), []
    if all(own.issubset(PENCE) for own in marks.values()):
        return list(blocks), ["The prices are in pence, so give cash in pence too"]
    return [_in_pounds(block) for block in blocks], [f"Converted pence to pounds for {listing(in_pence)}"]
