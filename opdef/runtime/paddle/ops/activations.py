"""Functions of one element at a time."""

import math
from typing import Any

import numpy as np

from opdef.graph.meta import Array, MetaTensor
from opdef.kernels.arrays import namespace
from opdef.kernels.special import erf
from opdef.runtime.dispatch import built_in

_UFUNCS = {
    **{name: name for name in ("abs", "ceil", "cos", "cosh", "floor", "logical_not", "reciprocal", "sign")},
    **{name: name for name in ("rint", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc")},
    **{name: name for name in ("exp", "expm1", "log", "log10", "log1p", "log2")},
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{f"{name}_v2": name for name in ("isfinite", "isinf", "isnan")},
    "bitwise_not": "invert",
}


def _register_ufunc(op: str, name: str) -> None:
    @built_in(op)
    def apply(x: Array) -> Any:
        return getattr(namespace(x), name)(x)


for _op, _name in _UFUNCS.items():
    _register_ufunc(_op, _name)

built_in("erf")(erf)


@built_in("assign share_data pir::assign_out_ pir::share_data", ignores="output")
def assign(x: Array) -> Array:
    return x


@built_in("cast", ignores="in_dtype")
def cast(x: Array, out: MetaTensor) -> Array:
    source = x if out.dtype in ("complex64", "complex128", "bool") else x.real
    return source.astype(out.dtype, copy=False)


@built_in("scale")
def scale(x: Array, scale: Any, bias: Any, bias_after_scale: bool) -> Any:
    if x.dtype.kind in "iu":  # Paddle converts both to the tensor's type first
        scale, bias = (np.array(int(number)).astype(x.dtype)[()] for number in (scale, bias))
    if not bias:
        return x if scale == 1 else x * scale
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@built_in("increment")
def increment(x: Array, step: float) -> Any:
    return scale(x, 1, step, True)


@built_in("pow")
def power(x: Array, factor: float) -> Any:
    if x.dtype.kind in "iu":
        return x ** int(factor) if factor >= 0 else x.astype(np.float64) ** int(factor)
    return x**factor


@built_in("clip")
def clip(x: Array, min: float, max: float) -> Any:
    if min > max:
        raise ValueError(f"min must not exceed max, but they are {min} and {max}")
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        min, max = (int(sorted([limits.min, bound, limits.max])[1]) for bound in (min, max))
    return x.clip(min, max)


@built_in("round")
def round_(x: Array, decimals: int) -> Any:
    return namespace(x).around(x, decimals)


@built_in("rsqrt")
def rsqrt(x: Array) -> Any:
    return 1 / namespace(x).sqrt(x)


@built_in("relu")
def relu(x: Array) -> Any:
    # As in Paddle, NaN gives 0. NumPy is several times slower with a scalar operand.
    zeros = namespace(x).zeros_like(x)
    return namespace(x).fmax(x, zeros, out=zeros)


@built_in("relu6")
def relu6(x: Array) -> Any:
    return x.clip(0, 6)


@built_in("brelu")
def brelu(x: Array, t_min: float, t_max: float) -> Any:
    return x.clip(t_min, t_max)


@built_in("leaky_relu")
def leaky_relu(x: Array, alpha: float | Array) -> Any:
    return namespace(x).where(x > 0, x, x * alpha)


@built_in("rrelu", is_test=True)
def rrelu(x: Array, lower: float, upper: float) -> Any:
    return leaky_relu(x, (lower + upper) / 2)


@built_in("maxout")
def maxout(x: Array, groups: int, axis: int) -> Any:
    axis %= 4
    return x.reshape(*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :]).max(axis + 1)


@built_in("prelu")
def prelu(x: Array, alpha: Array, mode: str, data_format: str) -> Any:
    if mode == "channel":
        return leaky_relu(x, alpha.reshape((-1,) + (1,) * (0 if data_format.endswith("C") else x.ndim - 2)))
    return leaky_relu(x, alpha.reshape(x.shape[1:] if mode == "element" else ()))


@built_in("thresholded_relu")
def thresholded_relu(x: Array, threshold: float, value: float) -> Any:
    return namespace(x).where(x > threshold, x, value)


@built_in("elu")
def elu(x: Array, alpha: float) -> Any:
    return namespace(x).where(x > 0, x, alpha * namespace(x).expm1(x))


@built_in("celu")
def celu(x: Array, alpha: float) -> Any:
    return namespace(x).where(x > 0, x, alpha * namespace(x).expm1(x / alpha))


@built_in("selu")
def selu(x: Array, scale: float, alpha: float) -> Any:
    return elu(x, alpha) * scale


@built_in("gelu")
def gelu(x: Array, approximate: bool) -> Any:
    if approximate:
        return 0.5 * x * (1 + namespace(x).tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@built_in("sigmoid")
def sigmoid(x: Array) -> Any:
    return 1 / (1 + namespace(x).exp(-x))


@built_in("silu swish")
def silu(x: Array) -> Any:
    return x / (1 + namespace(x).exp(-x))


@built_in("swiglu")
def swiglu(x: Array, y: Array | None) -> Any:
    gate, value = namespace(x).split(x, 2, -1) if y is None else (x, y)
    return silu(gate) * value


@built_in("logsigmoid")
def logsigmoid(x: Array) -> Any:
    return -namespace(x).logaddexp(0, -x)


@built_in("logit")
def logit(x: Array, eps: float) -> Any:
    p = x.clip(eps, 1 - eps) if eps else x
    return namespace(x).log(p / (1 - p))


@built_in("hard_sigmoid")
def hard_sigmoid(x: Array, slope: float, offset: float) -> Any:
    return (x * slope + offset).clip(0, 1)


# Paddle 3 still lists the three attributes, but no longer reads them.
@built_in("hard_swish", ignores="threshold scale offset")
def hard_swish(x: Array) -> Any:
    gate = hard_sigmoid(x, 1 / 6, 0.5)
    gate *= x
    return gate


@built_in("softplus")
def softplus(x: Array, beta: float, threshold: float) -> Any:
    xp, scaled = namespace(x), x * beta
    return xp.where(scaled > threshold, x, xp.log1p(xp.exp(scaled)) / beta)


@built_in("mish")
def mish(x: Array, threshold: float) -> Any:
    return x * namespace(x).tanh(softplus(x, 1.0, threshold))


@built_in("softsign")
def softsign(x: Array) -> Any:
    return x / (1 + abs(x))


@built_in("stanh")
def stanh(x: Array, scale_a: float, scale_b: float) -> Any:
    return scale_b * namespace(x).tanh(scale_a * x)


@built_in("tanh_shrink")
def tanh_shrink(x: Array) -> Any:
    return x - namespace(x).tanh(x)


@built_in("hard_shrink")
def hard_shrink(x: Array, threshold: float) -> Any:
    return x * (abs(x) >= threshold)


@built_in("softshrink")
def softshrink(x: Array, lambda_: float) -> Any:
    return (x > lambda_) * (x - lambda_) + (x < -lambda_) * (x + lambda_)
