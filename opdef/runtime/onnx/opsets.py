"""Running a model whose opset is newer than onnxruntime's, where its ops have not changed since."""

from itertools import chain

from onnx import ModelProto

from opdef.graph.onnx.signature import ir_domain, is_known_opset, onnx_schema
from opdef.registry import ONNX
from opdef.runtime.onnx.loops import all_nodes

# The last to change the structure of a model. Later ones add element types, which onnxruntime accepts in any.
IR_VERSION = 10
# Versions that only accept more than an earlier one, which thus gives the same result or none.
_WIDENED = {(ONNX, "Gemm", 29): 13}


def lower_opsets(proto: ModelProto) -> None:
    """Import the oldest opsets in which every op means the same."""
    proto.ir_version = min(proto.ir_version, IR_VERSION)
    used = {(ir_domain(node.domain), node.op_type) for node in all_nodes(proto)}
    for opset in chain(proto.opset_import, *(function.opset_import for function in proto.functions)):
        domain = ir_domain(opset.domain)
        if is_known_opset(domain, opset.version):
            needed = (_oldest_opset(domain, op, opset.version) for of, op in used if of == domain)
            opset.version = max(needed, default=1)


def _oldest_opset(domain: str, op_type: str, opset: int) -> int:
    schema = onnx_schema(domain, op_type, opset)
    since = schema.since_version if schema else 1
    return _WIDENED.get((domain, op_type, since), since)
