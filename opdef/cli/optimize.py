"""`opdef optimize`"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.arguments import (
    dim_option,
    inputs_option,
    report_option,
    require_proof_option,
    set_dim_option,
    set_shape_option,
    shape_option,
)
from opdef.cli.common import CLEAN, FINDINGS, PATH, format_option, progress, say, say_json
from opdef.cli.layers import layer_options
from opdef.cli.verify import EXIT_CODES, as_json, print_verification
from opdef.errors import InputError

if TYPE_CHECKING:
    from opdef.optimizer import Result
    from opdef.rewrite import Rewrite

SHOWN_OPS, SHOWN_CAUSES = 4, 12


def _joined(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | None:
    return ",".join(texts) if texts else None


@click.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", required=True, metavar="OUT", help="The file or folder to write.")
@click.option(
    "--passes",
    multiple=True,
    metavar="A,B",
    callback=_joined,
    help="`default`, `exact` (results stay bit for bit), `fusable` (onnxruntime's transformer fusions stay "
    "possible), pass names, or your own as file.py:name.",
)
@click.option("--skip", multiple=True, metavar="PASS", help="A pass or rule to leave out.")
@click.option(
    "--max-growth",
    metavar="SIZE",
    help="How much the weights may grow, such as 10MB. Default: 2% plus 64 kB.",
)
@set_shape_option
@set_dim_option
@click.option("--freeze", is_flag=True, help="Make the weights that are listed as inputs constant.")
@click.option(
    "--outputs",
    multiple=True,
    metavar="A,B",
    callback=_joined,
    help="Keep only these outputs, or cut the model at these tensors.",
)
@click.option("--verify/--no-verify", default=True, help="Check the result against MODEL (the default).")
@require_proof_option
@inputs_option
@shape_option
@dim_option
@click.option("--latency", is_flag=True, help="Also time both models under their engine's default settings.")
@report_option
@format_option
@layer_options
def optimize(model: Path, output: str, report: Path | None, format_: str, **options: Any) -> None:
    """Simplify a model, and check that its results are the same.

    The result is proved equal where possible, and otherwise tested. If it differs, nothing is written and
    the exit status is 1. If that cannot be decided, the status is 3, and the result is written unless it
    would replace MODEL or --require-proof was given. MODEL may be a folder of several models.

    \b
    Examples:
      opdef optimize model.onnx -o small.onnx --set-dim batch=1
      opdef optimize inference.pdmodel -o small.pdmodel --report report.html
    """
    from opdef.optimizer.folders import jobs, passed_over

    options["inputs"] = list(options["inputs"]) or None
    planned = jobs(model, output, options)
    if report and len(planned) > 1:
        raise InputError(f"{model}: --report is for one model, but this folder holds several; name the file")
    results = {}
    for source, target, own in planned:
        results[source] = result = _optimized(source, target, own, report)
        if others := passed_over(source, result.model.path):
            result.notes.append(f"{source} also holds {', '.join(others)}; name a file to optimise it")
        if format_ == "text":
            _print(result, source if len(planned) > 1 else None)
    if format_ == "json" and len(planned) > 1:
        say_json({"models": [{"model": str(path), **_as_json(one)} for path, one in results.items()]})
    elif format_ == "json":
        say_json(_as_json(result))
    codes = {EXIT_CODES[one.verification.status] for one in results.values() if one.verification is not None}
    click.get_current_context().exit(FINDINGS if FINDINGS in codes else max(codes, default=CLEAN))


def _optimized(source: Path, target: Path | str, options: dict[str, Any], report: Path | None) -> Result:
    import opdef

    def review(result: Result) -> None:
        if options["shapes"]:
            result.notes.append("--shape only sizes the test inputs; --set-shape fixes the model's own")
        if report and result.original:
            from opdef.report import write_optimize_report

            write_optimize_report(report, result.original, result)

    try:
        with progress(f"optimising {source.name}") as advance:
            return opdef.optimize(source, output=target, review=review, progress=advance, **options)
    except opdef.VerificationError as error:
        return error.result


def _nodes(result: Result) -> dict[str, int]:
    models = {"before": result.original or result.model, "after": result.model}
    return {when: sum(1 for _ in model.all_nodes()) for when, model in models.items()}


def _print(result: Result, title: Path | None) -> None:
    from rich.filesize import decimal

    from opdef.rewrite.manager import group_refusals

    counts = "{before:,} nodes -> {after:,}".format_map(_nodes(result))
    sizes = f"; {' -> '.join(decimal(int(size or 0)) for size in result.bytes)}" if result.bytes else ""
    say(f"{title}: {counts}{sizes}" if title else counts + sizes, bold=True)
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
        print_verification(result.verification)
    if result.culprit:
        say(f"the cause is pass {result.culprit.pass_name}, where {result.culprit}", fg="red")
    if result.latency:
        say("latency: " + " -> ".join(f"{1000 * (seconds or 0):.3g} ms" for seconds in result.latency))
    for note in result.notes:
        say(f"note: {note}", fg="yellow")
    say(f"wrote {result.path}" if result.path else "wrote nothing")


def _as_json(result: Result) -> dict[str, Any]:
    def rewrite(one: Rewrite) -> dict[str, Any]:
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
        "nodes": _nodes(result),
        "bytes": result.bytes and result.bytes._asdict(),
        "latency": result.latency and result.latency._asdict(),
        "rewrites": list(map(rewrite, result.rewrites)),
        "refusals": refusals,
        "verification": None if result.verification is None else as_json(result.verification),
        "culprit": result.culprit and rewrite(result.culprit),
        "notes": result.notes,
        "output": result.path and str(result.path),
    }
