"""Drawing a graph from guards. Each choice has a name, so that a search can change one at a time.

A draw meets each constraint that can be judged alone. A guard that demands nothing gives any graph of its op.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Rejected
from opdef.fuzz.mutant import Mutant, Site, arbitrary, operands, result, sizes
from opdef.fuzz.mutations.items import attribute_values, holds_integers
from opdef.fuzz.mutations.repair import repair_node
from opdef.graph import MetaTensor, Node, Value, Weight
from opdef.graph.meta import Array
from opdef.registry import Item, Op, Schema
from opdef.rewrite import ABSENT, Constraint, Context, OpCompat, Same, Tensor, Trigger
from opdef.rewrite.constraints import ANY, KEPT, AllOf, AnyOf
from opdef.rewrite.guard import From
from opdef.rewrite.view import resolve, resolve_operand

T = TypeVar("T")

_SHAPES = ((2, 4, 4), (2, 4, 4, 4), (4, 4), (4,), (2, 2, 4, 4, 4), ())
_DTYPES = ("float32", "uint8", "int8", "int64", "int32", "bool", "float64", "float16", "object", "int16")
_NUMBERS = (0.5, 1.0, 2.0, 1e-5, 1e-9, 0.0, -1.0)
_USUAL_OPTIONS = 10
_SCALE = re.compile(r"(^|_)scales?$", re.IGNORECASE)
_POSITIONS = re.compile(r"(index|indices|ids)$", re.IGNORECASE)
_ZERO_POINT = re.compile(r"zero_?points?$|_zp$", re.IGNORECASE)
_ACTIVATIONS = re.compile("(key|value|skip|residual)$", re.IGNORECASE)
_FLAGS = re.compile("^cond", re.IGNORECASE)


class Choice(NamedTuple):
    """What is chosen: an aspect of one item of one guard, or with no guard, of the whole graph."""

    aspect: str
    guard: int = -1
    item: str = ""


class Template(NamedTuple):
    name: str
    roots: tuple[OpCompat, ...]
    hints: tuple[Any, ...] = ()  # numbers, and tuples of integers, that the rule's code mentions


class _Candidate(NamedTuple):
    """A tensor that could stand in a slot."""

    shape: tuple[int, ...]
    dtype: str
    is_input: bool = False
    data: Any = None  # with none, it gets positive numbers drawn from its name

    def array(self, name: str) -> Array:
        if self.data is None:
            return arbitrary(name, self.shape, self.dtype, positive=not self.is_input)
        with np.errstate(all="ignore"):
            return np.resize(np.array(self.data), self.shape).astype(self.dtype)


@lru_cache(4096)
def _as_value(candidate: _Candidate) -> Value:
    data = candidate.array("")
    return Value("", MetaTensor.of(data), None if candidate.is_input else Weight(data))


class Drawing:
    """`choices` gives the index of the option to take, where that is not the first."""

    def __init__(self, template: Template, adapter: Adapter, choices: Mapping[Choice, int]) -> None:
        self.template, self.adapter, self.choices = template, adapter, choices
        self.options: dict[Choice, int] = {}  # how many there were, for each choice made so far
        self.absent: set[Choice] = set()  # the optional items that were left out
        self.nodes: dict[OpCompat, Node] = {}  # those that are complete
        self._numbers: dict[OpCompat, int] = {}
        self._same: dict[Same, Value] = {}

    def draw(self) -> Mutant:
        """Raises InputError if the choices give no well-formed graph."""
        ops = [guard.ops[0] for guard in guards_of(self.template.roots)]
        hints = [hint for hint in self.template.hints if isinstance(hint, int)]
        version = self._pick(Choice("version"), self.adapter.versions(ops, hints))
        self._shape = self._pick(Choice("shape"), _SHAPES)
        self._equal = self._pick(Choice("equal constants"), (False, True))
        self.mutant = mutant = Mutant(self.adapter, self.adapter.new_model(version))
        for root in self.template.roots:
            node = self._node(root)
            mutant.fetch(*(node.output_values if self.adapter.side_outputs else [result(node)]))
        return mutant

    def _pick(self, choice: Choice, options: Sequence[T]) -> T:
        if not options:
            raise Rejected(f"nothing suits as {choice.item} {choice.aspect}")
        self.options[choice] = len(options)
        return options[self.choices.get(choice, 0) % len(options)]

    def _node(self, guard: OpCompat) -> Node:
        if guard in self.nodes:
            return self.nodes[guard]
        number = self._numbers.setdefault(guard, len(self._numbers))
        op = self._pick(Choice("op", number), guard.ops)
        node = self.mutant.new_node(op)
        if (schema := op.schema(node.version)) is None or (node.version or guard.since) < guard.since:
            raise Rejected(f"that version has no {op.type}")
        constraints = dict(_located(guard, op, node.version))
        items = [schema.items[key] for key in schema.items if key in op.def_items and key[0] != "outputs"]
        for item in sorted(items, key=lambda item: item.kind != "inputs"):
            choice = Choice("value", number, item.name)
            demands = list(self._demands(constraints.get(item.key, ANY), choice._replace(aspect="way")))
            if item.kind == "attrs":
                self._attribute(node, item, demands, choice)
            else:
                self._input(node, schema, item, demands, choice)
        for index, name in enumerate(schema.names("outputs")):
            item = schema.items["outputs", name]
            if index == 0 or not item.optional:
                count = self._pick(Choice("count", number, name), (2, 1, 3)) if item.variadic else 1
                stem = (name if index else op.type).lower()
                node.outputs[name] = tuple(self.mutant.new_value(stem + "_part" * at) for at in range(count))
        if not node.outputs:
            raise Rejected(f"{op.type} has no result")
        repair_node(self.mutant, self.mutant.model.graph.add(node))
        self.nodes[guard] = node
        return node

    def _demands(self, constraint: Constraint, choice: Choice) -> Iterator[Constraint]:
        """The plain constraints that one choice among the alternatives leaves."""
        further = choice._replace(aspect=choice.aspect + "'")
        if isinstance(constraint, AllOf):
            for part in constraint.parts:
                yield from self._demands(part, further)
        elif isinstance(constraint, AnyOf):
            parts = sorted(constraint.parts, key=lambda part: part is ABSENT)
            yield from self._demands(self._pick(choice, parts), further)
        elif isinstance(constraint, Trigger):
            yield from self._demands(constraint.inner, further)
        elif constraint is not ANY and constraint is not KEPT:
            yield constraint

    def _edges(self, demands: list[Constraint]) -> list[Any]:
        """Values at, near and between the bounds that the guard or the rule's code names."""
        edges = sorted(
            (one for demand in demands for one in demand.boundary()), key=lambda one: len(repr(one))
        )
        bounds = sorted(one for one in edges if isinstance(one, int | float))
        hints = [hint for hint in self.template.hints if demands]
        halves = [hint / 2 for hint in hints if isinstance(hint, float)]
        return [*edges, *((low + high) / 2 for low, high in itertools.pairwise(bounds)), *halves, *hints]

    def _stays_absent(self, item: Item, demands: list[Constraint], choice: Choice) -> bool:
        """This spares listing the options, most of the time. A rule is often wrong about a zero point."""
        if not item.optional or demands or self.choices.get(choice) or _ZERO_POINT.search(item.name):
            return False
        self.options[choice] = _USUAL_OPTIONS
        self.absent.add(choice)
        return True

    def _attribute(self, node: Node, item: Item, demands: list[Constraint], choice: Choice) -> None:
        if self._stays_absent(item, demands, choice):
            return
        type = item.type.replace("LONG", "INT").replace("64", "").replace("SCALAR", "FLOAT")
        edges = [*self._edges(demands), *self.template.hints]
        values: list[Any] = attribute_values(Site(self.mutant, node, item))
        if type == "FLOAT":
            values = [float(one) for one in (*edges, *values, *_NUMBERS) if isinstance(one, int | float)]
        elif type == "INTS":
            lists = [one for one in edges if isinstance(one, list | tuple)]
            values = [list(one) for one in (*lists, *values, *_integer_lists(self._sizes(node)))]
        elif type in ("INT", "STRING", "BOOLEAN"):
            kind = {"INT": int, "STRING": str, "BOOLEAN": bool}[type]
            values = [
                *(one for one in edges if one.__class__ is kind and demands),
                *values,
                *[4] * (kind is int),
            ]
        legal = node.op.legal.get(item.name) if node.op else None
        values = [list(one) if isinstance(one, tuple) else one for one in values]
        values = [one for one in values if legal is None or legal.allows(one)]
        absent = [None] * (item.optional or item.default is not None)
        suits = _suits(demands, item, lambda one: item.default if one is None else one)
        if (value := self._pick(choice, list(filter(suits, [*absent, *values])))) is not None:
            node.attrs[item.name] = value

    def _input(
        self, node: Node, schema: Schema, item: Item, demands: list[Constraint], choice: Choice
    ) -> None:
        count = self._pick(choice._replace(aspect="count"), (2, 1, 3)) if item.variadic else 1
        for at in range(count):
            if (value := self._tensor(node, schema, item, demands, choice)) is None:
                return
            node.inputs[item.name] = (*node.inputs.get(item.name, ())[:at], value)

    def _tensor(
        self, node: Node, schema: Schema, item: Item, demands: list[Constraint], choice: Choice
    ) -> Value | None:
        for demand in demands:
            if isinstance(demand, From):
                producer = self._node(demand.guard)
                output = producer.op and resolve(producer.op, producer.version, ("outputs", demand.output))
                return self.mutant.add_output(producer, output.name if output else demand.output)
        for demand in demands:
            if isinstance(demand, Same):
                if demand not in self._same:
                    inner = self._demands(demand.inner, choice._replace(aspect="inner way"))
                    others = [*inner, *(one for one in demands if one is not demand)]
                    value = self._tensor(node, schema, item._replace(optional=False), others, choice)
                    assert value is not None
                    self._same[demand] = value
                return self._same[demand]
        if self._stays_absent(item, demands, choice):
            return None
        dtype = self._pick(choice._replace(aspect="dtype"), self._dtypes(node, schema, item, demands))
        earlier = [one for one in self.mutant.model.graph.values() if one.meta.dtype == dtype]
        candidates = [*dict.fromkeys(self._candidates(node, item, dtype, demands)), *earlier]

        def shown(one: Any) -> Any:
            value = _as_value(one) if isinstance(one, _Candidate) else one
            return (value,) if item.variadic and value else value

        is_wanted = _ZERO_POINT.search(item.name)
        absent = [None] * item.optional
        options: list[Any] = [*candidates, *absent] if is_wanted else [*absent, *candidates]
        chosen: _Candidate | Value | None = self._pick(
            choice, list(filter(_suits(demands, item, shown), options))
        )
        if not isinstance(chosen, _Candidate):
            return chosen
        name = self.mutant.new_value(item.name.lower()).name
        data = chosen.array("" if self._equal and not chosen.is_input else name)
        if chosen.is_input:
            return self.mutant.add_input(name, data, held=chosen.data is not None)
        return self.mutant.add_const(name, data)

    def _dtypes(self, node: Node, schema: Schema, item: Item, demands: list[Constraint]) -> list[str]:
        """First that of the last input which takes the same types, as they may be one type parameter."""
        usual = [self.adapter.index_dtype] * (holds_integers(item) or _is_index(node, item))
        usual += ["bool"] * bool(_FLAGS.search(item.name))
        tied = [
            values[0].meta.dtype.name
            for slot, values in reversed(node.inputs.items())
            if schema.items["inputs", slot].dtypes == item.dtypes and values[0].meta.dtype is not None
        ]
        found = (
            [*tied, *usual, *_DTYPES] if item.dtypes else [*usual, "float32", *tied, "int64", "int32", "bool"]
        )
        for demand in demands:
            if isinstance(demand, Tensor) and demand.dtype:
                wanted = [demand.dtype] if isinstance(demand.dtype, str) else demand.dtype
                found = [one for one in (*found, *_DTYPES) if one in wanted]
        return [one for one in dict.fromkeys(found) if one in item.dtypes or not item.dtypes]

    def _sizes(self, node: Node) -> tuple[int, ...]:
        return sizes(values[0]) if (values := operands(node)) else self._shape

    def _candidates(
        self, node: Node, item: Item, dtype: str, demands: list[Constraint]
    ) -> Iterator[_Candidate]:
        shape, number = self._sizes(node), self.adapter.number_shape
        edges = self._edges(demands)
        numbers = [one for one in edges if isinstance(one, int | float)]
        lists = [tuple(one) for one in edges if isinstance(one, list | tuple)]
        if _SCALE.search(item.name) and node.inputs and not node.has("normalization"):
            yield _Candidate(number, dtype, data=0.047)
        if _ZERO_POINT.search(item.name):
            yield _Candidate(number, dtype, data=3)
        is_setting = dtype in ("int32", "int64") and not node.has("elementwise")
        if is_setting and (node.inputs or holds_integers(item)):
            # Some kernels read whatever memory lies at a position that is out of range.
            is_position = _POSITIONS.search(item.name)
            lists += [(0,), (1, 0)] if is_position else _integer_lists(shape)
            numbers += [1, 0] if is_position else [1, 0, 2, -1]
            yield from (_Candidate((len(one),), dtype, data=one) for one in lists)
            yield from (_Candidate(number, dtype, data=one) for one in numbers)
            for fed in (False, True):
                yield from (_Candidate(shape[:n], dtype, fed, (1, 0, 1)) for n in range(len(shape), 0, -1))
                yield _Candidate((*shape[:-1], 1), dtype, fed, (1, 0, 1))
            return
        if not node.inputs or item.variadic or node.has("elementwise") or _ACTIVATIONS.match(item.name):
            yield _Candidate(shape, dtype, is_input=True)
        last, channels = (1, *shape)[-1], (*shape, 1, 1)[1]
        weights = [(last,), (last, last), shape, number, (1,), (channels,), (channels, 1, 1), (1, *shape[1:])]
        weights += [
            (channels, channels, *[3] * (len(shape) - 2)),
            (last, 3 * last),
            (3 * last,),
            (2,),
            (),
            (2, 5),
        ]
        if node.has("product", "convolution") and len(node.inputs) == 1:
            weights.insert(0, weights[1] if node.has("product") else weights[8])
        yield from (_Candidate(one, dtype) for one in weights)
        if np.dtype(dtype).kind != "O":
            for one in (number, (1,), (last,)):
                yield from (_Candidate(one, dtype, data=value) for value in (*numbers, *_NUMBERS))
            yield from (_Candidate((len(one),), dtype, data=one) for one in lists)
        yield from (_Candidate(one, dtype, is_input=True) for one in (shape, *_SHAPES))


def _is_index(node: Node, item: Item) -> bool:
    return node.op is not None and item.name in node.op.traits.get("indices", ())


def _integer_lists(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    rank = len(shape)
    axes, lengths = tuple(range(rank)), (rank, 2 * rank, max(rank - 2, 1), 2)
    lists = [(-1,), (1,), (0,), (2,), shape, (*axes[:-2], *axes[-2:][::-1]), axes, axes[::-1], (2, -1)]
    return [*lists, (0, 0, 1, 1) * 2, *((value,) * length for value in (1, 0, 2) for length in lengths)]


def _suits(demands: list[Constraint], item: Item, shown: Callable[[Any], Any]) -> Callable[[Any], bool]:
    def suits(candidate: Any) -> bool:
        try:
            return all(demand.accepts(shown(candidate), Context(item.default)) for demand in demands)
        except Exception:  # a user's test may assume a valid graph, which a candidate need not give
            return False

    return suits


def _located(guard: OpCompat, op: Op, version: int | None) -> Iterator[tuple[Any, Constraint]]:
    """The guard's constraints, under the keys that the items have at this version."""
    for (kind, name), constraint in guard.constraints.items():
        if kind != "outputs" and (item := resolve_operand(op, version, name, kind)):
            yield item.key, constraint


def guards_of(roots: Sequence[OpCompat]) -> list[OpCompat]:
    guards = list(roots)
    for guard in guards:
        leaves = (leaf for constraint in guard.constraints.values() for leaf in constraint.leaves())
        guards += {leaf.guard: None for leaf in leaves if isinstance(leaf, From) and leaf.guard not in guards}
    return guards
