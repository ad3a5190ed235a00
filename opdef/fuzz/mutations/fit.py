"""After a variation, reshape the constants and lists around it so that the graph stays valid.

Each function mends only what no longer fits, and leaves what it cannot tell. The oracle has the last word.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef.fuzz.seeds.sketch import ARITHMETIC
from opdef.fuzz.specimen import Rejected, Site, Specimen, operands, resized, schema_of, sizes
from opdef.graph import Node, Value
from opdef.infermeta import infer_node

# Far above any starting graph, and low enough that a varied size cannot exhaust memory.
MAX_ELEMENTS = 1 << 22

_ELEMENTWISE = {
    *ARITHMETIC,
    *ARITHMETIC.values(),
    "elementwise_max",
    "Max",
    "Min",
    "Sum",
    "Where",
    "And",
    "Or",
    "Less",
}
BROADCASTING = {*_ELEMENTWISE, "Gemm", "LayerNormalization"}
CASTS = {"Cast", "cast"}

Fitter = Callable[[Specimen, Node, tuple[int, ...]], None]


def fit(specimen: Specimen) -> None:
    """Mend each node in turn, and infer its outputs."""
    for node in specimen.model.graph:
        shape = sizes(next(iter(operands(node)), None))
        if shape and (fitter := _FITTERS.get(node.type)):
            fitter(specimen, node, shape)
        for value, meta in zip(node.output_values, infer_node(node, specimen.model), strict=True):
            if (meta.size or 0) > MAX_ELEMENTS:
                raise Rejected(f"{value.name} is too large")
            value.meta = meta


def dtype_code(specimen: Specimen, dtype: np.dtype[Any]) -> int:
    if specimen.is_onnx:
        from onnx.helper import np_dtype_to_tensor_dtype

        return int(np_dtype_to_tensor_dtype(dtype))
    from opdef.graph.paddle.dtypes import dtype_code as paddle_code

    return paddle_code(dtype)


def _resize(specimen: Specimen, value: Value, shape: Sequence[int]) -> None:
    data = specimen.data(value)
    if data is not None and data.shape != tuple(shape):
        specimen.set_data(value, resized(data, shape))


def _list_site(specimen: Specimen, node: Node, name: str) -> Site | None:
    """The place of a list that may be an attribute or a constant input, if the node has it."""
    schema = schema_of(node)
    items = [schema.items.get((side, name)) for side in ("attrs", "inputs")] if schema else []
    found = [Site(specimen, node, item) for item in items if item]
    return next((site for site in found if isinstance(site.setting, list)), None)


def _get(specimen: Specimen, node: Node, name: str) -> list[int] | None:
    site = _list_site(specimen, node, name)
    return site.setting if site else None


def _set(specimen: Specimen, node: Node, name: str, values: list[int]) -> None:
    site = _list_site(specimen, node, name)
    if site is None or site.setting == values:
        return
    if site.data is None:
        node.attrs[name] = values
    else:
        site.put(np.array(values, site.data.dtype))


def _stretched(values: Sequence[int], length: int, filler: int | None = None) -> list[int]:
    """The last `length` values, with the filler, or else the first value, put in front of too few."""
    front = [values[0] if filler is None else filler] * (length - len(values))
    return [*front, *values[max(len(values) - length, 0) :]]


def _pairs(values: Sequence[int], axes: int) -> list[int]:
    half = len(values) // 2
    return _stretched(values[:half], axes, 0) + _stretched(values[half:], axes, 0)


def _channels(node: Node, shape: tuple[int, ...]) -> int:
    layout = node.attrs.get("data_format", node.attrs.get("data_layout", ""))
    return shape[-1] if layout in ("NHWC", "NDHWC") or len(shape) == 1 else shape[1]


def _windows(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    if not specimen.is_onnx:
        return
    for name in ("kernel_shape", "strides", "dilations", "output_padding"):
        if node.attrs.get(name):
            node.attrs[name] = _stretched(node.attrs[name], len(shape) - 2)
    if node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        node.attrs.pop("pads", None)
    elif "pads" in node.attrs:
        node.attrs["pads"] = _pairs(node.attrs["pads"], len(shape) - 2)


def _convolution(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    _windows(specimen, node, shape)
    _, weight, *rest = operands(node)
    now, groups = sizes(weight), node.attrs.get("group", node.attrs.get("groups", 1))
    if len(now) < 3 or groups < 1:
        return
    channels = _channels(node, shape)
    kernel = node.attrs.get("kernel_shape") or _stretched(now[2:], len(shape) - 2)
    if "transpose" in node.type.lower():
        # With more groups, keep the number of output channels.
        each = now[1] // groups if now[1] == channels and not now[1] % groups else now[1]
        filters, leading = each * groups, (channels, each)
    else:
        filters = math.ceil(now[0] / groups) * groups
        leading = (filters, channels // groups)
    _resize(specimen, weight, (*leading, *kernel))
    if rest and node.type != "ConvInteger":
        _resize(specimen, rest[0], (filters,))


def _per_channel(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    for value in operands(node)[1:5]:
        _resize(specimen, value, (_channels(node, shape),))
    if node.attrs.get("training_mode"):
        for slot in ("running_mean", "running_var"):
            specimen.add_output(node, slot)
    if node.attrs.get("trainable_statistics") or node.attrs.get("is_test") is False:
        specimen.add_output(node, "ReserveSpace")


def _stretch(specimen: Specimen, value: Value, onto: Sequence[int], *, grows: bool) -> None:
    """Make a tensor broadcast against the end of `onto`, which it may enlarge only if it `grows`."""
    now = sizes(value) if grows else sizes(value)[-len(onto) :]
    pairs = zip(now, _stretched(onto, len(now), 1), strict=True)
    fitted = [size if size in (1, other) or (grows and other == 1) else other for size, other in pairs]
    _resize(specimen, value, fitted)


def _elementwise(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    # Inputs and constants give way to what is computed, and constants to inputs.
    first, *others = sorted(operands(node), key=lambda value: (value.producer is None, value.is_const))
    for value in others:
        onto, axis = sizes(first), node.attrs.get("axis", -1)
        if onto:
            _stretch(specimen, value, onto[: axis + len(sizes(value))] if axis >= 0 else onto, grows=True)


def _product(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    left, right, *bias = operands(node)
    flip_left = any(node.attrs.get(name) for name in ("transA", "trans_x", "transpose_X"))
    flip_right = any(node.attrs.get(name) for name in ("transB", "trans_y", "transpose_Y"))
    other = list(sizes(right))
    if not other:
        return
    ours = list(shape)
    our_axis, their_axis = (
        -2 if flip_left and len(ours) > 1 else -1,
        -1 if flip_right or len(other) < 2 else -2,
    )
    if specimen.data(right) is None:
        ours[our_axis] = other[their_axis]
        _resize(specimen, left, ours)
    else:
        other[their_axis] = ours[our_axis]
        _resize(specimen, right, other)
    if bias and len(ours) == len(other) == 2:
        _stretch(specimen, bias[0], (ours[-3 - our_axis], other[-3 - their_axis]), grows=False)


def _layer_norm(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    for value in operands(node)[1:]:
        if specimen.is_onnx:
            _stretch(specimen, value, shape, grows=False)
        else:
            _resize(specimen, value, (math.prod(shape[node.attrs.get("begin_norm_axis", 1) :]),))


def _transpose(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    name = "perm" if specimen.is_onnx else "axis"
    if order := node.attrs.get(name):
        extra = len(shape) - len(order)
        if extra:
            node.attrs[name] = [*range(extra), *(axis + extra for axis in order if axis + extra >= 0)]


def _reshape(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    target, size = _get(specimen, node, "shape"), math.prod(shape)
    if not target or min(target) < 1 or math.prod(target) == size:
        return
    for at, dim in enumerate(target):
        if not size % (rest := math.prod(target) // dim):
            _set(specimen, node, "shape", [*target[:at], size // rest, *target[at + 1 :]])
            return


def _pad(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    if pads := _get(specimen, node, "pads"):
        _set(specimen, node, "pads", _pairs(pads, len(_get(specimen, node, "axes") or shape)))


def _slice(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    count = len(_get(specimen, node, "axes") or _get(specimen, node, "starts") or ())
    for name in ("starts", "ends", "steps", "infer_flags"):
        if count and (values := _get(specimen, node, name)):
            _set(specimen, node, name, _stretched(values, count))


def _concat(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    axis = node.attrs.get("axis", 0) % len(shape)
    for value in operands(node)[1:]:
        if value not in node.inputs.get("AxisTensor", ()) and (now := sizes(value)):
            _resize(specimen, value, (*shape[:axis], _stretched(now, len(shape))[axis], *shape[axis + 1 :]))


def _cast(specimen: Specimen, node: Node, shape: tuple[int, ...]) -> None:
    if (dtype := operands(node)[0].meta.dtype) is not None:
        node.attrs["in_dtype"] = dtype_code(specimen, dtype)


_FITTERS: dict[str, Fitter] = {
    type: fitter
    for fitter, types in {
        _convolution: (
            "Conv",
            "ConvTranspose",
            "ConvInteger",
            "conv2d",
            "depthwise_conv2d",
            "conv2d_transpose",
        ),
        _windows: ("MaxPool", "AveragePool", "LpPool"),
        _per_channel: ("BatchNormalization", "InstanceNormalization", "batch_norm", "affine_channel"),
        _elementwise: _ELEMENTWISE,
        _product: ("MatMul", "Gemm", "matmul", "matmul_v2"),
        _layer_norm: ("LayerNormalization", "layer_norm"),
        _transpose: ("Transpose", "transpose2"),
        _reshape: ("Reshape", "reshape2"),
        _pad: ("Pad",),
        _slice: ("Slice", "slice"),
        _concat: ("Concat", "concat"),
        _cast: ("cast",),
    }.items()
    for type in types
}
