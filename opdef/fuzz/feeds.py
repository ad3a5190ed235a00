"""The input sets that each case runs on."""

from typing import Any, NamedTuple

import numpy as np

from opdef.fuzz.specimen import Specimen
from opdef.graph import Model, Value
from opdef.graph.meta import Array


class _Style(NamedTuple):
    sign: int = 0  # 0 for mixed
    spread: float = 2.0
    moves_held: bool = False  # whether an input that stands for a constant gets other data
    growth: int = 0  # added to each dynamic dimension
    lone_batch: bool = False  # the first input's dynamic dimensions are 1, so that it broadcasts


_STYLES = (_Style(), _Style(moves_held=True), _Style(-1), _Style(1, moves_held=True), _Style(spread=8.0))
_DYNAMIC_STYLES = (_Style(growth=1), _Style(lone_batch=True))
_LARGE_INTEGER = 300  # past the range of a byte


def input_sets(specimen: Specimen, model: Model, seed: int) -> list[dict[str, Array]]:
    """`model` is the finished specimen. A set may be one that the graph cannot take."""
    random = np.random.default_rng(seed)
    is_dynamic = any(value.meta.size is None for value in model.graph.inputs)
    sets = []
    for number, style in enumerate(_STYLES + _DYNAMIC_STYLES * is_dynamic):
        feeds = {}
        for value in model.graph.inputs:
            example = specimen.examples[value.name]
            if value.name in specimen.held:
                if style.moves_held or not value.overridable:
                    feeds[value.name] = _moved(example, random) if style.moves_held else example
            elif example.dtype.kind == "b":
                shape = _shape(value, example, style, not feeds)
                feeds[value.name] = np.asarray(random.random(shape) < (number if number < 2 else 0.5))
            else:
                data = _numbers(_shape(value, example, style, not feeds), example.dtype, style, random)
                feeds[value.name] = np.asarray(data * specimen.magnitude).astype(example.dtype)
        sets.append(feeds)
    return sets


def _shape(value: Value, example: Array, style: _Style, is_first: bool) -> list[int]:
    dims = zip(value.meta.shape or example.shape, example.shape, strict=True)
    lone = style.lone_batch and is_first
    return [size if isinstance(dim, int) else 1 if lone else size + style.growth for dim, size in dims]


def _numbers(shape: list[int], dtype: np.dtype[Any], style: _Style, random: np.random.Generator) -> Array:
    data = random.uniform(-1, 1, shape)
    if style.sign or dtype.kind == "u":
        data = (np.abs(data) * 0.95 + 0.05) * (style.sign if style.sign and dtype.kind != "u" else 1)
    if dtype.kind in "iu":
        return np.asarray(np.rint(data * min(_LARGE_INTEGER if style.spread > 2 else 8, np.iinfo(dtype).max)))
    return np.asarray(data * style.spread)


def _moved(example: Array, random: np.random.Generator) -> Array:
    if example.dtype.kind == "b":
        return np.asarray(~example)
    if example.dtype.kind != "f":
        return example  # another axis or size is seldom legal
    # Each keeps its sign, since it may be a variance.
    return np.asarray(
        np.where(example == 0, 0.5, example) * random.uniform(0.4, 0.8, example.shape), example.dtype
    )
