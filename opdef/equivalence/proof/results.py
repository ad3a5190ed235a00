"""What the prover found: a proof, or the regions that it leaves open."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from opdef.graph.ir import Node, Value

Basis = Literal["identical", "real arithmetic"]

SAME_DRAWS = "both models draw the same random numbers"  # an assumption

# Why a region is open:
#   constant   the same ops, with a constant that differs
#   rounding   equal over the reals, but rounded in another way ahead of a step or singular op
#   structure  other ops or attributes, which no rule relates
#   empty      equal unless the sizes in `Region.empty` are 0
#   failure    a node of AFTER might fail where BEFORE runs, or only one model has some side effect
#   limit      the prover gave up on the whole graph
Cause = Literal["constant", "rounding", "structure", "empty", "failure", "limit"]


class Pair(NamedTuple):
    """A value of each model."""

    before: Value
    after: Value


class Boundary(NamedTuple):
    """An input of a region: a value of each model, which are equal if all earlier regions are.

    A size is an int, or a polynomial of `opdef.infermeta.sizes`. Only one side's nodes may read the value.
    """

    before: Value
    after: Value
    dtype: np.dtype[Any] | None
    shape: tuple[Any, ...] | None
    contents: tuple[Any, ...] | None = None  # its elements, if it is computed from sizes alone


class ConstantDifference(NamedTuple):
    """Two constants that stand in the same place, and the element in which they differ most."""

    before_name: str
    after_name: str
    index: tuple[int, ...]  # type: ignore[assignment]
    before: Any
    after: Any
    differing: int  # how many elements differ

    def __str__(self) -> str:
        place = f"{self.before_name!r}{list(self.index) if self.index else ''}"
        others = f", and {self.differing - 1} more elements differ" if self.differing > 1 else ""
        return f"{place} is {self.before!r} before and {self.after!r} after{others}"


@dataclass(frozen=True, eq=False)
class Region:
    """Nodes of each model that compute `outputs` from `inputs` and weights, and were not proved equal.

    The nodes are in running order, and include those that compute their constants. Those of a region in a
    branch or loop may come from the graphs around it too.
    """

    before: tuple[Node, ...]
    after: tuple[Node, ...]
    inputs: tuple[Boundary, ...]
    outputs: tuple[Pair, ...]
    cause: Cause
    reason: str  # the cause, as a clause for people
    constants: tuple[ConstantDifference, ...] = ()
    # The blocks of AFTER that hold it, outermost first, each as its node and its name in `Node.blocks`.
    path: tuple[tuple[Node, str], ...] = ()
    empty: tuple[tuple[str, int], ...] = ()  # for the cause "empty": each input and axis whose size is 0

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those of both models."""
        return (*self.before, *self.after)


@dataclass(frozen=True, eq=False)
class Proof:
    """On every input that BEFORE accepts, the outputs are equal if every region is.

    It says nothing of names, order or declared shapes, nor of whether an engine can load either file.
    """

    basis: Basis  # of all that lies outside the regions
    assumptions: tuple[str, ...] = ()
    regions: tuple[Region, ...] = ()  # in AFTER's running order
    # The inputs and node outputs of the two root graphs that are equal if every region is.
    matched: tuple[Pair, ...] = field(default=(), repr=False)

    @property
    def proved(self) -> bool:
        return not self.regions
