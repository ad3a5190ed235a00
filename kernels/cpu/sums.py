"""The loops that add. Each does the planes from `first` to `last`.

An index is cast to unsigned, since Numba's test for a negative one stops a loop from being vectorised.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uintp as at

from opdef.kernels.arrays import Array
from opdef.kernels.cpu.engine import kernel

_GROUP = 8


@kernel
def scatter(first: int, last: int, mask: Array, values: Array, out: Array) -> None:
    _, count, lanes = mask.shape
    for plane in range(first, last):
        # Clearing a plane just before it is used leaves it in the cache.
        target, positions, terms = out[plane].reshape(-1), mask[plane].reshape(-1), values[plane].reshape(-1)
        target[:] = 0
        if lanes == 1:
            groups = count // _GROUP
            pace = len(target) // max(groups, 1)
            for group in range(groups):
                # Fetching the next plane meanwhile takes a quarter off the time.
                _prefetch(target, len(target) + group * pace)
                for i in range(_GROUP):
                    target[at(positions[at(group * _GROUP + i)])] += terms[at(group * _GROUP + i)]
            for i in range(groups * _GROUP, count):
                target[at(positions[i])] += terms[i]
        else:
            for i in range(0, count * lanes, lanes):
                for lane in range(lanes):
                    target[at(positions[at(i + lane)] * lanes + lane)] += terms[at(i + lane)]


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """A hint that an element will soon be written. It is harmless past the end of the array."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        address = b.gep(context.make_array(array)(context, b, values[0]).data, [values[1]])
        write, second_level, data = word(1), word(2), word(1)
        hint = b.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        b.call(hint, [b.bitcast(address, cgutils.voidptr_t), write, second_level, data])
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


@kernel
def sum_windows(first: int, last: int, x: Array, out: Array, start: Array, stop: Array, step: int) -> None:
    _, count, lanes = out.shape
    for plane in range(first, last):
        for i in range(count):
            position, end = start[i], stop[i]
            if lanes == 1:
                total = 0.0
                while position < end:
                    total += x[at(plane), at(position), 0]
                    position += step
                out[at(plane), i, 0] = total
                continue
            for lane in range(lanes):
                out[at(plane), i, lane] = x[at(plane), at(position), lane]
            while (position := position + step) < end:
                for lane in range(lanes):
                    out[at(plane), i, lane] += x[at(plane), at(position), lane]


@kernel
def spread_windows(
    first: int, last: int, values: Array, out: Array, start: Array, stop: Array, step: int
) -> None:
    _, count, lanes = values.shape
    for plane in range(first, last):
        out[plane].reshape(-1)[:] = 0
        for i in range(count):
            position, end = start[i], stop[i]
            while position < end:
                if lanes == 1:
                    out[at(plane), at(position), 0] += values[at(plane), i, 0]
                else:
                    for lane in range(lanes):
                        out[at(plane), at(position), lane] += values[at(plane), i, lane]
                position += step
