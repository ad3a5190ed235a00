"""Folding a per-channel map (BatchNormalization, or arithmetic with a constant) into the layer before it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.algebra import Affine, narrow, scale_along, scale_transposed_filter, varies_only_along
from opdef.passes.onnx.guards import CONSTANT, WIDE, WINDOW, binary, is_in_order, reshape
from opdef.rewrite import (
    ABSENT,
    ANY,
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
    Rule,
    Tensor,
    Value,
    Where,
    kept,
)

MIB = 1 << 20
MAX_COPIED_WEIGHT = 1 * MIB  # that is copied although another node goes on using the original
MAX_COPIES = 256 * MIB  # in all, of a weight whose every user folds

VECTOR = Const(rank=1, dtype=WIDE)
STATISTICS = ("scale", "B", "input_mean", "input_var")


def _batch_norm(x: Constraint, y: Constraint) -> OpCompat:
    return OpCompat(
        "BatchNormalization",
        inputs={"X": x} | dict.fromkeys(STATISTICS, VECTOR),
        attrs={"epsilon": Number(), "momentum": ANY, "spatial": OneOf(1), "training_mode": OneOf(0)},
        # Before opset 14, merely asking for one of these switches to the batch's own statistics.
        outputs={"Y": y} | dict.fromkeys(("running_mean", "running_var", "saved_mean", "saved_var"), ABSENT),
    )


conv = OpCompat(
    ("Conv", "ConvTranspose"),
    inputs={"X": Tensor(), "W": Const(rank=(3, 4, 5), dtype=WIDE), "B": ABSENT | VECTOR},
    attrs=WINDOW | kept("output_padding", "output_shape") | {"group": Number(at_least=1)},
    outputs={"Y": PRIVATE},
)
gemm = OpCompat(
    "Gemm",
    inputs={"A": Tensor(), "B": Const(rank=2, dtype=WIDE), "C": ABSENT | Const(rank=(0, 1, 2))},
    attrs=kept("alpha", "transA") | {"beta": Number(), "transB": OneOf(0, 1)},
    outputs={"Y": PRIVATE},
)
matmul = OpCompat(
    "MatMul", inputs={"A": Tensor(), "B": CONSTANT & Const(rank=2, dtype=WIDE)}, outputs={"Y": PRIVATE}
)
norm = _batch_norm(Tensor(rank=(2, 3, 4, 5), dtype=WIDE), PRIVATE)
regrouped = reshape(gemm["Y"], PRIVATE)


@dataclass(frozen=True)
class Layer:
    """An op that can take in a per-channel map."""

    name: str
    guard: OpCompat
    weights: str
    axis: int  # of the channels in its output
    channels: Callable[[NodeView], int | None]  # None if its constants disagree about that
    fold: Callable[[NodeView, Affine, Builder], Value]


def _optional(view: NodeView, name: str) -> Array | None:
    return view.const(name) if view.has(name) else None


def _scaled(view: NodeView, name: str, scaled: Array, new: Builder) -> Value:
    return view.input(name) if scaled is view.const(name) else new.const(scaled)


def _bias(bias: Array | None, affine: Affine, like: Array) -> Array | None:
    return None if bias is None and not affine.offset.any() else narrow(affine(bias), like.dtype)


def _conv_channels(view: NodeView) -> int | None:
    (first, second, *_), groups, bias = view.const("W").shape, view.attr("group"), _optional(view, "B")
    channels: int = first if view.type == "Conv" else second * groups
    return channels if first % groups == 0 and (bias is None or bias.size == channels) else None


def _fold_into_conv(view: NodeView, affine: Affine, new: Builder) -> Value:
    weights = view.const("W")
    if (affine.gain == 1).all():
        scaled = weights
    elif view.type == "Conv":
        scaled = scale_along(weights, affine.gain)
    else:
        scaled = scale_transposed_filter(weights, affine.gain, view.attr("group"))
    bias = _bias(_optional(view, "B"), affine, weights)
    return new.clone(view, W=_scaled(view, "W", scaled, new), B=bias)


def _gemm_channels(view: NodeView) -> int | None:
    channels: int = view.const("B").shape[1 - view.attr("transB")]
    return channels if not view.has("C") or view.const("C").shape[-1:] in ((), (1,), (channels,)) else None


def _fold_into_gemm(view: NodeView, affine: Affine, new: Builder) -> Value:
    weights = view.const("B")
    scaled = scale_along(weights, affine.gain, 1 - view.attr("transB"))
    with np.errstate(all="ignore"):
        bias = view.const("C").astype(np.float64) * view.attr("beta") if view.has("C") else None
    return new.clone(view, B=_scaled(view, "B", scaled, new), C=_bias(bias, affine, weights), beta=None)


def _fold_into_matmul(view: NodeView, affine: Affine, new: Builder) -> Value:
    weights = view.const("B")
    scaled = _scaled(view, "B", scale_along(weights, affine.gain, -1), new)
    if (bias := _bias(None, affine, weights)) is None:
        return new.clone(view, B=scaled)
    return new.op("Gemm", {"A": view.input("A"), "B": scaled, "C": bias})


def _norm_channels(view: NodeView) -> int | None:
    sizes = {view.const(name).size for name in STATISTICS}
    return sizes.pop() if len(sizes) == 1 else None


def _fold_into_norm(view: NodeView, affine: Affine, new: Builder) -> Value:
    scale, bias = view.const("scale"), view.const("B")
    return new.clone(view, scale=scale_along(scale, affine.gain), B=narrow(affine(bias), bias.dtype))


CONV = Layer("conv", conv, "W", 1, _conv_channels, _fold_into_conv)
GEMM = Layer("gemm", gemm, "B", -1, _gemm_channels, _fold_into_gemm)
MATMUL = Layer("matmul", matmul, "B", -1, lambda view: view.const("B").shape[1], _fold_into_matmul)
NORM = Layer("bn", norm, "scale", 1, _norm_channels, _fold_into_norm)


def _will_fold(user_outputs: list[Value]) -> bool:
    followers = [follower for value in user_outputs for follower in value.users]
    return len(followers) == 1 and followers[0].type in ("BatchNormalization", "Mul", "Div")


def _copies_little(layer: Layer) -> Where:
    def test(m: Match) -> bool:
        view = m[layer.guard]
        users, size = view.input(layer.weights).users, view.const(layer.weights).nbytes
        if len(users) == 1 or size <= MAX_COPIED_WEIGHT:
            return True
        return size * (len(users) - 1) <= MAX_COPIES and all(_will_fold(u.output_values) for u in users)

    return Where(f"weights of over {MAX_COPIED_WEIGHT // MIB} MiB are not shared with other nodes", test)


def _batch_norm_rule(layer: Layer) -> Rule:
    root = _batch_norm(layer.guard["Y"], ANY)

    def has_the_same_channels(m: Match) -> bool:
        channels = layer.channels(m[layer.guard])
        # MatMul, and Gemm from opset 29, take an input of any rank.
        on_axis_1 = layer.axis == 1 or m[layer.guard].input("A").meta.rank == 2
        return on_axis_1 and channels is not None and channels == _norm_channels(m.root)

    def fold(m: Match, new: Builder) -> Value:
        scale, bias, mean, variance = map(m.root.const, STATISTICS)
        affine = Affine.of_batch_norm(scale, bias, mean, variance, m.root.attr("epsilon"))
        return layer.fold(m[layer.guard], affine, new)

    where = Where("it normalises the layer's output channels", has_the_same_channels)
    return Rule(f"fold_{layer.name}_bn", root, fold, (where, _copies_little(layer)))


def _arithmetic_rule(layer: Layer, *ops: str) -> Rule:
    output = gemm["Y"] | regrouped["reshaped"] if layer is GEMM else layer.guard["Y"]
    root = binary(ops, output, CONSTANT, ANY)

    def is_per_channel(m: Match) -> bool:
        view, shape = m[layer.guard], m.root.input("A").meta.shape
        channels = layer.channels(view)
        if channels is None or (regrouped in m and (shape or ())[-1:] != (channels,)):
            return False
        rank = view.const("W").ndim if layer is CONV else len(shape or "?")
        return varies_only_along(m.root.const("B").shape, rank, layer.axis, channels)

    def fold(m: Match, new: Builder) -> Value:
        view = m[layer.guard]
        constant = np.broadcast_to(m.root.const("B").reshape(-1), layer.channels(view) or 0)
        folded = layer.fold(view, _as_affine(m.root.type, constant.astype(np.float64)), new)
        return new.clone(m[regrouped], data=folded) if regrouped in m else folded

    where = [Where("the constant varies along the layer's output channels alone", is_per_channel)]
    if "Mul" in ops:
        where.append(_copies_little(layer))
    return Rule(f"fold_{layer.name}_{ops[0].lower()}", root, fold, tuple(where), is_in_order)


def _as_affine(op: str, constant: Array) -> Affine:
    if op in ("Add", "Sub"):
        return Affine.shifting(constant if op == "Add" else -constant)
    with np.errstate(all="ignore"):
        return Affine.scaling(constant if op == "Mul" else 1 / constant)


PASSES = (
    Pass("conv_bn", [_batch_norm_rule(CONV)], "Fold BatchNormalization into Conv or ConvTranspose."),
    Pass(
        "conv_mul",
        [_arithmetic_rule(CONV, "Mul", "Div")],
        "Fold a per-channel Mul or Div into Conv or ConvTranspose.",
    ),
    Pass(
        "conv_add",
        [_arithmetic_rule(CONV, "Add", "Sub")],
        "Fold a per-channel Add or Sub into the bias of Conv or ConvTranspose.",
    ),
    Pass(
        "gemm_bn",
        [_batch_norm_rule(GEMM), _batch_norm_rule(MATMUL)],
        "Fold BatchNormalization into Gemm or MatMul.",
    ),
    Pass(
        "gemm_mul",
        [
            _arithmetic_rule(GEMM, "Mul", "Div"),
            _arithmetic_rule(GEMM, "Add", "Sub"),
            _arithmetic_rule(MATMUL, "Mul", "Div"),
        ],
        "Fold per-column arithmetic into Gemm or MatMul.",
    ),
    Pass(
        "bn_affine",
        [_arithmetic_rule(NORM, "Mul", "Div"), _arithmetic_rule(NORM, "Add", "Sub"), _batch_norm_rule(NORM)],
        "Fold per-channel arithmetic into BatchNormalization.",
    ),
)
