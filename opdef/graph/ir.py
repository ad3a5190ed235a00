"""The one IR: SSA values, nodes with named slots, and nested graphs that capture outer values directly.

Each object keeps the file's own message as `origin`, so that fields we don't model survive a round trip.
An origin is shared between copies and never changed.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opdef.graph.dialect import dialect_of
from opdef.graph.meta import UNKNOWN, Array, MetaTensor
from opdef.graph.weights import Weight as Weight
from opdef.registry import Op, current_registry
from opdef.registry.traits import Trait

Slots = dict[str, tuple["Value", ...]]

_GENERATED = re.compile(r"__opdef\d+")


def user_text(text: str) -> str:
    """Without the suffixes that make the names of new tensors unique, so that it names the user's own."""
    return _GENERATED.sub("", text)


class Value:
    """A tensor: a graph's input, a weight, or a node's output. Its name is unique in the model."""

    __slots__ = ("meta", "name", "origin", "overridable", "pinned", "producer", "users", "weight")

    def __init__(
        self, name: str, meta: MetaTensor = UNKNOWN, weight: Weight | None = None, origin: Any = None
    ) -> None:
        self.name = name
        self.meta = meta
        self.weight = weight
        self.origin = origin
        # A graph input whose weight is only a default.
        self.overridable = False
        # The file keeps it in a variable that is written more than once, so it needs a node of its own.
        # A pinned weight is state that changes from run to run.
        self.pinned = False
        self.producer: Node | None = None
        # An ordered set. It includes nodes of nested graphs, and the `Graph.result` of graphs that return it.
        self.users: dict[Node, None] = {}

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return user_text(self.name)

    @property
    def is_const(self) -> bool:
        return self.weight is not None and not self.overridable and not self.pinned

    @property
    def const(self) -> Array | None:
        """The read-only data, if no run can change it."""
        return None if self.weight is None or self.overridable or self.pinned else self.weight.array

    @property
    def is_output(self) -> bool:
        return any(user is user.graph.result for user in self.users)

    def replace_uses(self, new: Value) -> None:
        for user in self.users:
            user._replaced.append((self, new))
        new.users.update(self.users)
        self.users = {}

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.meta}>"


class Node:
    """One op. Slots and attributes have the schema's names; an absent or empty slot has no entry.

    An op that the registry lacks, in a format with positional operands, has slots "0", "1" and so on.
    Attributes are bool, int, float, str, lists of those, or read-only arrays. One that arrives as a tensor
    at run time stands in `inputs` under the attribute's name, and one that holds a graph in `blocks`.
    """

    __slots__ = (
        "_inputs", "_replaced", "attrs", "blocks", "domain", "graph", "name", "next", "origin", "outputs",
        "previous", "type", "version",
    )  # fmt: skip
    graph: Graph
    previous: Node
    next: Node

    def __init__(
        self,
        domain: str,
        type: str,
        inputs: Slots,
        outputs: Slots,
        attrs: dict[str, Any] | None = None,
        *,
        blocks: dict[str, Graph] | None = None,
        name: str = "",
        version: int | None = None,
        origin: Any = None,
    ) -> None:
        self.domain = domain
        self.type = type
        self._inputs = inputs
        # Applied together when the inputs are next read, or a node with n inputs would cost n * n to rewire.
        self._replaced: list[tuple[Value, Value]] = []
        self.outputs = outputs
        self.attrs = attrs or {}
        self.blocks = blocks or {}
        self.name = name
        self.version = version  # the ONNX opset or Paddle op version; None means the registry's latest
        self.origin = origin

    @property
    def inputs(self) -> Slots:
        if self._replaced:
            final: dict[Value, Value] = {}
            for old, new in reversed(self._replaced):
                final[old] = final.get(new, new)
            self.inputs = {
                slot: tuple([final.get(value, value) for value in values])
                for slot, values in self._inputs.items()
            }
        return self._inputs

    @inputs.setter
    def inputs(self, slots: Slots) -> None:
        self._inputs = slots
        self._replaced.clear()

    @property
    def op(self) -> Op | None:
        return current_registry().op(self.domain, self.type)

    def has(self, *traits: Trait) -> bool:
        """Whether the facts give its op any of these traits."""
        op = self.op
        return op is not None and any(trait in op.traits for trait in traits)

    def operands(self, trait: Trait) -> list[Value]:
        """The inputs that the trait is about: none if the op lacks it."""
        op = self.op
        if op is None or (slots := op.traits.get(trait)) is None:
            return []
        return [
            value for slot, values in self.inputs.items() if not slots or slot in slots for value in values
        ]

    @property
    def label(self) -> str:
        """What to call it in a message: its name, or else its first output's."""
        return user_text(self.name or next((value.name for value in self.output_values), ""))

    @property
    def input_values(self) -> list[Value]:
        return [value for values in self.inputs.values() for value in values]

    @property
    def output_values(self) -> list[Value]:
        return [value for values in self.outputs.values() for value in values]

    @property
    def is_unused(self) -> bool:
        """Whether nothing reads its outputs. A pinned one counts as read, since the next run may read it."""
        return not any(value.users or value.pinned for value in self.output_values)

    def rewired(self, inputs: Slots, outputs: Slots, blocks: dict[str, Graph] | None = None) -> Node:
        """A copy with other values and blocks, which is in no graph yet."""
        twin = Node(self.domain, self.type, inputs, outputs, dict(self.attrs), blocks=blocks)
        twin.name, twin.version, twin.origin = self.name, self.version, self.origin
        return twin

    def __repr__(self) -> str:
        return f"<Node {self.type} {self.label!r}>"


def reads(node: Node) -> list[Value]:
    """A node's inputs, and the outer values that its graphs use."""
    return [*node.input_values, *(value for block in node.blocks.values() for value in block.captures())]


class Graph:
    """Nodes in the order they run. Iterating is safe only while the graph is not edited."""

    def __init__(self, inputs: Iterable[Value] = (), origin: Any = None) -> None:
        self.inputs = list(inputs)
        # An ordered set of the stored tensors declared here. One whose file is absent has no `weight`.
        self.weights: dict[Value, None] = {}
        self.origin = origin
        self.parent: Node | None = None
        # Uses the outputs like any other node, and closes the ring of nodes.
        self.result = Node("", "result", {}, {})
        self.result.graph = self
        self.result.previous = self.result.next = self.result

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.result.inputs.get("outputs", ())

    @outputs.setter
    def outputs(self, values: Sequence[Value]) -> None:
        for value in self.outputs:
            value.users.pop(self.result, None)
        self.result.inputs = {"outputs": tuple(values)}
        for value in values:
            value.users[self.result] = None

    def __iter__(self) -> Iterator[Node]:
        node = self.result.next
        while node is not self.result:
            yield node
            node = node.next

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs included."""
        for node in self:
            yield node
            for block in node.blocks.values():
                yield from block.walk()

    def graphs(self) -> Iterator[Graph]:
        """This graph and every nested one."""
        yield self
        for node in self.walk():
            yield from node.blocks.values()

    def values(self) -> Iterator[Value]:
        """Every value that this graph or a nested one defines."""
        for graph in self.graphs():
            yield from graph.inputs
            yield from (value for value in graph.weights if not value.overridable)
            for node in graph:
                yield from node.output_values

    def all_weights(self) -> Iterator[Value]:
        """The stored tensors of this graph and every nested one."""
        return (value for graph in self.graphs() for value in graph.weights)

    def users(self) -> list[Node]:
        """Every node that can use a value here: those of `walk`, and the `result` of each graph."""
        return [*self.walk(), *(graph.result for graph in self.graphs())]

    def captures(self) -> list[Value]:
        """The outer values that this graph uses."""
        defined = set(self.values())
        used = (value for user in self.users() for value in user.input_values)
        return list({value: None for value in used if value not in defined})

    def add(self, node: Node, before: Node | None = None) -> Node:
        """Insert a node, by default at the end, and link it to its values."""
        after = before or self.result
        node.graph, node.previous, node.next = self, after.previous, after
        node.previous.next = after.previous = node
        for value in node.input_values:
            value.users[node] = None
        for value in node.output_values:
            value.producer = node
        for block in node.blocks.values():
            block.parent = node
        return node

    def remove(self, node: Node) -> list[Value]:
        """Unlink a node, with its nested graphs. Returns the values that lost a user."""
        node.previous.next, node.next.previous = node.next, node.previous
        released = []
        for user in [node, *(user for block in node.blocks.values() for user in block.users())]:
            for value in user.input_values:
                value.users.pop(user, None)
                released.append(value)
            for value in user.output_values:
                value.producer = None
        return released

    def copy(self, outer: Mapping[Value, Value] | None = None) -> Graph:
        """A copy that shares weights and origins. Captured values are kept, unless `outer` maps them."""
        return self._copy(dict(outer or {}))

    def _copy(self, twins: dict[Value, Value]) -> Graph:
        def define(value: Value) -> Value:
            twin = twins[value] = Value(value.name, value.meta, value.weight, value.origin)
            twin.overridable, twin.pinned = value.overridable, value.pinned
            return twin

        graph = Graph(map(define, self.inputs), self.origin)
        graph.weights = {twins[value] if value.overridable else define(value): None for value in self.weights}
        for node in self:
            inputs = {slot: tuple([twins.get(v, v) for v in values]) for slot, values in node.inputs.items()}
            blocks = {name: block._copy(twins) for name, block in node.blocks.items()}
            outputs = {slot: tuple(map(define, values)) for slot, values in node.outputs.items()}
            graph.add(node.rewired(inputs, outputs, blocks))
        graph.outputs = [twins.get(value, value) for value in self.outputs]
        return graph


@dataclass(eq=False, repr=False)
class Model:
    """A graph with what its file says around it. `opdef.load` makes one."""

    graph: Graph
    format: str  # "pdmodel", "pir" or "onnx", or a format of a dialect that a user has registered
    # What callers call the outputs. A value's own name can differ, as when PIR fetches an input.
    output_names: list[str]
    # ONNX opsets by domain, or Paddle op versions by op type.
    versions: dict[str, int] = field(default_factory=dict)
    path: Path | None = None
    origin: Any = None
    # The files, other than `path`, that its weights came from.
    data_files: frozenset[Path] = frozenset()
    # The body of each local function as a model of its own, by the domain, type and overload of its calls.
    functions: dict[tuple[str, str, str], Model] = field(default_factory=dict)
    # For such a body: the attributes that a call may leave out.
    default_attrs: Mapping[str, Any] = field(default_factory=dict)
    # Whether the reader had to put the nodes in running order. A copy no longer stands for that file.
    was_unsorted: bool = field(default=False, init=False)

    @property
    def dialect(self) -> str:
        """The name of its dialect, such as "paddle" or "onnx"."""
        return dialect_of(self).name

    @property
    def missing_weights(self) -> list[Value]:
        """Parameters that the graph declares but no weights file supplied."""
        return [value for value in self.graph.weights if value.weight is None]

    def op_counts(self) -> Counter[str]:
        """How many nodes there are of each op type, those of nested graphs included."""
        return Counter(node.type for node in self.graph.walk())

    def declared_outputs(self) -> list[MetaTensor]:
        """What the file says of each output."""
        return [value.meta for value in self.graph.outputs]

    def callee(self, node: Node) -> Model | None:
        """The body of the local function that a node calls."""
        return self.functions.get((node.domain, node.type, getattr(node.origin, "overload", "")))

    def inlined(self) -> Model:
        """A copy with each call to a local function replaced by its body; itself if it has no functions."""
        return self

    def all_nodes(self) -> Iterator[Node]:
        """Every node that the file holds, those of nested graphs and local functions included."""
        yield from self.graph.walk()
        for body in self.functions.values():
            yield from body.graph.walk()

    def as_written(self, node: Node) -> Node:
        """The node under its real op, where the reader has hidden that op from the passes."""
        return node

    def copy(self) -> Model:
        functions = {key: body.copy() for key, body in self.functions.items()}
        return replace(
            self, graph=self.graph.copy(), output_names=list(self.output_names), functions=functions
        )

    def to_proto(self) -> Any:
        """An ONNX model as an `onnx.ModelProto`, with all of its weights inside."""
        from opdef.graph.onnx import to_proto

        return to_proto(self)

    def __repr__(self) -> str:
        return f"<Model {self.format}, {self.op_counts().total()} nodes>"
