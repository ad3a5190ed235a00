"""Ops that move, cut or repeat elements."""

from typing import Any

from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import at_most, differ, is_zero_with, maximum, nonzero_or, select
from opdef.infermeta.paddle_sizes.table import rule
from opdef.infermeta.polynomial import Size, product, total
from opdef.infermeta.symbolic import Call, Symbolic, Unknown, axis_in, numbers_in, padded, replaced
from opdef.infermeta.unary_layout import pad3d_pairs


@rule("reshape reshape2")
def reshape(call: Call, x: Symbolic, shape: list[Size]) -> Symbolic:
    """0 copies the input's size, unless the input is empty. Then 0 means 0."""
    if shape.count(-1) > 1:
        raise Unknown
    count = call.fresh() if x.shape is None else x.size
    dims = []
    for axis, size in enumerate(shape):
        if size != -1 and not at_most(0, size):
            call.demand("at most", -1, size)
            if -1 not in shape:
                dims.append(call.fresh())
                continue
            size = maximum(size, 0)
        if differ(size, 0) or is_zero_with(count, size) or (x.shape is not None and axis >= len(x.shape)):
            dims.append(size)
        else:
            old = call.fresh() if x.shape is None else x.shape[axis]
            dims.append(nonzero_or(size, old if is_zero_with(old, count) else select(count, old, 0)))
    result = shared.reshape(call, x, dims)
    if -1 not in dims or x.shape is None:
        return result
    rest = shared.rest_of_nonzero(x, [size for size in dims if size != -1])
    return x.reshaped(replaced(tuple(dims), dims.index(-1), rest))


@rule("flatten2")
def flatten(call: Call, x: Symbolic, axis: int) -> Symbolic:
    return x.reshaped((product(x.dims[:axis]), product(x.dims[axis:])))


@rule("flatten_contiguous_range")
def flatten_range(call: Call, x: Symbolic, start_axis: int, stop_axis: int) -> Symbolic:
    dims = x.dims or (1,)
    start, stop = axis_in(start_axis, len(dims)), axis_in(min(stop_axis, len(dims) - 1), len(dims)) + 1
    return x.reshaped((*dims[:start], product(dims[start:stop]), *dims[stop:]))


@rule("squeeze2")
def squeeze(call: Call, x: Symbolic, axes: list[Size]) -> Symbolic:
    """An axis that is listed but is not of size 1 stays."""
    chosen = {axis_in(axis, len(x.dims)) for axis in axes} or set(range(len(x.dims)))
    if not all(x.dims[axis] == 1 or differ(x.dims[axis], 1) for axis in chosen):
        return Symbolic()
    return x.reshaped(size for axis, size in enumerate(x.dims) if axis not in chosen or size != 1)


@rule("unsqueeze2")
def unsqueeze(call: Call, x: Symbolic, axes: list[Size]) -> Symbolic:
    dims = list(x.dims)
    for axis in axes:
        dims.insert(axis_in(axis, len(dims) + 1), 1)
    return x.reshaped(dims)


@rule("transpose transpose2")
def transpose(call: Call, x: Symbolic, axis: list[int]) -> Symbolic:
    return shared.transpose(x, axis)


@rule("concat")
def concat(call: Call, x: list[Symbolic], axis: Size) -> Symbolic:
    return shared.concat(call, x, axis)


@rule("stack")
def stack(call: Call, x: list[Symbolic], axis: int) -> Symbolic:
    return shared.concat(call, [unsqueeze(call, each, [axis]) for each in x], axis)


@rule("split")
def split(call: Call, x: Symbolic, sections: list[Size], num: int, axis: Size) -> list[Symbolic]:
    at = axis_in(axis, len(x.dims))
    if not all(size == -1 or at_most(0, size) for size in sections):
        raise Unknown
    rest = x.dims[at] - total(sections) - 1
    lengths = [rest if size == -1 else size for size in sections] or [call.share(x.dims[at], num)] * num
    return shared.split(call, x, at, lengths)


@rule("unbind unstack")
def unbind(call: Call, x: Symbolic, axis: int) -> list[Symbolic]:
    at = axis_in(axis, len(x.dims))
    parts = shared.split(call, x, at, [1] * len(call.node.output_values))
    return [part.reshaped(replaced(x.dims, at)) for part in parts]


@rule("strided_slice")
def strided_slice(
    call: Call, x: Symbolic, axes: list[int], starts: list[Size], ends: list[Size], strides: list[Size],
    decrease_axis: list[int],
) -> Symbolic:  # fmt: skip
    """Python's slices, but that the single index -1 is spelt [-1, 0). The result is never 0-D."""
    dropped = {axis_in(axis, len(x.dims)) for axis in decrease_axis}
    chosen = [axis_in(axis, len(x.dims)) for axis in axes]
    if len(set(chosen)) != len(chosen):
        raise Unknown
    for axis, start, end, step in zip(chosen, starts, ends, numbers_in(strides), strict=True):
        size = x.dims[axis]
        low, high = (0, size) if step > 0 else (-1, size - 1)
        first, last = shared.position(start, size, low, high), shared.position(end, size, low, high)
        if step > 0 and isinstance(end, int) and end >= 2**31 - 1 and last != size and call.assume.small:
            last = size
        count = shared.steps_between(first, last, step)
        if axis in dropped:
            call.demand("at most", 1, size if start == -1 else count)
        x = shared.cut(x, axis, first, 1 if axis in dropped else count, step)
    dims = [size for axis, size in enumerate(x.dims) if axis not in dropped]
    return x.reshaped(dims or [1] * (call.node.type == "strided_slice"))


@rule("slice")
def slice_(
    call: Call, x: Symbolic, axes: list[int], starts: list[Size], ends: list[Size], decrease_axis: list[int]
) -> Symbolic:
    return strided_slice(call, x, axes, starts, ends, [1] * len(axes), decrease_axis)


@rule("expand_v2")
def expand(call: Call, x: Symbolic, shape: list[Size]) -> Symbolic:
    """-1 keeps the input's size. Any other size is the result's, so the input's must be that or 1."""
    dims = []
    for have, wanted in zip(padded(x.dims, len(shape)), shape, strict=True):
        if not at_most(0, wanted):
            dims.append(have if wanted == -1 else call.fresh())
        else:
            call.demand("equal", have, wanted, have - 1)
            dims.append(have if isinstance(have, int) and have != 1 else wanted)
    return shared.repeated(x, tuple(dims))


@rule("expand_as_v2")
def expand_as(call: Call, x: Symbolic, y: Symbolic | None, target_shape: list[Size]) -> Symbolic:
    return expand(call, x, list(y.dims) if y else target_shape)


@rule("tile")
def tile(call: Call, x: Symbolic, repeat_times: list[Size]) -> Symbolic:
    rank = max(len(x.dims), len(repeat_times))
    return shared.tile(call, x.reshaped(padded(x.dims, rank)), padded(tuple(repeat_times), rank))


@rule("repeat_interleave")
def repeat_interleave(
    call: Call, x: Symbolic, repeats_tensor: Symbolic | None, Repeats: int, dim: int
) -> Symbolic:
    axis = axis_in(dim, len(x.dims))
    return Symbolic(replaced(x.dims, axis, call.fresh() if repeats_tensor else x.dims[axis] * Repeats))


@rule("pad")
def pad(call: Call, x: Symbolic, paddings: list[Any]) -> Symbolic:
    parts = zip(x.dims, paddings[::2], paddings[1::2], strict=True)
    return Symbolic(tuple(call.length(total(each)) for each in parts))


@rule("pad3d")
def pad3d(call: Call, x: Symbolic, paddings: list[Any], mode: str, data_format: str) -> Symbolic:
    pairs: list[Any] = pad3d_pairs(paddings, data_format)
    for at, width in enumerate(pairs if mode == "reflect" else ()):
        call.demand("at most", width, x.dims[at // 2] - 1, int(width != 0))
    return pad(call, x, pairs)


@rule("gather")
def gather(call: Call, x: Symbolic, index: Symbolic, axis: Size) -> Symbolic:
    return shared.gather(call, x, index.reshaped(index.dims[:1]), axis_in(axis, len(x.dims)))


@rule("index_select")
def index_select(call: Call, x: Symbolic, index: Symbolic, dim: int) -> Symbolic:
    return gather(call, x, index, dim)


@rule("gather_nd")
def gather_nd(call: Call, x: Symbolic, index: Symbolic) -> Symbolic:
    return shared.gather_nd(call, x, index)


@rule("take_along_axis")
def take_along_axis(call: Call, x: Symbolic, index: Symbolic, axis: int) -> Symbolic:
    shared.within(call, index, x.dims[axis])
    return Symbolic(index.shape)


@rule("lookup_table_v2")
def embedding(call: Call, w: Symbolic, ids: Symbolic) -> Symbolic:
    rows, width = shared.ranked(call, w, 2)
    shared.within(call, ids, rows, negative=False)
    return Symbolic((*ids.dims, width))


@rule("one_hot_v2")
def one_hot(call: Call, x: Symbolic, depth: Size) -> Symbolic:
    shared.within(call, Symbolic(x.shape), depth)
    return Symbolic((*x.dims, call.length(depth, 1)))


@rule("pixel_shuffle")
def pixel_shuffle(call: Call, x: Symbolic, upscale_factor: int, data_format: str) -> Symbolic:
    size = dict(zip(data_format, shared.ranked(call, x, 4), strict=True))
    size |= {axis: size[axis] * upscale_factor for axis in "HW"}
    return Symbolic(tuple((size | {"C": call.share(size["C"], upscale_factor**2)}).values()))


@rule("pixel_unshuffle")
def pixel_unshuffle(call: Call, x: Symbolic, downscale_factor: int, data_format: str) -> Symbolic:
    size = dict(zip(data_format, shared.ranked(call, x, 4), strict=True))
    size |= {axis: call.share(size[axis], downscale_factor) for axis in "HW"}
    return Symbolic(tuple((size | {"C": size["C"] * downscale_factor**2}).values()))
