"""Telling a wrong result from rounding, an ill-conditioned graph and randomness."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from opdef.difftest import noise
from opdef.difftest.compare import TOLERANCE, Difference, Mismatch, compare, gaps, magnitudes
from opdef.fuzz.case import Arrays, Evidence, Rejected, Symptom, TrialResult
from opdef.fuzz.mutant import operands, result
from opdef.fuzz.oracle import Baseline, LoadedModel, OracleRun
from opdef.graph import Model, Node
from opdef.graph.conformance import is_random
from opdef.graph.meta import Array

# Wider than `verify` allows, as fused kernels approximate, and a false finding costs its reader dearly.
LEAST_TOLERANCE = 2e-3
MARGIN = 2  # a result is wrong only this far past what rounding explains, so that its script is not flaky
RANDOM_RUNS = 12
MAX_REQUANTISED = 0.25  # the share of elements that may land on the next quantisation step

_VANISHING, _SATURATING = 1e-2, 40
_ABSORBED = 1e-6  # beside 1, such a number is lost in rounding
_WHOLE_FLOATS = 2**53  # float64, in which a kernel may compute a power, holds every integer up to this
_FILLER = 1e30  # graphs use larger numbers as masks, which say nothing of the scale


def failure(symptom: Symptom, message: str, evidence: Evidence | None = None) -> TrialResult:
    """Errors that differ only in names and numbers have one origin."""
    origin = (
        re.sub(r"""'.*?'|".*?"|\(.*?\)|\S*\d\S*""", "", message)[:160]
        if symptom.verdict == "invalid"
        else None
    )
    return TrialResult(symptom=symptom, message=message, evidence=evidence, origin=origin)


def judge(baseline: Baseline, runner: LoadedModel, runs: Iterable[OracleRun]) -> TrialResult:
    """The first fault that the target's result shows. Raises Rejected if a difference cannot be judged."""
    # Some tools turn every overridable initializer into a constant, and say so by dropping the input.
    frozen = {value.name for value in baseline.model.graph.inputs if value.overridable} - {
        *runner.session.inputs
    }
    for run in runs:
        if (
            frozen.isdisjoint(run.feeds)
            and (fault := _fault(baseline, run, runner))
            and baseline.is_defined(run)
        ):
            return fault
    return TrialResult()


def _fault(baseline: Baseline, run: OracleRun, runner: LoadedModel) -> TrialResult | None:
    try:
        outputs = runner.run(run.feeds)
    except Rejected as error:
        return failure(Symptom.DOES_NOT_RUN, f"the result does not run: {error}", Evidence(run.feeds))
    for name, expected in run.outputs.items():
        if not isinstance(actual := outputs.get(name), np.ndarray):
            return failure(Symptom.OUTPUT_LOST, f"an output is gone: {name}", Evidence(run.feeds, name))
        if compare(expected, actual, tolerance=LEAST_TOLERANCE, finite_only=True).ok:
            continue
        evidence = Evidence(run.feeds, name, expected, actual)
        sources = list(filter(is_random, baseline.model.graph.walk()))
        draws = _draws(baseline.runner, run.feeds, name, RANDOM_RUNS if sources else 2)
        if len(draws) > RANDOM_RUNS // 2 and len(_draws(runner, run.feeds, name, RANDOM_RUNS)) == 1:
            return failure(
                Symptom.RANDOMNESS_LOST, f"{name} was random, and is now the same in every run", evidence
            )
        is_fixed = draws == {_content(expected)} or _is_seeded(baseline, run, name, sources)
        is_other_type = (actual.dtype, actual.ndim) != (expected.dtype, expected.ndim)
        if (is_fixed or is_other_type) and (wrong := _beyond_rounding(baseline, run, name, actual)):
            difference, allowed = wrong
            excuse = f", where rounding explains {allowed:.2g}" if allowed else ""
            at = difference.at if difference.kind is Mismatch.VALUES else None
            evidence = evidence._replace(at=at, tolerance=allowed)
            return failure(Symptom.DIFFERS, f"{name}: {difference.cause}{excuse}", evidence)
    return None


def _is_seeded(baseline: Baseline, run: OracleRun, name: str, sources: list[Node]) -> bool:
    """Random ops that each have a seed draw the same numbers in the first run of every session."""
    if not sources or run is not baseline.first or not all(node.attrs.get("seed") for node in sources):
        return False
    fresh = LoadedModel(baseline.adapter.oracle, baseline.stored, baseline.written)
    return _draws(fresh, run.feeds, name, 1) == {_content(run.outputs[name])}


def _draws(runner: LoadedModel, feeds: Arrays, name: str, count: int) -> set[object]:
    return {_content(runner.run(feeds)[name]) for _ in range(count)}


def _content(array: Array) -> object:
    return repr(array.tolist()) if array.dtype.hasobject else array.tobytes()


def _beyond_rounding(
    baseline: Baseline, run: OracleRun, name: str, actual: Array
) -> tuple[Difference, float] | None:
    """The difference, with the error that rounding explains at its worst element."""
    expected = run.outputs[name]
    if (plain := compare(expected, actual)).kind is Mismatch.DTYPE:
        return plain, 0.0
    study, model = baseline.study, baseline.study.model
    precision = noise.precision(model)
    # A float16 tensor anywhere limits the precision of all that follows, and tools drop such casts.
    dtypes = {value.meta.dtype for value in model.graph.values()} - {None}
    tolerance = max(LEAST_TOLERANCE, *(5 * TOLERANCE.get(str(one), 0) for one in (precision, *dtypes)))
    if compare(expected, actual, tolerance=MARGIN * tolerance, finite_only=True).ok:
        return None
    tensors = study.tensors(run)
    if plain.kind is Mismatch.VALUES and (
        not _is_tame(model, tensors, baseline.mutant.with_nan) or _makes_ties(model, run.feeds)
    ):
        return None
    step, floor = _quantisation_step(model, tensors, expected), 0.0
    if expected.dtype.kind == "f":  # as in log(exp(x)), where nudging a small x shows nothing
        largest = max(_largest(array) for array in tensors.values() if array.dtype.kind == "f")
        floor = noise.NOISE_FACTOR * noise.NUDGE[precision] * largest

    def unexplained(others: list[Array]) -> tuple[Difference, float] | None:
        outcome, difference, allowed = noise.weigh(
            expected, actual, others, MARGIN * tolerance, finite_only=True
        )
        if outcome is not noise.Outcome.DIFFERENT:
            return None
        if difference.kind is not Mismatch.VALUES or expected.dtype.kind in "OSU":
            return difference, 0.0
        allowed = max(allowed / MARGIN, floor, step * (difference.share <= MAX_REQUANTISED))
        return (difference, allowed) if gaps(expected, actual)[difference.at] > MARGIN * allowed else None

    if not unexplained([]):  # the nudged runs are the costliest part, and they only allow more
        return None
    if not (others := [outputs[name] for outputs in study.nudged(run)]):
        raise Rejected("the oracle runs no nudged copy, so rounding cannot be told from a fault")
    return unexplained(others)


def _largest(array: Array) -> float:
    sizes = magnitudes(array)
    return float(sizes[sizes < _FILLER].max(initial=0))


def _quantisation_step(model: Model, tensors: Mapping[str, Array], output: Array) -> float:
    """An integer kernel may round a tie the other way from the float ops that it replaces."""
    if not any(node.has("quantize") for node in model.graph):
        return 0.0
    scales = [value for node in model.graph if node.has("dequantize") for value in operands(node)[1:2]]
    steps = [tensors.get(value.name, value.const) for value in scales]
    return (
        1.0
        if output.dtype.kind != "f"
        else max((_largest(one) for one in steps if one is not None), default=0)
    )


def _is_tame(model: Model, tensors: Mapping[str, Array], fed_nan: bool) -> bool:
    """False if the original overflows, underflows, or casts a number to a type that cannot hold it."""
    constants = [value.weight.array for value in model.graph.weights if value.weight]
    settings = [value for node in model.graph for value in node.attrs.values() if isinstance(value, float)]
    has_infinity = any(np.isinf(data).any() for data in (*filter(_is_float, constants), np.array(settings)))
    fed = {value.name for value in model.graph.inputs}
    for name, array in tensors.items():
        if not _is_float(array):
            continue
        overflows = (np.isnan(array).any() and not fed_nan) or (np.isinf(array).any() and not has_infinity)
        if overflows and name not in fed:
            return False
        if ((array != 0) & (np.abs(array) < np.finfo(array.dtype).tiny)).any():
            return False
    for node in model.graph:
        if _may_wrap(node, tensors):
            return False
        for source in node.operands("cast"):
            target = tensors.get(result(node).name)
            data = tensors.get(source.name, source.const)
            is_lossy = (
                target is not None and data is not None and target.dtype.kind in "iu" and _is_float(data)
            )
            if is_lossy and np.any(np.trunc(data) != target):  # type: ignore[arg-type]
                return False
    return True


def _may_wrap(node: Node, tensors: Mapping[str, Array]) -> bool:
    """Whether a sum or a power of integers may pass their range, where kernels wrap, saturate or round."""
    out = tensors.get(result(node).name)
    if out is None or out.dtype.kind not in "iu" or out.dtype.itemsize < 4:
        return False
    arrays = [tensors.get(value.name, value.const) for value in operands(node)]
    if not arrays or (first := arrays[0]) is None or first.dtype != out.dtype:
        return False
    limit = np.iinfo(out.dtype).max
    if node.has("singular") and not node.has("divisor") and len(arrays) == 2 and arrays[1] is not None:
        return bool((magnitudes(first) ** arrays[1] > min(limit, _WHOLE_FLOATS)).any())
    return not node.has("elementwise", "layout", "cast", "step") and bool(magnitudes(first).sum() > limit)


def _makes_ties(model: Model, feeds: Arrays) -> bool:
    """Whether a step op reads results that rounding may have made equal, as exp does to extreme numbers."""
    steps = (
        value for node in model.graph.walk() for trait in ("step", "picks") for value in node.operands(trait)
    )
    sizes = [magnitudes(array[array != 0]) for array in feeds.values() if _is_float(array)]
    is_extreme = any(
        one.max() > _SATURATING or np.median(one) < _VANISHING or one.min() < _ABSORBED
        for one in sizes
        if one.any()
    )
    return is_extreme and any(
        value.producer and value.meta.dtype is not None and value.meta.dtype.kind == "f" for value in steps
    )


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f"
