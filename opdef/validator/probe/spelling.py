"""Ways to write one ONNX graph that our IR does not tell apart, though other tools may."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opdef.validator.probe.case import Variation

if TYPE_CHECKING:
    from onnx import ModelProto

EMPTY_NAMES = "written with an empty name for an absent input"
AS_CONSTANT_NODES = "with Constant nodes"
NO_ANNOTATIONS = "without value_info"
IN_A_BRANCH = "inside an If"
BRANCH_FLAG = "in_branch"


def respell(proto: ModelProto, spellings: Sequence[Variation]) -> None:
    from onnx import TensorProto, helper

    graph, chosen = proto.graph, {spelling.kind for spelling in spellings}
    for node in graph.node:
        if any(spelling.kind == EMPTY_NAMES and spelling.node in node.output for spelling in spellings):
            node.input.append("")
    if NO_ANNOTATIONS in chosen:
        del graph.value_info[:]
    if AS_CONSTANT_NODES in chosen:
        inputs = {info.name for info in graph.input}
        for index in reversed(range(len(graph.initializer))):
            if (tensor := graph.initializer[index]).name not in inputs:
                graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
                del graph.initializer[index]
    if IN_A_BRANCH in chosen:
        branch = helper.make_graph(graph.node, "branch", [], graph.output, value_info=graph.value_info)
        del graph.node[:], graph.value_info[:]
        for info in graph.output:
            info.name += "_of_branch"
        outputs = [info.name for info in graph.output]
        graph.node.append(
            helper.make_node("If", [BRANCH_FLAG], outputs, then_branch=branch, else_branch=branch)
        )
        graph.input.append(helper.make_tensor_value_info(BRANCH_FLAG, TensorProto.BOOL, []))
