"""A graph that is being varied, with example data for its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opdef.fuzz.case import Variation
from opdef.fuzz.seeds.sketch import ARITHMETIC, arbitrary, fresh_name
from opdef.graph import MetaTensor, Model, Node, Value, Weight
from opdef.graph.meta import UNKNOWN, Array, Shape
from opdef.registry import ONNX, PADDLE, Item, Schema


class Rejected(Exception):
    """The case is not a valid graph, so it says nothing of the target."""


@dataclass
class Specimen:
    """Every input has the shape of its example here. Dynamic dimensions return in `finished`."""

    model: Model
    examples: dict[str, Array]
    held: set[str] = field(default_factory=set)  # inputs whose data must stay near the example
    declared: dict[str, Shape] = field(default_factory=dict)
    magnitude: float = 1.0  # of the floats that are fed
    spellings: list[Variation] = field(default_factory=list)  # changes that only the file shows

    @classmethod
    def of(cls, model: Model, examples: dict[str, Array]) -> Specimen:
        specimen = cls(model, examples)
        for value in model.graph.inputs:
            if value.meta.shape is not None and value.meta.size is None:
                specimen.declared[value.name] = value.meta.shape
            value.meta = MetaTensor.of(examples[value.name])
        return specimen

    def copy(self) -> Specimen:
        return replace(
            self,
            model=self.model.copy(),
            examples=dict(self.examples),
            held=set(self.held),
            declared=dict(self.declared),
            spellings=list(self.spellings),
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

    @property
    def is_onnx(self) -> bool:
        return self.model.dialect == "onnx"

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
        return self.add_input("z", arbitrary(value.name, sizes(value), value.meta.dtype))

    def add_op(self, type: str, left: Value, right: Value, before: Node | None = None) -> Value:
        """Add one of the `ARITHMETIC` ops, by default at the end."""
        out = self.new_value(type.lower(), left.meta)
        if self.is_onnx:
            node = Node(ONNX, type, {"A": (left,), "B": (right,)}, {"C": (out,)})
            node.version = self.model.versions.get(ONNX)
        else:
            node = Node(
                PADDLE, ARITHMETIC[type], {"X": (left,), "Y": (right,)}, {"Out": (out,)}, {"axis": -1}
            )
        self.model.graph.add(node, before)
        return out

    def add_sum(self, value: Value, before: Node | None = None) -> Value:
        """The value plus a new input: a use that no pass can fold away."""
        return self.add_op("Add", value, self.input_like(value), before)

    def add_output(self, node: Node, slot: str) -> Value:
        if slot not in node.outputs:
            value = self.new_value(slot.lower())
            value.producer = node
            node.outputs = node.outputs | {slot: (value,)}
        return node.outputs[slot][0]

    def fetch(self, value: Value) -> None:
        graph = self.model.graph
        graph.outputs = list(dict.fromkeys([*graph.outputs, value]))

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
        graph = self.model.graph
        for node in reversed(list(graph)):
            if not any(value.users for value in node.output_values):
                self._forget(graph.remove(node))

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


@dataclass(frozen=True)
class Site:
    """Where a variation is made: one item of one node, or with no item the node as a whole."""

    specimen: Specimen
    node: Node
    item: Item | None = None
    at: int = 0

    @property
    def name(self) -> str:
        return self.item.name if self.item else ""

    @property
    def value(self) -> Value | None:
        """The tensor that stands in the slot."""
        slots = self.node.outputs if self.item and self.item.kind == "outputs" else self.node.inputs
        values = slots.get(self.name, ())
        return values[self.at] if self.at < len(values) else None

    @property
    def data(self) -> Array | None:
        return self.specimen.data(self.value)

    @property
    def subject(self) -> Value | None:
        """The tensor that the node works on, which its axes and constants must fit."""
        return next(iter(operands(self.node)), None)

    @property
    def setting(self) -> Any:
        """The attribute, or the data of a constant, as plain Python."""
        if self.item and self.item.kind == "attrs":
            return self.node.attrs.get(self.name)
        return None if self.value is None or self.value.const is None else self.value.const.tolist()

    def replace(self, value: Value) -> None:
        values = list(self.node.inputs.get(self.name, ()))
        values[self.at : self.at + 1] = [value]
        self.specimen.connect(self.node, self.name, values)

    def put(self, data: Any) -> None:
        """Give the slot this data. A constant that others use stays as it is for them."""
        value, data = self.value, np.asarray(data)
        if value is None or (value.is_const and len(value.users) > 1):
            self.replace(self.specimen.add_const(self.name.lower(), data))
        else:
            self.specimen.set_data(value, data)


def sites(specimen: Specimen) -> Iterator[Site]:
    """Each node of the root graph, and each def item that its version of the op has."""
    for node in specimen.model.graph:
        if node.output_values:
            yield from sites_of(specimen, node)


def sites_of(specimen: Specimen, node: Node) -> Iterator[Site]:
    yield Site(specimen, node)
    if node.op is None or (schema := schema_of(node)) is None:
        return
    for key in node.op.def_items:
        if item := schema.items.get(key):
            slots = {"inputs": node.inputs, "outputs": node.outputs}.get(item.kind, {})
            for at in range(max(1, len(slots.get(item.name, ())))):
                yield Site(specimen, node, item, at)


def resized(data: Array, shape: Sequence[int], *, uniform: bool | None = None) -> Array:
    """Data like this in another shape: as uniform as it was, unless told, and as positive."""
    if uniform is None:
        uniform = data.size > 0 and bool((data == data.flat[0]).all())
    if uniform:
        return np.full(shape, data.flat[0], data.dtype)
    return arbitrary(data.tobytes()[:64].hex(), tuple(shape), data.dtype, positive=bool((data > 0).all()))
