"""Shape inference over a Paddle graph.

A file's own shapes are trusted only for inputs and weights: exporters leave stale ones elsewhere.
"""

from functools import reduce
from itertools import zip_longest

from opdef.graph.ir import Graph, Model, Node, Value
from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.infermeta.binding import Binding, by_output, signature
from opdef.infermeta.dims import join, unknown
from opdef.infermeta.enforce import InvalidArgument, OutOfRange
from opdef.infermeta.support import MALFORMED, control_flow, obstacles, sizes_are_hints
from opdef.infermeta.table import INFERMETA

# After this many turns, or this deep in nested loops, the carried shapes are given up. That bounds the time.
_WIDENINGS, _DEEPEST = 4, 3


class Inference:
    def __init__(self, model: Model) -> None:
        self._loose = {
            value: MetaTensor(unknown(value.meta.rank), value.meta.dtype)
            for value in model.graph.inputs
            if sizes_are_hints(value)
        }

    def node(self, node: Node) -> list[MetaTensor]:
        return self._infer(node) or [UNKNOWN] * len(node.output_values)

    def graph(self, graph: Graph, depth: int = 0) -> None:
        for node in graph:
            if control_flow(node) == "while":
                self._settle_loop(node, depth)
            else:
                for block in node.blocks.values():
                    self._forget_inputs(block, depth)
            try:
                metas = self._infer(node)
            except (InvalidArgument, OutOfRange):
                metas = None  # no run gets past it, and the executor says why
            for index, value in enumerate(node.output_values):
                meta = metas[index] if metas else UNKNOWN
                value.meta = MetaTensor(meta.shape, value.meta.dtype) if meta.dtype is None else meta

    def _meta(self, value: Value) -> MetaTensor:
        return self._loose.get(value, value.meta)

    def _infer(self, node: Node) -> list[MetaTensor] | None:
        if kind := control_flow(node):
            return self._joined(node, kind)
        op, function = node.op, INFERMETA.get((node.domain, node.type))
        if op is None or function is None or signature(function, op).unmatched or obstacles(node, op):
            return None
        try:
            results = function(**Binding(function, op, node).arguments(self._meta, lambda value: value.const))
        except (InvalidArgument, OutOfRange):
            raise
        except MALFORMED as error:
            raise InvalidArgument(f"its attributes are malformed ({error})") from error
        return [meta or UNKNOWN for meta in by_output(op, node, results)]

    def _joined(self, node: Node, kind: str) -> list[MetaTensor] | None:
        """Each output is one of the bodies' results, or else the value that it had before."""
        ways = [block.outputs[1:] if kind == "while" else block.outputs for block in node.blocks.values()]
        if any(len(way) != len(node.output_values) for way in ways):
            return None
        ways.append(node.inputs.get("X" if kind == "while" else "Input", ())[: len(ways[0])])
        return [reduce(join, map(self._meta, filter(None, values))) for values in zip_longest(*ways)]

    def _settle_loop(self, node: Node, depth: int) -> None:
        """Widen what is known of the carried values until a turn of the loop keeps it true."""
        body = node.blocks["sub_block"]
        carried = [self._meta(value) for value in node.inputs.get("X", ())]
        if depth < _DEEPEST and len(carried) == len(body.inputs) == len(body.outputs) - 1:
            for _ in range(_WIDENINGS):
                for value, meta in zip(body.inputs, carried, strict=True):
                    value.meta = meta
                self.graph(body, depth + 1)
                widened = list(map(join, carried, map(self._meta, body.outputs[1:])))
                if widened == carried:
                    return
                carried = widened
        self._forget_inputs(body, depth + 1)

    def _forget_inputs(self, body: Graph, depth: int) -> None:
        for value in body.inputs:
            value.meta = MetaTensor(None, value.meta.dtype)
        self.graph(body, depth)
