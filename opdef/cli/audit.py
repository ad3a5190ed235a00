"""`opdef audit`"""

from pathlib import Path

import click

from opdef.cli.common import (
    CLEAN,
    FINDINGS,
    INCONCLUSIVE,
    PATH,
    chatter,
    format_option,
    progress,
    say,
    say_json,
)
from opdef.cli.layers import layer_options


@click.command()
@click.argument("paths", nargs=-1, type=PATH)
@format_option
@layer_options
def audit(paths: tuple[Path, ...], format_: str) -> None:
    """Find extra items that change a result in the installed Paddle.

    PATHS are OpDef files or folders; with none, the bundled Paddle files are audited.

    \b
    Example:
      opdef audit compat/
    """
    from opdef.audit import run_audit

    with progress("auditing") as advance:
        result = run_audit(paths, advance)
    if format_ == "json":
        say_json(result.as_json())
    else:
        for finding in result.findings:
            say(f"{finding.path}:{finding.line}:{finding.column}: {finding.message}")
        for finding in result.disagreements:
            say(f"note: {finding.message}")
        for reason, names in result.gaps_by_reason().items():
            say(f"not exercised ({reason}): {', '.join(names)}")
    chatter(
        f"{result.engine}: varied {sum(map(len, result.varied.values())):,} extra items of "
        f"{len(result.varied):,} of {result.ops:,} ops; findings: {len(result.findings):,}"
    )
    if not result.varied:
        click.echo("inconclusive: no extra item could be varied", err=True)
    click.get_current_context().exit(
        FINDINGS if result.findings else CLEAN if result.varied else INCONCLUSIVE
    )
