"""Inputs of the whole model that are aimed at its open regions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from typing import Any

import numpy as np

from opdef.difftest.compare import TOLERANCE, widened
from opdef.difftest.inputs import InputGenerator
from opdef.equivalence.aims import Aims, aims_of, thresholds, varied
from opdef.equivalence.proof import Region, prove
from opdef.equivalence.regions import RegionTest
from opdef.equivalence.side import Runner, upstream
from opdef.equivalence.trials import GENERATED_SECONDS, InputSet
from opdef.errors import OpdefError
from opdef.graph import Model, Value
from opdef.graph.meta import Array
from opdef.runtime.extract import extract

MAX_REGIONS = 8  # that are aimed at
_MAX_TARGETS = 6
_FACTORS = np.geomspace(1e-3, 1e6, 10)
_HALVINGS = 40


def aimed_inputs(
    before: Model, after: Model, like: Mapping[str, Any], seed: int = 0
) -> Iterator[dict[str, Any]]:
    """Variants of `like` with values taken from what the prover leaves open; none if it leaves nothing.

    Nothing is run, and the shapes stay as they are. The most promising come first.
    """
    regions = prove(before, after).regions[:MAX_REGIONS]
    for inputs in _by_value(before, regions, like, np.random.default_rng(seed)) if regions else ():
        yield dict(inputs.arrays)


def aimed_sets(
    tests: Sequence[RegionTest],
    first: Runner,
    generator: InputGenerator,
    like: Mapping[str, Any],
    random: np.random.Generator,
) -> Iterator[InputSet]:
    """Regions that differ alone come first, and the kinds of search take turns."""
    tests = sorted(tests, key=lambda test: test.status == "passed")
    whole = [test.region for test in tests if test.region.cause == "empty"]
    tests, model = tests[:MAX_REGIONS], first.side.model
    for region in whole:
        if empty := generator.sized(dict.fromkeys(region.empty, 0)):
            yield InputSet("empty inputs", empty.arrays)
    yield from (planted for test in tests for planted in _planted(test, model, like))
    by_value = _by_value(model, [test.region for test in tests], like, random, first.side.is_heavy)
    searches = [by_value, _by_size(tests, model, generator)]
    if any(test.status != "passed" for test in tests):
        # Steering runs the model many times, so the cheap sets get a start.
        yield from _in_turn([islice(by_value, 12), searches[1]])
        searches.append(_steered(tests, first, like))
    yield from _in_turn(searches)


def _in_turn(searches: list[Iterator[InputSet]]) -> Iterator[InputSet]:
    return (inputs for inputs in chain.from_iterable(zip_longest(*searches)) if inputs is not None)


def _planted(test: RegionTest, model: Model, like: Mapping[str, Any]) -> Iterator[InputSet]:
    """Where a region reads the model's own inputs, the values on which it differs alone."""
    if test.witness:
        arrays, inputs = test.witness.inputs.arrays, set(model.graph.inputs)
        own = {
            one.before.name: arrays[n]
            for n, group in test.inputs.items()
            for one in group
            if one.before in inputs
        }
        if own:
            yield InputSet(test.witness.inputs.title, {**like, **own})


def _by_value(
    model: Model,
    regions: Sequence[Region],
    like: Mapping[str, Any],
    random: np.random.Generator,
    is_heavy: bool = False,
) -> Iterator[InputSet]:
    aims = sum(map(aims_of, regions), Aims()) + thresholds(model.graph.walk())

    def is_free(value: Value) -> bool:
        array = like.get(value.name)
        if not isinstance(array, np.ndarray):
            return False
        # A mask holds only 0 and 1. In a large model a few floats are a setting, such as a speed.
        is_mask = array.dtype.kind in "iu" and "mask" in value.name.lower()
        return not is_mask and not (is_heavy and array.dtype.kind == "f" and array.size <= 4)

    return varied(like, [value.name for value in model.graph.inputs if is_free(value)], aims, random)


def _by_size(tests: Sequence[RegionTest], model: Model, generator: InputGenerator) -> Iterator[InputSet]:
    ends = sum((test.aims for test in tests), Aims()).sizes
    tried = set()
    axes = [
        dim if isinstance(dim, str) else (value.name, axis)
        for value in model.graph.inputs
        for axis, dim in enumerate(value.meta.shape or ())
        if not isinstance(dim, int)
    ]
    for size in [*(end + 1 for end in ends), *(2 * end + 1 for end in ends), *ends, 1] if axes else ():
        for wanted in (size, *({axis: size} for axis in list(dict.fromkeys(axes))[:4])):
            if (found := generator.sized(wanted)) and (key := tuple(found.sizes.items())) not in tried:
                tried.add(key)
                yield InputSet(found.title, found.arrays)


def _steered(tests: Sequence[RegionTest], first: Runner, like: Mapping[str, Any]) -> Iterator[InputSet]:
    """Scale the floating inputs until an inner tensor crosses a value at which something changes."""
    model = first.side.inferred
    floats = [n for n, one in like.items() if isinstance(one, np.ndarray) and one.dtype.name in TOLERANCE]
    inputs = set(model.graph.inputs)
    defaults = {one.name: one.weight.array for one in inputs if one.weight}
    targets = [(value, goal) for value, goal in dict.fromkeys(_targets(tests, model)) if value not in inputs]
    for value, goal in targets[: 1 if first.side.is_heavy else _MAX_TARGETS] if floats else ():
        nodes = upstream([value])
        runner = first.on(extract(model, (node for node in model.graph if node in nodes), [value]))
        found = []
        for direction in ({**like} | {name: np.ones_like(like[name]) for name in floats}, like):
            scaled = partial(_scaled, {**defaults, **direction}, floats)
            found += map(scaled, _crossing(partial(_miss, runner, scaled, goal)))
        first.sessions.close(runner)
        yield from (InputSet(f"inputs that bring '{value.name}' to {goal:g}", arrays) for arrays in found)


def _scaled(arrays: Mapping[str, Any], names: list[str], factor: float) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        moved = {
            name: np.asarray(factor * widened(arrays[name])).astype(arrays[name].dtype) for name in names
        }
    return {**arrays, **moved}


def _miss(runner: Runner, scaled: Callable[[float], Mapping[str, Any]], goal: float, factor: float) -> Array:
    [array] = runner.run(scaled(factor), GENERATED_SECONDS).values()
    return widened(np.asarray(array)).reshape(-1) - goal


def _targets(tests: Sequence[RegionTest], model: Model) -> Iterator[tuple[Value, float]]:
    """What each region reads where it differs alone, then the operand and threshold of each step op."""
    for test in tests:
        if test.witness and test.witness.worst and test.sources:
            difference = test.witness.worst[1].difference
            for source, name in zip(test.sources, test.inputs, strict=True):
                array = test.witness.inputs.arrays[name]
                if isinstance(array, np.ndarray) and array.dtype.name in TOLERANCE and array.size:
                    is_aligned = array.size == difference.size and array.ndim == len(difference.at)
                    at = (
                        tuple(np.minimum(difference.at, np.array(array.shape, int) - 1))
                        if is_aligned
                        else None
                    )
                    goal = float(array[at] if at is not None else array.flat[np.argmax(np.abs(array))])
                    if np.isfinite(goal):
                        yield source, goal
    for node in model.graph:
        fixed = [one.const for one in node.input_values if one.meta.size == 1] if node.has("step") else []
        for const in (one for one in fixed if one is not None and one.dtype.name in TOLERANCE):
            yield from ((one, float(const.item())) for one in node.input_values if not one.is_const)


def _crossing(miss: Callable[[float], Array]) -> list[float]:
    """Factors just either side of one at which some element of `miss(factor)` is 0, and a little past it."""
    try:
        grid = [(factor, miss(factor)) for factor in (*-_FACTORS[::-1], 0.0, *_FACTORS)]
        spans = sorted(pairwise(grid), key=lambda span: abs(span[0][0]))
        for (low, below), (high, above) in spans:
            if (
                below.shape == above.shape
                and (places := np.flatnonzero(np.sign(below) * np.sign(above) < 0)).size
            ):
                side = np.sign(below[places[0]])
                for _ in range(_HALVINGS):
                    middle = (low + high) / 2
                    if np.float32(middle) in (np.float32(low), np.float32(high)):
                        break
                    low, high = (middle, high) if np.sign(miss(middle)[places[0]]) == side else (low, middle)
                return [high, low, 1.05 * high, 0.95 * low]
    except (OpdefError, IndexError):  # the model refuses such inputs, or the tensor's size depends on them
        pass
    return []
