"""The CuPy back end: it launches kernels.cu on the current stream. Only `highest` waits for a result."""

import functools
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from opdef.kernels.arrays import Array, namespace
from opdef.kernels.volume import as_volume
from opdef.kernels.windows import Windows

_THREADS = 256
_PLANES_PER_THREAD = 8
# Enough blocks to fill a large GPU, and few enough for the grid's y axis. The kernels loop over the rest.
_FEWEST_BLOCKS, _MOST_BLOCKS = 2048, 65535

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
}


def max_pool(
    x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
) -> tuple[Array, Array | None]:
    cupy, (planes, *sizes, lanes) = namespace(x), x.shape
    volume = as_volume(sizes, windows)
    bounds = cupy.asarray(volume.bounds)
    out = cupy.empty((planes, *map(len, windows), lanes), x.dtype)
    mask = None if mask_dtype is None else cupy.empty(out.shape, mask_dtype)
    types = x.dtype, np.dtype(np.int32) if mask_dtype is None else mask_dtype
    bounds_stride = bounds.size // planes if len(bounds) > 1 else 0
    geometry = bounds_stride, lanes, *volume.sizes, *volume.outputs, *volume.steps
    _launch("max_pool", types, out, (x, out, mask, bounds), geometry)
    return out, mask


def highest(x: Array) -> int:
    return int(x.max())


def scatter(mask: Array, values: Array, size: int) -> Array:
    planes, _, lanes = values.shape
    out: Array = namespace(values).zeros((planes, size, lanes), values.dtype)
    added = np.dtype(f"u{values.itemsize}") if values.dtype.kind == "i" else values.dtype
    _launch(
        "scatter", (added, mask.dtype), values, (mask, values.view(added), out.view(added)), (size, lanes)
    )
    return out


def sum_windows(x: Array, windows: Windows) -> Array:
    planes, size, lanes = x.shape
    out: Array = namespace(x).empty((planes, len(windows), lanes), x.dtype)
    _launch("sum_windows", (x.dtype,), out, (x, out, _bounds(x, windows)), (windows.step, size, lanes))
    return out


def spread_windows(values: Array, windows: Windows, size: int) -> Array:
    planes, _, lanes = values.shape
    out: Array = namespace(values).zeros((planes, size, lanes), values.dtype)
    arrays = values, out, _bounds(values, windows)
    _launch("spread_windows", (values.dtype,), values, arrays, (windows.step, size, lanes))
    return out


def transpose(x: Array, axes: Sequence[int]) -> Array:
    out: Array = namespace(x).empty([x.shape[axis] for axis in axes], x.dtype)
    # The leading axes that stay in place make up the planes.
    kept = next((axis for axis in range(x.ndim) if axes[axis] != axis), 1)
    padding = [1] * (5 - x.ndim + kept)
    sizes = [*padding, *out.shape[kept:]]
    strides = [*padding, *(math.prod(x.shape[axis + 1 :]) for axis in axes[kept:])]
    _launch("transpose", (x.dtype,), out.reshape(-1, math.prod(sizes)), (x, out), (*sizes[1:], *strides))
    return out


def _bounds(x: Array, windows: Windows) -> Any:
    return namespace(x).asarray(np.stack([windows.start, windows.stop], axis=1))


def _launch(
    name: str,
    types: Sequence[np.dtype[Any]],
    over: Array,
    arrays: Sequence[Array | None],
    numbers: Sequence[int],
) -> None:
    """Run a kernel for each element of `over`, whose first axis is the planes."""
    planes, items = len(over), over.size // len(over)
    across = min(_THREADS, 1 << (items - 1).bit_length())
    block = across, _THREADS // across
    columns, rows = min(-(-items // block[0]), _MOST_BLOCKS), -(-planes // block[1])
    grid = columns, min(max(rows // _PLANES_PER_THREAD, -(-_FEWEST_BLOCKS // columns)), rows, _MOST_BLOCKS)
    pointers = [np.uint64(0) if array is None else array for array in arrays]
    instance = f"{name}<{', '.join(_C_TYPES[dtype.name] for dtype in types)}>"
    kernel = _compiled(namespace(over), instance)
    kernel(grid, block, (np.int64(planes), np.int64(items), *pointers, *map(np.int64, numbers)))


@functools.cache
def _compiled(cupy: Any, instance: str) -> Any:
    """A RawKernel, which CuPy builds for each device that it is called on, and caches on disk."""
    source = resources.files(__name__).joinpath("kernels.cu").read_text(encoding="utf-8")
    return cupy.RawModule(code=source, options=("--std=c++17",), name_expressions=[instance]).get_function(
        instance
    )
