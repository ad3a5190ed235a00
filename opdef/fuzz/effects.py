"""What a target did to a graph, told from the two graphs. Names and declarations do not count."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from opdef.fuzz.case import Effect
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.weights import digest


class _Fingerprints:
    """Values and nodes of two graphs get equal numbers from one table if they are computed alike."""

    def __init__(self, model: Model, table: dict[Hashable, int]) -> None:
        self._table = table
        self.values: dict[Value, int] = {}
        self.nodes: dict[Node, int] = {}
        self.constants: Counter[int] = Counter()
        self.outputs = self._graph(model.graph, [value.name for value in model.graph.inputs])

    def _number(self, *key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def _constant(self, value: Value, content: Hashable) -> None:
        self.values[value] = self._number("constant", content)
        self.constants[self.values[value]] += 1

    def _graph(self, graph: Graph, inputs: list[Any]) -> tuple[int | None, ...]:
        for value, name in zip(graph.inputs, inputs, strict=True):
            self.values[value] = self._number("input", name)
        for value in graph.weights:
            self._constant(value, value.weight and value.weight.digest)
        for node in graph:
            attrs = tuple(sorted((name, _frozen(setting)) for name, setting in node.attrs.items()))
            if node.has("constant") and not node.inputs and len(attrs) == len(node.output_values) == 1:
                self._constant(node.output_values[0], attrs[0][1])
                continue
            blocks = [
                (name, self._graph(one, [*range(len(one.inputs))]))
                for name, one in sorted(node.blocks.items())
            ]
            number = self.nodes[node] = self._number(
                node.domain, node.type, attrs, *self.slots(node), *blocks
            )
            for slot, values in node.outputs.items():
                self.values |= {value: self._number(number, slot, at) for at, value in enumerate(values)}
        return tuple(map(self.values.get, graph.outputs))

    def slots(self, node: Node) -> list[tuple[str, tuple[int | None, ...]]]:
        return [(slot, tuple(map(self.values.get, values))) for slot, values in sorted(node.inputs.items())]

    def items(self, node: Node) -> set[tuple[str, Hashable]]:
        return {*((name, _frozen(setting)) for name, setting in node.attrs.items()), *self.slots(node)}

    def twins(self, other: Node) -> list[Node]:
        """What stands for a node of the other graph: the only one of its type, or that with its name."""
        alike = [node for node in self.nodes if node.type == other.type]
        names = [value.name for value in other.output_values[:1]]
        return [one for one in alike if len(alike) == 1 or [v.name for v in one.output_values[:1]] == names]


def _frozen(setting: Any) -> Hashable:
    if isinstance(setting, np.ndarray):
        return digest(setting)
    return tuple(map(_frozen, setting)) if isinstance(setting, list) else repr(setting)


def effect_of(before: Model, after: Model) -> Effect | None:
    """None if the ops, their attributes, their wiring and the weights are all as they were."""
    table: dict[Hashable, int] = {}
    old, new = _Fingerprints(before, table), _Fingerprints(after, table)
    lost = Counter(old.nodes.values()) - Counter(new.nodes.values())
    if not lost and (len(old.nodes), old.outputs, old.constants) == (
        len(new.nodes),
        new.outputs,
        new.constants,
    ):
        return None
    # Every node below a change has a new number too, so look at the first ones, and at the counts.
    first = [
        node
        for node, number in old.nodes.items()
        if number in lost
        and not any(old.nodes.get(value.producer) in lost for value in node.input_values if value.producer)
        and not any(old.nodes.get(inner) in lost for block in node.blocks.values() for inner in block.walk())
    ]
    were, are = (Counter(node.type for node in one.nodes) for one in (old, new))
    items = {item for node in old.nodes if node.blocks for item in _lost_blocks(node, new)}
    for node in first if were == are else ():
        for twin in new.twins(node):
            items |= {(node.type, name) for name, _ in old.items(node) ^ new.items(twin)}
    changed = {*(were - are), *(node.type for node in first)}
    return Effect((), tuple(sorted(changed)), tuple(sorted(are - were)), tuple(sorted(items)))


def _lost_blocks(node: Node, new: _Fingerprints) -> set[tuple[str, str]]:
    return {(node.type, name) for twin in new.twins(node) for name in node.blocks.keys() - twin.blocks.keys()}
