"""Patterns with several roots: finding the other roots, and moving their operands before the first."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from opdef.graph import Node, Value
from opdef.rewrite.admission import is_pure
from opdef.rewrite.constraints import Bindings
from opdef.rewrite.guard import Guard
from opdef.rewrite.rules import pattern_of
from opdef.rewrite.scope import Scope
from opdef.rewrite.view import NodeView

# Past this many, the other readers of a shared tensor are not tried as roots.
MAX_CANDIDATES = 16


def bind_roots(roots: Sequence[Guard], node: Node, scope: Scope) -> Iterator[Bindings]:
    """Each way to lay the pattern on the graph in which `node` is the first of the roots to run."""
    if len(roots) == 1:
        yield from roots[0].bind(node, {})
        return
    for first in roots:
        for bindings in first.bind(node, {}):
            for whole in _bind_others([root for root in roots if root is not first], bindings, [node], scope):
                yield {roots[0]: whole[roots[0]], **whole}


def _bind_others(
    roots: list[Guard], bindings: Bindings, taken: list[Node], scope: Scope
) -> Iterator[Bindings]:
    if not roots:
        yield bindings
        return
    root = next(one for one in roots if any(part in bindings for part in pattern_of(one)))
    for node in _candidates(root, bindings, scope):
        if node not in taken:
            for further in root.bind(node, bindings):
                yield from _bind_others(
                    [one for one in roots if one is not root], further, [*taken, node], scope
                )


def _candidates(root: Guard, bindings: Bindings, scope: Scope) -> list[Node]:
    """The later nodes that stand close enough below what this root shares with the others."""
    parts = pattern_of(root)
    shared = next(bindings[part] for part in parts if part in bindings)
    values = shared.node.output_values if isinstance(shared, NodeView) else [shared]
    types = {op.type for part in parts if isinstance(part, Guard) for op in part.ops}
    found: dict[Node, None] = {}
    for _ in parts:
        users = (user for value in values if isinstance(value, Value) for user in value.users)
        level = [user for user in users if user.type in types and user.graph is scope.graph]
        found |= dict.fromkeys(level)
        values = [value for node in level for value in node.output_values]
    return [node for node in found if scope.defined.isdisjoint(node.output_values)][:MAX_CANDIDATES]


@contextmanager
def operands_first(nodes: Iterable[Node], roots: list[Node], scope: Scope) -> Iterator[list[Node]]:
    """Move what `nodes` read ahead of the first root, where that is safe. Yields the nodes that moved.

    They move back unless the caller empties the list.
    """
    first = roots[0]
    wanted = _upstream([value for node in nodes for value in node.input_values], scope)
    if any(node in roots or node.blocks or not is_pure(node) or _touches_state(node) for node in wanted):
        wanted = set()
    moved: list[Node] = []
    node = first
    while len(moved) < len(wanted):
        node = node.next
        if node in wanted:
            moved.append(node)
    places = [node.next for node in moved]
    outputs = [value for node in moved for value in node.output_values]
    for node in moved:
        _move(node, first)
    scope.defined.update(outputs)
    try:
        yield moved
    finally:
        scope.defined.difference_update(outputs)
        for node, place in reversed(list(zip(moved, places, strict=False))):
            _move(node, place)


def _upstream(values: list[Value], scope: Scope) -> set[Node]:
    """The nodes that these values need, and that the sweep has yet to reach."""
    nodes: set[Node] = set()
    for value in values:
        if (node := value.producer) and node not in nodes and not scope.sees(value):
            nodes.add(node)
            values += node.input_values
    return nodes


def _touches_state(node: Node) -> bool:
    return any(value.pinned for value in (*node.input_values, *node.output_values))


def _move(node: Node, before: Node) -> None:
    node.graph.remove(node)
    node.graph.add(node, before=before)
