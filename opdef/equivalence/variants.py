"""Variants of a set of inputs, with the same shapes and with values that are likely to show a difference."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opdef.difftest.compare import TOLERANCE
from opdef.difftest.draws import every_magnitude
from opdef.equivalence.aims import Aims
from opdef.equivalence.trials import TrialInputs
from opdef.graph.meta import Array

_SCALES = (1e-3, 30, 1e3, 1e5, 1e-7)


def varied(
    like: Mapping[str, Any], free: Collection[str], aims: Aims, random: np.random.Generator
) -> Iterator[TrialInputs]:
    """Sets in which the `free` arrays of `like` hold other values, the most promising first."""
    arrays = {name: like[name] for name in free if isinstance(like.get(name), np.ndarray) and like[name].size}
    floats = {name: array for name, array in arrays.items() if array.dtype.name in TOLERANCE}
    integers = {name: array for name, array in arrays.items() if array.dtype.kind in "iu"}
    texts = {name: array for name, array in arrays.items() if array.dtype.kind in "OSU"}
    flags = {name: array for name, array in arrays.items() if array.dtype.kind == "b"}

    def drawn(title: str, group: Mapping[str, Array], pool: Sequence[Any]) -> Iterator[TrialInputs]:
        """The pool's values mixed, and each alone too if the arrays are too small to hold them all."""
        few = group and max(array.size for array in group.values()) < 4 * len(pool)
        for part in [pool, *([one] for one in pool if few and len(pool) > 1)] if group else ():
            picks = {name: random.integers(0, len(part), array.shape) for name, array in group.items()}
            made = {name: _fitted(part, array.dtype)[picks[name], ...] for name, array in group.items()}
            yield TrialInputs(title, {**like, **made})

    def mapped(title: str, change: Any, group: Mapping[str, Array] = floats) -> Iterator[TrialInputs]:
        if group:
            made = {name: _fitted(change(array.shape), array.dtype) for name, array in group.items()}
            yield TrialInputs(title, {**like, **made})

    # One input's range may make another illegal, so integers change one at a time as well as together.
    groups = [{name: array} for name, array in list(integers.items())[:3]] + [integers] * (len(integers) > 1)
    whole = [int(one) for one in aims.numbers if one == int(one)]

    def around(numbers: Iterable[float]) -> Iterator[TrialInputs]:
        for number in numbers:
            for group in groups if abs(number) >= 1 or number == 0 else ():
                yield from drawn(f"inputs around {int(number)}", group, [int(number) + i for i in (0, 1, -1)])
                yield from drawn(f"inputs of {int(number)}", group, [int(number)])
            yield from drawn(f"inputs around {number:g}", floats, _neighbours(number, floats.values()))

    yield from drawn("inputs of the model's own categories", texts, [*aims.texts, "", "unknown"])
    yield from around(aims.numbers[:3])
    for _ in range(3 if len(aims.numbers) > 1 and len(floats | integers) > 1 else 0):
        yield next(drawn("inputs of the model's own constants", floats | integers, aims.numbers[:4]))
    yield from mapped("inputs with constant rows", lambda shape: _rows(shape, random))
    yield from mapped("inputs of every magnitude", lambda s: every_magnitude(s, random, 1e-4, 1e4))
    for number in (0, 1):
        yield from drawn(f"inputs of {number}", floats | flags, [number])
    yield from mapped("whole-number inputs", lambda shape: random.integers(-3, 4, shape))
    yield from mapped("inputs with NaN", lambda shape: _sprinkled(shape, random, np.nan))
    yield from mapped("random flags", lambda shape: random.integers(0, 2, shape), flags)
    for group in groups:
        yield from mapped(
            "integers of every magnitude", lambda s: every_magnitude(s, random, 1, 1e12).round(), group
        )
        yield from drawn("integers that no float holds", group, [(1 << 53) + 1, -(1 << 53) - 1])
        yield from drawn("small integers", group, [0, 1, 2, -1, *whole[:4]])
    for scale in _SCALES:
        yield from mapped(f"inputs of about {scale:g}", lambda s, k=scale: k * random.standard_normal(s))
        for k in (scale, -scale):
            yield from mapped(f"inputs near {k:g}", lambda s, k=k: k * random.uniform(0.5, 1.5, s))
    yield from mapped("mostly zero inputs", lambda s: random.standard_normal(s) * (random.random(s) < 0.05))
    yield from mapped("inputs with infinity", lambda shape: _sprinkled(shape, random, -np.inf))
    for name in list(floats)[:4] if len(floats) > 1 else ():
        pool = [0, *(near for one in aims.numbers[:4] for near in _neighbours(one, [floats[name]]))]
        yield from mapped(
            f"edge values in '{name}'", lambda s, p=pool: random.choice(p, s), {name: floats[name]}
        )
    yield from around(aims.numbers[3:])


def _neighbours(number: float, arrays: Iterable[Array]) -> list[float]:
    """A threshold, the nearest numbers either side of it, and some further off."""
    step = max((TOLERANCE[array.dtype.name] for array in arrays), default=0) / 50 * (abs(number) or 1e-3)
    step = max(step, abs(number) * 1e-3 * (step > abs(number) * 1e-4))
    further = [1.2 * number + 0.01, 0.8 * number - 0.01, 3 * number, -number]
    return [number, number + step, number - step, *further]


def _rows(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Small powers of two, whose sums and means are exact."""
    return np.broadcast_to(random.choice([1, -2, 0.5, 4], (*shape[:-1], 1) if shape else ()), shape)


def _sprinkled(shape: tuple[int, ...], random: np.random.Generator, special: float) -> Array:
    values = np.asarray(random.standard_normal(shape))
    values.flat[random.integers(values.size)] = special
    return values


def _fitted(values: Any, dtype: np.dtype[Any]) -> Array:
    """The values in this dtype, held within its range."""
    if dtype.kind in "OSU":
        return np.array(values, object)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if isinstance(values, list | tuple):
            return np.array([min(max(one, limits.min), limits.max) for one in values], dtype)
        return np.asarray(np.clip(values, limits.min, limits.max)).astype(dtype)
    values = np.asarray(values, np.float64)
    if dtype == np.float16:
        values = np.where(np.isfinite(values), values.clip(-6e4, 6e4), values)
    return np.asarray(values).astype(dtype)
