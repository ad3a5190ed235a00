"""Paddle ops that move elements, or that read and make shapes."""

from typing import Any

import numpy as np

from opdef.equivalence.proof import channels, elementwise, layout, slices
from opdef.equivalence.proof.builder import SMALL_SIZES, Builder, axes_in, axis_in, check, dims, fixed, kind
from opdef.equivalence.proof.paddle.table import FLOATS, Setting, integers, number, rule
from opdef.equivalence.proof.terms import Tensor, count
from opdef.infermeta import arithmetic
from opdef.infermeta.dims import dtype_of
from opdef.infermeta.polynomial import Size, total
from opdef.infermeta.symbolic import padded


@rule("assign share_data", dtypes="*")
def copy(b: Builder, x: Tensor | None) -> Tensor | None:
    check(x is not None)
    return x


@rule("fill_constant")
def fill_constant(
    b: Builder,
    value_tensor: Tensor | None,
    shape_tensor: Setting,
    shape_tensor_list: Setting,
    dtype: int,
    shape: Setting,
    value: Any,
    str_value: str,
) -> Tensor:
    sizes, kind_ = tuple(integers(shape_tensor, shape_tensor_list, shape)), dtype_of(dtype)
    check(all(b.case.at_most(0, size) for size in sizes) and kind_.kind in "biuf")
    if value_tensor is None:
        exact = np.array(float(str_value) if str_value else number(value))
        check(kind_.kind == "f" or abs(exact) < 1 << 31)
        return layout.broadcast_to(b, b.terms.constant(exact.astype(kind_)), sizes)
    check(value_tensor.term.size == 1)
    return layout.broadcast_to(b, layout.reshaped(elementwise.cast(b, value_tensor, kind_), ()), sizes)


@rule("shape shape64")
def shape_(b: Builder, input: Tensor) -> Tensor:
    if b.node.type == "shape":
        b.assume(SMALL_SIZES)
    return b.vector(dims(input), np.dtype(np.int32 if b.node.type == "shape" else np.int64))


@rule("reshape2 reshape")
def reshape(b: Builder, x: Tensor, shape: Setting, shape_tensor: Setting) -> Tensor:
    """The input Shape hides the attribute shape. A 0 copies a size, but to an empty input it means 0."""
    target, own = integers(shape_tensor, shape), dims(x)
    for axis, size in enumerate(target):
        if size == -1 or (own[axis : axis + 1] == (size,)) or b.case.at_most(1, size):
            continue
        if 0 not in own:
            check(size == 0 and axis < len(own))
            check(all(b.case.at_most(1, other) for at, other in enumerate(own) if at != axis))
            target[axis] = own[axis]
    check(-1 not in target or all(b.case.at_most(1, size) for size in target if size != -1))
    return layout.reshape(b, x, target)


@rule("flatten_contiguous_range")
def flatten(b: Builder, x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    shape = dims(x)
    start, stop = axis_in(start_axis, len(shape)), axis_in(stop_axis, len(shape)) + 1
    check(start < stop)
    return layout.reshaped(x, (*shape[:start], count(shape[start:stop]), *shape[stop:]))


@rule("squeeze2")
def squeeze(b: Builder, x: Tensor, axes: Setting) -> Tensor:
    """A listed axis stays unless its size is 1."""
    shape = dims(x)
    chosen = axes_in(integers(axes), len(shape)) or range(len(shape))
    check(all(shape[axis] == 1 or arithmetic.differ(shape[axis], 1) for axis in chosen))
    return layout.squeeze(b, x, [axis for axis in chosen if shape[axis] == 1])


@rule("unsqueeze2")
def unsqueeze(
    b: Builder, x: Tensor, axes_tensor: Setting, axes_tensor_list: Setting, axes: Setting
) -> Tensor:
    for axis in integers(axes_tensor_list, axes_tensor, axes):
        x = layout.unsqueeze(x, [axis])
    return x


@rule("transpose2")
def transpose(b: Builder, x: Tensor, axis: list[int]) -> Tensor:
    return layout.transpose(b, x, axis)


@rule("expand_v2")
def expand(b: Builder, x: Tensor, shape: Setting, expand_shapes_tensor: Setting) -> Tensor:
    check(expand_shapes_tensor is None or not isinstance(shape, Tensor))
    target, own = integers(expand_shapes_tensor, shape), dims(x)
    check(len(own) <= len(target))
    added = len(target) - len(own)
    sizes = [own[at - added] if size == -1 and at >= added else size for at, size in enumerate(target)]
    for have, size in zip(padded(own, len(sizes)), sizes, strict=True):
        check(have == size or (have == 1 and b.case.at_most(1, size)))
    return layout.broadcast_to(b, x, tuple(sizes))


@rule("tile")
def tile(b: Builder, x: Tensor, repeat_times: Setting, repeat_times_tensor: Setting) -> Tensor:
    check(repeat_times_tensor is None or not isinstance(repeat_times, Tensor))
    repeats = tuple(integers(repeat_times_tensor, repeat_times))
    rank = max(len(repeats), len(dims(x)))
    check(rank <= 6 and all(b.case.at_most(1, times) for times in repeats))
    return layout.tile(b, layout.reshaped(x, padded(dims(x), rank)), padded(repeats, rank))


@rule("slice", ignores="infer_flags")  # that only says which bounds shape inference may trust
def slice_(
    b: Builder,
    input: Tensor,
    starts_tensor: Setting,
    ends_tensor: Setting,
    starts_tensor_list: Setting,
    ends_tensor_list: Setting,
    axes: list[int],
    starts: Setting,
    ends: Setting,
    decrease_axis: list[int],
) -> Tensor:
    shape = dims(input)
    first = integers(starts_tensor, starts_tensor_list, starts)
    last = integers(ends_tensor, ends_tensor_list, ends)
    chosen, dropped = axes_in(axes, len(shape)), axes_in(decrease_axis, len(shape))
    check(chosen and len(chosen) == len(first) == len(last) and set(dropped) <= set(chosen))
    spans = {}
    for axis, start, end in zip(chosen, first, last, strict=True):
        check(axis not in dropped or start != -1 or end == 0 or arithmetic.differ(end, 0))
        spans[axis] = slices.span(
            b, shape[axis], start, shape[axis] if axis in dropped and (start, end) == (-1, 0) else end, 1
        )
    return layout.squeeze(b, channels.cut(b, input, spans), dropped)


@rule("split")
def split(
    b: Builder,
    x: Tensor,
    axis_tensor: Tensor | None,
    sections_tensor_list: Setting,
    sections: Setting,
    num: int,
    axis: int,
) -> list[Tensor]:
    at, lengths = axis_in(number(axis_tensor, axis), len(dims(x))), integers(sections_tensor_list, sections)
    size = dims(x)[at]
    check(bool(num) != bool(lengths) and lengths.count(-1) <= 1)
    rest = size - total(length for length in lengths if length != -1)
    lengths = [rest if length == -1 else length for length in lengths] or [layout.share(b, size, num)] * num
    return channels.split(b, x, at, lengths)


@rule("concat")
def concat(b: Builder, x: list[Tensor], axis_tensor: Tensor | None, axis: int) -> Tensor:
    return layout.concat(b, x, number(axis_tensor, axis))


@rule("stack")
def stack(b: Builder, x: list[Tensor], axis: int) -> Tensor:
    return layout.concat(b, [layout.unsqueeze(one, [axis]) for one in x], axis)


@rule("pad", dtypes=FLOATS)
def pad(b: Builder, x: Tensor, paddings: list[int], pad_value: float) -> Tensor:
    check(len(paddings) == 2 * len(dims(x)) and (kind(x) == "f" or not any(paddings)))
    widths = list(zip(paddings[::2], paddings[1::2], strict=True))
    return layout.pad(b, x, widths, b.number(number(pad_value), x))


@rule("pad3d", dtypes=FLOATS)
def pad3d(b: Builder, x: Tensor, paddings: Setting, mode: str, value: float, data_format: str) -> Tensor:
    amounts = fixed(integers(paddings))
    check(len(amounts) == 6 and len(dims(x)) == 5)
    check(not any(amounts) or (mode == "constant" and kind(x) == "f"))
    spatial: list[tuple[Size, Size]] = [(amounts[at], amounts[at + 1]) for at in (4, 2, 0)]
    widths = [(0, 0), *spatial, (0, 0)] if data_format == "NDHWC" else [(0, 0), (0, 0), *spatial]
    return layout.pad(b, x, widths, b.number(number(value), x))


def _channels_first(b: Builder, x: Tensor, data_format: str) -> Tensor:
    check(len(dims(x)) == 4)
    return layout.transpose(b, x, (0, 3, 1, 2)) if data_format == "NHWC" else x


def _in_format(b: Builder, x: Tensor, data_format: str) -> Tensor:
    return layout.transpose(b, x, (0, 2, 3, 1)) if data_format == "NHWC" else x


@rule("pixel_shuffle", dtypes=FLOATS)
def pixel_shuffle(b: Builder, x: Tensor, upscale_factor: int, data_format: str) -> Tensor:
    moved = layout.depth_to_space(b, _channels_first(b, x, data_format), upscale_factor, blocks_first=False)
    return _in_format(b, moved, data_format)


@rule("pixel_unshuffle", dtypes=FLOATS)
def pixel_unshuffle(b: Builder, x: Tensor, downscale_factor: int, data_format: str) -> Tensor:
    moved = layout.space_to_depth(b, _channels_first(b, x, data_format), downscale_factor, blocks_first=False)
    return _in_format(b, moved, data_format)
