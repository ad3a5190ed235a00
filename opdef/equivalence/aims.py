"""The values and sizes at which a region might go wrong, taken from its own constants."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from opdef.equivalence.proof import Region
from opdef.equivalence.walks import with_inner
from opdef.graph import Node
from opdef.graph.meta import Array

MAX_NUMBERS, MAX_SIZES, MAX_TEXTS = 12, 4, 24
_SMALL = 16  # elements in a constant whose every value is an aim
ENDLESS = (1 << 31) - 1  # a slice that ends here or later means "to the end"
_LONG = 1 << 17  # a larger number is tried as a size only where it may be the end of a slice
_COUNTS_TO = {"int8": 127, "uint8": 255, "int16": 32767, "uint16": 65535, "float16": 2048, "bfloat16": 256}
_FILLER = 1e30  # a number this large stands for infinity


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
    nodes = list(with_inner(region.nodes))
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
