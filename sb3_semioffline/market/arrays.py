"""
Arithmetic that reads the same for NumPy and torch, and for one account or a batch.

The last axis is the assets. An amount for a whole account, such as its cash, keeps that axis at length 1 in
a batch. For a single account it is a scalar, whose arithmetic is ten times quicker than a small array's. With
a single asset too, that axis can be left out altogether, so that everything is a scalar.
"""

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np
from array_api_compat import array_namespace
from typing_extensions import TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor", default=np.ndarray)

# Added to a divisor that can be zero, such as the wealth of an empty account.
TINY = 1e-30

_ones = cache(np.ones)


def namespace(array: Array) -> ModuleType:
    """The module whose functions take this array."""
    # NumPy's own functions skip the compatibility layer, which costs as much as a small array's sum.
    return np if isinstance(array, (np.ndarray, float)) else array_namespace(array)


def positive(values: Array) -> Array:
    """``max(values, 0)``."""
    if isinstance(values, float):
        return cast(Array, 0.0) if values < 0 else values
    return np.maximum(values, 0.0) if isinstance(values, np.ndarray) else values.clamp(min=0)


def at_most_one(values: Array) -> Array:
    """``min(values, 1)``."""
    if isinstance(values, float):
        return cast(Array, 1.0) if values > 1 else values
    return np.minimum(values, 1.0) if isinstance(values, np.ndarray) else values.clamp(max=1)


def smaller(values: Array, others: Array) -> Array:
    """``min(values, others)``."""
    if isinstance(values, float):
        return others if others < values else values
    return namespace(values).minimum(values, others)


def total(values: Array) -> Array:
    """The sum over assets."""
    if isinstance(values, float):
        return values
    if not isinstance(values, np.ndarray):
        return values.sum(-1, keepdim=values.ndim > 1)
    sums = values.dot(_ones(values.shape[-1]))  # three times the speed of `sum` on rows this short
    return sums if values.ndim == 1 else sums[..., None]


def worth(shares: Array, prices: Array) -> Array:
    """What the shares come to at these prices."""
    if isinstance(shares, float):
        return shares * prices
    if shares.ndim == 1:
        return shares.dot(prices)
    return np.vecdot(shares, prices)[..., None] if isinstance(shares, np.ndarray) else total(shares * prices)


def entry(values: Array, index: int) -> Array:
    """One entry of each account's row, shaped as its cash is."""
    return values[index] if values.ndim == 1 else values[..., index, None]


def on_day(values: Array, day: Array) -> Array:
    """From one number a day: each account's, shaped as its cash is."""
    return values[day] if isinstance(day, (int, np.integer)) else values[day][..., None]


def in_order(values: Array, order: Array) -> Array:
    """Each account's entries at these places."""
    return np.take_along_axis(values, order, -1) if isinstance(values, np.ndarray) else values.gather(-1, order)


def like(reference: Array, values: np.ndarray) -> Array:
    """NumPy's ``values`` in the library, and on the device, of ``reference``."""
    if isinstance(reference, np.ndarray):
        return np.ascontiguousarray(values)
    return namespace(reference).asarray(values.copy(), device=reference.device)


def as_numpy(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def rows(array: Array, day: Array) -> Array:
    """``array[day]`` as a copy that the caller owns, at twice the speed of indexing."""
    return array.take(day, 0) if isinstance(array, np.ndarray) else array.index_select(0, day)
