"""The Numba back end: it allocates the results, and shares each loop among threads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.kernels.arrays import Array
from opdef.kernels.cpu import maxima, sums
from opdef.kernels.cpu.engine import read_only, share
from opdef.kernels.cpu.gradient import highest, scatter
from opdef.kernels.cpu.moves import transpose
from opdef.kernels.volume import as_volume
from opdef.kernels.windows import Windows

__all__ = ["highest", "max_pool", "scatter", "spread_windows", "sum_windows", "transpose"]


def max_pool(
    x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    planes, *sizes, lanes = x.shape
    volume = as_volume(sizes, windows)
    out = np.empty((planes, *map(len, windows), lanes), x.dtype)
    mask = np.empty(0, np.int32) if mask_dtype is None else np.empty(out.shape, mask_dtype)
    rows = planes * volume.outputs[0] * volume.outputs[1]
    arguments = read_only(x.reshape(-1)), out.reshape(-1), mask.reshape(-1), volume
    share(maxima.pool_rows, rows, x.size, *arguments, lanes)
    return out, None if mask_dtype is None else mask


def sum_windows(x: Array, windows: Windows) -> Array:
    out = np.empty((len(x), len(windows), x.shape[2]), x.dtype)
    share(sums.sum_windows, len(out), x.size, read_only(x), out, *_bounds(windows))
    return out


def spread_windows(values: Array, windows: Windows, size: int) -> Array:
    out = np.empty((len(values), size, values.shape[2]), values.dtype)
    share(sums.spread_windows, len(out), out.size, read_only(values), out, *_bounds(windows))
    return out


def _bounds(windows: Windows) -> tuple[Array, Array, int]:
    return read_only(windows.start), read_only(windows.stop), windows.step
