"""Paddle ops that work element by element."""

import math
from functools import reduce

import numpy as np

from opdef.equivalence.proof import elementwise, layers, layout
from opdef.equivalence.proof.builder import Builder, check, dims, kind, scalar_in
from opdef.equivalence.proof.paddle.table import FLOATS, NUMBERS, number, rule
from opdef.equivalence.proof.terms import Tensor, is_float
from opdef.infermeta.dims import dtype_of


def _aligned(x: Tensor, y: Tensor, axis: int) -> list[Tensor]:
    """With an `axis`, the operand of lower rank starts there."""
    rank = max(len(dims(x)), len(dims(y)))
    if axis == -1:
        return [x, y]
    low = min(len(dims(x)), len(dims(y)))
    check(0 <= axis <= rank - low)
    return [
        one if len(dims(one)) == rank else layout.reshaped(one, dims(one) + (1,) * (rank - axis - low))
        for one in (x, y)
    ]


@rule("elementwise_add elementwise_sub elementwise_mul elementwise_div", dtypes=NUMBERS)
def arithmetic(b: Builder, x: Tensor, y: Tensor, axis: int) -> Tensor:
    return elementwise.binary(b, b.node.type.removeprefix("elementwise_"), *_aligned(x, y, axis))


@rule("sum", dtypes=NUMBERS)
def sum_(b: Builder, x: list[Tensor]) -> Tensor:
    check(all(dims(one) == dims(x[0]) for one in x))
    return (
        x[0] if len(x) == 1 else b.fused("sum", reduce(lambda one, other: elementwise.add(b, one, other), x))
    )


@rule("scale", dtypes=NUMBERS)
def scale_(
    b: Builder,
    x: Tensor,
    scale_tensor: Tensor | None,
    bias_tensor: Tensor | None,
    scale: float,
    bias: float,
    bias_after_scale: bool,
) -> Tensor:
    gain, shift = number(scale_tensor, scale), number(bias_tensor, bias)
    if gain == 1 and shift == 0:  # exporters end each output with this, as a copy
        return x
    if not is_float(x.dtype):
        check(kind(x) == "i" and all(abs(one) < 1 << 24 and one == int(one) for one in (gain, shift)))
        product = elementwise.mul(b, x, b.number(int(gain), x))
        return elementwise.add(b, product, b.number(int(shift) * (1 if bias_after_scale else int(gain)), x))
    gain, shift = (np.array(one, x.dtype).item() if x.dtype == np.float32 else one for one in (gain, shift))
    if shift == 0:
        return layers.scaled(b, x, gain)
    if bias_after_scale:
        return layers.shifted(b, layers.scaled(b, x, gain), shift)
    return layers.scaled(b, layers.shifted(b, x, shift), gain)


@rule("dropout", dtypes=FLOATS)
def dropout(b: Builder, x: Tensor, dropout_prob: float, is_test: bool, dropout_implementation: str) -> Tensor:
    check(is_test and is_float(x.dtype))
    if dropout_implementation == "upscale_in_train":
        return x
    return layers.scaled(b, x, float(np.float32(1) - np.float32(number(dropout_prob))))


@rule("pow", dtypes=FLOATS)
def pow_(b: Builder, x: Tensor, factor_tensor: Tensor | None, factor: float) -> Tensor:
    return _power(b, x, number(factor_tensor, factor))


@rule("elementwise_pow", dtypes=FLOATS)
def elementwise_pow(b: Builder, x: Tensor, y: Tensor, axis: int) -> Tensor:
    check(x.dtype == y.dtype)
    x, y = _aligned(x, y, axis)
    core, shape = layout.unbroadcast(b, y), layout.broadcast_shapes(b, dims(x), dims(y))
    return layout.broadcast_to(b, _power(b, x, scalar_in(core, (len(dims(core)),))), shape)


def _power(b: Builder, x: Tensor, exponent: float) -> Tensor:
    if exponent in elementwise.POWERS:
        return elementwise.power(b, x, exponent)
    check(is_float(x.dtype) and not x.is_const)
    whole = exponent >= 0 and float(exponent).is_integer()
    return elementwise.pointwise(b, "function", x, params=("power", exponent), guards=() if whole else (0,))


@rule("square", dtypes=FLOATS)
def square(b: Builder, x: Tensor) -> Tensor:
    return elementwise.mul(b, x, x)


@rule("sqrt reciprocal sigmoid tanh erf", dtypes=FLOATS)
def function(b: Builder, x: Tensor) -> Tensor:
    return elementwise.real(b, b.node.type, x)


@rule("rsqrt", dtypes=FLOATS)
def rsqrt(b: Builder, x: Tensor) -> Tensor:
    return elementwise.power(b, x, -0.5)


@rule("cast", ignores="in_dtype")  # the kernel goes by the tensor's own dtype
def cast(b: Builder, x: Tensor, out_dtype: int) -> Tensor:
    return elementwise.cast(b, x, dtype_of(out_dtype))


def _clamped(b: Builder, x: Tensor, low: float, high: float) -> Tensor:
    """Paddle's kernels differ in what they make of NaN, so two of them are never merged."""
    check(is_float(x.dtype) and not x.is_const and low <= high)
    if x.term.op == "fused" and x.term.params == b.node.type and x.term.args[0].params == (low, high):
        return x
    return b.fused(b.node.type, elementwise.pointwise(b, "clamp", x, params=(low, high)))


@rule("relu", dtypes=FLOATS)
def relu(b: Builder, x: Tensor) -> Tensor:
    return _clamped(b, x, 0.0, math.inf)


@rule("relu6", dtypes=FLOATS)
def relu6(b: Builder, x: Tensor) -> Tensor:
    return _clamped(b, x, 0.0, 6.0)


@rule("clip", dtypes=FLOATS)
def clip(b: Builder, x: Tensor, min: Tensor | float, max: Tensor | float) -> Tensor:
    check(is_float(x.dtype))
    return _clamped(b, x, *np.array([number(min), number(max)], x.dtype).tolist())


@rule("brelu", dtypes=FLOATS)
def brelu(b: Builder, x: Tensor, t_min: float, t_max: float) -> Tensor:
    return clip(b, x, t_min, t_max)


@rule("hard_sigmoid", dtypes=FLOATS)
def hard_sigmoid(b: Builder, x: Tensor, slope: float, offset: float) -> Tensor:
    return layers.hard_sigmoid(b, x, slope, offset)


@rule("hard_swish", threshold=6.0, scale=6.0, offset=3.0, dtypes=FLOATS)
def hard_swish(b: Builder, x: Tensor) -> Tensor:
    return layers.hard_swish(b, x)


@rule("swish silu", dtypes=FLOATS)
def swish(b: Builder, x: Tensor) -> Tensor:
    return layers.swish(b, x)


@rule("gelu", dtypes=FLOATS)
def gelu(b: Builder, x: Tensor, approximate: bool) -> Tensor:
    return layers.gelu(b, x, approximate)


@rule("logical_not")
def logical_not(b: Builder, x: Tensor) -> Tensor:
    return elementwise.logical(b, "not", x)
