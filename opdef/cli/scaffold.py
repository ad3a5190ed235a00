"""`opdef scaffold`"""

from pathlib import Path

import click

from opdef.cli.common import CLEAN, FINDINGS, PATH, literal, say
from opdef.cli.layers import layer_options


@click.command()
@click.argument("ops", nargs=-1, required=True, metavar="OP...")
@click.option("--out", required=True, metavar="DIR", type=PATH, help="Where the files go.")
@click.option("--against", metavar="SOURCE", help="The schemas to use, over the bundled ones.")
@layer_options
def scaffold(ops: tuple[str, ...], out: Path, against: str | None) -> None:
    """Write a new OpDef file for each OP, with every item in def.

    Then move to extra, by hand, each item that cannot change the op's result.
    A file that exists is never overwritten; the others are still written, and the exit status is 1.

    \b
    Example:
      opdef scaffold conv2d while --out compat/
    """
    from opdef.gate import scaffold as base_files
    from opdef.gate.settings import find_settings
    from opdef.gate.sources import load_source
    from opdef.registry import current_registry, use_registry

    source = against or find_settings().against
    with use_registry(current_registry().layered(schemas=[load_source(source)] if source else [])):
        result = base_files.scaffold(ops, out)
    for path in result.written:
        say(path)
    for path in result.kept:
        click.echo(literal(f"{path}: already exists, so it was left as it is"), err=True)
    click.get_current_context().exit(FINDINGS if result.kept else CLEAN)
