"""Folding a per-channel map (BatchNormalization, or arithmetic with a constant) into the layer before it."""

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.affine import Affine, narrow, scale_weights
from opdef.passes.common.constraints import CONSTANT, VECTOR, WIDE
from opdef.passes.onnx.guards import WINDOW, binary, is_in_order, reshape
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Const,
    Constraint,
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

STATISTICS = ("scale", "B", "input_mean", "input_var")


def _batch_norm(x: Constraint, y: Constraint = ANY, vector: Constraint = VECTOR) -> OpCompat:
    return OpCompat(
        "BatchNormalization",
        inputs={"X": x} | dict.fromkeys(STATISTICS, vector),
        attrs={"epsilon": Number(), "momentum": ANY, "spatial": OneOf(1), "training_mode": OneOf(0)},
        # Before opset 14, merely asking for one of these switches to the batch's own statistics.
        outputs={"Y": y} | dict.fromkeys(("running_mean", "running_var", "saved_mean", "saved_var"), ABSENT),
    )


def _scaling(x: Constraint) -> OpCompat:
    return binary(("Mul", "Div"), x, CONSTANT, ANY)


def _shifting(x: Constraint) -> OpCompat:
    return binary(("Add", "Sub"), x, CONSTANT, ANY)


def _bias_then_root(
    bias: Array | None, root: NodeView, like: Array, rank: int, axis: int, channels: int
) -> Affine:
    """A layer's bias and then the root, as one map of its output channels. `like` has the layer's dtype."""
    if bias is not None and bias.shape[-1:] not in ((), (1,), (channels,)):
        raise Refuse("the layer's bias does not fit its channels")
    if root.type == "BatchNormalization":
        scale, shift, mean, variance = vectors = [root.const(name) for name in STATISTICS]
        if any(vector.size != channels for vector in vectors) or axis % rank != 1:
            raise Refuse("it does not normalise the layer's output channels")
        step = Affine.of_batch_norm(Affine.of(scale, shift), mean, variance, root.attr("epsilon"))
        # Engines normalise float16 in float32, so its offset is not a step that a model can rely on.
        return Affine.of(offset=bias).then(step, np.promote_types(like.dtype, np.float32))
    step = Affine.of_arithmetic(root.type.lower(), root.const("B")).per_channel(rank, axis, channels)
    return Affine.of(offset=bias).then(step, like.dtype)


def _bias(whole: Affine, like: Array, channels: int) -> Array | None:
    shape = np.broadcast_shapes(whole.offset.shape, (channels,))
    return narrow(np.broadcast_to(whole.offset, shape), like.dtype) if whole.offset.any() else None


any_conv = OpCompat(
    ("Conv", "ConvTranspose"),
    inputs={"X": Tensor(), "W": Const(rank=(3, 4, 5), dtype=FLOATS), "B": ABSENT | VECTOR},
    attrs=WINDOW | kept("output_padding", "output_shape") | {"group": Number(at_least=1)},
    outputs={"Y": PRIVATE},
)
conv = any_conv.add_input("W", Const(rank=(3, 4, 5), dtype=WIDE))


def _fold_into_conv(layer: NodeView, root: NodeView, new: Builder) -> Value:
    weights = layer.const("W")
    axis, groups = (0, 1) if layer.type == "Conv" else (1, layer.attr("group"))
    channels = weights.shape[axis] * groups
    whole = _bias_then_root(layer.optional("B"), root, weights, weights.ndim, 1, channels)
    scaled = scale_weights(new, layer.input("W"), whole.gain, axis, groups)
    return new.clone(layer, W=scaled, B=_bias(whole, weights, channels))


@rule(_batch_norm(any_conv["Y"]), rounds=True)
def fold_conv_bn(m: Match, new: Builder) -> Value:
    return _fold_into_conv(m[any_conv], m.root, new)


@rule(_scaling(conv["Y"]), when=is_in_order, rounds=True)
def fold_conv_mul(m: Match, new: Builder) -> Value:
    return _fold_into_conv(m[conv], m.root, new)


@rule(_shifting(conv["Y"]), when=is_in_order, rounds=True)
def fold_conv_add(m: Match, new: Builder) -> Value:
    return _fold_into_conv(m[conv], m.root, new)


any_gemm = OpCompat(
    "Gemm",
    inputs={"A": Tensor(), "B": Const(rank=2, dtype=FLOATS), "C": ABSENT | Const(rank=(0, 1, 2))},
    attrs=kept("alpha", "transA") | {"beta": Number(), "transB": OneOf(0, 1)},
    outputs={"Y": PRIVATE},
)
gemm = any_gemm.add_input("B", Const(rank=2, dtype=WIDE))
regrouped = reshape(gemm["Y"], PRIVATE)


def _rank(root: NodeView) -> int:
    """That of the root's input. MatMul, and Gemm from opset 29, take any."""
    return root.input("X" if root.type == "BatchNormalization" else "A").meta.rank or 1


def _fold_into_gemm(layer: NodeView, root: NodeView, new: Builder) -> Value:
    weights, axis = layer.const("B"), 1 - layer.attr("transB")
    with np.errstate(all="ignore"):
        bias = layer.const("C").astype(np.float64) * layer.attr("beta") if layer.has("C") else None
    whole = _bias_then_root(bias, root, weights, _rank(root), -1, weights.shape[axis])
    scaled = scale_weights(new, layer.input("B"), whole.gain, axis)
    return new.clone(layer, B=scaled, C=_bias(whole, weights, weights.shape[axis]), beta=None)


def _keeps_columns(m: Match) -> bool:
    columns = m[gemm].const("B").shape[1 - m[gemm].attr("transB")]
    return regrouped not in m or (m[regrouped].output().meta.shape or ())[-1:] == (columns,)


KEEPS_COLUMNS = Where("a Reshape between them leaves the columns as they are", _keeps_columns)


def _fold_through_reshape(m: Match, new: Builder) -> Value:
    folded = _fold_into_gemm(m[gemm], m.root, new)
    return new.clone(m[regrouped], data=folded) if regrouped in m else folded


@rule(_batch_norm(any_gemm["Y"]), rounds=True)
def fold_gemm_bn(m: Match, new: Builder) -> Value:
    return _fold_into_gemm(m[any_gemm], m.root, new)


@rule(_scaling(gemm["Y"] | regrouped["reshaped"]), KEEPS_COLUMNS, when=is_in_order, rounds=True)
def fold_gemm_mul(m: Match, new: Builder) -> Value:
    return _fold_through_reshape(m, new)


@rule(_shifting(gemm["Y"] | regrouped["reshaped"]), KEEPS_COLUMNS, when=is_in_order, rounds=True)
def fold_gemm_add(m: Match, new: Builder) -> Value:
    return _fold_through_reshape(m, new)


any_matmul = OpCompat(
    "MatMul", inputs={"A": Tensor(), "B": CONSTANT & Const(rank=2, dtype=FLOATS)}, outputs={"Y": PRIVATE}
)
matmul = any_matmul.add_input("B", CONSTANT & Const(rank=2, dtype=WIDE))


def _fold_into_matmul(layer: NodeView, root: NodeView, new: Builder) -> Value:
    weights = layer.const("B")
    whole = _bias_then_root(None, root, weights, _rank(root), -1, weights.shape[1])
    scaled = scale_weights(new, layer.input("B"), whole.gain, 1)
    if (bias := _bias(whole, weights, weights.shape[1])) is None:
        return new.clone(layer, B=scaled)
    return new.op("Gemm", {"A": layer.input("A"), "B": scaled, "C": bias})


@rule(_batch_norm(any_matmul["Y"]), rounds=True)
def fold_matmul_bn(m: Match, new: Builder) -> Value:
    return _fold_into_matmul(m[any_matmul], m.root, new)


@rule(_scaling(matmul["Y"]), when=is_in_order, rounds=True)
def fold_matmul_mul(m: Match, new: Builder) -> Value:
    return _fold_into_matmul(m[matmul], m.root, new)


norm = _batch_norm(Tensor(rank=(2, 3, 4, 5), dtype=WIDE), PRIVATE, Const(rank=1, dtype=WIDE))


def _fold_into_norm(layer: NodeView, root: NodeView, new: Builder) -> Value:
    bias = layer.const("B")
    if any(layer.const(name).size != bias.size for name in STATISTICS):
        raise Refuse("the first one's parameters differ in length")
    whole = _bias_then_root(bias, root, bias, layer.input("X").meta.rank or 1, 1, bias.size)
    scale = scale_weights(new, layer.input("scale"), whole.gain)
    return new.clone(layer, scale=scale, B=narrow(whole.offset, bias.dtype))


@rule(_scaling(norm["Y"]), when=is_in_order, rounds=True)
def fold_bn_mul(m: Match, new: Builder) -> Value:
    return _fold_into_norm(m[norm], m.root, new)


@rule(_shifting(norm["Y"]), when=is_in_order, rounds=True)
def fold_bn_add(m: Match, new: Builder) -> Value:
    return _fold_into_norm(m[norm], m.root, new)


@rule(_batch_norm(norm["Y"]), rounds=True)
def fold_bn_bn(m: Match, new: Builder) -> Value:
    return _fold_into_norm(m[norm], m.root, new)


PASSES = (
    Pass("conv_bn", [fold_conv_bn], "Fold BatchNormalization into Conv or ConvTranspose."),
    Pass("conv_mul", [fold_conv_mul], "Fold a per-channel Mul or Div into Conv or ConvTranspose."),
    Pass(
        "conv_add", [fold_conv_add], "Fold a per-channel Add or Sub into the bias of Conv or ConvTranspose."
    ),
    Pass("gemm_bn", [fold_gemm_bn, fold_matmul_bn], "Fold BatchNormalization into Gemm or MatMul."),
    Pass(
        "gemm_mul",
        [fold_gemm_mul, fold_gemm_add, fold_matmul_mul],
        "Fold per-column arithmetic into Gemm or MatMul.",
    ),
    Pass(
        "bn_affine",
        [fold_bn_mul, fold_bn_add, fold_bn_bn],
        "Fold per-channel arithmetic into BatchNormalization.",
    ),
)
