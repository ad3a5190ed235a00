"""Running a model for comparison: with intermediate values captured, and some handed in from another run."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opdef.graph import MetaTensor, Model, Value, Weight
from opdef.graph.meta import Array

_HANDED = "__handed"


class Runner:
    """ONNX runs wholly in onnxruntime with optimisation off; Paddle on opdef's executor.

    Each value in `handed` is still computed and captured, but its users read what the caller supplies.
    """

    def __init__(self, model: Model, captured: Iterable[Value], handed: Iterable[Value] = ()) -> None:
        self._handed = {value.name for value in handed}
        self._captured = list(dict.fromkeys([*(value.name for value in captured), *self._handed]))
        self._model = model
        self._prepared: Any = None

    def run(self, inputs: Mapping[str, Any], handed: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """The outputs and the captured values, by name."""
        supplied = {name: (handed or {})[name] for name in self._handed}
        if self._prepared is None:
            self._prepared = _prepare(_with_inputs_for(self._model, supplied), self._captured)
        return dict(self._prepared.run({**inputs, **{name + _HANDED: a for name, a in supplied.items()}}))


def _prepare(model: Model, captured: list[str]) -> Any:
    if model.dialect == "onnx":
        from opdef.runtime.onnx import Oracle

        return Oracle(model, values=captured)
    from opdef.runtime import Executor

    return Executor(model, values=captured)


def _with_inputs_for(model: Model, supplied: Mapping[str, Array]) -> Model:
    if not supplied:
        return model
    model = model.copy()
    outputs = model.graph.outputs
    for node in model.graph:
        for value in node.output_values:
            if value.name in supplied:
                array = supplied[value.name]
                stand_in = Value(value.name + _HANDED, MetaTensor((None,) * array.ndim, array.dtype))
                model.graph.inputs.append(stand_in)
                value.replace_uses(stand_in)
    model.graph.outputs = outputs
    return model


def jittered(array: Any, random: np.random.Generator) -> Any:
    """Floats moved by a rounding or two."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return array
    steps = random.integers(-2, 3, array.shape, dtype=np.int8).astype(array.dtype)
    with np.errstate(all="ignore"):
        moved = array * (1 + steps * np.finfo(array.dtype).eps)
    return np.where(np.isfinite(moved), moved, array).astype(array.dtype, copy=False)


def with_jittered_weights(model: Model, random: np.random.Generator) -> Model:
    """Small constants stay as they are: they are settings, such as an exponent."""
    model = model.copy()
    for graph in model.graph.graphs():
        for value in graph.weights:
            if value.const is not None and value.const.ndim > 1 and value.const.size > 8:
                value.weight = Weight(jittered(value.const, random))
    return model
