"""Which passes depend on which ops: opdef's own rules, and with --guards, a framework's C++ passes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from opdef.cli.common import PATH, literal

if TYPE_CHECKING:
    from opdef.gate.cpp.index import PassIndex
    from opdef.rewrite.guard import Guard

guards_option = click.option(
    "--guards",
    multiple=True,
    metavar="PATH",
    type=PATH,
    help="A C++ file or folder that holds Paddle's own passes.",
)


def framework_passes(paths: tuple[Path, ...]) -> PassIndex | None:
    """Those of --guards, or else of the settings. What could not be read is named on stderr."""
    from opdef.gate.settings import find_settings

    if not (paths := paths or find_settings().guards):
        return None
    from opdef.gate.cpp.index import read_passes

    index = read_passes(paths)
    for gap in index.gaps:
        click.echo(literal(f"{gap.place.path}:{gap.place.line}: {gap.rule}: {gap.cause}"), err=True)
    return index


def guards_by_op(passes: str = "default") -> dict[tuple[str, str], list[tuple[str, Guard]]]:
    """Each guard, with its `pass/rule`, under the domain and type of every op that it names."""
    from opdef.passes import find_passes
    from opdef.registry import Registry, use_registry

    # A guard that a user's layer makes incomplete would raise as it is defined, and could not be reported.
    with use_registry(Registry()):
        find_passes("default")
    guards: dict[tuple[str, str], list[tuple[str, Guard]]] = {}
    for one in find_passes(passes):
        for rule in one.rules:
            name = one.name if one.name == rule.name else f"{one.name}/{rule.name}"
            for guard in rule.guards:
                for op in guard.ops:
                    guards.setdefault((op.domain, op.type), []).append((name, guard))
    return guards
