"""Max and average pooling over explicit windows, along any number of axes.

`x` is (N, C, *sizes), or (N, *sizes, C) with `channels_last`, and `windows` has an entry for each size.
A back end sees both as (planes, *sizes, lanes), and never sees an empty array or an empty window.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef.errors import InputError
from opdef.kernels import reference
from opdef.kernels.arrays import Array, namespace
from opdef.kernels.windows import Windows

__all__ = ["avg_pool", "max_pool", "max_pool_grad", "max_pool_with_mask"]


def max_pool(x: Array, windows: Sequence[Windows], *, channels_last: bool = False) -> Array:
    """NaN propagates. A window that holds only padding gives the lowest finite value."""
    return _max_pool(x, windows, channels_last, None)[0]


def max_pool_with_mask(
    x: Array, windows: Sequence[Windows], *, channels_last: bool = False, mask_dtype: DTypeLike = np.int32
) -> tuple[Array, Array]:
    """Also the row-major position in its plane of each window's first maximum, or of its last NaN.

    A window that holds only padding has the position -1.
    """
    out, mask = _max_pool(x, windows, channels_last, np.dtype(mask_dtype))
    assert mask is not None
    return out, mask


def max_pool_grad(
    shape: Sequence[int], mask: Array, out_grad: Array, *, channels_last: bool = False
) -> Array:
    """The gradient of an input of `shape`: each of `out_grad` is added at its mask position."""
    planes, *sizes, lanes = _stacked(shape, channels_last)
    x_grad = reference.max_pool_grad(
        mask.reshape(planes, -1, lanes), out_grad.reshape(planes, -1, lanes), math.prod(sizes)
    )
    if x_grad is None:
        raise InputError("mask is out of range")
    return x_grad.reshape(shape)


def avg_pool(
    x: Array, windows: Sequence[Windows], *, channels_last: bool = False, count_padding: bool = False
) -> Array:
    """The mean of each window. With `count_padding`, the padding that it covers counts as zeros."""
    xp, shape = namespace(x), _pooled_shape(x.shape, windows, channels_last)
    if not x.size or not math.prod(shape):
        return xp.zeros(shape, x.dtype)  # type: ignore[no-any-return]
    wide = x.astype(np.result_type(x.dtype, np.float32), copy=False).reshape(_stacked(x.shape, channels_last))
    total = reference.sum_pool(wide, [_filled(along) for along in windows])
    _overwrite_empty(total, windows, 0)
    counts = [w.padded if count_padding and w.padded is not None else w.lengths for w in windows]
    with np.errstate(invalid="ignore"):
        total /= functools.reduce(np.multiply.outer, counts)[..., None].astype(total.dtype)
    return total.astype(x.dtype, copy=False).reshape(shape)


def _max_pool(
    x: Array, windows: Sequence[Windows], channels_last: bool, mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    xp, shape = namespace(x), _pooled_shape(x.shape, windows, channels_last)
    if not x.size or not math.prod(shape):
        return xp.zeros(shape, x.dtype), None if mask_dtype is None else xp.full(shape, -1, mask_dtype)
    stacked = xp.ascontiguousarray(x).reshape(_stacked(x.shape, channels_last))
    out, mask = reference.max_pool(stacked, [_filled(along) for along in windows], mask_dtype)
    _overwrite_empty(out, windows, (np.iinfo if x.dtype.kind in "iu" else np.finfo)(x.dtype).min)
    if mask is not None:
        _overwrite_empty(mask, windows, -1)
    return out.reshape(shape), None if mask is None else mask.reshape(shape)


def _stacked(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    return tuple(shape) if channels_last else (shape[0] * shape[1], *shape[2:], 1)


def _pooled_shape(shape: Sequence[int], windows: Sequence[Windows], channels_last: bool) -> tuple[int, ...]:
    outputs = map(len, windows)
    return (shape[0], *outputs, shape[-1]) if channels_last else (*shape[:2], *outputs)


def _filled(windows: Windows) -> Windows:
    """Each window of nothing but padding reads the first element instead, to be overwritten later."""
    if windows.padded is None or windows.lengths.all():
        return windows
    empty = windows.lengths == 0
    return Windows(np.where(empty, 0, windows.start), np.where(empty, 1, windows.stop), windows.step)


def _overwrite_empty(out: Array, windows: Sequence[Windows], value: Any) -> None:
    for axis, along in enumerate(windows, start=1):
        if along.padded is not None:
            for index in np.flatnonzero(along.lengths == 0).tolist():
                out.swapaxes(0, axis)[index] = value
