"""Paddle, in its two formats. Each method imports the readers and kernels only when called."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdef.graph.dialect import Dialect, UnaryOp
from opdef.registry import PADDLE, PIR

if TYPE_CHECKING:
    from opdef.files import Content
    from opdef.graph import MetaTensor, Model, Node, Value
    from opdef.registry import Op


class Paddle(Dialect):
    name, title = "paddle", "Paddle"
    formats = {".pdmodel": "pdmodel", ".json": "pir"}
    copy_op = UnaryOp(PADDLE, "assign", "X", "Out")
    engines = {
        "opdef": "opdef.runtime.paddle.executor:OpdefEngine",
        "paddle": "opdef.runtime.paddle.inference:PaddleInference",
    }
    oracle = "paddle"
    lists_captures = True
    node_message = "OpDesc"
    parts = {
        "passes": "opdef.passes.paddle",
        "sizes": "opdef.infermeta.paddle_sizes",
        "proof": "opdef.equivalence.proof.paddle",
        "fuzz": "opdef.fuzz.paddle",
    }

    def owns(self, domain: str) -> bool:
        return domain in (PADDLE, PIR)

    def read(self, path: Path) -> Model:
        from opdef.graph.paddle import read

        return read(path)

    def write(self, model: Model, path: Path) -> None:
        from opdef.graph.paddle import write

        write(model, path)

    def contents(self, model: Model, path: Path) -> Mapping[Path, Content]:
        from opdef.graph.paddle.storage import contents

        return contents(model, path)

    def is_model(self, path: Path) -> bool:
        if path.suffix.lower() not in ("", ".json"):
            return super().is_model(path)
        from opdef.graph.paddle.layouts import is_model

        return is_model(path)

    def node_from_proto(self, proto: Any, version: int | None) -> Node:
        from opdef.graph.paddle import node_from_proto

        return node_from_proto(proto, version)

    def infer_node(self, node: Node, model: Model) -> list[MetaTensor]:
        from opdef.infermeta.paddle import Inference

        return Inference(model).node(node)

    def infer_model(self, model: Model) -> None:
        from opdef.infermeta.paddle import Inference

        Inference(model).graph(model.graph)

    def fix_input(self, value: Value, meta: MetaTensor) -> None:
        from opdef.infermeta.support import sizes_are_hints

        if sizes_are_hints(value):
            value.origin = copy.deepcopy(value.origin)
            value.origin.need_check_feed = True
        value.meta = meta

    def advice(self, model: Model, format: str) -> list[str]:
        if format != "pir":
            return []
        ops, notes = model.op_counts(), []
        if resizes := sorted(ops.keys() & {"bilinear_interp_v2", "nearest_interp_v2"}):
            notes.append(
                f"Paddle 3.3.1 cannot run {resizes[0]} from a .json file with oneDNN, its default on x86, "
                "before or after optimising; save the model as a .pdmodel, or switch oneDNN off"
            )
        if model.format != "pir" and ops["batch_norm"]:
            notes.append(
                "with oneDNN off, Paddle folds a batch_norm in a .pdmodel but not in a .json file, which may "
                "then be a little slower; for that setup, keep the format or fix the batch at 1"
            )
        return notes

    def version_of(self, op: Op, model: Model) -> int | None:
        return None if op.domain == PIR and model.format != "pir" else super().version_of(op, model)
