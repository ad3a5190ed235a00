"""The input sets that each case runs on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opdef.difftest.draws import draw
from opdef.fuzz.mutant import Mutant
from opdef.graph import Model, Value
from opdef.graph.meta import Array


class _Feeding(NamedTuple):
    style: str
    moves_held: bool = False  # whether an input that stands for a constant gets other data
    growth: int = 0  # added to each dynamic dimension
    lone_batch: bool = False  # the first input's dynamic dimensions are 1, so that it broadcasts


_USUAL = (
    _Feeding("mixed-sign", moves_held=True),
    _Feeding("all-negative"),
    _Feeding("all-positive", moves_held=True),
    _Feeding("large"),
    _Feeding("small"),
    _Feeding("wide-ranging"),
    _Feeding("zeros and constant rows"),
)
_DYNAMIC = (_Feeding("mixed-sign", growth=1), _Feeding("mixed-sign", lone_batch=True))


def input_sets(mutant: Mutant, model: Model, seed: int) -> Iterator[dict[str, Array]]:
    """The examples first. `model` is the finished mutant. A set may be one that the graph cannot take."""
    inputs = model.graph.inputs
    if mutant.magnitude == 1:
        yield {value.name: mutant.examples[value.name] for value in inputs if not value.overridable}
    is_dynamic = any(value.meta.size is None for value in inputs)
    for number, feeding in enumerate((*_USUAL, *_DYNAMIC * is_dynamic)):
        feeds: dict[str, Array] = {}
        for place, value in enumerate(inputs):
            # Each input has its own generator, so that a mutation elsewhere does not change its data.
            example, random = mutant.examples[value.name], np.random.default_rng([seed, number, place])
            if value.name not in mutant.held:
                data = draw(_shape(value, example, feeding, not feeds), example.dtype, feeding.style, random)
                if data.dtype.kind == "f":
                    data = np.array(data * mutant.magnitude, data.dtype)
                    data.flat[1::5] = np.nan if mutant.with_nan else data.flat[1::5]
                feeds[value.name] = data
            elif feeding.moves_held:
                feeds[value.name] = _moved(example, random)
            elif not value.overridable:
                feeds[value.name] = example
        yield feeds


def _shape(value: Value, example: Array, feeding: _Feeding, is_first: bool) -> tuple[int, ...]:
    dims = zip(value.meta.shape or example.shape, example.shape, strict=True)
    lone = feeding.lone_batch and is_first
    return tuple(size if isinstance(dim, int) else 1 if lone else size + feeding.growth for dim, size in dims)


def _moved(example: Array, random: np.random.Generator) -> Array:
    if example.dtype.kind == "b":
        return np.asarray(~example)
    if example.dtype.itemsize == 1:  # quantised data, or a zero point
        return np.asarray(example ^ 5) if example.dtype.kind in "iu" else example
    if example.dtype.kind != "f":
        return example  # another axis or size is seldom legal
    # Each keeps its sign, since it may be a variance.
    moved = np.where(example == 0, 0.5, example) * random.uniform(0.4, 0.8, example.shape)
    return np.asarray(moved, example.dtype)
