"""Inputs of the whole model that are aimed at its open regions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from opdef.difftest.compare import holds_floats
from opdef.difftest.inputs import InputGenerator
from opdef.equivalence.aims import Aims, aims_of, thresholds
from opdef.equivalence.proof import Region, prove
from opdef.equivalence.regions import RegionTest
from opdef.equivalence.runners import Runner
from opdef.equivalence.steering import Target, against_constants, steered
from opdef.equivalence.trials import TrialInputs
from opdef.equivalence.variants import varied
from opdef.graph import Model, Value

MAX_REGIONS = 8  # that are aimed at
_MAX_TARGETS = 6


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
) -> Iterator[TrialInputs]:
    """Regions that differ alone come first, and the kinds of search take turns."""
    tests = sorted(tests, key=lambda test: test.status == "passed")
    whole = [test.region for test in tests if test.region.cause == "empty"]
    tests, model = tests[:MAX_REGIONS], first.side.model
    for region in whole:
        if empty := generator.sized(dict.fromkeys(region.empty, 0)):
            yield TrialInputs("empty inputs", empty.arrays)
    yield from (planted for test in tests for planted in _planted(test, model, like))
    by_value = _by_value(model, [test.region for test in tests], like, random, first.side.is_heavy)
    searches = [by_value, _by_size(tests, model, generator)]
    if any(test.status != "passed" for test in tests):
        # Steering runs the model many times, so the cheap sets get a start.
        yield from _in_turn([islice(by_value, 12), searches[1]])
        searches.append(_steered(tests, first, like))
    yield from _in_turn(searches)


def _in_turn(searches: list[Iterator[TrialInputs]]) -> Iterator[TrialInputs]:
    return (inputs for inputs in chain.from_iterable(zip_longest(*searches)) if inputs is not None)


def _planted(test: RegionTest, model: Model, like: Mapping[str, Any]) -> Iterator[TrialInputs]:
    """Where a region reads the model's own inputs, the values on which it differs alone."""
    if test.witness:
        arrays, inputs = test.witness.inputs.arrays, set(model.graph.inputs)
        read = ((one.before, name) for name, group in test.inputs.groups.items() for one in group)
        own = {value.name: arrays[name] for value, name in read if value in inputs}
        if own:
            yield TrialInputs(test.witness.inputs.title, {**like, **own})


def _by_value(
    model: Model,
    regions: Sequence[Region],
    like: Mapping[str, Any],
    random: np.random.Generator,
    is_heavy: bool = False,
) -> Iterator[TrialInputs]:
    aims = sum(map(aims_of, regions), Aims()) + thresholds(model.graph.walk())

    def is_free(value: Value) -> bool:
        array = like.get(value.name)
        if not isinstance(array, np.ndarray):
            return False
        # A mask holds only 0 and 1. In a large model a few floats are a setting, such as a speed.
        is_mask = array.dtype.kind in "iu" and "mask" in value.name.lower()
        return not is_mask and not (is_heavy and array.dtype.kind == "f" and array.size <= 4)

    return varied(like, [value.name for value in model.graph.inputs if is_free(value)], aims, random)


def _by_size(tests: Sequence[RegionTest], model: Model, generator: InputGenerator) -> Iterator[TrialInputs]:
    ends = sum((test.aims for test in tests), Aims()).sizes
    tried = set()
    axes = [
        dim if isinstance(dim, str) else (value.name, axis)
        for value in model.graph.inputs
        for axis, dim in enumerate(value.meta.shape or ())
        if not isinstance(dim, int)
    ]
    for size in [*(end + 1 for end in ends), *(2 * end + 1 for end in ends), *ends, 1] if axes else ():
        choices: list[Any] = [size, *({axis: size} for axis in list(dict.fromkeys(axes))[:4])]
        for wanted in choices:
            if (found := generator.sized(wanted)) and (key := tuple(found.sizes.items())) not in tried:
                tried.add(key)
                yield TrialInputs(found.title, found.arrays)


def _steered(tests: Sequence[RegionTest], first: Runner, like: Mapping[str, Any]) -> Iterator[TrialInputs]:
    steps = (node for node in first.side.inferred.graph if node.has("step"))
    targets = [one for one in dict.fromkeys([*_targets(tests), *against_constants(steps)]) if one[0].producer]
    yield from steered(first, like, targets[: 1 if first.side.is_heavy else _MAX_TARGETS])


def _targets(tests: Sequence[RegionTest]) -> Iterator[Target]:
    """What each region reads where it differs alone."""
    for test in tests:
        if not test.witness or not (worst := test.witness.worst):
            continue
        for name, source in test.inputs.sources.items():
            array, at = test.witness.inputs.arrays[name], worst.difference.at
            if not holds_floats(array) or not array.size:
                continue
            if array.size == worst.difference.size and array.ndim == len(at):
                goal = float(array[tuple(np.minimum(at, np.array(array.shape, int) - 1))])
            else:
                goal = float(array.flat[np.argmax(np.abs(array))])
            if np.isfinite(goal):
                yield source, goal
