"""Elementwise ops, reductions, and ops that make a tensor from numbers."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from opdef.graph.onnx.attributes import constant_of
from opdef.graph.onnx.tensors import DTYPES
from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import at_most, differ, maximum, minimum, modulo, select, trunc_div
from opdef.infermeta.onnx.sizes.table import Results, attr, ints, rule
from opdef.infermeta.polynomial import Size, bounds, product, total
from opdef.infermeta.size_rules import LOGIC
from opdef.infermeta.symbolic import Call, Symbolic, Unknown, axis_in, replaced

_ARITHMETIC: dict[str, shared.Arithmetic] = {
    "Abs": lambda a: maximum(a, -a),
    "And": LOGIC["and"],
    "Equal": LOGIC["equal"],
    "Greater": LOGIC["greater"],
    "GreaterOrEqual": LOGIC["at least"],
    "Less": LOGIC["less"],
    "LessOrEqual": LOGIC["at most"],
    "Max": maximum,
    "Min": minimum,
    "Neg": operator.neg,
    "Not": LOGIC["not"],
    "Or": LOGIC["or"],
    "Relu": lambda a: maximum(a, 0),
    "Where": select,
    "Xor": LOGIC["xor"],
}


def elementwise(call: Call, *operands: Symbolic | None) -> Symbolic:
    _modern(call)
    return shared.elementwise(call, [x for x in operands if x], _ARITHMETIC.get(call.node.type))


def _modern(call: Call) -> None:
    if "axis" in call.node.attrs:  # until opset 7, it placed the second operand
        raise Unknown


@rule("Add Sub")
def add(call: Call, a: Symbolic, b: Symbolic) -> Symbolic:
    _modern(call)
    return shared.shifted(call, a, b, 1 if call.node.type == "Add" else -1)


@rule("Mul")
def multiply(call: Call, a: Symbolic, b: Symbolic) -> Symbolic:
    _modern(call)
    return shared.multiplied(call, a, b)


@rule("Div Mod")
def divide(call: Call, a: Symbolic, b: Symbolic) -> Symbolic:
    def compute(x: Size, y: Size) -> Size:
        if not differ(y, 0):
            call.demand("at most", 1, y if at_most(0, y) else y * y)
        if call.node.type == "Div":
            return trunc_div(x, y)
        if attr(call, "fmod") and max(map(abs, (*bounds(x), *bounds(y)))) > 1 << 53:
            raise Unknown  # onnxruntime takes this remainder in float64
        return x - trunc_div(x, y) * y if attr(call, "fmod") else modulo(x, y)

    _modern(call)
    return shared.elementwise(call, (a, b), compute)


@rule("Clip")
def clip(call: Call, x: Symbolic, low: Symbolic | None = None, high: Symbolic | None = None) -> Symbolic:
    if x.values is None or call.node.attrs:
        return Symbolic(x.shape)
    values = [maximum(value, *low.elements) if low else value for value in x.values]
    return Symbolic(x.shape, None, tuple(minimum(v, *high.elements) if high else v for v in values))


@rule("Identity")
def identity(call: Call, x: Symbolic) -> Symbolic:
    return x


@rule("Cast")
def cast(call: Call, x: Symbolic) -> Symbolic:
    return shared.cast(x, DTYPES.get(attr(call, "to")))


@rule("CastLike")
def cast_like(call: Call, x: Symbolic, like: Symbolic) -> Symbolic:
    return shared.cast(x, like.dtype)


@rule("Constant")
def constant(call: Call) -> Symbolic:
    if (array := constant_of(call.node)) is None:
        raise Unknown
    return Symbolic.of(array)


@rule("Shape")
def shape(call: Call, x: Symbolic) -> Symbolic:
    return shared.listed(x.dims[attr(call, "start") : attr(call, "end")])


@rule("Size")
def size(call: Call, x: Symbolic) -> Symbolic:
    return Symbolic((), None, (call.fresh() if x.shape is None else x.size,))


@rule("ConstantOfShape")
def constant_of_shape(call: Call, sizes: Symbolic) -> Symbolic:
    value = attr(call, "value", np.zeros(1, np.float32))
    number = int(value.item()) if value.dtype.kind in "biu" else None
    return shared.filled(tuple(map(call.length, sizes.elements)), number)


@rule("Range")
def arange(call: Call, start: Symbolic, limit: Symbolic, delta: Symbolic) -> Symbolic:
    ends = [x.elements[0] for x in (start, limit, delta)]
    if any(isinstance(end, int) and abs(end) > 1 << 53 for end in ends):
        raise Unknown  # onnxruntime counts in float64
    return shared.arange(call, *ends)


_COMBINED: dict[str, Callable[[Sequence[Size]], Size]] = {
    "ReduceMax": lambda sizes: maximum(*sizes),
    "ReduceMin": lambda sizes: minimum(*sizes),
    "ReduceProd": product,
    "ReduceSum": total,
}


@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare " + " ".join(_COMBINED))
def reduction(call: Call, x: Symbolic, axes: Symbolic | None = None) -> Symbolic:
    chosen = ints(call, "axes", axes)
    if not chosen and attr(call, "noop_with_empty_axes"):
        return Symbolic(x.shape)
    if attr(call, "keepdims", 1) not in (0, 1):
        raise Unknown
    combine = _COMBINED.get(call.node.type)
    result = shared.reduce(x, chosen or range(len(x.dims)), attr(call, "keepdims", 1), combine)
    # onnxruntime may accumulate in float64, and saturate. That is exact only for sizes and small numbers.
    exact = all(_is_exact(each, x) for each in (*(x.values or ()), *(result.values or ())))
    return result if exact else Symbolic(result.shape)


def _is_exact(number: Size, x: Symbolic) -> bool:
    most = max(map(abs, bounds(number)))
    return most < 1 << 31 or (x.dtype == np.int64 and not isinstance(number, int) and most < 1 << 60)


@rule("ArgMax ArgMin")
def arg_extreme(call: Call, x: Symbolic) -> Symbolic:
    if attr(call, "keepdims", 1) not in (0, 1):
        raise Unknown
    axis = axis_in(attr(call, "axis", 0), len(x.dims))
    call.demand("at most", 1, x.dims[axis], product(replaced(x.dims, axis)))
    return shared.reduce(x, [axis], attr(call, "keepdims", 1))


@rule("TopK")
def top_k(call: Call, x: Symbolic, k: Symbolic | None = None) -> Results:
    axis = axis_in(attr(call, "axis", -1), len(x.dims))
    count = k.elements[0] if k else attr(call, "k")
    call.demand("at most", count, x.dims[axis])
    return [Symbolic(replaced(x.dims, axis, call.length(count)))] * 2


@rule("CumSum")
def cumsum(call: Call, x: Symbolic, axis: Symbolic) -> Symbolic:
    return Symbolic(x.shape)


@rule("NonZero")
def non_zero(call: Call, x: Symbolic) -> Symbolic:
    # onnxruntime takes a scalar as a vector, and the standard does not.
    return Symbolic((x.rank or call.fresh(), x.size if _is_all_true(x) else call.fresh()))


def _is_all_true(x: Symbolic) -> bool:
    ends = x.extremes
    return x.shape is not None and ends is not None and (at_most(1, ends[0]) or at_most(ends[1], -1))
