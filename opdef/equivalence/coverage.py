"""Whether the tests of a region reached both sides of each of its conditions and clamps."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from opdef.difftest.compare import compare
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.ir import reads


class Coverage:
    """For one side of a region, cut out as `model`. The tests vary the elements of the `free` inputs.

    Each condition must have been true and false, unless it is among the `settled` values, which the whole
    model fixes. With `sized`, that includes conditions on sizes. With `clamps`, no clamp may have given one
    number alone. Where `strict`, none may have always passed on the same operand either.
    """

    def __init__(
        self,
        model: Model,
        free: Collection[str],
        settled: Collection[str],
        *,
        sized: bool,
        clamps: bool,
        strict: bool,
    ) -> None:
        graph = model.graph
        data = dict(_varying(graph, {one for one in graph.inputs if one.name in free}, by_size=False))
        varying = dict(_varying(graph, set(graph.inputs), by_size=True)) if sized else data
        conditions = [one for one in varying if one.meta.dtype == np.bool_ and one.name not in settled]
        watched = [one for one in conditions if varying[one].graph is graph]
        for value, node in data.items() if clamps else ():
            if node.graph is graph and value.name not in settled and _may_clamp(node, value):
                watched.append(value)
        self._seen: dict[str, set[Any]] = {value.name: set() for value in watched}
        nodes = [node for node in graph if has_threshold(node) and not node.has("step", "cast", "copy")]
        self._idle = [  # each result, with an operand that it has never differed from
            (result.name, operand.name)
            for node in (nodes if strict else ())
            for result in node.output_values
            for operand in node.input_values
            if operand in data or operand.name in free
        ]
        # The inner values that the runs must return.
        named = dict.fromkeys([*self._seen, *(name for pair in self._idle for name in pair)])
        self.wanted = [name for name in named if name not in free]
        # No run returns what a branch or loop computes on the way.
        inner = [
            one for one in conditions if varying[one].graph is not graph and not varying[one].has("copy")
        ]
        self._hidden = [one.name for one in inner if not all(map(_hands_on, one.users))]
        self._exits = Counter(varying[one].type for one in inner)

    def note(self, arrays: Mapping[str, Any]) -> None:
        self._idle = [pair for pair in self._idle if compare(arrays[pair[0]], arrays[pair[1]]).ok]
        for name, seen in self._seen.items():
            array = np.asarray(arrays[name])
            if len(seen) < 2 and (array := array[np.isfinite(array)]).size:
                seen.update((array.min().item(), array.max().item()))

    def gap(self, other: "Coverage") -> str:
        """What the tests did not reach on this side, if anything."""
        for name, seen in self._seen.items():
            if len(seen) == 1:
                [only] = seen
                wanted = str(not only).lower() if isinstance(only, bool) else f"other than {only:g}"
                return f"no test made '{name}' {wanted}"
        if self._idle:
            return f"no test made '{self._idle[0][0]}' differ from what it is computed from"
        if self._hidden:
            return f"no test can see the condition '{self._hidden[0]}' inside a block"
        return "only one side has a condition inside a block" if self._exits - other._exits else ""


def has_threshold(node: Node) -> bool:
    """Whether it may be a step or a clamp. Sums and products are the commutative ops that give floats."""
    is_smooth = node.has("commutative", "singular") and not node.has("step")
    return node.has("step", "elementwise") and not node.has("divisor") and not is_smooth


def _varying(graph: Graph, varying: set[Value], by_size: bool) -> Iterator[tuple[Value, Node]]:
    """The values, in blocks too, that depend on the elements of these, or `by_size` on their shapes too."""
    for node in graph:
        for block in node.blocks.values():
            varying.update(block.inputs)
            yield from _varying(block, varying, by_size)
        if varying.intersection(reads(node)).difference(() if by_size else node.operands("reads_shape")):
            varying.update(node.output_values)
            yield from ((value, node) for value in node.output_values)


def _hands_on(user: Node) -> bool:
    return user is user.graph.result or user.has("copy")


def _may_clamp(node: Node, value: Value) -> bool:
    # Returning a float16 value would round it, where the engine may have kept it longer.
    dtype = value.meta.dtype
    is_exact = dtype is not None and (dtype.kind in "iu" or dtype in (np.float32, np.float64))
    return is_exact and has_threshold(node) and not value.is_output
