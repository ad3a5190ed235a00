"""Spelt-out layer normalisation as one op. Numbers have become `scale` and `pow` by the time it is seen."""

import math

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.algebra import Affine, narrow
from opdef.passes.paddle.affine import VECTOR, affine_of, cancels_little
from opdef.passes.paddle.guards import CONSTANTS_FIT, WIDE_FLOATS, binary, power, scale, unary, with_constant
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    PRIVATE,
    Builder,
    Const,
    Constraint,
    Filled,
    Match,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Rule,
    Same,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
)

MAX_EPSILON = 0.001  # Paddle's layer_norm rejects more


def _mean(x: Constraint, out: Constraint) -> OpCompat:
    return OpCompat(
        "reduce_mean",
        inputs={"X": x},
        attrs={"dim": KNOWN, "keep_dim": OneOf(True), "reduce_all": OneOf(False)}
        | dict.fromkeys(("in_dtype", "out_dtype"), OneOf(-1)),
        outputs={"Out": out},
    )


x = Same("x", Tensor(dtype=WIDE_FLOATS))
mean = _mean(x, ANY)
centred = binary("sub", x, mean["Out"], ANY)["Out"]
squared = (
    unary("square", centred)["Out"] | power(centred, OneOf(2))["Out"] | binary("mul", centred, centred)["Out"]
)
variance = _mean(squared, PRIVATE)
epsilon = scale(variance["Out"], OneOf(1), Number(at_least=0.0, at_most=float(np.float32(MAX_EPSILON))))
padded = epsilon["Out"]
deviation = unary("sqrt", padded)["Out"] | power(padded, OneOf(0.5))["Out"]
inverse = (
    unary("rsqrt", padded)["Out"]
    | power(padded, OneOf(-0.5))["Out"]
    | unary("reciprocal", deviation)["Out"]
    | binary("div", Trigger(Filled(1)) & Const(rank=(0, 1)), deviation, axis=OneOf(-1))["Out"]
)
# `weight * (x - mean) / deviation` multiplies first.
weighted = with_constant(centred, ("mul",))
numerator = centred | weighted["Out"]


def _first_axis(view: NodeView) -> int | None:
    """Where the reduced axes begin, if they are the last ones and not all."""
    rank, dims = view.input("X").meta.rank, view.attr("dim")
    if not rank or not isinstance(dims, list) or not all(-rank <= dim < rank for dim in dims):
        return None
    start = rank - len(dims)
    return start if 0 < start < rank and sorted(dim % rank for dim in dims) == [*range(start, rank)] else None


def _reduces_last_axes(m: Match) -> bool:
    return _first_axis(m[mean]) is not None and _first_axis(m[mean]) == _first_axis(m[variance])


def _runs_with_onednn(m: Match) -> bool:
    return m.model.format != "pir" or len(m[mean].attr("dim")) == 1


def _flat(array: Array, x: Value, start: int) -> Array | None:
    """A broadcast constant as layer_norm's Scale or Bias, or None if it varies along an earlier axis."""
    sizes = [dim for dim in (x.meta.shape or ())[start:] if isinstance(dim, int)]
    if len(sizes) + start != x.meta.rank or math.prod(array.shape[: -len(sizes)]) != 1:
        return None
    return np.broadcast_to(array.reshape(array.shape[-len(sizes) :]), sizes).reshape(-1)


def _weight(m: Match) -> Array | None:
    return _flat(affine_of(m[weighted]).gain, m[x], _first_axis(m[mean]) or 0)


def _fuse(m: Match, new: Builder) -> Value:
    weight = _weight(m) if weighted in m else None
    inputs = {"X": m[x], "Scale": None if weight is None else new.const(weight, m[x].meta.dtype)}
    attrs = {"epsilon": m[epsilon].attr("bias"), "begin_norm_axis": _first_axis(m[mean])}
    # Paddle's kernel writes Mean and Variance although nothing reads them.
    return new.node("layer_norm", inputs, attrs, {"Y": 1, "Mean": 1, "Variance": 1}).outputs["Y"][0]


_NORMALISED_AXES = "the constant varies only along the normalised axes, whose sizes are fixed"
_FUSING = (
    Where("both means run over the same last axes, and not over all", _reduces_last_axes),
    Where("in PIR they run over one axis, as Paddle's oneDNN kernel fails on more", _runs_with_onednn),
    CONSTANTS_FIT,
    Where(_NORMALISED_AXES, lambda m: weighted not in m or _weight(m) is not None),
)

norm = OpCompat(
    "layer_norm",
    inputs={"X": Tensor(dtype=WIDE_FLOATS), "Scale": ABSENT | VECTOR, "Bias": ABSENT | VECTOR},
    attrs={"begin_norm_axis": Number(at_least=1)} | kept("epsilon"),
    outputs={"Y": PRIVATE},
)


def _own(m: Match) -> Affine:
    view = m[norm]
    gain, offset = (
        view.const(name) if view.has(name) else np.array(name == "Scale") for name in ("Scale", "Bias")
    )
    return Affine(gain.astype(np.float64), offset.astype(np.float64))


def _step(m: Match) -> Affine | None:
    step, x, start = affine_of(m.root), m[norm].input("X"), m[norm].attr("begin_norm_axis")
    gain, offset = _flat(step.gain, x, start), _flat(step.offset, x, start)
    return None if gain is None or offset is None else Affine(gain, offset)


def _steps(m: Match) -> tuple[Affine, Affine]:
    if (step := _step(m)) is None:
        raise Refuse(f"the guard requires that {_NORMALISED_AXES}")
    return _own(m), step


def _fold(m: Match, new: Builder) -> Value:
    whole, dtype = Affine.then(*_steps(m)), m[norm].input("X").meta.dtype
    assert dtype is not None
    gain, offset = new.const(narrow(whole.gain, dtype)), new.const(narrow(whole.offset, dtype))
    return new.clone(m[norm], Scale=gain, Bias=offset)


_FOLDING = (
    CONSTANTS_FIT,
    Where(_NORMALISED_AXES, _step),
    Where("the offsets do not nearly cancel", lambda m: cancels_little(*_steps(m))),
)

PASS = Pass(
    "layer_norm",
    [
        Rule("fuse_layer_norm", binary("div", numerator, deviation, ANY), _fuse, _FUSING),
        Rule("fuse_layer_norm_rsqrt", binary("mul", numerator, inverse, ANY), _fuse, _FUSING),
        Rule("fold_layer_norm_scale", scale(norm["Y"], out=ANY), _fold, _FOLDING),
        Rule("fold_layer_norm_arithmetic", with_constant(norm["Y"], out=ANY), _fold, _FOLDING),
    ],
    "Turn a spelt-out layer normalisation, with its scale and bias, into layer_norm.",
)
