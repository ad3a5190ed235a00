"""Making onnxruntime round every float16 result, as a GPU does.

Its CPU provider lacks float16 kernels for most ops. It casts to float32 around each one, and then removes
the casts between neighbours, so a value that would overflow float16 passes unharmed.
"""

import numpy as np

from opdef.graph.ir import Model, Node, Value
from opdef.graph.names import Names
from opdef.infermeta import infer_model
from opdef.registry import ONNX

# Identity has a float16 kernel. onnxruntime widens one such node between float32 neighbours, but not two.
_BARRIERS = 2


def with_rounding(model: Model) -> Model:
    """A copy in which each float16 result is stored as float16 before it is read."""
    model = model.inlined().copy()
    infer_model(model)
    names = Names(value.name for value in model.graph.values())
    for node in list(model.graph.walk()):
        for value in node.output_values:
            if value.meta.dtype == np.float16 and value.users:
                _round(node, value, model.versions.get(ONNX), names)
    return model


def _round(node: Node, value: Value, opset: int | None, names: Names) -> None:
    chain = [Value(names.fresh(value.name), value.meta) for _ in range(_BARRIERS)]
    node.outputs = {
        slot: tuple(chain[0] if held is value else held for held in values)
        for slot, values in node.outputs.items()
    }
    chain[0].producer, following = node, node.next
    for source, result in zip(chain, [*chain[1:], value], strict=True):
        copy = Node(ONNX, "Identity", {"input": (source,)}, {"output": (result,)}, version=opset)
        node.graph.add(copy, before=following)
