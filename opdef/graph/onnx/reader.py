"""From ONNX's messages to the IR."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import Error as ProtobufError
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from opdef.errors import InputError
from opdef.graph.ir import Graph, Model, Node, Value, Weight
from opdef.graph.meta import UNKNOWN, Array, MetaTensor
from opdef.graph.names import Names
from opdef.graph.onnx import tensors
from opdef.graph.onnx.attributes import decode_attribute
from opdef.graph.onnx.external import DataFiles, external_tensors
from opdef.graph.onnx.messages import copy_fields, readable
from opdef.graph.onnx.model import OnnxModel
from opdef.graph.onnx.order import sort_nodes, used_in_training
from opdef.graph.onnx.pins import pin_ambiguous_weights, pin_running_statistics
from opdef.graph.onnx.signature import FUNCTION, ir_domain, signature
from opdef.graph.onnx.wire import LARGE, Tickets
from opdef.graph.weights import DataFile, Stored, byte_size
from opdef.registry import ONNX

# Protobuf, and so every ONNX tool, stops at 100 levels of messages. A subgraph takes three.
MAX_NESTING = 30
TOO_DEEP = f"subgraphs are nested deeper than the limit of {MAX_NESTING}"

_NESTED = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_SPARSE = (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS)


class _UndefinedValueError(InputError):
    pass


def from_proto(proto: ModelProto) -> Model:
    """The model in a ModelProto, which the caller stays free to change."""
    tickets: Tickets[bytes] = Tickets()
    try:
        return build_model(_light_copy(proto, tickets), None, tickets)
    except InputError as error:
        raise InputError(f"ModelProto {proto.graph.name!r}: {error}") from None


def _light_copy(proto: ModelProto, tickets: Tickets[bytes]) -> ModelProto:
    """A copy with tickets for the data of large initializers, which is then held only once more."""
    # Protobuf 6 leaves out, in silence, what is nested too deep for it to copy.
    level: list[Any] = [proto.graph, *proto.functions]
    for _ in range(MAX_NESTING + 1):
        attributes = (one for graph in level for node in graph.node for one in node.attribute)
        level = [body for one in attributes if one.type in _NESTED for body in subgraphs(one).values()]
    if level:
        raise InputError(TOO_DEEP)
    own = ModelProto()
    try:
        copy_fields(proto, own, but={"graph"})
        copy_fields(proto.graph, own.graph, but={"initializer"})
    except ProtobufError:
        raise InputError("a node is larger than 2 GB") from None
    for tensor in proto.graph.initializer:
        if len(raw := tensor.raw_data) < LARGE:
            own.graph.initializer.append(tensor)
        else:
            copy_fields(tensor, own.graph.initializer.add(raw_data=tickets.issue(raw)), but={"raw_data"})
    return own


def node_from_proto(proto: NodeProto, opset: int | None = None) -> Node:
    """A node on its own: nothing is known of its operands. `opset` is its domain's; None means the latest."""
    reader = _Reader({} if opset is None else {ir_domain(proto.domain): opset}, DataFiles(None), Tickets())
    reader.scope = _OpenScope()
    return Graph().add(reader.node(proto))


def build_model(proto: ModelProto, path: Path | None, tickets: Tickets[Any]) -> Model:
    """The IR of a message that the caller gives up. A ticket is for bytes, or a range of a file."""
    if not proto.HasField("graph"):
        raise InputError("not an ONNX model, or a truncated one: it has no graph")
    versions = {ir_domain(opset.domain): opset.version for opset in proto.opset_import}
    if not versions:
        raise InputError("it imports no opset; the file may be truncated")
    files, was_unsorted = DataFiles(path), False
    try:
        graph = _Reader(versions, files, tickets).root(proto)
    except _UndefinedValueError:
        # The standard wants nodes in order, but onnxruntime does not, so such files exist.
        sort_nodes(proto.graph)
        graph, was_unsorted = _Reader(versions, files, tickets).root(proto), True
    outputs = [info.name for info in proto.graph.output]
    functions, keys = {}, set(map(function_key, proto.functions))
    for function in proto.functions:
        # One that is ill-formed may never be called. It is written back as it is.
        with suppress(InputError):
            functions[function_key(function)] = read_function(function, keys)
    model = OnnxModel(graph, "onnx", outputs, versions, path, proto, files.paths, functions)
    model.was_unsorted = was_unsorted or any(body.was_unsorted for body in functions.values())
    return model


def function_key(function: FunctionProto) -> tuple[str, str, str]:
    """Its key in `Model.functions`."""
    return FUNCTION + ir_domain(function.domain), function.name, function.overload


def read_function(function: FunctionProto, others: Container[tuple[str, str, str]]) -> Model:
    """A local function's body. Nothing is known of its inputs, since each call may give other types."""
    versions = {ir_domain(opset.domain): opset.version for opset in function.opset_import}
    body = GraphProto(name="body", node=function.node, value_info=function.value_info)
    for names, infos in ((function.input, body.input), (function.output, body.output)):
        for name in names:
            infos.add(name=readable(name))

    def read() -> Model:
        reader = _Reader(versions, DataFiles(None), Tickets())
        reader.functions = others
        graph = reader.graph(body)
        defaults = {one.name: reader.attribute(one) for one in function.attribute_proto}
        _make_unique(reader.nested_values, set(reader.scope))
        return Model(graph, "onnx", function.output[:], versions, default_attrs=defaults)

    try:
        return read()
    except _UndefinedValueError:
        sort_nodes(body)
        model = read()
        model.was_unsorted = True
        return model


class _OpenScope(dict[str, Value]):
    """A scope in which every name exists."""

    def __missing__(self, name: str) -> Value:
        return self.setdefault(name, Value(name))


class _Reader:
    def __init__(self, versions: Mapping[str, int], files: DataFiles, tickets: Tickets[Any]) -> None:
        self.versions = versions
        self.files = files
        self.tickets = tickets
        self.functions: Container[tuple[str, str, str]] = ()
        self.defaults_are_constant = False
        self.scope: dict[str, Value] = {}  # every value in sight, by its name in the file
        self.local: dict[str, Value | None] = {}  # the names that this graph defines, and what they hide
        self.nested_values: list[Value] = []
        self.depth = 0

    def root(self, proto: ModelProto) -> Graph:
        self.functions = set(map(function_key, proto.functions))
        # Until IR version 4, every initializer had to be listed as an input.
        self.defaults_are_constant = proto.ir_version < 4
        self.inline_data([*proto.functions, *proto.training_info])
        graph = self.graph(proto.graph)
        for name in used_in_training(proto) & self.scope.keys():
            self.scope[name].pinned = True
        pin_running_statistics(graph)
        if self.nested_values:
            _make_unique(self.nested_values, set(self.scope))
        return graph

    def graph(self, proto: GraphProto) -> Graph:
        graph = Graph(origin=proto)
        scope = self.scope
        for tensor in proto.initializer:
            graph.weights[self.initializer(tensor)] = None
        for sparse in proto.sparse_initializer:
            graph.weights[self.sparse_initializer(sparse)] = None
        for info in proto.input:
            value = scope[info.name] if info.name in self.local else None
            if value is None or value.weight is None:
                value = self.define(info.name)
            value.origin = info
            if value.weight is not None and self.defaults_are_constant:
                continue
            value.overridable = value.weight is not None
            # A run checks its inputs against their declared shapes, but nothing checks a subgraph's.
            declared = tensors.meta_of(info.type)
            value.meta = MetaTensor(None, declared.dtype) if self.depth else declared
            graph.inputs.append(value)
        for node in proto.node:
            graph.add(self.node(node))
        graph.outputs = self.look_up([info.name for info in proto.output], f"graph {proto.name!r} returns")
        for info in (*proto.output, *proto.value_info):
            if info.name in self.local and scope[info.name].origin is None:
                scope[info.name].origin = info
        return graph

    def subgraph(self, proto: GraphProto) -> Graph:
        if self.depth == MAX_NESTING:
            raise InputError(TOO_DEEP)
        outer, self.local = self.local, {}
        self.depth += 1
        graph = self.graph(proto)
        self.depth -= 1
        for name, hidden in self.local.items():
            self.nested_values.append(self.scope.pop(name))
            if hidden is not None:
                self.scope[name] = hidden
        self.local = outer
        return graph

    def define(self, name: str, meta: MetaTensor = UNKNOWN, weight: Weight | None = None) -> Value:
        if name in self.local:
            raise InputError(f"the value {name!r} is defined twice")
        if not isinstance(name, str):  # protobuf hands over bytes instead
            raise InputError(f"the name {name!r} is not UTF-8")
        self.local[name] = self.scope.get(name)
        value = self.scope[name] = Value(name, meta, weight)
        return value

    def look_up(self, names: Sequence[str], user: str) -> list[Value]:
        try:
            return [self.scope[name] for name in names]
        except KeyError as error:
            raise _UndefinedValueError(f"{user} {error}, which nothing defines") from None

    def node(self, proto: NodeProto) -> Node:
        domain, op_type, scope = ir_domain(proto.domain), proto.op_type, self.scope
        if not (isinstance(domain, str) and isinstance(op_type, str)):
            raise InputError(f"the op {proto.domain!r} {op_type!r} has a name that is not UTF-8")
        version = self.versions.get(domain)
        if version is None and domain == ONNX and not isinstance(scope, _OpenScope):
            raise InputError(f"{_label(proto)}: the model imports no opset for its domain {domain!r}")
        is_opaque = bool(
            proto.overload or (self.functions and (FUNCTION + domain, op_type, "") in self.functions)
        )
        try:
            inputs = [scope[name] if name else None for name in proto.input[:]]
        except KeyError as error:
            raise _UndefinedValueError(f"{_label(proto)} reads {error}, which nothing defines") from None
        attrs, blocks = {}, {}
        for attribute in proto.attribute[:]:
            kind = attribute.type
            if not isinstance(attribute.name, str):
                raise InputError(f"{_label(proto)}: the name {attribute.name!r} is not UTF-8")
            if kind in _NESTED and not attribute.ref_attr_name:
                for name, body in subgraphs(attribute).items():
                    blocks[name] = self.subgraph(body)
                continue
            is_opaque |= bool(attribute.ref_attr_name)
            attrs[attribute.name] = self.attribute(attribute)
        if (len(blocks) > 1 and pin_ambiguous_weights(blocks.values(), scope)) or is_opaque:
            domain = FUNCTION + domain
        slots = signature(domain, op_type, version)
        outputs = [self.define(name) if name else None for name in proto.output[:]]
        if slots.outputs.variadic:
            # Position matters in a list of outputs, so an unwanted one needs a value too.
            for index in range(len(slots.outputs.names) - 1, len(outputs)):
                if outputs[index] is None:
                    outputs[index] = unwanted = Value("unused")
                    self.nested_values.append(unwanted)
        return Node(
            domain,
            op_type,
            slots.inputs.group(inputs),
            slots.outputs.group(outputs),
            attrs,
            blocks=blocks,
            name=readable(proto.name),
            version=version,
            origin=proto,
        )

    def attribute(self, proto: AttributeProto) -> Any:
        if proto.type == AttributeProto.GRAPH and not proto.ref_attr_name:
            return self.subgraph(proto.g)
        if proto.type in _SPARSE:
            self.inline_data([proto])
            if proto.HasField("sparse_tensor"):
                self.sparse_weight(proto.sparse_tensor)  # refuses one that is ill-formed
        return decode_attribute(proto, self.array)

    def initializer(self, tensor: TensorProto) -> Value:
        meta, weight = self.weight(tensor)
        return self.define(tensor.name, meta, weight)

    def sparse_initializer(self, sparse: SparseTensorProto) -> Value:
        self.inline_data([sparse])
        return self.define(sparse.values.name, *self.sparse_weight(sparse))

    def sparse_weight(self, sparse: SparseTensorProto) -> tuple[MetaTensor, Weight]:
        values, indices, shape = self.array(sparse.values), self.array(sparse.indices), tuple(sparse.dims)
        if not tensors.fits_sparse(values, indices, shape):
            raise InputError(
                f"sparse tensor {sparse.values.name!r}: its indices do not fit its values and shape"
            )
        weight = Weight(partial(tensors.densify, sparse), sparse, nbytes=byte_size(values) + indices.nbytes)
        return MetaTensor(shape, values.dtype), weight

    def array(self, tensor: TensorProto) -> Array:
        return self.weight(tensor)[1].array

    def weight(self, tensor: TensorProto) -> tuple[MetaTensor, Weight]:
        code, shape = tensor.data_type, tuple(tensor.dims[:])
        try:
            meta, size = tensors.layout(code, shape)
            raw: Any = tensor.raw_data
            place: tuple[DataFile, int] | None = None
            if tensor.data_location == TensorProto.EXTERNAL:
                place, raw = self.files.data(tensor, size), range(size)
            elif not raw:
                return meta, Weight(tensors.from_fields(tensor), tensor)
            elif self.tickets.items and (redeemed := self.tickets.redeem(raw)) is not None:
                raw = redeemed
                if isinstance(raw, tuple):
                    place, raw = (raw[0], raw[1].start), raw[1]
            if len(raw) != size or code == TensorProto.STRING:
                raise InputError(f"{len(raw)} bytes of raw data do not make a {meta}")
            decode = partial(tensors.from_raw, code=code, shape=shape)
            if code not in tensors.PACKED_BITS and not (place and size):
                return meta, Weight(decode(b"" if place else raw), tensor)
            return meta, Weight(
                Stored(*place, size, decode) if place else partial(decode, raw), tensor, nbytes=size
            )
        except ValueError as error:
            raise InputError(f"tensor {tensor.name!r}: {error}") from None

    def inline_data(self, messages: Iterable[Any]) -> None:
        """Bring in the external data of parts that are written back from their own message."""
        for message in messages:
            for tensor in external_tensors(message):
                tensor.raw_data = bytes(tensors.to_raw(self.array(tensor)))
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")


def subgraphs(attribute: AttributeProto) -> dict[str, GraphProto]:
    """An attribute's graphs, by their keys in `Node.blocks`."""
    if attribute.type == AttributeProto.GRAPH:
        return {attribute.name: attribute.g}
    return {f"{attribute.name}[{index}]": graph for index, graph in enumerate(attribute.graphs)}


def _label(proto: NodeProto) -> str:
    return f"{proto.op_type} {proto.name or next(iter(proto.output), '')!r}"


def _make_unique(values: Sequence[Value], taken: set[str]) -> None:
    """Rename the values whose name is in use elsewhere: sibling subgraphs may share names."""
    clashing = []
    for value in values:
        if value.name in taken:
            clashing.append(value)
        taken.add(value.name)
    names = Names(taken)
    for value in clashing:
        value.name = names.fresh(value.name)
