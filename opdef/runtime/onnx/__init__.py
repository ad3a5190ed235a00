"""Runs ONNX models: pooling and space/depth ops on opdef's kernels, and the rest in onnxruntime."""

from collections.abc import Iterable, Mapping
from typing import Any

from opdef.graph.ir import Model
from opdef.runtime.executor import MAX_ITERATIONS
from opdef.runtime.onnx.constants import evaluate
from opdef.runtime.onnx.executor import Executor, Oracle

__all__ = ["Executor", "Oracle", "evaluate", "run"]


def run(
    model: Model,
    inputs: Mapping[str, Any],
    *,
    device: str = "cpu",
    max_iterations: int = MAX_ITERATIONS,
    values: Iterable[str] = (),
) -> dict[str, Any]:
    return Executor(model, device=device, max_iterations=max_iterations, values=values).run(inputs)
