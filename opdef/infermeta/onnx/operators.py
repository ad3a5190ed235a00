"""Asking onnx about one op. Answers are remembered, since a model asks the same few questions many times."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, checker, defs, helper, shape_inference

from opdef.errors import UnsupportedError
from opdef.graph.ir import Node, Value
from opdef.graph.meta import UNKNOWN, Array, MetaTensor
from opdef.graph.onnx.attributes import constant_of
from opdef.graph.onnx.signature import is_known_opset, onnx_schema
from opdef.graph.onnx.tensors import fill_tensor, meta_of, type_of
from opdef.graph.onnx.writer import Writer
from opdef.infermeta.enforce import InvalidArgument
from opdef.infermeta.onnx.disputes import drop_disputed

_MAX_ANSWERS = 20_000
_MAX_STEERING_ELEMENTS = 1024
_INDEX_DTYPES = (np.dtype(np.int64), np.dtype(np.int32))
# Ops whose output shape depends on the data of an input that need not be an index.
_STEERED_BY_ANY_DTYPE = {"OneHot", "Range", "Resize", "Tile", "Upsample"}
_FAILURES = (
    shape_inference.InferenceError,
    checker.ValidationError,
    ValueError,
    TypeError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    UnsupportedError,
)

_answers: dict[Hashable, list[MetaTensor]] = {}


def known_data(value: Value) -> Array | None:
    """The data of a constant weight, or of a Constant node's output."""
    return value.const if value.producer is None else constant_of(value.producer)


def infer_operator(node: Node, version: int | None) -> list[MetaTensor]:
    """The metas of the outputs of a node that holds no graph."""
    if node.type == "Constant" and (array := constant_of(node)) is not None:
        return [MetaTensor.of(array)] * len(node.output_values)
    question: list[Hashable] = [node.domain, node.type, version]
    data: dict[Value, Array] = {}
    any_dtype = node.type in _STEERED_BY_ANY_DTYPE
    for slot, values in node.inputs.items():
        question.append(slot)
        for value in values:
            shape, dtype = value.meta.shape, value.meta.dtype
            # np.dtype("float64") == None, so dtypes stand in the question by number.
            question += (shape, None if dtype is None else dtype.num)
            if (any_dtype or dtype in _INDEX_DTYPES) and (array := _steering_data(value)) is not None:
                data[value] = array
                question.append(array.tobytes())
    for slot, values in node.outputs.items():
        question += (slot, len(values))
    for name, attribute in node.attrs.items():
        question += (name, attribute if isinstance(attribute, int | float | str) else _hashable(attribute))
    if node.origin is not None:
        question.append(len(node.origin.output))
    key = tuple(question)
    answer = _answers.get(key)
    if answer is None:
        if len(_answers) >= _MAX_ANSWERS:
            _answers.clear()
        answer = _answers[key] = _ask(node, version, data)
    return answer.copy()


def _steering_data(value: Value) -> Array | None:
    meta = value.meta
    if meta.shape is None or len(meta.shape) > 1 or (meta.size or 0) > _MAX_STEERING_ELEMENTS:
        return None
    return known_data(value)


def _hashable(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.shape, attribute.dtype.num
    if isinstance(attribute, list):
        return tuple(
            map(_hashable, attribute) if attribute and type(attribute[0]) is np.ndarray else attribute
        )
    return attribute  # type: ignore[no-any-return]


def _ask(node: Node, version: int | None, data: dict[Value, Array]) -> list[MetaTensor]:
    unknown = [UNKNOWN] * len(node.output_values)
    schema = onnx_schema(node.domain, node.type, version)
    if schema is None or not is_known_opset(node.domain, version or 0):
        return unknown
    proto, writer = NodeProto(), Writer({node.domain: version or schema.since_version}, fill_tensor)
    writer.name_of.update({value: writer.names.fresh("input") for value in node.input_values})
    metas = _input_metas(node, schema)
    for value in node.inputs.get("signal", ()) if node.type == "STFT" else ():
        if (
            value.meta.rank == 2
        ):  # onnxruntime takes a real signal without its last axis, as exporters write it
            metas[value] = MetaTensor((*(value.meta.shape or ()), 1), value.meta.dtype)
    try:
        writer.node(node, proto)
        types = {writer.name_of[value]: type_of(meta) for value, meta in metas.items()}
        tensors = {writer.name_of[value]: TensorProto() for value in data}
        for tensor, array in zip(tensors.values(), data.values(), strict=True):
            fill_tensor(tensor, array)
        inferred = _infer(schema, proto, types, tensors)
        outputs = [meta_of(inferred.get(writer.name_of[value], TypeProto())) for value in node.output_values]
        return drop_disputed(node, outputs, data)
    except _FAILURES as error:
        if any(meta.dtype is None for meta in metas.values()):
            return unknown  # onnx may only be missing that type
        raise InvalidArgument(f"{node.type} {node.label!r}: {' '.join(str(error).split())}") from None


def _input_metas(node: Node, schema: defs.OpSchema) -> dict[Value, MetaTensor]:
    """An input of unknown dtype takes that of another which the schema ties it to."""
    parameters = {formal.name: formal.type_str for formal in schema.inputs if formal.is_homogeneous}
    tied = [(parameters.get(slot), value) for slot, values in node.inputs.items() for value in values]
    dtypes = {name: value.meta.dtype for name, value in tied if name and value.meta.dtype is not None}
    return {value: value.meta.refined(MetaTensor(None, dtypes.get(name or ""))) for name, value in tied}


def _infer(
    schema: defs.OpSchema, node: NodeProto, types: dict[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    opsets = [helper.make_opsetid(schema.domain, schema.since_version)]
    if schema.has_type_and_shape_inference_function:
        return shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    # An op that is defined by a function is expanded only when it stands in a model.
    inputs = [helper.make_value_info(name, declared) for name, declared in types.items()]
    graph = helper.make_graph([node], "node", inputs, [])
    model: ModelProto = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
    for info in model.graph.value_info:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param.startswith("unk__"):  # onnx numbers these afresh on each call
                dim.Clear()
    return {info.name: info.type for info in model.graph.value_info}
