"""Sorting the nodes of a file into running order, and finding the outer names that a graph uses."""

import copy
from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, ModelProto

from opdef.errors import InputError


def sort_nodes(graph: GraphProto) -> set[str]:
    """Sort a graph, and those nested in it, in place. Returns the outer names that it uses."""
    nodes = graph.node[:]
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    used = {info.name for info in graph.output}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, node in enumerate(nodes):
        reads = set(node.input)
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                reads |= sort_nodes(body)
        sorter.add(index, *sorted(producers[name] for name in reads if name in producers))
        used |= reads
    try:
        rank = {id(nodes[index]): place for place, index in enumerate(sorter.static_order())}
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InputError(
            f"{node.op_type} {node.name or node.output[0]!r} depends on its own output"
        ) from None
    graph.node.sort(key=lambda node: rank[id(node)])
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    return used - producers.keys() - {info.name for info in graph.input} - {tensor.name for tensor in stored}


def used_in_training(proto: ModelProto) -> set[str]:
    """The names in the main graph that its training graphs read or update."""
    names: set[str] = set()
    for info in proto.training_info:
        bound = {binding.key for binding in (*info.initialization_binding, *info.update_binding)}
        own = {tensor.name for tensor in info.algorithm.initializer}
        names |= sort_nodes(copy.deepcopy(info.algorithm)) | (bound - own)
    return names
