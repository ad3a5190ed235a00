"""A graph that is being mutated, with example data for its inputs."""

from __future__ import annotations

import math
import zlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opdef.fuzz.case import Mutation, Rejected
from opdef.graph import Graph, MetaTensor, Model, Node, Value, Weight
from opdef.graph.meta import UNKNOWN, Array, Shape
from opdef.registry import Item, Op, Schema, current_registry

if TYPE_CHECKING:
    from opdef.fuzz.adapter import Adapter


@dataclass
class Mutant:
    """Every input has the shape of its example here. Dynamic dimensions return in `finished`."""

    adapter: Adapter
    model: Model
    examples: dict[str, Array] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)  # inputs whose data must stay near the example
    declared: dict[str, Shape] = field(default_factory=dict)
    magnitude: float = 1.0  # of the floats that are fed
    with_nan: bool = False
    encodings: list[Mutation] = field(default_factory=list)  # changes that only the file shows

    @classmethod
    def of(cls, adapter: Adapter, model: Model, examples: dict[str, Array]) -> Mutant:
        """For a model that was read from a file, whose declarations would not be true of a mutated graph."""
        mutant = cls(adapter, model, examples)
        for value in model.graph.inputs:
            example = examples[value.name]
            if value.meta.shape is not None and value.meta.size is None:
                mutant.declared[value.name] = value.meta.shape
            if value.overridable or example.dtype.kind in "OU" or example.dtype in ("int32", "int64"):
                mutant.held.add(value.name)  # integers may be indices, whose range the example respects
            value.meta = MetaTensor.of(example)
        if adapter.dialect.model_message:
            model.graph.origin = None
            for value in model.graph.values():
                value.origin = None if value.meta.dtype is not None or value.producer else value.origin
        return mutant

    def copy(self) -> Mutant:
        return replace(
            self,
            model=self.model.copy(),
            examples=dict(self.examples),
            held=set(self.held),
            declared=dict(self.declared),
            encodings=list(self.encodings),
        )

    def finished(self) -> Model:
        model = self.model.copy()
        for value in model.graph.inputs:
            if len(shape := self.declared.get(value.name, ())) == value.meta.rank and shape:
                sizes = self.examples[value.name].shape
                dims = [size if isinstance(dim, int) else dim for dim, size in zip(shape, sizes, strict=True)]
                value.meta = MetaTensor(dims, value.meta.dtype)
        for node in model.graph.walk():
            for value in node.output_values:
                value.meta = UNKNOWN
        model.output_names = [value.name for value in model.graph.outputs]
        return model

    def data(self, value: Value | None) -> Array | None:
        """A constant's data, or an input's example."""
        if value is None:
            return None
        return self.examples.get(value.name) if value.const is None else value.const

    def set_data(self, value: Value, data: Array) -> None:
        value.meta = MetaTensor.of(data)
        if value.weight is not None:
            value.weight = Weight(data)
        if value.name in self.examples:
            self.examples[value.name] = data

    def new_value(self, stem: str, meta: MetaTensor = UNKNOWN) -> Value:
        return Value(fresh_name(stem, {value.name for value in self.model.graph.values()}), meta)

    def add_const(self, stem: str, data: Array) -> Value:
        value = self.new_value(stem, MetaTensor.of(data))
        value.weight = Weight(data)
        self.model.graph.weights[value] = None
        return value

    def add_input(self, stem: str, data: Array, *, held: bool = False) -> Value:
        value = self.new_value(stem, MetaTensor.of(data))
        self.model.graph.inputs.append(value)
        self.examples[value.name] = data
        if held:
            self.held.add(value.name)
        return value

    def input_like(self, value: Value) -> Value:
        if value.meta.size is None or value.meta.dtype is None:
            raise Rejected(f"the shape of {value.name} is unknown")
        data = arbitrary(value.name, sizes(value), value.meta.dtype)
        return self.add_input("z", data, held=value.name in self.held and data.dtype.kind == "i")

    def new_node(self, op: Op) -> Node:
        """A node with no operands yet, at the version that the model has for it."""
        node = self.adapter.new_node(op, self.model.versions.get(self.adapter.domain))
        if node.version is not None:
            self.model.versions = {op.domain: node.version} | self.model.versions
        return node

    def add_op(self, type: str, *values: Value, before: Node | None = None, **attrs: Any) -> Value:
        """Add an op of the dialect's own domain that has one result, by default at the end."""
        if (op := current_registry().op(self.adapter.domain, type)) is None:
            raise Rejected(f"there is no op {type!r}")
        node, out = self.new_node(op), self.new_value(type.lower(), values[0].meta)
        node.attrs |= attrs
        wire(node, values, out)
        (before.graph if before else self.model.graph).add(node, before)
        return out

    def add_sum(self, value: Value, before: Node | None = None) -> Value:
        """The value plus a new input: a use that no pass can fold away."""
        return self.add_op(self.adapter.arithmetic["+"], value, self.input_like(value), before=before)

    def add_output(self, node: Node, slot: str) -> Value:
        if slot not in node.outputs:
            value = self.new_value(slot.lower())
            value.producer = node
            node.outputs = node.outputs | {slot: (value,)}
        return node.outputs[slot][0]

    def fetch(self, *values: Value) -> None:
        graph = self.model.graph
        graph.outputs = list(dict.fromkeys([*graph.outputs, *values]))

    def connect(self, node: Node, slot: str, values: Sequence[Value]) -> None:
        """Give a slot other values, or none, and forget the inputs and weights that this leaves unused."""
        old = node.inputs.get(slot, ())
        node.inputs = {name: used for name, used in (node.inputs | {slot: tuple(values)}).items() if used}
        for value in old:
            value.users.pop(node, None)
        for value in node.input_values:
            value.users[node] = None
        self._forget(old)

    def prune(self) -> None:
        """Remove the nodes, inputs and weights that no output needs."""
        graph = self.model.graph
        for node in reversed(list(graph)):
            if not any(value.users for value in node.output_values):
                graph.remove(node)
        self._forget([*graph.inputs, *graph.weights])

    def _forget(self, values: Sequence[Value]) -> None:
        graph = self.model.graph
        for value in values:
            if not value.users:
                graph.weights.pop(value, None)
                if value in graph.inputs:
                    graph.inputs.remove(value)
                    del self.examples[value.name]


def sizes(value: Value | None) -> tuple[int, ...]:
    """The shape, or () unless all of it is known."""
    if value is None or value.meta.size is None:
        return ()
    return tuple(map(int, value.meta.shape or ()))  # type: ignore[arg-type]


def schema_of(node: Node) -> Schema | None:
    return None if node.op is None else node.op.schema(node.version)


def result(node: Node) -> Value:
    """The node's main output."""
    schema = schema_of(node)
    slots = [name for name in (schema.names("outputs") if schema else ()) if name in node.outputs]
    return node.outputs[slots[0]][0] if slots else node.output_values[0]


def operands(node: Node) -> list[Value]:
    """The inputs in the schema's order."""
    schema = schema_of(node)
    slots = schema.names("inputs") if schema else node.inputs
    return [value for slot in slots for value in node.inputs.get(slot, ())]


def wire(node: Node, values: Sequence[Value], out: Value) -> None:
    """Fill the slots of a node, in order."""
    schema = schema_of(node)
    if schema is None or not (slots := schema.names("inputs")):
        raise Rejected(f"{node.type} cannot stand there")
    if schema.items["inputs", slots[0]].variadic:
        node.inputs = {slots[0]: tuple(values)}
    else:
        node.inputs = {slot: (value,) for slot, value in zip(slots, values, strict=False)}
    node.outputs = {schema.names("outputs")[0]: (out,)}


@dataclass(frozen=True)
class Site:
    """Where a mutation is made: one item of one node, or with no item the node as a whole."""

    mutant: Mutant
    node: Node
    item: Item | None = None
    at: int = 0

    @property
    def name(self) -> str:
        return self.item.name if self.item else ""

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def value(self) -> Value | None:
        """The tensor that stands in the slot."""
        slots = self.node.outputs if self.item and self.item.kind == "outputs" else self.node.inputs
        values = slots.get(self.name, ())
        return values[self.at] if self.at < len(values) else None

    @property
    def data(self) -> Array | None:
        return self.mutant.data(self.value)

    @property
    def operand(self) -> Value | None:
        """The tensor that the node works on, which its axes and constants must fit."""
        return next(iter(operands(self.node)), None)

    @property
    def setting(self) -> Any:
        """The attribute, or the data of a constant, as plain Python."""
        if self.item and self.item.kind == "attrs":
            return self.node.attrs.get(self.name)
        return None if self.value is None or self.value.const is None else self.value.const.tolist()

    def tensor(self) -> Value:
        if self.value is None:
            raise Rejected(f"{self.name} is absent")
        return self.value

    def array(self) -> Array:
        if (data := self.data) is None:
            raise Rejected(f"{self.name} is absent or computed")
        return data

    def replace(self, value: Value) -> None:
        values = list(self.node.inputs.get(self.name, ()))
        values[self.at : self.at + 1] = [value]
        self.mutant.connect(self.node, self.name, values)

    def put(self, data: Any) -> None:
        """Give the slot this data. A constant that others use stays as it is for them."""
        value, data = self.value, np.asarray(data)
        if data.dtype.hasobject and not all(isinstance(one, str | bytes) for one in data.flat):
            raise Rejected(f"{self.name} holds strings, not numbers")
        if value is None or (value.is_const and len(value.users) > 1):
            self.replace(self.mutant.add_const(self.name.lower(), data))
        else:
            self.mutant.set_data(value, data)


def sites(mutant: Mutant) -> Iterator[Site]:
    """Each node, those of nested graphs too, and each def item that its version of the op has."""
    for node in mutant.model.graph.walk():
        if node.output_values:
            yield from sites_of(mutant, node)


def sites_of(mutant: Mutant, node: Node) -> Iterator[Site]:
    yield Site(mutant, node)
    if node.op is None or (schema := schema_of(node)) is None:
        return
    for key in node.op.def_items:
        if (item := schema.items.get(key)) and item.name not in node.blocks:
            slots = {"inputs": node.inputs, "outputs": node.outputs}.get(item.kind, {})
            for at in range(max(1, len(slots.get(item.name, ())))):
                yield Site(mutant, node, item, at)


def arbitrary(name: str, shape: Sequence[int], dtype: Any = np.float32, positive: bool = False) -> Array:
    """Numbers that depend on `name` alone, and are neither zero nor large."""
    random = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    kind = np.dtype(dtype).kind
    signs = random.integers(0, 2, math.prod(shape)) * 2 - 1
    if kind == "b":
        return np.reshape(signs > 0, shape)
    if kind in "OU":
        return np.reshape(random.integers(1, 5, signs.size).astype(str).astype(object), shape)
    sizes = random.integers(1, 5, signs.size) if kind in "iu" else random.integers(17, 128, signs.size) / 64
    return np.reshape(sizes if positive or kind == "u" else sizes * signs, shape).astype(dtype)


def resized(data: Array, shape: Sequence[int], *, uniform: bool | None = None) -> Array:
    """Data like this in another shape: as uniform as it was, unless told, and as positive."""
    if uniform is None:
        uniform = data.size > 0 and bool((data == data.flat[0]).all())
    if uniform or (data.dtype.kind in "OU" and data.size):  # np.resize fills an empty array with 0
        return np.resize(data, shape)
    return arbitrary(data.tobytes()[:64].hex(), shape, data.dtype, positive=bool((data > 0).all()))


def fresh_name(stem: str, taken: Container[str]) -> str:
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name
