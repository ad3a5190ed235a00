"""Elementwise ops, reductions, and ops that make a tensor from numbers."""

from typing import Any

import numpy as np

from opdef.infermeta import size_rules as shared
from opdef.infermeta.arithmetic import at_most, floor_div, maximum, minimum, modulo, select, trunc_div
from opdef.infermeta.dims import dtype_of
from opdef.infermeta.paddle_sizes.table import rule
from opdef.infermeta.polynomial import Size, product, total
from opdef.infermeta.size_rules import LOGIC
from opdef.infermeta.symbolic import MAX_ELEMENTS, Call, Symbolic, Unknown, axis_in, replaced

_ARITHMETIC: dict[str, shared.Arithmetic] = {
    "elementwise_max": maximum,
    "elementwise_min": minimum,
    "equal": LOGIC["equal"],
    "greater_equal": LOGIC["at least"],
    "greater_than": LOGIC["greater"],
    "less_equal": LOGIC["at most"],
    "less_than": LOGIC["less"],
    "logical_and": LOGIC["and"],
    "logical_or": LOGIC["or"],
    "logical_xor": LOGIC["xor"],
    "not_equal": LOGIC["not equal"],
}
_DIVISIONS = {"elementwise_div": trunc_div, "elementwise_floordiv": floor_div, "elementwise_mod": modulo}


@rule(" ".join([*_ARITHMETIC, *_DIVISIONS]))
@rule("elementwise_add elementwise_sub elementwise_mul elementwise_pow elementwise_fmax elementwise_fmin")
@rule("bitwise_and bitwise_or bitwise_xor copysign elementwise_heaviside")
def elementwise(call: Call, x: Symbolic, y: Symbolic, axis: int = -1) -> Symbolic:
    rank, kind = max(len(x.dims), len(y.dims)), call.node.type
    x, y = _aligned(x, rank, axis), _aligned(y, rank, axis)
    compute = _ARITHMETIC.get(kind)
    if x.dtype != y.dtype or (x.dtype == np.bool_ and kind.startswith("elementwise")):
        compute = None
    elif kind in ("elementwise_add", "elementwise_sub"):
        return shared.shifted(call, x, y, 1 if kind == "elementwise_add" else -1)
    elif kind == "elementwise_mul":
        return shared.multiplied(call, x, y)
    elif kind in _DIVISIONS and all(at_most(0, size) for size in (*(x.values or ()), *(y.values or ()))):
        compute = _DIVISIONS[kind]  # Paddle's releases round a negative quotient differently
    return shared.elementwise(call, (x, y), compute)


def _aligned(x: Symbolic, rank: int, axis: int) -> Symbolic:
    if axis == -1 or len(x.dims) in (0, rank):
        return x
    if not 0 <= axis <= rank - len(x.dims):
        raise Unknown
    return x.reshaped((*x.dims, *[1] * (rank - axis - len(x.dims))))


@rule("where")
def where(call: Call, condition: Symbolic, X: Symbolic, y: Symbolic) -> Symbolic:
    return shared.elementwise(call, (condition, X, y), select)


@rule("masked_fill")
def masked_fill(call: Call, x: Symbolic, mask: Symbolic, value: Symbolic) -> Symbolic:
    return shared.elementwise(call, (x, mask) if value.meta.size == 1 else (x, mask, value))


@rule("logical_not")
def logical_not(call: Call, x: Symbolic) -> Symbolic:
    return shared.elementwise(call, (x,), LOGIC["not"])


@rule("scale")
def scale_by(call: Call, x: Symbolic, scale: Any, bias: Any, bias_after_scale: bool) -> Symbolic:
    factor, offset = _whole(scale), _whole(bias)
    if factor is None or offset is None or x.dtype is None or x.dtype.kind != "i":
        return Symbolic(x.shape)
    product = shared.multiplied(call, x, shared.filled((), factor))
    return shared.shifted(
        call, product, shared.filled((), offset if bias_after_scale else offset * factor), 1
    )


@rule("increment")
def increment(call: Call, x: Symbolic, step: float) -> Symbolic:
    return scale_by(call, x, 1, step, True)


def _whole(number: Any) -> int | None:
    """A number that is the same as a float32 and as an integer."""
    exact = isinstance(number, int | float) and abs(number) < 1 << 24 and number == int(number)
    return int(number) if exact else None


@rule("assign share_data pir::share_data")
def assign(call: Call, x: Symbolic) -> Symbolic:
    return x


@rule("cast")
def cast(call: Call, x: Symbolic, out_dtype: int) -> Symbolic:
    return shared.cast(x, dtype_of(out_dtype))


@rule("shape shape64")
def shape_of(call: Call, x: Symbolic) -> Symbolic:
    return shared.listed(x.dims)


@rule("size")
def size_of(call: Call, x: Symbolic) -> Symbolic:
    return shared.filled((), x.size)


@rule("fill_constant")
def fill_constant(
    call: Call, shape: list[Size], value_tensor: Symbolic | None, value: Any, str_value: str, dtype: int
) -> Symbolic:
    dims, kind = tuple(map(call.length, shape)), dtype_of(dtype)
    if value_tensor is not None:
        values = value_tensor.values if value_tensor.dtype == kind else None
        return shared.filled(dims, values[0] if values else None)
    number, count = float(str_value) if str_value else value, Symbolic(dims).meta.size
    if kind.kind == "f" and isinstance(number, int | float) and count is not None and count <= MAX_ELEMENTS:
        with np.errstate(over="ignore"):
            return Symbolic(dims, kind, floats=(float(np.array(number).astype(kind)),) * count)
    if isinstance(number, int | float) and number == 2**31 - 1 and (str_value or kind == np.int64):
        return shared.filled(dims, 2**31 - 1)  # the end of a slice that takes all that is left
    whole = _whole(number)
    return shared.filled(dims, whole if whole in (0, 1) or kind.kind == "i" else None)


@rule("empty gaussian_random randint uniform_random")
def created(call: Call, shape: list[Size]) -> Symbolic:
    return Symbolic(tuple(map(call.length, shape)))


@rule("fill_constant_batch_size_like")
def batch_like(
    call: Call, x: Symbolic, shape: list[int], input_dim_idx: int, output_dim_idx: int
) -> Symbolic:
    return Symbolic(replaced(tuple(shape), axis_in(output_dim_idx, len(shape)), x.dims[input_dim_idx]))


@rule("full_int_array")
def full_int_array(call: Call, value: list[int]) -> Symbolic:
    return shared.listed(tuple(value))


@rule("assign_value")
def assign_value(call: Call, shape: list[int], values: list[Any], dtype: int) -> Symbolic:
    if len(values) > MAX_ELEMENTS or "ValuesTensor" in call.node.inputs:
        raise Unknown
    return Symbolic.of(np.array(values).astype(dtype_of(dtype)).reshape(shape))


@rule("range pir::arange")
def arange(call: Call, start: list[Any], end: list[Any], step: list[Any], dtype: int = 3) -> Symbolic:
    ends = [_whole(number) if isinstance(number, float) else number for [number] in (start, end, step)]
    first, last, stride = ends
    if first is None or last is None or stride is None:
        raise Unknown
    if dtype_of(dtype) != np.int64 and not all(map(_whole, filter(None, ends))) and not call.assume.small:
        raise Unknown
    return shared.arange(call, first, last, stride)


@rule("reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum frobenius_norm")
def reduction(call: Call, x: Symbolic, dim: list[Size], keep_dim: bool, reduce_all: bool) -> Symbolic:
    combine = (
        {"reduce_prod": product, "reduce_sum": total}.get(call.node.type) if x.dtype == np.int64 else None
    )
    axes = range(len(x.dims)) if reduce_all or not dim or not x.dims else dim
    plain = call.node.attrs.get("out_dtype", -1) < 0
    return shared.reduce(x, axes, keep_dim, combine if plain else None)


@rule("top_k_v2")
def top_k(call: Call, x: Symbolic, k: Size, axis: int) -> tuple[Symbolic, Symbolic]:
    at = axis_in(axis, len(x.dims))
    call.demand("at most", k, x.dims[at])
    out = Symbolic(replaced(x.dims, at, call.length(k, 1)))
    return out, out
