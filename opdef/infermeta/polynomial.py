"""Integer polynomials over dynamic sizes, such as `batch * (past + tokens)`.

A `Size` is an int or a `Polynomial`. Two that compare equal have the same value in every run; two that do
not may still be equal. Whatever is not a sum or a product, such as a floor division, is an `Atom`, and
`opdef.infermeta.arithmetic` builds those.

One limit is taken for granted: no size, and no product of sizes, reaches `LARGEST`.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

LARGEST = 1 << 56
_LARGEST_FACTOR = 1 << 32  # a larger coefficient is no product of sizes, and may well overflow
_DEEPEST_SHOWN = 6  # atoms share their parts, so the text of a deep one can be vast


class Function(NamedTuple):
    """What an atom computes from its arguments."""

    name: str
    compute: Callable[..., int]  # on numbers
    build: Callable[..., Size]  # on sizes, simplifying


@dataclass(frozen=True)
class _Identity:
    parts: Hashable


class Atom:
    """A symbol, or a function of sizes. Equal atoms are one object."""

    __slots__ = (
        "__weakref__", "arguments", "depth", "function", "high", "identity", "is_size", "key", "low", "memo",
        "serial", "symbols",
    )  # fmt: skip
    identity: _Identity  # its entry in the table of atoms, which lasts as long as it does

    def __init__(
        self, function: Function | None, key: Hashable, arguments: tuple[Size, ...], low: int, high: int
    ) -> None:
        self.function, self.key, self.arguments = function, key, arguments
        self.low, self.high = low, high
        self.serial = next(_serials)
        self.memo: dict[Hashable, Any] = {}
        self.depth: int = 1 + max(map(depth, arguments), default=0)
        self.symbols: frozenset[Atom] = symbols(*arguments) if function else frozenset([self])
        # Whether it is made of sizes alone. An element of a tensor can be any number of its dtype.
        self.is_size: bool = (
            all(symbol.is_size for symbol in self.symbols) and max(-low, high) <= 8 * LARGEST
            if function
            else high == LARGEST
        )

    def __repr__(self) -> str:
        if self.function:
            shown = ", ".join(map(repr, self.arguments)) if self.depth <= _DEEPEST_SHOWN else "..."
            return f"{self.function.name}({shown})"
        return _label(self.key)


Monomial = tuple[Atom, ...]  # in order of serial, with repeats for powers

_serials = itertools.count()
# Weak on both sides, since a key may well refer to its own symbol.
_atoms: WeakKeyDictionary[_Identity, ref[Atom]] = WeakKeyDictionary()
_lock = threading.RLock()


class Polynomial:
    """A sum of products of atoms that is not a constant. It supports +, - and *."""

    __slots__ = ("_bounds", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._bounds: tuple[int, int] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Polynomial) and self._hash == other._hash and self.terms == other.terms
        )

    def __add__(self, other: Size) -> Size:
        terms = self.terms.copy()
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else from_terms({m: f * other for m, f in self.terms.items()})
        if not isinstance(other, Polynomial):
            raise TypeError(f"a size cannot be multiplied by {other!r}")
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(left + right, key=_serial))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in self.terms.items():
            words = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + sorted(map(repr, monomial))
            parts.append((not monomial, factor < 0, "*".join(words)))
        text = "".join(f" {'-' if negative else '+'} {term}" for _, negative, term in sorted(parts))
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


Size = int | Polynomial


def symbol(key: Hashable, low: int = 0, high: int = LARGEST) -> Size:
    """An unknown number, by default a size. The same arguments give the same symbol."""
    return low if low == high else _interned(None, key, (), low, high)


def applied(function: Function, arguments: Iterable[Size], low: int, high: int) -> Size:
    """An atom, as it stands. Its bounds must follow from its arguments alone."""
    return low if low == high else _interned(function, None, tuple(arguments), low, high)


def _interned(
    function: Function | None, key: Hashable, arguments: tuple[Size, ...], low: int, high: int
) -> Polynomial:
    identity = _Identity((function.name, arguments) if function else (key, low, high))
    with _lock:
        held = _atoms.get(identity)
        atom = held() if held else None
        if atom is None:
            atom = Atom(function, key, arguments, low, high)
            atom.identity, _atoms[identity] = identity, ref(atom)
    return Polynomial({(atom,): 1})


def terms_of(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Polynomial) else {(): size} if size else {}


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Polynomial(kept) if len(kept) > (() in kept) else kept.get((), 0)


def as_atom(size: Size) -> Atom | None:
    """The atom, if the size is nothing more."""
    if isinstance(size, Polynomial) and len(size.terms) == 1:
        [(monomial, factor)] = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def atoms(size: Size) -> list[Atom]:
    """Those that it is a polynomial in, without the ones inside them."""
    return list({atom: None for monomial in terms_of(size) for atom in monomial})


def symbols(*sizes: Size) -> frozenset[Atom]:
    """The symbols on which these sizes depend."""
    return frozenset().union(*(atom.symbols for size in sizes for atom in atoms(size)))


def depth(size: Size) -> int:
    return 0 if isinstance(size, int) else max(atom.depth for atom in atoms(size))


def memo_of(*sizes: Size) -> dict[Hashable, Any]:
    """A place for answers about these sizes. A global cache would keep whole models alive."""
    newest = max((atom for size in sizes for atom in atoms(size)), key=_serial, default=None)
    return {} if newest is None else newest.memo


def order(size: Size) -> Any:
    """A key for sorting sizes, so that an atom's arguments stand in one order."""
    return sorted((tuple(map(_serial, monomial)), factor) for monomial, factor in terms_of(size).items())


def bounds(size: Size) -> tuple[int, int]:
    """Numbers that the size is never below and never above."""
    if isinstance(size, int):
        return size, size
    if size._bounds is None:
        lows, highs = zip(*itertools.starmap(_term_bounds, size.terms.items()), strict=True)
        size._bounds = sum(lows), sum(highs)
    return size._bounds


def _term_bounds(monomial: Monomial, factor: int) -> tuple[int, int]:
    low = high = factor
    for atom in monomial:
        corners = low * atom.low, low * atom.high, high * atom.low, high * atom.high
        low, high = min(corners), max(corners)
    if monomial and abs(factor) < _LARGEST_FACTOR and all(atom.is_size for atom in monomial):
        most = max(LARGEST, low, -high, *(max(-atom.low, atom.high) for atom in monomial))
        return max(low, -most), min(high, most)
    return low, high


def evaluate(size: Size, known: dict[Atom, int]) -> int:
    """Its value, given that of each symbol. The values of other atoms are added to `known`."""
    if isinstance(size, int):
        return size
    total = 0
    for monomial, factor in size.terms.items():
        for atom in monomial:
            if atom not in known and atom.function:
                known[atom] = atom.function.compute(*[evaluate(part, known) for part in atom.arguments])
            factor *= known[atom]
        total += factor
    return total


def substitute(size: Size, known: Mapping[Atom, Size]) -> Size:
    """The size with some symbols replaced, and simplified again."""
    done = dict(known)

    def of_atom(atom: Atom) -> Size:
        if atom not in done:
            if atom.function is None or atom.symbols.isdisjoint(known):
                return Polynomial({(atom,): 1})
            done[atom] = atom.function.build(*map(of_size, atom.arguments))
        return done[atom]

    def of_size(part: Size) -> Size:
        return total(
            product([factor, *map(of_atom, monomial)]) for monomial, factor in terms_of(part).items()
        )

    return of_size(size)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, factor in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = max(terms_of(divisor).items(), key=_degree)
    quotient: Size = 0
    while dividend != 0:
        monomial, factor = max(terms_of(dividend).items(), key=_degree)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = from_terms({tuple(rest): factor // lead_factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def _degree(term: tuple[Monomial, int]) -> tuple[int, list[int]]:
    return len(term[0]), [atom.serial for atom in reversed(term[0])]


def _serial(atom: Atom) -> int:
    return atom.serial


def _label(key: Any) -> str:
    if isinstance(key, tuple):
        return ".".join(map(_label, key))
    return str(getattr(key, "label", None) or getattr(key, "name", key))
