"""Whether two results are the same but for rounding."""

import math
from typing import Any, NamedTuple

import numpy as np

from opdef.graph.meta import Array

# Relative tolerances, each some hundreds of roundings wide, or about ten for the short formats.
TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
TOLERANCE |= {"complex128": TOLERANCE["float64"], "complex64": TOLERANCE["float32"]}

_SCALE_SAMPLES = 4096


class Difference(NamedTuple):
    ok: bool
    error: float  # the largest difference, relative to the element and the tensor's scale
    cause: str = ""
    absolute: float = 0.0  # the largest difference
    share: float = 0.0  # of the elements, those that are out of tolerance


def compare(expected: Any, actual: Any, slack: float = 0.0, tolerance: float = 0.0) -> Difference:
    """Compare arrays, or lists or dicts of them. NaN equals NaN, and all but floats must match exactly.

    A float may be off by `TOLERANCE[dtype] * (|expected| + scale) + slack`, or by `tolerance` in place of
    the dtype's if that is wider.
    """
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        return _compare_containers(expected, actual)
    if expected is None or actual is None:
        return Difference(True, 0.0) if expected is actual else _unlike("only one of the two has a value")
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return _unlike(f"its shape is {list(actual.shape)}, not {list(expected.shape)}")
    if expected.dtype.kind in "OSU" and actual.dtype.kind in "OSU":
        return _judged(expected, actual, expected != actual, 1.0, 1.0)
    if expected.dtype != actual.dtype:
        return _unlike(f"its dtype is {actual.dtype}, not {expected.dtype}")
    if np.array_equal(expected, actual):
        return Difference(True, 0.0)
    with np.errstate(all="ignore"):
        return _compare_numbers(expected, actual, slack, tolerance)


def scale(array: Array) -> float:
    """A tensor's typical size: the 90th percentile of its non-zero magnitudes, which ignores outliers."""
    flat = array.reshape(-1)
    for part in (flat[:: flat.size // _SCALE_SAMPLES | 1], flat):
        sizes = np.abs(_widened(part))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if sizes.size:
            rank = int(0.9 * (sizes.size - 1))
            return float(np.partition(sizes, rank)[rank])
    return 0.0


def _compare_numbers(expected: Array, actual: Array, slack: float, tolerance: float) -> Difference:
    left, right = _widened(expected), _widened(actual)
    gap, size = np.abs(left - right), np.abs(left)
    if not np.isfinite(gap.max()):
        same = (left == right) | (np.isnan(left) & np.isnan(right))
        gap = np.where(same, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
        size = np.nan_to_num(size, nan=0, posinf=0)
    # Devices differ in whether they flush the smallest numbers to zero.
    size += max(scale(expected), 1e-33)
    error, absolute = float((gap / size).max()), float(gap.max())
    if expected.dtype.name not in TOLERANCE:
        wrong = (expected != actual) & ~(np.isnan(left) & np.isnan(right))
    else:
        tolerance = max(tolerance, TOLERANCE[expected.dtype.name])
        wrong = error > tolerance and gap > tolerance * size + slack
    return _judged(expected, actual, wrong, error, absolute, gap)


def _judged(
    expected: Array, actual: Array, wrong: Any, error: float, absolute: float, gap: Any = 1
) -> Difference:
    count = int(np.count_nonzero(wrong))
    if not count:
        return (
            Difference(True, 0.0) if expected.dtype.kind in "OSU" else Difference(True, error, "", absolute)
        )
    worst = np.unravel_index(np.argmax(np.where(wrong, gap + 1, 0)), expected.shape)
    cause = (
        f"{count} of {expected.size} values differ; at {[int(i) for i in worst]} it is {actual[worst]!s}, "
        f"not {expected[worst]!s}"
    )
    return Difference(False, error, cause, absolute, count / expected.size)


def _compare_containers(expected: Any, actual: Any) -> Difference:
    if type(expected) is not type(actual) or len(expected) != len(actual):
        return _unlike("it is a sequence or map of another kind or length")
    if isinstance(expected, dict):
        if expected.keys() != actual.keys():
            return _unlike("it is a map with other keys")
        # The values of a map arrive as Python floats, but were computed in 32 bits.
        expected, actual = ([_narrowed(one[key]) for key in expected] for one in (expected, actual))
    parts = list(map(compare, expected, actual))
    return max(parts, key=lambda part: (not part.ok, part.error), default=Difference(True, 0.0))


def _narrowed(value: Any) -> Any:
    return np.float32(value) if isinstance(value, float) else value


def _widened(array: Array) -> Array:
    if array.dtype.kind == "c" or array.dtype == np.float32:
        return array
    return array.astype(np.float64)


def _unlike(cause: str) -> Difference:
    return Difference(False, math.inf, cause, math.inf, 1.0)
