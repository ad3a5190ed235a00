"""Ops that read or write chosen elements."""

from typing import Any

import numpy as np

from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.enforce import enforce_one_of
from opdef.infermeta.unary_layout import bounds
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops import tensor_arrays
from opdef.runtime.paddle.ops.creation import dims
from opdef.runtime.steps import TensorArray


def _region(
    rank: int, axes: list[int], starts: list[int], ends: list[int], steps: list[int], decreased: list[int]
) -> tuple[Any, ...]:
    region = [slice(None)] * rank
    dropped = {axis % rank for axis in decreased}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        region[axis] = bounds(start, end, step, axis % rank in dropped)
    return (*region, ...)


@built_in("strided_slice", ignores="infer_flags")
def strided_slice(
    x: Array,
    axes: list[int],
    starts: list[int],
    ends: list[int],
    strides: list[int],
    decrease_axis: list[int],
    out: MetaTensor,
) -> Any:
    return x[_region(x.ndim, axes, starts, ends, strides, decrease_axis)].reshape(dims(out))


@built_in("slice", ignores="infer_flags")
def slice_(
    x: Array | TensorArray,
    axes: list[int],
    starts: list[int],
    ends: list[int],
    decrease_axis: list[int],
    out: MetaTensor,
) -> Any:
    if isinstance(x, TensorArray):
        return tensor_arrays.pick(x, starts) if decrease_axis else tensor_arrays.cut(x, starts, ends)
    return strided_slice(x, axes, starts, ends, [1] * len(axes), decrease_axis, out)


@built_in("set_value", ignores="dtype")
def set_value(
    x: Array,
    value_tensor: Array | None,
    axes: list[int],
    starts: list[int],
    ends: list[int],
    steps: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    values: list[Any],
    shape: list[int],
) -> Array:
    xp, result = namespace(x), x.copy()
    target = result[_region(x.ndim, axes, starts, ends, steps or [1] * len(axes), decrease_axes)]
    if not target.size:
        return result
    value = xp.asarray(np.array(values).reshape(shape)) if value_tensor is None else value_tensor
    # The value broadcasts to the region as the indexing expression saw it: less dropped axes, plus new ones.
    dropped = {axis % x.ndim for axis in decrease_axes}
    seen: list[int] = []
    for axis, size in enumerate(target.shape):
        seen += [1] * none_axes.count(axis) + [size] * (axis not in dropped)
    seen += [1] * sum(axis >= x.ndim for axis in none_axes)
    while value.ndim > len(seen) and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    target[...] = xp.broadcast_to(value, seen).reshape(target.shape)
    return result


def _checked(index: Array, size: int, lowest: int) -> Array:
    """CuPy wraps an index that is out of range, where NumPy and Paddle refuse it."""
    if index.size and not lowest <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(
            f"indices must be in [{lowest}, {size}), but span {int(index.min())} to {int(index.max())}"
        )
    return index


@built_in("gather")
def gather(x: Array, index: Array, axis: int) -> Any:
    return x.take(_checked(index.reshape(index.shape[:1]), x.shape[axis], -x.shape[axis]), axis)


@built_in("index_select")
def index_select(x: Array, index: Array, dim: int) -> Any:
    return gather(x, index, dim)


@built_in("gather_nd")
def gather_nd(x: Array, index: Array, out: MetaTensor) -> Any:
    picks = [_checked(index[..., axis], size, -size) for axis, size in enumerate(x.shape[: index.shape[-1]])]
    return namespace(x).broadcast_to(x[tuple(picks)], dims(out))


def _along(x: Array, index: Array, axis: int) -> list[Array]:
    picks = list(namespace(x).ix_(*(namespace(x).arange(size) for size in index.shape)))
    picks[axis] = _checked(index, x.shape[axis], -x.shape[axis])
    return picks


@built_in("take_along_axis")
def take_along_axis(x: Array, index: Array, axis: int) -> Any:
    return x[tuple(_along(x, index, axis))] if x.ndim else x


@built_in("index_sample")
def index_sample(x: Array, index: Array) -> Any:
    return take_along_axis(x, _checked(index, x.shape[1], 0), 1)


@built_in("put_along_axis", Include_self=True)
def put_along_axis(x: Array, index: Array, value: Array, axis: int, reduce: str) -> Array:
    enforce_one_of("Reduce", reduce, ("assign", "add"))
    return index_put(x, _along(x, index, axis), value[tuple(map(slice, index.shape))], reduce == "add")


@built_in("scatter")
def scatter(x: Array, ids: Array, updates: Array, overwrite: bool) -> Array:
    """Without `overwrite`, a row becomes the sum of its updates."""
    rows = [ids.reshape(-1)]
    if not overwrite:
        x = index_put(x, rows, namespace(x).zeros((), x.dtype), False)
    return index_put(x, rows, updates, not overwrite)


@built_in("scatter_nd_add")
def scatter_nd_add(x: Array, index: Array, updates: Array) -> Array:
    return index_put(x, [index[..., axis] for axis in range(index.shape[-1])], updates, True)


@built_in("index_put")
def index_put(x: Array, indices: list[Array], value: Array, accumulate: bool) -> Array:
    result = x.copy()
    if all(index.dtype.kind != "b" for index in indices):
        indices = [_checked(index, size, -size) for index, size in zip(indices, x.shape, strict=False)]
    if accumulate:
        # CuPy before 14.1 refuses int64 here. Unsigned sums have the same bits.
        kind = np.dtype(np.uint64) if x.dtype == np.int64 else x.dtype
        namespace(x).add.at(result.view(kind), tuple(indices), value.astype(x.dtype).view(kind))
    else:
        result[tuple(indices)] = value
    return result


@built_in("masked_select")
def masked_select(x: Array, mask: Array) -> Any:
    x, mask = namespace(x).broadcast_arrays(x, mask)
    return x[mask.astype(bool)]


@built_in("where_index")
def where_index(x: Array) -> Any:
    return namespace(x).argwhere(x)


_TRAINING = """
    is_distributed remote_prefetch entry_config entry table_class table_names trainer_id epmap height_sections
"""


@built_in("lookup_table lookup_table_v2", ignores=_TRAINING)
def embedding(ids: Array, w: Array, padding_idx: int, out: MetaTensor) -> Any:
    xp, flat = namespace(w), ids.reshape(-1)
    if padding_idx == -1:
        return w.take(_checked(flat, len(w), 0), 0).reshape(dims(out))
    padding = flat == padding_idx
    rows = w.take(_checked(xp.where(padding, 0, flat), len(w), 0), 0)
    return xp.where(padding[:, None], 0, rows).reshape(dims(out))


@built_in("one_hot_v2", ignores="dtype allow_out_of_range")
def one_hot(x: Array, depth: int) -> Any:
    return _checked(x, depth, 0)[..., None] == namespace(x).arange(depth)


@built_in("sequence_mask")
def sequence_mask(x: Array, maxlen: int, out: MetaTensor) -> Any:
    return (namespace(x).arange(int(x.max()) if maxlen < 0 else maxlen) < x[..., None]).astype(out.dtype)
