"""Folding batch_norm, biases and scales into convolutions."""

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.algebra import scale_along, scale_transposed_filter
from opdef.passes.paddle.affine import (
    CHEAP_TO_CHANGE,
    MAX_CANCELLATION,
    Folding,
    Layer,
    add_bias,
    affine_of,
    is_cheap_to_change,
)
from opdef.passes.paddle.guards import WIDE_FLOATS, scale
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Const,
    Match,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Tensor,
    Value,
    Where,
    kept,
    rule,
)

_OPERANDS = {"Input": Tensor(), "Filter": Const(rank=(4, 5), dtype=FLOATS)}
_WINDOW = kept("strides", "paddings", "padding_algorithm", "dilations")

conv = OpCompat(
    ("conv2d", "depthwise_conv2d", "conv3d"),
    inputs=_OPERANDS,
    attrs={"data_format": OneOf("NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout")} | _WINDOW | kept("groups"),
    outputs={"Output": PRIVATE},
)
# Paddle's transposed kernels read NDHWC as channels first, and only oneDNN adds their Bias.
deconv = OpCompat(
    ("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose"),
    inputs=_OPERANDS | {"Bias": ABSENT},
    attrs={"data_format": OneOf("NCHW", "NHWC", "NCDHW"), "groups": Number(at_least=1)}
    | _WINDOW
    | kept("output_padding", "output_size"),
    outputs={"Output": PRIVATE},
)


def _channel_axis(view: NodeView) -> int:
    return -1 if view.attr("data_format").endswith("C") else 1


def _scaled_filter(view: NodeView, gain: Array) -> Array:
    return scale_along(view.const("Filter"), gain)


def _scaled_transposed_filter(view: NodeView, gain: Array) -> Array:
    return scale_transposed_filter(view.const("Filter"), gain, view.attr("groups"))


after_conv = Folding(
    "conv",
    Layer(conv, "Output", "Filter", _channel_axis, _scaled_filter),
    Layer(deconv, "Output", "Filter", _channel_axis, _scaled_transposed_filter),
)

before = scale(Tensor(dtype=WIDE_FLOATS))
scaled_conv = conv.add_input("Input", before["Out"]).add_output("Output", ANY)


def _saves_a_node(m: Match) -> bool:
    """An offset becomes a bias, which costs nothing only where one follows already."""
    users = list(m.root.output().users)
    is_biased = len(users) == 1 and (
        users[0].type == "batch_norm"
        or (users[0].type == "elementwise_add" and any(value.is_const for value in users[0].input_values))
    )
    return is_biased or m[before].attr("bias") == 0


def _pads_no_offset(m: Match) -> bool:
    algorithm = m.root.attr("padding_algorithm")
    unpadded = algorithm == "VALID" or (algorithm == "EXPLICIT" and not any(m.root.attr("paddings")))
    return unpadded or m[before].attr("bias") == 0


def _offset_is_modest(m: Match) -> bool:
    step = affine_of(m[before])
    return bool(abs(step.offset) <= MAX_CANCELLATION * abs(step.gain))


@rule(
    scaled_conv,
    Where("a scale with a bias meets no padding, which would lack that bias", _pads_no_offset),
    Where(f"the bias is at most {MAX_CANCELLATION} times the scale", _offset_is_modest),
    Where(CHEAP_TO_CHANGE, lambda m: is_cheap_to_change(m.root.input("Filter"))),
    when=_saves_a_node,
)
def fold_scale_conv(m: Match, new: Builder) -> Value:
    step, weights = affine_of(m[before]), m.root.const("Filter")
    y = new.clone(m.root, Input=m[before].input("X"), Filter=new.const(scale_along(weights, step.gain)))
    sums = weights.sum(axis=tuple(range(1, weights.ndim)), dtype=np.float64)
    return add_bias(m, new, y, sums * step.offset, _channel_axis(m.root))


PASS = Pass(
    "conv",
    [*after_conv.rules(), fold_scale_conv],
    "Fold batch_norm, biases and scales into a convolution's filter and one bias.",
)
