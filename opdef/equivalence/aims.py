"""The values and sizes at which a region might go wrong, from its own constants, and inputs of them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from opdef.difftest.compare import TOLERANCE
from opdef.equivalence.proof import Region
from opdef.equivalence.side import with_inner
from opdef.equivalence.trials import TrialInputs
from opdef.graph import Node
from opdef.graph.meta import Array

MAX_NUMBERS, MAX_SIZES, MAX_TEXTS = 12, 4, 24
_SMALL = 16  # elements in a constant whose every value is an aim
ENDLESS = (1 << 31) - 1  # a slice that ends here or later means "to the end"
_LONG = 1 << 17  # a larger number is tried as a size only where it may be the end of a slice
_COUNTS_TO = {"int8": 127, "uint8": 255, "int16": 32767, "uint16": 65535, "float16": 2048, "bfloat16": 256}
_FILLER = 1e30  # a number this large stands for infinity
_SCALES = (1e-3, 30, 1e3, 1e5, 1e-7)


@dataclass(frozen=True)
class Aims:
    """Each is ordered by how likely it is to matter."""

    numbers: tuple[float, ...] = ()  # thresholds, categories and the indices of rows
    sizes: tuple[int, ...] = ()  # the ends of slices
    texts: tuple[str, ...] = ()

    def __add__(self, other: "Aims") -> "Aims":
        return Aims(
            _first(self.numbers + other.numbers, 2 * MAX_NUMBERS),
            _first(self.sizes + other.sizes, MAX_SIZES),
            _first(self.texts + other.texts, MAX_TEXTS),
        )


def aims_of(region: Region) -> Aims:
    olds, news = (Counter(constants(nodes)) for nodes in (region.before, region.after))
    changed = [*_changed_entries(region), *(olds - news), *(news - olds)]
    rows = [index for one in region.constants for index in one.index]
    values = [_plain(value) for one in region.constants for value in (one.before, one.after)]
    shared = [one for one in olds if not isinstance(one, int | float) or abs(one) < _FILLER]
    everything = [*rows[:1], *values, *rows, *changed, *shared]
    return Aims(
        _first((one for one in everything if isinstance(one, int | float) and abs(one) < 1e38), MAX_NUMBERS),
        _first(_sizes(region, [*changed, *rows[:2]]), MAX_SIZES),
        _first((one for one in everything if isinstance(one, str)), MAX_TEXTS),
    )


def _sizes(region: Region, numbers: Sequence[Any]) -> Iterator[int]:
    """A region that computes with sizes may also hold them as floats, or cast them to a short dtype."""
    nodes = list(with_inner([*region.before, *region.after]))
    counts = any(node.has("reads_shape") for node in nodes) or any(one.contents for one in region.inputs)
    most = ENDLESS if any(node.has("layout") and not node.has("copy") for node in nodes) else _LONG
    yield from (abs(n) for n in numbers if isinstance(n, int) and 1 < abs(n) < most)
    if counts:
        yield from (int(abs(n)) for n in numbers if isinstance(n, float) and 2 <= abs(n) < _LONG)
        cast = (one.meta.dtype for node in nodes if node.has("cast") for one in node.output_values)
        yield from (_COUNTS_TO[one.name] for one in cast if one is not None and one.name in _COUNTS_TO)


def thresholds(nodes: Iterable[Node]) -> Aims:
    """The constants of step ops, which decide whether a difference reaches an output."""
    found = list(constants(node for node in nodes if node.has("step")))
    return Aims(
        _first((one for one in found if isinstance(one, int | float) and abs(one) < _FILLER), MAX_NUMBERS)
    )


def constants(nodes: Iterable[Node]) -> Iterator[Any]:
    """The numbers and strings in the nodes' attributes and small constant operands."""
    for node in nodes:
        for array in _arrays(node):
            if array.size <= _SMALL or array.dtype.kind in "OSU":
                yield from (one for one in map(_plain, array.flat[:1024]) if one == one)
        for block in node.blocks.values():
            yield from constants(block)


def _arrays(node: Node) -> Iterator[Array]:
    for value in node.input_values:
        if value.is_const and (value.meta.size or 0) <= 1 << 16 and value.const is not None:
            yield value.const
    items = {name for kind, name in node.op.def_items if kind == "attrs"} if node.op else node.attrs
    for name, held in node.attrs.items():
        # A lone string is a mode, and the integer of a cast is a dtype.
        if name in items and isinstance(held, list | np.ndarray | Real) and not node.has("cast"):
            yield np.asarray(held)


def _changed_entries(region: Region) -> Iterator[Any]:
    """Where a node's lists have changed at some position, what all of its lists hold there: a key, say."""
    if [node.type for node in region.before] != [node.type for node in region.after]:
        return
    for old, new in zip(region.before, region.after, strict=True):
        olds, news = ([one.reshape(-1) for one in _arrays(node)] for node in (old, new))
        for left, right in zip(olds, news, strict=False):
            if left.shape == right.shape and left.dtype.kind == right.dtype.kind:
                for place in np.flatnonzero(left != right)[:2]:
                    yield from (_plain(one[place]) for one in (*olds, right) if one.shape == left.shape)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _first(items: Iterable[Any], count: int) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))[:count]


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
    yield from mapped("inputs of every magnitude", lambda shape: _wide(shape, random, 1e-4, 1e4))
    for number in (0, 1):
        yield from drawn(f"inputs of {number}", floats | flags, [number])
    yield from mapped("whole-number inputs", lambda shape: random.integers(-3, 4, shape), floats)
    yield from mapped("inputs with NaN", lambda shape: _sprinkled(shape, random, np.nan))
    yield from mapped("random flags", lambda shape: random.integers(0, 2, shape), flags)
    for group in groups:
        yield from mapped("integers of every magnitude", lambda s: _wide(s, random, 1, 1e12).round(), group)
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
    return [
        number,
        number + step,
        number - step,
        1.2 * number + 0.01,
        0.8 * number - 0.01,
        3 * number,
        -number,
    ]


def _rows(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Small powers of two, whose sums and means are exact."""
    return np.broadcast_to(random.choice([1, -2, 0.5, 4], (*shape[:-1], 1) if shape else ()), shape)


def _wide(shape: tuple[int, ...], random: np.random.Generator, least: float, most: float) -> Array:
    """Every magnitude with both signs, the largest first so that even two elements reach it."""
    count = int(np.prod(shape))
    sizes = np.repeat(np.geomspace(most, least, (count + 1) // 2), 2)[:count] * random.uniform(0.7, 1, count)
    sizes[1::2] *= -1
    return random.permutation(sizes).reshape(shape)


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
