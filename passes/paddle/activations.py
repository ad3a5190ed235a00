"""Recognising hard_sigmoid, hard_swish and swish where a model computes them step by step.

Earlier rules have turned arithmetic with one number into `scale`, so the patterns look for that.
"""

from opdef.passes.common.affine import Affine
from opdef.passes.common.constraints import WIDE
from opdef.passes.paddle.affine import affine_of
from opdef.passes.paddle.guards import FITS_X, binary, scale, unary
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    PRIVATE,
    Builder,
    Constraint,
    Filled,
    Match,
    Near,
    OneOf,
    OpCompat,
    Pass,
    Same,
    Tensor,
    Trigger,
    Value,
    rule,
)

# A sixth in a 32-bit attribute is too coarse for float64.
FLOAT32 = Tensor(dtype="float32")
SIXTH = Near(1 / 6)


def _clip(x: Constraint, top: Constraint, out: Constraint = PRIVATE) -> OpCompat:
    return OpCompat(
        "clip",
        inputs={"X": x, "Min": ABSENT, "Max": ABSENT},
        attrs={"min": OneOf(0), "max": top},
        outputs={"Out": out},
    )


def _relu6(x: Constraint) -> Constraint:
    bounded = unary("brelu", x).add_attr("t_min", OneOf(0)).add_attr("t_max", OneOf(6))
    return unary("relu6", x)["Out"] | _clip(x, OneOf(6))["Out"] | bounded["Out"]


def _times_a_sixth(x: Constraint, out: Constraint, sixth: Constraint = SIXTH) -> OpCompat:
    return scale(x, sixth, OneOf(0), out)


def _over_six(x: Constraint, out: Constraint) -> OpCompat:
    return binary("div", x, Trigger(Filled(6)) & FITS_X, out, KNOWN)


def _hard_sigmoid(new: Builder, x: Value, step: Affine) -> Value:
    return new.op("hard_sigmoid", {"X": x}, {"slope": step.gain.flat[0], "offset": step.offset.flat[0]})


ramp = scale(FLOAT32)


@rule(_clip(ramp["Out"], Trigger(OneOf(1)), ANY), rounds=True)
def fuse_clipped_scale(m: Match, new: Builder) -> Value:
    return _hard_sigmoid(new, m[ramp].input("X"), affine_of(m[ramp]))


bare = Same("the input of relu6", FLOAT32)
bounded = _relu6(ramp["Out"] | bare)


def _from_relu6(m: Match, new: Builder) -> Value:
    sixth = affine_of(m.root)
    if ramp in m:
        return _hard_sigmoid(new, m[ramp].input("X"), affine_of(m[ramp]).then(sixth, "float32"))
    return _hard_sigmoid(new, m[bare], sixth)


@rule(_times_a_sixth(bounded, ANY, Trigger(SIXTH)), rounds=True)
def fuse_hard_sigmoid_scaled(m: Match, new: Builder) -> Value:
    return _from_relu6(m, new)


@rule(_over_six(bounded, ANY), rounds=True)
def fuse_hard_sigmoid_divided(m: Match, new: Builder) -> Value:
    return _from_relu6(m, new)


x = Same("x", FLOAT32)
gate = _relu6(scale(x, OneOf(1), OneOf(3))["Out"])
gated = binary("mul", x, gate)["Out"]
x_sixth = _times_a_sixth(x, PRIVATE)["Out"] | _over_six(x, PRIVATE)["Out"]
hard_gate = unary("hard_sigmoid", x).add_attr("slope", SIXTH).add_attr("offset", Near(0.5))


@rule(binary("mul", x, hard_gate["Out"], ANY), rounds=True)
def fuse_hard_swish(m: Match, new: Builder) -> Value:
    return new.op("hard_swish", {"X": m[x]})


@rule(_times_a_sixth(gated, ANY), rounds=True)
def fuse_hard_swish_scaled(m: Match, new: Builder) -> Value:
    return new.op("hard_swish", {"X": m[x]})


@rule(_over_six(gated, ANY), rounds=True)
def fuse_hard_swish_divided(m: Match, new: Builder) -> Value:
    return new.op("hard_swish", {"X": m[x]})


@rule(binary("mul", x_sixth, gate, ANY), rounds=True)
def fuse_hard_swish_sixth_first(m: Match, new: Builder) -> Value:
    return new.op("hard_swish", {"X": m[x]})


z = Same("x", Tensor(dtype=WIDE))


@rule(binary("mul", z, unary("sigmoid", z)["Out"], ANY), rounds=True)
def fuse_swish(m: Match, new: Builder) -> Value:
    return new.op("swish", {"X": m[z]})


PASS = Pass(
    "activations",
    [
        fuse_hard_swish, fuse_hard_swish_scaled, fuse_hard_swish_divided, fuse_hard_swish_sixth_first,
        fuse_hard_sigmoid_scaled, fuse_hard_sigmoid_divided, fuse_clipped_scale, fuse_swish,
    ],
    "Turn spelt-out hard_swish, hard_sigmoid and swish into their ops.",
)  # fmt: skip
