"""Convolution, pooling and interpolation: from Paddle's attributes to the array kernels' bounds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.dims import channels_last
from opdef.infermeta.enforce import enforce, enforce_one_of
from opdef.infermeta.windows import geometry, scales_in_use
from opdef.kernels import convolution, interpolation, pooling, windows
from opdef.kernels.arrays import namespace
from opdef.kernels.randomness import draw_u
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.creation import dims
from opdef.runtime.paddle.ops.indexing import put_along_axis


def _spatial(shape: tuple[int, ...], last: bool) -> tuple[int, ...]:
    return shape[1:-1] if last else shape[2:]


def _register_convolution(ops: str, function: Callable[..., Array], **only: Any) -> None:
    @built_in(ops, **only)
    def convolve(
        x: Array,
        filter: Array,
        strides: list[int],
        paddings: list[int],
        padding_algorithm: str,
        dilations: list[int],
        groups: int,
        data_format: str,
        out: MetaTensor,
    ) -> Any:
        xp, last = namespace(x), channels_last(data_format)
        axes = geometry(
            _spatial(x.shape, last), filter.shape[2:], strides, paddings, padding_algorithm, dilations
        )
        result = function(
            xp.moveaxis(x, -1, 1) if last else x,
            filter,
            outputs=_spatial(dims(out), last),
            strides=strides,
            before=[axis.before for axis in axes if axis],
            dilations=[axis.dilation for axis in axes if axis],
            groups=groups,
        )
        return xp.moveaxis(result, 1, -1) if last else result


_register_convolution("conv2d conv3d depthwise_conv2d", convolution.conv)
_register_convolution(
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", convolution.conv_transpose, Bias=None
)


@built_in("unfold")
def unfold(
    x: Array,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    out: MetaTensor,
) -> Any:
    xp = namespace(x)
    padded = xp.pad(x, [(0, 0), (0, 0), paddings[::2], paddings[1::2]])
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_sizes, dilations, strict=True)]
    patches = xp.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    picked = patches[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    return picked.transpose(0, 1, 4, 5, 2, 3).reshape(dims(out))


def _pool_windows(
    sizes: tuple[int, ...],
    counts: tuple[int, ...],
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    algorithm: str,
    whole: bool,
) -> list[windows.Windows]:
    if whole:
        return [windows.adaptive(size, count) for size, count in zip(sizes, counts, strict=True)]
    axes = geometry(sizes, ksize, strides, paddings, algorithm)
    # Paddle counts the padding behind an axis as if it were as long as that in front.
    return [
        windows.sliding(axis.size, count, axis.kernel, axis.stride, (axis.before, axis.before))
        for axis, count in zip(axes, counts, strict=True)
        if axis
    ]


@built_in("pool2d pool3d")
def pool(
    x: Array,
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    out: MetaTensor,
) -> Any:
    last = channels_last(data_format)
    sizes, counts = _spatial(x.shape, last), _spatial(dims(out), last)
    whole = global_pooling or adaptive
    if adaptive and pooling_type == "max":
        # Paddle's CPU kernel takes the number of outputs from ksize, but slides windows of that size too.
        whole, ksize, padding_algorithm = False, list(counts), "VALID"
    if whole and max(counts) == 1 and x.size:
        flat = x.reshape(len(x), -1, x.shape[-1]) if last else x.reshape(*x.shape[:2], -1)
        return (flat.max if pooling_type == "max" else flat.mean)(1 if last else 2).reshape(dims(out))
    bounds = _pool_windows(sizes, counts, ksize, strides, paddings, padding_algorithm, whole)
    if pooling_type == "max":
        return pooling.max_pool(x, bounds, channels_last=last)
    means = pooling.avg_pool(x, bounds, channels_last=last, count_padding=not exclusive)
    # ceil_mode can add a window that starts beyond the end. Paddle gives it a negative size, so a mean of 0.
    axes = [] if whole else geometry(sizes, ksize, strides, paddings, padding_algorithm)
    for index, axis in enumerate(axes):
        if axis and (counts[index] - 1) * axis.stride > axis.size + axis.before * (1 if exclusive else 2):
            means.swapaxes(0, index + (1 if last else 2))[-1] = 0
    return means


@built_in("lp_pool2d", ignores="pooling_type exclusive", global_pooling=False, adaptive=False)
def lp_pool(
    x: Array,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    data_format: str,
    padding_algorithm: str,
    norm_type: float,
    out: MetaTensor,
) -> Any:
    enforce(norm_type and math.isfinite(norm_type), f"norm_type must be finite and not 0, but is {norm_type}")
    last = channels_last(data_format)
    sizes, counts = _spatial(x.shape, last), _spatial(dims(out), last)
    bounds = _pool_windows(sizes, counts, kernel_size, strides, paddings, padding_algorithm, False)
    areas = namespace(x).asarray(np.outer(*(along.lengths for along in bounds)), x.dtype)
    means = pooling.avg_pool(x**norm_type, bounds, channels_last=last)
    areas = areas[..., None] if last else areas
    return namespace(x).where(areas > 0, means * areas, 0) ** (1 / norm_type)


@built_in("unpool", ignores="ksize strides paddings", unpooling_type="max", data_format="NCHW")
def unpool(x: Array, indices: Array, out: MetaTensor) -> Array:
    batch, channels, height, width = dims(out)
    rows = (batch * channels, math.prod(x.shape[2:]))
    zeros = namespace(x).zeros((batch * channels, height * width), x.dtype)
    return put_along_axis(zeros, indices.reshape(rows), x.reshape(rows), 1, "assign").reshape(dims(out))


@built_in("max_pool2d_with_index max_pool3d_with_index")
def pool_with_index(
    x: Array,
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool,
    out: MetaTensor,
) -> tuple[Array, Array]:
    bounds = _pool_windows(
        x.shape[2:], dims(out)[2:], ksize, strides, paddings, "EXPLICIT", global_pooling or adaptive
    )
    return pooling.max_pool_with_mask(x, bounds)


@built_in("fractional_max_pool2d fractional_max_pool3d", ignores="return_mask")
def fractional_max_pool(
    x: Array, output_size: list[int], kernel_size: list[int], random_u: float
) -> tuple[Array, Array]:
    u, kernel = random_u or draw_u(), kernel_size or [0] * len(output_size)
    axes = zip(x.shape[2:], output_size, kernel, strict=True)
    return pooling.max_pool_with_mask(x, [windows.paddle_fractional(*axis, u) for axis in axes])


_RANKS = {"nearest": (4, 5), "linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,)}


@built_in(
    "bicubic_interp_v2 bilinear_interp bilinear_interp_v2 linear_interp_v2 nearest_interp nearest_interp_v2 "
    "trilinear_interp_v2",
    ignores="OutSize",
)
def interpolate(
    x: Array,
    size_tensor: list[int],
    scale_tensor: list[float],
    data_layout: str,
    scale: list[float] | float,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    out: MetaTensor,
) -> Array:
    enforce_one_of("interp_method", interp_method, _RANKS)
    enforce(
        x.ndim in _RANKS[interp_method], f"interp_method {interp_method!r} does not take a {x.ndim}-D input"
    )
    if x.shape == out.shape:
        return x
    single, first = np.float32, 1 if channels_last(data_layout) else 2
    factors = scales_in_use(x.ndim - 2, size_tensor, scale_tensor, scale) or [None] * (x.ndim - 2)
    # Innermost first, so that the later steps copy whole rows.
    for axis, factor in reversed(list(enumerate(factors, first))):
        size, count = x.shape[axis], dims(out)[axis]
        index = np.arange(count, dtype=single)
        if align_corners or (count == 1 and interp_method in ("bilinear", "bicubic")):
            ratio = single(size - 1) / single(count - 1) if count > 1 else single(0)
        else:
            ratio = single(1 / single(factor)) if factor else single(size) / single(count)
        if interp_method == "nearest":
            x = interpolation.nearest(x, axis, index * ratio + 0.5 * align_corners)
        elif interp_method == "bicubic":
            x = interpolation.cubic(x, axis, index * ratio if align_corners else (index + 0.5) * ratio - 0.5)
        else:
            centred = align_mode == 0 and not align_corners
            x = interpolation.linear(
                x, axis, np.maximum((index + 0.5) * ratio - 0.5, 0) if centred else index * ratio
            )
    return x
