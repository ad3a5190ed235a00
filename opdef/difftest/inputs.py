"""Inputs for a model that came with none.

    for each in InputGenerator(model, dims={"past": [0, 64]}).sets():
        session.run(each.arrays)

Sizes come from the relations that the model's ops demand, such as a mask as long as the cache and the new
tokens together. Elements come from what those ops need: legal indices, divisors other than 0, and the model's
own categories. Nothing is run here, so a set can still fail on an op whose needs no rule states.
"""

from __future__ import annotations

import copy
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.contents import Context, contents, overridden
from opdef.difftest.draws import FLAT, LARGE, MIXED, NEGATIVE, POSITIVE, SMALL, WHOLE, WIDE, Style
from opdef.difftest.needs import needs_of
from opdef.difftest.relations import Relations
from opdef.difftest.solver import Assignment, Solver
from opdef.difftest.wishes import FALLBACKS, USUAL, Wish, edges, wished
from opdef.errors import InputError, UnsupportedError
from opdef.graph import Model, Value
from opdef.infermeta.polynomial import as_atom, evaluate, symbols

MAX_ELEMENTS = 1 << 28  # in one generated input
MAX_TENSOR_BYTES = 1 << 29  # in one tensor that a run computes, beyond the size of the largest weight
MAX_RUN_BYTES = 1 << 30  # in all the tensors of a run, where the sizes are ours to choose

SizeKey = str | tuple[str, int]

_BATCHES = {MIXED: 2, NEGATIVE: 1, POSITIVE: 3, SMALL: 1, LARGE: 1}
_OVERRIDING = (NEGATIVE, SMALL, LARGE)  # the styles in which inputs that have a default get other values


class InputSet(NamedTuple):
    title: str  # such as "all-negative inputs"
    arrays: dict[str, Any]  # a list of arrays for a sequence; an optional input may be left out
    ordinary: bool  # whether the model should be expected to take it
    sizes: dict[str, int]  # the dynamic sizes, by name


class InputGenerator:
    """`shapes` fixes the shapes of some inputs. `dims` gives each named size the values to take in turn."""

    def __init__(
        self,
        model: Model,
        *,
        seed: int = 0,
        shapes: Mapping[str, Sequence[int]] | None = None,
        dims: Mapping[str, Sequence[int] | int] | None = None,
    ) -> None:
        self._seed, self._wish, self._cautious = seed, USUAL, False
        self._relations = relations = Relations(model.inlined(), shapes or {})
        self._needs = {value: needs_of(value, relations) for value in relations.shapes}
        self._dims = [self._pins(choice) for choice in _choices(dims or {})]
        self._chosen = bool(shapes or dims)
        weights = [value.weight.nbytes for value in model.graph.weights if value.weight is not None]
        self._largest = MAX_TENSOR_BYTES + 4 * max(weights, default=0)

    def sets(self, like: Mapping[str, Any] | None = None) -> Iterator[InputSet]:
        """The ordinary sets, then those with edge values and edge sizes.

        With `like`, a set that is known to run, the sets of values keep its sizes and its integers.
        """
        first, *others = self._dims
        pins = first if like is None else self._sizes_of(like)
        for style, batch in _BATCHES.items():
            yield self._ordinary(style, f"{style.name} inputs", batch, pins, like)
            for more in (self._dims if like is not None and first else others) if style is MIXED else ():
                yield self._ordinary(style, f"inputs with {self._describe(more)}", batch, more, None)
        for style in (WIDE, WHOLE, FLAT) if self._relations.shapes else ():
            yield self._ordinary(style, style.name + " inputs" * (style is not FLAT), 2, pins, like)
        usual = self._wishes(self._wish, 2)
        seen = [self._fit(MIXED, usual, first, self._relations.roomy)]
        for title, wishes, pinned, solver in edges(self._relations, usual, first):
            found = self._fit(MIXED, wishes, first | pinned, solver)
            if found is not None and found not in seen:
                seen.append(found)
                yield self._fill(title, MIXED, found, None)._replace(ordinary=False)

    def sized(self, sizes: Mapping[SizeKey, int] | int) -> InputSet | None:
        """A set with these sizes, or with every size but the batch as near as can be to one number.

        None if the model cannot take them, or not within the memory budget.
        """
        if isinstance(sizes, int):
            wishes, pins = self._wishes(Wish((sizes,), (sizes,)), 1), self._dims[0]
        else:
            try:
                wishes, pins = self._wishes(self._wish, 1), self._dims[0] | self._pins(sizes)
            except InputError:
                return None
        found = self._fit(MIXED, wishes, pins, self._relations.plain, shrink=False)
        if found is None:
            return None
        title = f"inputs with {self._describe(found)}" if self._relations.free else f"{MIXED.name} inputs"
        return self._fill(title, MIXED, found, None)._replace(ordinary=False)

    def fallbacks(self) -> Iterator[InputGenerator]:
        """Generators to try when no ordinary set runs: equal and larger sizes, and integers of 0 and 1."""
        for wish in FALLBACKS if self._relations.free else FALLBACKS[:1]:
            other = copy.copy(self)
            other._wish, other._cautious = wish, True
            yield other

    def _legal(self, value: Value, sizes: Assignment) -> tuple[int, int] | None:
        """The least and the greatest element of an input that holds indices."""
        limits, dtype = self._needs[value].limits, self._relations.declared[value].meta.dtype
        if not limits or dtype is None or dtype.kind not in "iu":
            return None
        low, high = 0, int(np.iinfo(dtype).max)
        for size, factor, offset in limits:
            count = evaluate(size, dict(sizes)) if symbols(size) <= sizes.keys() else 1
            low, high = max(low, -(offset // factor)), min(high, (count - 1 - offset) // factor)
        return (low, high) if low <= high else (0, 0)

    def _pins(self, sizes: Mapping[Any, int]) -> Assignment:
        pins: Assignment = {}
        for key, number in sizes.items():
            size = self._relations.find(key)
            if not isinstance(number, Integral) or number < 0:
                raise InputError(f"size {key!r} is {number!r}; it must be a whole number, 0 or more")
            if atom := as_atom(size):
                pins[atom] = int(number)
            elif size != number:
                raise InputError(f"size {key!r} is given as {number}, but it is fixed at {size}")
        return pins

    def _sizes_of(self, arrays: Mapping[str, Any]) -> Assignment:
        pins: Assignment = {}
        for value, shape in self._relations.shapes.items():
            given = getattr(arrays.get(value.name), "shape", ())
            pins |= {atom: n for size, n in zip(shape, given, strict=False) if (atom := as_atom(size))}
        return pins

    def _describe(self, sizes: Assignment) -> str:
        return ", ".join(
            f"{free.name}={sizes[atom]}" for atom, free in self._relations.free.items() if atom in sizes
        )

    def _wishes(self, wish: Wish, batch: int) -> Assignment:
        return wished(self._relations, wish, 1 if self._cautious else batch)

    def _ordinary(
        self, style: Style, title: str, batch: int, pins: Assignment, like: Mapping[str, Any] | None
    ) -> InputSet:
        relations, modest = self._relations, self._wishes(self._wish, 1)
        found = self._fit(style, self._wishes(self._wish, batch), pins, relations.roomy)
        if found is None:  # a large model's run is large at any size
            found = self._fit(style, modest, pins, relations.plain, run_bytes=math.inf)
        if found is None:
            found = self._last_resort(style, modest, pins, is_given=like is not None)
        return self._fill(title, style, found, like)

    def _last_resort(
        self, style: Style, wishes: Assignment, pins: Assignment, *, is_given: bool
    ) -> Assignment:
        """Sizes that miss a demand or the budget. The engine can say best what is wrong with a model."""
        bare, start = self._relations.bare, wishes | self._elements(style, wishes | pins) | pins
        found = self._relations.plain.solve(start, pins)
        if found is None and pins and not is_given and bare.solve(start | wishes) is not None:
            raise InputError(f"the model cannot take {self._describe(pins)}: {bare.first_unmet(start)}")
        found = start if found is None else found
        largest = self._relations.memory(found)[0]
        if largest > self._largest and not (self._chosen or is_given):
            raise UnsupportedError(f"a run would make a tensor of {largest / 1e9:.1f} GB")
        return found

    def _fit(
        self, style: Style, wishes: Assignment, pins: Assignment, solver: Solver, *,
        shrink: bool = True, run_bytes: float = MAX_RUN_BYTES,
    ) -> Assignment | None:  # fmt: skip
        """Sizes that meet the demands. While there are none, or they take too much memory, wish for less."""
        relations, elements = self._relations, self._elements(style, wishes | pins)
        fixed = {*pins, *(atom for atom in elements if atom not in relations.steering or atom.high == 1)}
        wishes = wishes | elements
        while True:
            found = solver.solve(wishes | pins, fixed)
            if found is not None:
                largest, together = relations.memory(found)
                if largest <= self._largest and together <= run_bytes:
                    return found
                solver = relations.plain if solver is relations.roomy else solver
            less = {atom: size if atom in fixed else (size + 1) // 2 for atom, size in wishes.items()}
            if not shrink or less == wishes or (found is None and solver.is_exhausted):
                return None
            wishes = less

    def _elements(self, style: Style, sizes: Assignment) -> Assignment:
        """What the small integer inputs would hold, if the solver did not move those that decide a size."""
        elements = {}
        for value, atoms in self._relations.elements.items():
            drawn = self._tensor(value, style, sizes).ravel().tolist()
            for atom, number in zip(atoms, map(int, drawn), strict=True):
                elements[atom] = abs(number) if atom in self._relations.steering else number
        return elements

    def _fill(self, title: str, style: Style, sizes: Assignment, like: Mapping[str, Any] | None) -> InputSet:
        relations, arrays = self._relations, {}
        for value, declared in relations.declared.items():
            given = (like or {}).get(value.name)
            if given is not None and self._keeps(value, given, style):
                arrays[value.name] = given
            elif value.weight is not None:
                if style in _OVERRIDING:
                    other = overridden(value.weight.array, style is LARGE, self._random(value, style))
                    arrays |= {} if other is None else {value.name: other}
            elif "optional" in declared.containers and style in (NEGATIVE, SMALL):
                continue
            elif "sequence" in declared.containers:
                count = _BATCHES.get(style, 2) + (style is not NEGATIVE)
                arrays[value.name] = [self._tensor(value, style, sizes, turn) for turn in range(count)]
            elif value in relations.elements:
                numbers = np.array([sizes[atom] for atom in relations.elements[value]], object)
                arrays[value.name] = numbers.astype(declared.meta.dtype).reshape(self._shape(value, sizes))
            else:
                arrays[value.name] = self._tensor(value, style, sizes)
        named = {free.name: sizes[atom] for atom, free in relations.free.items()}
        return InputSet(title, arrays, style.ordinary, named)

    def _keeps(self, value: Value, given: Any, style: Style) -> bool:
        """Whether an input of a set that is known to run is safer left as it is."""
        needs = self._needs.get(value)
        if needs is None or not isinstance(given, np.ndarray) or needs.is_setting:
            return True
        if given.dtype.kind not in "iu":
            return bool(given.dtype.kind != "f")
        is_list = given.ndim < 2 and given.size <= 8
        return style.ordinary or is_list or needs.is_mask or needs.is_length

    def _shape(self, value: Value, sizes: Assignment) -> tuple[int, ...]:
        return tuple(evaluate(size, dict(sizes)) for size in self._relations.shapes[value])

    def _random(self, value: Value, style: Style, turn: int = 0) -> np.random.Generator:
        names = (zlib.crc32(name.encode(errors="replace")) for name in (value.name, style.name))
        return np.random.default_rng([self._seed, *names, turn])

    def _tensor(self, value: Value, style: Style, sizes: Assignment, turn: int = 0) -> Any:
        relations = self._relations
        dtype, shape = relations.declared[value].meta.dtype, self._shape(value, sizes)
        if dtype is None:
            raise UnsupportedError(f"input '{value.name}' is not a tensor of a known dtype")
        if np.prod(shape, dtype=float) > MAX_ELEMENTS:
            raise UnsupportedError(f"input '{value.name}' would have more than {MAX_ELEMENTS:,} elements")
        lengths = [sizes[atom] for atom, free in relations.free.items() if not free.is_batch]
        lengths = lengths or [
            dims[1] for dims in relations.shapes.values() if dims[1:] and isinstance(dims[1], int)
        ]
        context = Context(style, self._random(value, style, turn), min(lengths, default=1), self._cautious)
        return contents(shape, dtype, self._needs[value], self._legal(value, sizes), context)


def _choices(dims: Mapping[str, Sequence[int] | int]) -> list[dict[str, int]]:
    """Every combination of the values, or each value at least once if those are many."""
    lists = {name: list(each) if isinstance(each, Sequence) else [each] for name, each in dims.items()}
    for name, values in lists.items():
        if not values:
            raise InputError(f"size {name!r} is given no value")
    if np.prod([len(values) for values in lists.values()], dtype=float) <= 16:
        return [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]
    turns = range(max(map(len, lists.values())))
    return [{name: values[turn % len(values)] for name, values in lists.items()} for turn in turns]
