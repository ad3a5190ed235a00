"""Running a model for comparison: with intermediate values captured, and some handed in from another run."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opdef.equivalence.exposing import insert_op
from opdef.graph import MetaTensor, Model, Value, Weight
from opdef.graph.meta import Array
from opdef.registry import ONNX, PADDLE

_HANDED, _SIZE = "__handed", "__size"
# Each dialect's op that counts a tensor's elements, with its input and output slots.
_COUNT = {"paddle": (PADDLE, "size", "Input", "Out"), "onnx": (ONNX, "Size", "data", "size")}


class Runner:
    """ONNX runs wholly in onnxruntime with optimisation off; Paddle on opdef's executor.

    Each value in `handed` is still computed and captured, but its users read what the caller supplies.
    One that is in `drawn` too is random, so it is reported as supplied, if its shape and dtype are the same.
    With `jitter`, the weights and inputs are moved by a rounding or two.
    """

    def __init__(
        self,
        model: Model,
        captured: Iterable[Value],
        handed: Iterable[Value] = (),
        drawn: Iterable[Value] = (),
        *,
        jitter: bool = False,
    ) -> None:
        self._random = np.random.default_rng(0) if jitter else None
        self._handed = {value.name for value in handed}
        self._captured = list(dict.fromkeys([*(value.name for value in captured), *self._handed]))
        self._drawn = {value.name: value.name for value in drawn}
        outputs = zip(model.output_names, model.graph.outputs, strict=True)
        self._drawn |= {name: value.name for name, value in outputs if value.name in self._drawn}
        self._model = model
        self._prepared: Any = None

    def run(self, inputs: Mapping[str, Any], handed: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """The outputs and the captured values, by name."""
        supplied = {name: (handed or {})[name] for name in self._handed}
        if self._prepared is None:
            model = _with_jittered_weights(self._model, self._random) if self._random else self._model
            self._prepared = _prepare(_with_inputs_for(model, supplied), self._captured)
        if self._random:
            inputs = {name: jittered(array, self._random) for name, array in inputs.items()}
        results = dict(self._prepared.run({**inputs, **{name + _HANDED: a for name, a in supplied.items()}}))
        for name, source in self._drawn.items():
            if MetaTensor.of(results[name]) == MetaTensor.of(supplied[source]):
                results[name] = supplied[source]
        return results


class Gauge:
    """Measures intermediate values in a run that keeps none of them."""

    def __init__(self, model: Model, values: Iterable[Value]) -> None:
        self._values = list(values)
        wanted = {value.name for value in self._values}
        model = model.copy()
        counts = []
        for node in list(model.graph):
            for value in node.output_values:
                if value.name in wanted:
                    counts.append(Value(value.name + _SIZE, MetaTensor((), np.int64)))
                    insert_op(model, _COUNT[model.dialect], value, counts[-1], before=node.next)
        self._runner = Runner(model, counts)

    def sizes(self, inputs: Mapping[str, Any]) -> dict[Value, int]:
        counts = self._runner.run(inputs)
        return {value: int(np.sum(counts[value.name + _SIZE])) for value in self._values}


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


def _with_jittered_weights(model: Model, random: np.random.Generator) -> Model:
    model = model.copy()
    for graph in model.graph.graphs():
        for value in graph.weights:
            if value.const is not None and not _is_setting(value.const):
                value.weight = Weight(jittered(value.const, random))
    return model


def _is_setting(data: Array) -> bool:
    """Such as an exponent, the scales of a resize or a list of positions, which no rewrite rounds."""
    if data.dtype.kind != "f" or data.size <= (8 if data.ndim > 1 else 5):
        return True
    return data.ndim == 1 and bool((data == np.round(data)).all())
