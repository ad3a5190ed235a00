"""Fractional max pooling in TensorFlow's form: NHWC, with the windows given by two sequences of edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opdef.graph.meta import MetaTensor
from opdef.infermeta.enforce import InvalidArgument, enforce
from opdef.infermeta.fractional import Ratios, fractional_max_pool_by_ratio
from opdef.kernels import pooling, windows
from opdef.kernels.arrays import Array, namespace, on_gpu, on_input_device
from opdef.kernels.randomness import Seed, draw_u
from opdef.nn import arguments


@on_input_device
def fractional_max_pool(
    x: ArrayLike,
    pooling_ratio: Ratios = None,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: Seed = None,
    name: str | None = None,
    *,
    rows: ArrayLike | None = None,
    cols: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """Pool (N, H, W, C) down by `pooling_ratio`. Returns the output and the edges of its rows and columns.

    The edges are shuffled steps, or with `pseudo_random` evenly spread ones; pass `rows` and `cols` to use
    those of an earlier call. With `overlapping`, neighbouring windows share the element at their edge.
    """
    x, generator = arguments.poolable("x", x), arguments.generator(seed)
    enforce((rows is None) == (cols is None), "rows and cols must be given together, but got only one")
    enforce(
        pooling_ratio is not None or rows is not None, "pooling_ratio must be given, or else rows and cols"
    )
    outputs: Any = fractional_max_pool_by_ratio(MetaTensor.of(x), pooling_ratio).shape
    if rows is None or cols is None:
        edges = [
            windows.pseudo_random_sequence(size, count, draw_u(generator))
            if pseudo_random
            else windows.random_sequence(size, count, generator)
            for size, count in zip(x.shape[1:3], outputs[1:3], strict=True)
        ]
        edges = [namespace(x).asarray(sequence) for sequence in edges]
    else:
        edges = [_edges(x, 1, "rows", rows, outputs[1]), _edges(x, 2, "cols", cols, outputs[2])]
    return pooling.max_pool(x, _windows(x, edges, overlapping), channels_last=True), edges[0], edges[1]


@on_input_device
def fractional_max_pool_grad(
    x: ArrayLike, out_grad: ArrayLike, rows: ArrayLike, cols: ArrayLike, overlapping: bool = False
) -> Array:
    """The gradient of `x`: each element of `out_grad` goes to the first maximum of its window."""
    x = arguments.poolable("x", x)
    out_grad = arguments.gradient(x, out_grad)
    fractional_max_pool_by_ratio(MetaTensor.of(x), None)
    bounds = _windows(x, [_edges(x, 1, "rows", rows), _edges(x, 2, "cols", cols)], overlapping)
    shape = (len(x), *map(len, bounds), x.shape[3])
    enforce(out_grad.shape == shape, f"out_grad must have the shape {shape}, but got {out_grad.shape}")
    _, mask = pooling.max_pool_with_mask(x, bounds, channels_last=True, mask_dtype=np.int64)
    return pooling.max_pool_grad(x.shape, mask, out_grad, channels_last=True)


def _edges(x: Array, axis: int, name: str, given: ArrayLike, outputs: int | None = None) -> Array:
    edges, size = arguments.numbers(name, given, "iu").astype(np.int64), x.shape[axis]
    if on_gpu(edges):
        arguments.enforce_beside(x, name, edges)
    enforce(
        edges.ndim == 1 and len(edges) > 1,
        f"{name} must list two or more edges, but has the shape {edges.shape}",
    )
    if not (edges[0] == 0) & (edges[-1] == size) & (edges[1:] > edges[:-1]).all():
        raise InvalidArgument(f"{name} must rise strictly from 0 to {size}, but got {edges}")
    enforce(
        outputs in (None, len(edges) - 1),
        f"pooling_ratio gives {outputs} {name}, but {name} has the edges of {len(edges) - 1}",
    )
    beside_x: Array = namespace(x).asarray(edges)
    return beside_x


def _windows(x: Array, edges: Sequence[Array], overlapping: bool) -> list[windows.Windows]:
    pairs = zip(x.shape[1:3], edges, strict=True)
    return [windows.from_sequence(size, sequence, bool(overlapping)) for size, sequence in pairs]
