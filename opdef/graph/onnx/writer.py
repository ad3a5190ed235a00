"""From the IR to ONNX's messages. An origin supplies only what the IR does not model."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from opdef.errors import UnsupportedError
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import Graph, Model, Node, Value, Weight
from opdef.graph.meta import Array
from opdef.graph.names import Names
from opdef.graph.onnx.attributes import encode_attribute
from opdef.graph.onnx.messages import copy_fields, copy_notes, readable
from opdef.graph.onnx.order import used_in_training
from opdef.graph.onnx.reader import function_key, read_function
from opdef.graph.onnx.shapes import set_shape, still_holds
from opdef.graph.onnx.signature import FUNCTION, file_domain, ir_domain, signature
from opdef.graph.onnx.tensors import PACKED_BITS, fill_tensor, type_of
from opdef.registry import ONNX

# Puts an array's type, shape and data, or a reference to its data, in a tensor.
Fill = Callable[[TensorProto, Array], None]

_GRAPH_FIELDS = {"node", "initializer", "sparse_initializer", "input", "output", "value_info"}
# For a model that imported no standard op until it needed an Identity.
_FALLBACK_OPSET = 16


def to_proto(model: Model) -> ModelProto:
    """The model as a ModelProto, with all of its weights inside."""
    # The caller may well save the result over the model's own file, and then go on using the model.
    for value in model.graph.values():
        if value.weight is not None:
            value.weight.detach()
    return model_proto(model, fill_tensor)


def model_proto(model: Model, fill: Fill) -> ModelProto:
    if model.format != "onnx":
        raise UnsupportedError(f"a {dialect_of(model).title} model cannot be written as ONNX")
    proto = ModelProto()
    if model.origin is not None:
        copy_fields(model.origin, proto, but={"graph"})
    for opset in proto.opset_import:
        opset.version = model.versions.get(ir_domain(opset.domain), opset.version)
    imported = {ir_domain(opset.domain) for opset in proto.opset_import}
    for domain, version in model.versions.items():
        if domain not in imported:
            proto.opset_import.add(domain=file_domain(domain), version=version)
    if model.origin is None:
        proto.ir_version = max(4, helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    for function in proto.functions:
        if (body := model.functions.get(function_key(function))) is not None:
            _update_function(function, body, model)
    writer = Writer(model.versions, fill, weights_are_inputs=proto.ir_version < 4)
    writer.root(model.graph, model.output_names, proto.graph)
    if writer.added_identity and ONNX not in model.versions:
        proto.opset_import.add(domain="", version=_FALLBACK_OPSET)
    if proto.training_info and (lost := used_in_training(proto) - set(writer.name_of.values())):
        raise UnsupportedError(f"the model's training_info uses {min(lost)!r}, which its graph no longer has")
    return proto


def _update_function(function: FunctionProto, body: Model, model: Model) -> None:
    """Give a function its edited body. An unedited one stays as the file had it."""
    graph, added_identity = _function_graph(body)
    if graph == _function_graph(read_function(function, model.functions))[0]:
        return
    for field in ("node", "value_info"):
        function.ClearField(field)
        getattr(function, field).extend(getattr(graph, field))
    needed = {ONNX: model.versions.get(ONNX, _FALLBACK_OPSET)} if added_identity else {}
    imported = {ir_domain(opset.domain) for opset in function.opset_import}
    for domain, version in (needed | body.versions).items():
        if domain not in imported:
            function.opset_import.add(domain=file_domain(domain), version=version)


def _function_graph(body: Model) -> tuple[GraphProto, bool]:
    """The body as a graph with no initializers, which a function cannot have, and whether it added a node."""
    written, writer = GraphProto(), Writer(body.versions, fill_tensor)
    writer.root(body.graph, body.output_names, written)
    graph = GraphProto()
    for tensor in written.initializer:
        graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
    graph.node.extend(written.node)
    # Each call may give other types, so only those that the file declared still hold.
    declared = {info.name: info for info in body.graph.origin.value_info} if body.graph.origin else {}
    graph.value_info.extend(info for name, info in declared.items() if name in writer.names.taken)
    return graph, writer.added_identity or bool(written.initializer)


class Writer:
    def __init__(self, versions: Mapping[str, int], fill: Fill, *, weights_are_inputs: bool = False) -> None:
        self.versions = versions
        self.fill = fill
        self.weights_are_inputs = weights_are_inputs
        self.names = Names()
        self.name_of: dict[Value | None, str] = {None: ""}
        self.added_identity = False
        self._root = GraphProto()

    def root(self, graph: Graph, output_names: Sequence[str], proto: GraphProto) -> None:
        self._root = proto
        self.name_of.update({value: value.name for value in graph.inputs})
        self.names.taken.update(self.name_of.values(), output_names)
        outputs = list(zip(graph.outputs, output_names, strict=True))
        # A value takes the name of an output that it is, its own for choice. Other outputs get an Identity.
        for value, name in sorted(outputs, key=lambda output: output[0].name != output[1]):
            self.name_of.setdefault(value, name)
        for value in graph.inputs:
            _declare(info := proto.input.add(), value.name, value, value.origin)
            if value.meta.shape is not None and info.type.HasField("tensor_type"):
                set_shape(info, value.meta.shape)  # the caller may have fixed a size
        self._body(graph, proto)
        origin = graph.origin or GraphProto()
        declared = {info.name: info for info in origin.output}
        defined = {self.name_of[value] for value, _ in outputs}
        for value, name in outputs:
            if name not in defined:
                self._identity(proto, value, name)
                defined.add(name)
            if name in declared:
                proto.output.append(declared[name])
            else:
                _declare(proto.output.add(), name, value, value.origin)

    def _subgraph(self, graph: Graph, proto: GraphProto) -> None:
        for value in graph.inputs:
            _declare(proto.input.add(), self._define(value), value, value.origin)
        self._body(graph, proto)
        declared = graph.origin.output if graph.origin is not None else ()
        own = {*graph.inputs, *(() if self.weights_are_inputs else graph.weights)}
        returned = set()
        for index, value in enumerate(graph.outputs):
            name = self.name_of[value]
            is_own = value in own or (value.producer is not None and value.producer.graph is graph)
            if not is_own or value in returned:
                name = self.names.fresh(name)
                self._identity(proto, value, name)
            returned.add(value)
            origin = declared[index] if len(declared) == len(graph.outputs) else value.origin
            _declare(proto.output.add(), name, value, origin)

    def _body(self, graph: Graph, proto: GraphProto) -> None:
        if graph.origin is not None:
            copy_fields(graph.origin, proto, but=_GRAPH_FIELDS)
        proto.name = proto.name or "graph"
        for value in graph.weights:
            # A subgraph's inputs are fixed by its op, so its weights move out if they must be inputs too.
            self._weight(value, self._root if self.weights_are_inputs else proto)
        node_names = Names()
        outputs = set(graph.outputs)
        for node in graph:
            written = proto.node.add()
            self.node(node, written)
            if node.name:
                written.name = node_names.fresh(node.name)
            for value in node.output_values:
                if value.origin is not None and value not in outputs and still_holds(value.origin, value):
                    _declare(proto.value_info.add(), self.name_of[value], value, value.origin)
        for index in reversed(range(len(proto.quantization_annotation))):
            note = proto.quantization_annotation[index]
            named = {note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names)}
            if not named <= self.names.taken:
                del proto.quantization_annotation[index]

    def _define(self, value: Value) -> str:
        name = self.name_of.get(value)
        if name is None:
            name = self.name_of[value] = self.names.fresh(value.name)
        return name

    def _weight(self, value: Value, proto: GraphProto) -> None:
        if value.weight is None:
            raise UnsupportedError(f"the weight {value.name!r} has no data")
        name, origin = self._define(value), value.weight.origin
        if isinstance(origin, SparseTensorProto):
            proto.sparse_initializer.append(origin)
            proto.sparse_initializer[-1].values.name = name
        else:
            tensor = proto.initializer.add()
            tensor.name = name
            self._fill_weight(tensor, value.weight)
            if isinstance(origin, TensorProto):
                copy_notes(origin, tensor)
        if self.weights_are_inputs and not value.overridable:
            _declare(proto.input.add(), name, value, None)
        elif value.origin and value.is_const and not value.is_output and still_holds(value.origin, value):
            _declare(proto.value_info.add(), name, value, value.origin)

    def _fill_weight(self, tensor: TensorProto, weight: Weight) -> None:
        origin = weight.origin
        if weight.stored and isinstance(origin, TensorProto) and origin.data_type in PACKED_BITS:
            # As the bytes that they are, or all such weights would lie unpacked in memory until written.
            self.fill(tensor, np.frombuffer(weight.stored.raw(), np.uint8))
            tensor.data_type, tensor.dims[:] = origin.data_type, origin.dims
        else:
            self.fill(tensor, weight.array)

    def node(self, node: Node, proto: NodeProto) -> None:
        """Write all of a node but its name. Its inputs must have names already."""
        slots = signature(node.domain, node.type, node.version or self.versions.get(node.domain))
        origin = node.origin if node.origin is not None and node.origin.op_type == node.type else None
        try:
            inputs, outputs = slots.inputs.flatten(node.inputs), slots.outputs.flatten(node.outputs)
        except ValueError:
            known = ", ".join((*slots.inputs.names, *slots.outputs.names))
            raise UnsupportedError(
                f"{node.type} {node.label!r} has a slot that is not one of: {known}"
            ) from None
        proto.op_type = node.type
        if domain := file_domain(node.domain):
            proto.domain = domain
        proto.input.extend([self.name_of[value] for value in inputs])
        proto.output.extend([self._define(value) if value else "" for value in outputs])
        before: dict[str, AttributeProto] = {}
        if origin is not None:
            _copy_node_extras(origin, proto)
            before = {attribute.name: attribute for attribute in origin.attribute[:]}
        for name, value in node.attrs.items():
            attribute, old = proto.attribute.add(), before.get(name)
            attribute.name = name
            kind = slots.attribute_types.get(name) if old is None else old.type
            encode_attribute(attribute, value, kind, self.fill)
            if old is not None and old.doc_string:
                attribute.doc_string = readable(old.doc_string)
        if node.domain.startswith(FUNCTION) and len(node.blocks) > 1:
            self._keep_hiding(node)
        for key, block in node.blocks.items():
            name, listed, _ = key.partition("[")
            if not listed:
                self._subgraph(block, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
                continue
            if key.endswith("[0]"):
                proto.attribute.add(name=name, type=AttributeProto.GRAPHS)
            self._subgraph(block, proto.attribute[-1].graphs.add())

    def _keep_hiding(self, node: Node) -> None:
        """An initializer that hides what a sibling branch reads keeps its name: engines differ on it."""
        captured = {self.name_of[value] for block in node.blocks.values() for value in block.captures()}
        for value in (value for block in node.blocks.values() for value in block.weights if value.pinned):
            name = getattr(value.weight and value.weight.origin, "name", None)
            if name in captured:
                self.name_of[value] = name

    def _identity(self, proto: GraphProto, value: Value, name: str) -> None:
        proto.node.add(op_type="Identity", input=[self.name_of[value]], output=[name])
        self.added_identity = True


def _declare(info: ValueInfoProto, name: str, value: Value, origin: ValueInfoProto | None) -> None:
    """Declare a value as its file did, unless that is known to be untrue."""
    if origin is not None and still_holds(origin, value):
        info.CopyFrom(origin)
    elif value.meta.dtype is not None:
        info.type.CopyFrom(type_of(value.meta))
    info.name = name


def _copy_node_extras(source: NodeProto, target: NodeProto) -> None:
    copy_notes(source, target)
    if source.overload:
        target.overload = readable(source.overload)
    if getattr(source, "device_configurations", None):  # from onnx 1.18
        _copy_sharding(source, target)
    # Some ops count their outputs, empty names included.
    outputs = source.output[:]
    if outputs and not outputs[-1]:
        target.output.extend([""] * (len(outputs) - len(target.output)))


def _copy_sharding(source: NodeProto, target: NodeProto) -> None:
    """A sharding spec names one of its node's operands, and follows that operand to its new name."""
    pairs = (*zip(source.input, target.input, strict=False), *zip(source.output, target.output, strict=False))
    renamed = {old: new for old, new in pairs if new}
    target.device_configurations.extend(source.device_configurations)
    for configuration in target.device_configurations:
        specs = configuration.sharding_spec
        for index in reversed(range(len(specs))):
            if specs[index].tensor_name in renamed:
                specs[index].tensor_name = renamed[specs[index].tensor_name]
            else:
                del specs[index]
