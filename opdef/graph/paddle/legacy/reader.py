"""From a legacy program to the IR: each write of a variable becomes a value of its own."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Slots, Value
from opdef.graph.meta import MetaTensor
from opdef.graph.names import Names
from opdef.graph.paddle.conventions import keeps_statistics, statistics
from opdef.graph.paddle.legacy import blocks
from opdef.graph.paddle.legacy.attributes import text
from opdef.graph.paddle.legacy.blocks import ARRAY, CONTROL_FLOW, DENSE, IMPLICIT, UNSET, declared_meta
from opdef.graph.paddle.legacy.parse import Body, Statement, parse, place, statement
from opdef.proto.program_pb2 import OpDesc, VarDesc
from opdef.registry import PADDLE, PIR

_FIRST_VERSION_WITH_SCALARS = 2005000


@dataclass(eq=False, slots=True)
class _Variable:
    desc: VarDesc
    scope: _Scope
    values: list[Value] = field(default_factory=list)
    keeper: Value | None = None  # the value that gets the variable's own name


class _Scope:
    def __init__(self, body: Body, parent: _Scope | None) -> None:
        self.body = body
        self.parent = parent
        self.graph = Graph(origin=body.block)
        self.variables = {name: _Variable(desc, self) for name, desc in body.block.variables.items()}
        self.current: dict[str, Value] = {}

    def variable(self, name: str) -> _Variable:
        if name in self.variables:
            return self.variables[name]
        if self.parent is None:
            raise InputError(f"uses the variable {name!r}, which is not declared")
        return self.parent.variable(name)

    def find(self, name: str) -> Value | None:
        if name in self.current or name in self.variables or self.parent is None:
            return self.current.get(name)
        return self.parent.find(name)

    def read(self, name: str) -> Value:
        value = self.find(name)
        if value is not None:
            return value
        variable = self.variable(name)
        if variable.desc.type.type != DENSE:  # An array starts out empty.
            return variable.scope.unset(name)
        if variable.scope.body.write_counts[name]:
            raise InputError(
                f"reads {name!r} before it is written: the ops form a cycle, or are out of order"
            )
        raise InputError(f"reads {name!r}, which is undefined: no op writes it, and it is no input or weight")

    def write(self, name: str) -> Value:
        variable = self.variable(name)
        value = self.current[name] = Value(name, origin=variable.desc)
        variable.values.append(value)
        if variable.keeper is None and variable.scope is self:
            variable.keeper = value
        return value

    def unset(self, name: str) -> Value:
        """A stand-in for what a variable holds before its first write."""
        value = self.write(name)
        type = value.origin.type
        if type.type == DENSE:
            tensor = type.dense_tensor.tensor
            attrs = {"shape": [0] * len(tensor.dims), "dtype": tensor.data_type, "value": 0.0}
            node = Node(PADDLE, "fill_constant", {}, {"Out": (value,)}, attrs, origin=UNSET)
        else:
            attrs = {"dtype": type.tensor_array.tensor.data_type}
            node = Node(PIR, "create_array", {}, {"out": (value,)}, attrs, origin=UNSET)
        self.graph.add(node, before=self.graph.result.next)
        return value


class _Reader:
    def __init__(self, versions: dict[str, int], root: Body) -> None:
        self.versions = versions
        self.root = _Scope(root, None)
        self.scopes = [self.root]
        self.feeds: list[tuple[int, Value]] = []
        self.fetches: list[tuple[int, str]] = []
        self.unchanged: dict[Value, Value] = {}  # outputs that only repeat an input, with that input
        self.place = ""

    def read(self) -> list[str]:
        root = self.root
        self.declare_weights()
        self.block(root)
        if not self.fetches:
            raise InputError("the program has no fetch op, so it is not an inference model")
        root.graph.inputs = [value for _, value in sorted(self.feeds, key=lambda feed: feed[0])]
        # Paddle's predictor reads an output from its variable once every op has run.
        names = [name for _, name in sorted(self.fetches)]
        self.place = "fetch"
        root.graph.outputs = [root.read(name) for name in names]
        for name, value in zip(names, root.graph.outputs, strict=True):
            if root.variables[name].values[0].producer is not None:
                root.variables[name].keeper = value
        self.place = ""
        return names

    def declare_weights(self) -> None:
        fed = {n for s in self.root.body.statements if s.type == "feed" for n in s.outputs.get("Out", ())}
        for name, desc in self.root.body.block.variables.items():
            if not desc.persistable or desc.type.type in (blocks.FEED, blocks.FETCH, blocks.RAW):
                continue
            if desc.type.type != DENSE:
                raise UnsupportedError(
                    f"the weight {name!r} is not a dense tensor (its kind is {desc.type.type})"
                )
            if name in fed:
                raise UnsupportedError(f"{name!r} is both an input and a weight")
            self.root.graph.weights[self.root.write(name)] = None

    def block(self, scope: _Scope) -> None:
        try:
            for position, found in enumerate(scope.body.statements):  # noqa: B007 (the handler uses it)
                if found.type in ("feed", "fetch") and scope is self.root:
                    self.boundary(found)
                elif found.is_control_flow:
                    self.control_flow(scope, found)
                else:
                    self.op(scope, found)
        except InputError:
            self.place = self.place or place(scope.body.block.index, position, found.desc)
            raise

    def boundary(self, found: Statement) -> None:
        column = found.attrs.get("col", 0)
        names = found.outputs.get("Out", []) if found.type == "feed" else found.inputs.get("X", [])
        if len(names) != 1 or not isinstance(column, int):
            raise InputError("needs one variable and an integer col")
        if found.type == "fetch":
            self.fetches.append((column, text(names[0])))
        elif self.root.find(names[0]) is not None:
            raise InputError(f"feeds {names[0]!r}, which already has a value")
        else:
            self.feeds.append((column, self.root.write(names[0])))

    def node(self, found: Statement, inputs: Slots) -> Node:
        version = self.versions.get(found.type, 0)
        return Node(PADDLE, found.type, inputs, {}, found.attrs, version=version, origin=found.desc)

    def op(self, scope: _Scope, found: Statement) -> None:
        read = scope.read
        node = self.node(
            found, {slot: tuple([read(n) for n in names]) for slot, names in found.inputs.items()}
        )
        written = [name for names in found.outputs.values() for name in names]
        # An op adds to an array that it writes, and one with unopened blocks may use any variable by name.
        implicit = [name for name in written if scope.variable(name).desc.type.type == ARRAY]
        for body in found.bodies:
            implicit += [*blocks.read_by(found.desc), *written, *body.block.reads, *body.block.writes]
        for name in implicit:
            if scope.find(name) is not None or scope.variable(name).desc.type.type == ARRAY:
                node.inputs[IMPLICIT + name] = (read(name),)
        repeated = _repeated(found)
        for slot, names in found.outputs.items():
            if slot in repeated:
                node.outputs[slot] = tuple([Value(name) for name in names])
                self.unchanged.update(zip(node.outputs[slot], map(read, names), strict=True))
            else:
                node.outputs[slot] = tuple([scope.write(name) for name in names])
        if found.bodies:
            hidden = {name: None for body in found.bodies for name in body.block.writes}
            node.outputs |= {IMPLICIT + n: (scope.write(n),) for n in hidden if n not in set(written)}
            for value in node.output_values:
                value.pinned = True
        scope.graph.add(node)

    def control_flow(self, scope: _Scope, found: Statement) -> None:
        condition_slot, carried_slot, _ = CONTROL_FLOW[found.type]
        if len(found.inputs.get(condition_slot, ())) != 1:
            raise InputError(f"needs one variable as its {condition_slot}")
        (condition,), (body,) = found.inputs[condition_slot], found.bodies
        node = self.node(found, {condition_slot: (scope.read(condition),)})
        inner = _Scope(body, scope)
        self.scopes.append(inner)
        is_loop = found.type == "while"
        written = _overwritten(body)
        if is_loop:
            for name in written:
                if scope.find(name) is None and _outlives(scope.variable(name), body):
                    scope.variable(name).scope.unset(name)
        earlier = {name: value for name in written if (value := scope.find(name)) is not None}
        carried = list(earlier)
        if is_loop:
            inner.graph.inputs = [inner.write(name) for name in carried]
        else:
            carried += [name for name in written if name not in earlier]
        self.block(inner)
        if not is_loop:
            carried = [name for name in carried if inner.find(name) is not None]
        next_condition = [scope.read(condition) if condition in inner.variables else inner.read(condition)]
        inner.graph.outputs = (next_condition if is_loop else []) + [inner.read(name) for name in carried]
        if earlier:
            node.inputs[carried_slot] = tuple(earlier.values())
        if carried:
            node.outputs["Out"] = tuple([scope.write(name) for name in carried])
        node.blocks["sub_block"] = inner.graph
        scope.graph.add(node)

    def describe_values(self, has_scalars: bool) -> None:
        """Give each value a unique name, and as much of its variable's declaration as can be trusted."""
        names = Names(name for scope in self.scopes for name in scope.variables)
        kept = set()
        for scope in self.scopes:
            for name, variable in scope.variables.items():
                meta = declared_meta(variable.desc)
                for value in variable.values:
                    value.pinned |= len(variable.values) > 1 or variable.desc.type.type == ARRAY
                    stored = value is variable.keeper and value.producer is None
                    # An empty shape is also what Paddle leaves where it inferred none.
                    blank = meta.shape == () and not (has_scalars and (stored or value.users))
                    shared = len(variable.values) > 1 and not stored
                    value.meta = MetaTensor(None, meta.dtype) if blank or shared else meta
                    if value is (variable.keeper or variable.values[0]) and name not in kept:
                        kept.add(name)
                    else:
                        value.name = names.fresh(name, "@")
        for value, same in self.unchanged.items():
            value.name, value.meta = names.fresh(value.name, "@"), same.meta


def _repeated(found: Statement) -> list[str]:
    """Output slots that name an input's variable but leave it as it is."""
    pairs = statistics(found.type).items() if keeps_statistics(found.type, found.attrs) else ()
    return [output for output, input in pairs if found.outputs.get(output) == found.inputs.get(input)]


def _overwritten(body: Body) -> list[str]:
    """The outer variables that a body changes."""
    changed: set[str] = set()
    for found in body.statements:
        if not found.is_control_flow:
            repeated = _repeated(found)
            changed.update(n for slot, names in found.outputs.items() if slot not in repeated for n in names)
        for inner in found.bodies:
            changed.update(_overwritten(inner) if found.is_control_flow else inner.block.writes)
    return [name for name in body.block.writes if name in changed]


def _outlives(variable: _Variable, body: Body) -> bool:
    """Whether what one pass through a loop writes to the variable may be read after that pass."""
    name = variable.desc.name
    return variable.desc.type.type == ARRAY or variable.scope.body.read_counts[name] > body.read_counts[name]


def read_legacy(content: bytes) -> Model:
    program, root = parse(content)
    versions = {text(pair.op_name): pair.op_version.version for pair in program.op_version_map.pair}
    reader = _Reader(versions, root)
    try:
        output_names = reader.read()
    except InputError as error:
        raise InputError(f"{reader.place}: {error}" if reader.place else str(error)) from None
    version = program.version.version
    reader.describe_values(has_scalars=version >= _FIRST_VERSION_WITH_SCALARS or version == 0)
    return Model(reader.root.graph, "pdmodel", output_names, versions, origin=program)


def node_from_proto(proto: Any, version: int | None = None) -> Node:
    """A lone node from an `OpDesc`: the protobuf message, or the object that `Operator.desc` gives."""
    content = (
        proto.SerializePartialToString() if hasattr(proto, "DESCRIPTOR") else proto.serialize_to_string()
    )
    try:
        found = statement(OpDesc.FromString(content))
    except DecodeError:
        raise InputError("the message does not parse as a Paddle OpDesc") from None
    seen: dict[str, Value] = {}
    inputs = {
        slot: tuple([seen.setdefault(name, Value(name)) for name in names])
        for slot, names in found.inputs.items()
    }
    outputs = {slot: tuple(map(Value, names)) for slot, names in found.outputs.items()}
    bodies = {attr.name: Graph() for attr in found.desc.attrs if attr.HasField("block_idx")}
    node = Node(
        PADDLE, found.type, inputs, outputs, found.attrs, blocks=bodies, version=version, origin=found.desc
    )
    return Graph(seen.values()).add(node)
