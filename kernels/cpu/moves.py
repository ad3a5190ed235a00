"""Transposition: a plan of offsets made with NumPy, and the loops that follow it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uintp as at

from opdef.kernels import reference
from opdef.kernels.arrays import Array
from opdef.kernels.cpu import streaming
from opdef.kernels.cpu.engine import kernel, read_only, share

# Each block has at least this many tiles. A tile is one element, or a square of _SIDE by _SIDE.
_BLOCK, _SIDE = 256, 4
_MOST_STRANDS = 4
# NumPy is as quick where runs of this many elements stay together.
_LONG_RUN = 16


def transpose(x: Array, axes: Sequence[int]) -> Array:
    if axes[-1] == x.ndim - 1 and x.shape[-1] >= _LONG_RUN:
        return reference.transpose(x, axes)
    out = streaming.empty([x.shape[axis] for axis in axes], x.dtype)
    arrays = read_only(x.reshape(-1)), out.reshape(-1)
    # A row for each axis: its size, its stride in x, and its stride in out.
    plan = np.array([out.shape, _strides(x.shape)[list(axes)], _strides(out.shape)]).T
    along_x, along_out = axes.index(x.ndim - 1), x.ndim - 1
    # Walk in the order of the array whose last axis is the shorter, so as to visit the other in long runs.
    by_output = out.shape[-1] <= x.shape[-1]
    order = np.arange(x.ndim) if by_output else np.argsort(axes)
    rows, strands = plan[order[-2:]].tolist()
    far = 1 if by_output else 2
    if strands[0] <= _MOST_STRANDS and rows[far] == 1:
        places = _offsets(plan[order[:-2]])
        weave = _weave(strands[0], by_output)
        share(weave, places.shape[1], x.size, *arrays, places, rows[0], strands[far])
        return out
    loop, apart = _move_elements, (plan[along_out, 1], plan[along_x, 2])
    if along_x != along_out and x.shape[-1] % _SIDE == out.shape[-1] % _SIDE == 0:
        loop = _move_squares
        for axis in along_x, along_out:
            plan[axis] = plan[axis, 0] // _SIDE, *plan[axis, 1:] * _SIDE
    plan = plan[order]
    split = max((axis for axis in range(x.ndim) if plan[axis:, 0].prod() >= _BLOCK), default=0)
    places = _offsets(plan[:split])
    share(loop, places.shape[1], x.size, *arrays, places, _offsets(plan[split:]), apart)
    return out


def _strides(shape: Sequence[int]) -> Array:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _offsets(plan: Array) -> Array:
    """For each step through the axes of `plan`, its offset in x (row 0) and in out (row 1)."""
    offsets = np.zeros((2, 1), np.int64)
    for size, *strides in plan[::-1]:
        offsets = (np.outer(strides, np.arange(size))[:, :, None] + offsets[:, None]).reshape(2, -1)
    return offsets


@kernel
def _move_elements(
    first: int, last: int, x: Array, out: Array, places: Array, offsets: Array, apart: Any
) -> None:
    for block in range(first, last):
        source, target = places[0, block], places[1, block]
        for i in range(offsets.shape[1]):
            out[at(target + offsets[1, i])] = x[at(source + offsets[0, i])]


@kernel
def _move_squares(
    first: int, last: int, x: Array, out: Array, places: Array, offsets: Array, apart: Any
) -> None:
    for block in range(first, last):
        source, target = places[0, block], places[1, block]
        for i in range(offsets.shape[1]):
            _flip_square(x, source + offsets[0, i], apart[0], out, target + offsets[1, i], apart[1])


@intrinsic  # type: ignore[untyped-decorator]
def _flip_square(
    _: Any, x: Any, source: Any, rows_apart: Any, out: Any, target: Any, columns_apart: Any
) -> Any:
    """Read the rows of a square as vectors, and write its columns as vectors."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        vector, align = ir.VectorType(context.get_data_type(x.dtype), _SIDE), x.dtype.bitwidth // 8

        def lines(argument: int) -> list[Any]:
            array, start, stride = values[argument : argument + 3]
            data = context.make_array(signature.args[argument])(context, b, array).data
            starts = [b.add(start, b.mul(stride, stride.type(line))) for line in range(_SIDE)]
            return [b.bitcast(b.gep(data, [offset]), vector.as_pointer()) for offset in starts]

        def zipped(one: Any, other: Any) -> list[Any]:
            picks = ir.VectorType(ir.IntType(32), _SIDE)
            return [b.shuffle_vector(one, other, picks(half)) for half in ([0, 4, 1, 5], [2, 6, 3, 7])]

        square = [b.load(line, align=align) for line in lines(0)]
        for _round in range(2):
            square = zipped(square[0], square[2]) + zipped(square[1], square[3])
        for column, line in zip(square, lines(3), strict=True):
            b.store(column, line, align=align)
        return context.get_dummy_value()

    return types.none(x, types.intp, types.intp, out, types.intp, types.intp), emit


@functools.cache
def _weave(strands: int, together: bool) -> Callable[..., None]:
    """A loop that interleaves a few rows, or parts them. It is vectorised, since their count is fixed."""

    def weave(first: int, last: int, x: Array, out: Array, places: Array, length: int, apart: int) -> None:
        for block in range(first, last):
            source, target = places[0, block], places[1, block]
            for i in range(length):
                for strand in range(strands):
                    if together:
                        out[at(target + i * strands + strand)] = x[at(source + strand * apart + i)]
                    else:
                        out[at(target + strand * apart + i)] = x[at(source + i * strands + strand)]

    return kernel(weave)
