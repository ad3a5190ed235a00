"""Constraints on a value. They see an attribute and a constant input alike, and refuse a run-time tensor."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdef.graph import Value
from opdef.rewrite.constraints import Constraint, Context, Satisfies, show

# A larger constant is a weight, not a setting; `Filled` is the constraint for those.
MAX_ELEMENTS = 4096

RUN_TIME = object()


def plain(actual: Any) -> Any:
    """The item as plain Python, or RUN_TIME if it has no such form."""
    if isinstance(actual, Value):
        actual = actual.const
        if actual is None:
            return RUN_TIME
    if isinstance(actual, np.ndarray):
        return actual.tolist() if actual.size <= MAX_ELEMENTS else RUN_TIME
    if isinstance(actual, tuple):
        parts = [plain(part) for part in actual]
        return RUN_TIME if RUN_TIME in parts else [_scalar(part) for part in parts]
    return actual


def _scalar(value: Any) -> Any:
    """Files store a number as a tensor of one element, of any rank."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def _number(actual: Any) -> float:
    """NaN, which fails every comparison, for anything but a number."""
    value = _scalar(plain(actual))
    return value if isinstance(value, int | float) else math.nan


def equal(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(equal, value, wanted))
    value = _scalar(value)
    # Files store most floats in 32 bits.
    narrow = isinstance(wanted, float) and 1e-37 < abs(wanted) < 1e38
    return bool(value == wanted or (narrow and value == float(np.float32(wanted))))


def _around(value: Any) -> tuple[Any, ...]:
    if isinstance(value, bool):
        return (False, True)
    if isinstance(value, int):
        return (value - 1, value, value + 1)
    if isinstance(value, float):
        step = abs(value) * 1e-3 or 1e-8
        return (value - step, value, value + step)
    return (value,)


@dataclass(frozen=True, init=False)
class OneOf(Constraint):
    """Equal to one of the choices. A tensor of one element counts as a number, whatever its rank."""

    choices: tuple[Any, ...]

    def __init__(self, *choices: Any) -> None:
        object.__setattr__(self, "choices", choices)

    def accepts(self, actual: Any, context: Context) -> bool:
        value = plain(actual)
        return any(equal(value, choice) for choice in self.choices)

    def boundary(self) -> tuple[Any, ...]:
        return tuple(value for choice in self.choices for value in _around(choice))

    def __str__(self) -> str:
        return " or ".join(map(show, self.choices))


@dataclass(frozen=True, kw_only=True)
class Number(Constraint):
    """A number within the bounds given."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def accepts(self, actual: Any, context: Context) -> bool:
        number = _number(actual)
        return (
            not math.isnan(number)
            and (self.above is None or number > self.above)
            and (self.at_least is None or number >= self.at_least)
            and (self.below is None or number < self.below)
            and (self.at_most is None or number <= self.at_most)
        )

    def boundary(self) -> tuple[Any, ...]:
        return tuple(value for bound in vars(self).values() if bound is not None for value in _around(bound))

    def __str__(self) -> str:
        bounds = [
            f"{word.replace('_', ' ')} {bound}" for word, bound in vars(self).items() if bound is not None
        ]
        return f"a number {' and '.join(bounds)}".rstrip()


@dataclass(frozen=True)
class Near(Constraint):
    """A number within a relative tolerance of an irrational one, such as the root of 2."""

    value: float
    tolerance: float = 1e-6

    def accepts(self, actual: Any, context: Context) -> bool:
        return abs(_number(actual) - self.value) <= self.tolerance * abs(self.value)

    def boundary(self) -> tuple[Any, ...]:
        return tuple(self.value * (1 + step * self.tolerance) for step in (-2, 0, 2))

    def __str__(self) -> str:
        return f"about {self.value:.7g}"


@dataclass(frozen=True)
class Each(Constraint):
    """A list, or a list of tensors, whose every element is accepted."""

    element: Constraint

    def accepts(self, actual: Any, context: Context) -> bool:
        elements = actual if isinstance(actual, tuple) else plain(actual)
        return isinstance(elements, list | tuple) and all(self.element.accepts(e, context) for e in elements)

    def boundary(self) -> tuple[Any, ...]:
        return self.element.boundary()

    def __str__(self) -> str:
        return f"a list in which each is {self.element}"


@dataclass(frozen=True)
class IsType(Constraint):
    """Exactly this Python type: bool, int, float, str or list."""

    type: type

    def accepts(self, actual: Any, context: Context) -> bool:
        return type(plain(actual)) is self.type

    def __str__(self) -> str:
        return f"any {self.type.__name__}"


@dataclass(frozen=True)
class Matches(Constraint):
    """A string that the regular expression matches whole."""

    pattern: str

    def accepts(self, actual: Any, context: Context) -> bool:
        return isinstance(actual, str) and re.fullmatch(self.pattern, actual) is not None

    def __str__(self) -> str:
        return f"a string that matches /{self.pattern}/"


@dataclass(frozen=True)
class _Default(Constraint):
    def accepts(self, actual: Any, context: Context) -> bool:
        return equal(plain(actual), context.default)

    def wanted(self, actual: Any, context: Context) -> str:
        return show(context.default)

    def __str__(self) -> str:
        return "its default"


DEFAULT = _Default()
KNOWN = Satisfies("any value known before the run", lambda actual: plain(actual) is not RUN_TIME)
