"""The sizes to start from. The solver then moves them as the model demands."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from opdef.difftest.relations import Relations
from opdef.difftest.solver import Assignment, Solver
from opdef.infermeta.polynomial import Atom, symbols

_LONG, _FAIRLY_LONG = 260, 70  # past the usual limits of 256, and of 64
_MOST_EMPTY_SETS = 4
_TINY_RUN_BYTES = 1 << 20


class Wish(NamedTuple):
    """Sizes to take in turn."""

    image: tuple[int, ...]  # for inputs of rank 4 or more
    other: tuple[int, ...]


USUAL = Wish((32, 64), (6, 8, 4, 10))
FALLBACKS = (Wish((64,), (8,)), Wish((224,), (128,)))
_ODD = Wish((35, 45, 37, 41), (7, 11, 5, 9, 13))  # even sizes hide how an op rounds


class Edge(NamedTuple):
    """Sizes that ordinary sets never have."""

    title: str
    wishes: Assignment
    pins: Assignment
    solver: Solver


def wished(relations: Relations, wish: Wish, batch: int, *, unequal: bool = False) -> Assignment:
    """Unnamed sizes on one axis start equal, in case they must be and no rule says so."""
    wishes, turns = {}, itertools.count(1)
    for atom, free in relations.free.items():
        choices = wish.image if free.rank >= 4 and atom not in relations.summed else wish.other
        turn = 0 if free.is_batch else next(turns) if free.named or unequal else free.axis
        wishes[atom] = batch if free.is_batch else choices[turn % len(choices)]
    return wishes


def edges(relations: Relations, usual: Assignment, pins: Assignment) -> Iterator[Edge]:
    free = {atom: size for atom, size in relations.free.items() if atom not in pins}
    if not free:
        return
    only_batch = all(size.is_batch for size in free.values())
    odd = wished(relations, _ODD, 5 if only_batch else 2, unequal=True)
    yield Edge("inputs of odd sizes", odd, {}, relations.roomy)
    # The sizes of caches come first. Unnamed sizes in the same place of like inputs go together.
    families: dict[object, list[Atom]] = {}
    for atom in sorted(free, key=lambda atom: (atom not in relations.summed, -free[atom].rank)):
        size = free[atom]
        families.setdefault(atom if size.named else (size.axis, size.rank), []).append(atom)
    for family in list(families.values())[:_MOST_EMPTY_SETS]:
        yield Edge(f"inputs with {free[family[0]].name}=0", usual, dict.fromkeys(family, 0), relations.plain)
    yield Edge("inputs of the least sizes", dict.fromkeys(usual, 1), {}, relations.bare)
    # Sizes that only have to broadcast need not be equal.
    for shape in list(relations.shapes.values())[:2]:
        ones = dict.fromkeys(symbols(*shape) & free.keys(), 1)
        if 0 < len(ones) < len(free):
            yield Edge("inputs that broadcast", usual, ones, relations.bare)
    long = _FAIRLY_LONG if relations.data_dependent else _LONG
    # In a tiny model, the first axis may well be the sequence.
    batch = long if only_batch and relations.memory(usual)[1] < _TINY_RUN_BYTES else 1
    if batch > 1 or not only_batch:
        yield Edge("long inputs", wished(relations, Wish((long,), (long,)), batch), {}, relations.plain)
