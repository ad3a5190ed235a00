"""Stopping endless loops. onnxruntime has no limit, so the model is edited to count its own iterations.

One counter passes through every loop, and through each branch, scan and function that holds one.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from opdef.graph.onnx.signature import ir_domain
from opdef.registry import ONNX
from opdef.runtime.onnx.native import LIMIT_NODE

_Body = GraphProto | FunctionProto


def all_nodes(proto: ModelProto) -> Iterator[NodeProto]:
    """The nodes of the graph, the local functions and all that is nested in them."""
    return _walk(itertools.chain(proto.graph.node, *(function.node for function in proto.functions)))


def limit_loops(proto: ModelProto, limit: int) -> None:
    """Make the model fail when its loops together start turn `limit + 1`."""
    _Counter(proto, min(max(limit, 0), 2**62)).thread(proto.graph, None)


class _Counter:
    def __init__(self, proto: ModelProto, limit: int) -> None:
        self._limit = limit
        stem = f"opdef_{os.urandom(6).hex()}_"
        self._names = (f"{stem}{number}" for number in itertools.count())
        self._functions = {(ir_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self._counting: dict[tuple[str, str, str], bool] = {}
        if not any(ir_domain(opset.domain) == ONNX for opset in proto.opset_import):
            inner = (o for f in proto.functions for o in f.opset_import if ir_domain(o.domain) == ONNX)
            proto.opset_import.extend(itertools.islice(inner, 1))

    def thread(self, body: _Body, count: str | None) -> str:
        """Pass the count through the body's nodes, from `count` or from zero. Returns its last name."""
        if count is None:
            count = self._constant(body, 0)
            body.node.insert(0, body.node.pop())
        for node in body.node:
            graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            standard = node.op_type if ir_domain(node.domain) == ONNX else ""
            if self._calls_a_loop(node):
                function = self._functions[_callee(node)]
                _set_last(node.input, len(function.input), count)
                _set_last(node.output, len(function.output), count := next(self._names))
            elif not graphs or not self._holds_a_loop([node]):
                continue
            elif standard == "Loop" and len(graphs[0].input) >= 2:
                node.input.extend([""] * (2 - len(node.input)))
                count = self._carry(node, graphs[0], count, is_loop=True)
            elif standard == "Scan" and not _has_batch_axis(node, graphs[0]):
                count = self._carry(node, graphs[0], count, is_loop=False)
            elif standard == "If":
                for graph in graphs:
                    graph.output.append(_declared(self._node(graph, "Identity", self.thread(graph, count))))
                node.output.append(count := next(self._names))
            else:  # it has no way to give the count back
                for graph in graphs:
                    self.thread(graph, count)
        return count

    def _carry(self, node: NodeProto, body: GraphProto, count: str, *, is_loop: bool) -> str:
        """Make the count the node's first carried value. A Loop has its turn and condition before that."""
        first_input, first_output = (2, 1) if is_loop else (0, 0)
        inside, after = next(self._names), next(self._names)
        node.input.insert(first_input, count)
        node.output.insert(0, after)
        body.input.insert(first_input, _declared(inside))
        inside = self.thread(body, inside)
        last = self._counted(body, inside) if is_loop else self._node(body, "Identity", inside)
        body.output.insert(first_output, _declared(last))
        return after

    def _counted(self, body: GraphProto, count: str) -> str:
        one = self._constant(body, 1)
        # (count + 1) // (limit + 1) indexes a vector of one element, so it is in range up to the limit.
        index = self._node(
            body, "Div", self._node(body, "Add", count, one), self._constant(body, self._limit + 1)
        )
        step = self._node(body, "Gather", one, index)
        body.node[-1].name = LIMIT_NODE
        return self._node(body, "Add", count, step)

    def _holds_a_loop(self, nodes: Iterable[NodeProto]) -> bool:
        return any(_is_loop(node) or self._calls_a_loop(node) for node in _walk(nodes))

    def _calls_a_loop(self, node: NodeProto) -> bool:
        """Whether it calls a function that loops. Such a function gets the count as its last operand."""
        key = _callee(node)
        if key in self._functions and key not in self._counting:
            function = self._functions[key]
            self._counting[key] = False  # a function that calls itself does not load
            if self._holds_a_loop(function.node):
                function.input.append(count := next(self._names))
                function.output.append(self.thread(function, count))
                self._counting[key] = True
        return self._counting.get(key, False)

    def _constant(self, body: _Body, number: int) -> str:
        return self._node(body, "Constant", value=helper.make_tensor("", TensorProto.INT64, [1], [number]))

    def _node(self, body: _Body, op_type: str, *inputs: str, **attrs: Any) -> str:
        body.node.append(helper.make_node(op_type, inputs, [name := next(self._names)], **attrs))
        return name


def _walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)


def _is_loop(node: NodeProto) -> bool:
    return node.op_type == "Loop" and ir_domain(node.domain) == ONNX


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return ir_domain(node.domain), node.op_type, node.overload


def _has_batch_axis(scan: NodeProto, body: GraphProto) -> bool:
    """Scan had one in opset 8, where it also took the lengths of the sequences."""
    return len(scan.input) != len(body.input)


def _set_last(names: Any, length: int, name: str) -> None:
    names.extend([*[""] * (length - 1 - len(names)), name])


def _declared(name: str) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.INT64, [1])
