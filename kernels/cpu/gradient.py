"""The gradient of max pooling: checking a mask, and adding values at its positions.

An index is cast to unsigned, which spares Numba's test for a negative one.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import uintp as at

from opdef.kernels.arrays import Array
from opdef.kernels.cpu import streaming
from opdef.kernels.cpu.engine import kernel, read_only, share

# Two planes of this size stay in a core's own cache.
_LARGEST_STREAMED_PLANE = 512 << 10
_GROUP = 16


def highest(x: Array) -> int:
    rows, found = read_only(x.reshape(len(x), -1)), np.zeros(len(x), x.dtype)
    share(_find_highest, len(x), x.size, rows, found)
    return int(found.max())


@kernel
def _find_highest(first: int, last: int, rows: Array, found: Array) -> None:
    x, best = rows[first:last].reshape(-1), found[first]
    step = len(x) // streaming.PLACES
    for i in range(step):
        for place in range(streaming.PLACES):
            best = max(best, x[at(place * step + i)])
    for i in range(streaming.PLACES * step, len(x)):
        best = max(best, x[i])
    found[first] = best


def scatter(mask: Array, values: Array, size: int) -> Array:
    planes, _, lanes = values.shape
    out = streaming.empty((planes, size, lanes), values.dtype)
    streams = lanes == 1 and out.nbytes >= streaming.LEAST_BYTES and out[0].nbytes <= _LARGEST_STREAMED_PLANE
    share(_stream if streams else _add_in_place, planes, out.size, read_only(mask), read_only(values), out)
    return out


@kernel
def _add_in_place(first: int, last: int, mask: Array, values: Array, out: Array) -> None:
    _, count, lanes = mask.shape
    for plane in range(first, last):
        # Clearing a plane just before it is used leaves it in the cache.
        target, positions, terms = out[plane].reshape(-1), mask[plane].reshape(-1), values[plane].reshape(-1)
        target[:] = 0
        if lanes == 1:
            for i in range(count):
                target[at(positions[i])] += terms[i]
        else:
            for i in range(0, count * lanes, lanes):
                for lane in range(lanes):
                    target[at(positions[at(i + lane)] * lanes + lane)] += terms[at(i + lane)]


def _stream(first: int, last: int, mask: Array, values: Array, out: Array) -> None:
    scratch = streaming.empty((2, out.shape[1]), out.dtype)
    scratch.fill(0)
    _add_and_stream(first, last, mask[..., 0], values[..., 0], out[..., 0], scratch)


@kernel
def _add_and_stream(first: int, last: int, mask: Array, values: Array, out: Array, scratch: Array) -> None:
    """Sum each plane in the cache, while the one before is written out, so that the two overlap."""
    count, size, width = mask.shape[1], out.shape[1], streaming.LINE // out.itemsize
    groups = count // _GROUP
    pace = -(-size // (width * max(groups, 1)))
    for plane in range(first, last + 1):
        sums, ready, target = scratch[plane % 2], scratch[1 - plane % 2], out[max(plane - 1, 0)]
        # ready[head:sent] has gone out in whole lines. There is nothing to send before the first plane.
        end = size if plane > first else 0
        head = sent = min(-(plane - 1) * size % width, end)
        if plane < last:
            positions, terms = mask[plane], values[plane]
            for start in range(0, groups * _GROUP, _GROUP):
                for i in range(_GROUP):
                    sums[at(positions[at(start + i)])] += terms[at(start + i)]
                stop = min(sent + pace * width, end)
                while sent + width <= stop:
                    _move_line(ready, target, sent)
                    sent += width
            for i in range(groups * _GROUP, count):
                sums[at(positions[i])] += terms[i]
        while sent + width <= end:
            _move_line(ready, target, sent)
            sent += width
        for rest in range(head), range(sent, end):
            for i in rest:
                target[i], ready[i] = ready[i], 0
    streaming.finish()


@intrinsic  # type: ignore[untyped-decorator]
def _move_line(_: Any, source: Any, target: Any, index: Any) -> Any:
    """Stream one line from `source` to the same place in `target`, and leave zeros behind."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        here = streaming.line_at(context, b, source, values[0], values[2])
        line = b.load(here, align=1)
        streaming.store(b, line, streaming.line_at(context, b, target, values[1], values[2]))
        b.store(line.type(None), here, align=1)
        return context.get_dummy_value()

    return types.none(source, target, types.intp), emit
