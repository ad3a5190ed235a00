"""Scaling a model's floating inputs until an inner tensor reaches a chosen value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from opdef.difftest.compare import holds_floats, widened
from opdef.equivalence.runners import Runner
from opdef.equivalence.trials import GENERATED_SECONDS, TrialInputs
from opdef.equivalence.walks import upstream
from opdef.errors import OpdefError
from opdef.graph import Node, Value
from opdef.graph.meta import Array
from opdef.runtime.extract import extract

Target = tuple[Value, float]

_FACTORS = np.array([1e-12, 1e-6, 1e-3, 0.1, 1, 10, 100, 1e3, 1e4, 1e6, 1e9, 1e15])
_HALVINGS = 48


def against_constants(nodes: Iterable[Node]) -> Iterator[Target]:
    """Each computed operand of these nodes, with a floating number that it meets there."""
    for node in nodes:
        numbers = (one.const for one in node.input_values if one.meta.size == 1)
        for number in filter(holds_floats, numbers):
            if np.isfinite(goal := float(number.item().real)):
                yield from ((one, goal) for one in node.input_values if one.producer)


def steered(runner: Runner, like: Mapping[str, Any], targets: Iterable[Target]) -> Iterator[TrialInputs]:
    """Multiples of `like`, and of all ones, for which some element of each target is at or by its goal."""
    model = runner.side.inferred
    floats = [name for name, array in like.items() if holds_floats(array)]
    ones = {name: np.ones_like(like[name]) for name in floats}
    for value, goal in targets if floats else ():
        nodes = upstream([value])
        part = runner.on(extract(model, (node for node in model.graph if node in nodes), [value]))
        found: list[dict[str, Any]] = []
        for direction in ({**like, **ones}, like):
            scaled = partial(_scaled, {**runner.side.defaults, **direction}, floats)
            found += map(scaled, _crossing(partial(_miss, part, scaled, goal)))
        runner.sessions.close(part)
        yield from (TrialInputs(f"inputs that bring '{value.name}' to {goal:g}", arrays) for arrays in found)


def _scaled(arrays: Mapping[str, Any], names: Sequence[str], factor: float) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        moved = {n: np.asarray(np.float64(factor) * arrays[n]).astype(arrays[n].dtype) for n in names}
    return {**arrays, **moved}


def _miss(runner: Runner, scaled: Callable[[float], Mapping[str, Any]], goal: float, factor: float) -> Array:
    [array] = runner.run(scaled(factor), GENERATED_SECONDS).values()
    return np.asarray(np.sign(widened(np.asarray(array)).real.reshape(-1) - goal))


def _crossing(miss: Callable[[float], Array]) -> list[float]:
    """Factors just either side of one at which some element of `miss` changes sign, and a little further."""
    try:
        grid = [(float(factor), miss(factor)) for factor in (*-_FACTORS[::-1], 0.0, *_FACTORS)]
        for (low, below), (high, above) in sorted(pairwise(grid), key=lambda span: abs(span[0][0])):
            if below.shape != above.shape:
                continue
            places = np.flatnonzero((below * above <= 0) & (below != above) & (below != 0))
            for _ in range(_HALVINGS if places.size else 0):
                middle = (low + high) / 2
                if np.float32(middle) in (np.float32(low), np.float32(high)):
                    break
                low, high = (middle, high) if miss(middle)[places[0]] == below[places[0]] else (low, middle)
            if places.size:
                return [high, low, 1.05 * high, 0.95 * low]
    except (OpdefError, IndexError):  # the model refuses such inputs, or the tensor's size depends on them
        pass
    return []
