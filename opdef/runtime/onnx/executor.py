"""Prepared runs of an ONNX model. Make a new one after editing the model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model, Node, Value, reads
from opdef.graph.meta import MetaTensor
from opdef.graph.onnx.tensors import meta_of, type_of
from opdef.infermeta.enforce import enforce
from opdef.kernels.arrays import on_gpu
from opdef.runtime.devices import array_module, to_host
from opdef.runtime.executor import MAX_ITERATIONS
from opdef.runtime.onnx.extract import extract
from opdef.runtime.onnx.feeds import checked_feeds
from opdef.runtime.onnx.ops import find_kernel
from opdef.runtime.onnx.session import Session
from opdef.runtime.onnx.support import refuse_unknown_ops

Frame = dict[Value, Any]


class _Step(NamedTuple):
    compute: Callable[[Frame, float | None], Iterable[Any]]
    inputs: Sequence[Value]
    outputs: Sequence[Value]


class Oracle:
    """The whole model in onnxruntime, with optimisation off and none of opdef's kernels."""

    def __init__(
        self, model: Model, *, values: Iterable[str] = (), max_iterations: int = MAX_ITERATIONS
    ) -> None:
        if extra := [name for name in dict.fromkeys(values) if name not in model.output_names]:
            model = model.copy()
            model.graph.outputs = [*model.graph.outputs, *_find(model, extra)]
            model.output_names += extra
        self._model = model
        with _placed(model):
            refuse_unknown_ops(model)
            self._session = Session(model, max_iterations)

    def run(self, inputs: Mapping[str, Any], *, seconds: float | None = None) -> dict[str, Any]:
        """The outputs by name. Raises InputError after `seconds`, at the end of the op then running."""
        with _placed(self._model):
            feeds = checked_feeds(self._model.graph.inputs, inputs)
            return self._session.run({value.name: feed for value, feed in feeds.items()}, seconds)


class Executor:
    """opdef's kernels for the ops that have one, between as few onnxruntime sessions as the graph allows."""

    def __init__(
        self,
        model: Model,
        *,
        device: str = "cpu",
        values: Iterable[str] = (),
        max_iterations: int = MAX_ITERATIONS,
    ) -> None:
        self._model, extra = model, list(values)
        graph = model.graph
        self._results = dict(
            zip([*model.output_names, *extra], [*graph.outputs, *_find(model, extra)], strict=True)
        )
        self._types = {v: v.origin.type if v.origin is not None else type_of(v.meta) for v in graph.inputs}
        xp = array_module(device)
        stages = _stages(graph)
        last_use = {
            value: index for index, stage in enumerate(stages) for node in stage for value in reads(node)
        }
        last_use.update(dict.fromkeys(self._results.values(), len(stages)))
        self._steps: list[_Step] = []
        with _placed(model):
            refuse_unknown_ops(model)
            for index, stage in enumerate(stages):
                outputs = [value for node in stage for value in node.output_values]
                if find_kernel(stage[0]):
                    self._steps.append(self._kernel_step(stage[0], xp))
                elif needed := [value for value in outputs if last_use.get(value, index) > index]:
                    self._steps.append(self._session_step(stage, needed, max_iterations))
        self._last_step = {value: step for step in self._steps for value in step.inputs}
        for value in self._results.values():
            self._last_step.pop(value, None)

    def run(self, inputs: Mapping[str, Any], *, seconds: float | None = None) -> dict[str, Any]:
        """The outputs by name, as arrays of their own. `seconds` bounds each onnxruntime session."""
        with _placed(self._model), np.errstate(all="ignore"):
            frame = checked_feeds(self._model.graph.inputs, inputs)
            for step in self._steps:
                frame.update(zip(step.outputs, step.compute(frame, seconds), strict=True))
                for value in step.inputs:
                    if self._last_step.get(value) is step:
                        frame.pop(value, None)
            results = {name: _fetch(frame, value) for name, value in self._results.items()}
        return {name: to_host(data) if hasattr(data, "dtype") else data for name, data in results.items()}

    def _kernel_step(self, node: Node, xp: ModuleType) -> _Step:
        kernel, op, (source,) = find_kernel(node), node.op, node.input_values
        schema = op and op.schema(node.version)
        assert kernel and schema
        dtype = (meta_of(self._types[source]) if source in self._types else source.meta).dtype
        allowed = schema.items["inputs", schema.names("inputs")[0]].dtypes
        with _blamed(node):
            fits = dtype is not None and (dtype.name in allowed or "bool" in allowed)
            enforce(fits, f"its input is {dtype or 'not a tensor'}, and it takes {', '.join(allowed)}")
        for value, held in zip(node.output_values, (dtype, np.int64), strict=False):
            self._types[value] = type_of(MetaTensor(None, held))
        # CuPy has neither strings nor the small floating types.
        place = xp if dtype is not None and dtype.isbuiltin == 1 and dtype.kind != "O" else np

        def compute(frame: Frame, seconds: float | None) -> list[Any]:
            with _blamed(node):
                return kernel.compute(node, place.asarray(_fetch(frame, source)))

        return _Step(compute, [source], node.output_values)

    def _session_step(self, nodes: list[Node], outputs: list[Value], max_iterations: int) -> _Step:
        inputs = {
            value: self._types[value] for node in nodes for value in reads(node) if value in self._types
        }
        session = Session(extract(self._model, nodes, inputs, outputs), max_iterations)
        self._types.update({value: session.output_types[value.name] for value in outputs})

        def compute(frame: Frame, seconds: float | None) -> list[Any]:
            feeds = {value.name: _fetch(frame, value) for value in inputs}
            on_host = {name: to_host(feed) if on_gpu(feed) else feed for name, feed in feeds.items()}
            results = session.run(on_host, seconds)
            return [results[value.name] for value in outputs]

        return _Step(compute, list(inputs), outputs)


def _stages(nodes: Iterable[Node]) -> list[list[Node]]:
    """The nodes in an order that can run: each of ours alone, and the others in the fewest stretches."""
    ready: dict[Value, int] = {}  # the first stretch that can read each value
    stretches: dict[int, list[Node]] = defaultdict(list)
    ours: dict[int, list[Node]] = defaultdict(list)  # by the stretch that they precede
    for node in nodes:
        sources = reads(node)
        level = max((ready.get(value, 0) for value in sources), default=0)
        if find_kernel(node):
            producer = sources[0].producer
            level += producer is not None and not find_kernel(producer)
            ours[level].append(node)
        else:
            stretches[level].append(node)
        ready.update(dict.fromkeys(node.output_values, level))
    stages = []
    for level in sorted({*stretches, *ours}):
        stages += [[node] for node in ours[level]] + [stretches[level]]
    return [stage for stage in stages if stage]


def _fetch(frame: Frame, value: Value) -> Any:
    """What a value holds: its default if it was not fed, or None for an empty optional."""
    return value.weight.array if value.weight and value not in frame else frame.get(value)


def _find(model: Model, names: list[str]) -> list[Value]:
    graph = model.graph
    outputs = (value for node in graph for value in node.output_values)
    by_name = {value.name: value for value in (*graph.inputs, *graph.weights, *outputs)}
    with _placed(model):
        if missing := [name for name in names if name not in by_name]:
            raise InputError(f"the graph has no value named {', '.join(map(repr, missing))}")
    return [by_name[name] for name in names]


@contextmanager
def _placed(model: Model) -> Iterator[None]:
    try:
        yield
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{model.path}: {error}" if model.path else str(error)) from None


@contextmanager
def _blamed(node: Node) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(f"{node.type} {node.label!r}: {error}") from None
