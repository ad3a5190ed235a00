"""`opdef verify`"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.arguments import dim_option, inputs_option, report_option, require_proof_option, shape_option
from opdef.cli.common import (
    CLEAN,
    FINDINGS,
    INCONCLUSIVE,
    PATH,
    format_option,
    literal,
    progress,
    say,
    say_json,
)
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.equivalence import Verification
    from opdef.equivalence.results import Accuracy, OpenRegion

EXIT_CODES = {"agree": CLEAN, "differ": FINDINGS, "inconclusive": INCONCLUSIVE}
COLOURS = {"agree": "green", "differ": "red", "inconclusive": "yellow"}
SHOWN_OUTPUTS, SHOWN_OVERFLOWS = 20, 5


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@require_proof_option
@click.option("--counterexample", type=PATH, metavar="OUT.npz", help="Save the inputs on which they differ.")
@click.option(
    "--allow-narrowing", is_flag=True, help="Let AFTER fix sizes, freeze inputs or keep fewer outputs."
)
@inputs_option
@click.option("--only-inputs", is_flag=True, help="Run the given inputs alone, and generate none.")
@shape_option
@dim_option
@click.option("--seed", type=click.IntRange(0), metavar="N", default=0, help="Seed of the generated inputs.")
@click.option("--atol", type=float, metavar="A", help="Accept outputs within A + R * |expected|.")
@click.option("--rtol", type=float, metavar="R", help="The R of that bound. A and R default to 0.")
@click.option("--min-cosine", type=float, metavar="C", help="Accept outputs whose cosine is at least C.")
@click.option("--engine", metavar="opdef|onnxruntime|paddle", help="What runs the models.")
@click.option("--provider", metavar="NAME", help="The engine's provider, such as CUDAExecutionProvider.")
@click.option("--engine-passes", is_flag=True, help="Also run AFTER with the engine's own optimisation on.")
@report_option
@format_option
@layer_options
def verify(before: Path, after: Path, report: Path | None, format_: str, **options: Any) -> None:
    """Prove two models equal, or find inputs on which they differ.

    What cannot be proved is tested. With --atol, --rtol or --min-cosine, the models need only be close, as
    after a conversion to float16 or int8. The exit status is 0 if they agree, 1 if they differ, and 3 if
    that could not be decided.

    \b
    Examples:
      opdef verify model.onnx optimised.onnx --counterexample bad.npz
      opdef verify model.onnx int8.onnx --inputs samples/ --min-cosine 0.99
    """
    import opdef
    from opdef.equivalence.side import Side

    first, second = Side.of(before), Side.of(after)
    with progress("verifying") as advance:
        result = opdef.verify(first, second, progress=advance, **options)
    if report:
        from opdef.report import write_verify_report

        write_verify_report(report, first.declared, second.declared, result)
    if format_ == "json":
        say_json(as_json(result))
    else:
        print_verification(result)
    click.get_current_context().exit(EXIT_CODES[result.status])


def print_verification(result: Verification) -> None:
    say(result, fg=COLOURS[result.status])
    if result.accuracy:
        _print_accuracy(result.accuracy)
    for note in result.notes:
        say(f"note: {note}")


def _print_accuracy(accuracy: Accuracy) -> None:
    outputs = sorted(accuracy.outputs, key=lambda output: output.ok)[:SHOWN_OUTPUTS]
    rows = [
        (
            one.name + " (fails)" * (not one.ok),
            f"{one.absolute:.3g}",
            f"{one.relative:.3g}",
            "-" if one.cosine is None else f"{one.cosine:.7f}",
            "-" if one.top1 is None else f"{one.top1:.1%}",
        )
        for one in outputs
    ]
    _print_table(("output", "max abs error", "max rel error", "cosine", "top-1"), rows)
    if more := len(accuracy.outputs) - len(outputs):
        say(f"  and {more} more outputs; --format json lists them all")
    if accuracy.layers:
        layers = [
            (f"{one.op} '{one.node}'", f"{one.error_in:.2g}", f"{one.error_out:.2g}")
            for one in accuracy.layers
        ]
        _print_table(("where the error grows most", "error in", "error out"), layers)
    if accuracy.overflows:
        more = len(accuracy.overflows) - SHOWN_OVERFLOWS
        names = ", ".join(f"'{name}'" for name in accuracy.overflows[:SHOWN_OVERFLOWS])
        say(f"warning: float16 overflows in {names}" + f" and {more} more" * (more > 0), fg="yellow")


def _print_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    """Plain columns, which never wrap or cut a name."""
    lines = [header, *((literal(name), *figures) for name, *figures in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        figures = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
        say("  ".join(["", line[0].ljust(widths[0]), *figures]), bold=line is header)


def as_json(result: Verification) -> dict[str, Any]:
    outputs = [
        {"name": tensor.name, "ok": tensor.ok, "moved": _finite(tensor.absolute)}
        for tensor in result.tensors
        if tensor.is_output
    ]
    accuracy = result.accuracy and {
        "outputs": [_record(output) for output in result.accuracy.outputs],
        "layers": [_record(layer) for layer in result.accuracy.layers],
        "overflows": result.accuracy.overflows,
    }
    return {
        "status": result.status,
        "ok": result.ok,
        "proved": result.proved,
        "basis": result.basis,
        "assumptions": result.assumptions,
        "reason": result.reason,
        "tensor": result.tensor,
        "input_sets": result.input_sets,
        "sizes": result.sizes,
        "tensors_compared": len(result.tensors),
        "outputs": outputs,
        "regions": list(map(_region, result.regions)),
        "narrowed": result.narrowed,
        "passed": result.passed,
        "accuracy": accuracy,
        "engine_pass": result.engine_pass,
        "notes": result.notes,
    }


def _region(region: OpenRegion) -> dict[str, Any]:
    sides = {side: list(map(_record, getattr(region, side))) for side in ("before", "after")}
    return region._asdict() | sides | {"constants": list(map(_record, region.constants))}


def _record(fields: Any) -> dict[str, Any]:
    return {name: _finite(value) for name, value in fields._asdict().items()}


def _finite(value: Any) -> Any:
    """JSON has no infinity, NaN or NumPy scalar."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, complex | bytes):
        return repr(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
