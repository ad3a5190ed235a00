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
    # np.maximum is quicker, but of 0.0 and -0.0 it may return either, and we owe the first.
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


def max_pool_grad(mask: Array, out_grad: Array, plane: int) -> Array | None:
    if mask.min() < 0 or mask.max() >= plane:
        return None
    planes, _, lanes = mask.shape
    x_grad = np.zeros((planes, plane, lanes), out_grad.dtype)
    flat = (mask + np.arange(planes).reshape(-1, 1, 1) * plane) * lanes + np.arange(lanes)
    np.add.at(x_grad.reshape(-1), flat.reshape(-1), out_grad.reshape(-1))
    return x_grad


def sum_pool(x: Array, windows: Sequence[Windows]) -> Array:
    for axis, along in enumerate(windows, start=1):
        if _few_and_long(along):
            x = np.stack([part.sum(axis) for part in _parts(x, along, axis)], axis)
            continue
        first, *others = _taps(along)
        total = _take(x, first, axis)
        for number, tap in enumerate(others, start=1):
            term = _take(x, tap, axis)
            np.moveaxis(term, axis, 0)[along.lengths <= number] = 0
            total += term
        x = total
    return x


def sum_pool_grad(out_grad: Array, windows: Sequence[Windows], sizes: Sequence[int]) -> Array:
    for axis, (along, size) in enumerate(zip(windows, sizes, strict=True), start=1):
        spread = np.zeros((*out_grad.shape[:axis], size, *out_grad.shape[axis + 1 :]), out_grad.dtype)
        for part, share in zip(_parts(spread, along, axis), np.moveaxis(out_grad, axis, 0), strict=True):
            part += np.expand_dims(share, axis)
        out_grad = spread
    return out_grad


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
