"""`opdef snapshot`"""

from pathlib import Path

import click

from opdef.cli.common import CLEAN, FINDINGS, PATH, chatter, say


@click.command()
@click.argument("source")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=PATH,
    help="The JSON file to write.",
)
@click.option(
    "--update",
    metavar="DIR",
    type=PATH,
    help="Also bring this folder of OpDef files up to date, as `validate --require-all --fix` does.",
)
def snapshot(source: str, output: Path, update: Path | None) -> None:
    """Save a framework's op schemas as JSON.

    With that file, `opdef validate` can run without the framework. SOURCE is as for
    `opdef validate --against`, such as installed:paddle or a Paddle checkout.

    \b
    Example:
      opdef snapshot installed:paddle -o paddle.json --update compat/
    """
    from opdef.files import write_files
    from opdef.gate.checker import Gate
    from opdef.gate.settings import find_settings
    from opdef.gate.sources import load_source

    if output.suffix.lower() in (".yaml", ".yml", ".pbtxt"):
        raise click.BadParameter(f"a snapshot is JSON, so {output} would be misread", param_hint="'-o'")
    schemas = load_source(source)
    findings = []
    if update:
        settings = find_settings()
        outcome = Gate(schemas, True, settings.exempt, settings.ignore).run([update], fix=True)
        findings = outcome.findings
        chatter(f"{update}: files changed: {len(outcome.fixed):,}; findings to review: {len(findings):,}")
    write_files({output: schemas.encode()})
    chatter(f"{output}: {len(schemas):,} ops of {schemas.source}")
    for finding in findings:
        say(finding)
    click.get_current_context().exit(FINDINGS if findings else CLEAN)
