"""Some of a model's nodes as a model of their own."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, TypeProto, helper

from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.graph.onnx.signature import FUNCTION

# The last to change the structure of a model. Later ones add element types, which onnxruntime accepts in any.
_IR_VERSION = 10


def extract(
    model: Model, nodes: Iterable[Node], inputs: Mapping[Value, TypeProto], outputs: Sequence[Value]
) -> Model:
    """Whatever the nodes read must be among `inputs`, or a weight, or come from an earlier one of them."""
    twins = {
        value: Value(value.name, origin=helper.make_value_info("", kind)) for value, kind in inputs.items()
    }
    graph = Graph(twins.values())
    calls_functions = False
    for node in nodes:
        for value in reads(node):
            if value not in twins:
                twins[value] = Value(value.name, value.meta, value.weight)
                graph.weights[twins[value]] = None
        # With no origin or meta, their types are for onnxruntime to work out.
        twins.update({value: Value(value.name) for value in node.output_values})
        operands, results = (
            {slot: tuple(twins[value] for value in values) for slot, values in slots.items()}
            for slots in (node.inputs, node.outputs)
        )
        blocks = {name: block.copy(twins) for name, block in node.blocks.items()}
        twin = Node(node.domain, node.type, operands, results, node.attrs, blocks=blocks, name=node.name)
        twin.version, twin.origin = node.version, node.origin
        graph.add(twin)
        calls_functions |= bool(blocks) or node.domain.startswith(FUNCTION)
    graph.outputs = [twins[value] for value in outputs]
    functions = model.origin.functions if calls_functions and model.origin is not None else ()
    origin = ModelProto(ir_version=_IR_VERSION, functions=functions)
    return Model(graph, "onnx", [value.name for value in outputs], model.versions, origin=origin)
