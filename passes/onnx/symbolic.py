"""What the small integer tensors of shape arithmetic hold, where some of their elements are sizes."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.onnx.guards import permutation
from opdef.passes.onnx.slices import cuts
from opdef.rewrite import ANY, KNOWN, NodeView, OpCompat, Refuse, Value

MAX_ELEMENTS = 64
MAX_DEPTH = 48


@dataclass(frozen=True)
class Size:
    """A dimension, by its name or as an axis of a tensor. It is never negative."""

    of: str | tuple[Value, int]


@dataclass(frozen=True)
class Element:
    """An element of a tensor about which nothing more is known."""

    of: Value
    index: int


Term = int | Size | Element

# Each reader below takes these items into account, itself or through the inferred shape of the result.
arithmetic = OpCompat(
    (
        "Shape", "Gather", "Slice", "Concat", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Add",
        "Sub", "Mul", "Div", "Equal", "Where", "ConstantOfShape",
    ),
    inputs=dict.fromkeys(("data", "input", "inputs", "A", "B", "condition", "X", "Y"), ANY)
    | dict.fromkeys(("indices", "starts", "ends", "axes", "steps", "shape"), ANY),
    attrs=dict.fromkeys(("start", "end", "axis", "perm", "to"), KNOWN)
    | dict.fromkeys(("allowzero", "saturate", "round_mode", "value"), ANY),
    outputs=dict.fromkeys(
        ("shape", "output", "concat_result", "transposed", "reshaped", "squeezed", "expanded", "C"), ANY
    ),
)  # fmt: skip
_TYPES = {op.type for op in arithmetic.ops}


def is_traceable(value: Value) -> bool:
    dtype = value.meta.dtype
    return dtype is not None and dtype.kind in "ib" and 0 < (value.meta.size or 0) <= MAX_ELEMENTS


class Tracer:
    """Reads tensors as arrays of terms. Equal terms are equal in every run."""

    def __init__(self) -> None:
        self._read: dict[Value, Array] = {}
        self._depth = 0

    def terms(self, value: Value) -> Array:
        if not is_traceable(value):
            raise Refuse(f"'{value.name}' is not a short list of integers")
        if value not in self._read:
            self._read[value] = self._trace(value).reshape(_static_shape(value))
        return self._read[value]

    def sizes(self, value: Value) -> list[Term]:
        if value.meta.shape is None:
            raise Refuse(f"the rank of '{value.name}' is unknown")
        if None in value.meta.shape and (view := _accepted(value, {"ConstantOfShape"})):
            given = self.terms(view.input("input")).tolist()
            if not any(isinstance(term, Element) for term in given):
                return list(given)
        dims = enumerate(value.meta.shape)
        return [dim if isinstance(dim, int) else Size(dim or (value, axis)) for axis, dim in dims]

    def _trace(self, value: Value) -> Array:
        if value.const is not None:
            return value.const.astype(np.int64).astype(object)
        traced: Any = [None] * (value.meta.size or 0)
        if self._depth < MAX_DEPTH and (view := _accepted(value, _TYPES)):
            self._depth += 1
            try:
                traced = np.asarray(self._evaluate(view), object).reshape(len(traced))
            except (Refuse, IndexError, ValueError):
                pass  # it depends on the run, or is ill-formed: either way its elements stay unknown
            finally:
                self._depth -= 1
        return np.array(
            [Element(value, at) if term is None else term for at, term in enumerate(traced)], object
        )

    def _evaluate(self, view: NodeView) -> Any:
        """The terms of a node's result in order, with None for each that is new."""

        def operand(name: str) -> Array:
            return self.terms(view.input(name))

        match view.type:
            case "Shape":
                return self.sizes(view.input("data"))[view.attr("start") : view.attr("end")]
            case "Gather":
                return np.take(operand("data"), view.const("indices"), view.attr("axis"))
            case "Slice":
                data = operand("data")
                for axis, cut in cuts(view).items():
                    data = np.take(data, cut.indices(data.shape[axis]), axis)
                return data
            case "Concat":
                parts = [self.terms(part) for part in view.all_inputs("inputs") if part.meta.size != 0]
                return np.concatenate(parts, view.attr("axis"))
            case "Transpose":
                return operand("data").transpose(permutation(view))
            case "Reshape" | "Squeeze" | "Unsqueeze":
                return operand("data")
            case "Where":
                return _each(_choose, operand("condition"), operand("X"), operand("Y"))
            case "Equal":
                return _each(_equal, operand("A"), operand("B"))
            case "Cast":
                return _each(lambda term: _stored(term, view.output()), operand("input"))
            case "Add" | "Sub" | "Mul" | "Div":
                return _each(
                    lambda a, b: _stored(_compute(view.type, a, b), view.output()), operand("A"), operand("B")
                )
        raise Refuse(f"{view.type} is not traced")


def _accepted(value: Value, types: set[str]) -> NodeView | None:
    node = value.producer
    if node is None or node.type not in types or (op := node.op) is None or not arithmetic.judge(node):
        return None
    return NodeView(node, op)


def _static_shape(value: Value) -> list[int]:
    return [dim for dim in value.meta.shape or () if isinstance(dim, int)]


def _each(function: Callable[..., Term | None], *operands: Array) -> list[Term | None]:
    return [function(*terms) for terms in zip(*(a.flat for a in np.broadcast_arrays(*operands)), strict=True)]


def _choose(condition: Term, x: Term, y: Term) -> Term | None:
    if isinstance(condition, int):
        return x if condition else y
    return x if x == y else None


def _equal(a: Term, b: Term) -> int | None:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    is_negative = any(isinstance(term, int) and term < 0 for term in (a, b))
    return 0 if is_negative and Size in (type(a), type(b)) else None


def _compute(op: str, a: Term, b: Term) -> Term | None:
    if isinstance(a, int) and isinstance(b, int):
        if op == "Div":
            return a // b if a >= 0 and b > 0 else None
        return int({"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}[op](a, b))
    neutral = 0 if op in ("Add", "Sub") else 1
    if b == neutral:
        return a
    return b if a == neutral and op in ("Add", "Mul") else None


def _stored(term: Term | None, result: Value) -> Term | None:
    """A term as it is once stored in the result's type, if it is sure to survive that."""
    dtype: np.dtype[Any] = np.dtype(result.meta.dtype)
    if not isinstance(term, int):
        return term if dtype == np.int64 else None
    if dtype.kind == "b":
        return int(term != 0)
    return term if np.iinfo(dtype).min <= term <= np.iinfo(dtype).max else None
