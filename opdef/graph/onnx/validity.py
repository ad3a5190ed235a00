"""Faults that stop an ONNX file from loading, although each node keeps to its OpDef."""

from collections.abc import Iterator

from onnx import ValueInfoProto

from opdef.graph.conformance import Violation
from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.meta import MetaTensor
from opdef.graph.onnx.signature import onnx_schema
from opdef.graph.onnx.tensors import meta_of

Fault = tuple[Node, Violation]


def file_faults(model: Model) -> Iterator[Fault]:
    """Declared types are compared with the values' metas, so infer those first."""
    for graph in model.graph.graphs():
        yield from _duplicate_names(graph)
        yield from _declared_types(graph)
        for node in graph:
            yield from _mixed_types(node)


def _duplicate_names(graph: Graph) -> Iterator[Fault]:
    first: dict[str, Node] = {}
    for node in graph:
        if node.name and first.setdefault(node.name, node) is not node:
            message = f"an earlier {first[node.name].type} has the same name"
            yield node, Violation("duplicate-name", None, None, message)


def _declared_types(graph: Graph) -> Iterator[Fault]:
    if graph.origin is None:
        return
    values = [*graph.inputs, *graph.weights, *(value for node in graph for value in node.output_values)]
    declarations = {value: [value.origin] for value in values if value.origin is not None}
    for value, info in zip(graph.outputs, graph.origin.output, strict=False):
        if info not in declarations.setdefault(value, []):
            declarations[value].append(info)
    inputs = set(graph.inputs if graph.parent is None else ())
    for value, infos in declarations.items():
        for info in infos:
            if message := _type_fault(value, info, value in inputs):
                node = value.producer or next(iter(value.users), graph.result)
                yield node, Violation("declared-type", None, None, f"{info.name!r} {message}")


def _type_fault(value: Value, info: ValueInfoProto, is_input: bool) -> str | None:
    kind, declared = info.type.WhichOneof("value"), meta_of(info.type)
    actual = value.meta if value.weight is None else _stored_meta(value)
    if kind is None:
        return "is an input with no type" if is_input and value.weight is None else None
    if kind == "tensor_type" and declared.dtype is None:
        return "is declared as a tensor with no element type" if is_input else None
    if kind == "tensor_type" and (made := _container(value)):
        return f"is declared as a tensor, but is {made}"
    if actual.dtype is None:
        return None
    if kind in ("sequence_type", "map_type"):
        return f"is declared as a {kind.removesuffix('_type')}, but is a {actual.dtype} tensor"
    # A wrong size of a computed value only draws a warning from onnxruntime.
    if declared.conflicts(actual if value.overridable else MetaTensor(None, actual.dtype)):
        return f"is declared as {declared}, but is {actual}"
    return None


def _container(value: Value) -> str | None:
    """What a value is, if its op can only make sequences or only optionals."""
    node = value.producer
    schema = None if node is None else onnx_schema(node.domain, node.type, node.version)
    if node is None or schema is None:
        return None
    allowed = {one.type_param_str: one.allowed_type_strs for one in schema.type_constraints}
    slots = [formal.type_str for formal in schema.outputs if value in node.outputs.get(formal.name, ())]
    kinds = {name.partition("(")[0] for slot in slots for name in allowed.get(slot, [slot])}
    return {"seq": "a sequence", "optional": "an optional"}.get(kinds.pop()) if len(kinds) == 1 else None


def _stored_meta(value: Value) -> MetaTensor:
    return MetaTensor.of(value.weight.array) if value.weight and value.overridable else value.meta


def _mixed_types(node: Node) -> Iterator[Fault]:
    """Inputs that share a type parameter, such as both of Add's, must have one dtype."""
    schema = onnx_schema(node.domain, node.type, node.version)
    first: dict[str, Value] = {}
    for formal in schema.inputs if schema else ():
        for value in node.inputs.get(formal.name, ()) if formal.is_homogeneous else ():
            if value.meta.dtype is None:
                continue
            other = first.setdefault(formal.type_str, value)
            if other.meta.dtype != value.meta.dtype:
                message = (
                    f"{value.name!r} is {value.meta.dtype} and {other.name!r} is {other.meta.dtype}, "
                    "but they must have one dtype"
                )
                yield node, Violation("wrong-type", "inputs", formal.name, message)
                return
