"""The built-in starting graphs."""

from functools import cache

from opdef.validator.probe.graphs import onnx, paddle
from opdef.validator.probe.graphs.sketch import Sketch


@cache
def sketches(dialect: str) -> dict[str, Sketch]:
    return dict((onnx if dialect == "onnx" else paddle).graphs())
