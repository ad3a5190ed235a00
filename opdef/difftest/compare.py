"""The one comparer: whether two results are the same but for rounding, and if not, how they differ."""

import math
from enum import Enum
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from opdef.graph.meta import Array

# Relative tolerances, each some hundreds of roundings wide, or about ten for the short formats.
TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
TOLERANCE |= {"complex128": TOLERANCE["float64"], "complex64": TOLERANCE["float32"]}

# Magnitudes that lie this many times apart, with none between, are on different scales.
SCALE_GAP = 100
# A row, column or channel needs this many elements to have a scale of its own.
MIN_SLICE = 4
_SCALE_SAMPLES = 4096


class Mismatch(Enum):
    MISSING = "missing"  # only one of the two has a value
    CONTAINER = "container"  # a sequence or map of another kind or length, or with other keys
    SHAPE = "shape"
    DTYPE = "dtype"
    VALUES = "values"


class Difference(NamedTuple):
    kind: Mismatch | None = None  # None if the two are within tolerance
    error: float = 0.0  # the largest difference, relative to the element and its scale
    absolute: float = 0.0  # the largest difference
    wrong: int = 0  # how many elements are out of tolerance...
    size: int = 0  # ...among this many
    at: tuple[int, ...] = ()  # the index of the worst of them
    expected: Any = None  # the two elements at that index, or the two shapes or dtypes
    actual: Any = None

    @property
    def ok(self) -> bool:
        return self.kind is None

    @property
    def share(self) -> float:
        """Of the elements, those that are out of tolerance."""
        return self.wrong / self.size if self.kind is Mismatch.VALUES else float(not self.ok)

    @property
    def cause(self) -> str:
        """The difference in words, for people only."""
        match self.kind:
            case None:
                return ""
            case Mismatch.MISSING:
                return "only one of the two has a value"
            case Mismatch.CONTAINER:
                return "it is a sequence or map of another kind, length or keys"
            case Mismatch.VALUES:
                place = f"at {list(self.at)} it is {self.actual!s}, not {self.expected!s}"
                return f"{self.wrong} of {self.size} values differ; {place}"
        return f"its {self.kind.value} is {self.actual}, not {self.expected}"


def compare(
    expected: Any,
    actual: Any,
    slack: float | Array = 0.0,
    tolerance: float = 0.0,
    *,
    finite_only: bool = False,
) -> Difference:
    """Compare arrays, or lists or dicts of them. NaN equals NaN.

    A float may be off by `TOLERANCE[dtype] * (|expected| + scales(expected)) + slack`, with `tolerance` in
    place of the dtype's if that is wider. Other numbers may be off by `slack` alone. `finite_only` skips
    the elements at which `expected` is NaN or infinite.
    """
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        if (pairs := members(expected, actual)) is None:
            return _unlike(Mismatch.CONTAINER)
        parts = (compare(*pair, slack, tolerance, finite_only=finite_only) for pair in pairs)
        return max(parts, key=lambda part: (not part.ok, part.error), default=Difference())
    if expected is None or actual is None:
        return Difference() if expected is actual else _unlike(Mismatch.MISSING)
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return _unlike(Mismatch.SHAPE, list(expected.shape), list(actual.shape))
    is_text = expected.dtype.kind in "OSU" and actual.dtype.kind in "OSU"
    if expected.dtype != actual.dtype and not is_text:
        return _unlike(Mismatch.DTYPE, expected.dtype, actual.dtype)
    if np.array_equal(expected, actual):
        return Difference(size=expected.size)
    gap = gaps(expected, actual)
    if is_text:
        return _located(Difference(error=1.0, absolute=1.0), expected, actual, gap > 0, gap)
    if finite_only:
        gap = np.where(np.isfinite(widened(expected)), gap, 0)
    with np.errstate(all="ignore"):
        size = magnitudes(expected).astype(np.float64) + scales(expected)
        errors = np.where(np.isinf(gap), np.inf, gap / size)
        is_float = expected.dtype.name in TOLERANCE
        allowed = max(tolerance, TOLERANCE[expected.dtype.name]) * size if is_float else 0
        wrong = gap > allowed + slack
    found = Difference(error=float(errors.max()), absolute=float(gap.max()))
    return _located(found, expected, actual, wrong, errors)


def members(expected: Any, actual: Any) -> list[tuple[Any, Any]] | None:
    """The matching members of two sequences or maps, or None if they do not match up."""
    if type(expected) is not type(actual) or len(expected) != len(actual):
        return None
    if isinstance(expected, list):
        return list(zip(expected, actual, strict=True))
    if expected.keys() != actual.keys():
        return None
    return [(_narrowed(expected[key]), _narrowed(actual[key])) for key in expected]


def gaps(expected: Array, actual: Array) -> Array:
    """How far apart each pair of elements is: infinite where only one is NaN, and 1 for unequal text."""
    if expected.dtype.kind in "OSU":
        return np.asarray(expected != actual, np.float64)
    left, right = widened(expected), widened(actual)
    with np.errstate(all="ignore"):
        gap = np.asarray(np.abs(left - right))
    if expected.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        return np.asarray(np.maximum(gap, expected != actual))
    if not np.isfinite(gap.max(initial=0)):
        same = (left == right) | (np.isnan(left) & np.isnan(right))
        gap = np.where(same, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
    return gap


def scales(array: Array) -> Array:
    """For each element, the size of the numbers that it stands among, against which rounding is judged.

    It is the tensor's scale, or the largest magnitude in the element's own row, column or channel if that
    is less. So boxes of 640 do not hide the scores beside them.
    """
    # Devices differ in whether they flush the smallest numbers to zero.
    least = 6e-5 if array.dtype == np.float16 else 1e-33
    typical, peaks = max(scale(array), least), slice_peaks(magnitudes(array))
    return np.where(peaks > 0, np.clip(peaks, least, typical), typical)


def scale(array: Array) -> float:
    """A tensor's typical size: the median of its non-zero magnitudes, among those on its smallest scale.

    So a mask of -1e9 does not hide the logits beside it, however few they are.
    """
    sizes = magnitudes(array).reshape(-1)
    sizes = sizes[sizes > 0]
    while sizes.size:
        sample = np.sort(np.append(sizes[:: sizes.size // _SCALE_SAMPLES | 1], sizes.min()))
        breaks = np.flatnonzero(sample[1:] / SCALE_GAP > sample[:-1])
        if not breaks.size:
            return float(sample[sample.size // 2])
        # The sample may have skipped what lies in the gap, so look at all of it.
        below = sizes[sizes < sample[breaks[0] + 1]]
        if below.max() < sample[breaks[0] + 1] / SCALE_GAP:
            sizes = below
        else:
            return float(sample[sample.size // 2])
    return 0.0


def slice_peaks(sizes: Array) -> Array:
    """For each element, the least of the maxima of the slices through it, one slice for each axis."""
    peaks = np.asarray(sizes.max(initial=0))
    for axis, length in enumerate(sizes.shape):
        if length > 1 and sizes.size >= MIN_SLICE * length:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            peaks = np.minimum(peaks, sizes.max(others, keepdims=True))
    return peaks


def magnitudes(array: Array) -> Array:
    """Absolute values, with 0 for NaN and infinity."""
    return np.asarray(np.nan_to_num(np.abs(widened(array)), nan=0, posinf=0))


def holds_floats(result: Any) -> TypeGuard[Array]:
    """Whether it is an array whose elements may be off by rounding."""
    return isinstance(result, np.ndarray) and result.dtype.name in TOLERANCE


def widened(array: Array) -> Array:
    return array if array.dtype.kind == "c" or array.dtype == np.float32 else array.astype(np.float64)


def _located(found: Difference, expected: Array, actual: Array, wrong: Array, errors: Array) -> Difference:
    count = int(np.count_nonzero(wrong))
    if not count:
        return found._replace(size=expected.size)
    at = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, errors, -1)), expected.shape)))
    return Difference(
        Mismatch.VALUES, found.error, found.absolute, count, expected.size, at, expected[at], actual[at]
    )


def _narrowed(value: Any) -> Any:
    """The values of a map arrive as Python floats, but were computed in 32 bits."""
    return np.float32(value) if isinstance(value, float) else value


def _unlike(kind: Mismatch, expected: Any = None, actual: Any = None) -> Difference:
    return Difference(kind, math.inf, math.inf, expected=expected, actual=actual)
