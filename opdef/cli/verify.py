from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.arguments import PATH, inputs_option, read_inputs, report_option, shape_option
from opdef.cli.common import CLEAN, FINDINGS, INCONCLUSIVE, format_option, progress, say, say_json
from opdef.cli.layers import layer_options
from opdef.errors import InputError

if TYPE_CHECKING:
    from opdef.equivalence import Verification

EXIT_CODES = {"agree": CLEAN, "differ": FINDINGS, "inconclusive": INCONCLUSIVE}
COLOURS = {"agree": "green", "differ": "red", "inconclusive": "yellow"}


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@inputs_option
@shape_option
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the generated inputs.")
@report_option
@format_option
@layer_options
def verify(
    before: Path,
    after: Path,
    inputs: Path | None,
    shapes: dict[str, tuple[int, ...]],
    seed: int,
    report: Path | None,
    format_: str,
) -> None:
    """Run two models and name the first tensor that differs.

    \b
    Example:
      opdef verify model.onnx optimised.onnx --shape image=1,3,224,224
    """
    import opdef

    check_report(report)
    first, second = opdef.load(before), opdef.load(after)
    with progress("verifying") as advance:
        result = opdef.verify(first, second, read_inputs(inputs), shapes=shapes, seed=seed, progress=advance)
    if report:
        from opdef.report import write_verify_report

        write_verify_report(report, first, second, result)
    if format_ == "json":
        say_json(as_json(result))
    else:
        say(result, fg=COLOURS[result.status])
    click.get_current_context().exit(EXIT_CODES[result.status])


def check_report(path: Path | None) -> None:
    """So that a slip cannot put the page over a model, its weights or the inputs."""
    if path and not os.path.realpath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{path}: the name of a report must end in .html")


def as_json(result: Verification) -> dict[str, Any]:
    outputs = [
        {
            "name": tensor.name,
            "ok": tensor.ok,
            "moved": tensor.absolute if math.isfinite(tensor.absolute) else None,
        }
        for tensor in result.tensors
        if tensor.is_output
    ]
    return {
        "status": result.status,
        "ok": result.ok,
        "reason": result.reason,
        "tensor": result.tensor,
        "input_sets": result.input_sets,
        "tensors_compared": len(result.tensors),
        "outputs": outputs,
    }
