"""How many bytes a rewrite adds to a model's stored data, and how many it may add."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from opdef.errors import InputError
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.weights import byte_size

# By default the stored data may grow by this share, plus this many bytes.
SHARE, SLACK = 0.02, 64_000

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def growth_limit(model: Model, given: int | str | None) -> int:
    """In bytes. `given` is a number of them, or text such as `10MB` or `5%`."""
    total = _graph_bytes(model.graph)
    if given is None:
        return int(SHARE * total) + SLACK
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:(%)|([kmg]i?|)b?)", str(given).strip().lower())
    if not found:
        raise InputError(f"the growth limit is {given!r}; give a size such as 500000, 10MB, 1GiB or 5%")
    return int(float(found[1]) * (total / 100 if found[2] else _UNITS[found[3]]))


def value_bytes(value: Value) -> int:
    return value.weight.nbytes if value.weight else 0


def growth(roots: Iterable[Node], replacements: Mapping[Value, Value], made: Collection[Value]) -> int:
    """What putting these replacements in would add, less what it would free. `made` holds the new values."""
    kept, added = _reached(replacements.values(), made)
    constants = [value for value in kept if value in made and value.weight]
    size = sum(map(value_bytes, constants)) + sum(map(_node_bytes, added))
    dead = list(roots)
    gone = set(dead)

    def is_gone(user: Node) -> bool:
        return user in gone or (user not in added and any(value in made for value in user.output_values))

    for node in dead:
        size -= _node_bytes(node)
        for value in node.input_values:
            source = value.producer
            outputs = source.output_values if source else [value]
            if source in gone or any(one in kept or not all(map(is_gone, one.users)) for one in outputs):
                continue
            if source:
                gone.add(source)
                dead.append(source)
            elif value.is_const:
                kept.add(value)  # so that it counts once
                size -= value_bytes(value)
    return size


def _reached(results: Iterable[Value], made: Collection[Value]) -> tuple[set[Value], set[Node]]:
    """The values that the results rest on, as far back as the old graph, and the new nodes between."""
    pending = list(results)
    values, nodes = set(pending), set()
    for value in pending:
        if value in made and value.producer and value.producer not in nodes:
            nodes.add(value.producer)
            further = set(value.producer.input_values) - values
            values |= further
            pending += further
    return values, nodes


def _graph_bytes(graph: Graph) -> int:
    return sum(map(value_bytes, graph.weights)) + sum(map(_node_bytes, graph))


def _node_bytes(node: Node) -> int:
    held = node.attrs.values() if node.has("constant") else ()
    return sum(byte_size(np.asarray(one)) for one in held) + sum(map(_graph_bytes, node.blocks.values()))
