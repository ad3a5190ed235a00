"""Where Paddle's PIR executor lets two values share memory.

An in-place op overwrites its operand. Control flow and fetch hand a tensor on without copying it, and then
free or rename it, and a loop overwrites its condition. The reader must follow that, and the writer must add
copies so that it does no harm.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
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


def borrowed_operands(loop: Node, operands: Sequence[Value], earlier: Container[Node]) -> set[int]:
    """The places of a loop's operands that need a copy. The first is its condition."""

    def is_finished(user: Node) -> bool:
        return user in earlier and user.graph is loop.graph and not user.blocks

    last = {value: index for index, value in enumerate(operands)}
    return {
        index
        for index, value in enumerate(operands)
        if last[value] != index
        or not _is_local(value, loop.graph)
        or (
            len(value.users) > 1 and (index == 0 or not all(u is loop or is_finished(u) for u in value.users))
        )
    }


def pin_needed_copies(root: Graph) -> None:
    """A pass that removed one of these would only have the writer put it back."""
    for graph in root.graphs():
        earlier: set[Node] = set()
        for node in (*graph, graph.result):
            if node is graph.result or node.type == "while":
                values = node.input_values
                sources = list(map(_copied, values))
                if node is graph.result:
                    borrowed = borrowed_outputs(graph, sources)
                else:
                    borrowed = borrowed_operands(node, sources, earlier)
                for index in borrowed:
                    values[index].pinned |= values[index] is not sources[index]
            earlier.add(node)


def _copied(value: Value) -> Value:
    node = value.producer
    return node.inputs["X"][0] if node and node.type == "assign" and "X" in node.inputs else value
