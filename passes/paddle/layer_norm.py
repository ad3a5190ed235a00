"""Recognising layer normalisation where a model computes it step by step.

Earlier rules have turned the addition of epsilon into a `scale`, so the pattern looks for that.
"""

import math

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.affine import Affine, narrow
from opdef.passes.common.constraints import VECTOR, WIDE
from opdef.passes.paddle.affine import affine_of
from opdef.passes.paddle.guards import FITS_X, binary, power, scale, unary, with_constant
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
    Same,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
    rule,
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


def _power(x: Constraint, exponent: float) -> Constraint:
    spelt_out = binary("pow", x, Trigger(Filled(exponent)) & FITS_X, axis=KNOWN)
    return power(x, OneOf(exponent))["Out"] | spelt_out["Out"]


x = Same("x", Tensor(dtype=WIDE))
mean = _mean(x, ANY)
centred = binary("sub", x, mean["Out"], ANY)["Out"]
squared = unary("square", centred)["Out"] | _power(centred, 2) | binary("mul", centred, centred)["Out"]
variance = _mean(squared, PRIVATE)
epsilon = scale(variance["Out"], OneOf(1), Number(at_least=0.0, at_most=float(np.float32(MAX_EPSILON))))
plus_epsilon = epsilon["Out"]
deviation = unary("sqrt", plus_epsilon)["Out"] | _power(plus_epsilon, 0.5)
inverse = (
    unary("rsqrt", plus_epsilon)["Out"]
    | _power(plus_epsilon, -0.5)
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
    return m.format != "pir" or len(m[mean].attr("dim")) == 1


def _flat(array: Array, x: Value, start: int) -> Array:
    """A broadcast constant as layer_norm's Scale or Bias."""
    sizes = [dim for dim in (x.meta.shape or ())[start:] if isinstance(dim, int)]
    if len(sizes) + start != x.meta.rank or math.prod(array.shape[: -len(sizes)]) != 1:
        raise Refuse("the constant must vary only along the normalised axes, and their sizes must be fixed")
    return np.broadcast_to(array.reshape(array.shape[-len(sizes) :]), sizes).reshape(-1)


def _fuse(m: Match, new: Builder) -> Value:
    start = _first_axis(m[mean]) or 0
    inputs = {"X": m[x]}
    if weighted in m:
        inputs["Scale"] = new.const(_flat(affine_of(m[weighted]).gain, m[x], start), m[x].meta.dtype)
    attrs = {"epsilon": m[epsilon].attr("bias"), "begin_norm_axis": start}
    # Paddle's kernel writes Mean and Variance although nothing reads them.
    return new.node("layer_norm", inputs, attrs, {"Y": 1, "Mean": 1, "Variance": 1}).outputs["Y"][0]


LAST_AXES = (
    Where("both means run over the same last axes, and not over all", _reduces_last_axes),
    Where("in PIR they run over one axis, as Paddle's oneDNN kernel fails on more", _runs_with_onednn),
)


@rule(binary("div", numerator, deviation, ANY), *LAST_AXES, rounds=True)
def fuse_layer_norm(m: Match, new: Builder) -> Value:
    return _fuse(m, new)


@rule(binary("mul", numerator, inverse, ANY), *LAST_AXES, rounds=True)
def fuse_layer_norm_rsqrt(m: Match, new: Builder) -> Value:
    return _fuse(m, new)


norm = OpCompat(
    "layer_norm",
    inputs={"X": Tensor(dtype=WIDE), "Scale": ABSENT | VECTOR, "Bias": ABSENT | VECTOR},
    attrs={"begin_norm_axis": Number(at_least=1)} | kept("epsilon"),
    outputs={"Y": PRIVATE},
)


def _fold(m: Match, new: Builder) -> Value:
    view, step = m[norm], affine_of(m.root)
    x, start = view.input("X"), view.attr("begin_norm_axis")
    own, dtype = Affine.of(view.optional("Scale"), view.optional("Bias")), np.dtype(x.meta.dtype)
    whole = own.then(Affine(_flat(step.gain, x, start), _flat(step.offset, x, start)), dtype)
    return new.clone(view, Scale=narrow(whole.gain, dtype), Bias=narrow(whole.offset, dtype))


@rule(scale(norm["Y"], out=ANY), rounds=True)
def fold_layer_norm_scale(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(with_constant(norm["Y"], out=ANY), rounds=True)
def fold_layer_norm_arithmetic(m: Match, new: Builder) -> Value:
    return _fold(m, new)


PASS = Pass(
    "layer_norm",
    [fuse_layer_norm, fuse_layer_norm_rsqrt, fold_layer_norm_scale, fold_layer_norm_arithmetic],
    "Turn a spelt-out layer normalisation, with its scale and bias, into layer_norm.",
)
