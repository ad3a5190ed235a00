"""Whether two models compute the same thing: prove it where possible, and test what is left."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from opdef.difftest.noise import Outcome
from opdef.equivalence import interface
from opdef.equivalence.accuracy import Bounds
from opdef.equivalence.chance import random_outputs
from opdef.equivalence.closeness import differ_in_precision, within
from opdef.equivalence.engine_passes import with_engine_passes
from opdef.equivalence.given import Inputs, given_sets
from opdef.equivalence.job import Job, Progress
from opdef.equivalence.proof import Proof, Region, prove
from opdef.equivalence.results import Verification
from opdef.equivalence.side import Runner, Sessions, Side
from opdef.equivalence.trials import Tester, Trial
from opdef.equivalence.unproved import RegionSearch
from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.graph import MetaTensor, Model
from opdef.graph.conformance import model_violations
from opdef.graph.dialect import dialect_of
from opdef.runtime.arrays import write_arrays
from opdef.runtime.engine import choose_engine
from opdef.runtime.errors import Aborted

if TYPE_CHECKING:
    from opdef.graph.io import Source

# A run on generated inputs may take this much memory, beside twice the weights.
GENERATED_MEMORY = 3 << 29
# For a proved pair it may take less memory, and some CPU seconds that grow with the weights.
CONFIRMING_MEMORY, CONFIRMING_SECONDS, CONFIRMING_BYTES_PER_SECOND = 3 << 28, 4, 10 << 20

_TRY_BOUNDS = "the models differ in precision; to allow for that, give --atol, --rtol or --min-cosine"
_TRY_NARROWING = "the second has a narrower interface; if that is meant, give --allow-narrowing"


def verify(
    before: "Model | Source | Side",
    after: "Model | Source | Side",
    inputs: Inputs | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    only_inputs: bool = False,
    require_proof: bool = False,
    counterexample: str | os.PathLike[str] | None = None,
    allow_narrowing: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    min_cosine: float | None = None,
    engine: str | None = None,
    provider: str | None = None,
    engine_passes: bool = False,
) -> Verification:
    """Prove that two models are equal, or else test them, and look for inputs on which they differ.

    `inputs` is a dict of arrays, an `.npz` file, a folder, or a list of those. `shapes` and `dims` set the
    sizes of generated inputs. Each other keyword is the `opdef verify` option of the same name.
    """
    bounds = Bounds(atol, rtol, min_cosine)
    sizes = _checked_sizes(shapes, dims, seed)
    if counterexample is not None and not os.path.realpath(counterexample).lower().endswith(".npz"):
        raise InputError(f"{counterexample}: the name of a counterexample must end in .npz")
    if require_proof and (bounds or engine_passes):
        raise InputError(
            "a proof cannot be required with a tolerance or the engine's passes, which are only tested"
        )
    first, second = Side.of(before), Side.of(after)
    given = given_sets(inputs, first.declared)
    if only_inputs and not given:
        raise InputError("only the given inputs are to be run, but none were given; add --inputs")
    changes = interface.changes(first.declared, second.declared)
    allowed = {"narrower"} if allow_narrowing else set()
    if refused := [one for one in changes if one.kind not in allowed | {"precision"}]:
        hints = [_TRY_NARROWING] * all(one.kind == "narrower" for one in refused)
        return Verification("differ", refused[0].message, notes=hints)
    if narrowings := list(dict.fromkeys(one.narrowing for one in changes if one.kind == "narrower")):
        wide, first = first, Side(interface.narrowed(first.declared, second.declared), name=first.name)
        sizes = interface.still_dynamic(sizes, wide.declared, first.declared)
    for model in (first.declared, second.declared):
        if model.missing_weights:
            return Verification(
                "inconclusive", f"{model.path or 'the model'} has no weights file to run with"
            )

    def runner(side: Side, **options: Any) -> Runner:
        alike = [one.declared for one in (first, second) if one.declared.dialect == side.declared.dialect]
        memory = None if given else GENERATED_MEMORY + 2 * side.weight_bytes
        options |= {
            "name": engine,
            "reference": True,
            "provider": provider,
            "isolated": True,
            "memory": memory,
        }
        return Runner(side, choose_engine(*alike, **options), sessions)

    with Sessions() as sessions:
        promises = interface.new_promises(first.declared, second.declared)
        job = Job(
            runner(first), runner(second), given, shapes or {}, sizes, seed, only_inputs, progress, promises
        )
        job.seen.narrowed = narrowings
        if (shapes or sizes) and (only_inputs or (bounds and given)):
            job.seen.notes.append("--shape and --dim had no effect, since only the given inputs were run")
        optimised = runner(second, optimize=True) if engine_passes else None
        _check_inputs(job)
        try:
            if bounds:
                found = within(replace(job, second=optimised) if optimised else job, bounds)
            elif recast := [one for one in changes if one.kind == "precision"]:
                found = _with_table(job, job.differ(recast[0].message))
            else:
                found = _exactly(job)
                if found.ok and optimised:
                    found = replace(with_engine_passes(job, optimised.engine), regions=found.regions)
        except (Aborted, UnsupportedError) as error:  # on given inputs
            found = job.verdict("inconclusive", f"the first model could not be run: {error}")
    if require_proof and found.ok and not found.proved:
        regions = f"{found.regions[0]} is unproved ({found.regions[0].reason})"
        reason = f"a proof was required, and {regions}; no test found a difference"
        found = replace(found, status="inconclusive", reason=reason, basis=None)
    if counterexample is not None and found.status == "differ":
        _save(found, counterexample)
    return found


def _checked_sizes(shapes: object, dims: Any, seed: object) -> dict[str, list[int]]:
    """Check these arguments, and give `dims` with a list for each name."""
    for name, given, by in (("shapes", shapes, "input name"), ("dims", dims, "the name of a size")):
        if not isinstance(given, Mapping | None):
            raise InputError(f"{name} must be a dict of lists of sizes by {by}, not a {type(given).__name__}")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed is {seed!r}; it must be a whole number, 0 or more")
    return {
        name: [int(sizes)] if isinstance(sizes, Integral) else sizes for name, sizes in (dims or {}).items()
    }


def _check_inputs(job: Job) -> None:
    """Refuse unusable inputs before any work. A name that given sizes contradict no longer ties them."""
    if job.shapes or job.dims:
        job.generator  # noqa: B018 (it checks them)
    graphs = [one.side.model.graph for one in (job.first, job.second)]
    untied = set()
    for inputs in job.given_sets():
        named: dict[str, int] = {}
        for value in graphs[0].inputs:
            shape = getattr(inputs.arrays.get(value.name), "shape", ())
            for dim, size in zip(value.meta.shape or (), shape, strict=False):
                if isinstance(dim, str) and named.setdefault(dim, size) != size:
                    untied.add(dim)
    for value in (value for graph in graphs if untied for value in graph.values() if value.meta.shape):
        value.meta = MetaTensor(
            [None if dim in untied else dim for dim in value.meta.shape or ()], value.meta.dtype
        )


def _exactly(job: Job) -> Verification:
    before, after = job.first.side, job.second.side
    if dialect_of(before.model) is dialect_of(after.model):
        proof = prove(before.model, after.model)
    else:
        nodes = tuple(before.model.graph), tuple(after.model.graph)
        proof = Proof(
            "identical", regions=(Region(*nodes, (), (), "limit", "they are of different dialects"),)
        )
    found = _confirmed(job, proof) if proof.proved else RegionSearch(job, proof).run()
    if found.ok and not found.input_sets and (fault := _new_violation(before.declared, after.declared)):
        return job.differ(f"only the second is ill-formed: {fault}")
    if found.status == "differ" and found.tensor and differ_in_precision(before.inferred, after.inferred):
        return _with_table(job, found)
    return found


def _confirmed(job: Job, proof: Proof) -> Verification:
    """A proof does not show that an engine takes the files, so each is run, on one set if none is given."""

    def judge(trial: Trial) -> Verification | None:
        if trial.worst and trial.worst[1].outcome is Outcome.DIFFERENT:
            name, cause = trial.worst[0], trial.worst[1].difference.cause
            return job.differ(f"output '{name}' differs on {trial.inputs.title}: {cause}", trial.inputs, name)
        job.excuse(trial)
        return None

    job.seen.assumptions = list(proof.assumptions)
    if not (job.given or job.shapes or job.dims):
        # The second gets more room, so that a model near the limit does not fail in that one alone.
        job.first, job.second = _bounded(job.first, 1), _bounded(job.second, 3)
    tester = Tester(job.first, job.second, ignored=random_outputs(job.first.side.model))
    if job.first_loads():
        # Sizes that were asked for, or that might break a new declaration, each need a run.
        wants_all = bool(job.dims) or not interface.are_kept(job.promises, job.first.side.model)
        for _ in job.fall_back():
            generated = job.generated_sets() if wants_all or job.shapes or not job.given else ()
            trials = tester.trials(chain(job.given_sets(), generated), None if wants_all else _runs(job))
            if (found := job.first_fault(trials, judge)) is not None:
                return found
        try:
            if job.like is None:
                job.second.open()
        except OpdefError as error:
            return job.second_failed(error)
    if job.like is None:
        cause = f"no generated inputs ran ({tester.refusal})" if tester.refusal else job.refusal
        job.seen.notes.append(f"the proof stands without a run: {cause}")
    return job.verdict("agree", basis=proof.basis)


def _bounded(runner: Runner, factor: int) -> Runner:
    """The run of a proved pair only confirms the proof, so it is given up if it is costly."""
    weights = runner.side.weight_bytes
    limits = {
        "cpu_seconds": factor * (CONFIRMING_SECONDS + weights / CONFIRMING_BYTES_PER_SECOND),
        "memory": factor * CONFIRMING_MEMORY + 2 * weights,
    }
    return Runner(runner.side, runner.engine.configured(**limits), runner.sessions)


def _runs(job: Job) -> int:
    return len(job.given) + bool(job.shapes or not job.given)


def _new_violation(before: Model, after: Model) -> str | None:
    """Where no engine takes either model, the OpDefs must judge whether the second is still well-formed."""

    def faults(model: Model) -> dict[Any, str]:
        found = chain(model_violations(model), dialect_of(model).file_faults(model))
        return {(one.rule, one.item): one.message for _, one in found}

    olds = faults(before)
    return next((message for key, message in faults(after).items() if key not in olds), None)


def _with_table(job: Job, found: Verification) -> Verification:
    """A failure between two precisions, with the figures that help to choose a tolerance."""
    fresh = Job(job.first, job.second, job.given, job.shapes, job.dims, job.seed, job.only_inputs)
    measured = within(fresh, Bounds(min_cosine=0))
    tensors = [tensor for tensor in measured.tensors if not tensor.is_output]
    tensors = [*tensors, *(tensor for tensor in found.tensors if tensor.is_output)]
    accuracy = measured.accuracy and measured.accuracy._replace(
        outputs=tuple(one._replace(ok=True) for one in measured.accuracy.outputs)
    )
    return replace(found, accuracy=accuracy, tensors=tensors, notes=[*found.notes, _TRY_BOUNDS])


def _save(found: Verification, path: str | os.PathLike[str]) -> None:
    if found.inputs is None:
        found.notes.append("no counterexample was written, since the difference does not depend on inputs")
    elif not all(isinstance(array, np.ndarray | np.generic) for array in found.inputs.values()):
        found.notes.append("no counterexample was written, since an .npz file cannot hold a sequence")
    else:
        write_arrays(found.inputs, path)
        found.notes.append(f"wrote the inputs on which they differ to {path}")
