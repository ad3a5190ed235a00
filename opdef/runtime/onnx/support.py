"""Naming every op that nothing can run. onnxruntime would stop at the first."""

from functools import cache

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from opdef.errors import UnsupportedError
from opdef.graph.ir import Model
from opdef.graph.onnx.signature import FUNCTION, ir_domain, onnx_schema
from opdef.registry import ONNX


def refuse_unknown_ops(model: Model) -> None:
    used = {(node.domain, node.type) for node in model.graph.walk() if not node.domain.startswith(FUNCTION)}
    unknown = [op for op in used if onnx_schema(*op, None) is None and op not in _onnxruntime_ops()]
    if unknown:
        names = sorted(type_ if domain == ONNX else f"{domain}::{type_}" for domain, type_ in unknown)
        raise UnsupportedError(f"no kernel for {', '.join(names)}")


@cache
def _onnxruntime_ops() -> frozenset[tuple[str, str]]:
    return frozenset((ir_domain(schema.domain), schema.name) for schema in get_all_operator_schema())
