"""Arithmetic with constants: written as `scale` where one number does, and merged where it repeats."""

import math

import numpy as np

from opdef.passes.common.affine import Affine, narrow
from opdef.passes.common.constraints import WIDE
from opdef.passes.common.zeros import zero_sign_is_unseen
from opdef.passes.paddle.affine import affine_of
from opdef.passes.paddle.guards import (
    MODERATE,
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
    Refuse,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)

FLOAT = Tensor(dtype=WIDE)
ONE_NUMBER = Trigger(Const() & Satisfies("one number, repeated", lambda y: is_uniform(y.const)))


def _emit(new: Builder, x: Value, step: Affine) -> Value:
    gain, offset = step.gain.flat[0], step.offset.flat[0] or 0.0
    # Zero times a negative number is -0.0, which adding a bias of 0.0 afterwards would turn into 0.0.
    after = bool(offset or gain > 0)
    return new.op("scale", {"X": x}, {"scale": gain, "bias": offset, "bias_after_scale": after})


def _is_a_scale(m: Match) -> bool:
    step, layer = affine_of(m.root), m.root.input("X").producer
    gain, offset = step.gain.flat[0], step.offset.flat[0]
    if offset and step.offset.size > 1 and layer and layer.has("convolution", "product"):
        return False  # Paddle fuses a bias into its layer, but not a scale
    # Any other reciprocal is rounded, so that floor(x / 7) could change.
    divides_exactly = m.root.type != "elementwise_div" or abs(math.frexp(gain)[0]) == 0.5
    return divides_exactly and fits_attribute([gain, offset], np.float64)


def _adds_zero(m: Match) -> bool:
    """A scale always adds its bias, and adding 0.0 turns -0.0 into 0.0."""
    return not affine_of(m.root).offset.any()


@rule(
    with_constant(Trigger(FLOAT), out=ANY).add_input("Y", ONE_NUMBER),
    zero_sign_is_unseen(_adds_zero),
    when=_is_a_scale,
    rounds=_adds_zero,
)
def arithmetic_to_scale(m: Match, new: Builder) -> Value:
    return _emit(new, m.root.input("X"), affine_of(m.root))


def _is_a_factor(m: Match) -> bool:
    """Paddle's pow drops the sign of -inf and of -0.0 under an odd exponent, and elementwise_pow keeps it."""
    exponent = m.root.const("Y").flat[0]
    is_signless = fits_attribute(exponent, np.float64) and (exponent % 2 != 1 or exponent == 1)
    return is_signless and placed_constant(m.root) is not None


@rule(binary("pow", Trigger(FLOAT), ONE_NUMBER, ANY, KNOWN), when=_is_a_factor, rounds=True)
def elementwise_pow_to_pow(m: Match, new: Builder) -> Value:
    return new.op("pow", {"X": m.root.input("X")}, {"factor": m.root.const("Y").flat[0]})


first = scale(FLOAT)


@rule(scale(first["Out"], MODERATE, out=ANY), rounds=True)
def merge_scales(m: Match, new: Builder) -> Value:
    x = m[first].input("X")
    both = affine_of(m[first]).then(affine_of(m.root), np.dtype(x.meta.dtype))
    if not fits_attribute([both.gain, both.offset], x.meta.dtype):
        raise Refuse("32-bit attributes cannot hold the merged scale and bias")
    return _emit(new, x, both)


earlier = with_constant(FLOAT, ("add", "mul"))


def _grows_no_constant(m: Match) -> bool:
    shapes = [np.broadcast(step.gain, step.offset).shape for step in map(affine_of, (m[earlier], m.root))]
    return math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes))


def _stays_moderate(m: Match) -> bool:
    gains = (np.abs(affine_of(view).gain) for view in (m[earlier], m.root))
    return all(((gain == 0) | ((gain > 1e-12) & (gain < 1e12))).all() for gain in gains)


@rule(
    with_constant(earlier["Out"], ("add", "mul"), out=ANY),
    Where("the merged constant is no larger than either of the two", _grows_no_constant),
    Where("the factors do not risk overflow or underflow", _stays_moderate),
    when=lambda m: m.root.type == m[earlier].type,
    rounds=True,
)
def merge_arithmetic(m: Match, new: Builder) -> Value:
    dtype = m.root.const("Y").dtype
    both = affine_of(m[earlier]).then(affine_of(m.root), dtype)
    constant = narrow(both.offset if m.root.type == "elementwise_add" else both.gain, dtype)
    return new.op(m.root.type, {"X": m[earlier].input("X"), "Y": new.const(constant)}, {"axis": -1})


PASS = Pass(
    "scales",
    [arithmetic_to_scale, elementwise_pow_to_pow, merge_scales, merge_arithmetic],
    "Write arithmetic with one number as scale or pow, and merge steps that follow each other.",
)
