"""InferMeta functions of ops that work over spatial axes: convolution, pooling and interpolation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opdef.graph.meta import Dim, MetaTensor, Shape
from opdef.infermeta.dims import Ints, channels_last, common_dtype, product, ranked, same
from opdef.infermeta.enforce import InvalidArgument, enforce, enforce_eq, enforce_ge, enforce_one_of
from opdef.infermeta.fractional import fractional_max_pool
from opdef.infermeta.nullary import Numbers


class Axis(NamedTuple):
    """How a window moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    before: int
    after: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def geometry(
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: list[int],
    paddings: list[int],
    algorithm: str,
    dilations: list[int] | None = None,
) -> list[Axis | None]:
    """None for an axis whose size or kernel is unknown. As in Paddle, "SAME" also turns dilation off."""
    count = len(sizes)
    dilations = [1] * count if dilations is None else dilations
    enforce_one_of("padding_algorithm", algorithm, ("EXPLICIT", "SAME", "VALID"))
    for name, numbers in ("strides", strides), ("dilations", dilations):
        enforce(
            len(numbers) == count and min(numbers) > 0,
            f"{name} must be {count} positive numbers, but is {numbers}",
        )
    enforce(
        len(paddings) in (count, 2 * count),
        f"paddings must be {count} or {2 * count} numbers, but is {paddings}",
    )
    enforce(
        algorithm != "EXPLICIT" or min(paddings) >= 0, f"paddings must not be negative, but is {paddings}"
    )
    enforce_eq(len(kernel), count, f"the window must have {count} sizes, but is {list(kernel)}")
    pairs = (paddings, paddings) if len(paddings) == count else (paddings[::2], paddings[1::2])
    axes: list[Axis | None] = []
    for size, taps, stride, before, after, dilation in zip(
        sizes, kernel, strides, *pairs, dilations, strict=True
    ):
        enforce_ge(taps, 1, f"the window's sizes must be positive, but are {list(kernel)}")
        if not isinstance(size, int) or not isinstance(taps, int):
            axes.append(None)
            continue
        if algorithm == "SAME":
            needed = max((-(-size // stride) - 1) * stride + taps - size, 0)
            before, after, dilation = needed // 2, needed - needed // 2, 1
        elif algorithm == "VALID":
            before = after = 0
        axes.append(Axis(size, taps, stride, before, after, dilation))
    return axes


def _steps(axis: Axis | None, ceil_mode: bool = False) -> Dim:
    if axis is None:
        return None
    room = axis.size + axis.before + axis.after - axis.span + (axis.stride - 1) * ceil_mode
    # C's division rounds towards zero, so Paddle gives one window that overhangs by less than a stride.
    enforce(
        room > -axis.stride,
        f"a window of {axis.span} does not fit in a padded size of {axis.size + axis.before + axis.after}",
    )
    return max(room, 0) // axis.stride + 1


def _parts(x: MetaTensor, count: int, last: bool) -> tuple[Dim, Dim, Shape]:
    dims = ranked(x, count + 2, "the input")
    return (dims[0], dims[-1], dims[1:-1]) if last else (dims[0], dims[1], dims[2:])


def _joined(batch: Dim, channels: Dim, sizes: Sequence[Dim], last: bool) -> Shape:
    return (batch, *sizes, channels) if last else (batch, channels, *sizes)


def conv(
    x: MetaTensor,
    filter: MetaTensor,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> MetaTensor:
    last = channels_last(data_format)
    batch, channels, sizes = _parts(x, len(strides), last)
    outputs, per_group, *kernel = ranked(filter, len(strides) + 2, "Filter")
    enforce_ge(groups, 1, f"groups must be positive, but is {groups}")
    fits = not isinstance(outputs, int) or outputs % groups == 0
    fits &= not isinstance(per_group, int) or not isinstance(channels, int) or channels == per_group * groups
    if not fits:
        raise InvalidArgument(f"Filter {filter} in {groups} groups does not fit the {data_format} input {x}")
    axes = geometry(sizes, kernel, strides, paddings, padding_algorithm, dilations)
    return MetaTensor(_joined(batch, outputs, [*map(_steps, axes)], last), common_dtype(x, filter))


def conv_transpose(
    x: MetaTensor,
    filter: MetaTensor,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    output_size: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: list[int],
    data_format: str,
) -> MetaTensor:
    last, count = channels_last(data_format), len(strides)
    batch, channels, sizes = _parts(x, count, last)
    inputs, per_group, *kernel = ranked(filter, count + 2, "Filter")
    enforce_ge(groups, 1, f"groups must be positive, but is {groups}")
    enforce_eq(inputs, channels, f"Filter {filter} does not fit the {data_format} input {x}")
    enforce(
        not isinstance(inputs, int) or inputs % groups == 0, f"{groups} groups do not divide Filter {filter}"
    )
    for name, numbers in ("output_padding", output_padding), ("output_size", output_size):
        enforce(not numbers or len(numbers) == count, f"{name} must be {count} numbers, but is {numbers}")
    out: list[Dim] = []
    for index, axis in enumerate(geometry(sizes, kernel, strides, paddings, padding_algorithm, dilations)):
        wanted = output_size[index] if output_size else None
        if axis is None or output_size is None or (output_size and wanted is None):
            out.append(wanted)
            continue
        least = (axis.size - 1) * axis.stride + axis.span - axis.before - axis.after
        size = wanted if wanted is not None else least + (output_padding[index] if output_padding else 0)
        name = "output_size" if output_size else "output_padding"
        enforce(size > 0, f"paddings {paddings} leave no output")
        enforce(
            least <= size < least + axis.stride,
            f"{name} must give a size in [{least}, {least + axis.stride}), but gives {size}",
        )
        out.append(size)
    return MetaTensor(_joined(batch, product([per_group, groups]), out, last), common_dtype(x, filter))


def unfold(
    x: MetaTensor, kernel_sizes: list[int], strides: list[int], paddings: list[int], dilations: list[int]
) -> MetaTensor:
    """`paddings` is (top, left, bottom, right)."""
    batch, channels, sizes = _parts(x, 2, False)
    axes = geometry(sizes, kernel_sizes, strides, paddings[::2] + paddings[1::2], "EXPLICIT", dilations)
    return MetaTensor((batch, product([channels, *kernel_sizes]), product(map(_steps, axes))), x.dtype)


def pool(
    x: MetaTensor,
    ksize: Ints,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    padding_algorithm: str = "EXPLICIT",
) -> MetaTensor:
    enforce_one_of("pooling_type", pooling_type, ("max", "avg"))
    last, count = channels_last(data_format), len(strides)
    batch, channels, sizes = _parts(x, count, last)
    kernel: Sequence[Dim] = [None] * count if ksize is None else ksize
    out: Sequence[Dim]
    if adaptive:
        out = sizes if global_pooling else kernel
        enforce(
            len(out) == count and all(size != 0 for size in out),
            f"ksize must be {count} positive numbers, but is {ksize}",
        )
    elif global_pooling:
        out = [1] * count
    else:
        out = [
            _steps(axis, ceil_mode) for axis in geometry(sizes, kernel, strides, paddings, padding_algorithm)
        ]
    return MetaTensor(_joined(batch, channels, out, last), x.dtype)


def pool_with_index(
    x: MetaTensor,
    ksize: Ints,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
) -> tuple[MetaTensor, MetaTensor]:
    out = pool(x, ksize, strides, paddings, ceil_mode, global_pooling, adaptive)
    return out, MetaTensor(out.shape, "int32")


def lp_pool(
    x: MetaTensor,
    kernel_size: Ints,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    data_format: str,
    padding_algorithm: str,
) -> MetaTensor:
    window = kernel_size, strides, paddings, ceil_mode, global_pooling, adaptive
    return pool(x, *window, data_format, "avg", padding_algorithm)


def unpool(x: MetaTensor, output_size: Ints) -> MetaTensor:
    batch, channels, _ = _parts(x, 2, False)
    sizes = [None, None] if output_size is None else output_size
    enforce_eq(len(sizes), 2, f"output_size must be 2 numbers, but is {output_size}")
    return MetaTensor((batch, channels, *sizes), x.dtype)


def affine_grid(theta: MetaTensor, output_shape: Ints) -> MetaTensor:
    enforce(not theta.conflicts(MetaTensor((None, 2, 3))), f"Theta must be [N, 2, 3], but is {theta}")
    sizes = [None] * 4 if output_shape is None else output_shape
    enforce_eq(len(sizes), 4, f"output_shape must be 4 numbers, but is {output_shape}")
    return MetaTensor((ranked(theta, 3, "Theta")[0], *sizes[2:], 2), theta.dtype)


def grid_sample(x: MetaTensor, grid: MetaTensor) -> MetaTensor:
    (batch, channels, _), (count, *sizes, coordinates) = _parts(x, 2, False), ranked(grid, 4, "Grid")
    enforce_eq(coordinates, 2, f"Grid must end in an axis of 2, but is {grid}")
    return MetaTensor((same(batch, count, "the batch sizes"), channels, *sizes), common_dtype(x, grid))


def fractional_pool(
    x: MetaTensor, output_size: list[int], kernel_size: list[int], random_u: float
) -> tuple[MetaTensor, MetaTensor]:
    kernel = kernel_size if any(kernel_size) else None
    return fractional_max_pool(x, len(output_size), output_size, kernel, random_u or None)


def scales_in_use(
    count: int, size_tensor: Numbers, scale_tensor: Numbers, scale: list[float] | float
) -> Numbers:
    """The factor for each spatial axis; none if the sizes are given instead."""
    if size_tensor != []:
        return []
    if scale_tensor is None:
        return None
    factors = list(scale_tensor) or (scale if isinstance(scale, list) else [scale] * count * (scale > 0))
    if len(factors) == 1 and scale_tensor:
        factors *= count
    for factor in factors:
        enforce(factor is None or factor > 0, f"scale must be positive, but is {factors}")
    return factors[:count] if len(factors) >= count else []


def interpolate(
    x: MetaTensor,
    out_size: Numbers,
    size_tensor: Numbers,
    scale_tensor: Numbers,
    data_layout: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float] | float,
) -> MetaTensor:
    """The size comes from the first given of SizeTensor, OutSize, Scale, scale, and out_d, out_h, out_w."""
    if x.shape is None:
        return x
    last, count = channels_last(data_layout, "data_layout"), len(x.shape) - 2
    enforce(1 <= count <= 3, f"X must have rank 3, 4 or 5, but is {x}")
    batch, channels, sizes = _parts(x, count, last)
    given = size_tensor if size_tensor != [] else out_size
    factors = scales_in_use(count, size_tensor, scale_tensor, scale)
    out: list[Dim]
    if given:
        enforce_eq(len(given), count, f"the output size must be {count} numbers, but is {given}")
        out = [None if size is None else int(size) for size in given]
    elif given is None or factors is None:
        out = [None] * count
    elif factors:
        out = [
            int(np.float32(size) * np.float32(factor))
            if isinstance(size, int) and factor is not None
            else None
            for size, factor in zip(sizes, factors, strict=True)
        ]
    else:
        out = [*(out_d, out_h, out_w)[-count:]]
    for size in out:
        enforce_ge(size, 1, f"the output size must be positive, but is {out}")
    return MetaTensor(_joined(batch, channels, out, last), x.dtype)
