"""Argument checks for InferMeta functions. A comparison with an unknown dimension passes."""

import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any

from opdef.errors import InputError

__all__ = [
    "InvalidArgument",
    "InvalidType",
    "OutOfRange",
    "enforce",
    "enforce_axis",
    "enforce_eq",
    "enforce_ge",
    "enforce_gt",
    "enforce_int",
    "enforce_le",
    "enforce_lt",
    "enforce_ne",
    "enforce_one_of",
]


class InvalidArgument(InputError):
    """An input or attribute has a value that the op does not accept."""


class InvalidType(InvalidArgument, TypeError):
    """An argument has the wrong type, such as a float where an integer belongs."""


class OutOfRange(InputError):
    """An axis, index or rank lies outside its range."""


Error = type[InputError]


def enforce(condition: object, message: str, error: Error = InvalidArgument) -> None:
    if not condition:
        raise error(message)


def enforce_eq(a: Any, b: Any, message: str, error: Error = InvalidArgument) -> None:
    _compare(operator.eq, a, b, message, error)


def enforce_ne(a: Any, b: Any, message: str, error: Error = InvalidArgument) -> None:
    _compare(operator.ne, a, b, message, error)


def enforce_gt(a: Any, b: Any, message: str, error: Error = InvalidArgument) -> None:
    _compare(operator.gt, a, b, message, error)


def enforce_ge(a: Any, b: Any, message: str, error: Error = InvalidArgument) -> None:
    _compare(operator.ge, a, b, message, error)


def enforce_lt(a: Any, b: Any, message: str, error: Error = OutOfRange) -> None:
    _compare(operator.lt, a, b, message, error)


def enforce_le(a: Any, b: Any, message: str, error: Error = OutOfRange) -> None:
    _compare(operator.le, a, b, message, error)


def enforce_one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}")


def enforce_int(name: str, value: object, minimum: int | None = None) -> int:
    """Return `value` as an int. Booleans and whole floats are refused."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidType(f"{name} must be an integer, but got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise InvalidArgument(f"{name} must be at least {minimum}, but got {value}")
    return int(value)


def enforce_axis(name: str, axis: object, rank: int) -> int:
    """Return `axis` counted from the front. A scalar has the axes -1 and 0, as in Paddle."""
    index, bound = enforce_int(name, axis), max(rank, 1)
    if not -bound <= index < bound:
        raise OutOfRange(f"{name} is out of range: expected [{-bound}, {bound - 1}], but got {axis}")
    return index % bound


def _compare(holds: Callable[[Any, Any], object], a: Any, b: Any, message: str, error: Error) -> None:
    # None is an unknown size and a string is a named one, so strings belong in `enforce_one_of`.
    if a is None or b is None or isinstance(a, str) or isinstance(b, str):
        return
    enforce(holds(a, b), message, error)
