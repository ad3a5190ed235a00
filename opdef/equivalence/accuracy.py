"""Accuracy mode: the verdict on models that are meant to be close, not equal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from opdef.difftest.noise import precision
from opdef.equivalence.error_growth import inspect_layers
from opdef.equivalence.interface import broken_promise
from opdef.equivalence.job import Job
from opdef.equivalence.measures import Bounds, Measured, measure, summary
from opdef.equivalence.proof import SAME_DRAWS
from opdef.equivalence.randomness import alike_draws, random_outputs
from opdef.equivalence.results import Accuracy, Layer, Verification
from opdef.equivalence.trials import Tester, TrialInputs, converted, says_something
from opdef.errors import OpdefError
from opdef.graph import Model


def within(job: Job, bounds: Bounds) -> Verification:
    """Outputs decide, on the given inputs alone if there are any."""
    if not job.first_loads():
        return job.inconclusive(f"the first model cannot be run: {job.refusal}")
    drawn = alike_draws(job.first.side.inferred, job.second.side.inferred)
    job.seen.assumptions = [SAME_DRAWS] if drawn else []
    tester = Tester(job.first, job.second, drawn)
    random = random_outputs(tester.first.side.model)
    parts: dict[str, list[Measured]] = defaultdict(list)
    spoken: set[str] = set()
    fault: tuple[str, str, TrialInputs] | None = None
    worst: tuple[tuple[bool, float], TrialInputs] | None = None
    for inputs, expected, actual in _results(job, tester):
        if isinstance(actual, OpdefError):
            return job.second_failed(actual, inputs)
        job.count(inputs)
        if broken := broken_promise(job.promises, actual):
            return job.differ(f"{broken[1]} on {inputs.title}", inputs, broken[0])
        now = [
            (name, part) for name in tester.outputs for part in measure(expected[name], actual[name], bounds)
        ]
        for name, part in now:
            parts[name].append(part)
        spoken.update(name for name in tester.outputs if says_something(expected[name]))
        faults = [(name, part.fault, inputs) for name, part in now if part.fault]
        fault = fault or next((one for one in faults if one[0] not in random), None)
        if not faults and inputs.kind == "given":
            job.seen.passed.append(inputs.title)
        badness = bool(faults), max((part.absolute for _, part in now), default=0.0)
        worst = (badness, inputs) if worst is None or badness > worst[0] else worst
    if worst is None:
        return job.nothing_ran(tester)
    outputs = tuple(summary(name, parts[name]) for name in tester.outputs)
    job.seen.accuracy, job.seen.bounds = Accuracy(outputs, *_layers(job, tester, worst[1])), str(bounds)
    for one in outputs:
        job.note_output(one.name, one.ok, one.relative, one.absolute)
    if fault:
        name, cause, inputs = fault
        return job.differ(f"output '{name}' is not within {bounds} on {inputs.title}: {cause}", inputs, name)
    if far := [one.name for one in outputs if not one.ok]:
        return job.inconclusive(f"output '{far[0]}' is random, so two runs of it cannot be compared")
    if silent := [name for name in tester.outputs if name not in spoken]:
        return job.inconclusive(f"output '{silent[0]}' was always empty or not finite")
    return job.verdict("agree", basis="tested")


def _results(
    job: Job, tester: Tester
) -> Iterator[tuple[TrialInputs, dict[str, Any], dict[str, Any] | OpdefError]]:
    if job.given:
        yield from tester.results(job.given_sets())
        return
    for _ in job.fall_back():
        yield from tester.results(job.generated_sets(edges=False))


def _layers(job: Job, tester: Tester, inputs: TrialInputs) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    try:
        arrays = converted(inputs.arrays, tester.second.side.declared)
        tensors, layers, overflows = inspect_layers(tester.first, tester.second, inputs.arrays, arrays)
    except OpdefError as error:
        job.seen.notes.append(f"the layers could not be compared: {error}")
        return (), ()
    for tensor in tensors:
        job.note_tensor(tensor)
    return layers, overflows


def differ_in_precision(before: Model, after: Model) -> bool:
    """Whether one model computes in a shorter format than the other. Their dtypes must have been inferred."""

    def formats(model: Model) -> tuple[str, bool, set[str]]:
        dtypes = (value.meta.dtype for value in model.graph.values())
        short = {dtype.name for dtype in dtypes if dtype is not None and "float" in dtype.name}
        return precision(model), any(node.has("quantize", "dequantize") for node in model.graph.walk()), short

    return formats(before) != formats(after)
