"""The loops that add over windows. Each does the planes from `first` to `last`.

An index is cast to unsigned, since Numba's test for a negative one stops a loop from being vectorised.
"""

from numpy import uintp as at

from opdef.kernels.arrays import Array
from opdef.kernels.cpu.engine import kernel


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
