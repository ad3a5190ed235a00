"""Products, normalisations, windows and detection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import ceil_div, maximum, trunc_div
from opdef.infermeta.dims import channels_last
from opdef.infermeta.paddle_sizes.table import rule
from opdef.infermeta.polynomial import Size, product
from opdef.infermeta.symbolic import Call, Dims, Symbolic, Unknown
from opdef.infermeta.windows import scales_in_use


@rule("matmul_v2 bmm")
def matmul(call: Call, x: Symbolic, y: Symbolic, trans_x: bool = False, trans_y: bool = False) -> Symbolic:
    return Symbolic(shared.matmul(call, x.dims, y.dims, trans_x, trans_y))


@rule("matmul")
def matmul_v1(call: Call, x: Symbolic, y: Symbolic, transpose_x: bool, transpose_y: bool) -> Symbolic:
    return matmul(call, x, y, transpose_x, transpose_y)


@rule("linear_v2")
def linear(call: Call, x: Symbolic, weight: Symbolic, transpose_weight: bool) -> Symbolic:
    return matmul(call, x, weight, False, transpose_weight)


@rule("mul")
def mul(call: Call, x: Symbolic, y: Symbolic, x_num_col_dims: int, y_num_col_dims: int) -> Symbolic:
    call.same(product(x.dims[x_num_col_dims:]), product(y.dims[:y_num_col_dims]))
    return Symbolic((*x.dims[:x_num_col_dims], *y.dims[y_num_col_dims:]))


@rule("fc")
def fc(call: Call, x: Symbolic, w: Symbolic, in_num_col_dims: int) -> Symbolic:
    return mul(call, x, w, in_num_col_dims, 1)


@rule("einsum")
def einsum(call: Call, operands: list[Symbolic], equation: str) -> Symbolic:
    return shared.einsum(call, equation, operands)


@rule("batch_norm group_norm instance_norm affine_channel")
def channel_norm(call: Call, x: Symbolic, scale: Symbolic | None, data_layout: str = "NCHW") -> Symbolic:
    if scale is not None and len(x.dims) > 1 and data_layout != "AnyLayout":
        call.same(x.dims[-1 if channels_last(data_layout) else 1], scale.size)
    return Symbolic(x.shape)


@rule("layer_norm")
def layer_norm(call: Call, x: Symbolic, scale: Symbolic | None, begin_norm_axis: int) -> Symbolic:
    if scale is not None:
        call.same(product(x.dims[begin_norm_axis:]), scale.size)
    return Symbolic(x.shape)


@rule("rnn pir::rnn")
def rnn(
    call: Call, x: Symbolic, pre_state: list[Symbolic], weight_list: list[Symbolic], is_bidirec: bool,
    hidden_size: int,
) -> Symbolic:  # fmt: skip
    steps, batch, features = shared.ranked(call, x, 3)
    call.same(features, weight_list[0].dims[-1])
    call.same(batch, *(state.shape[1] for state in pre_state if state.shape))
    call.demand("at most", 1, steps * batch)
    return Symbolic((steps, batch, hidden_size * (1 + is_bidirec)))


def _parts(call: Call, x: Symbolic, count: int, layout: str) -> tuple[Size, Size, Dims]:
    dims = shared.ranked(call, x, count + 2)
    return (dims[0], dims[-1], dims[1:-1]) if channels_last(layout) else (dims[0], dims[1], dims[2:])


def _joined(batch: Size, channels: Size, sizes: Sequence[Size], layout: str) -> Symbolic:
    return Symbolic((batch, *sizes, channels) if channels_last(layout) else (batch, channels, *sizes))


def _padding(paddings: list[int], count: int, algorithm: str) -> list[int]:
    """The padding of each axis, both sides together."""
    if algorithm == "VALID":
        return [0] * count
    pairs = (paddings, paddings) if len(paddings) == count else (paddings[::2], paddings[1::2])
    return [before + after for before, after in zip(*pairs, strict=True)]


def _windows(
    call: Call, sizes: Dims, spans: Sequence[Size], strides: list[int], paddings: list[int], algorithm: str,
    ceil_mode: bool = False,
) -> list[Size]:  # fmt: skip
    out = []
    for size, span, stride, pad in zip(
        sizes, spans, strides, _padding(paddings, len(sizes), algorithm), strict=True
    ):
        call.demand("at most", 1, size)
        if algorithm == "SAME":
            count = ceil_div(size, stride)
            # Where the windows end short of the input, rounding up adds one more.
            short = maximum(size - span - (count - 1) * stride, 0) * ceil_mode
            out.append(count + ceil_div(short, stride))
        else:
            call.demand("at most", span, size + pad + (stride - 1) * ceil_mode)
            out.append(call.length(trunc_div(size + pad - span + (stride - 1) * ceil_mode, stride) + 1))
    return out


@rule("conv2d conv3d depthwise_conv2d fused_conv2d fused_conv3d deformable_conv deformable_conv_v1")
def conv(
    call: Call, x: Symbolic, filter: Symbolic, strides: list[int], paddings: list[int], dilations: list[int],
    groups: int, padding_algorithm: str = "EXPLICIT", data_format: str = "NCHW",
) -> Symbolic:  # fmt: skip
    batch, channels, sizes = _parts(call, x, len(strides), data_format)
    outputs, per_group, *kernel = filter.dims
    call.same(channels, per_group * groups)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return _joined(
        batch, outputs, _windows(call, sizes, spans, strides, paddings, padding_algorithm), data_format
    )


@rule("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def conv_transpose(
    call: Call, x: Symbolic, filter: Symbolic, strides: list[int], paddings: list[int], dilations: list[int],
    output_padding: list[int], output_size: list[Size], groups: int, padding_algorithm: str, data_format: str,
) -> Symbolic:  # fmt: skip
    batch, channels, sizes = _parts(call, x, len(strides), data_format)
    inputs, per_group, *kernel = filter.dims
    call.same(channels, inputs)
    if padding_algorithm == "SAME":
        raise Unknown
    pads, out = _padding(paddings, len(sizes), padding_algorithm), []
    for at, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        least = (size - 1) * stride + (taps - 1) * dilations[at] + 1 - pads[at]
        wanted = output_size[at] if output_size else least + (output_padding[at] if output_padding else 0)
        call.demand("at most", least, wanted)
        call.demand("at most", wanted, least + stride - 1)
        out.append(call.length(wanted, 1))
    return _joined(batch, per_group * groups, out, data_format)


@rule("unfold")
def unfold(
    call: Call,
    x: Symbolic,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Symbolic:
    batch, channels, sizes = _parts(call, x, 2, "NCHW")
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel_sizes, dilations, strict=True)]
    out = _windows(call, sizes, spans, strides, paddings[::2] + paddings[1::2], "EXPLICIT")
    return Symbolic((batch, channels * product(kernel_sizes), product(out)))


@rule("pool2d pool3d")
def pool(
    call: Call, x: Symbolic, ksize: list[Size], strides: list[int], paddings: list[int], ceil_mode: bool,
    global_pooling: bool, adaptive: bool, data_format: str = "NCHW", padding_algorithm: str = "EXPLICIT",
) -> Symbolic:  # fmt: skip
    batch, channels, sizes = _parts(call, x, len(strides), data_format)
    for size in sizes:
        call.demand("at most", 1, size)
    if adaptive:
        out = list(sizes if global_pooling else map(call.length, ksize))
    elif global_pooling:
        out = [1] * len(sizes)
    else:
        out = _windows(call, sizes, ksize, strides, paddings, padding_algorithm, ceil_mode)
    return _joined(batch, channels, out, data_format)


@rule("max_pool2d_with_index max_pool3d_with_index")
def pool_with_index(
    call: Call, x: Symbolic, ksize: list[Size], strides: list[int], paddings: list[int], ceil_mode: bool,
    global_pooling: bool, adaptive: bool,
) -> tuple[Symbolic, Symbolic]:  # fmt: skip
    out = pool(call, x, ksize, strides, paddings, ceil_mode, global_pooling, adaptive)
    return out, out


@rule("bicubic_interp_v2 bilinear_interp bilinear_interp_v2 linear_interp_v2")
@rule("nearest_interp nearest_interp_v2 trilinear_interp_v2")
def interpolate(
    call: Call, x: Symbolic, out_size: list[Any], size_tensor: list[Any], scale_tensor: list[Any],
    data_layout: str, out_d: int, out_h: int, out_w: int, scale: list[float] | float,
) -> Symbolic:  # fmt: skip
    batch, channels, sizes = _parts(call, x, len(x.dims) - 2, data_layout)
    out: list[Size] = size_tensor or out_size
    if not out and (factors := scales_in_use(len(sizes), size_tensor, scale_tensor, scale)):
        out = [
            call.scale(size, float(np.float32(factor))) for size, factor in zip(sizes, factors, strict=True)
        ]
    out = out or [*(out_d, out_h, out_w)[-len(sizes) :]]
    if len(out) != len(sizes) or any(isinstance(size, float) for size in out):
        raise Unknown
    return _joined(batch, channels, [call.length(size, 1) for size in out], data_layout)


@rule("roi_align roi_pool")
def roi_pool(call: Call, x: Symbolic, ROIs: Symbolic, pooled_height: int, pooled_width: int) -> Symbolic:
    call.same(ROIs.dims[1], 4)
    return Symbolic((ROIs.dims[0], shared.ranked(call, x, 4)[1], pooled_height, pooled_width))


@rule("yolo_box")
def yolo_box(
    call: Call, x: Symbolic, img_size: Symbolic, anchors: list[int], class_num: int
) -> tuple[Symbolic, Symbolic]:
    batch, _, height, width = shared.ranked(call, x, 4)
    call.same(batch, shared.ranked(call, img_size, 2)[0])
    boxes = len(anchors) // 2 * height * width
    return x.resized((batch, boxes, 4)), x.resized((batch, boxes, class_num))


@rule("multiclass_nms multiclass_nms2 multiclass_nms3 matrix_nms")
def multiclass_nms(call: Call, BBoxes: Symbolic, scores: Symbolic) -> None:
    if scores.rank == BBoxes.rank == 3:
        call.same(BBoxes.dims[0], scores.dims[0])
        call.same(BBoxes.dims[1], scores.dims[2])


@rule("nms")
def nms(call: Call, x: Symbolic) -> Symbolic:
    call.same(shared.ranked(call, x, 2)[1], 4)
    return Symbolic(call.unknown(1), np.dtype(np.int64))
