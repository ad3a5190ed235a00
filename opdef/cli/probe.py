"""`opdef probe`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.arguments import report_option
from opdef.cli.common import CLEAN, FINDINGS, INCONCLUSIVE, chatter, format_option, progress, say, say_json
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.fuzz import ProbeResult

_SHOWN_ITEMS = 20
_POSITIVE_SECONDS = click.FloatRange(0, 1e7, min_open=True)


@click.command()
@click.argument("target")
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder for findings."
)
@click.option("--seconds", type=_POSITIVE_SECONDS, help="Stop after this long. [default: 60, unless --cases]")
@click.option(
    "--cases", type=click.IntRange(1), help="Stop after this many. With --seed, the run is deterministic."
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Chooses the cases and inputs."
)
@click.option(
    "--graph",
    "graphs",
    multiple=True,
    metavar="MODEL",
    help="Also start from this small model, or from each in this folder.",
)
@click.option(
    "--from-model",
    multiple=True,
    metavar="MODEL",
    help="Also start from the regions of this real model that the target changes.",
)
@click.option(
    "--builtin-graphs/--no-builtin-graphs", default=True, help="Whether to start from opdef's own graphs."
)
@click.option(
    "--dialect",
    metavar="NAME",
    help="What the target takes: onnx, paddle or your own. [default: onnx, or for passes their own]",
)
@click.option("--workers", type=click.IntRange(1, 32), help="Local processes. [default: one a core, up to 8]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cases on this Dask cluster.")
@click.option(
    "--timeout",
    type=_POSITIVE_SECONDS,
    help="Seconds before the target counts as hung. [default: 5 for a function, 10 for a command, else 20]",
)
@click.option("--max-findings", type=click.IntRange(1), help="Stop at this many findings.")
@report_option
@format_option
@layer_options
@click.pass_context
def probe(
    context: click.Context, /, target: str, out: Path, report: Path | None, format_: str, **options: Any
) -> None:
    """Look for valid graphs that a pass or an optimiser breaks.

    TARGET is `opdef` or some of its passes, onnxoptimizer, onnxscript, onnxslim, onnxsim, onnxruntime,
    paddle, a `module:name` that is a pass, an onnxscript rule or a function from model to model, or a
    command with {input} and {output}.

    \b
    Example:
        opdef probe onnxoptimizer --seconds 35 --out findings
    """
    import opdef.fuzz as prober

    seen: list[ProbeResult] = []
    announced = 0
    with progress(f"probing {target}") as advance:

        def follow(result: ProbeResult) -> None:
            nonlocal announced
            seen[:] = [result]
            for finding in result.findings[announced:]:
                chatter(f"found after {result.seconds:.0f} s: {finding.pass_name}, {finding.verdict}")
            announced = len(result.findings)
            if options["cases"]:
                advance(result.cases, options["cases"])
            else:
                advance(result.seconds, options["seconds"] or prober.campaign.DEFAULT_SECONDS)

        try:
            result = prober.probe(target, out, progress=follow, **options)
        except KeyboardInterrupt:
            for partial in seen:
                _present(partial, format_, report)
            raise
    _present(result, format_, report)
    context.exit(FINDINGS if result.findings else CLEAN if result.conclusive else INCONCLUSIVE)


def _present(result: ProbeResult, format_: str, report: Path | None) -> None:
    if report:
        from opdef.report import write_probe_report

        write_probe_report(report, result)
    if format_ == "json":
        say_json(result.as_json())
        return
    passes = list(dict.fromkeys(finding.pass_name for finding in result.findings))
    for name in passes:
        say(name, bold=True)
        for finding in result.findings:
            if finding.pass_name == name:
                say(f"  {finding.verdict}: {finding.situation}", fg="red")
                say(f"    {finding.message}")
                if finding.confirmed is False:
                    say("    The reference implementation disagrees with the oracle here; see issue.md.")
                say(f"    {finding.script or finding.model}")
        say()
    for line in result.summary(_SHOWN_ITEMS):
        say(line)
    if result.findings:
        say(f"Findings: {len(result.findings)}. Passes at fault: {len(passes)}.", bold=True)
    elif result.conclusive:
        say("No findings.", bold=True)
    else:
        for gap in result.gaps(_SHOWN_ITEMS):
            say(f"Inconclusive: {gap}.", bold=True)
