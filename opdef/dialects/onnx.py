"""ONNX, with onnxruntime's own ops and any custom domain. Each method imports onnx only when called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdef.graph.dialect import Dialect, UnaryOp
from opdef.registry import ONNX

if TYPE_CHECKING:
    from opdef.files import Content
    from opdef.graph import Graph, MetaTensor, Model, Node
    from opdef.graph.conformance import Violation
    from opdef.registry import Op


class Onnx(Dialect):
    name, title = "onnx", "ONNX"
    formats = {".onnx": "onnx", ".onnxtxt": "onnx"}
    copy_op = UnaryOp(ONNX, "Identity", "input", "output")
    engines = {
        "opdef": "opdef.runtime.onnx.executor:OpdefEngine",
        "onnxruntime": "opdef.runtime.onnx.onnxruntime:OnnxRuntime",
    }
    oracle = "onnxruntime"
    version_word = "opset"
    boolean_attributes = False
    model_message, node_message = "ModelProto", "NodeProto"
    parts = {
        "passes": "opdef.passes.onnx",
        "sizes": "opdef.infermeta.onnx.sizes",
        "proof": "opdef.equivalence.proof.onnx",
        "fuzz": "opdef.fuzz.onnx",
    }

    def owns(self, domain: str) -> bool:
        return True  # a model may import any domain, so ONNX gets those that no other dialect claims

    def read(self, path: Path) -> Model:
        from opdef.graph.onnx import read

        return read(path)

    def write(self, model: Model, path: Path) -> None:
        from opdef.graph.onnx import write

        write(model, path)

    def contents(self, model: Model, path: Path) -> Mapping[Path, Content]:
        from opdef.graph.onnx.storage import contents

        return contents(model, path)

    def file_faults(self, model: Model) -> Iterable[tuple[Node, Violation]]:
        from opdef.graph.onnx.validity import file_faults

        return file_faults(model)

    def engine_has(self, node: Node) -> bool:
        from opdef.runtime.onnx.onnxruntime import is_unknown

        return not is_unknown(node)

    def from_proto(self, proto: Any) -> Model:
        from opdef.graph.onnx import from_proto

        return from_proto(proto)

    def node_from_proto(self, proto: Any, version: int | None) -> Node:
        from opdef.graph.onnx import node_from_proto

        return node_from_proto(proto, version)

    def infer_node(self, node: Node, model: Model) -> list[MetaTensor]:
        from opdef.infermeta.onnx import infer_node

        return infer_node(node, model)

    def infer_model(self, model: Model) -> None:
        from opdef.infermeta.onnx import infer_model

        infer_model(model)

    def declare_shapes(self, model: Model) -> None:
        from opdef.graph.onnx import declare_shapes

        declare_shapes(model)

    def editable_blocks(self, node: Node) -> Iterable[Graph]:
        """After no turn, onnxruntime shapes a Loop's scan outputs by what it can infer of the body."""
        if node.type == "Loop" and not _always_turns(node):
            body = node.blocks["body"]
            if any(value.meta.size is None for value in body.outputs[len(body.inputs) - 1 :]):
                return ()
        return node.blocks.values()

    def oldest_version(self, domain: str) -> int:
        return 7 if domain == ONNX else 0  # earlier opsets broadcast by other rules

    def version_of(self, op: Op, model: Model) -> int | None:
        return model.versions.get(op.domain)


def _always_turns(loop: Node) -> bool:
    bounds = [value.const for slot in ("M", "cond") for value in loop.inputs.get(slot, ())]
    return all(bound is not None and bool((bound > 0).all()) for bound in bounds)
