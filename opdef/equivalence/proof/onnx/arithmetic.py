"""ONNX ops that work element by element. Before opset 7 they broadcast in another way, and have no rule."""

import math
from functools import reduce
from typing import Any

import numpy as np

from opdef.equivalence.proof import elementwise, layers, layout
from opdef.equivalence.proof.builder import BOOL, Builder, check, dims, kind, same_dtype, scalar_in
from opdef.equivalence.proof.onnx.table import FLOATS, NUMBERS, SINGLE, rule
from opdef.equivalence.proof.terms import Tensor, is_float
from opdef.graph.onnx.tensors import DTYPES

_OLD: dict[str, Any] = {"axis": None, "broadcast": 0}


def _name(b: Builder) -> str:
    return b.node.type.lower()


@rule("Add Sub Mul Div", since=7, dtypes=NUMBERS, **_OLD)
def arithmetic(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    return elementwise.binary(builder, _name(builder), a, b)


@rule("Max Min", since=8, dtypes=NUMBERS)
def extreme(b: Builder, data_0: list[Tensor]) -> Tensor:
    return reduce(lambda x, y: elementwise.binary(b, _name(b), x, y), data_0)


@rule("Sum Mean", since=8, dtypes=SINGLE)
def sum_(b: Builder, data_0: list[Tensor]) -> Tensor:
    total = reduce(lambda x, y: elementwise.add(b, x, y), data_0)
    if b.node.type == "Mean" and len(data_0) > 1:
        check(not total.is_const)
        return b.fused("mean", elementwise.div(b, total, b.number(len(data_0), total)))
    return total


@rule("Pow", since=7, dtypes=NUMBERS, **_OLD)
def pow_(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    shape = layout.broadcast_shapes(b, dims(x), dims(y))
    check(x.dtype == y.dtype or (b.node.version or 12) >= 12)
    core = layout.unbroadcast(b, y)
    exponent = scalar_in(core, (len(dims(core)),))
    return layout.broadcast_to(b, elementwise.power(b, x, exponent), shape)


@rule("Equal Less LessOrEqual Greater GreaterOrEqual", since=7, dtypes="ilef", **_OLD)
def compare(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    name = builder.node.type
    op = "equal" if name == "Equal" else "at_most" if name.endswith("Equal") else "less"
    return elementwise.compare(builder, op, *((b, a) if name.startswith("Greater") else (a, b)))


@rule("And Or Xor", since=7, **_OLD)
def logical(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    return elementwise.logical(builder, _name(builder), a, b)


@rule("Not")
def not_(b: Builder, x: Tensor) -> Tensor:
    return elementwise.logical(b, "not", x)


@rule("Where", dtypes="*")
def where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype is None or x.dtype.char not in NUMBERS:
        b.need("kernel", "Where", str(x.dtype))
    return elementwise.where(b, condition, x, y)


@rule("Neg", since=6, dtypes=NUMBERS)
def neg(b: Builder, x: Tensor) -> Tensor:
    check(kind(x) in "if")
    return elementwise.pointwise(b, "neg", x)


@rule("Sqrt Reciprocal Sigmoid", since=6, dtypes=SINGLE)
def function_of_x(b: Builder, x: Tensor) -> Tensor:
    return elementwise.real(b, _name(b), x)


@rule("Erf Tanh Log", since=6, dtypes=SINGLE)
def function_of_input(b: Builder, input: Tensor) -> Tensor:
    return elementwise.real(b, _name(b), input)


@rule("Abs Ceil Floor Round Softplus Mish LeakyRelu Elu Exp Sin Cos Atan Sign Softsign", dtypes=SINGLE)
def other_function(b: Builder, x: Tensor | None, input: Tensor, alpha: float | None) -> Tensor:
    return elementwise.function(b, x or input, alpha)


@rule("Cast", since=6, saturate=1, round_mode="up")
def cast(b: Builder, input: Tensor, to: int) -> Tensor:
    return elementwise.cast(b, input, DTYPES[to])


@rule("CastLike", saturate=1, round_mode="up")
def cast_like(b: Builder, input: Tensor, target_type: Tensor) -> Tensor:
    check(target_type.dtype is not None)
    return elementwise.cast(b, input, np.dtype(target_type.dtype))


@rule("Dropout", since=7, ignores="seed", is_test=0, dtypes=FLOATS)
def dropout(b: Builder, data: Tensor, ratio: Tensor | float | None, training_mode: Tensor | None) -> Tensor:
    check(training_mode is None or (training_mode.dtype == BOOL and not scalar_in(training_mode, (0,))))
    if isinstance(ratio, Tensor) and not (ratio.is_const and ratio.shape == () and 0 <= ratio.array < 1):
        b.need("ratio", *ratio)
    return data


def _limits(x: Tensor) -> tuple[Any, Any]:
    check(kind(x) in "iuf")
    dtype: Any = x.dtype
    return (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@rule("Relu", since=6, dtypes=FLOATS)
def relu(b: Builder, x: Tensor) -> Tensor:
    return elementwise.clamp(b, x, 0, _limits(x)[1])


@rule("Clip", since=6, dtypes=SINGLE)
def clip(b: Builder, input: Tensor, min: Tensor | float | None, max: Tensor | float | None) -> Tensor:
    same_dtype(input, *(bound for bound in (min, max) if isinstance(bound, Tensor)))
    dtype: Any = input.dtype
    # A bound that is absent is the dtype's largest finite number.
    low, high = (
        (float(np.finfo(dtype).min), float(np.finfo(dtype).max)) if is_float(dtype) else _limits(input)
    )
    bounds = [default if bound is None else scalar_in(bound) for bound, default in ((min, low), (max, high))]
    return elementwise.clamp(b, input, *np.array(bounds, dtype).tolist())


@rule("Gelu com.microsoft::Gelu", dtypes=SINGLE)
def gelu(b: Builder, x: Tensor, approximate: str | None) -> Tensor:
    return layers.gelu(b, x, approximate == "tanh")


@rule("com.microsoft::BiasGelu", dtypes=SINGLE)
def bias_gelu(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    return layers.gelu(builder, elementwise.add(builder, a, layers.along(a, b, -1)), False)


@rule("com.microsoft::FastGelu", dtypes=SINGLE)
def fast_gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    check(dims(x))
    return layers.gelu(b, x if bias is None else elementwise.add(b, x, layers.along(x, bias, -1)), True)


@rule("Swish com.microsoft::QuickGelu", dtypes=SINGLE)
def swish(b: Builder, x: Tensor, alpha: float) -> Tensor:
    return layers.swish(b, x, alpha)


@rule("HardSigmoid", since=6, dtypes=SINGLE)
def hard_sigmoid(b: Builder, x: Tensor, alpha: float, beta: float) -> Tensor:
    return layers.hard_sigmoid(b, x, alpha, beta)


@rule("HardSwish", dtypes=SINGLE)
def hard_swish(b: Builder, x: Tensor) -> Tensor:
    return layers.hard_swish(b, x)
