"""The Numba back end: it allocates the results, and shares each loop among threads."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.kernels.arrays import Array
from opdef.kernels.cpu import loops, maxima
from opdef.kernels.cpu.engine import share
from opdef.kernels.volume import as_volume
from opdef.kernels.windows import Windows

# A transposition fills the output in blocks of at least this many elements.
_BLOCK = 256


def max_pool(
    x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    planes, *sizes, lanes = x.shape
    volume = as_volume(sizes, windows)
    out = np.empty((planes, *map(len, windows), lanes), x.dtype)
    mask = None if mask_dtype is None else np.empty(out.shape, mask_dtype)
    rows = planes * volume.outputs[0] * volume.outputs[1]
    arguments = _input(x.reshape(-1)), out.reshape(-1), None if mask is None else mask.reshape(-1), volume
    if lanes > 1:
        share(maxima.pool_lanes, rows, x.size, *arguments, lanes)
    elif x.dtype == np.float32 and math.prod(sizes) < 2**31:
        share(maxima.pool_keys, rows, x.size, *arguments)
    else:
        share(maxima.pool_scan, rows, x.size, *arguments)
    return out, mask


def scatter(mask: Array, values: Array, size: int) -> Array:
    out = np.empty((len(values), size, values.shape[2]), values.dtype)
    share(loops.scatter, len(out), out.size, _input(mask), _input(values), out)
    return out


def sum_windows(x: Array, windows: Windows) -> Array:
    out = np.empty((len(x), len(windows), x.shape[2]), x.dtype)
    share(loops.sum_windows, len(out), x.size, _input(x), out, *_bounds(windows))
    return out


def spread_windows(values: Array, windows: Windows, size: int) -> Array:
    out = np.empty((len(values), size, values.shape[2]), values.dtype)
    share(loops.spread_windows, len(out), out.size, _input(values), out, *_bounds(windows))
    return out


def transpose(x: Array, axes: Sequence[int]) -> Array:
    out = np.empty([x.shape[axis] for axis in axes], x.dtype)
    reads = [x.strides[axis] // x.itemsize for axis in axes]
    writes = [stride // x.itemsize for stride in out.strides]
    split = max((axis for axis in range(x.ndim) if math.prod(out.shape[axis:]) >= _BLOCK), default=0)
    # The blocks go in the order of the input, so that each part of it is fetched from memory once.
    outer = sorted(range(split), key=reads.__getitem__, reverse=True)
    sources, targets = _offsets(out.shape, reads, outer), _offsets(out.shape, writes, outer)
    offsets = _offsets(out.shape, reads, range(split, x.ndim))
    share(
        loops.gather_blocks,
        len(sources),
        x.size,
        _input(x.reshape(-1)),
        out.reshape(-1),
        sources,
        targets,
        offsets,
    )
    return out


def _offsets(shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Array:
    steps = [np.arange(shape[axis]) * strides[axis] for axis in axes]
    return functools.reduce(np.add.outer, steps, np.zeros(1, np.int64)).reshape(-1)


def _bounds(windows: Windows) -> tuple[Array, Array, int]:
    return _input(windows.start), _input(windows.stop), windows.step


def _input(x: Array) -> Array:
    """Numba compiles anew for read-only arrays, so every input is shown to it as one."""
    view = np.require(x, requirements="CA").view()
    view.flags.writeable = False
    return view
