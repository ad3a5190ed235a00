"""Arithmetic with constants: written as `scale` where one number does, and merged where it repeats."""

import math

import numpy as np

from opdef.passes.algebra import Affine, narrow
from opdef.passes.paddle.affine import affine_of, cancels_little
from opdef.passes.paddle.guards import (
    CONSTANTS_FIT,
    MODERATE,
    WIDE_FLOATS,
    binary,
    fits_attribute,
    is_uniform,
    placed_constant,
    scale,
    with_constant,
)
from opdef.rewrite import (
    ANY,
    KNOWN,
    Builder,
    Const,
    Match,
    Pass,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)

FLOAT = Tensor(dtype=WIDE_FLOATS)
ONE_NUMBER = Trigger(Const() & Satisfies("one number, repeated", lambda y: is_uniform(y.const)))


def _emit(new: Builder, x: Value, step: Affine) -> Value:
    gain, offset = step.gain.flat[0], step.offset.flat[0] or 0.0
    # Zero times a negative number is -0.0, which adding a bias of 0.0 afterwards would turn into 0.0.
    after = bool(offset or gain > 0)
    return new.op("scale", {"X": x}, {"scale": gain, "bias": offset, "bias_after_scale": after})


def _is_exactly_a_scale(m: Match) -> bool:
    step = affine_of(m.root)
    gain, offset = step.gain.flat[0], step.offset.flat[0]
    # Any other reciprocal is rounded, so that floor(x / 7) could change.
    divides_exactly = m.root.type != "elementwise_div" or abs(math.frexp(gain)[0]) == 0.5
    return divides_exactly and fits_attribute([gain, offset], np.float64)


@rule(with_constant(Trigger(FLOAT), out=ANY).add_input("Y", ONE_NUMBER), when=_is_exactly_a_scale)
def arithmetic_to_scale(m: Match, new: Builder) -> Value:
    return _emit(new, m.root.input("X"), affine_of(m.root))


def _is_exactly_an_exponent(m: Match) -> bool:
    return placed_constant(m.root) is not None and fits_attribute(m.root.const("Y").flat[0], np.float64)


@rule(binary("pow", Trigger(FLOAT), ONE_NUMBER, ANY, KNOWN), when=_is_exactly_an_exponent)
def elementwise_pow_to_pow(m: Match, new: Builder) -> Value:
    return new.op("pow", {"X": m.root.input("X")}, {"factor": m.root.const("Y").flat[0]})


first = scale(FLOAT)
second = scale(first["Out"], MODERATE, out=ANY)


def _merged(m: Match) -> Affine:
    return affine_of(m[first]).then(affine_of(m.root))


@rule(
    second,
    Where(
        "the offsets do not nearly cancel", lambda m: cancels_little(affine_of(m[first]), affine_of(m.root))
    ),
    Where(
        "32-bit attributes can hold the merged scale and bias",
        lambda m: fits_attribute([_merged(m).gain, _merged(m).offset], m[first].input("X").meta.dtype),
    ),
)
def merge_scales(m: Match, new: Builder) -> Value:
    return _emit(new, m[first].input("X"), _merged(m))


earlier = with_constant(FLOAT, ("add", "mul"))
later = with_constant(earlier["Out"], ("add", "mul"), out=ANY)


def _grows_no_constant(m: Match) -> bool:
    shapes = [affine_of(view).gain.shape for view in (m[earlier], m.root)]
    return math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes))


def _stays_moderate(m: Match) -> bool:
    steps = affine_of(m[earlier]), affine_of(m.root)
    sizes = (np.abs(step.gain) for step in steps)
    return cancels_little(*steps) and all(((s == 0) | ((s > 1e-12) & (s < 1e12))).all() for s in sizes)


@rule(
    later,
    CONSTANTS_FIT,
    Where("the merged constant is no larger than either of the two", _grows_no_constant),
    Where("the constants neither nearly cancel nor risk overflow", _stays_moderate),
    when=lambda m: m.root.type == m[earlier].type,
)
def merge_arithmetic(m: Match, new: Builder) -> Value:
    both, x = affine_of(m[earlier]).then(affine_of(m.root)), m[earlier].input("X")
    constant = narrow(both.offset if m.root.type == "elementwise_add" else both.gain, m.root.const("Y").dtype)
    return new.op(m.root.type, {"X": x, "Y": new.const(constant)}, {"axis": -1})


PASS = Pass(
    "scales",
    [arithmetic_to_scale, elementwise_pow_to_pow, merge_scales, merge_arithmetic],
    "Write arithmetic with one number as scale or pow, and merge steps that follow each other.",
)
