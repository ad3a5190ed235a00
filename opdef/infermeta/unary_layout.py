"""InferMeta functions of ops that rearrange, cut or repeat the elements of one input."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec

from opdef.graph.meta import Dim, MetaTensor, Shape
from opdef.infermeta.dims import Ints, channels_last, known, product, ranked, replaced, total, unknown
from opdef.infermeta.enforce import (
    InvalidArgument,
    enforce,
    enforce_axis,
    enforce_eq,
    enforce_ge,
    enforce_one_of,
)

P = ParamSpec("P")


def with_xshape(function: Callable[P, MetaTensor]) -> Callable[P, tuple[MetaTensor, MetaTensor]]:
    """The `2` forms of these ops also have XShape, which training uses and which holds no data."""

    @wraps(function)
    def both(*args: P.args, **kwargs: P.kwargs) -> tuple[MetaTensor, MetaTensor]:
        out = function(*args, **kwargs)
        return out, MetaTensor(None, out.dtype)

    return both


def reshape(x: MetaTensor, shape: Ints) -> MetaTensor:
    """0 copies the input's dimension, and -1 takes what is left.

    To an empty input, 0 means 0. An input that is not known to be empty is taken to have elements.
    """
    if shape is None:
        return MetaTensor(None, x.dtype)
    enforce(list(shape).count(-1) <= 1, f"shape may have one -1, but is {shape}")
    dims: list[Dim] = []
    for axis, size in enumerate(shape):
        enforce_ge(size, -1, f"shape must have no size below -1, but is {shape}")
        if size != 0 or x.size == 0:
            dims.append(size)
        else:
            enforce_ge(x.rank, axis + 1, f"shape {shape} copies axis {axis}, which {x} does not have")
            dims.append(None if x.shape is None else x.shape[axis])
    if x.shape is None or None in shape:
        return MetaTensor(dims, x.dtype)
    cause = f"{x} cannot take the shape {shape}"
    if -1 in shape:
        copied = {axis for axis, size in enumerate(shape) if size == 0 and x.size != 0}
        have = [dim for axis, dim in enumerate(x.shape) if axis not in copied]
        wanted = math.prod(size for size in shape if size is not None and size > 0)
        left = product(have)
        enforce(not isinstance(left, int) or left % wanted == 0, cause)
        dims[list(shape).index(-1)] = _quotient(have, wanted)
    else:
        enforce_eq(product(dims), x.size, cause)
    return MetaTensor(dims, x.dtype)


def _quotient(dims: list[Dim], divisor: int) -> Dim:
    sized = math.prod(dim for dim in dims if isinstance(dim, int))
    if sized % divisor:
        return None
    return product([sized // divisor, *(dim for dim in dims if not isinstance(dim, int))])


def flatten(x: MetaTensor, axis: int) -> MetaTensor:
    if x.shape is None:
        return MetaTensor((None, None), x.dtype)
    enforce(0 <= axis <= len(x.shape), f"axis must be in [0, {len(x.shape)}], but is {axis}")
    return MetaTensor((product(x.shape[:axis]), product(x.shape[axis:])), x.dtype)


def flatten_range(x: MetaTensor, start_axis: int, stop_axis: int) -> MetaTensor:
    if x.shape is None:
        return x
    start = enforce_axis("start_axis", start_axis, len(x.shape))
    stop = enforce_axis("stop_axis", min(stop_axis, max(len(x.shape) - 1, 0)), len(x.shape)) + 1
    enforce(start < stop, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return MetaTensor((*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]), x.dtype)


def squeeze(x: MetaTensor, axes: Ints) -> MetaTensor:
    """An axis that is listed but is not of size 1 stays, so an unknown size there makes the rank unknown."""
    listed = known(axes)
    if x.shape is None or listed is None:
        return MetaTensor(None, x.dtype)
    chosen = {enforce_axis("axes", axis, len(x.shape)) for axis in listed} or set(range(len(x.shape)))
    if any(axis in chosen and not isinstance(dim, int) for axis, dim in enumerate(x.shape)):
        return MetaTensor(None, x.dtype)
    return MetaTensor([dim for axis, dim in enumerate(x.shape) if axis not in chosen or dim != 1], x.dtype)


def unsqueeze(x: MetaTensor, axes: Ints) -> MetaTensor:
    """Each axis counts in the shape that the axes before it made."""
    if x.shape is None or axes is None:
        return MetaTensor(None, x.dtype)
    listed = known(axes)
    if listed is None:
        return MetaTensor(unknown(len(x.shape) + len(axes)), x.dtype)
    dims = list(x.shape)
    for axis in listed:
        dims.insert(enforce_axis("axes", axis, len(dims) + 1), 1)
    return MetaTensor(dims, x.dtype)


def transpose(x: MetaTensor, axis: list[int]) -> MetaTensor:
    dims = ranked(x, len(axis), f"for the axes {axis}, X")
    order = [enforce_axis("axis", each, len(axis)) for each in axis]
    enforce(len(set(order)) == len(order), f"axis must name each axis once, but is {axis}")
    return MetaTensor([dims[each] for each in order], x.dtype)


def bounds(start: int, end: int, step: int, decreased: bool) -> slice:
    """Python's slices, but that the single index -1 is spelt [-1, 0)."""
    enforce(step != 0, "a step must not be 0")
    return slice(start, None if decreased and (start, end) == (-1, 0) and step > 0 else end, step)


def _sliced(
    x: MetaTensor, axes: list[int], starts: Ints, ends: Ints, strides: Ints, decrease_axis: list[int]
) -> MetaTensor:
    columns = [[None] * len(axes) if each is None else each for each in (starts, ends, strides)]
    enforce(
        all(len(column) == len(axes) for column in columns),
        f"starts, ends and steps must each have one entry for each of the axes {axes}",
    )
    if x.shape is None:
        return x
    enforce(x.shape or not axes, "a 0-D tensor cannot be sliced")
    dims = list(x.shape)
    dropped = {enforce_axis("decrease_axis", axis, len(dims)) for axis in decrease_axis}
    for axis, start, end, step in zip(axes, *columns, strict=True):
        axis = enforce_axis("axes", axis, len(dims))
        size = x.shape[axis]
        if start is None or end is None or step is None or not isinstance(size, int):
            dims[axis] = None
        else:
            dims[axis] = len(range(size)[bounds(start, end, step, axis in dropped)])
    for axis in dropped:
        enforce_eq(dims[axis], 1, f"axis {axis} is to be dropped, but the slice gives it size {dims[axis]}")
    return MetaTensor([dim for axis, dim in enumerate(dims) if axis not in dropped], x.dtype)


def slice_(x: MetaTensor, axes: list[int], starts: Ints, ends: Ints, decrease_axis: list[int]) -> MetaTensor:
    return _sliced(x, axes, starts, ends, [1] * len(axes), decrease_axis)


def strided_slice(
    x: MetaTensor, axes: list[int], starts: Ints, ends: Ints, strides: Ints, decrease_axis: list[int]
) -> MetaTensor:
    """Unlike `slice_`, it never gives a 0-D tensor."""
    out = _sliced(x, axes, starts, ends, strides, decrease_axis)
    return MetaTensor((1,), x.dtype) if out.shape == () else out


def split(x: MetaTensor, sections: Ints, num: int, axis: int | None) -> list[MetaTensor] | None:
    if sections is None:
        return None
    count = len(sections) or num
    enforce(0 < count <= 1 << 20, f"it needs sections or a positive num, but num is {num}")
    if x.shape is None or axis is None:
        return [MetaTensor(unknown(x.rank), x.dtype)] * count
    axis = enforce_axis("axis", axis, len(x.shape))
    size = x.shape[axis]
    sizes: list[Dim] = list(sections) or [None] * count
    if isinstance(size, int) and not sections:
        enforce(size % count == 0, f"axis {axis} of {x} does not split into {count} equal parts")
        sizes = [size // count] * count
    elif isinstance(size, int) and (listed := known(sections)):
        rest = size - sum(each for each in listed if each != -1)
        fits = min(listed) >= -1 and (rest >= 0 and listed.count(-1) == 1 if -1 in listed else rest == 0)
        enforce(fits, f"sections {listed} do not add up to axis {axis} of {x}")
        sizes = [rest if each == -1 else each for each in listed]
    return [MetaTensor(replaced(x.shape, axis, each), x.dtype) for each in sizes]


def unbind(x: MetaTensor, axis: int) -> list[MetaTensor] | None:
    if x.shape is None:
        return None
    axis = enforce_axis("axis", axis, len(x.shape))
    count = x.shape[axis]
    enforce_ge(1 << 20, count, f"axis {axis} of {x} is too long to take apart")
    return [MetaTensor(replaced(x.shape, axis), x.dtype)] * count if isinstance(count, int) else None


def expand(x: MetaTensor, shape: Ints) -> MetaTensor:
    """-1 or -2 keeps the input's dimension."""
    if shape is None:
        return MetaTensor(None, x.dtype)
    enforce_ge(len(shape), x.rank, f"{x} cannot expand to the lower rank of {shape}")
    old = _padded(x.shape, len(shape)) if x.shape is not None else (None,) * len(shape)
    dims: list[Dim] = []
    for have, wanted in zip(old, shape, strict=True):
        fixed = isinstance(have, int) and have != 1
        if wanted is not None and (wanted < -2 or (fixed and wanted not in (-1, -2, have))):
            raise InvalidArgument(f"{x} cannot expand to the shape {shape}")
        dims.append(have if wanted in (-1, -2) or fixed else wanted)
    return MetaTensor(dims, x.dtype)


def tile(x: MetaTensor, repeat_times: Ints) -> MetaTensor:
    if x.shape is None or repeat_times is None:
        return MetaTensor(None, x.dtype)
    for times in repeat_times:
        enforce_ge(times, 0, f"a tensor cannot be repeated {times} times")
    rank = max(len(x.shape), len(repeat_times))
    pairs = zip(_padded(x.shape, rank), _padded(tuple(repeat_times), rank), strict=True)
    return MetaTensor([product(pair) for pair in pairs], x.dtype)


def expand_v1(x: MetaTensor, expand_times: Ints) -> MetaTensor:
    return tile(x, expand_times)


def repeat_interleave(x: MetaTensor, repeats_tensor: MetaTensor | None, Repeats: int, dim: int) -> MetaTensor:
    if x.shape is None:
        return x
    axis = enforce_axis("dim", dim, len(x.shape))
    enforce(repeats_tensor or Repeats >= 0, f"Repeats must not be negative, but is {Repeats}")
    size = None if repeats_tensor else product([x.shape[axis], Repeats])
    return MetaTensor(replaced(x.shape, axis, size), x.dtype)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def pad(x: MetaTensor, paddings: Ints) -> MetaTensor:
    if paddings is None:
        return MetaTensor(unknown(x.rank), x.dtype)
    enforce(len(paddings) % 2 == 0, f"paddings must have two entries for each axis, but is {paddings}")
    dims = ranked(x, len(paddings) // 2, f"for the paddings {paddings}, X")
    return MetaTensor(
        [total(each) for each in zip(dims, paddings[::2], paddings[1::2], strict=True)], x.dtype
    )


def pad3d_pairs(paddings: Sequence[int | None], data_format: str) -> list[int | None]:
    """From (left, right, top, bottom, front, back) to a pair for each of the five axes."""
    enforce_eq(len(paddings), 6, f"paddings must have 6 entries, but is {paddings}")
    spatial = [*paddings[4:], *paddings[2:4], *paddings[:2]]
    return [0, 0, *spatial, 0, 0] if channels_last(data_format) else [0, 0, 0, 0, *spatial]


def pad3d(x: MetaTensor, paddings: Ints, mode: str, data_format: str) -> MetaTensor:
    enforce_one_of("mode", mode, ("constant", "reflect", "replicate", "circular"))
    return pad(x, pad3d_pairs([None] * 6 if paddings is None else paddings, data_format))
