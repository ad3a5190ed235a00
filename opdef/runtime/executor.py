"""Runs a Paddle graph node by node, and frees each value after its last use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.graph.meta import Array
from opdef.infermeta.support import MALFORMED, control_flow, obstacles
from opdef.registry import PADDLE
from opdef.runtime import ops  # noqa: F401 (registers the built-in kernels)
from opdef.runtime.devices import array_module, to_host
from opdef.runtime.dispatch import find_kernel
from opdef.runtime.feeds import checked_inputs, undeclared_sizes
from opdef.runtime.steps import Call, Frame, TensorArray, refusals

MAX_ITERATIONS = 100_000  # turns of all loops together, in one run

_FAILURES = (OpdefError, MemoryError, RuntimeError, *MALFORMED)  # CUDA's are RuntimeErrors


class _NodeError(InputError):
    """Already says which node failed."""


@dataclass
class _Run:
    frame: Frame
    limit: int
    turns: int = 0


class _Step(NamedTuple):
    node: Node
    compute: Callable[[_Run], list[Any]]
    kept: list[tuple[int, Value]]  # the outputs that something reads, by position
    freed: list[Value]


class _Plan(NamedTuple):
    inputs: list[Value]
    steps: list[_Step]
    outputs: Sequence[Value]
    left: list[Value]  # its own values that outlive the last step


class Executor:
    """A Paddle model, checked and prepared for any number of runs. An edited model needs a new one."""

    def __init__(self, model: Model, *, device: str = "cpu", values: Iterable[str] = ()) -> None:
        self._place = f"{model.path}: " if model.path else ""
        if model.dialect != "paddle":
            raise InputError(f"{self._place}an Executor takes a Paddle model; run an ONNX one with opdef.run")
        xp = array_module(device)
        graph, extra = model.graph, list(values)
        self._inputs = list(graph.inputs)
        self._names = [*model.output_names, *extra]
        planner = _Planner(xp, self._place)
        self._plan = planner.plan(graph, [*graph.outputs, *self._find(graph, extra)])
        planner.raise_refusals()
        self._xp = xp
        self._weights = {}
        for value in planner.weights:
            if value.weight is None:
                raise InputError(f"{self._place}it has no weights file, and needs one for {value.name!r}")
            self._weights[value] = xp.asarray(value.weight.array)

    def run(
        self, inputs: Mapping[str, Any] | None = None, *, max_iterations: int = MAX_ITERATIONS
    ) -> dict[str, Array]:
        """The outputs by name, as NumPy arrays that share no memory with the inputs or the model."""
        fed = checked_inputs(self._inputs, inputs or {}, self._place)
        run = _Run(dict(self._weights), max_iterations)
        try:
            with np.errstate(all="ignore"):
                results = _run_plan(self._plan, run, [self._xp.asarray(array) for array in fed])
        except _NodeError as error:
            suspects = "".join(f"{line}; " for line in undeclared_sizes(self._inputs, fed))
            raise _unwrapped(error, self._place + suspects) from error.__cause__
        for name, result in zip(self._names, results, strict=True):
            if result is None:
                raise InputError(f"{self._place}nothing has set {name!r} in this run")
            if isinstance(result, TensorArray):
                raise UnsupportedError(f"{self._place}{name!r} is a tensor array; an output must be a tensor")
        return {name: to_host(result) for name, result in zip(self._names, results, strict=True)}

    def _find(self, graph: Graph, names: list[str]) -> list[Value]:
        if not names:
            return []
        defined = [*graph.inputs, *graph.weights, *(value for node in graph for value in node.output_values)]
        by_name = {value.name: value for value in defined}
        if missing := [name for name in names if name not in by_name]:
            raise InputError(f"{self._place}the graph has no value named {', '.join(map(repr, missing))}")
        return [by_name[name] for name in names]


def evaluate_node(node: Node) -> list[Array | None]:
    planner = _Planner(np, "")
    compute = planner.prepare(node)
    planner.raise_refusals()
    frame = {value: value.const for value in (*reads(node), *planner.weights)}
    try:
        with np.errstate(all="ignore"):
            return compute(_Run(frame, MAX_ITERATIONS))
    except _FAILURES as error:
        raise _unwrapped(_blame(node, error), "") from error


class _Planner:
    def __init__(self, xp: ModuleType, place: str) -> None:
        self.xp, self.place = xp, place
        self.weights: list[Value] = []
        self.missing: set[str] = set()
        self.refused: dict[tuple[str, str], list[Node]] = {}
        self.malformed: _NodeError | None = None

    def plan(self, graph: Graph, outputs: Sequence[Value]) -> _Plan:
        nodes = list(graph)
        own = {*graph.inputs, *(value for node in nodes for value in node.output_values)}
        prepared = [self.prepare(node) for node in nodes]
        live, steps = set(outputs), []
        for node, compute in zip(reversed(nodes), reversed(prepared), strict=True):
            kept = [(index, value) for index, value in enumerate(node.output_values) if value in live]
            last_read = [value for value in dict.fromkeys(reads(node)) if value not in live]
            live.update(last_read)
            steps.append(_Step(node, compute, kept, [value for value in last_read if value in own]))
        self.weights += [value for value in graph.weights if value in live and not value.overridable]
        freed = {value for step in steps for value in step.freed}
        left = [value for value in {*graph.inputs, *outputs} if value in own and value not in freed]
        return _Plan(list(graph.inputs), steps[::-1], outputs, left)

    def prepare(self, node: Node) -> Callable[[_Run], list[Any]]:
        op, kernel = node.op, find_kernel(node.domain, node.type)
        bodies = {name: self.plan(block, block.outputs) for name, block in node.blocks.items()}
        try:
            if kind := control_flow(node):
                self._refuse(node, obstacles(node, op) if op else [])
                return partial(_CONTROL_FLOW[kind], node, bodies)
            if (node.domain, node.type) == (PADDLE, "select_input"):
                return partial(_select_input, node)
            if op is None or kernel is None:
                self.missing.add(node.type)
            elif not self._refuse(node, refusals(node, op, kernel)):
                call = Call(node, op, kernel, self.xp)
                return lambda run: call(run.frame)
        except InputError as error:
            self.malformed = self.malformed or _blame(node, error)
        return lambda run: []

    def _refuse(self, node: Node, reasons: list[str]) -> bool:
        for reason in reasons:
            self.refused.setdefault((node.type, reason), []).append(node)
        return bool(reasons)

    def raise_refusals(self) -> None:
        lines = [f"no kernel for {', '.join(sorted(self.missing))}"] if self.missing else []
        for (type_, reason), nodes in self.refused.items():
            more = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
            lines.append(f"cannot run {type_} {nodes[0].label!r}{more}: {reason}")
        if lines:
            raise UnsupportedError(self.place + "\n".join(lines))
        if self.malformed:
            raise _unwrapped(self.malformed, self.place)


def _run_plan(plan: _Plan, run: _Run, arguments: Sequence[Any]) -> list[Any]:
    frame = run.frame
    frame.update(zip(plan.inputs, arguments, strict=True))
    for node, compute, kept, freed in plan.steps:
        try:
            results = compute(run)
            for index, value in kept:
                if results[index] is None and not node.blocks:
                    raise UnsupportedError(f"its kernel does not compute the output {value.name!r}")
                frame[value] = results[index]
        except _FAILURES as error:
            raise _blame(node, error)  # noqa: B904 - `_blame` sets the cause
        del results
        for value in freed:
            del frame[value]
    outputs = [frame[value] for value in plan.outputs]
    for value in plan.left:
        del frame[value]
    return outputs


def _blame(node: Node, error: Exception) -> _NodeError:
    if isinstance(error, _NodeError):
        return error
    cause = f"out of memory ({error})" if isinstance(error, MemoryError) else str(error)
    blamed = _NodeError(f"{node.type} {node.label!r}: {cause}")
    blamed.__cause__ = error
    return blamed


def _unwrapped(error: _NodeError, place: str) -> OpdefError:
    cause = error.__cause__
    return (type(cause) if isinstance(cause, OpdefError) else InputError)(f"{place}{error}")


def _is_true(condition: Any) -> bool:
    if condition is None or condition.size != 1:
        raise InputError("its condition must hold exactly one value")
    return bool(condition.item())


def _loop(node: Node, bodies: dict[str, _Plan], run: _Run) -> list[Any]:
    condition = run.frame[node.inputs["Condition"][0]]
    carried = [run.frame[value] for value in node.inputs.get("X", ())]
    while _is_true(condition):
        run.turns += 1
        if run.turns > run.limit:
            raise InputError(
                f"stopped at the limit of {run.limit} loop iterations; raise it with --max-iterations"
            )
        condition, *carried = _run_plan(bodies["sub_block"], run, carried)
    return carried


def _if(node: Node, bodies: dict[str, _Plan], run: _Run) -> list[Any]:
    return _run_plan(bodies["then" if _is_true(run.frame[node.inputs["cond"][0]]) else "else"], run, ())


def _conditional_block(node: Node, bodies: dict[str, _Plan], run: _Run) -> list[Any]:
    conditions = [run.frame[value] for value in node.inputs["Cond"]]
    earlier = [run.frame[value] for value in node.inputs.get("Input", ())]
    if not node.attrs.get("is_scalar_condition"):
        raise UnsupportedError("is_scalar_condition is False, and only True is supported")
    if _is_true(conditions[0]):
        return _run_plan(bodies["sub_block"], run, ())
    return earlier + [None] * (len(node.output_values) - len(earlier))


def _select_input(node: Node, run: _Run) -> list[Any]:
    choices, mask = node.inputs["X"], run.frame[node.inputs["Mask"][0]].item()
    if not 0 <= mask < len(choices) or run.frame[choices[mask]] is None:
        raise InputError(f"Mask is {mask}, which selects no input that has been set")
    return [run.frame[choices[mask]]]


_CONTROL_FLOW = {"while": _loop, "if": _if, "conditional_block": _conditional_block}
