"""Turns a graph into a list of steps, each of which frees the values that it is the last to read."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.infermeta.support import MALFORMED
from opdef.kernels.gpu_errors import explained
from opdef.runtime.dispatch import find_kernel
from opdef.runtime.errors import Aborted, loop_limit, prefixed, time_limit
from opdef.runtime.steps import Call, Frame, refusals


@dataclass
class Run:
    """The state of one run."""

    frame: Frame
    limit: int
    seconds: float | None = None
    turns: int = 0
    optional: frozenset[Value] = frozenset()  # results that a kernel may leave out

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + (math.inf if self.seconds is None else self.seconds)

    def turn(self) -> None:
        """Count a turn of a loop."""
        self.turns += 1
        if self.turns > self.limit:
            raise loop_limit(self.limit)
        self.seconds_left()

    def seconds_left(self) -> float | None:
        if self.seconds is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise time_limit(self.seconds)
        return left


Compute = Callable[[Run], Sequence[Any]]


class Stage(NamedTuple):
    """One node, or a stretch of nodes that another engine runs at once."""

    nodes: list[Node]
    reads: list[Value]
    is_stretch: bool = False


class Step(NamedTuple):
    node: Node | None  # None for a stretch, whose errors name their own node
    compute: Compute
    kept: list[tuple[int, Value]]  # the results that something reads, by position
    freed: list[Value]


class Plan(NamedTuple):
    inputs: list[Value]
    steps: list[Step]
    outputs: Sequence[Value]
    left: list[Value]  # its own values that outlive the last step

    def run(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        frame = run.frame
        frame.update(zip(self.inputs, arguments, strict=True))
        for node, compute, kept, freed in self.steps:
            if run.seconds is not None:
                run.seconds_left()
            try:
                results = compute(run)
                for index, value in kept:
                    if results[index] is None and node and not (node.blocks or value in run.optional):
                        raise UnsupportedError(f"its kernel does not compute the output {value.name!r}")
                    frame[value] = results[index]
            except Exception as error:
                if node is None or (blamed := _blame(node, error)) is None:
                    raise
                raise blamed from error
            del results
            for value in freed:
                del frame[value]
        outputs = [frame[value] for value in self.outputs]
        for value in self.left:
            del frame[value]
        return outputs


class Planner:
    """Gives each node the kernel of its op. A dialect's subclass adds its control flow."""

    def __init__(self, model: Model, xp: ModuleType, max_iterations: int) -> None:
        self.model, self.xp, self.max_iterations = model, xp, max_iterations
        self.weights: list[Value] = []  # those that the steps read
        self._missing: set[str] = set()
        self._refused: dict[tuple[str, str], list[Node]] = {}
        self._malformed: Exception | None = None

    def plan(self, graph: Graph, outputs: Sequence[Value]) -> Plan:
        own = {*graph.inputs, *(value for node in graph for value in node.output_values)}
        live, layout = set(outputs), []
        for stage in reversed(self.stages(graph)):
            results = [value for node in stage.nodes for value in node.output_values]
            if stage.is_stretch and not (results := [value for value in results if value in live]):
                continue
            kept = [(index, value) for index, value in enumerate(results) if value in live]
            last_read = [value for value in dict.fromkeys(stage.reads) if value not in live]
            live.update(last_read)
            layout.append((stage, kept, [value for value in last_read if value in own]))
        steps = [
            Step(None, self.stretch(stage, [value for _, value in kept]), kept, freed)
            if stage.is_stretch
            else Step(stage.nodes[0], self._prepare(stage.nodes[0]), kept, freed)
            for stage, kept, freed in reversed(layout)
        ]
        self.weights += [value for value in graph.weights if value in live and not value.overridable]
        gone = {value for step in steps for value in step.freed}
        left = [value for value in {*graph.inputs, *outputs} if value in own and value not in gone]
        return Plan(list(graph.inputs), steps, outputs, left)

    def stages(self, graph: Graph) -> list[Stage]:
        return [Stage([node], reads(node)) for node in graph]

    def stretch(self, stage: Stage, outputs: list[Value]) -> Compute:
        raise NotImplementedError("only a planner whose stages hold stretches needs this")

    def control_flow(self, node: Node, bodies: dict[str, Plan]) -> Compute | None:
        """How to run a node that chooses what runs, such as a loop. None for any other node."""
        return None

    def call(self, node: Node) -> Call | None:
        """The node bound to its kernel, or None once the reason why not has been noted."""
        op, kernel = node.op, find_kernel(node.domain, node.type)
        if op is None or kernel is None:
            self._missing.add(node.type)
        elif not self.refuse(node, refusals(node, op, kernel)):
            return Call(node, op, kernel, self.xp)
        return None

    def refuse(self, node: Node, reasons: Iterable[str]) -> bool:
        reasons = list(reasons)
        for reason in reasons:
            self._refused.setdefault((node.type, reason), []).append(node)
        return bool(reasons)

    def raise_refusals(self) -> None:
        """One error names all that cannot be run."""
        lines = [f"no kernel for {', '.join(sorted(self._missing))}"] if self._missing else []
        for (type_, reason), nodes in self._refused.items():
            more = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
            lines.append(f"cannot run {type_} {nodes[0].label!r}{more}: {reason}")
        if lines:
            raise UnsupportedError("\n".join(lines))
        if self._malformed:
            raise self._malformed

    def _prepare(self, node: Node) -> Compute:
        bodies = {name: self.plan(block, block.outputs) for name, block in node.blocks.items()}
        try:
            if compute := self.control_flow(node, bodies):
                return compute
            if call := self.call(node):
                return lambda run: call(run.frame)
        except InputError as error:
            self._malformed = self._malformed or _blame(node, error)
        return lambda run: []


def _blame(node: Node, error: Exception) -> Exception | None:
    """The error with the node's name. None if it has a name already, or is not one that a model can cause."""
    if getattr(error, "names_node", False):
        return None
    error = explained(error)
    if isinstance(error, MemoryError):
        error = Aborted(f"out of memory ({error})", "memory")
    elif not isinstance(error, OpdefError):
        if not isinstance(error, (RuntimeError, *MALFORMED)):
            return None
        # NumPy words these for users. Any other may be a fault of the kernel, so its type is shown.
        is_worded = isinstance(error, ValueError | IndexError | ArithmeticError)
        error = InputError(str(error) if is_worded else f"its kernel raised {type(error).__name__}: {error}")
    blamed = prefixed(f"{node.type} {node.label!r}: ", error)
    blamed.names_node = True
    return blamed  # type: ignore[no-any-return]


def is_true(condition: Any) -> bool:
    if condition is None or condition.size != 1:
        raise InputError("its condition must hold exactly one value")
    return bool(condition.item())
