"""What a rule builds terms with, and how it says that it does not apply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opdef.equivalence.proof.cases import Case
from opdef.equivalence.proof.terms import DType, Shape, Tensor, Terms, is_plain
from opdef.graph.ir import Node
from opdef.infermeta.arithmetic import differ
from opdef.infermeta.polynomial import Size, order

MAX_SIZES = 256  # elements in a tensor that is followed as polynomials
EFFECT = "effect"  # the first word of a need that is a side effect, which both models must have
SMALL_SIZES = "every size is below 2**31"  # an assumption
INT64 = np.dtype(np.int64)
BOOL = np.dtype(bool)


class Opaque(Exception):
    """The rule does not fully understand the node, which then equals only a node just like it."""


class Fails(Opaque):
    """No engine can run the node at these sizes."""


def check(condition: Any) -> None:
    if not condition:
        raise Opaque


class Builder(ABC):
    def __init__(self, terms: Terms, case: Case) -> None:
        self.terms, self.case = terms, case
        self.node: Node  # the one that is being numbered
        self.needs: list[Hashable] = []
        self.assumptions: dict[str, None] = {}

    @abstractmethod
    def inferred(self, key: Hashable) -> Shape:
        """The shape of the node's first output, with any new size named after `key`."""

    def need(self, *condition: Hashable) -> None:
        """Note that the node fails unless this holds. AFTER may need only what BEFORE needs too."""
        self.needs.append(condition)

    def need_at_most(self, a: Size, b: Size) -> None:
        if not self.case.at_most(a, b):
            if self.case.at_most(b + 1, a):
                raise Fails
            self.need("not negative", b - a)

    def need_equal(self, a: Size, b: Size) -> None:
        if a != b:
            if differ(a, b):
                raise Fails
            self.need("zero", min(a - b, b - a, key=order))

    def assume(self, text: str) -> None:
        self.assumptions[text] = None

    def make(
        self,
        op: str,
        params: Hashable,
        args: Sequence[Tensor],
        shape: Shape,
        dtype: DType | None = None,
        *,
        carries: bool = False,
        guards: tuple[int, ...] = (),
    ) -> Tensor:
        """A new tensor, by default of its first operand's dtype."""
        operands = tuple([arg.term for arg in args])
        dtype = args[0].dtype if dtype is None else dtype
        return self.terms.tensor(op, params, operands, dtype, shape, carries=carries, guards=guards)

    def fused(self, name: str, spelt: Tensor, *operands: Tensor) -> Tensor:
        """One op that equals `spelt` over the reals, but may round in its own way."""
        return self.make("fused", name, [spelt, *operands], dims(spelt), carries=True)

    def number(self, value: Any, like: Tensor) -> Tensor:
        """A scalar of another tensor's dtype."""
        return self.terms.constant(np.array(value, like.dtype))

    def vector(self, sizes: Sequence[Size], dtype: DType = INT64) -> Tensor:
        array = np.empty(len(sizes), object)
        array[:] = sizes
        return self.terms.sizes(array, dtype)


def dims(x: Tensor) -> Shape:
    if x.shape is None or x.dtype is None:
        raise Opaque
    return x.shape


def axis_in(axis: Size, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise Opaque
    return axis % rank


def axes_in(axes: Sequence[Size], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    check(len(set(found)) == len(found))
    return found


def fixed(sizes: Sequence[Size]) -> list[int]:
    numbers = [size for size in sizes if isinstance(size, int)]
    check(len(numbers) == len(sizes))
    return numbers


def sizes_in(operand: Tensor | Sequence[int], ranks: tuple[int, ...] = (1,)) -> list[Size]:
    """The integers in an attribute, or in a tensor of one of these ranks."""
    if not isinstance(operand, Tensor):
        return list(operand)
    check(operand.is_known and len(dims(operand)) in ranks and kind(operand) in "iu")
    check(operand.term.array.size <= 16 * MAX_SIZES)
    sizes: list[Size] = operand.array.ravel().tolist()
    return sizes


def scalar_in(operand: Tensor | float, ranks: tuple[int, ...] = (0, 1)) -> Any:
    """The one number in an attribute or a constant."""
    if not isinstance(operand, Tensor):
        return operand
    check(operand.is_const and operand.term.size == 1 and len(dims(operand)) in ranks)
    check(kind(operand) in "biuf")
    return operand.array.item()


def kind(x: Tensor) -> str:
    """NumPy's letter for the kind of its dtype; "?" for all but the plain truth values and numbers."""
    return x.dtype.kind if x.dtype is not None and is_plain(x.dtype) else "?"


def same_dtype(*tensors: Tensor) -> None:
    check(all(x.dtype is not None and x.dtype == tensors[0].dtype for x in tensors))
