"""Ways to write one ONNX graph that our IR does not tell apart, though other tools may."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from opdef.fuzz.case import Arrays, Edit, Mutation

_BRANCH_FLAG = "in_branch"
_SHAPE_OF = "shape_of_"


def encode(proto: ModelProto, encodings: Sequence[Mutation]) -> None:
    """It may add inputs, which `added_feeds` fills."""
    graph, chosen = proto.graph, {encoding.edit for encoding in encodings}
    for node in graph.node:
        if any(encoding.edit == Edit.EMPTY_NAME and encoding.node in node.output for encoding in encodings):
            node.input.append("")
    if chosen & {Edit.NO_VALUE_INFO, Edit.UNKNOWN_RANKS}:
        del graph.value_info[:]
    if Edit.UNKNOWN_RANKS in chosen:
        _hide_ranks(graph)
    if Edit.CONSTANT_NODES in chosen:
        inputs = {info.name for info in graph.input}
        for index in reversed(range(len(graph.initializer))):
            if (tensor := graph.initializer[index]).name not in inputs:
                graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
                del graph.initializer[index]
    if Edit.IN_A_BRANCH in chosen:
        branch = helper.make_graph(graph.node, "branch", [], graph.output, value_info=graph.value_info)
        del graph.node[:], graph.value_info[:]
        for info in graph.output:
            info.name += "_of_branch"
        outputs = [info.name for info in graph.output]
        graph.node.append(
            helper.make_node("If", [_BRANCH_FLAG], outputs, then_branch=branch, else_branch=branch)
        )
        graph.input.append(helper.make_tensor_value_info(_BRANCH_FLAG, TensorProto.BOOL, []))


def _hide_ranks(graph: GraphProto) -> None:
    """An input must declare its rank, so each float one is reshaped by a list of unknown length."""
    weights = {tensor.name for tensor in graph.initializer}
    floats = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
    for name in [info.name for info in graph.input if info.type.tensor_type.elem_type in floats]:
        if name not in weights:
            for node in graph.node:
                node.input[:] = [f"{name}_of_any_rank" if used == name else used for used in node.input]
            graph.node.insert(
                0, helper.make_node("Reshape", [name, _SHAPE_OF + name], [f"{name}_of_any_rank"])
            )
            graph.input.append(helper.make_tensor_value_info(_SHAPE_OF + name, TensorProto.INT64, [None]))


def added_feeds(feeds: Arrays) -> Arrays:
    """For every input that `encode` could have added."""
    shapes = {_SHAPE_OF + name: np.array(np.shape(data), np.int64) for name, data in feeds.items()}
    return {**shapes, _BRANCH_FLAG: np.array(True)}
