"""Writing a large result past the cache, as memcpy does.

An ordinary store first reads its cache line from memory. A non-temporal one saves that read, but only if it
fills a whole line at once. Numba's cache does not watch this file, so clear it after a change here.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from opdef.kernels.arrays import Array

LINE = 64  # bytes
# A smaller result may still be in the cache when the next op reads it.
LEAST_BYTES = 16 << 20
# One core reads memory fastest from several distant places at once.
PLACES = 8


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """As `np.empty`, but starting on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def line_at(context: Any, b: Any, kind: Any, array: Any, index: Any) -> Any:
    """For an intrinsic: a pointer to the line that starts at `array[index]`, as a vector."""
    vector = ir.VectorType(context.get_data_type(kind.dtype), LINE * 8 // kind.dtype.bitwidth)
    return b.bitcast(b.gep(context.make_array(kind)(context, b, array).data, [index]), vector.as_pointer())


def store(b: Any, line: Any, pointer: Any) -> None:
    """For an intrinsic: a non-temporal store. `pointer` must lie at the start of a line."""
    hint = b.module.add_metadata([ir.IntType(32)(1)])
    b.store(line, pointer, align=LINE).set_metadata("nontemporal", hint)


@intrinsic  # type: ignore[untyped-decorator]
def finish(_: Any) -> Any:
    """Make the stores visible to other threads."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        b.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), emit
