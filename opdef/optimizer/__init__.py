"""Rewrite a model, then prove the result by running it."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdef.errors import OpdefError
from opdef.graph import Model, load, save
from opdef.passes import builtin_passes, find_passes
from opdef.rewrite import Pass, Refusal, Rewrite, Rule, apply_passes

if TYPE_CHECKING:
    from opdef.equivalence import Verification
    from opdef.graph.io import Source


@dataclass
class Result:
    model: Model
    rewrites: list[Rewrite] = field(repr=False)
    refusals: list[Refusal] = field(repr=False)
    verification: Verification | None = None  # None if it was not asked for
    culprit: Rewrite | None = None  # the first rewrite after which the models differ


class VerificationError(OpdefError):
    """The passes changed what the model computes. `result` holds the wrong model, for study."""

    def __init__(self, result: Result) -> None:
        culprit = result.culprit
        blame = f"; the cause is pass {culprit.pass_name}, where {culprit}" if culprit else ""
        super().__init__(f"{result.verification}{blame}")
        self.result = result


def optimize(
    model: Model | Source,
    passes: str | Pass | Rule | Iterable[str | Pass | Rule] | None = None,
    *,
    verify: bool = True,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Callable[[float, float | None], None] | None = None,
) -> Result:
    """Apply `passes` (by default, all that are built in) to a copy of the model.

    Raises VerificationError if the copy then computes something else. When the two cannot be compared,
    `result.verification.status` is "inconclusive".
    """
    model = model if isinstance(model, Model) else load(model)
    chosen = builtin_passes(model.dialect) if passes is None else find_passes(passes, model.dialect)
    outcome = apply_passes(model, chosen, progress=progress)
    result = Result(outcome.model, outcome.rewrites, outcome.refusals)
    if verify:
        from opdef.equivalence.verification import check

        result.verification = check(
            model, result.model, inputs, shapes=shapes, progress=progress, same_names=True
        )
        if result.verification.status == "differ":
            result.culprit = _culprit(model, chosen, result.rewrites, result.verification)
            raise VerificationError(result)
    return result


def check_once_saved(result: Result, suffix: str) -> None:
    """onnxruntime was given what the ONNX writer made, but a Paddle model has run only in memory."""
    if result.verification and result.model.dialect == "paddle":
        from opdef.equivalence.verification import check

        with tempfile.TemporaryDirectory() as folder:
            reread = load(save(result.model, Path(folder, f"model{suffix}")))
            found = check(result.model, reread, result.verification.inputs, generate=False)
        if found.status == "differ":
            result.verification = replace(found, reason=f"once saved, {found.reason}")


def save_if_sound(result: Result, path: Path) -> Path | None:
    """A wrong model is never saved, and one that could not be checked never replaces its original."""
    status = "agree" if result.verification is None else result.verification.status
    source = result.model.path
    replaces_source = source is not None and path.exists() and path.samefile(source)
    if status == "differ" or (status == "inconclusive" and replaces_source):
        return None
    return save(result.model, path)


def _culprit(
    model: Model, passes: list[Pass], rewrites: list[Rewrite], found: Verification
) -> Rewrite | None:
    """Rewrites always happen in the same order, so replay ever fewer of them on the inputs that failed."""
    from opdef.equivalence.verification import check

    def differs(count: int) -> bool:
        partial = apply_passes(model, passes, limit=count).model
        return check(model, partial, found.inputs, same_names=True, generate=False).status == "differ"

    count = bisect.bisect_left(range(len(rewrites)), True, key=differs)
    return rewrites[count - 1] if count else None
