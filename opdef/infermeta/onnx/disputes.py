"""Dimensions on which onnx's inference, the standard and onnxruntime do not all agree. They stay unknown."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opdef.graph.ir import Node, Value
from opdef.graph.meta import Array, Dim, MetaTensor, Shape
from opdef.infermeta.onnx.pooling import pooled_axes

Data = Mapping[Value, Array]


def drop_disputed(node: Node, metas: list[MetaTensor], data: Data) -> list[MetaTensor]:
    check = _CHECKS.get(node.type)
    if check is None:
        return metas
    return [m if m.shape is None else MetaTensor(check(node, m.shape, data), m.dtype) for m in metas]


def _agreed(inferred: Shape, other: Sequence[Dim]) -> Shape | None:
    if len(inferred) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(inferred, other, strict=True))


def _source(node: Node) -> Shape:
    return node.input_values[0].meta.shape or ()


def _operand(node: Node, name: str, data: Data) -> Array | None:
    """A constant that is an attribute in some opsets and an input in others."""
    if name in node.attrs:
        return np.array(node.attrs[name])
    return data.get(node.inputs[name][0]) if name in node.inputs else None


def _pool(node: Node, shape: Shape, data: Data) -> Shape | None:
    """Until opset 22 onnx counts a window that starts in the padding. onnxruntime's SAME ignores dilation."""
    sizes = [size if isinstance(size, int) else 1 << 40 for size in _source(node)[2:]]
    same = node.attrs.get("auto_pad", "").startswith("SAME")
    outputs = [
        None if same and axis.dilation > 1 else axis.outputs for axis in pooled_axes(sizes, node.attrs)
    ]
    return _agreed(shape, [*shape[:2], *outputs])


def _conv_transpose(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnx drops the axes on which output_shape shrinks the input, and adds output_padding to SAME."""
    spatial = len(_source(node)) - 2
    if "output_shape" in node.attrs:
        full = (*shape[:2], *node.attrs["output_shape"][-spatial:])
        return shape if shape == full and len(shape) == spatial + 2 else (*shape[:2], *[None] * spatial)
    if node.attrs.get("auto_pad", "").startswith("SAME") and any(node.attrs.get("output_padding", ())):
        return (*shape[:2], *[None] * spatial)
    return shape


def _resize(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnxruntime multiplies by a scale in float32, and onnx in float64. Only the standard applies roi."""
    scales, source = _operand(node, "scales", data), _source(node)
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":  # which makes a scale of its own
        axes = {axis % len(shape) for axis in node.attrs.get("axes", range(len(shape)))}
        return tuple(None if axis in axes else dim for axis, dim in enumerate(shape))
    if scales is None or not scales.size or len(source) != len(shape):
        return shape
    cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    sizes = list(source)
    for axis, scale in zip(node.attrs.get("axes", range(len(source))), scales.flat, strict=False):
        size = source[axis]
        if isinstance(size, int) and math.isfinite(scale):
            sizes[axis] = int(np.float32(size) * np.float32(scale))
        if cropped or (scale != 1 and not isinstance(size, int)):
            sizes[axis] = None
    return _agreed(shape, sizes)


def _range(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnx subtracts in the inputs' own precision, and onnxruntime in float64."""
    if not all(value in data for value in node.input_values):
        return (None,)
    start, limit, delta = (float(data[value].item()) for value in node.input_values)
    steps = (limit - start) / delta if delta else math.nan
    return _agreed(shape, [max(math.ceil(steps), 0) if math.isfinite(steps) else None])


def _slice(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnx can keep the name of an axis that it cuts. Going backwards, onnxruntime wraps the largest ends."""
    starts, ends, steps, axes = (_operand(node, name, data) for name in ("starts", "ends", "steps", "axes"))
    if starts is None or ends is None or any(value not in data for value in node.input_values[1:]):
        return (None,) * len(shape)
    dims = list(shape)
    for index, (start, end) in enumerate(zip(starts.ravel().tolist(), ends.ravel().tolist(), strict=True)):
        axis, step = index if axes is None else axes.flat[index], 1 if steps is None else steps.flat[index]
        whole = (start, step) == (0, 1) and end >= 2**31 - 1
        if (step < 0 and end in (2**31 - 1, 2**63 - 1)) or (isinstance(dims[axis], str) and not whole):
            dims[axis] = None
    return tuple(dims)


def _squeeze(node: Node, shape: Shape, data: Data) -> Shape | None:
    """An empty list of axes removes none for onnx, and every axis of size 1 for onnxruntime."""
    axes = _operand(node, "axes", data)
    may_differ = any(dim == 1 or not isinstance(dim, int) for dim in shape)
    return None if axes is not None and not axes.size and may_differ else shape


def _non_zero(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnxruntime takes a scalar as a vector."""
    return (None, None) if shape[0] == 0 else shape


def _prelu(node: Node, shape: Shape, data: Data) -> Shape | None:
    """onnxruntime lets the slope enlarge the input, which the standard forbids."""
    slope = node.input_values[1].meta.shape or ()
    pairs = zip(reversed(shape), reversed(slope), strict=False)
    return None if len(slope) > len(shape) or any(size == 1 != other for size, other in pairs) else shape


_CHECKS: dict[str, Callable[[Node, Shape, Data], Shape | None]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "ConvTranspose": _conv_transpose,
    "NonZero": _non_zero,
    "PRelu": _prelu,
    "Range": _range,
    "Slice": _slice,
    "Squeeze": _squeeze,
}
