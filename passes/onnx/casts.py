"""Removing a Cast that changes nothing, and skipping one that loses nothing."""

import numpy as np
from numpy.typing import DTypeLike
from onnx.helper import np_dtype_to_tensor_dtype

from opdef.passes.onnx.guards import INTEGERS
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


def _keeps_dtype(m: Match) -> bool:
    before, after = m.root.input("input").meta.dtype, m.root.output().meta.dtype
    return before is not None and after is not None and before == after


@rule(cast, when=_keeps_dtype)
def drop_cast_to_same_type(m: Match, new: Builder) -> Value:
    return m.root.input("input")


@rule(cast_like)
def resolve_cast_like(m: Match, new: Builder) -> Value:
    """A Cast no longer needs the other tensor, so it can be folded or merged."""
    to = np_dtype_to_tensor_dtype(np.dtype(m.root.input("target_type").meta.dtype))
    return new.op("Cast", {"input": m.root.input("input")}, {"to": to})


def _holds(wide: DTypeLike, narrow: DTypeLike) -> bool:
    """Whether every value of one type is a value of another. NumPy alone takes int64 to fit in float64."""
    wide, narrow = np.dtype(wide), np.dtype(narrow)
    return bool(np.can_cast(narrow, wide)) and not (
        narrow.kind in "iu" and narrow.itemsize == wide.itemsize and wide.kind == "f"
    )


def _dtypes(m: Match) -> list[np.dtype[np.generic]]:
    values = (m[cast].input("input"), m[cast].output(), m.root.output())
    return [np.dtype(value.meta.dtype) for value in values]


def _first_is_exact(m: Match) -> bool:
    source, middle, _ = _dtypes(m)
    return _holds(middle, source)


def _overflows_alike(m: Match) -> bool:
    """An integer wraps around in a narrower type, but a float that is out of range gives anything."""
    source, middle, target = _dtypes(m)
    return target.kind not in "iu" or middle.kind != "f" or _holds(target, source)


@rule(
    cast.add_input("input", cast["output"]),
    Where("the first Cast loses nothing", _first_is_exact),
    Where("a number that overflows the last type does so in the same way", _overflows_alike),
)
def merge_casts(m: Match, new: Builder) -> Value:
    source, _, target = _dtypes(m)
    return m[cast].input("input") if source == target else new.clone(m.root, input=m[cast].input("input"))


PASSES = (
    Pass(
        "cast_cast",
        [drop_cast_to_same_type, resolve_cast_like, merge_casts],
        "Turn CastLike into Cast; remove a Cast to the same type, and a lossless Cast before another.",
    ),
)
