"""Whether two models compute the same thing, found by running both."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from opdef.difftest.compare import compare
from opdef.difftest.inputs import PLANS, STYLES, edge_inputs, odd_inputs, sample_inputs
from opdef.equivalence.comparison import Comparison, Site, Trial
from opdef.equivalence.exposing import copy_random_operands, with_other_branches
from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph import Model, load
from opdef.infermeta import infer_model
from opdef.registry.text import counted

if TYPE_CHECKING:
    from opdef.graph.io import Source

Arrays = Mapping[str, Any]

MAX_COMPUTED = 1 << 30  # elements in one tensor
# Edge inputs are for graphs up to this size. In a deep one, they tell nothing after the first few nodes.
MAX_EDGE_NODES = 100


class Compared(NamedTuple):
    """One tensor, at its worst over all sets of inputs."""

    name: str
    op: str
    is_output: bool
    ok: bool
    error: float  # relative to the element and the tensor's scale
    absolute: float


@dataclass
class Verification:
    status: Literal["agree", "differ", "inconclusive"]
    reason: str = ""  # why they differ, or could not be compared
    tensor: str | None = None  # the first that differs
    input_sets: int = 0
    tensors: list[Compared] = field(default_factory=list)  # in running order, outputs last
    # Those on which they differ, or else the first set.
    inputs: Arrays | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """True only if the models were compared and agree."""
        return self.status == "agree"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if not self.ok:
            return f"{'the models differ' if self.status == 'differ' else 'inconclusive'}: {self.reason}"
        outputs = [tensor for tensor in self.tensors if tensor.is_output]
        moved = max((tensor.absolute for tensor in outputs), default=0.0)
        return (
            f"the models agree on {counted(self.input_sets, 'set')} of inputs, "
            f"in {counted(len(outputs), 'output')} "
            f"and {counted(len(self.tensors) - len(outputs), 'intermediate tensor')}; "
            f"the outputs moved by at most {moved:.2g}"
        )


def verify(
    before: "Model | Source",
    after: "Model | Source",
    inputs: Arrays | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    progress: Callable[[float, float | None], None] | None = None,
) -> Verification:
    """Run both models on `inputs`, if given, and on generated ones whose sizes `shapes` may fix."""
    before, after = (one if isinstance(one, Model) else load(one) for one in (before, after))
    return check(before, after, inputs, shapes=shapes, seed=seed, progress=progress)


def check(
    before: Model,
    after: Model,
    inputs: Arrays | None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    progress: Callable[[float, float | None], None] | None = None,
    same_names: bool = False,
    generate: bool = True,
) -> Verification:
    _check_arguments(inputs, shapes, seed)
    if reason := _interface_change(before, after):
        return Verification("differ", reason)
    for model in (before, after):
        if model.missing_weights:
            return Verification(
                "inconclusive", f"{model.path or 'the model'} has no weights file to run with"
            )
    before, after = before.copy(), after.copy()
    for model in (before, after):
        infer_model(model)
        copy_random_operands(model)
        computed = (value for node in model.graph for value in node.output_values)
        if huge := next((value for value in computed if (value.meta.size or 0) > MAX_COMPUTED), None):
            return Verification("inconclusive", f"tensor '{huge.name}' is {huge.meta}, too large to compute")
    comparison = Comparison(before, after, same_names)
    if comparison.pairing.altered:
        node, change = comparison.pairing.altered
        return Verification(
            "differ", f"the random {node.type} '{node.label}' has changed: {change}", node.label
        )
    trials = []
    try:
        for title, arrays, expected in _runs(comparison, inputs, shapes or {}, seed, generate):
            try:
                trial = comparison.trial(title, arrays, expected)
            except OpdefError as error:
                return _second_fails(error, after, title, arrays)
            trials.append(trial)
            # Where only intermediates differ, a later set may yet show that their names were reused.
            if any(site.is_output or same_names for site in trial.faults):
                break
            if progress:
                progress(len(trials), max(len(trials), len(STYLES) + (inputs is not None)))
    except UnsupportedError as error:
        return Verification("inconclusive", str(error))
    result = _conclusion(trials, comparison)
    if result.ok and generate and before.op_counts().total() <= MAX_EDGE_NODES:
        result = _conclusion([*trials, *_edge_trials(comparison, trials[0].inputs, seed)], comparison)
    forced = _other_branches_differ(comparison, trials[0]) if result.ok else None
    return result if forced is None else forced


def _check_arguments(inputs: object, shapes: object, seed: object) -> None:
    for name, given, form in (("inputs", inputs, "arrays"), ("shapes", shapes, "lists of sizes")):
        if not isinstance(given, Mapping | None):
            raise InputError(f"{name} must be a dict of {form} by input name, not a {type(given).__name__}")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed is {seed!r}; it must be a whole number, 0 or more")


def _other_branches_differ(comparison: Comparison, like: Trial) -> Verification | None:
    """No generated input may ever take a branch, so force each the other way."""
    models = with_other_branches(comparison.before, comparison.after, comparison.pairing.values)
    if models is None:
        return None
    forced = Comparison(*models, comparison.same_names)
    title = f"{like.title} with the other branches forced"
    try:
        trial = forced.trial(title, like.inputs, forced.run_first(like.inputs))
    except OpdefError:
        return None  # the condition may be there to keep these inputs out
    result = _conclusion([trial], forced)
    return result if result.status == "differ" else None


def _edge_trials(comparison: Comparison, like: Arrays, seed: int) -> Iterator[Trial]:
    """Ties and large values blow rounding up, so these count a fault only where nothing moved before it."""
    for title, arrays in edge_inputs(comparison.before, like, seed).items():
        try:
            expected = comparison.run_first(arrays)
            trial = comparison.trial(title, arrays, expected)
        except OpdefError:
            continue
        floats = (one for one in expected.values() if isinstance(one, np.ndarray) and one.dtype.kind == "f")
        if all(np.isfinite(array).all() for array in floats):
            moved = next((site for site, one in trial.differences.items() if one.absolute), None)
            yield trial if moved in trial.faults else trial._replace(differences={}, unsure=set())


def _interface_change(before: Model, after: Model) -> str | None:
    olds, news = ({value.name: value for value in model.graph.inputs} for model in (before, after))
    for kind, was, now in (("input", olds, news), ("output", before.output_names, after.output_names)):
        for verb, names in (("lost", set(was) - set(now)), ("gained", set(now) - set(was))):
            if names:
                return f"the second has {verb} the {kind} '{min(names)}'"
    if before.output_names != after.output_names:
        return "the outputs are in another order"
    for name, old in olds.items():
        new = news[name]
        narrowed = old.meta.shape is not None and any(
            isinstance(now, int) and not isinstance(was, int)
            for was, now in zip(old.meta.shape, new.meta.shape or (), strict=False)
        )
        if old.meta.conflicts(new.meta) or narrowed:
            return f"input '{name}' is {new.meta}, not {old.meta}"
        if old.weight and not (new.weight and compare(old.weight.array, new.weight.array).ok):
            return f"input '{name}' has another default"
    return None


def _runs(
    comparison: Comparison,
    given: Arrays | None,
    shapes: Mapping[str, Sequence[int]],
    seed: int,
    generate: bool,
) -> Iterator[tuple[str, Arrays, dict[str, Any]]]:
    """Each set of inputs on which the first model runs, with its title and results."""
    if given is not None:
        yield "the given inputs", given, comparison.run_first(given)
        shapes = {**{name: one.shape for name, one in given.items() if isinstance(one, np.ndarray)}, **shapes}
    pending = set(range(len(STYLES) if generate else 0))
    failure: OpdefError | None = None
    for plan in range(len(PLANS)):
        if len(pending) < len(STYLES) - 1:
            break
        try:
            sets = sample_inputs(comparison.before, seed=seed, shapes=shapes, plan=plan)
        except UnsupportedError as error:
            failure = failure or error
            break
        for number in sorted(pending):
            try:
                expected = comparison.run_first(sets[number])
            except InputError as error:
                failure = failure or error
                continue
            pending.discard(number)
            yield f"{STYLES[number].name} inputs", sets[number], expected
    if given is None and len(pending) == len(STYLES):
        cause = str(failure).removesuffix("; raise it with --max-iterations")
        raise UnsupportedError(f"no generated inputs suit the model, so give --inputs or --shape ({cause})")
    try:
        if not generate or (odd := odd_inputs(comparison.before, seed, shapes)) is None:
            return
        expected = comparison.run_first(odd)
    except OpdefError:
        return  # many models take only multiples of their stride
    yield "inputs of odd sizes", odd, expected


def _second_fails(error: OpdefError, after: Model, title: str, arrays: Arrays) -> Verification:
    # That our own executor lacks a kernel says nothing about the model; that onnxruntime does is a loss.
    if isinstance(error, UnsupportedError) and after.dialect == "paddle":
        return Verification("inconclusive", str(error))
    return Verification("differ", f"only the first runs on {title}: {error}", inputs=arrays)


def _conclusion(trials: list[Trial], comparison: Comparison) -> Verification:
    worst: dict[Site, Compared] = {}
    for trial in trials:
        for site, difference in trial.differences.items():
            if site not in trial.unsure and site not in comparison.reused:
                now = Compared(
                    site.name, site.op, site.is_output, difference.ok, difference.error, difference.absolute
                )
                was = worst.get(site, now)
                worst[site] = now._replace(
                    ok=now.ok and was.ok,
                    error=max(now.error, was.error),
                    absolute=max(now.absolute, was.absolute),
                )
    tensors = [worst[site] for site in comparison.sites if site in worst]
    result = Verification("agree", input_sets=len(trials), tensors=tensors, inputs=trials[0].inputs)
    for trial in trials:
        for site in trial.faults:
            if site not in comparison.reused:
                cause = trial.differences[site].cause
                reason = f"{site} is the first to differ, on {trial.title}: {cause}"
                return replace(result, status="differ", reason=reason, tensor=site.name, inputs=trial.inputs)
    never_compared = [site for trial in trials for site in trial.unsure if site not in worst]
    if comparison.unrepeatable:
        reason = f"output '{comparison.unrepeatable[0]}' depends on a random op inside a subgraph"
    elif never_compared:
        reason = f"{never_compared[0]} differs, but rounding or chance moves it as far in the first model"
    elif not any(trial.informative for trial in trials):
        reason = "every output was empty or not finite, so give --inputs"
    else:
        return result
    return replace(result, status="inconclusive", reason=reason)
