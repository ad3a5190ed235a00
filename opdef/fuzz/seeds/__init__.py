"""The built-in starting graphs."""

from collections import Counter
from functools import cache

from opdef.fuzz.seeds import onnx, paddle
from opdef.fuzz.seeds.sketch import Sketch, build


@cache
def sketches(dialect: str) -> dict[str, Sketch]:
    return dict((onnx if dialect == "onnx" else paddle).graphs())


def widest_first(dialect: str) -> list[str]:
    """The names, so ordered that a slow target soon meets each common op, and each common pair of ops."""
    unseen = {name: _parts(sketch, dialect) for name, sketch in sketches(dialect).items()}
    worth = Counter(part for parts in unseen.values() for part in parts)
    order = []
    while unseen:
        order.append(max(unseen, key=lambda name: sum(map(worth.__getitem__, unseen[name]))))
        seen = unseen.pop(order[-1])
        for parts in unseen.values():
            parts -= seen
    return order


def _parts(sketch: Sketch, dialect: str) -> set[tuple[str, ...]]:
    nodes = list(build(sketch, dialect).graph)
    pairs = {(v.producer.type, node.type) for node in nodes for v in node.input_values if v.producer}
    return {*pairs, *((node.type,) for node in nodes)}
