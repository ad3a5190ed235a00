"""Guards and small readers that several families share."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from opdef.passes.common.constraints import SINGLE, BroadcastsInto
from opdef.registry import current_registry
from opdef.rewrite import (
    ANY,
    KNOWN,
    PRIVATE,
    Constraint,
    Match,
    NodeView,
    OneOf,
    OpCompat,
    Refuse,
    Satisfies,
    Tensor,
    Value,
    kept,
)

SOME = Satisfies(
    "at least one element", lambda actual: actual.meta.size if isinstance(actual, Value) else actual
)
WINDOW = kept("auto_pad", "dilations", "kernel_shape", "pads", "strides")


def binary(ops: str | Sequence[str], a: Constraint, b: Constraint, result: Constraint = PRIVATE) -> OpCompat:
    """An elementwise op on A and B, which match in either order if the (first) op commutes."""
    commutes = "commutative" in current_registry().find(ops if isinstance(ops, str) else ops[0]).traits
    return OpCompat(
        ops, inputs={"A": a, "B": b}, outputs={"C": result}, commutes=("A", "B") if commutes else None
    )


def power(x: Constraint, exponent: int) -> OpCompat:
    constant = SINGLE & OneOf(exponent) & BroadcastsInto("X")
    return OpCompat("Pow", inputs={"X": x, "Y": constant}, outputs={"Z": PRIVATE})


def is_in_order(m: Match) -> bool:
    """For a root that is Add or Sub, or Mul or Div: only the first of each pair may match swapped."""
    return m.root.node.has("commutative") or (m.root.input("A"),) == m.root.node.inputs["A"]


def transpose(data: Constraint = ANY, result: Constraint = ANY) -> OpCompat:
    return OpCompat("Transpose", inputs={"data": data}, attrs={"perm": KNOWN}, outputs={"transposed": result})


def reshape(data: Constraint = ANY, result: Constraint = ANY) -> OpCompat:
    """Any Reshape, for a rule that clones it or goes by the shapes that it is known to give."""
    return OpCompat(
        "Reshape",
        inputs={"data": data, "shape": Tensor()},
        attrs={"allowzero": ANY},
        outputs={"reshaped": result},
    )


_REGROUPED = ("reshaped", "output", "squeezed", "expanded")


def regrouping(data: Constraint, result: Constraint = ANY) -> OpCompat:
    """An op that keeps its elements in order. Its settings matter only through the shape that they give."""
    return OpCompat(
        ("Reshape", "Flatten", "Squeeze", "Unsqueeze"),
        inputs={"data": data, "input": data, "shape": ANY, "axes": ANY},
        attrs={"allowzero": ANY, "axis": ANY},
        outputs=dict.fromkeys(_REGROUPED, result),
    )


def regrouped(guard: OpCompat) -> Constraint:
    """The result of a `regrouping`."""
    return reduce(or_, (guard[name] for name in _REGROUPED))


def source(view: NodeView) -> Value:
    """The input of a `regrouping`."""
    return view.input("input" if view.type == "Flatten" else "data")


def permutation(view: NodeView, rank: int | None = None) -> list[int]:
    """A Transpose's perm. Without one it reverses the axes, so the rank must be known."""
    perm: list[int] | None = view.attr("perm")
    if perm is None:
        rank = view.input("data").meta.rank if rank is None else rank
        if rank is None:
            raise Refuse("it has no perm, and the rank of its input is unknown")
        return list(reversed(range(rank)))
    return positive_axes(perm, len(perm))


def positive_axes(axes: Sequence[int], rank: int | None) -> list[int]:
    """Axes counted from the front, in the order given."""
    if not isinstance(axes, list):
        raise Refuse("its axes are not a list")
    if rank is None and min(axes, default=0) < 0:
        raise Refuse("an axis is negative, and the rank is unknown")
    counted = [axis + rank if rank and axis < 0 else axis for axis in axes]
    in_range = rank is None or all(0 <= axis < rank for axis in counted)
    if not in_range or len(set(counted)) != len(counted):
        raise Refuse(f"the axes {axes} repeat or are out of range")
    return counted


def opset(m: Match) -> int:
    return m.root.node.version or 0
