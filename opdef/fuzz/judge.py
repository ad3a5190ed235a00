"""Telling a wrong result from rounding, an ill-conditioned graph and randomness."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opdef.fuzz.case import Evidence, Trial
from opdef.fuzz.mutations.fit import CASTS
from opdef.fuzz.oracles import Arrays, Runner
from opdef.fuzz.specimen import operands, result
from opdef.fuzz.subject import Run, Subject
from opdef.graph import Model, Value, Weight
from opdef.graph.meta import Array

# A float output is wrong only past this share of its largest value, or of 1 if that is more.
TOLERANCE, HALF_TOLERANCE = 2e-3, 5e-2
# How far every float is nudged, and how many times what that moves an output is put down to rounding.
NUDGE, HALF_NUDGE, NOISE_MARGIN = 2e-6, 2e-3, 10
NUDGED_PAIRS = 3
RANDOM_RUNS = 12

# After its first operand, each of these takes floats that must stay exact.
_EXACT_OPERANDS = {"Pow", "pow", "elementwise_pow", "Resize", "Upsample", "Range"}


def judge(subject: Subject, runner: Runner, only: int | None = None) -> Trial | None:
    """The first fault that the target's result shows, on any of the runs or `only` on that one."""
    # Some tools turn every overridable initializer into a constant, and say so by dropping the input.
    frozen = {value.name for value in subject.model.graph.inputs if value.overridable} - set(runner.inputs)
    for index, run in enumerate(subject.runs):
        if only not in (None, index) or frozen.intersection(run.feeds):
            continue
        fault = _fault(subject, run, runner)
        if fault and subject.is_defined(run):
            return fault._replace(evidence=fault.evidence._replace(inputs=index))
    return None


def _fault(subject: Subject, run: Run, runner: Runner) -> Trial | None:
    def rerun() -> Arrays:
        outputs = runner.run(run.feeds)
        # Paddle's own passes rename the outputs of a legacy file.
        renamed = subject.format == "pdmodel" and len(outputs) == len(run.outputs)
        return dict(zip(run.outputs, outputs.values(), strict=True)) if renamed else outputs

    try:
        outputs = rerun()
    except Exception as error:
        return Trial("invalid", f"the result does not run: {error}")
    for name, expected in run.outputs.items():
        actual, evidence = outputs.get(name), Evidence(output=name)
        if not isinstance(actual, np.ndarray):
            return Trial("invalid", f"an output is gone: {name}", evidence=evidence)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return Trial("wrong", f"{name} is {_type(actual)}, not {_type(expected)}", evidence=evidence)
        error_size = distance(expected, actual)
        if error_size <= least_tolerance(expected):
            continue
        repeats = RANDOM_RUNS if subject.may_be_random else 2
        draws = {subject.runner.run(run.feeds)[name].tobytes() for _ in range(repeats)}
        if draws != {expected.tobytes()}:
            if len(draws) == RANDOM_RUNS and len({rerun()[name].tobytes() for _ in range(RANDOM_RUNS)}) == 1:
                message = f"{name} was random, and is now the same in every run"
                return Trial("wrong", message, evidence=evidence._replace(randomness_lost=True))
        elif error_size > 2 * (tolerance := _tolerance(subject, run, name)):
            message = f"{name} is off by {error_size:.3g}, where rounding explains at most {tolerance:.2g}"
            return Trial("wrong", message, evidence=evidence._replace(tolerance=tolerance))
    return None


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def distance(expected: Array, actual: Array) -> float:
    """The largest difference, over the elements at which the original is finite."""
    if np.array_equal(expected, actual):
        return 0.0
    if expected.shape != actual.shape or expected.dtype.kind in "OSU":
        return math.inf
    known = np.isfinite(expected)
    gaps = np.abs(expected[known].astype(np.float64) - actual[known].astype(np.float64))
    return float(np.nan_to_num(gaps, nan=math.inf, posinf=math.inf).max(initial=0))


def _largest(array: Array) -> float:
    """Infinities and the lowest float, which graphs use as fillers, say nothing of the scale."""
    sizes = np.abs(array.astype(np.float64))
    return float(sizes[sizes < 1e30].max(initial=0))


def least_tolerance(expected: Array) -> float:
    if expected.dtype.kind != "f":
        return 0.0
    return (HALF_TOLERANCE if expected.dtype == np.float16 else TOLERANCE) * max(_largest(expected), 1.0)


def _tolerance(subject: Subject, run: Run, name: str) -> float:
    """How far a valid rewrite could move an output on this run: infinite if that cannot be bounded."""
    expected = run.outputs[name]
    position = list(run.outputs).index(name)
    try:
        tensors = _every_tensor(subject, run)
        if not _is_tame(subject.model, tensors):
            return math.inf
        is_half = any(array.dtype == np.float16 for array in tensors.values())
        nudge = HALF_NUDGE if is_half else NUDGE
        noise = max(distance(expected, outputs[position]) for outputs in _nudged(subject, run, nudge))
    except Exception:  # the oracle's errors have no common base
        return math.inf
    bounds = [least_tolerance(expected), NOISE_MARGIN * noise]
    if expected.dtype.kind == "f":
        inner = max(_largest(array) for array in tensors.values() if array.dtype.kind == "f")
        bounds += [NOISE_MARGIN * nudge * inner, HALF_TOLERANCE * is_half * max(_largest(expected), 1.0)]
    return max(bounds)


def _every_tensor(subject: Subject, run: Run) -> dict[str, Array]:
    model = subject.model.copy()
    model.graph.outputs = list(dict.fromkeys([*model.graph.outputs, *map(result, model.graph)]))
    model.output_names = [value.name for value in model.graph.outputs]
    outputs = subject.run_variant(model, run.feeds)
    return {**run.feeds, **dict(zip(model.output_names, outputs, strict=True))}


def _is_tame(model: Model, tensors: Mapping[str, Array]) -> bool:
    """False if the original overflows, underflows, or casts a number to a type that cannot hold it."""
    constants = [value.weight.array for value in model.graph.weights if value.weight]
    settings = [value for node in model.graph for value in node.attrs.values() if isinstance(value, float)]
    has_infinity = any(np.isinf(data).any() for data in (*filter(_is_float, constants), np.array(settings)))
    for array in filter(_is_float, tensors.values()):
        if np.isnan(array).any() or (np.isinf(array).any() and not has_infinity):
            return False
        if ((array != 0) & (np.abs(array) < np.finfo(array.dtype).tiny)).any():
            return False
    for node in model.graph:
        if node.type in CASTS and (target := tensors[result(node).name]).dtype.kind in "iu":
            source = operands(node)[0]
            data = tensors.get(source.name, source.weight.array if source.weight else target)
            if _is_float(data) and (np.trunc(data) != target).any():
                return False
    return True


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f"


def _nudged(subject: Subject, run: Run, nudge: float) -> Iterator[list[Array]]:
    """The outputs with every float input and constant moved by a few roundings, each way in turn."""
    for seed in range(NUDGED_PAIRS):
        for step in (nudge, -nudge):
            random = np.random.default_rng(seed)
            model, feeds = subject.model.copy(), dict(run.feeds)
            for value in filter(_may_move, model.graph.values()):
                if value.name in feeds:
                    feeds[value.name] = _moved(feeds[value.name], step, random)
                elif value.weight is not None:
                    value.weight = Weight(_moved(value.weight.array, step, random))
            yield subject.run_variant(model, feeds)


def _may_move(value: Value) -> bool:
    return not any(user.type in _EXACT_OPERANDS and value in operands(user)[1:] for user in value.users)


def _moved(array: Array, step: float, random: Any) -> Array:
    if not _is_float(array):
        return array
    return np.asarray(array * (1 + step * random.choice([-1, -0.5, 0.5, 1], array.shape)), array.dtype)
