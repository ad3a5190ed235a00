"""Growing a region whose inputs depend on each other, until they no longer do.

A tensor and its length may both be inputs of a region. Tested as if they were free, they get values that
no run of the model gives them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opdef.equivalence.proof import Boundary, Pair, Region
from opdef.equivalence.walks import upstream
from opdef.graph import Model, Node, Value
from opdef.graph.ir import reads
from opdef.infermeta.sizes import Sizes

# The larger a region is, the less of it a test reaches.
MAX_GROWTH = 64


def untied(region: Region, matched: Iterable[Pair], before: Model, after: Model) -> Region | None:
    """The region, with the nodes that tie an integer input to another input. None if too many do, or none."""
    order = {node: place for model in (before, after) for place, node in enumerate(model.graph)}

    def is_outer(value: Value) -> bool:
        return value.producer is None or value.producer in order

    inputs = dict.fromkeys(Pair(one.before, one.after) for one in region.inputs)
    pairs = [pair for pair in (*matched, *inputs) if all(map(is_outer, pair))]
    twins = [{pair[side]: pair for pair in pairs} for side in (0, 1)]
    added: tuple[set[Node], set[Node]] = set(), set()
    if not all(node in order for node in region.nodes):
        return None
    # What one side computes inside a branch that the other has inlined is not free either.
    while tied := [pair for pair in inputs if not all(map(is_outer, pair))] or _tied(list(inputs)):
        last = max(tied, key=lambda pair: order.get(pair.before.producer, 0))  # type: ignore[arg-type]
        del inputs[last]
        for side in (0, 1):
            if is_outer(last[side]):
                inputs |= _behind(last[side], twins[side], added[side])
        inputs = {pair: None for pair in inputs if pair.before.producer not in added[0]}
        if max(map(len, added)) > MAX_GROWTH:
            return None
    if not any(added):
        return None
    sizes = Sizes(before)
    olds, news = (
        tuple(sorted(more.union(nodes), key=order.__getitem__))
        for more, nodes in zip(added, (region.before, region.after), strict=True)
    )
    boundary = tuple(Boundary(*pair, pair.before.meta.dtype, sizes[pair.before].shape) for pair in inputs)
    return replace(region, before=olds, after=news, inputs=boundary)


def _tied(inputs: list[Pair]) -> list[Pair]:
    """The computed inputs that share a source with another, where one of the two holds integers."""

    def sources(value: Value) -> set[Value]:
        found = {value, *(one for node in upstream([value]) for one in reads(node))}
        return {one for one in found if one.producer is None and not one.is_const}

    roots = {pair.before: sources(pair.before) for pair in inputs}
    integers = {one for one in roots if one.meta.dtype is not None and one.meta.dtype.kind in "iu"}
    return [
        pair
        for pair in inputs
        if pair.before.producer
        and any(
            other is not pair.before and roots[pair.before] & theirs and {pair.before, other} & integers
            for other, theirs in roots.items()
        )
    ]


def _behind(value: Value, twins: Mapping[Value, Pair], nodes: set[Node]) -> dict[Pair, None]:
    """Add the nodes that compute a value from the nearest matched ones, and return those."""
    found: dict[Pair, None] = {}
    waiting = [value]
    for current in waiting:
        if current.is_const:
            continue
        is_computed = current.producer is not None and (current is value or _is_fixed(current))
        if current in twins and not is_computed:
            found[twins[current]] = None
        elif current.producer and current.producer not in nodes:
            nodes.add(current.producer)
            waiting += reads(current.producer)
    return found


def _is_fixed(value: Value) -> bool:
    """Whether it is computed from constants alone."""
    return all(one.producer or one.is_const for node in upstream([value]) for one in reads(node))
