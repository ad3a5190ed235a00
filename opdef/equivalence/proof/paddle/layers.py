"""Paddle's products, convolutions, reductions and normalisations."""

import math
from collections.abc import Hashable

import numpy as np

from opdef.equivalence.proof import elementwise, layers, layout
from opdef.equivalence.proof.builder import Builder, axis_in, check, dims, fixed, same_dtype
from opdef.equivalence.proof.layers import Window
from opdef.equivalence.proof.paddle.table import FLOATS, Setting, integers, rule
from opdef.equivalence.proof.terms import Tensor, count, is_float


@rule("matmul_v2", dtypes=FLOATS)
def matmul_v2(b: Builder, x: Tensor, y: Tensor, trans_x: bool, trans_y: bool) -> Tensor:
    left, right = (layout.swap_last(b, one) if swap else one for one, swap in ((x, trans_x), (y, trans_y)))
    return layers.matmul(b, left, right)


@rule("matmul", head_number=1, dtypes=FLOATS)
def matmul(b: Builder, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool, alpha: float) -> Tensor:
    check(len(dims(x)) > 1 and len(dims(y)) > 1 and alpha and math.isfinite(alpha))
    product = matmul_v2(b, x, y, transpose_x, transpose_y)
    return product if alpha == 1 else b.fused("gemm", layers.scaled(b, product, alpha))


@rule("mul", dtypes=FLOATS)
def mul(b: Builder, x: Tensor, y: Tensor, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    check(x_num_col_dims < len(dims(x)) and y_num_col_dims < len(dims(y)))
    left, right = (
        layout.reshaped(one, (count(dims(one)[:rows]), count(dims(one)[rows:])))
        for one, rows in ((x, x_num_col_dims), (y, y_num_col_dims))
    )
    return layout.reshaped(layers.matmul(b, left, right), dims(x)[:x_num_col_dims] + dims(y)[y_num_col_dims:])


@rule("fc", padding_weights=False, dtypes=FLOATS)
def fc(
    b: Builder, input: Tensor, w: Tensor, bias: Tensor | None, in_num_col_dims: int, activation_type: str
) -> Tensor:
    check(len(dims(w)) == 2)
    y = mul(b, input, w, in_num_col_dims, 1)
    if bias is not None:
        check(dims(bias) in (dims(y)[-1:], (1, dims(y)[-1])))
        y = elementwise.add(b, y, layout.reshaped(bias, dims(y)[-1:]))
    return b.fused(
        "fc", elementwise.pointwise(b, "clamp", y, params=(0.0, math.inf)) if activation_type else y
    )


def _window(
    filter: Tensor,
    strides: list[int],
    paddings: list[int],
    algorithm: str,
    dilations: list[int],
    data_format: str,
    *placement: Hashable,
) -> Window:
    kernel = tuple(fixed(dims(filter)[2:]))
    check(len(paddings) in (len(kernel), 2 * len(kernel)))
    check(len(data_format) == len(kernel) + 2 or not data_format.endswith("C"))
    ends = (paddings, paddings) if len(paddings) == len(kernel) else (paddings[::2], paddings[1::2])
    pads = tuple(zip(*ends, strict=True)) if algorithm == "EXPLICIT" else ((0, 0),) * len(kernel)
    special = (algorithm, *placement) if algorithm == "SAME" or any(placement) else None
    return Window(kernel, tuple(strides), tuple(dilations), pads, data_format.endswith("C"), special)


@rule("conv2d depthwise_conv2d conv3d", dtypes=FLOATS)
def conv(
    b: Builder,
    input: Tensor,
    filter: Tensor,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Tensor:
    check(len(strides) == (3 if b.node.type == "conv3d" else 2))
    check(b.node.type != "depthwise_conv2d" or dims(filter)[1:2] == (1,))
    window = _window(filter, strides, paddings, padding_algorithm, dilations, data_format)
    return layers.conv(b, input, filter, window, groups, transposed=False)


@rule("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", bias=None, dtypes=FLOATS)
def conv_transpose(
    b: Builder,
    input: Tensor,
    filter: Tensor,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
    output_padding: list[int],
    output_size: Setting,
) -> Tensor:
    placement = (
        tuple(output_padding),
        tuple(integers(output_size)),
        b.node.type != "conv2d_transpose" and b.node.type,
    )
    window = _window(filter, strides, paddings, padding_algorithm, dilations, data_format, *placement)
    return layers.conv(b, input, filter, window, groups, transposed=True)


@rule("batch_norm", ignores="momentum momentum_tensor", dtypes=FLOATS)  # those are for training
def batch_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    is_test: bool,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> list[Tensor]:
    check(use_global_stats or (is_test and not trainable_statistics))
    check(data_layout in ("NCHW", "NHWC"))
    check(len(dims(x)) <= 5 and 0 <= epsilon <= np.float32(0.001))
    ones, zeros = (layout.broadcast_to(b, b.number(number, mean), dims(mean)) for number in (1, 0))
    statistics = [scale or ones, bias or zeros, mean, variance]
    same_dtype(x, *statistics)
    return [layers.batch_norm(b, x, -1 if data_layout == "NHWC" else 1, statistics, epsilon), mean, variance]


@rule("affine_channel", dtypes=FLOATS)
def affine_channel(b: Builder, x: Tensor, scale: Tensor, bias: Tensor, data_layout: str) -> Tensor:
    check(len(dims(x)) >= 2 and is_float(x.dtype))
    axis = 1 if data_layout == "NCHW" else -1
    scaled = elementwise.mul(b, x, layers.along(x, scale, axis))
    return b.fused("affine", elementwise.add(b, scaled, layers.along(x, bias, axis)))


@rule("layer_norm", dtypes=FLOATS)
def layer_norm(
    b: Builder, x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Tensor:
    check(0 < begin_norm_axis < len(dims(x)) and not x.is_const and 0 <= epsilon <= np.float32(0.001))
    y, tail = layers.standardize(b, x, begin_norm_axis, epsilon), dims(x)[begin_norm_axis:]
    for op, vector in (("mul", scale), ("add", bias)):
        if vector is not None:
            check(vector.shape == (count(tail),))
            y = elementwise.binary(b, op, y, layout.reshaped(vector, tail))
    return b.fused("layer_norm", y)


@rule("reduce_mean reduce_sum", in_dtype=-1, out_dtype=-1, dtypes=FLOATS)
def reduce(b: Builder, x: Tensor, dim: Setting, keep_dim: bool, reduce_all: bool) -> Tensor:
    listed, rank = integers(dim), len(dims(x))
    check(is_float(x.dtype) and rank)
    axes = [axis_in(axis, rank) for axis in listed]
    return layers.reduce(
        b, b.node.type.removeprefix("reduce_"), x, range(rank) if reduce_all or not axes else axes, keep_dim
    )


@rule("softmax", dtypes=FLOATS)
def softmax(b: Builder, x: Tensor, axis: int) -> Tensor:
    at = axis_in(axis, len(dims(x)))
    return layers.softmax(b, x, at, at)
