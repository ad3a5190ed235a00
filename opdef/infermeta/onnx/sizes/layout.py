"""Ops that move, cut or repeat elements."""

import numpy as np

from opdef.graph.meta import Array
from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import (
    at_most,
    ceil_div,
    differ,
    maximum,
    nonzero_or,
)
from opdef.infermeta.onnx.sizes.table import Results, attr, ints, rule
from opdef.infermeta.polynomial import Size, atoms, product
from opdef.infermeta.symbolic import Call, Symbolic, Unknown, axis_in, numbers_in, replaced

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1


@rule("Reshape")
def reshape(call: Call, x: Symbolic, shape: Symbolic | None = None) -> Symbolic:
    target, literal = list(ints(call, "shape", shape) or ()), attr(call, "allowzero", 0)
    if target.count(-1) > 1 or literal not in (0, 1):
        raise Unknown
    dims: list[Size] = []
    for axis, size in enumerate(target):
        if size != -1 and not at_most(0, size):
            call.demand("at most", -1, size)
            if -1 not in target:  # it may be the -1 itself
                dims.append(call.fresh())
                continue
            size = maximum(size, 0)
        if literal or differ(size, 0):
            dims.append(size)
        elif x.shape is not None and axis >= len(x.shape):
            dims.append(call.length(size, 1))
        else:
            dims.append(nonzero_or(size, call.fresh() if x.shape is None else x.shape[axis]))
    result = shared.reshape(call, x, dims)
    others = [size for size in dims if size != -1]
    if -1 in dims and literal and x.shape is not None:
        return x.reshaped(replaced(tuple(dims), dims.index(-1), shared.rest_of_nonzero(x, others)))
    for size in others if -1 in dims else ():
        call.demand("at most", 1, size)
    return result


@rule("Flatten")
def flatten(call: Call, x: Symbolic) -> Symbolic:
    axis = attr(call, "axis", 1)
    return x.reshaped((product(x.dims[:axis]), product(x.dims[axis:])))


@rule("Squeeze")
def squeeze(call: Call, x: Symbolic, axes: Symbolic | None = None) -> Symbolic:
    chosen = ints(call, "axes", axes)
    if not chosen:
        # An empty list removes no axis for onnx, and every axis of size 1 for onnxruntime.
        if not all(differ(size, 1) or (size == 1 and chosen is None) for size in x.dims):
            return Symbolic()
        return x.reshaped(size for size in x.dims if size != 1)
    dropped = {axis_in(axis, len(x.dims)) for axis in chosen}
    for axis in sorted(dropped):
        call.demand("equal", x.dims[axis], 1)
    return x.reshaped(size for axis, size in enumerate(x.dims) if axis not in dropped)


@rule("Unsqueeze")
def unsqueeze(call: Call, x: Symbolic, axes: Symbolic | None = None) -> Symbolic:
    chosen, dims = ints(call, "axes", axes) or (), list(x.dims)
    for axis in sorted(axis_in(axis, len(x.dims) + len(chosen)) for axis in chosen):
        dims.insert(axis, 1)
    return x.reshaped(dims)


@rule("Transpose")
def transpose(call: Call, x: Symbolic) -> Symbolic:
    return shared.transpose(x, attr(call, "perm") or range(len(x.dims))[::-1])


@rule("Concat")
def concat(call: Call, *parts: Symbolic) -> Symbolic:
    result = shared.concat(call, parts, attr(call, "axis"), skips_empty=True)
    if result.rank == 1 and all(part.floats is not None for part in parts):
        return Symbolic(result.shape, result.dtype, floats=sum((part.floats or () for part in parts), ()))
    return result


@rule("Split")
def split(call: Call, x: Symbolic, lengths: Symbolic | None = None) -> Results:
    axis, count = axis_in(attr(call, "axis", 0), len(x.dims)), len(call.node.output_values)
    sizes, whole = ints(call, "split", lengths), x.dims[axis]
    if not sizes and "num_outputs" in call.node.attrs:
        each = ceil_div(whole, count)
        sizes = [each] * (count - 1) + [whole - each * (count - 1)]
    return shared.split(call, x, axis, sizes or [call.share(whole, count)] * count)


@rule("Slice")
def slice_(
    call: Call,
    x: Symbolic,
    starts: Symbolic | None = None,
    ends: Symbolic | None = None,
    axes: Symbolic | None = None,
    steps: Symbolic | None = None,
) -> Symbolic:
    firsts, lasts = ints(call, "starts", starts) or (), ints(call, "ends", ends) or ()
    chosen = [axis_in(axis, len(x.dims)) for axis in ints(call, "axes", axes) or range(len(firsts))]
    strides = ints(call, "steps", steps) or [1] * len(firsts)
    if len(set(chosen)) != len(chosen):
        raise Unknown
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        size = x.dims[axis]
        if not isinstance(step, int) or step == 0 or (step < 0 and not _is_plain_end(end)):
            call.demand("at most", 1, step * step)
            x = x.resized(replaced(x.dims, axis, call.fresh()))
        elif step > 0:
            first = shared.position(start, size, 0, size)
            last = size if end == _INT32_MAX else shared.position(end, size, 0, size)
            x = shared.cut(x, axis, first, shared.steps_between(first, last, step), step)
        else:
            first, last = shared.position(start, size, 0, size - 1), shared.position(end, size, -1, size - 1)
            x = shared.cut(x, axis, first, shared.steps_between(first, last, step), step)
    return x


def _is_plain_end(end: Size) -> bool:
    """Going backwards, onnxruntime reads the largest integers as the front, unlike the standard."""
    return end not in (_INT32_MAX, _INT64_MAX) and all(atom.is_size for atom in atoms(end))


@rule("Gather")
def gather(call: Call, x: Symbolic, indices: Symbolic) -> Symbolic:
    return shared.gather(call, x, indices, axis_in(attr(call, "axis", 0), len(x.dims)))


@rule("GatherElements")
def gather_elements(call: Call, x: Symbolic, indices: Symbolic) -> Symbolic:
    _demand_inside(call, x, indices)
    return Symbolic(indices.dims)


@rule("Scatter ScatterElements")
def scatter_elements(call: Call, x: Symbolic, indices: Symbolic, updates: Symbolic) -> Symbolic:
    _demand_inside(call, x, indices)
    for sizes in zip(indices.shape or (), updates.shape or (), strict=False):
        call.same(*sizes)
    return Symbolic(x.dims)


def _demand_inside(call: Call, x: Symbolic, indices: Symbolic) -> None:
    for axis, (size, used) in enumerate(zip(x.shape or (), indices.shape or (), strict=False)):
        if axis == axis_in(attr(call, "axis", 0), len(x.dims)):
            shared.within(call, indices, size)
        else:
            call.demand("at most", used, size)


@rule("GatherND")
def gather_nd(call: Call, x: Symbolic, indices: Symbolic) -> Symbolic:
    return shared.gather_nd(call, x, indices, attr(call, "batch_dims", 0))


@rule("ScatterND")
def scatter_nd(call: Call, x: Symbolic, indices: Symbolic, updates: Symbolic) -> Symbolic:
    if x.shape and indices.shape and isinstance(indices.shape[-1], int):
        for sizes in zip(gather_nd(call, x, indices).dims, updates.shape or (), strict=False):
            call.same(*sizes)
    return Symbolic(x.dims)


@rule("Expand")
def expand(call: Call, x: Symbolic, shape: Symbolic) -> Symbolic:
    return shared.expand(call, x, shape.elements)


@rule("Tile")
def tile(call: Call, x: Symbolic, repeats: Symbolic) -> Symbolic:
    return shared.tile(call, x, repeats.elements)


@rule("Pad")
def pad(
    call: Call,
    x: Symbolic,
    pads: Symbolic | None = None,
    value: Symbolic | None = None,
    axes: Symbolic | None = None,
) -> Symbolic:
    widths, dims = ints(call, "pads", pads), list(x.dims)
    chosen = [axis_in(axis, len(dims)) for axis in (axes.elements if axes else range(len(dims)))]
    if widths is None or len(widths) != 2 * len(set(chosen)):
        raise Unknown
    for axis, before, after in zip(chosen, widths, widths[len(chosen) :], strict=False):
        if attr(call, "mode") == "reflect" and (before, after) != (0, 0):
            call.demand("at most", maximum(before, after), dims[axis] - 1, x.size)
        dims[axis] = call.length(dims[axis] + before + after)

    def widen(array: Array) -> Array:
        before, after = numbers_in(widths)[:2]
        if array.ndim != 1 or min(before, after) < 0 or attr(call, "mode", "constant") != "constant":
            raise Unknown
        fill = value.elements[0] if value else 0
        return np.array([fill] * before + array.tolist() + [fill] * after, object)

    return shared.moved(dims, widen, x)


@rule("DepthToSpace")
def depth_to_space(call: Call, x: Symbolic) -> Symbolic:
    (batch, channels, height, width), block = shared.ranked(call, x, 4), attr(call, "blocksize")
    return Symbolic((batch, call.share(channels, block * block), height * block, width * block))


@rule("SpaceToDepth")
def space_to_depth(call: Call, x: Symbolic) -> Symbolic:
    (batch, channels, height, width), block = shared.ranked(call, x, 4), attr(call, "blocksize")
    return Symbolic((batch, channels * block * block, call.share(height, block), call.share(width, block)))


@rule("OneHot")
def one_hot(call: Call, indices: Symbolic, depth: Symbolic, values: Symbolic) -> Symbolic:
    axis = axis_in(attr(call, "axis", -1), len(indices.dims) + 1)
    count = int(depth.floats[0]) if depth.floats else depth.elements[0]
    shared.within(call, Symbolic(indices.shape), count)
    return Symbolic((*indices.dims[:axis], call.length(count, 1), *indices.dims[axis:]))
