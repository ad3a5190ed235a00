"""Removing a Cast that changes nothing, and skipping one that loses nothing."""

import numpy as np

from opdef.graph.onnx.tensors import type_code
from opdef.passes.common.casts import is_lossless, same_dtype
from opdef.passes.common.constraints import INTEGERS
from opdef.rewrite import ANY, FLOATS, Builder, Match, OpCompat, Pass, Tensor, Value, Where, rule

# Strings and the narrow floats have rules of their own, and `saturate` and `round_mode` apply only there.
PLAIN = Tensor(dtype=("bool", *INTEGERS, *FLOATS))
NARROW_FLOAT_OPTIONS = {"saturate": ANY, "round_mode": ANY}

cast = OpCompat(
    "Cast", inputs={"input": PLAIN}, attrs={"to": ANY} | NARROW_FLOAT_OPTIONS, outputs={"output": PLAIN}
)
cast_like = OpCompat(
    "CastLike",
    inputs={"input": PLAIN, "target_type": PLAIN},
    attrs=NARROW_FLOAT_OPTIONS,
    outputs={"output": ANY},
)


@rule(cast, when=lambda m: same_dtype(m.root.input("input"), m.root.output()))
def drop_cast_to_same_type(m: Match, new: Builder) -> Value:
    return m.root.input("input")


@rule(cast_like)
def resolve_cast_like(m: Match, new: Builder) -> Value:
    """A Cast no longer needs the other tensor, so it can be folded or merged."""
    to = type_code(np.dtype(m.root.input("target_type").meta.dtype))
    return new.op("Cast", {"input": m.root.input("input")}, {"to": to})


def _overflows_alike(m: Match) -> bool:
    """An integer wraps around in a narrower type, but a float that is out of range gives anything."""
    middle, target = (np.dtype(view.output().meta.dtype) for view in (m[cast], m.root))
    return (
        target.kind not in "iu" or middle.kind != "f" or is_lossless(m[cast].input("input"), m.root.output())
    )


@rule(
    cast.add_input("input", cast["output"]),
    Where("the first Cast loses nothing", lambda m: is_lossless(m[cast].input("input"), m[cast].output())),
    Where("a number that overflows the last type does so in the same way", _overflows_alike),
)
def merge_casts(m: Match, new: Builder) -> Value:
    x = m[cast].input("input")
    return x if same_dtype(x, m.root.output()) else new.clone(m.root, input=x)


PASSES = (
    Pass(
        "cast_cast",
        [drop_cast_to_same_type, resolve_cast_like, merge_casts],
        "Turn CastLike into Cast; remove a Cast to the same type, and a lossless Cast before another.",
    ),
)
