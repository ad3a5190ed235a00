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
    from opdef.gate.cpp.index import PassIndex, Use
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
    """List what changed between two versions of a framework's ops.

    OLD and NEW are folders of OpDef files, or sources as for `opdef validate --against`. A change is marked
    def if it concerns an item that can change the op's result, and then the exit status is 1. Each change
    lists the rules of --passes that need updating. With --guards, it also lists Paddle's passes for that op.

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
    uses = {change: _uses(change, index) for change in changes}
    ours = guards_by_op(passes) if any(change.touches_def for change in changes) else {}
    broken = {
        change: sorted({rule for rule, guard in ours.get(_op(change), ()) if _breaks(change, guard, after)})
        for change in changes
    }
    if format_ == "json":
        records = [change._asdict() | {"breaks": broken[change]} for change in changes]
        for record, change in zip(records, changes, strict=True) if index else ():
            record["framework_passes"] = [use._asdict() for use in uses[change]]
        say_json({"changes": records})
    else:
        for (domain, op), group in groupby(changes, key=_op):
            say(op if domain in (PADDLE, ONNX) else f"{domain}::{op}", bold=True)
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


def _op(change: Change) -> tuple[str, str]:
    return change.domain, change.op


def _uses(change: Change, index: PassIndex | None) -> list[Use]:
    """A change to def touches every pass of the op. Any other touches those that name its item."""
    if index is None:
        return []
    return index.uses(change.op, None if change.touches_def else (change.kind, change.item))


def _breaks(change: Change, guard: Guard, new: Side) -> bool:
    """Whether the guard leaves out a new def item, or speaks of an op or item that is gone."""
    name = _op(change)
    if change.kind is None or change.item is None:
        return change.change == "removed" and not new.has(name, None)
    key = change.kind, change.item
    if change.change == "removed":
        return key in guard.constraints and not new.has(name, key)
    return change.change in ("added", "moved") and (change.op, *key) in guard.missing(new.registry)
