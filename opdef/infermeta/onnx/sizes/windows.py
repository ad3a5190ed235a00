"""Convolution, pooling and resizing."""

from collections.abc import Iterator, Sequence

from opdef.infermeta.arithmetic import ceil_div, floor_div, is_at_most, trunc_div
from opdef.infermeta.onnx.sizes.table import Results, attr, rule
from opdef.infermeta.polynomial import Size
from opdef.infermeta.size_rules import ranked, within
from opdef.infermeta.symbolic import Call, Dims, Symbolic, Unknown, axis_in


def _axes(call: Call, sizes: Dims, kernel: Sequence[Size]) -> Iterator[tuple[Size, Size, int, int, int]]:
    """For each spatial axis: its size, the window's span, the stride, and the padding before and after."""
    count = len(sizes)
    strides, dilations = (attr(call, name) or [1] * count for name in ("strides", "dilations"))
    pads = attr(call, "pads") or [0] * 2 * count
    mode = attr(call, "auto_pad") or "NOTSET"
    if min(*strides, *dilations) < 1 or min(pads) < 0 or (mode != "NOTSET" and any(pads)):
        raise Unknown
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unknown
    if _is_same(call) and max(dilations) > 1:
        raise Unknown  # onnxruntime's SAME ignores dilation
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return zip(sizes, spans, strides, pads[:count], pads[count:], strict=True)


def _is_same(call: Call) -> bool:
    return str(attr(call, "auto_pad")).startswith("SAME")


def convolved(call: Call, x: Symbolic, w: Symbolic) -> Symbolic:
    filters, per_group, *kernel = w.dims
    batch, channels, *sizes = ranked(call, x, len(w.dims))
    call.same(channels, per_group * attr(call, "group", 1))
    out = [
        ceil_div(size, stride)
        if _is_same(call)
        else call.length(floor_div(size + before + after - span, stride) + 1, 1)
        for size, span, stride, before, after in _axes(call, tuple(sizes), kernel)
    ]
    return Symbolic((batch, filters, *out))


@rule("Conv ConvInteger")
def conv(call: Call, x: Symbolic, w: Symbolic, *_: Symbolic | None) -> Symbolic:
    return convolved(call, x, w)


@rule("QLinearConv")
def quantized_conv(call: Call, *operands: Symbolic) -> Symbolic:
    return convolved(call, operands[0], operands[3])


@rule("ConvTranspose")
def conv_transpose(call: Call, x: Symbolic, w: Symbolic, bias: Symbolic | None = None) -> Symbolic:
    inputs, per_group, *kernel = w.dims
    batch, channels, *sizes = ranked(call, x, len(w.dims))
    call.same(channels, inputs)
    extra = attr(call, "output_padding") or [0] * len(sizes)
    if "output_shape" in call.node.attrs or _is_same(call):
        raise Unknown  # onnx and onnxruntime do not always agree
    out = [
        call.length((size - 1) * stride + span + more - before - after, 1)
        for (size, span, stride, before, after), more in zip(
            _axes(call, tuple(sizes), kernel), extra, strict=True
        )
    ]
    return Symbolic((batch, per_group * attr(call, "group", 1), *out))


def pooled(call: Call, sizes: Dims) -> list[Size]:
    out = []
    for size, span, stride, before, after in _axes(call, sizes, attr(call, "kernel_shape")):
        room = size + before + after - span
        call.demand("at most", 1, size)
        if _is_same(call):
            count = ceil_div(size, stride)
        elif not attr(call, "ceil_mode"):
            count = trunc_div(room, stride) + 1  # so a window may overhang a small input
        else:
            count = ceil_div(room, stride) + 1
            count -= is_at_most(size + before, (count - 1) * stride)  # it would start past the input
        out.append(call.length(count))
    return out


@rule("AveragePool LpPool MaxPool")
def pool(call: Call, x: Symbolic) -> Results:
    dims = ranked(call, x, len(attr(call, "kernel_shape")) + 2)
    return [Symbolic((*dims[:2], *pooled(call, dims[2:])))] * 2


@rule("Resize Upsample")
def resize(call: Call, x: Symbolic, *rest: Symbolic | None) -> Symbolic:
    old = call.node.type == "Upsample" or (call.node.version or 11) < 11
    scales, sizes = (*rest[0 if old else 1 :], None, None)[:2]
    dims = list(x.dims)
    axes = [axis_in(axis, len(dims)) for axis in attr(call, "axes") or range(len(dims))]
    if sizes is not None and sizes.shape != (0,):
        if attr(call, "keep_aspect_ratio_policy", "stretch") != "stretch":
            raise Unknown
        new = list(map(call.length, sizes.elements))
    else:
        factors = attr(call, "scales") if scales is None else scales.floats
        if factors is None or attr(call, "coordinate_transformation_mode") == "tf_crop_and_resize":
            raise Unknown  # only the standard applies the region to the size
        new = [_scaled(call, dims[axis], factor) for axis, factor in zip(axes, factors, strict=True)]
    for axis, size in zip(axes, new, strict=True):
        dims[axis] = size
    return Symbolic(tuple(dims))


def _scaled(call: Call, size: Size, factor: float) -> Size:
    if factor == 1:
        return size
    scaled = call.scale(size, factor)
    # onnxruntime multiplies in float32, and the standard exactly.
    return call.fresh() if isinstance(size, int) and scaled != int(size * factor) else scaled


@rule("STFT")
def stft(
    call: Call, x: Symbolic, step: Symbolic, window: Symbolic | None = None, length: Symbolic | None = None
) -> Symbolic:
    batch, samples = x.dims[:2]
    lengths = [*(length.elements if length else ()), *(window.dims if window else ())]
    frame, stride = call.length(call.same(*lengths), 1), call.length(step.elements[0], 1)
    call.demand("at most", frame, samples)
    # onnxruntime divides in float32, which is exact only for a short signal.
    exact = call.assume.small or (isinstance(samples, int) and samples < 1 << 22)
    frames = call.length(floor_div(samples - frame, stride) + 1) if exact else call.fresh()
    return Symbolic((batch, frames, floor_div(frame, 2) + 1 if attr(call, "onesided", 1) else frame, 2))


@rule("GridSample")
def grid_sample(call: Call, x: Symbolic, grid: Symbolic) -> Symbolic:
    batch, channels, *sizes = ranked(call, x, len(grid.dims))
    call.same(grid.dims[-1], len(sizes))
    return Symbolic((call.same(batch, grid.dims[0]), channels, *grid.dims[1:-1]))


@rule("RoiAlign")
def roi_align(call: Call, x: Symbolic, boxes: Symbolic, images: Symbolic) -> Symbolic:
    (batch, channels, _, _), (count, corners) = ranked(call, x, 4), ranked(call, boxes, 2)
    call.same(corners, 4)
    within(call, images, batch, negative=False)
    count = call.same(count, *ranked(call, images, 1))
    return Symbolic((count, channels, attr(call, "output_height", 1), attr(call, "output_width", 1)))


@rule("NonMaxSuppression")
def suppression(call: Call, boxes: Symbolic, scores: Symbolic, *_: Symbolic | None) -> Symbolic:
    (batch, count, corners), (score_batch, scored) = ranked(call, boxes, 3), ranked(call, scores, 3)[::2]
    for sizes in (batch, score_batch), (count, scored), (corners, 4):
        call.same(*sizes)
    return Symbolic((call.fresh(), 3))
