"""The NumPy back end. It pools one axis at a time, with a whole-array operation for each tap of a window."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdef.kernels.arrays import Array
from opdef.kernels.windows import Windows


def max_pool(
    x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    # np.maximum is quicker, but of 0.0 and -0.0 it may return either, and the result must be the first.
    if mask_dtype is not None or _has_negative_zero(x):
        out, mask = _max_with_mask(x, windows, mask_dtype or np.dtype(np.int64))
        return out, None if mask_dtype is None else mask
    for axis, along in enumerate(windows, start=1):
        if _few_and_long(along):
            x = np.stack([part.max(axis) for part in _parts(x, along, axis)], axis)
            continue
        first, *others = _taps(along)
        best = _take(x, first, axis)
        for tap in others:
            np.maximum(best, _take(x, tap, axis), out=best)
        x = best
    return x, None


def highest(x: Array) -> int:
    return int(x.max())


def scatter(mask: Array, values: Array, size: int) -> Array:
    planes, _, lanes = mask.shape
    out = np.zeros((planes, size, lanes), values.dtype)
    flat = (mask + np.arange(planes).reshape(-1, 1, 1) * size) * lanes + np.arange(lanes)
    np.add.at(out.reshape(-1), flat.reshape(-1), values.reshape(-1))
    return out


def sum_windows(x: Array, windows: Windows) -> Array:
    if _few_and_long(windows):
        return np.stack([part.sum(1) for part in _parts(x, windows, 1)], 1)
    first, *others = _taps(windows)
    total = x.take(first, 1)
    for number, tap in enumerate(others, start=1):
        term = x.take(tap, 1)
        term[:, windows.lengths <= number] = 0
        total += term
    return total


def spread_windows(values: Array, windows: Windows, size: int) -> Array:
    out = np.zeros((len(values), size, values.shape[2]), values.dtype)
    for index, part in enumerate(_parts(out, windows, 1)):
        part += values[:, index, None]
    return out


def transpose(x: Array, axes: Sequence[int]) -> Array:
    return x.transpose(axes).copy()


def _max_with_mask(x: Array, windows: Sequence[Windows], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The last axis goes first, so that ties fall to the first element in row-major order."""
    sizes = x.shape[1:-1]
    mask = np.arange(math.prod(sizes), dtype=dtype).reshape(1, *sizes, 1)
    for axis, along in reversed(list(enumerate(windows, start=1))):
        first, *others = _taps(along)
        best = _take(x, first, axis)
        where = np.broadcast_to(_take(mask, first, axis), best.shape).copy()
        for tap in others:
            value = _take(x, tap, axis)
            wins = (value > best) | (value != value)
            best, where = np.where(wins, value, best), np.where(wins, _take(mask, tap, axis), where)
        x, mask = best, where
    return x, mask


def _taps(windows: Windows) -> Iterator[Array]:
    """The first position of every window, then the second, and so on. A short window repeats its last."""
    lengths = windows.lengths
    for number in range(lengths.max()):
        yield windows.start + np.minimum(number, lengths - 1) * windows.step


def _take(x: Array, tap: Array, axis: int) -> Array:
    if tap.ndim == 1:
        return x.take(tap, axis)
    shape = [len(tap), *[1] * (x.ndim - 1)]
    shape[axis] = -1
    return np.take_along_axis(x, tap.reshape(shape), axis)


def _few_and_long(windows: Windows) -> bool:
    return windows.start.ndim == 1 and bool(windows.lengths.max() > max(len(windows), 8))


def _parts(x: Array, windows: Windows, axis: int) -> Iterator[Array]:
    for start, stop in zip(windows.start, windows.stop, strict=True):
        yield x[(*[slice(None)] * axis, slice(start, stop, windows.step))]


def _has_negative_zero(x: Array) -> bool:
    # Its bits are those of the lowest integer.
    return x.dtype.kind == "f" and bool(x.view(f"i{x.itemsize}").min() == -(2 ** (8 * x.itemsize - 1)))
