"""The one noise model: how far rounding alone can move a result.

Run the original again on each of `nudged(model, inputs)`, and give those results to `weigh`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.compare import (
    TOLERANCE,
    Difference,
    Mismatch,
    compare,
    gaps,
    magnitudes,
    members,
    scales,
    slice_peaks,
    widened,
)
from opdef.graph import Model, Node, Value, Weight
from opdef.graph.meta import Array
from opdef.registry.traits import Trait

# How far a number is nudged, relative to its size, by the shortest format that the model computes in.
NUDGE = {"float64": 4e-15, "float32": 1e-6, "float16": 2e-3, "bfloat16": 1.6e-2}
NUDGED_RUNS = 6
# A result may differ by this many times what the nudges move it...
NOISE_FACTOR = 8
# ...but once that is past this share of its size, agreeing would mean nothing.
MAX_NOISE = 0.05
# A larger weight is left alone, to save memory: the smaller ones around it give noise enough.
MAX_NUDGED_ELEMENTS = 1 << 20
MAX_EXACT = 256  # every float format holds the whole numbers up to this

_ARITHMETIC: tuple[Trait, ...] = ("elementwise", "reduction", "convolution", "product", "normalization")


class Outcome(IntEnum):
    """From best to worst."""

    SAME = 0  # within tolerance
    ROUNDING = 1  # out of tolerance, but small, and rounding moves the original as far
    NOISY = 2  # far apart, but rounding moves the original as far, so the comparison shows nothing
    DIFFERENT = 3  # further apart than rounding explains


class Weighed(NamedTuple):
    outcome: Outcome
    difference: Difference  # if DIFFERENT, what rounding leaves unexplained
    allowed: float = 0.0  # the largest absolute error that rounding explains at the worst element


def weigh(
    expected: Any, actual: Any, others: Sequence[Any], tolerance: float = 0.0, *, finite_only: bool = False
) -> Weighed:
    """Judge a result, given what the original gave on each nudged run."""
    plain = compare(expected, actual, tolerance=tolerance, finite_only=finite_only)
    if plain.ok:
        return Weighed(Outcome.SAME, plain)
    if plain.kind is not Mismatch.VALUES:
        # Rounding can change a shape that depends on the data, such as a count of detections.
        varies = any(compare(expected, other).kind is plain.kind for other in others)
        return Weighed(Outcome.NOISY if varies else Outcome.DIFFERENT, plain)
    if isinstance(expected, list | dict):
        alike = [pairs for other in others if (pairs := members(expected, other))]
        parts = (
            weigh(*pair, [one[i][1] for one in alike], tolerance, finite_only=finite_only)
            for i, pair in enumerate(members(expected, actual) or ())
        )
        return max(parts, key=lambda part: part.outcome)
    expected, actual = np.asarray(expected), np.asarray(actual)
    arrays = [np.asarray(other) for other in others if other is not None]
    if arrays and all(other.shape != expected.shape for other in arrays):
        return Weighed(Outcome.NOISY, plain)  # rounding changes even its shape
    slack = _slack(expected, arrays)
    left = compare(expected, actual, slack, tolerance, finite_only=finite_only)
    if expected.dtype.name not in TOLERANCE:
        return Weighed(Outcome.NOISY, plain) if left.ok else Weighed(Outcome.DIFFERENT, left)
    size = magnitudes(expected).astype(np.float64) + scales(expected)
    allowed = np.broadcast_to(slack + max(tolerance, TOLERANCE[expected.dtype.name]) * size, expected.shape)
    if not left.ok:
        return Weighed(Outcome.DIFFERENT, left, float(allowed[left.at]))
    far = compare(expected, actual, tolerance=max(MAX_NOISE, tolerance), finite_only=finite_only)
    if far.ok:
        return Weighed(Outcome.ROUNDING, plain, float(allowed[plain.at]))
    return Weighed(Outcome.NOISY, far, float(allowed[far.at]))


def _slack(expected: Array, others: list[Array]) -> Array:
    """For each element, the error that rounding explains."""
    moved = np.zeros(expected.shape)
    for other in others:
        if other.shape == expected.shape:
            moved = np.maximum(moved, gaps(expected, other))
    if expected.dtype.name not in TOLERANCE:
        # An index or a flag that flips at all can flip to anything. Its neighbours get no allowance.
        return np.where(moved > 0, np.inf, 0)
    # A few runs miss some elements, so neighbours share their noise. They do not share the noise that is
    # only an element's own size, as in a mask of -1e9, nor a jump to NaN or infinity.
    is_shared = np.isfinite(moved) & (moved > TOLERANCE[expected.dtype.name] / 10 * magnitudes(expected))
    return np.asarray(NOISE_FACTOR * np.maximum(moved, slice_peaks(np.where(is_shared, moved, 0))))


def precision(model: Model, among: Iterable[Node] | None = None) -> str:
    """The shortest floating format that the model does arithmetic in, or some of its nodes do.

    Its dtypes must have been inferred.
    """
    nodes = (
        node
        for node in (model.graph.walk() if among is None else among)
        if not node.has("cast", "copy", "constant", "layout")
    )
    dtypes = {value.meta.dtype for node in nodes for value in node.output_values}
    names = {dtype.name for dtype in dtypes if dtype is not None}
    return max(names & NUDGE.keys(), key=NUDGE.__getitem__, default="float32")


def nudged(
    model: Model, inputs: Mapping[str, Any], runs: int = NUDGED_RUNS
) -> Iterator[tuple[Model, dict[str, Any]]]:
    """Copies of the model and its inputs in which the operands of arithmetic have moved by a few roundings.

    Each second copy moves the opposite way from the one before. A number that is only moved about or
    compared stays exact, since no rewrite can round it.
    """
    size = NUDGE[precision(model)]
    for run in range(runs):
        step, seed = size * (-1) ** run, run // 2
        copy, feeds = model.copy(), dict(inputs)
        for number, value in enumerate(copy.graph.inputs):
            if value.name in feeds and any(_rounds(user, value) for user in value.users):
                feeds[value.name] = _moved(feeds[value.name], step, (seed, 0, number))
        count = 0
        for graph in copy.graph.graphs():
            for value in [one for one in graph.weights if _is_small_float(one)]:
                # Each user gets a copy of its own, or adding and subtracting an offset would show no noise.
                for user in [user for user in value.users if _rounds(user, value) and not _is_exact(user)]:
                    count += 1
                    weight = Weight(partial(_moved, value.const, step, (seed, 1, count)))
                    if len(value.users) == 1:
                        value.weight = weight
                    else:
                        twin = Value(f"{value.name}.nudged{count}", value.meta, weight)
                        graph.weights[twin] = None
                        _rewire(user, value, twin)
        yield copy, feeds


def _is_small_float(value: Value) -> bool:
    dtype = value.meta.dtype
    is_float = dtype is not None and dtype.name in NUDGE
    return value.is_const and is_float and (value.meta.size or 0) <= MAX_NUDGED_ELEMENTS


def _rounds(user: Node, value: Value) -> bool:
    """Whether this use leads to arithmetic, directly or through ops that only move the value."""
    uses, seen = [(user, value)], {user}
    for node, operand in uses:
        if node is node.graph.result or node.has("step") or operand in node.operands("reads_shape"):
            continue
        if any(operand in node.operands(trait) for trait in ("layout", "cast", "copy", "picks")):
            further = {one: out for out in node.output_values for one in out.users if one not in seen}
            seen.update(further)
            uses += further.items()
        elif node.has(*_ARITHMETIC):
            is_exponent = node.has("singular") and not node.has("divisor")
            if not is_exponent or operand in node.operands("singular"):
                return True
        # A few numbers beside the data are settings, such as the scales of a resize.
        elif operand is node.input_values[0] or operand.meta.size is None or operand.meta.size > 8:
            return True
    return False


def _is_exact(node: Node) -> bool:
    """Whether it only combines whole numbers, as `1 - mask` does.

    A nudge there is no rounding error: a cast to bool would turn it into another mask.
    """
    if not node.has("elementwise") or node.has("divisor"):
        return False
    pending, seen = list(node.input_values), set(node.input_values)
    for value in pending:
        source, dtype = value.producer, value.meta.dtype
        if dtype is not None and dtype.kind in "biu":
            continue
        if value.is_const:
            if not _holds_whole_numbers(value):
                return False
        elif source is None or source.blocks or not _makes_no_new_numbers(source):
            return False
        else:
            further = [one for one in source.input_values if one not in seen]
            seen.update(further)
            pending += further
    return True


def _holds_whole_numbers(value: Value) -> bool:
    if not _is_small_float(value) or (array := value.const) is None:
        return False
    wide = widened(array)
    return bool(np.all((wide == np.round(wide)) & (np.abs(wide) <= MAX_EXACT)))


def _makes_no_new_numbers(node: Node) -> bool:
    """It moves or casts its operands, or fills a shape with one number."""
    is_fill = all(one.meta.dtype is not None and one.meta.dtype.kind == "i" for one in node.input_values)
    return node.has("layout", "cast", "copy") or (is_fill and not node.has("dequantize", *_ARITHMETIC))


def _rewire(user: Node, old: Value, new: Value) -> None:
    user.inputs = {
        slot: tuple(new if value is old else value for value in values)
        for slot, values in user.inputs.items()
    }
    del old.users[user]
    new.users[user] = None


def _moved(array: Any, step: float, seed: tuple[int, ...]) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.name not in NUDGE:
        return array
    steps = np.random.default_rng(seed).choice(np.array([-1, -0.5, 0.5, 1], np.float32), array.shape)
    with np.errstate(all="ignore"):
        wide = widened(array)
        moved = np.asarray(wide + wide * (step * steps)).astype(array.dtype)
    return np.where(np.isfinite(widened(moved)), moved, array)
