"""Functions that NumPy lacks."""

import math
from functools import cache

import numpy as np

from opdef.kernels.arrays import Array, namespace

_STEPS, _END = 64, 6  # table entries to a unit, and where erf is 1 in float64


@cache
def _taylor() -> Array:
    """Row n holds erf's nth Taylor coefficient at each entry, by the recurrence of Hermite polynomials."""
    points = np.arange(_STEPS * _END + 1) / _STEPS
    rows = [np.array([math.erf(point) for point in points])]
    earlier, derivative = np.zeros_like(points), 2 / math.sqrt(math.pi) * np.exp(-points * points)
    for n in range(1, 8):
        rows.append(derivative / math.factorial(n))
        earlier, derivative = derivative, -2 * points * derivative - 2 * (n - 1) * earlier
    return np.array(rows)


def erf(x: Array) -> Array:
    """The error function, to within a few units in the last place of float32 or float64."""
    xp, dtype = namespace(x), np.result_type(x.dtype, np.float32)
    table = xp.asarray(_taylor()[: 8 if dtype == np.float64 else 4], dtype)
    size = xp.minimum(xp.abs(x.astype(dtype, copy=False).reshape(-1)), _END)
    entry = xp.rint(xp.fmin(size, _END) * _STEPS)
    index, offset = entry.astype(np.intp), size - entry / _STEPS
    value = table[-1].take(index)
    for row in table[-2::-1]:
        value *= offset
        value += row.take(index)
    result: Array = xp.copysign(value.reshape(x.shape), x).astype(x.dtype, copy=False)
    return result
