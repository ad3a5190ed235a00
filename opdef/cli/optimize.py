from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.arguments import PATH, inputs_option, read_inputs, report_option, shape_option
from opdef.cli.common import CLEAN, format_option, progress, say, say_json
from opdef.cli.layers import layer_options
from opdef.cli.verify import COLOURS, EXIT_CODES, as_json, check_report

if TYPE_CHECKING:
    from opdef.graph import Model
    from opdef.optimizer import Result

SHOWN_OPS, SHOWN_CAUSES = 4, 12


@click.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", required=True, metavar="OUT", help="The file or folder to write.")
@click.option("--passes", metavar="A,B", help="Pass names, `default`, or your own as module:name.")
@inputs_option
@shape_option
@click.option("--verify/--no-verify", default=True, help="Run the model before and after (the default).")
@report_option
@format_option
@layer_options
def optimize(
    model: Path,
    output: str,
    passes: str | None,
    inputs: Path | None,
    shapes: dict[str, tuple[int, ...]],
    verify: bool,
    report: Path | None,
    format_: str,
) -> None:
    """Simplify a model, and prove by running it that its results are the same.

    If they differ, nothing is written and the exit status is 1. If they cannot be compared, it is 3, and
    the model is written unless that would replace MODEL.

    \b
    Example:
      opdef optimize inference.pdmodel -o small.pdmodel --report report.html
    """
    import opdef
    from opdef.graph.io import destination
    from opdef.optimizer import check_once_saved, save_if_sound

    check_report(report)
    before = opdef.load(model)
    # A second model in the folder would make it unreadable, so the one there keeps its name.
    in_place = os.path.realpath(output) == os.path.realpath(model)
    target = before.path if in_place and before.path else destination(before, output)
    arrays = read_inputs(inputs)
    try:
        with progress("optimising") as advance:
            result = opdef.optimize(
                before, passes, verify=verify, inputs=arrays, shapes=shapes, progress=advance
            )
    except opdef.VerificationError as error:
        result = error.result
    check_once_saved(result, target.suffix)
    if report:
        from opdef.report import write_optimize_report

        write_optimize_report(report, before, result)
    written = save_if_sound(result, target)
    if format_ == "json":
        say_json(_as_json(before, result, written))
    else:
        _print(before, result, written)
    checked = result.verification
    click.get_current_context().exit(CLEAN if checked is None else EXIT_CODES[checked.status])


def _print(before: Model, result: Result, written: Path | None) -> None:
    from opdef.rewrite.manager import group_refusals

    say(f"{before.op_counts().total():,} nodes -> {result.model.op_counts().total():,}", bold=True)
    for rule, total in Counter(one.rule for one in result.rewrites).most_common():
        ops = Counter(one.op for one in result.rewrites if one.rule == rule).most_common(SHOWN_OPS)
        rest = total - sum(count for _, count in ops)
        listed = ", ".join(f"{count:,} {op}" for op, count in ops)
        say(f"  {rule} rewrote {listed}" + (f" and {rest:,} more" if rest else ""))
    groups = group_refusals(result.refusals)
    for group in groups[:SHOWN_CAUSES]:
        say(f"  {group[0].worded(len(group) - 1)}", fg="yellow")
    if len(groups) > SHOWN_CAUSES:
        say(f"  and {len(groups) - SHOWN_CAUSES} more causes; --report and --format json list them all")
    if result.verification is None:
        say("not verified")
    else:
        say(result.verification, fg=COLOURS[result.verification.status])
    if result.culprit:
        say(f"the cause is pass {result.culprit.pass_name}, where {result.culprit}", fg="red")
    say(f"wrote {written}" if written else "wrote nothing")


def _as_json(before: Model, result: Result, written: Path | None) -> dict[str, Any]:
    def rewrite(one: Any) -> dict[str, Any]:
        return {"pass": one.pass_name, "rule": one.rule, "op": one.op, "node": one.node}

    refusals = [
        {
            "pass": pass_name,
            "rule": rule,
            "op": reason.op,
            "node": reason.node,
            "item": reason.item,
            "value": reason.value,
            "message": reason.cause,
        }
        for pass_name, rule, reason in result.refusals
    ]
    return {
        "nodes": {"before": before.op_counts().total(), "after": result.model.op_counts().total()},
        "rewrites": list(map(rewrite, result.rewrites)),
        "refusals": refusals,
        "verification": None if result.verification is None else as_json(result.verification),
        "culprit": result.culprit and rewrite(result.culprit),
        "output": written and str(written),
    }
