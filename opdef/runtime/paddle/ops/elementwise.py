"""Functions of two or more broadcast operands."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.infermeta.binary import aligned
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in


def _no_zero_divisor(y: Array) -> None:
    if y.dtype.kind in "iu" and not y.all():
        raise ZeroDivisionError("integer division by zero")


def _divide(x: Array, y: Array) -> Any:
    """Integers round towards zero, as in C."""
    _no_zero_divisor(y)
    return (x - namespace(x).fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _floor_divide(x: Array, y: Array) -> Any:
    _no_zero_divisor(y)
    return x // y


def _remainder(x: Array, y: Array) -> Any:
    _no_zero_divisor(y)
    return x % y


def _power(x: Array, y: Array) -> Any:
    return x.astype(np.float64) ** y if x.dtype.kind == "i" and (y < 0).any() else x**y


def _named(name: str) -> Callable[[Array, Array], Any]:
    return lambda x, y: getattr(namespace(x), name)(x, y)


_FUNCTIONS: dict[str, Callable[[Array, Array], Any]] = {
    "elementwise_add": operator.add,
    "elementwise_sub": operator.sub,
    "elementwise_mul": operator.mul,
    "elementwise_div": _divide,
    "elementwise_floordiv": _floor_divide,
    "elementwise_mod": _remainder,
    "elementwise_pow": _power,
    "elementwise_max": _named("maximum"),
    "elementwise_min": _named("minimum"),
    "elementwise_fmax": _named("fmax"),
    "elementwise_fmin": _named("fmin"),
    "elementwise_heaviside": _named("heaviside"),
    "copysign": _named("copysign"),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    **{
        f"{family}_{name}": _named(f"{family}_{name}")
        for family in ("bitwise", "logical")
        for name in ("and", "or", "xor")
    },
}


def _register(op: str, function: Callable[[Array, Array], Any]) -> None:
    @built_in(op)
    def apply(x: Array, y: Array, axis: int = -1) -> Any:
        if axis != -1 and x.ndim > y.ndim:
            y = y.reshape(aligned(y.shape, x.ndim, axis))  # type: ignore[arg-type]
        elif axis != -1:
            x = x.reshape(aligned(x.shape, y.ndim, axis))  # type: ignore[arg-type]
        return function(x, y)


for _op, _function in _FUNCTIONS.items():
    _register(_op, _function)


@built_in("atan2")
def atan2(x1: Array, x2: Array) -> Any:
    return namespace(x1).arctan2(x1, x2)


@built_in("equal_all")
def equal_all(x: Array, y: Array) -> Any:
    return x.shape == y.shape and (x == y).all()


@built_in("isclose")
def isclose(x: Array, other: Array, rtol: str | float, atol: str | float, equal_nan: bool) -> Any:
    return namespace(x).isclose(x, other, float(rtol), float(atol), equal_nan)


@built_in("allclose")
def allclose(x: Array, other: Array, rtol: str | float, atol: str | float, equal_nan: bool) -> Any:
    return isclose(x, other, rtol, atol, equal_nan).all()


@built_in("sum")
def add_n(x: list[Array]) -> Any:
    return functools.reduce(operator.add, x)


@built_in("lerp")
def lerp(x: Array, y: Array, weight: Array) -> Any:
    return x + weight * (y - x)


@built_in("where")
def where(condition: Array, x: Array, y: Array) -> Any:
    return namespace(x).where(condition, x, y)


@built_in("masked_fill")
def masked_fill(x: Array, mask: Array, value: Array) -> Any:
    return where(mask, (value.reshape(()) if value.size == 1 else value).astype(x.dtype), x)
