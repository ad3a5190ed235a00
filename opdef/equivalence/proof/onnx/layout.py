"""ONNX ops that move elements, or that read and make shapes."""

from collections.abc import Sequence

import numpy as np

from opdef.equivalence.proof import channels, elementwise, layout, slices
from opdef.equivalence.proof.builder import (
    Builder,
    axes_in,
    axis_in,
    check,
    dims,
    fixed,
    same_dtype,
    sizes_in,
)
from opdef.equivalence.proof.onnx.table import rule
from opdef.equivalence.proof.terms import Tensor, count
from opdef.graph.meta import Array
from opdef.infermeta import arithmetic
from opdef.infermeta.polynomial import Size, exact_quotient, product, total
from opdef.infermeta.size_rules import rest_of_nonzero
from opdef.infermeta.symbolic import Symbolic

Sizes = Tensor | Sequence[int]  # an input in later opsets, and an attribute in earlier ones


@rule("Identity")
def identity(b: Builder, input: Tensor) -> Tensor:
    return input


@rule("Constant", sparse_value=None, value_string=None, value_strings=None)
def constant(
    b: Builder,
    value: Array | None,
    value_float: float | None,
    value_floats: list[float] | None,
    value_int: int | None,
    value_ints: list[int] | None,
) -> Tensor:
    arrays = [np.array(one, np.float32) for one in (value_float, value_floats) if one is not None]
    arrays += [np.array(one, np.int64) for one in (value_int, value_ints) if one is not None]
    arrays += [] if value is None else [value]
    check(len(arrays) == 1 and isinstance(arrays[0], np.ndarray))
    return b.terms.constant(arrays[0])


@rule("ConstantOfShape")
def constant_of_shape(b: Builder, input: Tensor, value: Array | None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    shape = tuple(sizes_in(input))
    check(isinstance(value, np.ndarray) and value.shape == (1,) and value.dtype.kind in "biuf")
    check(all(b.case.at_most(0, size) for size in shape))
    return layout.broadcast_to(b, b.terms.constant(value.reshape(())), shape)


@rule("Shape", dtypes="*")
def shape_(b: Builder, data: Tensor, start: int | None, end: int | None) -> Tensor:
    return b.vector(dims(data)[start:end])


@rule("Size")
def size_(b: Builder, data: Tensor) -> Tensor:
    return layout.reshaped(b.vector([count(dims(data))]), ())


@rule("Range", stash_type=1, dtypes="il")
def range_(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    same_dtype(start, limit, delta)
    assert start.dtype is not None
    (first,), (last,), (step,) = (sizes_in(x, (0, 1)) for x in (start, limit, delta))
    # The standard wants scalars, which onnx's checker enforces.
    if any(dims(x) for x in (start, limit, delta)):
        b.need("range of vectors")
    return elementwise.arange(b, first, last, fixed([step])[0], start.dtype)


@rule("Reshape", since=5)
def reshape(b: Builder, data: Tensor, shape: Tensor, allowzero: int | None) -> Tensor:
    target, own = sizes_in(shape), dims(data)
    if allowzero and -1 in target and not all(b.case.at_most(1, size) for size in target if size != -1):
        return _rest_beside_zero(b, data, target)
    for axis, size in enumerate([] if allowzero else target):
        if size == 0:
            check(axis < len(own))
            target[axis] = own[axis]
        elif size == -1 or (axis < len(own) and arithmetic.nonzero_or(size, own[axis]) == size):
            continue
        elif axis >= len(own):
            b.need_at_most(1, size)
        elif not b.case.at_most(1, size):
            target[axis] = arithmetic.nonzero_or(size, own[axis])
    return layout.reshape(b, data, target)


def _rest_beside_zero(b: Builder, data: Tensor, target: list[Size]) -> Tensor:
    """The standard forbids -1 beside a literal 0. onnxruntime runs it, and skips the zeros on both sides."""
    own, others = dims(data), [size for size in target if size != -1]
    check(target.count(-1) == 1 and all(b.case.at_most(0, size) for size in others))
    have, wanted = (product(arithmetic.nonzero_or(size, 1) for size in shape) for shape in (own, others))
    if 0 not in own or 0 not in others or exact_quotient(have, wanted) is None:
        b.need("rest beside zero", own, tuple(target))
    rest = rest_of_nonzero(Symbolic(own), others)
    return layout.reshaped(data, [rest if size == -1 else size for size in target])


@rule("Flatten")
def flatten(b: Builder, input: Tensor, axis: int) -> Tensor:
    shape = dims(input)
    check(-len(shape) * (_opset(b) >= 11) <= axis <= len(shape))
    return layout.reshaped(input, (count(shape[:axis]), count(shape[axis:])))


def _opset(b: Builder) -> int:
    return b.node.version or 1 << 30


def listed_axes(b: Builder, axes: Sizes, ranks: tuple[int, ...] = (1,)) -> list[int]:
    """Before opset 11, no axis may count from the back."""
    numbers = fixed(sizes_in(axes, ranks))
    if _opset(b) < 11 and min(numbers, default=0) < 0:
        b.need("negative axis", b.node.type)
    return numbers


@rule("Squeeze")
def squeeze(b: Builder, data: Tensor, axes: Sizes | None) -> Tensor:
    if axes is None:
        check(all(size == 1 or arithmetic.differ(size, 1) for size in dims(data)))
        return layout.reshaped(data, [size for size in dims(data) if size != 1])
    check(listed := listed_axes(b, axes))
    return layout.squeeze(b, data, listed)


@rule("Unsqueeze")
def unsqueeze(b: Builder, data: Tensor, axes: Sizes) -> Tensor:
    check(listed := listed_axes(b, axes, (0, 1)))
    return layout.unsqueeze(data, listed)


@rule("Transpose")
def transpose(b: Builder, data: Tensor, perm: list[int] | None) -> Tensor:
    return layout.transpose(b, data, range(len(dims(data)))[::-1] if perm is None else perm)


@rule("Expand")
def expand(b: Builder, input: Tensor, shape: Tensor) -> Tensor:
    target = tuple(sizes_in(shape))
    check(all(b.case.at_most(0, size) for size in target))
    return layout.broadcast_to(b, input, layout.broadcast_shapes(b, dims(input), target))


@rule("Tile", since=6, tiles=None, axis=None)
def tile(b: Builder, input: Tensor, repeats: Tensor) -> Tensor:
    check(dims(input))
    return layout.tile(b, input, sizes_in(repeats))


@rule("Slice")
def slice_(
    b: Builder, data: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None, steps: Tensor | None
) -> Tensor:
    if isinstance(starts, Tensor):
        same_dtype(*(x for x in (starts, ends, axes, steps) if isinstance(x, Tensor)))
    first, last, shape = sizes_in(starts), sizes_in(ends), dims(data)
    chosen = axes_in(range(len(first)) if axes is None else listed_axes(b, axes), len(shape))
    strides = [1] * len(first) if steps is None else fixed(sizes_in(steps))
    check(first and len(first) == len(last) == len(chosen) == len(strides))
    spans = zip(chosen, first, last, strides, strict=True)
    return channels.cut(
        b, data, {axis: slices.span(b, shape[axis], start, end, step) for axis, start, end, step in spans}
    )


def listed_parts(b: Builder, x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """An engine refuses lengths that do not add up to the axis, even that of an empty tensor."""
    check(lengths)
    b.need_equal(total(lengths), dims(x)[axis])
    return channels.parts(b, x, axis, lengths)


@rule("Split", since=2)
def split_(
    b: Builder, input: Tensor, split: Sizes | None, axis: int, num_outputs: int | None
) -> list[Tensor]:
    at, parts = axis_in(axis, len(dims(input))), len(b.node.output_values)
    size = dims(input)[at]
    if split is not None:
        check(num_outputs is None)
        return listed_parts(b, input, at, sizes_in(split))
    if num_outputs is None:
        check(_opset(b) < 18)
        return channels.split(b, input, at, [layout.share(b, size, parts)] * parts)
    each = arithmetic.ceil_div(size, parts)
    check(num_outputs == parts and b.case.at_most(1, size - each * (parts - 1)))
    return channels.split(b, input, at, [*[each] * (parts - 1), size - each * (parts - 1)])


@rule("Concat", since=4)
def concat(b: Builder, inputs: list[Tensor], axis: int) -> Tensor:
    return layout.concat(b, inputs, listed_axes(b, [axis])[0])


@rule("Gather")
def gather(b: Builder, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    return layout.gather(b, data, indices, axis)


@rule("Pad", since=2, paddings=None, dtypes="ilefd")
def pad(
    b: Builder,
    data: Tensor,
    pads: Sizes,
    constant_value: Tensor | None,
    axes: Tensor | None,
    mode: str,
    value: float | None,
) -> Tensor:
    rank, amounts = len(dims(data)), sizes_in(pads)
    chosen = axes_in(range(rank) if axes is None else sizes_in(axes), rank)
    check(rank and len(amounts) == 2 * len(chosen))
    widths: list[tuple[Size, Size]] = [(0, 0)] * rank
    for index, axis in enumerate(chosen):
        widths[axis] = amounts[index], amounts[index + len(chosen)]
    check(mode == "constant" or (set(amounts) == {0} and all(b.case.at_most(1, size) for size in dims(data))))
    check(constant_value is None or len(dims(constant_value)) <= 1)
    return layout.pad(b, data, widths, constant_value or b.number(0 if value is None else value, data))


@rule("SpaceToDepth", dtypes="ef")
def space_to_depth(b: Builder, input: Tensor, blocksize: int, mode: str | None) -> Tensor:
    return layout.space_to_depth(b, input, blocksize, blocks_first=mode != "CRD")


@rule("DepthToSpace", dtypes="ef")
def depth_to_space(b: Builder, input: Tensor, blocksize: int, mode: str | None) -> Tensor:
    return layout.depth_to_space(b, input, blocksize, blocks_first=mode != "CRD")
