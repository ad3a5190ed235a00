"""Runs a model: Paddle graphs on opdef's own kernels, ONNX graphs through `opdef.runtime.onnx`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opdef.errors import InputError
from opdef.graph.ir import Model, Node
from opdef.graph.meta import Array
from opdef.runtime.arrays import read_arrays as read_arrays
from opdef.runtime.arrays import write_arrays as write_arrays
from opdef.runtime.dispatch import kernel
from opdef.runtime.executor import MAX_ITERATIONS as MAX_ITERATIONS
from opdef.runtime.executor import Executor as Executor
from opdef.runtime.executor import evaluate_node
from opdef.runtime.prepared import executor_for

__all__ = ["kernel", "run"]


def run(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    device: str = "cpu",
    max_iterations: int = MAX_ITERATIONS,
    values: Iterable[str] = (),
) -> dict[str, Array]:
    """The model's outputs by name, followed by the root graph's values that `values` names.

    Raises InputError for inputs that don't fit, or once the loops have made `max_iterations` turns in all,
    and UnsupportedError naming every op that cannot be run.
    """
    if device not in ("cpu", "cuda"):
        raise InputError(f"device is {device!r}; it must be 'cpu' or 'cuda'")
    if model.dialect == "onnx":
        from opdef.runtime import onnx

        return onnx.run(
            model, inputs or {}, device=device, max_iterations=max_iterations, values=tuple(values)
        )
    return executor_for(model, device, tuple(values)).run(inputs, max_iterations=max_iterations)


def evaluate(node: Node, model: Model) -> list[Array | None]:
    """The outputs of a node whose inputs are all constant; None for one that no kernel computes."""
    if model.dialect == "onnx":
        from opdef.runtime import onnx

        return onnx.evaluate(node, model)
    return evaluate_node(node)
