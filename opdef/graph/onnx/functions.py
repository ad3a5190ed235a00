"""Replacing calls to local functions with their bodies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import AttributeProto, ModelProto

from opdef.errors import UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.names import Names
from opdef.graph.onnx.messages import copy_fields
from opdef.graph.onnx.signature import FUNCTION, Signature, onnx_schema, signature

# Functions that each call the next one twice make a small file expand without bound.
MAX_INLINED_NODES = 500_000
MAX_CALL_DEPTH = 100


def references(node: Node) -> dict[str, str]:
    """The node's attributes that stand for one of its function's, each with the name of that one."""
    held = {name: value for name, value in node.attrs.items() if isinstance(value, bytes)}
    found = {name: AttributeProto.FromString(value).ref_attr_name for name, value in held.items()}
    return {name: target for name, target in found.items() if target}


def name_slots(node: Node) -> None:
    """Turn a node that the reader left opaque, for its attribute references, into its real op."""
    node.domain = node.domain.removeprefix(FUNCTION)
    slots, positions = signature(node.domain, node.type, node.version), Signature()
    node.inputs = slots.inputs.group(positions.inputs.flatten(node.inputs))
    node.outputs = slots.outputs.group(positions.outputs.flatten(node.outputs))


def inline_calls(model: Model) -> Model:
    """A copy in which each call is replaced by its function's body."""
    model = replace(model.copy(), versions=dict(model.versions))
    inliner = _Inliner(model)
    if inliner.size(model.graph, ()) - model.op_counts().total() > MAX_INLINED_NODES:
        raise UnsupportedError(f"its local functions expand to more than {MAX_INLINED_NODES:,} nodes")
    inliner.graph(model.graph)
    if not any(node.domain.startswith(FUNCTION) for node in model.graph.walk()):
        origin = ModelProto()
        copy_fields(model.origin, origin, but={"graph", "functions"})
        model.origin, model.functions = origin, {}
    return model


class _Inliner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = Names({*model.output_names, *(value.name for value in model.graph.values())})
        self.sizes: dict[Model, int] = {}
        self.fits: dict[Model, bool] = {}

    def size(self, graph: Graph, callers: tuple[Model, ...]) -> int:
        """The number of nodes once every call is inlined."""
        total = 0
        for node in graph.walk():
            body = self.model.callee(node)
            if body is not None and body not in self.sizes:
                if body in callers:
                    raise UnsupportedError(f"its local function {node.type!r} calls itself")
                if len(callers) == MAX_CALL_DEPTH:
                    raise UnsupportedError(f"its local functions nest more than {MAX_CALL_DEPTH} deep")
                self.sizes[body] = self.size(body.graph, (*callers, body))
            total += 1 if body is None else 1 + self.sizes[body]
        return total

    def graph(self, graph: Graph) -> None:
        node = graph.result.next
        while node is not graph.result:
            body, previous = self.model.callee(node), node.previous
            if body is not None and self.can_inline(node, body):
                self.call(node, body)
                node = previous.next
                continue
            for block in node.blocks.values():
                self.graph(block)
            node = node.next

    def can_inline(self, call: Node, body: Model) -> bool:
        """Not where an op means something else at the model's opset, or the call does not fit."""
        if body not in self.fits:
            self.fits[body] = all(
                self.model.callee(node) is not None or self.means_the_same(node) for node in body.graph.walk()
            )
        given = {int(slot) for slot in call.inputs}
        absent = {value for index, value in enumerate(body.graph.inputs) if index not in given}
        return (
            self.fits[body]
            and all(index < len(body.graph.inputs) for index in given)
            and all(int(slot) < len(body.graph.outputs) for slot in call.outputs)
            and not any(value.is_output for value in absent)
        )

    def means_the_same(self, node: Node) -> bool:
        domain = node.domain.removeprefix(FUNCTION)
        if node.version is None or self.model.versions.setdefault(domain, node.version) == node.version:
            return True
        own, outer = (onnx_schema(domain, node.type, v) for v in (node.version, self.model.versions[domain]))
        return own is not None and outer is not None and own.since_version == outer.since_version

    def call(self, call: Node, body: Model) -> None:
        graph, inner = call.graph, body.graph.copy()
        for domain, version in body.versions.items():
            self.model.versions.setdefault(domain, version)
        formals = set(inner.inputs)
        for value in inner.values():
            if value not in formals:
                value.name, value.origin = self.names.fresh(f"{call.label}/{value.name}"), None
        for index, formal in enumerate(inner.inputs):
            if str(index) in call.inputs:
                formal.replace_uses(call.inputs[str(index)][0])
            else:
                _leave_out(formal)
        for node in list(inner.walk()):
            node.version = self.model.versions.get(node.domain.removeprefix(FUNCTION), node.version)
            node.name = node.name and f"{call.label}/{node.name}"
            if targets := references(node):
                self.bind(node, targets, call, body.default_attrs)
        results, inner.outputs = inner.outputs, []
        graph.weights |= inner.weights
        for node in list(inner):
            graph.add(node, before=call)
        graph.remove(call)
        made = {*inner.weights, *results} - set(call.input_values)
        for slot, (old,) in call.outputs.items():
            new = results[int(slot)]
            if new in made:
                made.remove(new)
                new.name, new.origin = old.name, old.origin
            old.replace_uses(new)

    def bind(self, node: Node, targets: Mapping[str, str], call: Node, defaults: Mapping[str, Any]) -> None:
        """Give each attribute reference its value from the call, or else the function's default."""
        for name, target in targets.items():
            del node.attrs[name]
            value = call.blocks.get(target, call.attrs.get(target, defaults.get(target)))
            if isinstance(value, Graph):
                block = node.blocks[name] = value.copy()
                block.parent = node
                for inner in block.values():
                    inner.name = self.names.fresh(inner.name)
            elif value is not None:
                node.attrs[name] = _renamed(value, name) if isinstance(value, bytes) else value
        if self.model.callee(node) is None:
            name_slots(node)


def _leave_out(formal: Value) -> None:
    """An input that the call omits is an omitted operand of each node that reads it."""
    for user in formal.users:
        kept = {slot: tuple(v for v in values if v is not formal) for slot, values in user.inputs.items()}
        user.inputs = {slot: values for slot, values in kept.items() if values}


def _renamed(attribute: bytes, name: str) -> bytes:
    proto = AttributeProto.FromString(attribute)
    proto.name = name
    return proto.SerializeToString()
