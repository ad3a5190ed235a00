"""`opdef validate`"""

from pathlib import Path

import click

from opdef.cli.common import CLEAN, FINDINGS, chatter, literal, say, say_json
from opdef.cli.layers import opdefs_option, schemas_option

COLOURS = {"error": "red", "warning": "yellow"}


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--against", metavar="SOURCE", help="The schemas to check against.  [default: the bundled ones]"
)
@click.option("--require-all/--no-require-all", default=None, help="Report ops that have no file.")
@click.option("--exempt", multiple=True, metavar="OP", help="An op, or a pattern with *, that needs no file.")
@click.option("--strict/--no-strict", default=None, help="Fail on warnings too.")
@click.option("--ignore", multiple=True, metavar="RULE", help="A rule to leave out.")
@click.option("--fix", is_flag=True, help="Mend the files in place, and report what remains.")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["text", "json", "sarif", "github"]),
    default="text",
    help="How to print the findings.",
)
@opdefs_option
@schemas_option
def validate(
    paths: tuple[Path, ...],
    against: str | None,
    require_all: bool | None,
    exempt: tuple[str, ...],
    strict: bool | None,
    ignore: tuple[str, ...],
    fix: bool,
    format_: str,
    opdefs: tuple[Path, ...],
    schemas: tuple[Path, ...],
) -> None:
    """Check OpDef files against their schemas.

    PATHS are files or folders; with none, the bundled files are checked. SOURCE is paddle, onnx or
    onnxruntime, the same after `installed:`, a snapshot file, or a Paddle checkout or its ops.yaml.
    Settings also come from [tool.opdef] in pyproject.toml.

    \b
    Example:
      opdef validate compat/ --against installed:paddle --require-all --strict
    """
    from opdef.gate.checker import Gate
    from opdef.gate.settings import find_settings
    from opdef.registry import current_registry, use_registry
    from opdef.registry.text import counted

    settings = find_settings()
    require_all = settings.require_all if require_all is None else require_all
    strict = settings.strict if strict is None else strict
    # The layers' files are checked, not loaded, so that a fault in one is a finding.
    targets = [*(paths or settings.paths or settings.opdefs), *opdefs]
    with use_registry(current_registry().layered(schemas=settings.schemas + schemas)):
        gate = Gate(
            against or settings.against, require_all, settings.exempt + exempt, settings.ignore + ignore
        )
        outcome = gate.run(targets, fix)

    findings = outcome.findings
    if format_ == "json":
        say_json({"findings": [finding._asdict() for finding in findings]})
    elif format_ == "sarif":
        from opdef.gate.formats import as_sarif

        say_json(as_sarif(findings))
    elif format_ == "github":
        from opdef.gate.formats import as_annotation

        for finding in findings:
            say(as_annotation(finding))
    else:
        for finding in findings:
            place = click.style(literal(f"{finding.path}:{finding.line}:{finding.column}:"), bold=True)
            rule = click.style(f"{finding.severity}[{finding.rule}]", fg=COLOURS[finding.severity])
            click.echo(f"{place} {rule} {literal(finding.message)}")

    errors = sum(finding.severity == "error" for finding in findings)
    warnings = len(findings) - errors
    summary = f"{counted(outcome.files, 'file')}: {counted(errors, 'error')}, {counted(warnings, 'warning')}"
    if outcome.fixed:
        summary += f"; fixed {counted(len(outcome.fixed), 'file')}"
    chatter(summary + (f"; --fix mends {outcome.fixable}" if outcome.fixable else ""))
    click.get_current_context().exit(FINDINGS if errors or (strict and findings) else CLEAN)
