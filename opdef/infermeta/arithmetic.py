"""Division, minimum, comparison and broadcasting of symbolic sizes.

Each function simplifies what it can, and otherwise makes an atom. A truth value is the size 0 or 1.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from opdef.infermeta.polynomial import (
    LARGEST,
    Atom,
    Function,
    Size,
    applied,
    as_atom,
    bounds,
    exact_quotient,
    from_terms,
    memo_of,
    order,
    product,
    substitute,
    symbols,
    terms_of,
    total,
)

_EFFORT = 3  # how many atoms `at_most` looks into, one after another


def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b is certain. False means only that it could not be shown."""
    return a <= b if isinstance(a, int) and isinstance(b, int) else _never_negative(b - a, _EFFORT)


def differ(a: Size, b: Size) -> bool:
    """Whether a != b is certain."""
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    step = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
    return gap.terms.get((), 0) % step != 0 or at_most(1, gap) or at_most(gap, -1)


def _never_negative(size: Size, effort: int) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or not effort:
        return low >= 0
    memo = memo_of(size)
    if (size, effort) not in memo:
        memo[size, effort] = _grows_from_least(size) or _follows_from_atoms(size, effort)
    return bool(memo[size, effort])


def _follows_from_atoms(size: Size, effort: int) -> bool:
    linear = [(m[0], factor) for m, factor in terms_of(size).items() if len(m) == 1 and m[0].function]
    for atom, factor in sorted(linear, key=lambda term: -term[0].depth)[:3]:
        rest = size - from_terms({(atom,): factor})
        for cases in _lower_bounds(atom, factor, rest):
            if all(_never_negative(case, effort - 1) for case in cases):
                return True
    return False


def _grows_from_least(size: Size) -> bool:
    """Whether no coefficient is negative once each atom is counted from its least value, as in 2*n*n - n."""
    terms = terms_of(size)
    if not 1 < max(map(len, terms)) <= 4:
        return False
    shifted = total(
        product([factor, *(from_terms({(atom,): 1, (): atom.low}) for atom in monomial)])
        for monomial, factor in terms.items()
    )
    return all(factor >= 0 for factor in terms_of(shifted).values())


def _lower_bounds(atom: Atom, factor: int, rest: Size) -> Iterator[list[Size]]:
    """Lists of sizes such that, if none in one list is negative, neither is `factor * atom + rest`."""
    parts = atom.arguments
    if atom.function is (MAX if factor > 0 else MIN):
        yield from ([rest + part * factor] for part in parts)
    elif atom.function in (MIN, MAX, BROADCAST, NONZERO_OR, SELECT):  # it is one of its arguments
        yield [rest + part * factor for part in parts[atom.function is SELECT :]]
    elif atom.function is FLOOR and isinstance(divisor := parts[1], int):
        least = parts[0] - (divisor - 1) * (factor > 0)
        yield [rest * divisor + least * factor + divisor - 1]


def floor_div(a: Size, b: Size) -> Size:
    """a // b, in a run where b is not 0."""
    if isinstance(b, int) and b < 0:
        a, b = -a, -b
    if isinstance(a, int) and isinstance(b, int):
        return _floor(a, b)
    if not isinstance(b, int) or b == 0:
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        (low, high), most = bounds(a), max(map(abs, bounds(a)))
        return applied(FLOOR, (a, b), 0 if low >= 0 and bounds(b)[0] >= 0 else -most, most)
    whole = from_terms({monomial: factor // b for monomial, factor in terms_of(a).items()})
    left = {monomial: factor % b for monomial, factor in terms_of(a).items()}
    common = math.gcd(b, *(factor for monomial, factor in left.items() if monomial))
    rest, b = from_terms({monomial: factor // common for monomial, factor in left.items()}), b // common
    constant = terms_of(rest).get((), 0)
    inner = as_atom(rest - constant)
    if inner and inner.function is FLOOR and isinstance(first := inner.arguments[1], int) and first:
        return whole + floor_div(inner.arguments[0] + constant * first, first * b)
    low, high = bounds(rest)
    return whole + applied(FLOOR, (rest, b), low // b, high // b)


def ceil_div(a: Size, b: Size) -> Size:
    return floor_div(a + b - 1, b) if isinstance(b, int) and b > 0 else -floor_div(-a, b)


def trunc_div(a: Size, b: Size) -> Size:
    """Division that rounds towards zero, as in C, in a run where b is not 0."""
    if isinstance(a, int) and isinstance(b, int):
        return _trunc(a, b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, int) and b < 0:
        a, b = -a, -b
    if at_most(0, b) and at_most(0, a):
        return floor_div(a, b)
    if at_most(0, b) and at_most(a, 0):
        return -floor_div(-a, b)
    (low, high), most = bounds(a), max(map(abs, bounds(a)))
    if isinstance(b, int):
        return applied(TRUNC, (a, b), _trunc(low, b), _trunc(high, b))
    return applied(TRUNC, (a, b), -most, most)


def modulo(a: Size, b: Size) -> Size:
    """The remainder that has the sign of b."""
    return a - floor_div(a, b) * b


def minimum(*sizes: Size) -> Size:
    kept = _extremes(MIN, sizes)
    lows, highs = zip(*map(bounds, kept), strict=True)
    return kept[0] if len(kept) == 1 else applied(MIN, kept, min(lows), min(highs))


def maximum(*sizes: Size) -> Size:
    kept = _extremes(MAX, sizes)
    lows, highs = zip(*map(bounds, kept), strict=True)
    return kept[0] if len(kept) == 1 else applied(MAX, kept, max(lows), max(highs))


def _extremes(function: Function, sizes: tuple[Size, ...]) -> list[Size]:
    def beats(a: Size, b: Size) -> bool:
        return at_most(a, b) if function is MIN else at_most(b, a)

    kept: list[Size] = []
    for size in _flattened(function, sizes):
        if not any(beats(other, size) for other in kept):
            kept = [other for other in kept if not beats(size, other)] + [size]
    return kept


def _flattened(function: Function, sizes: Iterable[Size]) -> list[Size]:
    parts: set[Size] = set()
    for size in sizes:
        atom = as_atom(size)
        parts.update(atom.arguments if atom and atom.function is function else [size])
    return sorted(parts, key=order)


def broadcast(*sizes: Size) -> Size:
    """The size to which these broadcast, in a run where they do. Not their maximum: 0 and 1 give 0."""
    parts = {size for size in sizes if size != 1}
    if len(parts) < 2:
        return parts.pop() if parts else 1
    memo, key = memo_of(*parts), frozenset(parts)
    if key not in memo:
        memo[key] = _broadcast(key)
    return memo[key]  # type: ignore[no-any-return]


def _broadcast(sizes: frozenset[Size]) -> Size:
    kept = _flattened(BROADCAST, sizes)
    for size in kept:  # constants come first
        if differ(size, 1):
            return size
    for size in kept[::-1]:
        atom = as_atom(size)
        is_symbol = atom is not None and atom.function is None
        if not is_symbol and any(other is not size and _is_one_with(size, other) for other in kept):
            kept.remove(size)
    lows, highs = zip(*map(bounds, kept), strict=True)
    return kept[0] if len(kept) == 1 else applied(BROADCAST, kept, max(min(lows), 0), max(highs))


def _is_one_with(size: Size, other: Size) -> bool:
    """Whether `size` is 1 whenever `other` is, so that it never decides what the two broadcast to."""
    atom = as_atom(size)
    if atom and atom.function and other in atom.arguments:
        return atom.function.build(*(1 if part == other else part for part in atom.arguments)) == 1
    constant = terms_of(other).get((), 0)
    lone = as_atom(other - constant)
    if lone is None or lone.function or not lone.low <= 1 - constant <= lone.high:
        return False
    return lone in symbols(size) and substitute(size, {lone: 1 - constant}) == 1


def nonzero_or(size: Size, other: Size) -> Size:
    """`size`, or `other` where that is 0. A reshape reads its target so."""
    if size == 0:
        return other
    if other == 0 or differ(size, 0) or is_zero_with(other, size):
        return size
    (low, high), (other_low, other_high) = bounds(size), bounds(other)
    return applied(NONZERO_OR, (size, other), min(low or 1, other_low), max(high, other_high))


def is_zero_with(size: Size, other: Size) -> bool:
    """Whether `size` is 0 whenever `other` is."""
    if exact_quotient(size, other) is not None:
        return True
    terms = terms_of(other)
    if len(terms) != 1 or not (factors := next(iter(terms))):
        return False
    return all(substitute(size, {atom: 0}) == 0 for atom in factors)


def is_equal(a: Size, b: Size) -> Size:
    if a == b or differ(a, b):
        return int(a == b)
    return applied(IS_ZERO, [min(a - b, b - a, key=order)], 0, 1)


def is_at_most(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return 1
    return 0 if at_most(b + 1, a) else applied(NOT_NEGATIVE, [b - a], 0, 1)


def select(condition: Size, a: Size, b: Size) -> Size:
    """`a` where the condition is not 0, and `b` where it is."""
    if a == b or differ(condition, 0):
        return a
    if condition == 0:
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return applied(SELECT, (condition, a, b), min(a_low, b_low), max(a_high, b_high))


def wrapped(size: Size, low: Size, high: Size) -> Size:
    """What is left of a number in an integer type that holds `low` to `high`."""
    assert isinstance(low, int)
    assert isinstance(high, int)
    if isinstance(size, int):
        return _wrap(size, low, high)
    fits = at_most(low, size) and at_most(size, high)
    return size if fits else applied(WRAP, (size, low, high), low, high)


def scaled(size: Size, numerator: Size, denominator: Size) -> Size:
    """A size times a positive float32, rounded down, with the product taken in float32 as resizing does."""
    assert isinstance(numerator, int)
    assert isinstance(denominator, int)
    if isinstance(size, int):
        return _scale(size, numerator, denominator)
    return applied(SCALED, (size, numerator, denominator), 0, LARGEST)


def _floor(a: int, b: int) -> int:
    return a // b if b else 0


def _trunc(a: int, b: int) -> int:
    return _floor(abs(a), abs(b)) * (1 if (a < 0) == (b < 0) else -1)


def _wrap(number: int, low: int, high: int) -> int:
    return (number - low) % (high - low + 1) + low


def _scale(size: int, numerator: int, denominator: int) -> int:
    return int(np.float32(size) * np.float32(numerator / denominator))


FLOOR = Function("floor_div", _floor, floor_div)
TRUNC = Function("trunc_div", _trunc, trunc_div)
MIN = Function("min", min, minimum)
MAX = Function("max", max, maximum)
BROADCAST = Function("broadcast", lambda *sizes: next((size for size in sizes if size != 1), 1), broadcast)
NONZERO_OR = Function("nonzero_or", lambda size, other: size or other, nonzero_or)
IS_ZERO = Function("is_zero", lambda size: int(size == 0), lambda size: is_equal(size, 0))
NOT_NEGATIVE = Function("not_negative", lambda size: int(size >= 0), lambda size: is_at_most(0, size))
SELECT = Function("select", lambda condition, a, b: a if condition else b, select)
WRAP = Function("wrapped", _wrap, wrapped)
SCALED = Function("scaled", _scale, scaled)
