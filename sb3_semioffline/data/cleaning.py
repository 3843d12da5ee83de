"""From the numbers that a source gave to prices that can be traded on."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from sb3_semioffline.data.bars import clean_bars, clean_volume
from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices, name_cells
from sb3_semioffline.data.readers.blocks import CLOSES, EXTRA
from sb3_semioffline.data.spikes import find_spikes
from sb3_semioffline.data.times import stamp
from sb3_semioffline.data.weekends import find_padding
from sb3_semioffline.errors import UserError

Tables = Mapping[str, pd.DataFrame]


def _final_zeros(tables: Tables) -> np.ndarray | None:
    """Where an asset that had a price closes at 0 and never has a price again; None if none does."""
    closes = [tables[field].to_numpy() for field in CLOSES if field in tables]
    zero = np.logical_or.reduce([values == 0 for values in closes])
    if not zero.any():
        return None
    positive = np.logical_or.reduce([values > 0 for values in closes])
    had_price = np.logical_or.accumulate(positive)
    has_price_again = np.logical_or.accumulate(positive[::-1])[::-1]
    return zero & had_price & ~has_price_again


def _check_values(tables: Tables, source: str) -> None:
    for field, table in tables.items():
        if field.startswith(EXTRA):
            continue
        values = table.to_numpy()
        # Vendors write a zero for an open, high or low that they lack.
        too_low = values <= 0 if field in CLOSES else values < 0
        wrong = too_low | (values == np.inf)
        if wrong.any():
            day, asset = np.argwhere(wrong)[0]
            raise UserError(
                f"{source}: the {field} of {table.columns[asset]} on {stamp(table.index[day])} is "
                f"{values[day, asset]:g}, but must be positive and finite; correct or empty that cell"
            )


def _closes(tables: Tables, notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The adjusted closes and the closes as given, both on the same days."""
    if "adj_close" not in tables:
        return tables["close"], tables["close"]
    if "close" not in tables:
        return tables["adj_close"], tables["adj_close"]
    adjusted = tables["adj_close"]
    raw = tables["close"]

    unadjusted = adjusted.columns[adjusted.isna().all() & raw.notna().any()]
    if len(unadjusted):
        if len(unadjusted) < len(raw.columns):
            notes.append(f"No adjusted close for {listing(unadjusted)}: the close is used as it is")
        adjusted = adjusted.copy()
        adjusted[unadjusted] = raw[unadjusted]

    gaps = adjusted.isna()
    if not gaps.equals(raw.isna()):
        lose_days = raw.columns[(gaps & raw.notna()).any()]
        if len(lose_days):
            notes.append(f"Left out the days on which {listing(lose_days)} had a close but no adjusted close")
        latest_ratio = (raw / adjusted).ffill().fillna(1)
        raw = raw.fillna(adjusted * latest_ratio).mask(gaps)

    changed = raw.columns[((raw != adjusted) & ~gaps).any()]
    if len(changed) and not any(note.startswith(("Adjusted the closes", "Took the quoted")) for note in notes):
        notes.append(f"Adjusted all prices by the ratio of adjusted close to close for {listing(changed)}")
    return adjusted, raw


def _false_closes(close: pd.DataFrame, raw: pd.DataFrame, notes: list[str]) -> np.ndarray:
    """Which closes were never traded at: padded weekends, and spikes in either table."""
    padding = find_padding(close)
    if padding.any():
        notes.append(f"Left out weekends that repeat the last close: {listing(close.columns[padding.any(axis=0)])}")
    spikes = np.zeros_like(padding)
    for table in [close] if raw is close else [close, raw]:
        spikes |= find_spikes(table.mask(padding) if padding.any() else table)
    if spikes.any():
        notes.append(f"Left out spikes, where the price leaps and comes back: {listing(name_cells(close, spikes), 8)}")
    return padding | spikes


def _with_total_losses(prices: Prices, final_zeros: np.ndarray) -> Prices:
    """End each asset that went to 0 with one close of 0."""
    first_zeros = final_zeros & (final_zeros.cumsum(axis=0) == 1)
    prices = replace(prices, close=prices.close.mask(first_zeros, 0), raw_close=prices.raw_close.mask(first_zeros, 0))
    lost = listing(name_cells(prices.close, first_zeros))
    return prices.noting(f"Took a last close of 0 as a total loss; empty it if the price is only unknown: {lost}")


def clean(tables: Tables, source: str, notes: list[str], carried: Collection[str] = ()) -> Prices:
    """
    Check a source's numbers, leave out what was never a price, and adjust the rest consistently.

    :param tables: Days x tickers by field, with a ``close``, an ``adj_close`` or both
    :param source: As messages name it
    :param notes: The notes so far
    :param carried: The extra columns whose values hold until their next, also across days without a price
    """
    notes = list(notes)
    # Every step below divides by closes, so final zeros are set aside until the end.
    final_zeros = _final_zeros(tables)
    if final_zeros is not None:
        tables = {field: table.mask(final_zeros) for field, table in tables.items()}
    _check_values(tables, source)

    close, raw = _closes(tables, notes)
    false_closes = _false_closes(close, raw, notes)
    if false_closes.any():
        close = close.mask(false_closes)
        raw = raw.mask(false_closes)
    unpriced = np.isnan(close.to_numpy()).all(axis=0)
    if unpriced.all():
        raise UserError(f"{source} has no prices for {listing(close.columns)}")
    if unpriced.any():
        notes.append(f"Left out, as they have no price at all: {listing(close.columns[unpriced], 30)}")

    bars = clean_bars(tables, close, raw, notes)
    if "volume" in tables and not np.isnan(tables["volume"].to_numpy()).all():
        bars["volume"] = clean_volume(tables["volume"], close, raw, bars, notes)
    extras = {field.removeprefix(EXTRA): tables[field] for field in sorted(tables) if field.startswith(EXTRA)}
    extras |= {name: table.ffill() for name, table in extras.items() if name in carried}
    prices = Prices(close, raw, **bars, extras=extras, source=source, notes=tuple(notes))
    if final_zeros is not None:
        prices = _with_total_losses(prices, final_zeros)
    return prices.without_empty()
