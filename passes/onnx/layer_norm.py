"""Recognising LayerNormalization: first the normalisation alone, then the scale and the bias after it."""

import math

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.affine import Affine, narrow
from opdef.passes.common.constraints import CONSTANT, RANKED, SINGLE, WIDE, BroadcastsInto
from opdef.passes.common.layout import broadcasts_into
from opdef.passes.onnx.guards import binary, opset, positive_axes, power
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
    Same,
    Tensor,
    Value,
    Where,
    kept,
    rule,
)

MAX_SCALE_SIZE = 1 << 18


def _mean(data: Constraint) -> OpCompat:
    return OpCompat(
        "ReduceMean",
        inputs={"data": data, "axes": Const(rank=1)},
        attrs={"keepdims": OneOf(1), "noop_with_empty_axes": ANY},  # there are axes, so it cannot matter
        outputs={"reduced": PRIVATE},
    )


# LayerNormalization takes its statistics in float32, whatever the type of its input.
x = Same("x", Tensor(dtype="float32") & RANKED)
mean = _mean(x)
centred = binary("Sub", x, mean["reduced"])["C"]
variance = _mean(power(centred, 2)["Z"] | binary("Mul", centred, centred)["C"])
plus_epsilon = binary("Add", variance["reduced"], SINGLE & Number(at_least=0) & BroadcastsInto("A"))
deviation = OpCompat("Sqrt", inputs={"X": plus_epsilon["C"]}, outputs={"Y": PRIVATE})
inverse = OpCompat("Reciprocal", inputs={"X": deviation["Y"]}, outputs={"Y": PRIVATE})


def _axes(view: NodeView) -> list[int]:
    return sorted(positive_axes(view.attr("axes"), view.input("data").meta.rank))


def _reduces_last_axes(m: Match) -> bool:
    axes = _axes(m[mean])
    return bool(axes) and axes == _axes(m[variance]) == list(range(axes[0], m[x].meta.rank or 0))


def _normalised_shape(m: Match) -> list[int]:
    """With 0 for a size that is not known."""
    return [dim if isinstance(dim, int) else 0 for dim in (m[x].meta.shape or ())[_axes(m[mean])[0] :]]


NORMALISES = (
    Where("both means are over the same last axes", _reduces_last_axes),
    Where(
        f"those axes are known to hold 1 to {MAX_SCALE_SIZE} elements",
        lambda m: 0 < math.prod(_normalised_shape(m)) <= MAX_SCALE_SIZE,
    ),
)


def _normalised(m: Match, new: Builder) -> Value:
    shape = _normalised_shape(m)
    attrs = {"axis": -len(shape), "epsilon": m[plus_epsilon].const("B").item()}
    return new.op("LayerNormalization", {"X": m[x], "Scale": np.ones(shape, np.float32)}, attrs)


@rule(binary("Div", centred, deviation["Y"], ANY), *NORMALISES, when=lambda m: opset(m) >= 17, rounds=True)
def fuse_layer_norm(m: Match, new: Builder) -> Value:
    return _normalised(m, new)


@rule(binary("Mul", centred, inverse["Y"], ANY), *NORMALISES, when=lambda m: opset(m) >= 17, rounds=True)
def fuse_layer_norm_reciprocal(m: Match, new: Builder) -> Value:
    return _normalised(m, new)


norm = OpCompat(
    "LayerNormalization",
    inputs={"X": RANKED, "Scale": Const(dtype=WIDE), "B": ABSENT | Const()},
    attrs=kept("epsilon", "stash_type") | {"axis": Number()},
    outputs={"Y": PRIVATE, "Mean": ABSENT, "InvStdDev": ABSENT},
)


def _fits_the_scale(m: Match) -> bool:
    shape, scale = m[norm].input("X").meta.shape or (), m[norm].const("Scale").shape
    padded = (1,) * (len(shape) - len(scale)) + scale
    operands = [m.root.const("B"), *([m[norm].const("B")] if m[norm].has("B") else [])]
    return scale == shape[m[norm].attr("axis") :] and all(broadcasts_into(c.shape, padded) for c in operands)


@rule(
    binary(("Mul", "Add"), norm["Y"], CONSTANT, ANY),
    Where("the constant varies along the normalised axes alone", _fits_the_scale),
    rounds=True,
)
def fold_layer_norm_affine(m: Match, new: Builder) -> Value:
    scale, step = m[norm].const("Scale"), Affine.of_arithmetic(m.root.type.lower(), m.root.const("B"))
    whole = Affine.of(scale, m[norm].optional("B")).then(step, scale.dtype)

    def stored(exact: Array) -> Array:
        flat = np.broadcast_to(exact, np.broadcast_shapes(exact.shape, scale.shape))
        return narrow(flat.reshape(scale.shape), scale.dtype)

    if m.root.type == "Add":
        return new.clone(m[norm], B=stored(whole.offset))
    return new.clone(m[norm], Scale=stored(whole.gain), B=stored(whole.offset) if m[norm].has("B") else None)


PASSES = (
    Pass(
        "layer_norm",
        [fuse_layer_norm, fuse_layer_norm_reciprocal, fold_layer_norm_affine],
        "Recognise LayerNormalization, with its scale and bias, from opset 17.",
    ),
)
