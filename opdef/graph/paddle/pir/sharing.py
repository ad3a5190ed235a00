"""Where Paddle's PIR executor lets two values share memory.

An in-place op overwrites its operand. Control flow and fetch hand a tensor on without copying it, and then
free or rename it, and a loop overwrites its condition. The reader must follow that, and the writer must add
copies so that it does no harm.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opdef.graph.ir import Graph, Node, Value


@dataclass(eq=False, slots=True)
class Cell:
    """The memory that an id names, with the value that it holds now."""

    value: Value
    depth: int = 0  # how many regions it lies within
    changes: bool = False  # an op overwrites it
    weight: str | None = None
    shares: list[Cell] = field(default_factory=list)  # on some runs, these are the same memory
    doubtful: bool = False  # one of those was overwritten

    def share(self, other: Cell) -> None:
        self.shares.append(other)
        other.shares.append(self)

    def aliases(self) -> list[Cell]:
        """Every cell that may be this memory, itself included."""
        found, seen = [self], {self}
        for cell in found:
            new = [other for other in dict.fromkeys(cell.shares) if other not in seen]
            found += new
            seen.update(new)
        return found

    def overwrite(self, value: Value) -> Value:
        for cell in self.aliases():
            cell.doubtful, cell.shares = cell is not self, []
        if self.weight is not None:
            self.value.pinned = value.pinned = True
            value.origin = value.origin._replace(state=self.weight)
        self.value = value
        return value


def _is_local(value: Value, graph: Graph) -> bool:
    return value.producer is not None and value.producer.graph is graph


def borrowed_outputs(graph: Graph, outputs: Sequence[Value]) -> set[int]:
    """The places of a graph's outputs that need a copy."""
    offset = len(outputs) - len(graph.inputs)
    passed_through = {value: offset + i for i, value in enumerate(graph.inputs)} if graph.parent else {}
    first = {value: index for index, value in reversed(list(enumerate(outputs)))}
    return {
        index
        for index, value in enumerate(outputs)
        if first[value] != index or not (_is_local(value, graph) or passed_through.get(value) == index)
    }


def borrowed_operands(loop: Node, operands: Sequence[Value]) -> set[int]:
    """The places of a loop's operands that need a copy."""
    last = {value: index for index, value in enumerate(operands)}
    return {
        index
        for index, value in enumerate(operands)
        if last[value] != index or not _is_local(value, loop.graph) or len(value.users) > 1
    }


def pin_needed_copies(root: Graph) -> None:
    """A pass that removed one of these would only have the writer put it back."""
    for graph in root.graphs():
        for user in (*(node for node in graph if node.type == "while"), graph.result):
            values = user.input_values
            sources = list(map(_copied, values))
            found = (
                borrowed_outputs(graph, sources) if user is graph.result else borrowed_operands(user, sources)
            )
            for index in found:
                values[index].pinned |= values[index] is not sources[index]


def _copied(value: Value) -> Value:
    node = value.producer
    return node.inputs["X"][0] if node and node.type == "assign" and "X" in node.inputs else value
