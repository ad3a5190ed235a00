"""Some nodes of an ONNX model as a model of their own, whose types are for onnxruntime to work out."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, TensorProto, TypeProto, helper

from opdef.graph.ir import Model, Node, Value
from opdef.graph.meta import UNKNOWN
from opdef.graph.onnx.signature import FUNCTION
from opdef.runtime.extract import extract
from opdef.runtime.onnx.opsets import IR_VERSION


def extract_typed(
    model: Model, nodes: Iterable[Node], inputs: Mapping[Value, TypeProto], outputs: Sequence[Value]
) -> Model:
    """Whatever the nodes read must be among `inputs`, or a constant, or come from an earlier one of them."""
    part = extract(model, nodes, outputs, dict.fromkeys(inputs, UNKNOWN))
    for value, kind in zip(part.graph.inputs, inputs.values(), strict=True):
        value.origin = helper.make_value_info("", kind)
    for node in part.graph:
        for value in node.output_values:
            value.meta = UNKNOWN
    calls = model.origin is not None and any(node.domain.startswith(FUNCTION) for node in part.graph.walk())
    part.origin = ModelProto(ir_version=IR_VERSION, functions=model.origin.functions if calls else ())
    part.functions = model.functions if calls else {}
    return part


def parse_type(text: str) -> TypeProto:
    """From onnxruntime's spelling, such as seq(tensor(float))."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(parse_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(parse_type(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), parse_type(value))
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    return TypeProto()
