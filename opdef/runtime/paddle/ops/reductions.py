"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.unary_reduce import reduced_axes
from opdef.kernels import normalization
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.creation import dims

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Any:
    """Floats are added in float64: NumPy adds pairwise only along the last axis, and never widens float16."""
    return x.sum(axes, np.float64 if x.dtype.kind not in "biuc" else None)


def _mean(x: Array, axes: Axes) -> Any:
    return _sum(x, axes) / np.float64(math.prod(x.shape[axis] for axis in axes))


_REDUCTIONS: dict[str, Callable[[Array, Axes], Any]] = {
    "reduce_all": lambda x, axes: x.all(axes),
    "reduce_any": lambda x, axes: x.any(axes),
    "reduce_max reduce_amax": lambda x, axes: x.max(axes),
    "reduce_min reduce_amin": lambda x, axes: x.min(axes),
    "reduce_prod": lambda x, axes: x.prod(axes),
    "reduce_mean": _mean,
    "frobenius_norm": lambda x, axes: _sum(x * x, axes) ** 0.5,
}


def _register(ops: str, function: Callable[[Array, Axes], Any]) -> None:
    # Of the reductions, Paddle reads out_dtype only for reduce_sum.
    @built_in(ops, ignores="in_dtype out_dtype")
    def apply(x: Array, dim: list[int], reduce_all: bool, out: MetaTensor) -> Any:
        return function(x, reduced_axes(x.ndim, dim, reduce_all)).reshape(dims(out))


for _ops, _function in _REDUCTIONS.items():
    _register(_ops, _function)


@built_in("reduce_sum", ignores="in_dtype")
def reduce_sum(x: Array, dim: list[int], reduce_all: bool, out: MetaTensor) -> Any:
    return _sum(x.astype(out.dtype, copy=False), reduced_axes(x.ndim, dim, reduce_all)).reshape(dims(out))


@built_in("mean")
def mean(x: Array) -> Any:
    return _mean(x, tuple(range(x.ndim)))


@built_in("logsumexp")
def logsumexp(x: Array, axis: list[int], reduce_all: bool, out: MetaTensor) -> Any:
    return normalization.logsumexp(x, reduced_axes(x.ndim, axis, reduce_all)).reshape(dims(out))


@built_in("p_norm", ignores="epsilon")
def p_norm(x: Array, porder: float, axis: int, asvector: bool, out: MetaTensor) -> Any:
    axes, sizes = reduced_axes(x.ndim, [axis], asvector), abs(x)
    if math.isinf(porder):
        return (sizes.max(axes) if porder > 0 else sizes.min(axes)).reshape(dims(out))
    return (_sum(sizes**porder, axes) ** (1 / porder) if porder else _sum(x != 0, axes)).reshape(dims(out))


@built_in("arg_max")
def arg_max(x: Array, axis: int, flatten: bool, out: MetaTensor) -> Any:
    return x.argmax(None if flatten or not x.ndim else axis).reshape(dims(out))


@built_in("arg_min")
def arg_min(x: Array, axis: int, flatten: bool, out: MetaTensor) -> Any:
    return x.argmin(None if flatten or not x.ndim else axis).reshape(dims(out))


def _running(x: Array, name: str, neutral: int, axis: int, exclusive: bool, reverse: bool) -> Any:
    xp = namespace(x)
    rows = xp.moveaxis(x.reshape(x.shape or 1), axis, 0)[:: -1 if reverse else 1]
    totals = getattr(rows, name)(0)
    if exclusive:
        totals = xp.concatenate([xp.full_like(totals[:1], neutral), totals[:-1]])
    return xp.moveaxis(totals[:: -1 if reverse else 1], 0, axis).reshape(x.shape)


@built_in("cumsum")
def cumsum(x: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Any:
    return _running(x.reshape(-1) if flatten else x, "cumsum", 0, axis, exclusive, reverse)


@built_in("cumprod")
def cumprod(x: Array, dim: int, exclusive: bool, reverse: bool) -> Any:
    return _running(x, "cumprod", 1, dim, exclusive, reverse)


# Equal elements keep their order, which every value of `stable` and `sorted` allows.
@built_in("argsort", ignores="stable")
def argsort(x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    xp, rows = namespace(x), x.reshape(x.shape or 1)
    if descending:
        order = rows.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(rows, axis), axis, kind="stable"), axis)
    else:
        order = xp.argsort(rows, axis, kind="stable")
    return xp.take_along_axis(rows, order, axis).reshape(x.shape), order.reshape(x.shape)


@built_in("top_k_v2", ignores="sorted")
def top_k(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, ...]:
    ordered = argsort(x, axis, largest)
    return tuple(each.take(namespace(x).arange(k), axis) for each in ordered) if x.ndim else ordered
