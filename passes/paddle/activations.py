"""Spelt-out hard_sigmoid, hard_swish and swish as their ops. Numbers have become `scale` by then."""

from opdef.passes.algebra import Affine
from opdef.passes.paddle.affine import affine_of
from opdef.passes.paddle.guards import CONSTANTS_FIT, WIDE_FLOATS, binary, scale, unary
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
    Rule,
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
    return binary("div", x, Trigger(Filled(6)), out, KNOWN)


def _hard_sigmoid(new: Builder, x: Value, step: Affine) -> Value:
    return new.op("hard_sigmoid", {"X": x}, {"slope": step.gain.flat[0], "offset": step.offset.flat[0]})


ramp = scale(FLOAT32)


@rule(_clip(ramp["Out"], Trigger(OneOf(1)), ANY))
def fuse_clipped_scale(m: Match, new: Builder) -> Value:
    return _hard_sigmoid(new, m[ramp].input("X"), affine_of(m[ramp]))


bare = Same("the input of relu6", FLOAT32)
bounded = _relu6(ramp["Out"] | bare)


def _fuse_hard_sigmoid(m: Match, new: Builder) -> Value:
    sixth = affine_of(m.root)
    if ramp in m:
        return _hard_sigmoid(new, m[ramp].input("X"), affine_of(m[ramp]).then(sixth))
    return _hard_sigmoid(new, m[bare], sixth)


x = Same("x", FLOAT32)
gate = _relu6(scale(x, OneOf(1), OneOf(3))["Out"])
gated = binary("mul", x, gate)["Out"]
x_sixth = _times_a_sixth(x, PRIVATE)["Out"] | _over_six(x, PRIVATE)["Out"]
hard_gate = unary("hard_sigmoid", x).add_attr("slope", SIXTH).add_attr("offset", Near(0.5))


def _fuse_hard_swish(m: Match, new: Builder) -> Value:
    return new.op("hard_swish", {"X": m[x]})


z = Same("x", Tensor(dtype=WIDE_FLOATS))


@rule(binary("mul", z, unary("sigmoid", z)["Out"], ANY))
def fuse_swish(m: Match, new: Builder) -> Value:
    return new.op("swish", {"X": m[z]})


_FIT = (CONSTANTS_FIT,)

PASS = Pass(
    "activations",
    [
        Rule("fuse_hard_swish", binary("mul", x, hard_gate["Out"], ANY), _fuse_hard_swish),
        Rule("fuse_hard_swish_scaled", _times_a_sixth(gated, ANY), _fuse_hard_swish),
        Rule("fuse_hard_swish_divided", _over_six(gated, ANY), _fuse_hard_swish, _FIT),
        Rule("fuse_hard_swish_sixth_first", binary("mul", x_sixth, gate, ANY), _fuse_hard_swish, _FIT),
        Rule("fuse_hard_sigmoid_scaled", _times_a_sixth(bounded, ANY, Trigger(SIXTH)), _fuse_hard_sigmoid),
        Rule("fuse_hard_sigmoid_divided", _over_six(bounded, ANY), _fuse_hard_sigmoid, _FIT),
        fuse_clipped_scale,
        fuse_swish,
    ],
    "Turn spelt-out hard_swish, hard_sigmoid and swish into their ops.",
)
