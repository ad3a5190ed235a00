"""Whether two models compute the same thing: prove it where possible, and test what is left."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from opdef.equivalence import interface
from opdef.equivalence.accuracy import differ_in_precision, within
from opdef.equivalence.engine_passes import with_engine_passes
from opdef.equivalence.given import Inputs, given_sets
from opdef.equivalence.job import Job, Progress
from opdef.equivalence.measures import Bounds
from opdef.equivalence.proof import Proof, Region, prove
from opdef.equivalence.proved import confirmed
from opdef.equivalence.results import Verification
from opdef.equivalence.runners import Runner, Sessions
from opdef.equivalence.side import Side
from opdef.equivalence.unproved import RegionSearch
from opdef.errors import InputError, UnsupportedError
from opdef.graph import Model
from opdef.graph.conformance import model_faults
from opdef.graph.dialect import dialect_of
from opdef.infermeta.size_names import contradicted, forget
from opdef.runtime.arrays import write_arrays
from opdef.runtime.engine import choose_engine
from opdef.runtime.errors import Aborted

if TYPE_CHECKING:
    from opdef.graph.io import Source

# A run on generated inputs may take this much memory, beside twice the weights.
GENERATED_MEMORY = 3 << 29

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
        options |= {"name": engine, "provider": provider, "memory": memory}
        return Runner(side, choose_engine(*alike, reference=True, isolated=True, **options), sessions)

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
                found = _prove_or_test(job)
                if found.ok and optimised:
                    found = replace(with_engine_passes(job, optimised.engine), regions=found.regions)
        except (Aborted, UnsupportedError) as error:  # on given inputs
            found = job.inconclusive(f"the first model could not be run: {error}")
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
    """Refuse unusable inputs before any work. Drop each size's name that the given inputs contradict."""
    if job.shapes or job.dims:
        job.generator  # noqa: B018 (it checks them)
    names = contradicted(job.first.side.model, (inputs.arrays for inputs in job.given_sets()))
    for runner in (job.first, job.second):
        forget(runner.side.model, names)


def _prove_or_test(job: Job) -> Verification:
    before, after = job.first.side, job.second.side
    if dialect_of(before.model) is dialect_of(after.model):
        proof = prove(before.model, after.model)
    else:
        nodes = tuple(before.model.graph), tuple(after.model.graph)
        proof = Proof(
            "identical", regions=(Region(*nodes, (), (), "limit", "they are of different dialects"),)
        )
    found = confirmed(job, proof) if proof.proved else RegionSearch(job, proof).run()
    if found.ok and (fault := _new_violation(before.declared, after.declared)):
        if not found.input_sets:  # no engine has judged the second, so the OpDefs do
            return job.differ(f"only the second is ill-formed: {fault}")
        found.notes.append(f"only the second is ill-formed, so another engine may refuse it: {fault}")
    if found.ok and after.declared.was_unsorted and not before.declared.was_unsorted:
        found.notes.append("only the second has nodes out of order, so another engine may refuse it")
    if found.status == "differ" and found.tensor and differ_in_precision(before.inferred, after.inferred):
        return _with_table(job, found)
    return found


def _new_violation(before: Model, after: Model) -> str | None:
    """A kind of fault that `opdef check` would report of the second model alone."""

    def faults(model: Model) -> dict[Any, str]:
        found = model_faults(model.copy())
        return {(one.rule, one.item): f"{node.type} {node.label!r}: {one.message}" for node, one in found}

    news = faults(after)
    olds = faults(before) if news else {}
    return next((message for key, message in news.items() if key not in olds), None)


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
