"""Where in a converted model the error grows, and which of its float16 tensors overflow.

A converter renames tensors and gives old names to new ones. So tensors are paired by their values on one
set of inputs, with names only as a hint.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.compare import TOLERANCE, holds_floats, widened
from opdef.equivalence.measures import unmasked
from opdef.equivalence.results import Compared, Layer
from opdef.equivalence.runners import Runner
from opdef.graph import Model, Node, Value
from opdef.graph.ir import reads
from opdef.graph.meta import Array
from opdef.registry.traits import Trait

NAMED_LAYERS = 5
_SAMPLED = 8192  # elements of each tensor
_CONVERSIONS: tuple[Trait, ...] = ("cast", "copy", "quantize", "dequantize")
# Tensors that share no name are paired only if their cosine is within this of 1...
_MAX_DISTANCE = 0.2
# ...and a shared name makes two tensors count as this many times closer.
_NAME_WEIGHT = 100
_MAX_GROUP = 2000  # tensors of one shape that are matched against each other at once


class Sample(NamedTuple):
    shape: tuple[int, ...]
    elements: Array
    infinite: bool  # some element of the whole tensor is


def inspect_layers(
    first: Runner, second: Runner, inputs: Mapping[str, Any], converted: Mapping[str, Any]
) -> tuple[list[Compared], tuple[Layer, ...], tuple[str, ...]]:
    """The error of each paired tensor, the layers where it grows most, and the tensors that overflow."""
    olds, news = _samples(first, inputs), _samples(second, converted)
    pairs = _paired(olds, {value: one for value, one in news.items() if _is_settled(value)})
    errors = {old: _error(olds[old].elements, news[new].elements) for old, new in pairs.items()}
    tensors = [
        Compared(value.name, value.producer.type, False, True, *errors[value])
        for value in olds
        if value in errors and value.producer and not value.is_output
    ]
    layers = _growth(first.side.model, {value: error for value, (error, _) in errors.items()})
    return tensors, layers, _overflows(news)


def _samples(runner: Runner, inputs: Mapping[str, Any]) -> dict[Value, Sample]:
    values = [[value] for value in _floats(runner.side.inferred)]
    samples = {}
    for group in runner.captured(values, inputs):
        for value, array in group.items():
            if holds_floats(array) and array.size:
                flat = array.reshape(-1)
                picked = flat
                if flat.size > _SAMPLED:  # the same places in every tensor of this size
                    picked = flat[np.random.default_rng(flat.size).integers(0, flat.size, _SAMPLED)]
                infinite = array.dtype == np.float16 and not np.isfinite(array).all()
                samples[value] = Sample(array.shape, widened(picked).real.astype(np.float32), bool(infinite))
    return samples


def _floats(model: Model) -> list[Value]:
    """The floating values that depend on the inputs."""
    varying, found = set(model.graph.inputs), []
    for node in model.graph:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.output_values)
            found += [] if node.has("may_skip") else [value for value in node.output_values if value.users]
    return [value for value in found if value.meta.dtype is None or value.meta.dtype.name in TOLERANCE]


def _is_settled(value: Value) -> bool:
    """Whether the next layer reads the value as it is, and not only once it is cast or quantised."""
    return not all(_converts(user) and user.input_values[0] is value for user in value.users)


def _converts(node: Node) -> bool:
    # An op that measures its own scale has no DequantizeLinear after it: an integer product follows.
    return node.has(*_CONVERSIONS) and len(node.output_values) == 1


def _names(value: Value) -> set[str]:
    """Its name and its node's, and those that it had before it was cast or quantised."""
    names = {value.name}
    while (node := value.producer) is not None:
        names.update([value.name, f"node {node.name}"] if node.name else [value.name])
        if not _converts(node):
            break
        value = node.input_values[0]
    return names


def _paired(olds: dict[Value, Sample], news: dict[Value, Sample]) -> dict[Value, Value]:
    """Two tensors are partners if each is the other's closest, among those of their shape."""
    groups: dict[tuple[int, ...], tuple[list[Value], list[Value]]] = defaultdict(lambda: ([], []))
    for side, samples in enumerate((olds, news)):
        for value, sample in samples.items():
            groups[sample.shape][side].append(value)
    pairs: dict[Value, Value] = {}
    for lefts, rights in groups.values():
        parts = -(-max(len(lefts), len(rights)) // _MAX_GROUP) if lefts and rights else 0
        for part in range(parts):
            left, right = (
                one[part * len(one) // parts : (part + 1) * len(one) // parts] for one in (lefts, rights)
            )
            if left and right:
                pairs |= _closest({one: olds[one] for one in left}, {one: news[one] for one in right})
    return pairs


def _closest(olds: dict[Value, Sample], news: dict[Value, Sample]) -> dict[Value, Value]:
    left, right = (
        np.nan_to_num(np.array([one.elements for one in side.values()], np.float64)).clip(-9e3, 9e3)
        for side in (olds, news)
    )
    lengths = [np.linalg.norm(side, axis=1) + 1e-30 for side in (left, right)]
    distance = np.abs(1 - left @ right.T / np.outer(*lengths))
    # The cosine cannot tell a tensor from its multiple.
    distance += 1e-3 * np.abs(np.log(lengths[0][:, None] / lengths[1])) + 1e-12
    named = np.zeros(distance.shape, bool)
    columns = defaultdict(list)
    for column, value in enumerate(news):
        for name in _names(value):
            columns[name].append(column)
    for row, value in enumerate(olds):
        named[row, [column for name in _names(value) for column in columns[name]]] = True
    distance = np.where(named, distance / _NAME_WEIGHT, distance)
    best, partners = distance.argmin(1), list(news)
    return {
        old: partners[best[row]]
        for row, old in enumerate(olds)
        if distance[:, best[row]].argmin() == row and distance[row, best[row]] < _MAX_DISTANCE
    }


def _error(expected: Array, actual: Array) -> tuple[float, float]:
    """The relative L2 error, and the largest absolute one, among the sampled elements."""
    left, right = unmasked(expected.astype(np.float64), actual.astype(np.float64))
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf)
        relative = np.linalg.norm(gap) / max(float(np.linalg.norm(left[np.isfinite(left)])), 1e-30)
    return float(relative), float(gap.max(initial=0))


def _growth(model: Model, errors: dict[Value, float]) -> tuple[Layer, ...]:
    carried: dict[Value, float] = {}  # the error of each value, or of the paired ones that it comes from
    # For each value with no partner, the last weighty node since one: a fused layer is named after that.
    fused: dict[Value, Node] = {}
    layers = []
    for node in model.graph:
        incoming = max((carried.get(value, 0.0) for value in reads(node)), default=0.0)
        earlier = next((fused[value] for value in reads(node) if value in fused), None)
        named = node if node.has("convolution", "product") or earlier is None else earlier
        for value in node.output_values:
            carried[value] = errors.get(value, incoming)
            if value not in errors and named.has("convolution", "product"):
                fused[value] = named
            elif carried[value] > incoming:
                layers.append(Layer(named.label, named.type, value.name, incoming, carried[value]))
    # Growth is a ratio, but errors that are tiny beside the largest count for little.
    floor = 0.1 * min(max((layer.error_out for layer in layers), default=0.0), 1.0)
    layers.sort(key=lambda layer: -(layer.error_out + floor) / (layer.error_in + floor))
    return tuple(layers[:NAMED_LAYERS])


def _overflows(samples: dict[Value, Sample]) -> tuple[str, ...]:
    """The float16 tensors in which an infinity first appears."""
    infinite = {value for value, sample in samples.items() if sample.infinite}
    return tuple(
        value.name
        for value in samples
        if value in infinite and value.producer and infinite.isdisjoint(reads(value.producer))
    )
