"""Ops that work element by element, on tensors, on constants and on sizes."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opdef.equivalence.proof.builder import (
    BOOL,
    MAX_SIZES,
    SMALL_SIZES,
    Builder,
    check,
    dims,
    fixed,
    kind,
    same_dtype,
)
from opdef.equivalence.proof.layout import broadcast_shapes, broadcast_to, unbroadcast
from opdef.equivalence.proof.terms import DType, Tensor, count, is_float, is_plain
from opdef.infermeta import arithmetic
from opdef.infermeta.polynomial import Monomial, Size, as_atom, atoms, bounds, depth, terms_of
from opdef.infermeta.symbolic import padded

COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "equal"})
NO_OVERFLOW = "no integer that is computed from sizes overflows"
POWERS = (1, 2, 3, 4, 0.5, -0.5, -1)  # the ones that are spelt out

# IEEE 754 fixes these results to the bit, so NumPy gives what any engine does.
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "equal": np.equal,
    "less": np.less,
    "at_most": np.less_equal,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "where": np.where,
    "max": np.maximum,
    "min": np.minimum,
}
_ON_SIZES: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": arithmetic.trunc_div,
    "neg": operator.neg,
    "equal": arithmetic.is_equal,
    "less": lambda a, b: arithmetic.is_at_most(a + 1, b),
    "at_most": arithmetic.is_at_most,
    "not": lambda a: 1 - a,
    "and": operator.mul,
    "where": arithmetic.select,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}
# Every op of `pointwise`. "function" is any other of one operand, which its parameters name.
POINTWISE = frozenset({*_ON_CONSTANTS, "cast", "clamp", "function", "erf", "log", "sigmoid", "tanh"})
_ROUNDS = ("add", "sub", "mul", "div", "sqrt", "reciprocal")
# The operands of the step ops and the singular ones.
_GUARDS = {
    **dict.fromkeys(("sqrt", "reciprocal", "log"), (0,)),
    **dict.fromkeys(("equal", "less", "at_most"), (0, 1)),
    "div": (1,),
}
# The operand that changes nothing, on the right. x + 0.0 is not among them: it turns -0.0 into 0.0.
_NEUTRAL = {"mul": 1, "div": 1, "sub": 0, "and": True, "or": False, "xor": False}


def pointwise(
    b: Builder,
    op: str,
    *operands: Tensor,
    params: Hashable = None,
    dtype: DType | None = None,
    guards: tuple[int, ...] | None = None,
) -> Tensor:
    """An op on operands that broadcast. It is applied to the distinct elements, and the result repeated."""
    shape = broadcast_shapes(b, *map(dims, operands))
    dtype = operands[-1].dtype if dtype is None else dtype
    assert dtype is not None
    if 0 in shape:
        return b.make(op, params, (), shape, dtype)
    cores = [unbroadcast(b, x) for x in operands]
    columns = zip(*(padded(dims(x), len(shape)) for x in cores), strict=True)
    inner = tuple(
        distinct.pop() if len(distinct := set(sizes) - {1}) == 1 else full if distinct else 1
        for sizes, full in zip(columns, shape, strict=True)
    )
    result = _simplified(b, op, cores, dtype) or _computed(b, op, cores, dtype)
    if result is None:
        args = [broadcast_to(b, x, inner) for x in cores]
        if op in COMMUTATIVE:
            args.sort(key=lambda x: x.term.serial)
        guards = _GUARDS.get(op, ()) if guards is None else guards
        result = b.make(op, params, args, inner, dtype, carries=True, guards=guards)
    return broadcast_to(b, result, shape)


def _simplified(b: Builder, op: str, operands: list[Tensor], dtype: DType) -> Tensor | None:
    first, last = operands[0], operands[-1]
    if op in ("neg", "not") and first.term.op == op:
        return Tensor(first.term.args[0], first.shape)
    if op == "where":
        if first.is_const and first.term.size == 1:
            return operands[1 if first.array.item() else 2]
        if first.term.op == "not":
            return pointwise(b, op, Tensor(first.term.args[0], first.shape), last, operands[1])
    for x, other in ((first, last), (last, first))[: 1 + (op in COMMUTATIVE)]:
        if len(operands) == 2 and other.is_const and other.term.size == 1 and kind(other) != "?":
            number = other.array.item()
            if op == "add" and number == 0 and (dtype.kind != "f" or np.signbit(number)):
                return x
            if op in _NEUTRAL and number == _NEUTRAL[op] and not np.signbit(number):
                return x
            if op in ("and", "or"):
                return other
    return None


def _computed(b: Builder, op: str, operands: list[Tensor], dtype: DType) -> Tensor | None:
    if not all(x.is_known and kind(x) != "?" for x in operands):
        return None
    arrays = [x.array for x in operands]
    size = fixed([count(np.broadcast_shapes(*(array.shape for array in arrays)))])[0]
    if all(x.is_const for x in operands):
        is_mixed = any(x.dtype != dtype for x in operands[1:-1])
        if op not in _ON_CONSTANTS or not b.terms.affords(size) or is_mixed:
            return None
        if op in ("max", "min"):  # engines differ on NaN and on the sign of 0
            check(dtype.kind != "f" or not any(np.isnan(array).any() for array in arrays))
        if dtype.char == "e" and op != "where":
            return _in_float16(b, op, arrays)
        result = b.terms.computed(np.asarray(_ON_CONSTANTS[op](*arrays), dtype))
        if any(x.term in b.terms.rounded for x in operands) or (is_float(dtype) and op in _ROUNDS):
            b.terms.rounded.add(result.term)
        return result
    if op not in _ON_SIZES or size > MAX_SIZES or dtype.kind not in "bi":
        return None
    plain = [array if array.dtype.hasobject else array.astype(np.int64).astype(object) for array in arrays]
    elements = np.empty(np.broadcast_shapes(*(array.shape for array in plain)), object)
    elements.flat[:] = [_ON_SIZES[op](*numbers) for numbers in np.broadcast(*plain)]
    return as_sizes(b, elements, dtype)


def _in_float16(b: Builder, op: str, arrays: list[Any]) -> Tensor | None:
    """An engine may keep 32 bits between ops. So a result that leaves the normal range is not a constant."""
    wide = np.asarray(_ON_CONSTANTS[op](*(array.astype(np.float32) for array in arrays)))
    narrow, limits = wide.astype(np.float16), np.finfo(np.float16)
    inexact = (narrow != wide) & np.isfinite(wide)
    if (inexact & ((abs(wide) > limits.max) | (abs(wide) < limits.tiny))).any():
        return None
    result = b.terms.computed(narrow)
    if inexact.any():
        b.terms.rounded.add(result.term)
    return result


def as_sizes(b: Builder, elements: Any, dtype: DType) -> Tensor | None:
    """Polynomials as a tensor, if they are modest and do not overflow the dtype."""
    limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for size in elements.flat:
        parts, (low, high) = terms_of(size), bounds(size)
        if len(parts) > 32 or depth(size) > 32 or any(len(part) > 8 for part in parts):
            return None
        if low < limits[0] or high > limits[1]:
            modest = all(abs(factor) < 1 << 24 for factor in parts.values())
            is_wide = dtype.kind == "i" and dtype.itemsize >= 4
            if not (modest and is_wide and all(atom.is_size for atom in atoms(size))):
                return None
            b.assume(NO_OVERFLOW if as_atom(size) is None else SMALL_SIZES)
        elif any(_is_steep(part, factor) for part, factor in parts.items()):
            b.assume(NO_OVERFLOW)
    return b.terms.sizes(elements, dtype)


def _is_steep(part: Monomial, factor: int) -> bool:
    """Whether a product can pass 64 bits at sizes that fit in memory, which `bounds` rules out."""
    return len(part) > 4 or len(part) > len(set(part)) + 1 or (bool(part) and abs(factor) >= 1 << 24)


def binary(b: Builder, op: str, x: Tensor, y: Tensor) -> Tensor:
    """One of add, sub, mul, div, max and min, on numbers of one dtype."""
    same_dtype(x, y)
    check(kind(x) in "iuf")
    if op == "div" and kind(x) != "f":
        check(y.is_known and all(b.case.at_most(1, size) for size in y.array.ravel().tolist()))
    return pointwise(b, op, x, y)


def add(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return binary(b, "add", x, y)


def sub(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return binary(b, "sub", x, y)


def mul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return binary(b, "mul", x, y)


def div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return binary(b, "div", x, y)


def compare(b: Builder, op: str, x: Tensor, y: Tensor) -> Tensor:
    """One of equal, less and at_most."""
    same_dtype(x, y)
    return pointwise(b, op, x, y, dtype=BOOL)


def logical(b: Builder, op: str, *operands: Tensor) -> Tensor:
    check(all(kind(x) == "b" for x in operands))
    return pointwise(b, op, *operands)


def where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    same_dtype(x, y)
    check(kind(condition) == "b")
    return pointwise(b, "where", condition, x, y)


def real(b: Builder, op: str, x: Tensor) -> Tensor:
    """A function of floats, such as sqrt, tanh or sigmoid."""
    check(is_float(x.dtype) and (op in _ON_CONSTANTS or not x.is_const))
    return pointwise(b, op, x)


def function(b: Builder, x: Tensor, *settings: Hashable) -> Tensor:
    """The node's own function of floats, of which it is known only that it works element by element."""
    check(is_float(x.dtype) and not x.is_const)
    guards = (0,) * b.node.has("step", "singular")
    return pointwise(b, "function", x, params=(b.node.type, *map(repr, settings)), guards=guards)


def power(b: Builder, x: Tensor, exponent: float) -> Tensor:
    check(is_float(x.dtype) and exponent in POWERS)
    if exponent in (1, 2):
        return x if exponent == 1 else mul(b, x, x)
    check(not x.is_const)
    if exponent in (3, 4):
        return b.fused("power", mul(b, mul(b, x, x), x if exponent == 3 else mul(b, x, x)))
    root = x if exponent == -1 else real(b, "sqrt", x)
    return b.fused("power", root if exponent > 0 else real(b, "reciprocal", root))


def cast(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    check(x.dtype is not None)
    if x.dtype == dtype:
        return x
    check(kind(x) != "?" and is_plain(dtype))
    if x.term.op == "cast" and _loses_nothing(source := x.term.args[0].dtype, x.dtype):
        assert source is not None
        # An integer wraps round where a float of the same value is undefined.
        wraps_alike = dtype.kind not in "iu" or (source.kind == "f") == (kind(x) == "f")
        if wraps_alike or _loses_nothing(source, dtype):
            return cast(b, Tensor(x.term.args[0], x.shape), dtype)
    guards = (0,) * (dtype.kind != "f")
    if x.shape is None:
        return b.terms.tensor("cast", None, (x.term,), dtype, carries=True, guards=guards)
    core = unbroadcast(b, x)
    if core.is_const and b.terms.affords(core.term.array.size):
        array = core.array
        if kind(x) == "f" and dtype.kind in "iu":
            whole, limits = np.trunc(array.astype(np.float64)), np.iinfo(dtype)
            check(((whole >= limits.min) & (whole < limits.max + 1)).all())
        check(dtype.char != "e" or kind(x) != "f" or array.dtype.char == "f")  # engines round twice
        return broadcast_to(b, b.terms.computed(array.astype(dtype)), dims(x))
    holds_sizes = core.term.op == "sizes" and core.is_known
    if holds_sizes and dtype.kind == "i" and (sizes := as_sizes(b, core.array, dtype)):
        return broadcast_to(b, sizes, dims(x))
    if core.term is not x.term:
        return broadcast_to(b, cast(b, core, dtype), dims(x))
    return pointwise(b, "cast", x, dtype=dtype, guards=guards)


def _loses_nothing(source: Any, target: Any) -> bool:
    if source.kind in "iu" and target.kind == "f":
        return bool(8 * source.itemsize <= np.finfo(target).nmant + 1)
    return bool(np.can_cast(source, target))


def clamp(b: Builder, x: Tensor, low: Any, high: Any) -> Tensor:
    """Keep x between two numbers of its dtype, and leave NaN as it is."""
    check(not np.isnan([low, high]).any() and kind(x) in "iuf")
    check(not any(bound == 0 and np.signbit(bound) for bound in (low, high)))  # as a parameter, it equals 0.0
    low = min(low, high)
    core = unbroadcast(b, x)
    if core.term.op == "clamp":
        inner = core.term.params
        low, high = (min(max(bound, low), high) for bound in inner)
        core = Tensor(core.term.args[0], core.shape)
    if core.is_const and b.terms.affords(core.term.array.size):
        array = core.array
        clipped = np.where(array < low, low, np.where(array > high, high, array)).astype(array.dtype)
        return broadcast_to(b, b.terms.computed(clipped), dims(x))
    return broadcast_to(b, pointwise(b, "clamp", core, params=(low, high)), dims(x))


def arange(b: Builder, start: Size, end: Size, step: int, dtype: DType) -> Tensor:
    check(step != 0 and dtype.kind == "i")
    steps = arithmetic.ceil_div(end - start, step)
    length = steps if b.case.at_most(0, steps) else arithmetic.maximum(steps, 0)
    if isinstance(length, int) and isinstance(start, int) and b.terms.affords(length):
        return b.terms.computed(np.arange(length, dtype=dtype) * dtype.type(step) + dtype.type(start))
    return b.make("range", (start, length, step), (), (length,), dtype)
