"""What the installed onnxruntime can run on the CPU."""

from functools import cache

from onnx import defs

from opdef.errors import require
from opdef.graph.onnx.signature import file_domain, ir_domain
from opdef.registry import ONNX, Op


@cache
def _kernels() -> dict[tuple[str, str], int]:
    """The newest opset at which a kernel begins, by domain and op type."""
    found: dict[tuple[str, str], int] = {}
    for kernel in require("onnxruntime.capi._pybind_state", "onnxruntime").get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            name = ir_domain(kernel.domain), kernel.op_name
            found[name] = max(found.get(name, 0), kernel.version_range[0])
    return found


@cache
def newest_opset(domain: str = ONNX) -> int:
    return max((since for (home, _), since in _kernels().items() if home == domain), default=1)


def newest_kernel(op: Op) -> int:
    """The opset at which the op's last kernel begins, which may be before its last schema."""
    return _kernels().get((op.domain, op.type), newest_opset(op.domain))


def runs(op: Op) -> bool:
    """Whether it has a kernel, or a definition in other ops that onnxruntime expands."""
    if (op.domain, op.type) in _kernels():
        return True
    if op.schemas[0].since > newest_opset(op.domain) or not defs.has(op.type, file_domain(op.domain)):
        return False
    schema = defs.get_schema(op.type, file_domain(op.domain))
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
