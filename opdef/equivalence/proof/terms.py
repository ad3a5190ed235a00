"""Hash-consed terms: two that are built alike are one object.

A term stands for a tensor's elements in row-major order, without its shape. So a reshape changes no term,
and an op that depends on a shape has the sizes that matter among its parameters.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opdef.graph.meta import Array
from opdef.graph.weights import release
from opdef.infermeta.polynomial import Size, product

DType = np.dtype[Any]
Shape = tuple[Size, ...]

CHUNK = 1 << 18  # how many elements of a weight are worked on at once
_LARGE = 1 << 21  # a constant of this many elements may always be computed
_SMALL = 256  # a constant of more elements is looked up by a sample of them


class Term:
    __slots__ = ("args", "array", "carries", "dtype", "guards", "op", "params", "serial", "size")

    def __init__(
        self,
        serial: int,
        op: str,
        params: Any,
        args: tuple[Term, ...],
        dtype: DType | None,
        size: Size | None,
    ) -> None:
        self.serial, self.op, self.params, self.args = serial, op, params, args
        self.dtype, self.size = dtype, size
        # The elements of a "const", or of "sizes" as polynomials, in whichever shape they first came.
        self.array: Any = None
        # Whether each element of an operand, with its rounding error, reaches the result on its own.
        self.carries = False
        # The operands in which a change of rounding can change the result by far more.
        self.guards: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return f"{self.op}#{self.serial}"


class Tensor(NamedTuple):
    """A value: its elements, and its shape unless even the rank is unknown."""

    term: Term
    shape: Shape | None

    @property
    def dtype(self) -> DType | None:
        return self.term.dtype

    @property
    def is_const(self) -> bool:
        return self.term.op == "const" and is_static(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether its elements are constants, or polynomials of sizes."""
        return self.term.array is not None and is_static(self.shape)

    @property
    def array(self) -> Array:
        array: Array = self.term.array
        return array if array.shape == self.shape else array.reshape(self.shape)  # type: ignore[arg-type]


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(type(size) is int for size in shape)


def is_plain(dtype: DType | None) -> bool:
    """Whether it is one of NumPy's own truth values, integers and floats."""
    return dtype is not None and dtype.char in "?bBhHiIlLqQefd"


def is_float(dtype: DType | None) -> bool:
    return dtype is not None and dtype.char in "efd"


@lru_cache(maxsize=4096)
def count(shape: Shape) -> Size:
    return product(shape)


class Terms:
    """The one table in which both models are numbered."""

    def __init__(self, stored: Sequence[int] = ()) -> None:
        """`stored` is the number of elements in each weight of the models."""
        self.all: list[Term] = []
        # A constant that an optimiser has folded is among the weights, so none need be much larger.
        self._largest = max(_LARGE, *stored, 0)
        self._spare = 16 * _LARGE + sum(stored)
        self._table: dict[Hashable, Term] = {}
        # Constants that only approximate a real number, such as the square root of 2.
        self.rounded: set[Term] = set()

    def make(
        self,
        op: str,
        params: Hashable,
        args: tuple[Term, ...],
        dtype: DType | None,
        size: Size | None,
        *,
        carries: bool = False,
        guards: tuple[int, ...] = (),
    ) -> Term:
        if size == 0 and dtype is not None:
            return self.constant(np.empty(0, dtype)).term
        # A dtype compares equal to None, so it stands in the key as text.
        key = op, params, args, dtype_name(dtype)
        term = self._table.get(key)
        if term is None:
            term = self._table[key] = self._new(op, params, args, dtype, size)
            term.carries, term.guards = carries, guards
        return term

    def tensor(
        self,
        op: str,
        params: Hashable,
        args: tuple[Term, ...] = (),
        dtype: DType | None = None,
        shape: Shape | None = None,
        *,
        carries: bool = False,
        guards: tuple[int, ...] = (),
    ) -> Tensor:
        """A term with its shape. A sequence, or a value of which nothing is known, has no shape or dtype."""
        size = None if shape is None else count(shape)
        return Tensor(self.make(op, params, args, dtype, size, carries=carries, guards=guards), shape)

    def constant(self, array: Array) -> Tensor:
        """Constants are one term if their bits are equal. No copy of a weight is kept."""
        kind = dtype_name(array.dtype), array.size
        if array.dtype.hasobject:
            return self._constant((kind, *array.flat), array)
        if array.size <= _SMALL:
            return self._constant((kind, array.tobytes()), array)
        first = self._constant((kind, array.flat[_sample(array.size)].tobytes()), array)
        if first.term.array is array or _same_bits(first.term.array, array):
            release(first.term.array)
            release(array)
            return first
        digest = hashlib.sha256()
        for chunk in _chunks(array):
            digest.update(chunk)
        release(array)
        return self._constant((kind, "digest", digest.digest()), array)

    def affords(self, size: Size) -> bool:
        """Whether a constant of this many elements may be computed."""
        return isinstance(size, int) and size <= min(self._largest, max(self._spare, _SMALL))

    def sizes(self, array: Array, dtype: DType) -> Tensor:
        """A small tensor of integers or truth values that are computed from sizes."""
        elements = tuple(array.flat)
        if is_static(elements):
            return self.constant(array.astype(dtype))
        term = self.make("sizes", elements, (), dtype, len(elements))
        term.array = array
        return Tensor(term, array.shape)

    def _constant(self, key: Hashable, array: Array) -> Tensor:
        term = self._table.get(key)
        if term is None:
            term = self._table[key] = self._new("const", None, (), array.dtype, array.size)
            term.array = array
        return Tensor(term, array.shape)

    def rearranged(self, source: Term, array: Array) -> Tensor:
        """A constant made of another's elements."""
        tensor = self.constant(array)
        if source in self.rounded:
            self.rounded.add(tensor.term)
        return tensor

    def computed(self, array: Array) -> Tensor:
        """A constant that takes memory of its own."""
        made = len(self.all)
        tensor = self.constant(array)
        self._spare -= array.size * (len(self.all) > made)
        return tensor

    def _new(
        self, op: str, params: Any, args: tuple[Term, ...], dtype: DType | None, size: Size | None
    ) -> Term:
        self.all.append(Term(len(self.all), op, params, args, dtype, size))
        return self.all[-1]


@lru_cache(maxsize=None, typed=True)
def dtype_name(dtype: DType | None) -> str:
    return str(dtype)


@lru_cache(maxsize=256)
def _sample(size: int) -> Array:
    return np.arange(1, 65) * 2654435761 % size


def bits(array: Array) -> Array:
    """The array in a form in which NaN equals itself, and -0.0 does not equal 0.0."""
    if array.dtype.hasobject:
        return array
    width = array.dtype.itemsize
    return array.view(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}")


def _same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape:
        if a.flags.c_contiguous:
            a = a.reshape(b.shape)
        elif b.flags.c_contiguous:
            b = b.reshape(a.shape)
        else:
            return all(map(bytes.__eq__, _chunks(a), _chunks(b)))
    once = tuple(slice(None if any(steps) else 1) for steps in zip(a.strides, b.strides, strict=True))
    a, b = bits(a[once].squeeze()), bits(b[once].squeeze())
    if not a.ndim:
        return bool(a == b)
    rows = max(CHUNK * len(a) // a.size, 1)
    return all(np.array_equal(a[at : at + rows], b[at : at + rows]) for at in range(0, len(a), rows))


def _chunks(array: Array) -> Iterator[bytes]:
    flat: Any = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + CHUNK].tobytes() for start in range(0, array.size, CHUNK))


def compact(array: Array) -> Array:
    """The array, cut to one element along each axis on which it does not vary."""
    for axis, size in enumerate(array.shape):
        if size > 1 and array.size:
            turned = bits(array).swapaxes(0, axis)
            if not array.strides[axis] or (
                turned.flat[0] == turned[1:].flat[0] and (turned == turned[0]).all()
            ):
                array = array[(slice(None),) * axis + (slice(1),)]
    return array
