"""The `Model` subclass for ONNX, which knows its local functions and its declared outputs."""

from dataclasses import dataclass

from opdef.graph.ir import Model, Node
from opdef.graph.meta import MetaTensor
from opdef.graph.onnx.functions import inline_calls, name_slots
from opdef.graph.onnx.signature import FUNCTION
from opdef.graph.onnx.tensors import meta_of


@dataclass(eq=False, repr=False)
class OnnxModel(Model):
    def declared_outputs(self) -> list[MetaTensor]:
        infos = self.graph.origin.output if self.graph.origin is not None else ()
        declared = {info.name: meta_of(info.type) for info in infos}
        outputs = zip(self.output_names, self.graph.outputs, strict=True)
        return [declared.get(name, value.meta) for name, value in outputs]

    def inlined(self) -> Model:
        return inline_calls(self) if self.functions else self

    def as_written(self, node: Node) -> Node:
        if not node.domain.startswith(FUNCTION) or self.callee(node) is not None:
            return node
        twin = node.rewired(node.inputs, node.outputs, node.blocks)
        twin.graph = node.graph
        name_slots(twin)
        return twin
