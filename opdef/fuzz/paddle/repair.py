"""Which Paddle op needs which repair after a mutation."""

import math

from opdef.fuzz.mutant import Mutant, operands, sizes
from opdef.fuzz.mutations import repair
from opdef.fuzz.mutations.repair import Repair, Sizes, resize, stretched
from opdef.graph import Node


def _channels(node: Node, shape: Sizes) -> int:
    layout = node.attrs.get("data_format", node.attrs.get("data_layout", ""))
    return shape[-1] if layout in ("NHWC", "NDHWC") or len(shape) == 1 else shape[1]


def _convolution(mutant: Mutant, node: Node, shape: Sizes) -> None:
    now = sizes(next(iter(node.operands("convolution")), None))
    if len(shape) > 2 and len(now) > 2:
        groups, kernel = node.attrs.get("groups", 1), stretched(now[2:], len(shape) - 2)
        transposed = node.type.endswith("_transpose")
        if filters := repair.convolution(
            mutant, node, _channels(node, shape), groups, kernel, transposed=transposed
        ):
            for bias in node.inputs.get("Bias", ()):
                resize(mutant, bias, (filters,))


def _per_channel(mutant: Mutant, node: Node, shape: Sizes) -> None:
    for value in operands(node)[1:5]:
        resize(mutant, value, (_channels(node, shape),))
    if node.attrs.get("trainable_statistics") or node.attrs.get("is_test") is False:
        mutant.add_output(node, "ReserveSpace")


def _product(mutant: Mutant, node: Node, shape: Sizes) -> None:
    flips = (node.attrs.get(f"trans_{side}") or node.attrs.get(f"transpose_{side.upper()}") for side in "xy")
    repair.product(mutant, node, shape, *flips)


def _layer_norm(mutant: Mutant, node: Node, shape: Sizes) -> None:
    for value in operands(node)[1:]:
        resize(mutant, value, (math.prod(shape[node.attrs.get("begin_norm_axis", 1) :]),))


def _cast(mutant: Mutant, node: Node, shape: Sizes) -> None:
    if (dtype := operands(node)[0].meta.dtype) is not None:
        node.attrs["in_dtype"] = mutant.adapter.dtype_code(dtype)


_BY_REPAIR: dict[Repair, str] = {
    _convolution: "conv2d conv3d depthwise_conv2d conv2d_transpose conv3d_transpose",
    _per_channel: "batch_norm affine_channel",
    _product: "matmul matmul_v2",
    _layer_norm: "layer_norm",
    _cast: "cast",
    lambda mutant, node, shape: repair.transpose(node, shape, "axis"): "transpose2",
    repair.reshape: "reshape2",
    repair.slice_bounds: "slice",
    repair.concat: "concat",
}
REPAIRS = {type: mend for mend, types in _BY_REPAIR.items() for type in types.split()}
