"""Max and average pooling over explicit windows, along any number of axes.

`x` is (N, C, *sizes), or (N, *sizes, C) with `channels_last`, and `windows` has an entry for each size.
A back end sees both as (planes, *sizes, lanes). The arguments are trusted: InferMeta has checked them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef.kernels.arrays import Array, contiguous, namespace, on_input_device
from opdef.kernels.dispatch import backend
from opdef.kernels.windows import Windows

__all__ = ["avg_pool", "avg_pool_grad", "max_pool", "max_pool_grad", "max_pool_with_mask", "points_inside"]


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


@on_input_device
def points_inside(mask: Array, size: int) -> bool:
    """Whether every position in `mask` lies in a plane of `size` elements."""
    if not mask.size:
        return True
    # Read as unsigned, a negative position is a huge one, so that one pass checks both ends.
    unsigned = contiguous(mask, mask.dtype).view(f"u{mask.itemsize}")
    return backend(unsigned, "grad").highest(unsigned) < min(size, np.iinfo(mask.dtype).max + 1)


@on_input_device
def max_pool_grad(
    shape: Sequence[int], mask: Array, out_grad: Array, *, channels_last: bool = False
) -> Array:
    """The gradient of an input of `shape`. Every position in `mask` must lie inside the plane."""
    if not out_grad.size:
        return _zeros(out_grad, shape)
    planes, *sizes, lanes = _stacked(shape, channels_last)
    positions = contiguous(mask, np.int32 if mask.dtype == np.int32 else np.int64).reshape(planes, -1, lanes)
    values = contiguous(out_grad, _working_dtype(out_grad.dtype)).reshape(positions.shape)
    x_grad = backend(values, "grad").scatter(positions, values, math.prod(sizes))
    return x_grad.astype(out_grad.dtype, copy=False).reshape(shape)


@on_input_device
def avg_pool(
    x: Array, windows: Sequence[Windows], *, channels_last: bool = False, count_padding: bool = False
) -> Array:
    """The mean of each window. With `count_padding`, the padding that it covers counts as zeros."""
    shape = _pooled_shape(x.shape, windows, channels_last)
    if not x.size or not math.prod(shape):
        return _zeros(x, shape)
    kernels = backend(x, "sum")
    total = contiguous(x, np.result_type(x.dtype, np.float32)).reshape(_stacked(x.shape, channels_last))
    for axis, along in enumerate(windows, start=1):
        total = _unfold(kernels.sum_windows(_fold(total, axis), _filled(along)), total.shape, axis)
    _overwrite_empty(total, windows, 0)
    with np.errstate(invalid="ignore"):
        total /= _divisors(total, windows, count_padding)
    return total.astype(x.dtype, copy=False).reshape(shape)


@on_input_device
def avg_pool_grad(
    shape: Sequence[int],
    windows: Sequence[Windows],
    out_grad: Array,
    *,
    channels_last: bool = False,
    count_padding: bool = False,
) -> Array:
    """The gradient of an input of `shape`: each of `out_grad` is shared equally by its window."""
    if not out_grad.size or not math.prod(shape):
        return _zeros(out_grad, shape)
    kernels, sizes = backend(out_grad, "sum"), _stacked(shape, channels_last)
    shares = contiguous(out_grad, np.result_type(out_grad.dtype, np.float32))
    shares = shares.reshape(_stacked(out_grad.shape, channels_last))
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = shares / _divisors(shares, windows, count_padding)
    _overwrite_empty(shares, windows, 0)
    for axis, along in reversed(list(enumerate(windows, start=1))):
        spread = kernels.spread_windows(_fold(shares, axis), _filled(along), sizes[axis])
        shares = _unfold(spread, shares.shape, axis)
    return shares.astype(out_grad.dtype, copy=False).reshape(shape)


@on_input_device
def _max_pool(
    x: Array, windows: Sequence[Windows], channels_last: bool, mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    xp, shape = namespace(x), _pooled_shape(x.shape, windows, channels_last)
    if not math.prod(shape):
        return _zeros(x, shape), None if mask_dtype is None else xp.zeros(shape, mask_dtype)
    if not x.size:
        nowhere = None if mask_dtype is None else xp.full(shape, -1, mask_dtype)
        return xp.full(shape, _lowest(x.dtype), x.dtype), nowhere
    stacked = contiguous(x, _working_dtype(x.dtype)).reshape(_stacked(x.shape, channels_last))
    filled = [_filled(along) for along in windows]
    out, mask = _max_along_any_axes(stacked, filled, mask_dtype)
    out = out.astype(x.dtype, copy=False)
    if filled != list(windows):
        _overwrite_empty(out, windows, _lowest(x.dtype))
        if mask is not None:
            _overwrite_empty(mask, windows, -1)
    return out.reshape(shape), None if mask is None else mask.reshape(shape)


def _max_along_any_axes(
    x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    """Back ends take three axes. With more, each slice along the first is pooled, and then that axis."""
    kernels = backend(x, "max" if mask_dtype is None else "mask")
    if len(windows) <= 3:
        return kernels.max_pool(x, windows, mask_dtype)
    slices, within = _max_along_any_axes(x.reshape(-1, *x.shape[2:]), windows[1:], mask_dtype)
    out, which = kernels.max_pool(slices.reshape(*x.shape[:2], -1), windows[:1], mask_dtype)
    shape = (len(x), len(windows[0]), *slices.shape[1:])
    if within is None or which is None:
        return out.reshape(shape), None
    within = namespace(x).take_along_axis(within.reshape(*x.shape[:2], -1), which, 1)
    return out.reshape(shape), (which * math.prod(x.shape[2:-1]) + within).reshape(shape)


def _zeros(like: Array, shape: Sequence[int]) -> Array:
    zeros: Array = namespace(like).zeros(shape, like.dtype)
    return zeros


def _working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Whatever is narrower than float32 is widened to it, which is exact."""
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype.newbyteorder("=")


def _lowest(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes

    return (ml_dtypes.iinfo if dtype.kind in "iu" else ml_dtypes.finfo)(dtype).min


def _stacked(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    return tuple(shape) if channels_last else (shape[0] * shape[1], *shape[2:], 1)


def _pooled_shape(shape: Sequence[int], windows: Sequence[Windows], channels_last: bool) -> tuple[int, ...]:
    # The compiled loops do not check their reads, so windows made for another size must stop here.
    for size, along in zip(_stacked(shape, channels_last)[1:-1], windows, strict=True):
        if along.size != size:
            raise ValueError(f"windows for an axis of {along.size} cannot pool one of {size}")
    outputs = map(len, windows)
    return (shape[0], *outputs, shape[-1]) if channels_last else (*shape[:2], *outputs)


def _fold(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)


def _unfold(x: Array, shape: Sequence[int], axis: int) -> Array:
    return x.reshape(*shape[:axis], -1, *shape[axis + 1 :])


def _divisors(pooled: Array, windows: Sequence[Windows], count_padding: bool) -> Any:
    counts = [w.padded if count_padding and w.padded is not None else w.lengths for w in windows]
    return namespace(pooled).asarray(functools.reduce(np.multiply.outer, counts)[..., None], pooled.dtype)


def _filled(windows: Windows) -> Windows:
    """Each window of nothing but padding reads the first element instead, to be overwritten later."""
    if windows.padded is None or windows.lengths.all():
        return windows
    empty = windows.lengths == 0
    return Windows(
        windows.size, np.where(empty, 0, windows.start), np.where(empty, 1, windows.stop), windows.step
    )


def _overwrite_empty(out: Array, windows: Sequence[Windows], value: Any) -> None:
    for axis, along in enumerate(windows, start=1):
        if along.padded is not None:
            for index in np.flatnonzero(along.lengths == 0).tolist():
                out.swapaxes(0, axis)[index] = value
