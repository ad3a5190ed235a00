"""Guards that several families share. Each function gives a new guard, since one guard matches one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.constraints import CONSTANT
from opdef.passes.common.layout import broadcasts_into
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    PRIVATE,
    Constraint,
    Context,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Satisfies,
    Tensor,
    Value,
)

TENSOR = Tensor()

# Beyond this, the order of two multiplications decides whether they overflow or underflow.
MODERATE = OneOf(0.0) | Number(above=1e-12, below=1e12) | Number(above=-1e12, below=-1e-12)
# For operands of one rank, Paddle accepts these two values of `axis`, and they mean the same.
SAME_RANK = OneOf(-1, 0)


def unary(ops: str | Sequence[str], x: Constraint = TENSOR, out: Constraint = PRIVATE) -> OpCompat:
    return OpCompat(ops, inputs={"X": x}, outputs={"Out": out})


def binary(
    name: str, x: Constraint, y: Constraint, out: Constraint = PRIVATE, axis: Constraint = SAME_RANK
) -> OpCompat:
    """`name` is the end of an elementwise op's type, such as "add"."""
    return OpCompat(
        f"elementwise_{name}",
        inputs={"X": x, "Y": y},
        attrs={"axis": axis},
        outputs={"Out": out},
        commutes=("X", "Y") if name in ("add", "mul") else None,
    )


def scale(
    x: Constraint, gain: Constraint = MODERATE, bias: Constraint = KNOWN, out: Constraint = PRIVATE
) -> OpCompat:
    """Read it with `affine_of`. Where the gain is 1 or the bias 0, `bias_after_scale` cannot matter."""
    return OpCompat(
        "scale",
        inputs={"X": x, "ScaleTensor": ABSENT, "BiasTensor": ABSENT},
        attrs={"scale": gain, "bias": bias, "bias_after_scale": KNOWN},
        outputs={"Out": out},
    )


def with_constant(
    x: Constraint, names: Sequence[str] = ("add", "sub", "mul", "div"), out: Constraint = PRIVATE
) -> OpCompat:
    """Arithmetic with a constant on either side. Read it with `affine_of`, which minds the side."""
    return OpCompat(
        [f"elementwise_{name}" for name in names],
        inputs={"X": x, "Y": CONSTANT & FITS_X},
        attrs={"axis": KNOWN},
        outputs={"Out": out},
        commutes=("X", "Y"),
    )


def power(x: Constraint, exponent: Constraint, out: Constraint = PRIVATE) -> OpCompat:
    return unary("pow", x, out).add_input("FactorTensor", ABSENT).add_attr("factor", exponent)


def reshape(x: Constraint = TENSOR, out: Constraint = PRIVATE) -> OpCompat:
    """Any op that only gives its input another shape, with a target that is known before the run."""
    return OpCompat(
        ("reshape2", "reshape", "squeeze2", "unsqueeze2", "flatten_contiguous_range", "flatten2"),
        inputs={"X": x} | dict.fromkeys(("Shape", "ShapeTensor", "AxesTensor", "AxesTensorList"), ABSENT),
        attrs=dict.fromkeys(("shape", "axes", "axis", "start_axis", "stop_axis"), KNOWN),
        outputs={"Out": out},
    )


def transpose(x: Constraint = TENSOR, axis: Constraint = KNOWN, out: Constraint = PRIVATE) -> OpCompat:
    guard = unary(("transpose2", "transpose"), x, out).add_attr("axis", PERMUTATION & axis)
    return guard.add_attr("data_format", OneOf("AnyLayout"))


def _is_permutation(axes: object) -> bool:
    if not isinstance(axes, list) or not all(-len(axes) <= axis < len(axes) for axis in axes):
        return False
    return len({axis % len(axes) for axis in axes}) == len(axes)


PERMUTATION = Satisfies("a permutation", _is_permutation)


def is_in_order(view: NodeView) -> bool:
    """Whether a `with_constant` node computes `X op Y`: it commutes, or it matched without a swap."""
    return view.type.endswith(("add", "mul")) or view.node.inputs["Y"][0] is view.input("Y")


def placed_constant(view: NodeView) -> Array | None:
    """Y of an elementwise op, aligned with X on the right. None if it could change X's shape or dtype."""
    x, constant, axis = view.input("X").meta, view.const("Y"), view.node.attrs.get("axis", -1)
    if x.dtype is None or x.dtype != constant.dtype or not isinstance(axis, int) or axis < -1:
        return None
    if x.rank is None:
        return None
    if axis != -1 and constant.ndim:
        if axis + constant.ndim > x.rank:
            return None
        constant = constant.reshape(constant.shape + (1,) * (x.rank - axis - constant.ndim))
    return constant if constant.size and broadcasts_into(constant.shape, x.shape) else None


class _FitsX(Constraint):
    def accepts(self, actual: Any, context: Context) -> bool:
        is_constant = isinstance(actual, Value) and actual.is_const
        return is_constant and context.view is not None and placed_constant(context.view) is not None

    def __str__(self) -> str:
        return "a constant that leaves the shape and dtype of X as they are"


FITS_X = _FitsX()


def is_uniform(array: Array) -> bool:
    return bool(array.size and array.flat[0] == array.flat[-1] and (array == array.flat[0]).all())


def fits_attribute(numbers: object, dtype: object) -> bool:
    """Whether 32-bit attributes hold these numbers as well as a tensor of `dtype` would."""
    exact = np.asarray(numbers, np.float64)
    with np.errstate(all="ignore"):
        stored = exact.astype(np.float32)
    return bool(np.isfinite(stored).all() and (dtype == np.float32 or (stored == exact).all()))


def ignored(*names: str) -> dict[str, Constraint]:
    return dict.fromkeys(names, ANY)
