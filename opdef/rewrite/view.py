"""Reading a node's items by name, whether its version holds them as inputs or as attributes."""

from functools import lru_cache
from typing import Any

import numpy as np

from opdef.graph import Node, Value
from opdef.graph.meta import Array
from opdef.registry import Item, Key, Kind, Op, Schema
from opdef.rewrite.errors import GuardError, Refuse
from opdef.rewrite.value_constraints import RUN_TIME, plain


@lru_cache(maxsize=16384)
def resolve(op: Op, version: int | None, key: Key) -> Item | None:
    """The item that `key` means at `version`, or None if the op never had it.

    An item of other versions only is absent here, which ONNX defines to mean its default.
    """
    schema = op.schema(version) or op.schemas[-1]
    if item := op.locate(key, schema):
        return item
    for other in reversed(op.schemas):
        if item := op.locate(key, other):
            return item._replace(optional=True)
    kind, name = key
    if key in op.def_items or key in op.extra_items or (kind == "attrs" and name in op.inert):
        return Item(kind, name, optional=True, default=schema.hints.get(name, op.inert.get(name)))
    return None


@lru_cache(maxsize=16384)
def resolve_operand(op: Op, version: int | None, name: str, first: Kind) -> Item | None:
    """The input or attribute called `name`: this version's own if it has one, `first` if it has both."""
    kinds: tuple[Kind, Kind] = (first, "attrs" if first == "inputs" else "inputs")
    items = [item for kind in kinds if (item := resolve(op, version, (kind, name)))]
    schema = op.schema(version) or op.schemas[-1]
    return next((item for item in items if item.key in schema.items), items[0] if items else None)


class NodeView:
    """A matched node. An omitted attribute reads as its default."""

    __slots__ = ("cloned", "inputs", "node", "op", "read")

    def __init__(self, node: Node, op: Op, swap: tuple[str, str] | None = None) -> None:
        self.node = node
        self.op = op
        self.inputs = node.inputs
        if swap:
            partner = {swap[0]: swap[1], swap[1]: swap[0]}
            self.inputs = {slot: node.inputs.get(partner.get(slot, slot), ()) for slot in node.inputs}
        # What the rule did with the node, so that the builder can hold it to `kept`.
        self.read: set[Key] = set()
        self.cloned = False

    @property
    def type(self) -> str:
        return self.node.type

    @property
    def schema(self) -> Schema:
        return self.op.schema(self.node.version) or self.op.schemas[-1]

    def attr(self, name: str) -> Any:
        """An attribute or a small constant input, as plain Python. None if it is absent with no default."""
        value = plain(self._operand(name, "attrs"))
        if value is RUN_TIME:
            raise Refuse(f"{name} of {self.type} is not known before the run")
        return value

    def const(self, name: str) -> Array:
        """A constant input or an attribute, as a read-only array."""
        actual = self._operand(name, "inputs")
        data = actual.const if isinstance(actual, Value) else actual
        if data is None or isinstance(data, tuple):
            raise Refuse(f"{name} of {self.type} is not a constant")
        return np.asarray(data)

    def optional(self, name: str) -> Array | None:
        """As `const`, but None if the item is absent."""
        return self.const(name) if self.has(name) else None

    def has(self, name: str) -> bool:
        """Whether an input is connected, or an attribute has a value or a default."""
        return self._operand(name, "inputs") is not None

    def input(self, name: str) -> Value:
        """The tensor in a slot that holds one."""
        values = self.all_inputs(name)
        if len(values) != 1:
            raise Refuse(f"{name} of {self.type} is not one tensor")
        return values[0]

    def all_inputs(self, name: str) -> tuple[Value, ...]:
        actual = self._operand(name, "inputs")
        return (actual,) if isinstance(actual, Value) else actual if isinstance(actual, tuple) else ()

    def output(self, name: str | None = None) -> Value:
        """The tensor in an output slot; by default, in the schema's first."""
        item = resolve(self.op, self.node.version, ("outputs", name or self.schema.names("outputs")[0]))
        values = self.node.outputs.get(item.name, ()) if item else ()
        if len(values) != 1:
            raise Refuse(f"{name or 'the output'} of {self.type} is not one tensor")
        return values[0]

    def actual(self, item: Item) -> Any:
        """The item as a constraint is shown it."""
        if item.kind == "attrs" and item.name not in self.inputs:
            return self.node.attrs.get(item.name, self.node.blocks.get(item.name, item.default))
        values = (self.node.outputs if item.kind == "outputs" else self.inputs).get(item.name)
        if not values:
            return None
        return values if item.variadic or len(values) > 1 else values[0]

    def _operand(self, name: str, first: Kind) -> Any:
        item = resolve_operand(self.op, self.node.version, name, first)
        if item is None:
            raise GuardError(f"{self.type} has no input or attribute {name!r}")
        self.read.add(item.key)
        return self.actual(item)
