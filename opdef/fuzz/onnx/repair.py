"""Which ONNX op needs which repair after a mutation."""

import math
from collections.abc import Sequence

from opdef.fuzz.mutant import Mutant, operands, sizes
from opdef.fuzz.mutations import repair
from opdef.fuzz.mutations.repair import Repair, Sizes, get_list, resize, set_list, stretch, stretched
from opdef.graph import Node


def _pairs(values: Sequence[int], axes: int) -> list[int]:
    half = len(values) // 2
    return stretched(values[:half], axes, 0) + stretched(values[half:], axes, 0)


def _windows(mutant: Mutant, node: Node, shape: Sizes) -> None:
    axes = max(len(shape) - 2, 0)
    for name in ("kernel_shape", "strides", "dilations", "output_padding"):
        if node.attrs.get(name):
            node.attrs[name] = stretched(node.attrs[name], axes)
    if node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        node.attrs.pop("pads", None)
    elif "pads" in node.attrs:
        node.attrs["pads"] = _pairs(node.attrs["pads"], axes)


def _convolution(mutant: Mutant, node: Node, shape: Sizes) -> None:
    _windows(mutant, node, shape)
    now = sizes(next(iter(node.operands("convolution")), None))
    if len(shape) > 2 and len(now) > 2:
        kernel = node.attrs.get("kernel_shape") or stretched(now[2:], len(shape) - 2)
        groups, transposed = node.attrs.get("group", 1), node.type == "ConvTranspose"
        if filters := repair.convolution(mutant, node, shape[1], groups, kernel, transposed=transposed):
            for bias in node.inputs.get("B", ()):
                resize(mutant, bias, (filters,))


def _deformable(mutant: Mutant, node: Node, shape: Sizes) -> None:
    """The offsets and the mask hold numbers for each tap of the filter, at each position of the result."""
    _windows(mutant, node, shape)
    axes, [weight], get = len(shape) - 2, node.inputs["W"], node.attrs.get
    if axes < 1 or len(sizes(weight)) < 3 or get("group", 1) < 1 or min(get("strides") or [1]) < 1:
        return
    kernel = get("kernel_shape") or stretched(sizes(weight)[2:], axes)
    filters = math.ceil(sizes(weight)[0] / get("group", 1)) * get("group", 1)
    pads, strides, dilations = (
        get("pads") or [0] * 2 * axes,
        get("strides") or [1] * axes,
        get("dilations") or [1] * axes,
    )
    positions = [
        (shape[2 + at] + pads[at] + pads[axes + at] - dilations[at] * (kernel[at] - 1) - 1) // strides[at] + 1
        for at in range(axes)
    ]
    taps = get("offset_group", 1) * math.prod(kernel)
    fitting = {
        "W": (filters, shape[1] // get("group", 1), *kernel),
        "B": (filters,),
        "offset": (shape[0], taps * axes, *positions),
        "mask": (shape[0], taps, *positions),
    }
    for slot, values in node.inputs.items():
        if slot in fitting:
            resize(mutant, values[0], fitting[slot])


def _per_channel(mutant: Mutant, node: Node, shape: Sizes) -> None:
    for value in operands(node)[1:]:
        resize(mutant, value, shape[1:2] or shape)
    if node.attrs.get("training_mode"):
        for slot in ("running_mean", "running_var"):
            mutant.add_output(node, slot)


def _product(mutant: Mutant, node: Node, shape: Sizes) -> None:
    repair.product(mutant, node, shape, node.attrs.get("transA"), node.attrs.get("transB"))


def _layer_norm(mutant: Mutant, node: Node, shape: Sizes) -> None:
    for value in operands(node)[1:]:
        stretch(mutant, value, shape, grows=False)


def _pad(mutant: Mutant, node: Node, shape: Sizes) -> None:
    if pads := get_list(mutant, node, "pads"):
        set_list(mutant, node, "pads", _pairs(pads, len(get_list(mutant, node, "axes") or shape)))


def _quantisation(mutant: Mutant, node: Node, shape: Sizes) -> None:
    """A scale for each index or block must fit its axis, and the zero point must be like the scale."""
    if len(values := operands(node)) < 2:
        return
    axis = node.attrs.get("axis", 1) % len(shape)
    if (block := node.attrs.get("block_size", 0)) > 0:
        resize(mutant, values[1], (*shape[:axis], math.ceil(shape[axis] / block), *shape[axis + 1 :]))
    elif len(now := sizes(values[1])) == 1 and now != (1,):
        resize(mutant, values[1], (shape[axis],))
    for zero in values[2:]:
        resize(mutant, zero, sizes(values[1]))


_BY_REPAIR: dict[Repair, str] = {
    _convolution: "Conv ConvTranspose ConvInteger QLinearConv FusedConv",
    _deformable: "DeformConv",
    _windows: "MaxPool AveragePool LpPool",
    _per_channel: "BatchNormalization InstanceNormalization",
    _product: "MatMul Gemm",
    _layer_norm: "LayerNormalization RMSNormalization",
    _quantisation: "QuantizeLinear DequantizeLinear",
    _pad: "Pad",
    lambda mutant, node, shape: repair.transpose(node, shape, "perm"): "Transpose",
    repair.reshape: "Reshape",
    repair.slice_bounds: "Slice",
    repair.concat: "Concat",
}
REPAIRS = {type: mend for mend, types in _BY_REPAIR.items() for type in types.split()}
