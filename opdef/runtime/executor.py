"""opdef's own engine, which runs a graph of any dialect node by node on the kernels in the table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph.ir import Model, Node, Value, reads
from opdef.runtime.backend import Loaded, Opener
from opdef.runtime.context import InContext
from opdef.runtime.devices import array_module, to_host, upload
from opdef.runtime.engine import MAX_ITERATIONS, Engine, Session
from opdef.runtime.errors import prefixed
from opdef.runtime.extract import extract, find_values
from opdef.runtime.feeds import checked_inputs, undeclared_sizes
from opdef.runtime.planner import Planner, Run

_FEW_ELEMENTS = 1 << 12


class Executor:
    """A model, checked and prepared for any number of runs. An edited model needs a new one."""

    planner: ClassVar[type[Planner]] = Planner
    loaded = Loaded()

    def __init__(
        self,
        model: Model,
        *,
        device: str = "cpu",
        values: Iterable[str] = (),
        max_iterations: int = MAX_ITERATIONS,
    ) -> None:
        self._xp, self._max_iterations = array_module(device), max_iterations
        graph, extra = model.graph, [name for name in dict.fromkeys(values) if name not in model.output_names]
        self._inputs = list(graph.inputs)
        self._names = [*model.output_names, *extra]
        planner = self.planner(model, self._xp, max_iterations)
        self._plan = planner.plan(graph, [*graph.outputs, *find_values(graph, extra)])
        planner.raise_refusals()
        self._weights = {}
        for value in planner.weights:
            if value.weight is None:
                raise InputError(f"it has no weights file, and needs one for {value.name!r}")
            self._weights[value] = self._place(value, value.weight.array)

    def run(self, feeds: Mapping[str, Any] | None = None, seconds: float | None = None) -> dict[str, Any]:
        """The outputs by name. Their arrays share no memory with the inputs or the model."""
        fed = self._checked(feeds or {})
        arguments = list(map(self._place, self._inputs, fed))
        try:
            with np.errstate(all="ignore"):
                results = self._plan.run(Run(dict(self._weights), self._max_iterations, seconds), arguments)
        except OpdefError as error:
            if not (suspects := undeclared_sizes(self._inputs, fed)):
                raise
            raise prefixed("".join(f"{line}; " for line in suspects), error) from error.__cause__
        return {name: self._returned(name, result) for name, result in zip(self._names, results, strict=True)}

    def _checked(self, feeds: Mapping[str, Any]) -> list[Any]:
        return checked_inputs(self._inputs, feeds)

    def _place(self, value: Value, data: Any) -> Any:
        return upload(self._xp, data, value.name)

    def _returned(self, name: str, result: Any) -> Any:
        if result is None:
            raise InputError(f"nothing has set {name!r} in this run")
        if result.dtype is None:
            raise UnsupportedError(f"{name!r} is a tensor array; an output must be a tensor")
        return to_host(result)


class OpdefEngine(Engine):
    name = "opdef"
    executor: ClassVar[type[Executor]] = Executor

    def _load(self, model: Model, file: Path | None, values: tuple[str, ...], max_iterations: int) -> Session:
        opener: Opener = partial(
            self.executor, model, device=self.device, values=values, max_iterations=max_iterations
        )
        carried = InContext(opener) if self.isolated else opener
        return Session(self, model, lambda _: carried)

    def evaluate(self, model: Model, nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Any]:
        """The `outputs` of nodes that read only constants. None for one that no kernel computes."""
        part = extract(model, nodes, outputs)
        if part.graph.inputs:
            raise InputError(f"its input {part.graph.inputs[0].name!r} is not constant")
        opener = partial(_Constants, self.executor.planner, part)
        engine = self.configured(isolated=self.isolated and not all(map(_is_quick, nodes)))
        with Session(engine, part, lambda _: InContext(opener) if engine.isolated else opener) as session:
            results = session.run({})
        return [results[value.name] for value in outputs]

    def lacks(self, model: Model) -> bool:
        planner = self.executor.planner(model, np, MAX_ITERATIONS)
        planner.plan(model.graph, model.graph.outputs)
        try:
            planner.raise_refusals()
        except OpdefError as error:
            return isinstance(error, UnsupportedError)
        return False


class _Constants:
    """A graph with no inputs. Unlike an Executor, it may leave outputs out, and it copies nothing."""

    loaded = Loaded()

    def __init__(self, planner: type[Planner], model: Model) -> None:
        self._planner, self._names = planner(model, np, MAX_ITERATIONS), model.output_names
        self._plan = self._planner.plan(model.graph, model.graph.outputs)
        self._planner.raise_refusals()

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        frame = {value: upload(np, value.const, value.name) for value in self._planner.weights}
        unread = frozenset(value for value in self._plan.outputs if len(value.users) == 1)
        with np.errstate(all="ignore"):
            results = self._plan.run(Run(frame, MAX_ITERATIONS, seconds, optional=unread), ())
        return dict(zip(self._names, results, strict=True))


def _is_quick(node: Node) -> bool:
    """Whether its work cannot be much more than the size of its inputs and outputs."""
    if node.has("elementwise", "layout", "copy", "cast", "constant", "reads_shape", "reduction"):
        return True
    return not node.blocks and sum(value.meta.size or 0 for value in reads(node)) <= _FEW_ELEMENTS
