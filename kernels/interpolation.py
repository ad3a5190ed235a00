"""Resampling one axis at given positions, which count in input elements and are NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from opdef.kernels.arrays import Array, namespace


def nearest(x: Array, axis: int, positions: Array) -> Array:
    """Each position is rounded down."""
    index = np.clip(np.floor(positions), 0, x.shape[axis] - 1).astype(np.intp)
    result: Array = x.take(namespace(x).asarray(index), axis)
    return result


def linear(x: Array, axis: int, positions: Array) -> Array:
    fraction = positions - np.floor(positions)
    return _weighted(x, axis, np.floor(positions), [1 - fraction, fraction])


def cubic(x: Array, axis: int, positions: Array) -> Array:
    """Keys's cubic convolution, with the edge elements repeated outside."""
    a, t = -0.75, positions - np.floor(positions)
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
    return _weighted(x, axis, np.floor(positions) - 1, [far[0], *near, far[1]])


def _weighted(x: Array, axis: int, first: Array, weights: Sequence[Array]) -> Array:
    xp, shape = namespace(x), (-1,) + (1,) * (x.ndim - axis - 1)
    terms = (
        nearest(x, axis, first + tap) * xp.asarray(weight.reshape(shape))
        for tap, weight in enumerate(weights)
    )
    result: Array = next(terms)
    for term in terms:
        result += term
    return result
