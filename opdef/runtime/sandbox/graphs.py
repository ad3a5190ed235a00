"""How a graph is pickled: as a flat list of nodes, since following its links would overflow the stack."""

from typing import Any

from opdef.graph import Graph, Node, Value, Weight

_NODE_FIELDS = ("name", "version", "origin")


def reduce(item: object) -> Any:
    """The recipe for an object of the IR, in the form that `__reduce__` gives."""
    if isinstance(item, Weight):
        return Weight, (item.array,)
    if isinstance(item, Value):
        flags = {"overridable": item.overridable, "pinned": item.pinned}
        return Value, (item.name, item.meta, item.weight, item.origin), (None, flags)
    if isinstance(item, Node):
        fields = {"blocks": item.blocks} | {name: getattr(item, name) for name in _NODE_FIELDS}
        return Node, (item.domain, item.type, item.inputs, item.outputs, item.attrs), (None, fields)
    if isinstance(item, Graph):
        return _linked, (item.inputs, item.weights, list(item), item.outputs, item.origin)
    return NotImplemented


def _linked(
    inputs: list[Value], weights: dict[Value, None], nodes: list[Node], outputs: list[Value], origin: Any
) -> Graph:
    graph = Graph(inputs, origin)
    graph.weights = weights
    for node in nodes:
        graph.add(node)
    graph.outputs = outputs
    return graph
