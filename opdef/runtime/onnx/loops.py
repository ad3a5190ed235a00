"""A stop for endless loops. onnxruntime has no limit, so each body gets a node that fails at ours."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

LIMIT_NODE = "opdef_iteration_limit"


def all_nodes(proto: ModelProto) -> Iterator[NodeProto]:
    """The nodes of the graph, the local functions and all that is nested in them."""

    def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            yield node
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    yield from walk(proto.graph.node)
    for function in proto.functions:
        yield from walk(function.node)


def limit_loops(proto: ModelProto, limit: int) -> bool:
    """Make every Loop fail on starting turn `limit + 1`. Returns whether there is any."""
    loops = [node for node in all_nodes(proto) if node.op_type == "Loop" and node.domain in ("", "ai.onnx")]
    bodies = [attribute.g for node in loops for attribute in node.attribute if attribute.g.input]
    for body in bodies:
        stem = f"opdef_{os.urandom(6).hex()}_"
        for name, number in (("one", [1]), ("span", [min(max(limit, 0), 2**62) + 1])):
            tensor = numpy_helper.from_array(np.array(number, np.int64))
            body.node.append(helper.make_node("Constant", [], [stem + name], value=tensor))
        # turn // (limit + 1) indexes a vector of one element, so it is in range until the limit is passed.
        body.node.add(op_type="Add", input=[body.input[0].name, stem + "one"], output=[stem + "turn"])
        body.node.add(op_type="Div", input=[stem + "turn", stem + "span"], output=[stem + "index"])
        body.node.add(op_type="Gather", input=[stem + "one", stem + "index"], output=[stem], name=LIMIT_NODE)
    return bool(bodies)
