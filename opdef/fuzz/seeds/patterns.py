"""Starting graphs drawn from a rule's own guards, so that its author need supply none.

A draw meets each constraint that can be judged alone. Only trying it tells whether the rule then fires.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdef.fuzz.seeds.sketch import (
    DEFAULT_OPSET,
    AtOpset,
    Call,
    Leaf,
    Term,
    arbitrary,
    const,
    w,
    x,
)
from opdef.graph import MetaTensor, Value, Weight
from opdef.registry import ONNX, Item, Op
from opdef.rewrite import Constraint, OpCompat, Rule, Same, Trigger
from opdef.rewrite.constraints import AllOf, AnyOf, Context
from opdef.rewrite.guard import From
from opdef.rewrite.view import resolve_operand

_OPSETS = (DEFAULT_OPSET, 23)
_DATA_SHAPES = ((2, 4, 4, 4), (4, 4), (4, 4, 4))
_WEIGHT_SHAPES = ((4,), (1,), (), (4, 1, 1), (4, 4), (4, 4, 3, 3))
_NUMBERS = {"INT": (1, 0, -1, 2), "FLOAT": (0.5, 1.0, 0.0, 2.0), "BOOLEAN": (True, False)}
_PLAINEST_SHARE = 0.7  # of the choices that take the first candidate


def draw(rule: Rule, seed: int) -> AtOpset:
    """Raises LookupError if no candidate suits some constraint."""
    if not isinstance(rule.root, OpCompat):
        raise LookupError("the rule names no op")
    drawing = _Drawing(seed)
    return AtOpset(drawing.opset, drawing.call(rule.root))


class _Drawing:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self.opset, self.shape = self.pick(_OPSETS), _DATA_SHAPES[seed % len(_DATA_SHAPES)]
        self.terms: dict[object, Any] = {}  # of each guard and each `Same`

    def pick(self, candidates: Sequence[Any]) -> Any:
        return candidates[0] if self.chance.random() < _PLAINEST_SHARE else self.chance.choice(candidates)

    def call(self, guard: OpCompat) -> Term:
        if guard not in self.terms:
            op = self.chance.choice(guard.ops)
            version = self.opset if op.domain == ONNX else None
            if (schema := op.schema(version)) is None:
                raise LookupError(f"opset {version} has no {op.type}")
            named = {}
            for (kind, name), constraint in guard.constraints.items():
                item = None if kind == "outputs" else resolve_operand(op, version, name, kind)
                if item and item.key in schema.items:
                    given = self.fill(op, item, list(self.demands(constraint)))
                    if given is not None:
                        named[item.name] = [given] if item.variadic else given
            self.terms[guard] = Call(op.type, (), named)
        term: Term = self.terms[guard]
        return term

    def demands(self, constraint: Constraint) -> Iterator[Constraint]:
        """The plain constraints that one choice among the alternatives leaves."""
        if isinstance(constraint, AllOf):
            for part in constraint.parts:
                yield from self.demands(part)
        elif isinstance(constraint, AnyOf):
            yield from self.demands(self.chance.choice(constraint.parts))
        elif isinstance(constraint, Trigger):
            yield from self.demands(constraint.inner)
        else:
            yield constraint

    def fill(self, op: Op, item: Item, demands: list[Constraint]) -> Any:
        for demand in demands:
            if isinstance(demand, From):
                return self.call(demand.guard)
            if isinstance(demand, Same):
                if demand not in self.terms:
                    self.terms[demand] = self.fill(op, item, list(self.demands(demand.inner)))
                return self.terms[demand]
        edges = [value for demand in demands for value in demand.boundary()]
        edges.sort(key=lambda value: len(repr(value)))  # 1 before 0.999
        candidates = self.settings(op, item, edges) if item.kind == "attrs" else self.tensors(item, edges)

        def suits(candidate: Any) -> bool:
            actual = item.default if candidate is None else _as_seen(candidate, item)
            return all(demand.accepts(actual, Context(item.default)) for demand in demands)

        absent = [None] if item.optional or item.default is not None else []
        return self.pick([candidate for candidate in (*absent, *candidates) if suits(candidate)])

    def settings(self, op: Op, item: Item, edges: list[Any]) -> list[Any]:
        type = item.type.replace("LONG", "INT").replace("64", "").replace("SCALAR", "FLOAT")
        if type == "INTS":
            return self.lists(edges)
        choices = op.legal[item.name].choices if item.name in op.legal else None
        values = [*edges, *(choices or _NUMBERS.get(type, ()))]
        return [float(value) for value in values] if type == "FLOAT" else values

    def lists(self, edges: list[Any]) -> list[list[int]]:
        axes = list(range(len(self.shape)))
        lengths = (2, len(axes), 2 * len(axes))
        lists = [[1], [-1], axes, [*axes[:-2], *axes[-2:][::-1]], list(self.shape), [4, -1], [0]]
        lists += [[0, 0, 1, 1] * 2, *([value] * length for value in (0, 1, 2) for length in lengths)]
        self.chance.shuffle(lists)
        return [list(edge) for edge in edges if isinstance(edge, list | tuple)] + lists

    def tensors(self, item: Item, edges: list[Any]) -> list[Leaf]:
        numbers = [edge for edge in edges if isinstance(edge, int | float)]
        if item.dtypes == ("bool",):
            return [x(*self.shape, dtype="bool"), const([True]), const([False])]
        if item.dtypes and "float32" not in item.dtypes:
            return [const(values, "int64") for values in (*self.lists(edges), 1, *numbers)]
        weights = [w(*shape, positive=True) for shape in _WEIGHT_SHAPES]
        self.chance.shuffle(weights)
        shape = () if item.dtypes else (1,)  # Paddle's schemas, which give no dtypes, take a vector
        constants = [const(np.full(shape, number), "float32") for number in (*numbers, 0.5)]
        return [x(*self.shape), *weights, *constants]


def _as_seen(candidate: Any, item: Item) -> Any:
    """The candidate as a constraint is shown it."""
    if not isinstance(candidate, Leaf):
        return candidate
    shape = tuple(map(int, candidate.shape))
    data = arbitrary("", shape, candidate.dtype, positive=True) if candidate.data is None else candidate.data
    value = Value("", MetaTensor.of(data), None if candidate.is_input else Weight(data))
    return (value,) if item.variadic else value
