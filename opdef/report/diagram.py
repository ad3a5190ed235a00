"""Laying out a small graph. Only geometry comes from here; the template draws it and escapes the names."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout

from opdef.rewrite.transaction import Step

MAX_STEPS = 40
MAX_LABEL = 26

_CHARACTER, _LINE, _GAP = 7.3, 15, 12

Point = tuple[float, float]


@dataclass(eq=False)
class Box:
    title: str
    lines: list[str]
    style: str  # "op", "guilty" or "tensor"
    xy: Point = (0, 0)  # of the centre; the names `xy`, `w` and `h` are grandalf's

    @property
    def w(self) -> float:
        return max(map(len, self.lines)) * _CHARACTER + 16

    @property
    def h(self) -> float:
        return len(self.lines) * _LINE + 10


@dataclass
class Arrow:
    points: list[Point] = field(default_factory=list)

    def setpath(self, points: list[Point]) -> None:
        self.points = points


@dataclass
class Diagram:
    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float
    omitted: int


def diagram(steps: Sequence[Step], marks: Mapping[int, str] | None = None) -> Diagram:
    """`marks` gives a note for each guilty step, by its position."""
    marks = marks or {}
    shown = steps[-MAX_STEPS:]
    makers: dict[str, Any] = {}
    vertices, edges = [], []

    def add(title: str, lines: list[str], style: str) -> Any:
        vertex = Vertex()
        vertex.view = Box(title, [_shortened(line) for line in lines], style)
        vertices.append(vertex)
        return vertex

    for position, step in enumerate(shown, len(steps) - len(shown)):
        notes = textwrap.wrap(marks.get(position, ""), MAX_LABEL)
        style = "guilty" if position in marks else "op"
        vertex = add(" ".join([step.op, *step.outputs, *notes]), [step.op, *notes], style)
        for name in list(dict.fromkeys(step.inputs))[:MAX_STEPS]:
            if name not in makers:
                makers[name] = add(name, [name], "tensor")
            edges.append(Edge(makers[name], vertex))
        makers |= dict.fromkeys(step.outputs, vertex)
    used = {name for step in shown for name in step.inputs}
    for step in shown:
        if step.outputs and used.isdisjoint(step.outputs):
            edges.append(Edge(makers[step.outputs[0]], add(step.outputs[0], [step.outputs[0]], "tensor")))
    edges = list({edge.v: edge for edge in edges}.values())
    for edge in edges:
        edge.view = Arrow()

    left = height = 0.0
    for component in Graph(vertices, edges).C:
        width, depth = _lay_out(component, left)
        left, height = left + width, max(height, depth)
    boxes = [vertex.view for vertex in vertices]
    return Diagram(boxes, [edge.view for edge in edges], left, height, len(steps) - len(shown))


def _lay_out(component: Any, left: float) -> Point:
    """Place one connected part with its left edge at `left`, and give its width and height."""
    layout = SugiyamaLayout(component)
    layout.xspace, layout.yspace = _GAP, 2 * _GAP
    layout.init_all(optimize=False)
    layout.draw()
    boxes = [vertex.view for vertex in component.sV]
    xs = [box.xy[0] + side * box.w / 2 for box in boxes for side in (-1, 1)]
    xs += [x for edge in component.sE for x, _ in edge.view.points]
    top = min(box.xy[1] - box.h / 2 for box in boxes)

    def moved(point: Point) -> Point:
        return (point[0] - min(xs) + left + 2, point[1] - top + 2)

    for box in boxes:
        box.xy = moved(box.xy)
    for edge in component.sE:
        source, target = (vertex.view for vertex in edge.v)
        bends = list(map(moved, edge.view.points[1:-1]))
        start, end = (source.xy[0], source.xy[1] + source.h / 2), (target.xy[0], target.xy[1] - target.h / 2)
        edge.view.points = [start, *bends, end]
    return max(xs) - min(xs) + _GAP, max(box.xy[1] + box.h / 2 for box in boxes) + 2


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 9] + "…" + text[-8:]
