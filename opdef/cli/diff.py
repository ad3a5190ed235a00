"""`opdef diff`"""

from __future__ import annotations

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opdef.cli.common import CLEAN, FINDINGS, chatter, format_option, say, say_json
from opdef.cli.guards import framework_passes, guards_by_op, guards_option
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.gate.cpp.index import Use
    from opdef.gate.diff import Change, Side
    from opdef.rewrite.guard import Guard


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--passes", metavar="A,B", default="default", help="The opdef passes to check.")
@guards_option
@format_option
@layer_options
def diff(old: str, new: str, passes: str, guards: tuple[Path, ...], format_: str) -> None:
    """List what changed between two sources of schemas, or two folders of OpDef files.

    OLD and NEW are folders, or sources as for `opdef validate --against`. A change is marked def if it
    concerns an item that can change the op's result, and then the exit status is 1. It comes with the
    rules of --passes that need updating and, with --guards, Paddle's own passes that depend on the op.

    \b
    Examples:
      opdef diff paddle installed:paddle
      opdef diff onnx@13 onnx@21
    """
    from opdef.gate import diff as differences
    from opdef.registry import ONNX, PADDLE

    before, after = differences.Side(old), differences.Side(new)
    changes = list(differences.diff(before, after))
    index = framework_passes(guards)
    uses = {c: index.uses(c.op, None if c.touches_def else c[3:5]) if index else [] for c in changes}
    ours = guards_by_op(passes) if any(change.touches_def for change in changes) else {}
    broken = {
        change: sorted({rule for rule, guard in ours.get(change[:2], ()) if _breaks(change, guard, after)})
        for change in changes
    }
    if format_ == "json":
        records = [change._asdict() | {"breaks": broken[change]} for change in changes]
        for record, change in zip(records, changes, strict=True) if index else ():
            record["framework_passes"] = [use._asdict() for use in uses[change]]
        say_json({"changes": records})
    else:
        for name, group in groupby(changes, key=lambda change: change[:2]):
            say(name[1] if name[0] in (PADDLE, ONNX) else "::".join(name), bold=True)
            touched: dict[Use, None] = {}
            for change in group:
                touched |= dict.fromkeys(uses[change])
                mark = "def" if change.touches_def else "extra" if change.item else ""
                say(f"  {mark:<6}{change.message}", fg="yellow" if change.touches_def else None)
                if broken[change]:
                    say(f"        breaks the guards of {', '.join(broken[change])}", fg="red")
            for use in touched:
                say(f"        touches {use}")
    touching = sum(change.touches_def for change in changes)
    rules = {rule for names in broken.values() for rule in names}
    chatter(
        f"changes: {len(changes):,}; touching def: {touching:,}; rules with a broken guard: {len(rules):,}"
    )
    click.get_current_context().exit(FINDINGS if touching else CLEAN)


def _breaks(change: Change, guard: Guard, new: Side) -> bool:
    """Whether the guard leaves out a new def item, or speaks of an op or item that is gone."""
    name = change.domain, change.op
    if change.kind is None or change.item is None:
        return change.change == "removed" and not new.has(name, None)
    key = change.kind, change.item
    if change.change == "removed":
        return key in guard.constraints and not new.has(name, key)
    return change.change in ("added", "moved") and (change.op, *key) in guard.missing(new.registry)
