"""Folding batch_norm, biases and scales into convolutions, where that makes Paddle no slower.

A Paddle convolution has no bias input, so a folded batch_norm leaves an addition. With oneDNN, Paddle fuses
a batch_norm into the convolution itself, but an addition only in one form for each file format:

    .pdmodel    a vector with axis=1
    PIR         the shape (1, C, 1, 1). Without oneDNN, that shape is slow for a batch above 1.

So in PIR, with a dynamic batch, only a batch_norm is fast in both setups.
"""

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.affine import MAX_CANCELLATION, scale_weights
from opdef.passes.common.constraints import CONSTANT, WIDE
from opdef.passes.paddle.affine import (
    STORED_STATISTICS,
    Chain,
    add_offset,
    affine_channel,
    affine_of,
    batch_norm,
)
from opdef.passes.paddle.guards import FITS_X, scale, with_constant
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
    Refuse,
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
chain = Chain.after(conv["Output"] | deconv["Output"])


def _layer(m: Match) -> NodeView:
    return m[conv if conv in m else deconv]


def _channel_axis(view: NodeView) -> int:
    return -1 if view.attr("data_format").endswith("C") else 1


def _takes_a_wide_bias(y: Value) -> bool:
    """Whether (1, C, 1, 1) costs nothing without oneDNN: there is one image, or one pixel in each."""
    shape = y.meta.shape or (None,)
    return shape[0] == 1 or set(shape[2:]) == {1}


def _bias_is_fast(m: Match, layer: NodeView) -> bool:
    """Whether an addition after this layer is as fast as a batch_norm, both with oneDNN and without."""
    channels_last = _channel_axis(layer) == -1
    if m.format != "pir":
        return not channels_last and "2d" in layer.type
    if channels_last:
        return layer.type in ("conv2d", "depthwise_conv2d")
    return "transpose" not in layer.type and _takes_a_wide_bias(layer.output())


def _add_bias(m: Match, new: Builder, y: Value, bias: Array, axis: int, wide: bool = False) -> Value:
    """Add it in the form that suits the file format. `wide` asks for (1, C, 1, 1) whatever the batch."""
    if axis == -1 or m.format != "pir":
        return add_offset(new, y, bias, axis)
    leading = [1] * (wide or _takes_a_wide_bias(y))
    return add_offset(new, y, bias.reshape(*leading, -1, *[1] * ((y.meta.rank or 2) - 2)))


def _is_wide(step: NodeView | None) -> bool:
    if step is None or not step.type.startswith("elementwise_"):
        return False
    return step.const("Y").size > 1 and step.const("Y").ndim == step.input("X").meta.rank


def _fold(m: Match, new: Builder, wide: bool = False) -> Value:
    layer = _layer(m)
    axis, weights = _channel_axis(layer), layer.input("Filter")
    whole = chain.merged(m, layer, axis)
    if conv in m:
        weights = scale_weights(new, weights, whole.gain)
    else:
        weights = scale_weights(new, weights, whole.gain, 1, layer.attr("groups"))
    wide = wide or _is_wide(chain.bias(m)) or _is_wide(m.root)
    return chain.squeezed(
        m, new, _add_bias(m, new, new.clone(layer, Filter=weights), whole.offset, axis, wide)
    )


def _is_no_slower(m: Match) -> bool:
    layer = _layer(m)
    if not chain.merged(m, layer, _channel_axis(layer)).offset.any():
        return True
    return _bias_is_fast(m, layer) or chain.bias(m) is not None


@rule(
    batch_norm(chain.end),
    STORED_STATISTICS,
    Where("Paddle runs the bias that is left as fast as the batch_norm", _is_no_slower),
    rounds=True,
)
def fold_conv_bn(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(affine_channel(chain.end), rounds=True)
def fold_conv_affine_channel(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(scale(chain.end, out=ANY), when=chain.saves_a_node, rounds=True)
def fold_conv_scale(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(with_constant(chain.end, out=ANY), when=chain.saves_a_node, rounds=True)
def fold_conv_arithmetic(m: Match, new: Builder) -> Value:
    return _fold(m, new)


before = scale(Tensor(dtype=WIDE))


def _saves_a_node(m: Match) -> bool:
    """An offset becomes a bias, which costs nothing only where it merges with what follows."""
    users = list(m.root.output().users)
    if m[before].attr("bias") == 0:
        return True
    if len(users) != 1:
        return False
    if users[0].type == "batch_norm":
        return _bias_is_fast(m, m.root)
    return users[0].type == "elementwise_add" and any(value.is_const for value in users[0].input_values)


def _pads_no_offset(m: Match) -> bool:
    algorithm = m.root.attr("padding_algorithm")
    unpadded = algorithm == "VALID" or (algorithm == "EXPLICIT" and not any(m.root.attr("paddings")))
    return unpadded or m[before].attr("bias") == 0


def _offset_is_modest(m: Match) -> bool:
    step = affine_of(m[before])
    return bool(abs(step.offset) <= MAX_CANCELLATION * abs(step.gain))


@rule(
    conv.add_input("Input", before["Out"]).add_output("Output", ANY),
    Where("a scale with a bias meets no padding, which would lack that bias", _pads_no_offset),
    Where(f"the bias is at most {MAX_CANCELLATION} times the scale", _offset_is_modest),
    when=_saves_a_node,
    rounds=True,
)
def fold_scale_conv(m: Match, new: Builder) -> Value:
    step, weights = affine_of(m[before]), m.root.const("Filter")
    scaled = scale_weights(new, m.root.input("Filter"), step.gain)
    y = new.clone(m.root, Input=m[before].input("X"), Filter=scaled)
    sums = weights.sum(axis=tuple(range(1, weights.ndim)), dtype=np.float64)
    return _add_bias(m, new, y, sums * step.offset, _channel_axis(m.root))


biased = with_constant(conv["Output"] | deconv["Output"], ("add",), ANY)


def _bias(m: Match) -> Array:
    """The root's constant, if it is a bias of several channels that come first."""
    layer, offset = _layer(m), affine_of(m.root).offset
    rank = layer.const("Filter").ndim
    if (
        _channel_axis(layer) != 1
        or offset.size == 1
        or offset.shape[1 - rank :] != (offset.size, *[1] * (rank - 2))
    ):
        raise Refuse("it is not a bias")
    return m.root.const("Y").reshape(-1)


def _is_narrow(m: Match) -> bool:
    return m.format == "pir" and _bias(m).size > 1 and not _is_wide(m.root)


def _has_a_faster_form(m: Match) -> bool:
    if m.format == "pir":
        return _is_narrow(m) and _bias_is_fast(m, _layer(m))
    return _bias(m).shape != m.root.const("Y").shape and _bias_is_fast(m, _layer(m))


def _with_bias_form(m: Match, new: Builder) -> Value:
    bias = _bias(m)
    if m.format == "pir":
        bias = bias.reshape(1, -1, *[1] * (_layer(m).const("Filter").ndim - 2))
    return new.op(m.root.type, {"X": new.clone(_layer(m)), "Y": bias}, {"axis": -1 if bias.ndim > 1 else 1})


@rule(biased, when=_has_a_faster_form)
def reshape_conv_bias(m: Match, new: Builder) -> Value:
    return _with_bias_form(m, new)


def _loses_its_fusion(m: Match) -> bool:
    """Whether a .pdmodel's bias is going to PIR, where no shape suits it, and nothing more will fold."""
    if m.model.format == "pir" or not _is_narrow(m) or "2d" not in _layer(m).type:
        return False
    folds = ("batch_norm", "affine_channel", "scale", "elementwise_add", "elementwise_mul")
    later = (user for user in m.root.output().users if user.type in folds)
    is_last = not any(
        user.type == "scale" or any(one.is_const for one in user.input_values) for user in later
    )
    return is_last and not _bias_is_fast(m, _layer(m))


@rule(biased.add_input("Y", CONSTANT & Const(dtype="float32") & FITS_X), when=_loses_its_fusion, rounds=True)
def conv_bias_to_batch_norm(m: Match, new: Builder) -> Value:
    bias = _bias(m)
    ones, zeros = np.ones_like(bias), np.zeros_like(bias)
    inputs = {"X": new.clone(_layer(m)), "Scale": ones, "Bias": bias, "Mean": zeros, "Variance": ones}
    attrs = {"epsilon": 0.0, "is_test": True, "data_layout": "NCHW"}
    outputs = dict.fromkeys(("Y", "MeanOut", "VarianceOut"), 1)
    return new.node("batch_norm", inputs, attrs, outputs).outputs["Y"][0]


@rule(biased, when=_is_narrow)
def widen_conv_bias(m: Match, new: Builder) -> Value:
    return _with_bias_form(m, new)


@rule(batch_norm(chain.end), STORED_STATISTICS, when=lambda m: m.format == "pir" and conv in m, rounds=True)
def fold_conv_bn_for_onednn(m: Match, new: Builder) -> Value:
    return _fold(m, new, wide=True)


PASS = Pass(
    "conv",
    [
        fold_conv_bn,
        fold_conv_affine_channel,
        fold_conv_scale,
        fold_conv_arithmetic,
        fold_scale_conv,
        reshape_conv_bias,
        conv_bias_to_batch_norm,
    ],
    "Fold batch_norm, biases and scales into a convolution's filter and one bias.",
)
FOR_ONEDNN = Pass(
    "onednn",
    [widen_conv_bias, fold_conv_bn_for_onednn],
    "In PIR, fold batch_norm and shape biases for oneDNN. Without oneDNN, a batch then runs slower.",
)
