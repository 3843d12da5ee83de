"""From the numbers that a source gave to prices that can be traded on."""

import numpy as np
import pandas as pd

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.readers.layouts import CLOSES, EXTRA
from sb3_semioffline.errors import UserError

ROUNDING = 1.002  # how far a close may lie outside its day's range


def _check_values(tables: dict[str, pd.DataFrame], source: str) -> None:
    for field, table in tables.items():
        values = table.to_numpy()
        # Vendors write a zero for an open, high or low that they lack.
        wrong = ((values <= 0) if field in CLOSES else (values < 0)) | (values == np.inf)
        if wrong.any():
            day, asset = np.argwhere(wrong)[0]
            raise UserError(
                f"{source}: the {field} of {table.columns[asset]} on {table.index[day]:%Y-%m-%d} is "
                f"{values[day, asset]:g}, but must be positive and finite; correct or empty that cell"
            )


def _check_daily(dates: pd.DatetimeIndex, source: str) -> None:
    if len(dates) >= 20 and (step := np.median(np.diff(dates) / np.timedelta64(1, "D"))) >= 7:
        raise UserError(f"{source} has a row every {step:g} days from {dates[0]:%Y-%m-%d}; prices must be daily")


def _closes(tables: dict[str, pd.DataFrame], notes: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The adjusted closes, and the closes as given."""
    raw, adjusted = tables.get("close"), tables.get("adj_close")
    if raw is None or adjusted is None:
        only = adjusted if raw is None else raw
        return only, only
    if len(plain := adjusted.columns[adjusted.isna().all() & raw.notna().any()]):
        if len(plain) < raw.shape[1]:
            notes.append(f"No adjusted close for {listing(plain)}: the close is used as it is")
        adjusted = adjusted.copy()
        adjusted[plain] = raw[plain]
    gaps = adjusted.isna()
    if not gaps.equals(raw.isna()):
        if len(lost := raw.columns[(gaps & raw.notna()).any()]):
            notes.append(f"Left out the days on which {listing(lost)} had a close but no adjusted close")
        raw = raw.fillna(adjusted * (raw / adjusted).ffill().fillna(1)).mask(gaps)
    if len(changed := raw.columns[((raw != adjusted) & ~gaps).any()]):
        notes.append(f"Adjusted all prices by the ratio of adjusted close to close for {listing(changed)}")
    return adjusted, raw


def _unpad(close: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Empty the weekends that only repeat Friday's close, as in a file that joins stocks with coins."""
    weekend = (close.index.day_of_week >= 5)[:, None]
    if weekend.sum() < 20:
        return close
    change = close.to_numpy() - close.ffill().shift().to_numpy()
    moved = np.abs(change) > 0
    padded = weekend & (change == 0) & ~np.logical_or.accumulate(weekend & moved)
    padded &= (padded.sum(0) >= 20) & (moved.sum(0) > padded.sum(0))
    if not padded.any():
        return close
    notes.append(f"Left out weekends that repeat Friday's close: {listing(close.columns[padded.any(0)])}")
    return close.mask(padded)


def _out_of_range(close: np.ndarray, high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """
    Where the bars are on another basis than the closes, as when only the closes are adjusted.

    A small adjustment leaves many closes inside their range by chance, so a ticker's record so far
    counts too, and so does the whole source's. Later days never do.
    """
    outside = (close > high * ROUNDING) | (close * ROUNDING < low)
    if not outside.any():
        return outside
    known = ~np.isnan(close + high + low)
    misses, days = outside.cumsum(0, np.int32), known.cumsum(0, np.int32)
    wrong = outside | ((misses > 1) & (misses > 0.05 * days))
    return wrong | ((wrong & known).sum(1) > np.maximum(known.sum(1) / 2, 1))[:, None]


def _astray(opens: np.ndarray, close: pd.DataFrame) -> np.ndarray:
    """Where opens with no range to check them by are far from the closes, or always to one side."""
    now, before = close.to_numpy(), close.ffill().shift().to_numpy()
    above, below = opens / np.fmax(now, before), np.fmin(now, before) / opens
    lean = np.cumsum((above > ROUNDING).astype(np.int32) - (below > ROUNDING), 0)
    return (above > 1.5) | (below > 1.5) | (np.abs(lean) > 0.75 * np.cumsum(~np.isnan(above), 0) + 2)


def _bars(
    tables: dict[str, pd.DataFrame], close: pd.DataFrame, raw: pd.DataFrame, notes: list[str]
) -> dict[str, pd.DataFrame]:
    """The opens, highs and lows that agree with the closes, adjusted like them."""
    given = {field: tables[field].to_numpy() for field in ("open", "high", "low") if field in tables}
    if not given:
        return {}
    bars = {field: np.where(v == 0, np.nan, v) if (v == 0).any() else v for field, v in given.items()}
    high, low = (bars.get(field, np.broadcast_to(np.nan, raw.shape)) for field in ("high", "low"))
    wrong = dict.fromkeys(bars, _out_of_range(raw.to_numpy(), high, low))
    if (opens := bars.get("open")) is not None:
        # An opening auction can print a little outside the day's range.
        wrong["open"] = wrong["open"] | (opens > high * 1.02) | (opens * 1.02 < low)
        if (unchecked := (np.isnan(high) | np.isnan(low)) & ~np.isnan(opens)).any():
            wrong["open"] |= unchecked & _astray(opens, raw)
    factor = close.to_numpy() / raw.to_numpy()  # NaN, which empties the bar, on a day with no close
    changes = not (factor == 1).all()
    kept: dict[str, pd.DataFrame] = {}
    lost = np.zeros_like(raw, bool)
    for field, values in bars.items():
        lost |= (wrong[field] & ~np.isnan(values)) | (given[field] == 0)
        if changes or wrong[field].any():
            values = np.where(wrong[field], np.nan, values * factor)
        if not np.isnan(values).all():
            kept[field] = pd.DataFrame(values, raw.index, raw.columns, copy=False)
    if counts := [f"{ticker} ({n} days)" for ticker, n in zip(raw.columns, lost.sum(0), strict=True) if n]:
        notes.append(
            "Left out opens, highs and lows that do not agree with the close, as when only the close "
            f"is adjusted; such days fill at the close: {listing(counts, 8)}"
        )
    return kept


def clean(tables: dict[str, pd.DataFrame], source: str, notes: list[str]) -> Prices:
    """Check the tables of :func:`~.grid.to_grid`, and adjust them consistently."""
    _check_values({field: table for field, table in tables.items() if not field.startswith(EXTRA)}, source)
    close, raw = _closes(tables, notes)
    if (traded := _unpad(close, notes)) is not close:
        close, raw = traded, raw.where(traded.notna())
    priced = ~np.isnan(close.to_numpy())
    days, assets = priced.any(1), priced.any(0)
    if not assets.any():
        raise UserError(f"{source} has no prices for {listing(close.columns)}")
    if not assets.all():
        notes.append(f"Left out, as they have no price at all: {listing(close.columns[~assets], 30)}")
    bars = _bars(tables, close, raw, notes)
    if (volume := tables.get("volume")) is not None and not np.isnan(volume.to_numpy()).all():
        bars["volume"] = volume if priced.all() else volume.where(priced)
    extras = {f.removeprefix(EXTRA): tables[f] for f in sorted(tables) if f.startswith(EXTRA)}
    prices = Prices(close, raw, **bars, extras=extras, source=source, notes=tuple(notes))
    if not (days.all() and assets.all()):
        prices = prices.map(lambda table: table.loc[days, assets])
    _check_daily(prices.dates, source)
    return prices
