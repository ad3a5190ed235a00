"""The windows that a pooling node's attributes describe."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdef.infermeta.enforce import enforce, enforce_eq, enforce_one_of
from opdef.kernels.windows import sliding_outputs


class Axis(NamedTuple):
    """The arguments of `opdef.kernels.windows.sliding`."""

    size: int
    outputs: int
    kernel: int
    stride: int
    pads: tuple[int, int]
    dilation: int


def pooled_axes(sizes: Sequence[int], attrs: Mapping[str, Any]) -> list[Axis]:
    rank = len(sizes)
    kernels = attrs.get("kernel_shape", [])
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    for name, values in (("kernel_shape", kernels), ("strides", strides), ("dilations", dilations)):
        enforce_eq(len(values), rank, f"{name} is {values}, but the input has {rank} spatial axes")
        enforce(min(values, default=0) > 0, f"{name} must be positive, but got {values}")
    pads = attrs.get("pads") or [0] * 2 * rank
    enforce(len(pads) == 2 * rank and min(pads) >= 0, f"pads must be {2 * rank} sizes, but got {pads}")
    auto_pad = attrs.get("auto_pad") or "NOTSET"
    enforce_one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    axes = []
    for index, (size, kernel, stride, dilation) in enumerate(
        zip(sizes, kernels, strides, dilations, strict=True)
    ):
        pair = (pads[index], pads[index + rank]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            outputs = -(-size // stride)
            # The standard's formula is negative for a stride longer than the kernel, and onnxruntime crops.
            total = (outputs - 1) * stride + (kernel - 1) * dilation + 1 - size
            before = int((total + (auto_pad == "SAME_LOWER")) / 2)
            pair = (before, total - before)
        else:
            outputs = sliding_outputs(size, kernel, stride, pair, dilation, bool(attrs.get("ceil_mode")))
            room = size + sum(pair) - (kernel - 1) * dilation - 1
            if room < 0:  # onnx and onnxruntime round towards zero, so a window may overhang a small input
                outputs = 1 - -room // stride
        enforce(outputs >= 0, f"kernel_shape {kernels} does not fit in an input of size {list(sizes)}")
        axes.append(Axis(size, outputs, kernel, stride, pair, dilation))
    return axes
