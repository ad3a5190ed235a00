"""`opdef validate`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.common import CLEAN, FINDINGS, PATH, chatter, literal, say, say_json
from opdef.cli.guards import guards_by_op, guards_option
from opdef.cli.layers import opdefs_option, schemas_option
from opdef.errors import InputError

if TYPE_CHECKING:
    from opdef.gate.base import ChangedOp
    from opdef.gate.baseline import Baseline
    from opdef.gate.checker import Outcome

COLOURS = {"error": "red", "warning": "yellow"}


@click.command()
@click.argument("paths", nargs=-1, type=PATH)
@click.option(
    "--against", metavar="SOURCE", help="The schemas to check against.  [default: the bundled ones]"
)
@click.option("--require-all/--no-require-all", default=None, help="Report ops that have no file.")
@click.option(
    "--exempt",
    multiple=True,
    metavar="OP",
    help="With --require-all: an op that needs no file. * stands for any text.",
)
@click.option("--strict/--no-strict", default=None, help="Fail on warnings too.")
@click.option("--ignore", multiple=True, metavar="RULE", help="Do not report this rule, such as stale-extra.")
@click.option("--fix", is_flag=True, help="Mend the OpDef files in place, and report what remains.")
@guards_option
@click.option(
    "--base", metavar="GIT_REF", help="Warn of moves to extra and of changed defaults since this revision."
)
@click.option(
    "--baseline",
    metavar="FILE",
    type=PATH,
    help="Leave out the findings in this file. If it does not exist, record the current findings in it.",
)
@click.option("--update-baseline", is_flag=True, help="Replace the baseline with the current findings.")
@click.option(
    "--changed", is_flag=True, help="For hooks: PATHS are a commit's files; check what they affect."
)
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
    guards: tuple[Path, ...],
    base: str | None,
    baseline: Path | None,
    update_baseline: bool,
    changed: bool,
    format_: str,
    opdefs: tuple[Path, ...],
    schemas: tuple[Path, ...],
) -> None:
    """Check OpDef files, and a framework's C++ passes.

    An OpDef file sorts an op's inputs, outputs and attributes into def (they can change the result) and
    extra (they cannot). Each file must list every item of the op's schema, and each pass of --guards must
    account for every def item.

    PATHS are OpDef files, or folders of them. With no PATHS and no --guards, the bundled files are checked.
    Options can also be set under [tool.opdef] in pyproject.toml.

    \b
    SOURCE is one of:
      paddle, onnx, onnxruntime   the bundled schemas; onnx@13 for one opset
      installed:paddle, ...       the package in this Python environment
      FILE.json                   a file from `opdef snapshot`
      FOLDER or ops.yaml          a Paddle checkout, or its op YAML

    Exits 1 on an error, and 2 if a path, source or setting is unusable.

    \b
    Examples:
      opdef validate compat/ --against installed:paddle --require-all --strict
      opdef validate compat/ --guards passes/ --base origin/main --baseline known.json
    """
    from opdef.gate.baseline import Baseline
    from opdef.gate.checker import Gate
    from opdef.gate.settings import find_settings
    from opdef.registry import current_registry, use_registry

    settings = find_settings()
    require_all = settings.require_all if require_all is None else require_all
    strict = settings.strict if strict is None else strict
    against, base = against or settings.against, settings.base if base is None else base
    known = Baseline.open(baseline or settings.baseline, update_baseline)
    if known.records and not update_baseline and (changed or not baseline):
        # Recording here would let every run pass on a machine that never keeps the file.
        raise InputError(f"{known.path}: no such baseline; write it with `opdef validate --update-baseline`")
    # The layers' files are checked, not loaded, so that a fault in one is a finding.
    targets = [*((() if changed else paths) or settings.paths or settings.opdefs), *opdefs]
    passes = list(guards or settings.guards)
    with use_registry(current_registry().layered(schemas=settings.schemas + schemas)):
        if changed:
            from opdef.gate.hook import Scope, scope_of

            inputs = list(filter(None, [*settings.schemas, *schemas, settings.file, known.path]))
            if not (scope := scope_of(paths, Scope(targets, against, passes), inputs)):
                chatter("no OpDef file, schema or pass has changed")
                _print(None, format_)
                return
            targets, against, passes = list(scope.paths), scope.against, list(scope.guards)
        gate = Gate(against, require_all, settings.exempt + exempt, settings.ignore + ignore)
        outcome = gate.run(targets, fix, passes, base or None, known)
    _print(outcome, format_)
    chatter(_summary(outcome, known))
    fails = any(strict or finding.severity == "error" for finding in outcome.findings)
    click.get_current_context().exit(FINDINGS if fails else CLEAN)


def _print(outcome: Outcome | None, format_: str) -> None:
    findings, changed = (outcome.findings, outcome.changed) if outcome else ([], [])
    # Without a framework's passes, the ones to look at are opdef's own.
    ours = guards_by_op() if changed and outcome and not outcome.passes else {}

    def rules(op: ChangedOp) -> list[str]:
        return list(dict.fromkeys(rule for rule, _ in ours.get((op.domain, op.op), ())))

    if format_ == "json":
        result: dict[str, Any] = {"findings": [finding._asdict() for finding in findings]}
        for op in changed:
            record = {
                "domain": op.domain,
                "op": op.op,
                "changes": op.changes,
                "passes": rules(op),
                "framework_passes": [use._asdict() for use in op.uses],
            }
            result.setdefault("changed", []).append(record)
        say_json(result)
    elif format_ == "sarif":
        from opdef.gate.formats import as_sarif

        say_json(as_sarif(findings))
    elif format_ == "github":
        from opdef.gate.formats import as_annotation, as_notice
        from opdef.gate.layout import in_repository

        for finding in findings:
            say(as_annotation(finding))
        for op in changed:
            places = [str(use._replace(path=in_repository(use.path).as_posix())) for use in op.uses]
            say(as_notice(f"opdef: {op.op} changed", _review(op, places + rules(op))))
    else:
        for finding in findings:
            place = click.style(literal(f"{finding.path}:{finding.line}:{finding.column}:"), bold=True)
            rule = click.style(f"{finding.severity}[{finding.rule}]", fg=COLOURS[finding.severity])
            click.echo(f"{place} {rule} {literal(finding.message)}")
        for op in changed:
            for line in _review(op, [*map(str, op.uses), *rules(op)]):
                say(line)


def _review(op: ChangedOp, passes: list[str]) -> list[str]:
    heading = f"{op.op}: {', '.join(op.changes)}" + "; passes to look at:" * bool(passes)
    return [heading, *(f"  {name}" for name in passes)]


def _summary(outcome: Outcome, baseline: Baseline) -> str:
    from opdef.registry.text import counted

    read = [counted(outcome.files, "file")] if outcome.files or not outcome.passes else []
    if outcome.passes:
        read += [
            counted(len(outcome.passes.guards), "guard"),
            counted(outcome.passes.pattern_count(), "pattern"),
        ]
    errors = sum(finding.severity == "error" for finding in outcome.findings)
    parts = [
        f"{', '.join(read)}: {counted(errors, 'error')}, {counted(len(outcome.findings) - errors, 'warning')}"
    ]
    if outcome.fixed:
        parts.append(f"fixed {counted(len(outcome.fixed), 'file')}")
    if outcome.fixable:
        parts.append(f"--fix mends {outcome.fixable}")
    if baseline.records:
        parts.append(f"recorded {counted(outcome.accepted, 'finding')} in {baseline.path}")
    elif outcome.accepted:
        parts.append(f"{outcome.accepted:,} more in the baseline")
    return "; ".join(parts)
