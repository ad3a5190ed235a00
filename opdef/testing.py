"""Probe a pass from its author's test suite."""

import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opdef.fuzz import ProbeResult, probe

__all__ = ["assert_sound"]


def assert_sound(
    target: Any,
    graphs: Iterable[Any] = (),
    *,
    cases: int = 2000,
    seed: int = 0,
    dialect: str | None = None,
    builtin_graphs: bool = True,
    workers: int = 1,
    out: str | os.PathLike[str] | None = None,
    from_model: Any = (),
) -> ProbeResult:
    """Fail with the shrunk graph if `target` breaks a valid one, and fail too if too little was tested.

    `target` is a rule, a pass, a list of those, a function from model to model, or anything that
    `opdef probe` takes. `graphs` are more starting graphs: paths, opdef models or `onnx.ModelProto`s.
    `from_model` is a real model, whose regions that the target changes become starting graphs.
    A finding's files are kept in `out`, or else in a new temporary folder.
    """
    __tracebackhide__ = True  # for pytest
    folder = Path(out or tempfile.mkdtemp(prefix="opdef-findings-"))
    result = None
    try:
        result = probe(
            _reference(target) or target,
            folder,
            cases=cases,
            seed=seed,
            graphs=graphs,
            builtin_graphs=builtin_graphs,
            dialect=dialect,
            workers=workers,
            max_findings=1,
            from_model=from_model,
        )
    finally:
        if out is None and not (result and result.findings):
            shutil.rmtree(folder)
    for finding in result.findings:
        files = (
            f"To reproduce it: python {finding.script}" if finding.script else f"The model: {finding.model}"
        )
        raise AssertionError(f"{finding}\n\n{finding.listing}\n\n{files}")
    if not result.conclusive:
        gaps = "\n".join([*result.gaps(), *result.tracebacks])
        raise AssertionError(f"{result.target}: {result.valid} valid cases were not enough to tell: {gaps}")
    return result


def _reference(target: Any) -> str | None:
    """A name by which a fresh process, and the finding's script, can import the target."""
    function = getattr(target, "body", target)  # a rule is known by its function
    if not inspect.isfunction(function) or function.__module__ == "__main__":
        return None
    name, file = function.__name__, function.__globals__.get("__file__")
    if function.__globals__.get(name) is not target or not file:
        return None
    in_package = Path(file).with_name("__init__.py").exists() and function.__module__ in sys.modules
    return f"{function.__module__ if in_package else file}:{name}"
