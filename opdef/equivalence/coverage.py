"""Whether the tests of a region reached both sides of each of its conditions and clamps."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from opdef.difftest.compare import compare
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.ir import reads
from opdef.infermeta.sizes import Sizes


class Coverage:
    """For one side of a region. `free` names the inputs whose elements the tests vary.

    Each condition must have been true and false. `with_clamps`, no clamp may have given one number alone.
    Where `strict`, none may have always passed on the same operand either.
    """

    def __init__(self, model: Model, free: Collection[str], with_clamps: bool, strict: bool) -> None:
        values = list(_varying(model.graph, {one for one in model.graph.inputs if one.name in free}))
        conditions = [value for value in values if value.meta.dtype == np.bool_]
        sizes = Sizes(model) if conditions else None
        own = [
            value
            for value in conditions
            if _node(value).graph is model.graph and not (sizes and _is_constant(sizes, value))
        ]
        clamps = [
            one for one in values if with_clamps and _node(one).graph is model.graph and _may_clamp(one)
        ]
        self._seen: dict[str, set[Any]] = {value.name: set() for value in (*own, *clamps)}
        nodes = [node for node in model.graph if has_threshold(node) and not node.has("step", "cast", "copy")]
        self._idle = [  # each result, with an operand that it has never differed from
            (result.name, operand.name)
            for node in (nodes if strict else ())
            for result in node.output_values
            for operand in node.input_values
            if operand in values or operand.name in free
        ]
        # The inner values that the runs must return.
        named = dict.fromkeys([*self._seen, *(name for pair in self._idle for name in pair)])
        self.wanted = [name for name in named if name not in free]
        # No run returns what a branch or loop computes on the way.
        self._hidden = [
            value.name
            for value in conditions
            if _node(value).graph is not model.graph
            and any(user is not user.graph.result and not user.has("copy") for user in value.users)
        ]

    def note(self, arrays: Mapping[str, Any]) -> None:
        self._idle = [pair for pair in self._idle if compare(arrays[pair[0]], arrays[pair[1]]).ok]
        for name, seen in self._seen.items():
            array = np.asarray(arrays[name])
            if len(seen) < 2 and (array := array[np.isfinite(array)]).size:
                seen.update((array.min().item(), array.max().item()))

    def gap(self) -> str:
        """What the tests did not reach, if anything."""
        for name, seen in self._seen.items():
            if len(seen) == 1:
                [only] = seen
                wanted = str(not only).lower() if isinstance(only, bool) else f"other than {only:g}"
                return f"no test made '{name}' {wanted}"
        if self._idle:
            return f"no test made '{self._idle[0][0]}' differ from what it is computed from"
        return f"no test can see the condition '{self._hidden[0]}' inside a block" if self._hidden else ""


def has_threshold(node: Node) -> bool:
    """Whether it may be a step or a clamp. Sums and products are the commutative ops that give floats."""
    is_smooth = node.has("commutative", "singular") and not node.has("step")
    return node.has("step", "elementwise") and not node.has("divisor") and not is_smooth


def _varying(graph: Graph, varying: set[Value]) -> Iterator[Value]:
    """The values, in blocks too, that depend on the elements of these."""
    for node in graph:
        for block in node.blocks.values():
            varying.update(block.inputs)
            yield from _varying(block, varying)
        if varying.intersection(reads(node)).difference(node.operands("reads_shape")):
            varying.update(node.output_values)
            yield from node.output_values


def _node(value: Value) -> Node:
    assert value.producer is not None
    return value.producer


def _is_constant(sizes: Sizes, value: Value) -> bool:
    elements = sizes[value].values
    return elements is not None and all(isinstance(one, int) for one in elements)


def _may_clamp(value: Value) -> bool:
    # Returning a float16 value would round it, where the engine may have kept it longer.
    is_long = value.meta.dtype in (np.float32, np.float64)
    return is_long and has_threshold(_node(value)) and not value.is_output
