"""What a guard may demand of an item, and how demands combine.

A constraint is data: it can be printed, compared, and asked for the values at its edge.
It is shown the item as `actual`: None if absent, an attribute's value, a Value, or a tuple of Values.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdef.graph import Value

if TYPE_CHECKING:
    from opdef.rewrite.view import NodeView

# What a pattern has matched so far: a view of a node for each guard, and a Value for each `Same`.
Bindings = Mapping[Any, Any]

_SHOWN_ELEMENTS = 8


class Context(NamedTuple):
    default: Any = None  # the item's default
    bindings: Bindings | None = None  # None when one node is judged alone
    view: NodeView | None = None  # the node that has the item


class Constraint:
    """Combine constraints with `&` and `|`."""

    def accepts(self, actual: Any, context: Context) -> bool:
        raise NotImplementedError

    def found(self, actual: Any, context: Context) -> str:
        """What was wrong with a refused item, worded to follow "<item> is"."""
        return show(actual)

    def wanted(self, actual: Any, context: Context) -> str:
        """The part of the demand that a refused item misses, worded to follow "the guard accepts"."""
        return str(self)

    def boundary(self) -> tuple[Any, ...]:
        """Values just inside and just outside, for a prober to try."""
        return ()

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        """Each way in which the item continues the pattern."""
        yield bindings

    def leaves(self) -> Iterator[Constraint]:
        yield self

    @property
    def links(self) -> bool:
        """Whether `bind` does anything."""
        return False

    def __and__(self, other: Constraint) -> Constraint:
        return AllOf((self, other))

    def __or__(self, other: Constraint) -> Constraint:
        return AnyOf((self, other))


@dataclass(frozen=True)
class _Group(Constraint):
    parts: tuple[Constraint, ...]

    def boundary(self) -> tuple[Any, ...]:
        return tuple(value for part in self.parts for value in part.boundary())

    def leaves(self) -> Iterator[Constraint]:
        for part in self.parts:
            yield from part.leaves()

    @property
    def links(self) -> bool:
        return any(part.links for part in self.parts)


class AllOf(_Group):
    def accepts(self, actual: Any, context: Context) -> bool:
        return all(part.accepts(actual, context) for part in self.parts)

    def found(self, actual: Any, context: Context) -> str:
        return self._failing(actual, context).found(actual, context)

    def wanted(self, actual: Any, context: Context) -> str:
        return self._failing(actual, context).wanted(actual, context)

    def _failing(self, actual: Any, context: Context) -> Constraint:
        return next(part for part in self.parts if not part.accepts(actual, context))

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        ways = [bindings]
        for part in self.parts:
            ways = [further for way in ways for further in part.bind(actual, way)]
        return iter(ways)

    def __str__(self) -> str:
        return " and ".join(f"({part})" if isinstance(part, AnyOf) else str(part) for part in self.parts)


class AnyOf(_Group):
    def accepts(self, actual: Any, context: Context) -> bool:
        return any(part.accepts(actual, context) for part in self.parts)

    def found(self, actual: Any, context: Context) -> str:
        return self.parts[-1].found(actual, context)

    def wanted(self, actual: Any, context: Context) -> str:
        # A part of the pattern prints under the name that its author gave it, which users do not know.
        return " or ".join(part.wanted(actual, context) if part.links else str(part) for part in self.parts)

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        for part in self.parts:
            yield from part.bind(actual, bindings)

    def __str__(self) -> str:
        return " or ".join(map(str, self.parts))


@dataclass(frozen=True)
class Trigger(Constraint):
    """Part of the pattern, such as the 1 of `x * 1`: a node that fails it is no match, not a refusal."""

    inner: Constraint

    def accepts(self, actual: Any, context: Context) -> bool:
        return self.inner.accepts(actual, context)

    def found(self, actual: Any, context: Context) -> str:
        return self.inner.found(actual, context)

    def boundary(self) -> tuple[Any, ...]:
        return self.inner.boundary()

    def bind(self, actual: Any, bindings: Bindings) -> Iterator[Bindings]:
        ways = self.inner.bind(actual, bindings)
        return (way for way in ways if self.inner.accepts(actual, Context(None, way)))

    def leaves(self) -> Iterator[Constraint]:
        return self.inner.leaves()

    @property
    def links(self) -> bool:
        return True

    def __str__(self) -> str:
        return str(self.inner)


@dataclass(frozen=True)
class Satisfies(Constraint):
    """The escape hatch for one item. `test` is given `actual`; `wording` follows "the guard accepts"."""

    wording: str
    test: Callable[[Any], object]

    def accepts(self, actual: Any, context: Context) -> bool:
        return bool(self.test(actual))

    def found(self, actual: Any, context: Context) -> str:
        if isinstance(actual, Value) and actual.weight is None:
            rank = actual.meta.rank
            return "a run-time tensor of " + ("unknown rank" if rank is None else f"rank {rank}")
        return show(actual)

    def __str__(self) -> str:
        return self.wording


class _Absent(Constraint):
    def accepts(self, actual: Any, context: Context) -> bool:
        return actual is None or (isinstance(actual, list) and not actual)

    def found(self, actual: Any, context: Context) -> str:
        return "present" if isinstance(actual, Value | tuple) else show(actual)

    def __str__(self) -> str:
        return "its absence"


ANY = Satisfies("anything", lambda actual: True)
KEPT = Satisfies("anything, carried over", lambda actual: True)
ABSENT = _Absent()


def kept(*names: str) -> dict[str, Constraint]:
    """Accept any value for these items. The rewrite is undone unless it clones the node or reads each."""
    return dict.fromkeys(names, KEPT)


def show(actual: Any) -> str:
    """An item as a message words it."""
    if actual is None:
        return "absent"
    if isinstance(actual, Value):
        if actual.overridable:
            return "an input that the caller may override"
        if actual.pinned and actual.weight:
            return "state that a run changes"
        if actual.const is not None:
            return show(actual.const)
        return "not a constant" if actual.producer else "an input or a missing weight"
    if isinstance(actual, np.ndarray):
        if actual.size > _SHOWN_ELEMENTS:
            return f"a constant of shape {list(actual.shape)}"
        return show(actual.tolist())
    if isinstance(actual, tuple) and any(isinstance(part, Value) for part in actual):
        return f"a list of {len(actual)} tensors"
    if isinstance(actual, list | tuple):
        return "[" + ", ".join(map(show, actual)) + "]"
    if isinstance(actual, float):
        with np.errstate(over="ignore"):
            single = np.float32(actual)
        return str(single) if float(single) == actual else repr(actual)
    return json.dumps(actual, ensure_ascii=False) if isinstance(actual, str | bool) else str(actual)
