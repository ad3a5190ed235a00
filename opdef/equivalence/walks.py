"""Ways to get from some nodes or values of a graph to others."""

from collections.abc import Iterable, Iterator

from opdef.graph.ir import Graph, Model, Node, Value, reads


def upstream(values: Iterable[Value]) -> set[Node]:
    """The nodes that these values are computed by, however indirectly."""
    waiting, found = list(values), set()
    while waiting:
        if (node := waiting.pop().producer) and node not in found:
            found.add(node)
            waiting += reads(node)
    return found


def with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes, and those in their blocks."""
    for node in nodes:
        yield node
        for block in node.blocks.values():
            yield from block.walk()


def live_nodes(graph: Graph) -> set[Node]:
    """The nodes on which the outputs depend, in nested graphs too."""
    live: set[Node] = set()
    waiting = [graph.result]
    while waiting:
        node = waiting.pop()
        if node not in live:
            live.add(node)
            waiting += [value.producer for value in node.input_values if value.producer is not None]
            waiting += [block.result for block in node.blocks.values()]
    return live


def blocks_around(node: Node | None) -> tuple[tuple[Node, str], ...]:
    """The blocks that hold a node, the outermost first."""
    path: list[tuple[Node, str]] = []
    while node is not None and (parent := node.graph.parent) is not None:
        path.append((parent, next(name for name, block in parent.blocks.items() if block is node.graph)))
        node = parent
    return tuple(reversed(path))


def named_outputs(model: Model) -> dict[str, Value]:
    return dict(zip(model.output_names, model.graph.outputs, strict=True))


def named_results(model: Model) -> dict[str, Value]:
    """The tensors that can be outputs: those that are, and whatever else the root graph computes."""
    return {value.name: value for node in model.graph for value in node.output_values} | named_outputs(model)
