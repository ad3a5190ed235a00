"""Keeps each model's Executor between calls of `run`: checking a graph can take longer than running it."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from opdef.graph.ir import Model
from opdef.registry import current_registry
from opdef.runtime.dispatch import registered_kernels
from opdef.runtime.executor import Executor

_LAST: WeakKeyDictionary[Model, tuple[list[object], Executor]] = WeakKeyDictionary()


def executor_for(model: Model, device: str, values: tuple[str, ...]) -> Executor:
    """The model's last Executor, unless anything that went into it has changed."""
    state = [device, values, current_registry(), registered_kernels(), *_contents(model)]
    earlier, executor = _LAST.get(model, (None, None))
    with suppress(ValueError):  # two different arrays, as attributes, have no truth value for ==
        if executor is not None and earlier == state:
            return executor
    executor = Executor(model, device=device, values=values)
    _LAST[model] = state, executor
    return executor


def _contents(model: Model) -> list[object]:
    contents: list[object] = [model.path, *model.output_names]
    for graph in model.graph.graphs():
        contents += [*graph.inputs, graph.outputs, *((value, value.weight) for value in graph.weights)]
        for node in graph:
            attrs = {
                name: value.copy() if type(value) is list else value for name, value in node.attrs.items()
            }
            names = [value.name for value in node.output_values]
            slots = dict(node.inputs), dict(node.outputs), dict(node.blocks)
            contents.append((node, node.domain, node.type, node.version, slots, names, attrs))
    return contents
