"""What a size rule takes and gives: symbolic tensors, and the demands that a node makes of a run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from opdef.graph.ir import Graph, Node, Value
from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.arithmetic import at_most, broadcast, differ, floor_div, maximum, scaled
from opdef.infermeta.polynomial import LARGEST, Atom, Size, as_atom, evaluate, exact_quotient, product, symbol

MAX_ELEMENTS = 64  # in a tensor whose contents are followed

Dims = tuple[Size, ...]


class Unknown(Exception):
    """Raised in a rule that lacks a fact. The node's plain inference is used instead."""


@dataclass(frozen=True, slots=True)
class Symbolic:
    """What holds of a tensor in every legal run that computes it."""

    shape: Dims | None = None  # None if even the rank is unknown
    dtype: np.dtype[Any] | None = None
    # The elements, in row-major order, of a small tensor of integers or truth values that has a fixed shape.
    values: Dims | None = None
    floats: tuple[float, ...] | None = None  # likewise, for a small constant of a float dtype
    # The smallest and the largest element of a larger tensor of integers, unless it is empty.
    span: tuple[Size, Size] | None = None
    columns: tuple[tuple[Size, Size] | None, ...] | None = None  # the span at each place of the last axis
    items: tuple[Symbolic, ...] | None = None  # the tensors of a sequence whose length is fixed
    each: Symbolic | None = None  # what holds of every tensor of any other sequence

    @classmethod
    def of(cls, array: Array) -> Symbolic:
        if array.size > MAX_ELEMENTS or array.dtype.kind not in "biuf":
            return cls(array.shape, array.dtype)
        if array.dtype.kind == "f":
            return cls(array.shape, array.dtype, floats=tuple(array.ravel().tolist()))
        return cls(array.shape, array.dtype, tuple(map(int, array.ravel().tolist())))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def meta(self) -> MetaTensor:
        """The same without its polynomials."""
        shape = [dim if isinstance(dim, int) else None for dim in self.shape or ()]
        return MetaTensor(None if self.shape is None else shape, self.dtype)

    @property
    def array(self) -> Array | None:
        """The contents, if every element is a known number."""
        numbers = self.floats if self.values is None else self.values
        if numbers is None or not all(isinstance(number, int | float) for number in numbers):
            return None
        return np.array(numbers, self.dtype).reshape(numbers_in(self.dims))

    @property
    def dims(self) -> Dims:
        """The shape, for a rule that cannot do without it."""
        if self.shape is None:
            raise Unknown
        return self.shape

    @property
    def elements(self) -> Dims:
        """The values, for a rule that cannot do without them."""
        if self.values is None:
            raise Unknown
        return self.values

    @property
    def size(self) -> Size:
        return product(self.dims)

    @property
    def extremes(self) -> tuple[Size, Size] | None:
        """The span, of a small tensor too."""
        if not self.values:
            return self.span
        if all(isinstance(value, int) for value in self.values):
            return min(numbers_in(self.values)), max(numbers_in(self.values))
        return (self.values[0], self.values[0]) if len(set(self.values)) == 1 else self.span

    def reshaped(self, dims: Iterable[Size]) -> Symbolic:
        """The same elements in the same order."""
        return Symbolic(tuple(dims), self.dtype, self.values, self.floats, self.span)

    def resized(self, dims: Iterable[Size]) -> Symbolic:
        """Other elements of the same dtype."""
        return Symbolic(tuple(dims), self.dtype)

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ", ".join(map(str, self.shape))
        contents = "" if self.values is None else f" = {list(self.values)}"
        return f"{'?' if self.dtype is None else self.dtype}[{dims}]{contents}"


def numbers_in(sizes: Iterable[Size]) -> list[int]:
    """The sizes, for a rule that needs every one to be fixed."""
    listed = list(sizes)
    numbers = [size for size in listed if isinstance(size, int)]
    if len(numbers) != len(listed):
        raise Unknown
    return numbers


class Declared(NamedTuple):
    """The tensors that a model's input holds."""

    meta: MetaTensor
    containers: tuple[str, ...] = ()  # "optional" and "sequence", the outermost first


@dataclass(frozen=True)
class Assume:
    """What may be taken for granted, beyond the run being legal. By default nothing is."""

    names: bool = False  # sizes of the inputs that share a name are equal
    small: bool = False  # a size keeps its value when the model converts it to int32 or float32


# "indexes" says that the node's indices point into an axis of size `right`, which must be at least `left`.
Relation = Literal["equal", "at most", "broadcasts", "divides", "indexes"]


class Demand(NamedTuple):
    """A relation between two sizes that a node needs, for choosing inputs.

    It is no fact to reason from: an engine may let a run through that breaks it, as with an empty tensor.
    """

    relation: Relation
    left: Size
    right: Size
    node: Node
    when: Size = 1  # 0 in a run that does not reach the node, as far as sizes can tell

    def holds(self, known: dict[Atom, int]) -> bool:
        """Whether it is met when the symbols have these values."""
        if not evaluate(self.when, known):
            return True
        left, right = evaluate(self.left, known), evaluate(self.right, known)
        if self.relation in ("at most", "indexes"):
            return left <= right
        if self.relation == "divides":
            return left != 0 and right % left == 0
        return left == right or (self.relation == "broadcasts" and 1 in (left, right))

    def __str__(self) -> str:
        verb = {"equal": "equal", "broadcasts": "broadcast with", "divides": "divide"}.get(self.relation)
        return (
            f"{self.node.type} '{self.node.label}' needs {self.left} to {verb or 'be at most'} {self.right}"
        )


@dataclass(slots=True)
class Call:
    """One node, as its rule sees it."""

    node: Node
    tensor: Callable[[Value], Symbolic]  # what is known of a value that the node reads
    key: Hashable  # the name of its fresh symbols
    assume: Assume
    # Infers a nested graph from its inputs and from the condition under which it runs, and gives its outputs.
    enter: Callable[[Call, Graph, Sequence[Symbolic], Size], list[Symbolic]]
    when: Size = 1
    demands: list[Demand] = field(default_factory=list)
    made: set[Atom] = field(default_factory=set)  # the fresh symbols of the node and of its graphs
    count: int = 0

    def fresh(self, low: int = 0, high: int = LARGEST) -> Size:
        """A new symbol, by default for a size."""
        self.count += 1
        made = symbol((self.key, self.count), low, high)
        if atom := as_atom(made):
            self.made.add(atom)
        return made

    def unknown(self, rank: int) -> Dims:
        return tuple(self.fresh() for _ in range(rank))

    def demand(self, relation: Relation, left: Size, right: Size, when: Size = 1) -> None:
        if relation == "at most":
            certain = at_most(left, right)
        elif relation == "divides":
            certain = differ(left, 0) and exact_quotient(right, left) is not None
        else:
            certain = (left == right and relation != "indexes") or (
                relation == "broadcasts" and 1 in (left, right)
            )
        if not certain and when != 0:
            self.demands.append(Demand(relation, left, right, self.node, self.when * when))

    def same(self, first: Size, *others: Size) -> Size:
        """The best known of some sizes that must be equal."""
        best = next((size for size in (first, *others) if isinstance(size, int)), first)
        for size in dict.fromkeys((first, *others)):
            self.demand("equal", size, best)
        return best

    def broadcast(self, *shapes: Dims) -> Dims:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape != result:
                rank = max(len(shape), len(result))
                pairs = list(zip(padded(result, rank), padded(shape, rank), strict=True))
                for a, b in pairs:
                    self.demand("broadcasts", a, b)
                result = tuple([broadcast(a, b) for a, b in pairs])
        return result

    def length(self, size: Size, least: int = 0) -> Size:
        """A computed size, without which the node fails unless it is at least `least`."""
        self.demand("at most", least, size)
        return maximum(size, 0)

    def share(self, size: Size, parts: Size) -> Size:
        """One of some equal parts, into which the size must split."""
        self.demand("divides", parts, size)
        return floor_div(size, parts)

    def scale(self, size: Size, factor: float) -> Size:
        """`int(float32(size) * factor)`, for a factor that is a float32."""
        if not 0 < factor < 1 << 24:
            raise Unknown
        numerator, denominator = float(factor).as_integer_ratio()
        if not isinstance(size, int) and numerator < 1 << 8 and self.assume.small:
            return floor_div(size * numerator, denominator)
        return scaled(size, numerator, denominator)


def padded(dims: Dims, rank: int) -> Dims:
    return (1,) * (rank - len(dims)) + dims


def axis_in(axis: Size, rank: int) -> int:
    """An axis, counted from the front."""
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise Unknown
    return axis % rank


def replaced(dims: Dims, axis: int, *sizes: Size) -> Dims:
    """The shape with one size replaced by any number of others."""
    return (*dims[:axis], *sizes, *dims[axis + 1 :])
