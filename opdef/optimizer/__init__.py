"""Rewrite a model, write the result, and verify that file against the original."""

from __future__ import annotations

import bisect
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opdef.errors import InputError, OpdefError
from opdef.graph import Model, load
from opdef.graph.dialect import dialect_of
from opdef.graph.folder import is_same_entry, real
from opdef.graph.io import Staged, destination, stage
from opdef.graph.summary import file_bytes
from opdef.optimizer import narrowing
from opdef.passes import Names, find_passes, without
from opdef.rewrite import Outcome, Refusal, Rewrite, apply_passes

if TYPE_CHECKING:
    from opdef.equivalence import Verification
    from opdef.equivalence.given import Given, Inputs
    from opdef.equivalence.side import Side
    from opdef.graph.io import Source

Sizes = Mapping[str, Sequence[int]]


class Measure(NamedTuple):
    before: float | None
    after: float | None


@dataclass
class Result:
    """What `optimize` made. For an `onnx.ModelProto`, call `result.model.to_proto()`."""

    model: Model
    rewrites: list[Rewrite] = field(repr=False)
    refusals: list[Refusal] = field(repr=False)
    verification: Verification | None = None  # None if it was not asked for
    culprit: Rewrite | None = None  # the first rewrite after which the models differ
    original: Model | None = field(default=None, repr=False)
    path: Path | None = None  # the graph file that was written, if one was
    notes: list[str] = field(default_factory=list)
    bytes: Measure | None = None  # of the files
    latency: Measure | None = None  # in seconds, if it was asked for


class VerificationError(OpdefError):
    """The passes changed what the model computes. `result` holds the wrong model, for study."""

    def __init__(self, result: Result) -> None:
        culprit = result.culprit
        blame = f"; the cause is pass {culprit.pass_name}, where {culprit}" if culprit else ""
        super().__init__(f"{result.verification}{blame}")
        self.result = result


def optimize(
    model: Model | Source,
    passes: Names | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    skip: str | Iterable[str] = (),
    max_growth: int | str | None = None,
    set_shape: Sizes | None = None,
    set_dim: Mapping[str, int] | None = None,
    freeze: bool = False,
    outputs: str | Sequence[str] | None = None,
    verify: bool = True,
    require_proof: bool = False,
    inputs: Inputs | None = None,
    shapes: Sizes | None = None,
    dims: Sizes | None = None,
    latency: bool = False,
    review: Callable[[Result], object] = lambda result: None,
    progress: Callable[[float, float | None], None] | None = None,
) -> Result:
    """Apply `passes` (by default, the built-in ones) to a copy of the model, and save it as `output`.

    The keywords are the options of `opdef optimize`. Raises VerificationError, and saves nothing, if the copy
    computes something else. When the two cannot be compared, `result.verification.status` is "inconclusive".
    `review` sees the finished result just before it would be saved, and stops that by raising.
    """
    source = Path(model) if isinstance(model, str | os.PathLike) else None
    original = model if isinstance(model, Model) else load(model)
    dialect = dialect_of(original)
    target = None if output is None else _target(original, source, output)
    chosen = without(find_passes("default" if passes is None else passes, dialect.name), skip, dialect.name)

    # A tensor inside the graph becomes an output of both models, or there would be nothing to compare.
    reference = original if outputs is None else narrowing.cut(original, outputs)
    start = reference
    if set_shape or set_dim:
        # Before the cut, so that the sizes of an input that it removes may still be named.
        start = narrowing.with_fixed_sizes(original, set_shape or {}, set_dim or {})
        start = start if outputs is None else narrowing.cut(start, outputs)
    start = narrowing.frozen(start) if freeze else start
    if fixed := next((name for name in dims or () if name in (set_dim or ())), None):
        raise InputError(f"--set-dim fixes the size {fixed!r}, so --dim cannot vary it")
    given = _given_sets(inputs, original, start)
    start, notes = narrowing.without_broken_names(start, (one.read() for one in given))

    format = dialect.formats.get(target.suffix.lower()) if target else None
    rewrite = partial(apply_passes, start, chosen, max_growth=max_growth, format=format)
    outcome = rewrite(progress=progress)
    if set_shape or set_dim:
        narrowing.check_sizes_fit(original, outcome.model)
        narrowing.fix_output_sizes(outcome.model)
    dialect.declare_shapes(outcome.model)
    notes += dialect.advice(outcome.model, format or original.format)
    result = Result(outcome.model, outcome.rewrites, outcome.refusals, original=original, notes=notes)
    if not (verify or require_proof or latency or target):
        review(result)
        return result

    with _staged(result.model, target) as staged:
        result.bytes = Measure(file_bytes(original), staged.bytes)
        if verify or require_proof:
            from opdef.equivalence import verify as compare
            from opdef.equivalence.side import Side

            file = original.path if source and reference is original else None
            before = Side(narrowing.without_example_sizes(reference) if set_shape else reference, file)
            after = Side(load(staged.path), staged.path, "the result")
            narrowed = bool(freeze or set_shape or set_dim)
            result.verification = found = compare(
                before, after, given or None, shapes=shapes, dims=dims, require_proof=require_proof,
                allow_narrowing=narrowed, progress=progress,
            )  # fmt: skip
            if found.status == "differ":
                _blame(result, before, found, rewrite)
                review(result)
                raise VerificationError(result)
            if (set_shape or set_dim) and not found.input_sets:
                narrowing.check_sizes_run(reference, start)
        if latency:
            result.latency = _latency(start, staged.path, given, shapes, dims)
        review(result)
        if target and _may_keep(result, target, require_proof):
            result.path = staged.commit()
    return result


def _target(model: Model, source: Path | None, output: str | os.PathLike[str]) -> Path:
    # A second model in a folder would make it unreadable, so the one there keeps its name.
    in_place = source and model.path and source.is_dir() and real(source) == real(Path(output))
    return model.path if in_place and model.path else destination(model, output)


@contextmanager
def _staged(model: Model, target: Path | None) -> Iterator[Staged]:
    if target:
        with stage(model, target) as staged:
            yield staged
    else:
        with tempfile.TemporaryDirectory(prefix="opdef-") as folder, stage(model, folder) as staged:
            yield staged


def _given_sets(inputs: Inputs | None, original: Model, narrowed: Model) -> list[Given]:
    """The user's sets of inputs, less the inputs that narrowing has taken away."""
    if inputs is None:
        return []
    from opdef.equivalence.given import Given, given_sets

    lost = {value.name for value in original.graph.inputs} - {value.name for value in narrowed.graph.inputs}

    def read(one: Given) -> dict[str, Any]:
        return {name: array for name, array in one.read().items() if name not in lost}

    return [Given(one.title, partial(read, one)) for one in given_sets(inputs, original)]


def _latency(
    before: Model, after: Path, given: list[Given], shapes: Sizes | None, dims: Sizes | None
) -> Measure:
    from opdef.difftest.inputs import InputGenerator
    from opdef.runtime import latency

    generated = InputGenerator(before, shapes=shapes, dims=dims).sets()
    arrays = given[0].read() if given else next(generated).arrays
    return Measure(latency(before, arrays), latency(after, arrays))


def _may_keep(result: Result, target: Path, require_proof: bool) -> bool:
    """A result that could not be checked never replaces its original."""
    if result.verification is None or result.verification.ok:
        return True
    source = result.model.path
    return not require_proof and not (
        source and (is_same_entry(source, target) or real(source) == real(target))
    )


def _blame(result: Result, before: Side, found: Verification, rewrite: Callable[..., Outcome]) -> None:
    """Rewrites always happen in the same order, so replay ever fewer of them on the inputs that failed."""
    from opdef.equivalence import verify

    def differs(count: int) -> bool:
        model, only = rewrite(limit=count).model, found.inputs is not None
        again = verify(before, model, found.inputs, only_inputs=only, allow_narrowing=bool(found.narrowed))
        return again.status == "differ"

    total = len(result.rewrites)
    count = bisect.bisect_left(range(total + 1), True, key=differs)
    if count > total:
        result.verification = replace(found, reason=f"once saved, {found.reason}")
    elif count:
        result.culprit = result.rewrites[count - 1]
