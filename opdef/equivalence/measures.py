"""How close two outputs are, and whether that is within the bounds that were asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.compare import TOLERANCE, Difference, Mismatch, compare, gaps, members, widened
from opdef.equivalence.results import OutputAccuracy
from opdef.errors import InputError
from opdef.graph.meta import Array

# Numbers this far below zero are masks, which say nothing of the values beside them.
_MASK = -9e3


@dataclass(frozen=True)
class Bounds:
    """An element may be off by `atol + rtol * |expected|`. With `min_cosine` alone, a float has no bound."""

    atol: float | None = None
    rtol: float | None = None
    min_cosine: float | None = None

    def __post_init__(self) -> None:
        for name, bound in vars(self).items():
            most, legal = (1, "from 0 to 1") if name == "min_cosine" else (1e308, "that is finite, 0 or more")
            if bound is not None and not (isinstance(bound, Real) and 0 <= float(bound) <= most):
                raise InputError(f"{name} is {bound!r}; it must be a number {legal}")

    def __bool__(self) -> bool:
        return any(bound is not None for bound in vars(self).values())

    def __str__(self) -> str:
        named = {"atol": self.atol, "rtol": self.rtol, "cosine": self.min_cosine}
        return " and ".join(f"{name} {bound}" for name, bound in named.items() if bound is not None)


class Measured(NamedTuple):
    """One output on one set of inputs."""

    fault: str  # which bound it breaks, if any
    absolute: float
    relative: float
    cosine: float | None = None
    rows: int = 0
    same_top1: int = 0


def measure(expected: Any, actual: Any, bounds: Bounds) -> Iterator[Measured]:
    """A measurement for each tensor in an output."""
    if isinstance(expected, list | dict) and (pairs := members(expected, actual)) is not None:
        yield from (one for pair in pairs for one in measure(*pair, bounds))
        return
    are_floats = all(
        getattr(getattr(one, "dtype", ""), "name", "") in TOLERANCE for one in (expected, actual)
    )
    if are_floats:
        wide = np.result_type(widened(np.asarray(expected)), np.float64)
        expected, actual = np.asarray(expected).astype(wide), np.asarray(actual).astype(wide)
    plain = compare(expected, actual)
    is_number = isinstance(expected, np.ndarray) and expected.dtype.kind not in "OSU"
    if plain.kind not in (None, Mismatch.VALUES) or not is_number or not expected.size:
        yield Measured(plain.cause, plain.absolute, plain.error)
        return
    gap, size = gaps(expected, actual), np.nan_to_num(np.abs(widened(expected)), posinf=0)
    relative = float((gap[size > 0] / size[size > 0]).max(initial=0))
    similarity = cosine(expected, actual) if are_floats else None
    by_element = bounds.atol is not None or bounds.rtol is not None or not are_floats
    excess = gap - (bounds.atol or 0) - (bounds.rtol or 0) * size
    fault = ""
    if by_element and (wrong := int(np.count_nonzero(excess > 0))):
        at = tuple(map(int, np.unravel_index(np.argmax(excess), gap.shape)))
        shown = (f"{one[at]:.6g}" if are_floats else one[at] for one in (expected, actual))
        fault = Difference(Mismatch.VALUES, 0, 0, wrong, gap.size, at, *shown).cause
    elif bounds.min_cosine is not None and similarity is not None and similarity < bounds.min_cosine:
        fault = f"its cosine is {similarity:.8g}, below {bounds.min_cosine}"
    rows = same = 0
    if are_floats and expected.ndim in (2, 3) and expected.shape[-1] > 1 and expected.dtype.kind == "f":
        agrees = expected.argmax(-1) == actual.argmax(-1)
        rows, same = agrees.size, int(agrees.sum())
    yield Measured(fault, float(gap.max()), relative, similarity, rows, same)


def unmasked(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Both, flat, without the masks and the NaNs and infinities that they share."""
    left, right = expected.reshape(-1), actual.reshape(-1)
    shared = ~np.isfinite(left) & ((left == right) | (np.isnan(left) & np.isnan(right)))
    masks = (left.real < _MASK) & (right.real < _MASK)
    others = np.abs(left[~masks & ~shared])
    if others.size and others.max() < -_MASK / 10:  # or else they are ordinary values of a large tensor
        shared |= masks
    return left[~shared], right[~shared]


def cosine(expected: Array, actual: Array) -> float:
    left, right = unmasked(expected, actual)
    if np.array_equal(left, right):
        return 1.0
    with np.errstate(all="ignore"):
        found = float(np.vdot(left, right).real / np.linalg.norm(left) / np.linalg.norm(right))
    return min(found, 1.0) if math.isfinite(found) else 0.0


def summary(name: str, parts: list[Measured]) -> OutputAccuracy:
    cosines = [part.cosine for part in parts if part.cosine is not None]
    rows = sum(part.rows for part in parts)
    return OutputAccuracy(
        name,
        not any(part.fault for part in parts),
        max((part.absolute for part in parts), default=0.0),
        max((part.relative for part in parts), default=0.0),
        min(cosines, default=None),
        sum(part.same_top1 for part in parts) / rows if rows else None,
    )
