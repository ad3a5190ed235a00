"""Constraints on a tensor: its rank, its dtype, whether it is constant, and who else uses it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdef.graph import MetaTensor, Value
from opdef.rewrite.constraints import ANY, Bindings, Constraint, Context, show
from opdef.rewrite.view import NodeView

FLOATS = ("float16", "float32", "float64")


def _options(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, int | str) else tuple(given)


def _either(given: Any) -> str:
    return " or ".join(", ".join(map(str, _options(given))).rsplit(", ", 1))


def _array(actual: Any) -> Any:
    """The data of a constant input or an attribute, else None."""
    if isinstance(actual, Value):
        return actual.const
    return np.asarray(actual) if isinstance(actual, int | float | list | np.ndarray) else None


@dataclass(frozen=True)
class Tensor(Constraint):
    """One tensor. A rank or dtype that is asked for must be known."""

    rank: int | tuple[int, ...] | range | None = None
    dtype: str | tuple[str, ...] | None = None

    def accepts(self, actual: Any, context: Context) -> bool:
        return isinstance(actual, Value) and self._misfit(actual.meta) is None

    def found(self, actual: Any, context: Context) -> str:
        return (isinstance(actual, Value) and self._misfit(actual.meta)) or show(actual)

    def _misfit(self, meta: MetaTensor) -> str | None:
        if self.rank is not None and meta.rank not in _options(self.rank):
            return "of unknown rank" if meta.rank is None else f"of rank {meta.rank}"
        if self.dtype is not None and (meta.dtype is None or meta.dtype not in _options(self.dtype)):
            return "of unknown dtype" if meta.dtype is None else str(meta.dtype)
        return None

    def __str__(self) -> str:
        return self._worded("tensor")

    def _worded(self, noun: str) -> str:
        dtype = "" if self.dtype is None else _either(self.dtype) + " "
        rank = "" if self.rank is None else " of rank " + _either(self.rank)
        return f"{'an' if dtype.startswith('i') else 'a'} {dtype}{noun}{rank}"


class Const(Tensor):
    """A tensor that no run can change, or an attribute. An overridable initializer is not one."""

    def accepts(self, actual: Any, context: Context) -> bool:
        if isinstance(actual, Value):
            return actual.is_const and self._misfit(actual.meta) is None
        array = _array(actual)
        return array is not None and self._misfit(MetaTensor.of(array)) is None

    def found(self, actual: Any, context: Context) -> str:
        return (
            super().found(actual, context) if isinstance(actual, Value) and actual.is_const else show(actual)
        )

    def __str__(self) -> str:
        return self._worded("constant")


@dataclass(frozen=True)
class Filled(Constraint):
    """A constant of any shape whose every element is exactly `value`."""

    value: float

    def accepts(self, actual: Any, context: Context) -> bool:
        array = _array(actual)
        if array is None or (array.size and array.flat[0] != self.value):
            return False
        return bool((array == self.value).all())

    def boundary(self) -> tuple[Any, ...]:
        step = abs(self.value) * 1e-6 or 1e-8
        return (self.value - step, self.value, self.value + step)

    def __str__(self) -> str:
        return f"a constant filled with {self.value}"


@dataclass(frozen=True, eq=False)
class Same(Constraint):
    """Stands for one tensor wherever a pattern uses it. `match[same]` gives that tensor."""

    name: str
    inner: Constraint = ANY

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        if self not in bindings:
            yield from self.inner.bind(actual, {**bindings, self: actual})
        elif bindings[self] is actual:
            yield bindings

    def accepts(self, actual: Any, context: Context) -> bool:
        bound = context.bindings is None or context.bindings.get(self) is actual
        return bound and isinstance(actual, Value) and self.inner.accepts(actual, context)

    def found(self, actual: Any, context: Context) -> str:
        return self.inner.found(actual, context)

    def wanted(self, actual: Any, context: Context) -> str:
        if self.inner.accepts(actual, context):
            return "the tensor that the rest of the pattern uses"
        return self.inner.wanted(actual, context)

    def leaves(self) -> Iterator[Constraint]:
        yield self
        yield from self.inner.leaves()

    @property
    def links(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"the tensor {self.name}" + ("" if self.inner is ANY else f", {self.inner}")


def _values(actual: Any) -> tuple[Value, ...]:
    return () if actual is None else actual if isinstance(actual, tuple) else (actual,)


class _Usage(Constraint):
    def found(self, actual: Any, context: Context) -> str:
        return "a graph output" if any(value.is_output for value in _values(actual)) else "used by another op"


class _Private(_Usage):
    def accepts(self, actual: Any, context: Context) -> bool:
        if context.bindings is None:
            return all(len(value.users) <= 1 and not value.is_output for value in _values(actual))
        matched = [view.node for view in context.bindings.values() if isinstance(view, NodeView)]
        return all(user in matched for value in _values(actual) for user in value.users)

    def __str__(self) -> str:
        return "a tensor that only the pattern uses"


class _Unused(_Usage):
    def accepts(self, actual: Any, context: Context) -> bool:
        return not any(value.users for value in _values(actual))

    def __str__(self) -> str:
        return "an unused output"


PRIVATE = _Private()
UNUSED = _Unused()
