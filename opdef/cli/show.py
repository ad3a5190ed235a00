"""`opdef show`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.common import format_option, say, say_json
from opdef.cli.guards import framework_passes, guards_by_op, guards_option
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.gate.summary import Row


@click.command()
@click.argument("name", metavar="OP")
@click.option("--passes", metavar="A,B", default="default", help="The opdef passes to search.")
@guards_option
@format_option
@layer_options
def show(name: str, passes: str, guards: tuple[Path, ...], format_: str) -> None:
    """Print an op's items, and the passes that depend on it.

    The items are its inputs, outputs and attributes. Those under def can change the op's result, and those
    under extra cannot.

    \b
    Examples:
      opdef show batch_norm
      opdef show com.microsoft::Gelu
      opdef show conv2d --guards paddle/fluid
    """
    from opdef.gate.summary import summarise
    from opdef.registry import current_registry

    op = current_registry().find(name)
    sections = summarise(op)
    file = current_registry().file(op.domain, op.type)
    rules = list(dict.fromkeys(rule for rule, _ in guards_by_op(passes).get((op.domain, op.type), ())))
    index = framework_passes(guards)
    uses = index.uses(op.type) if index else []
    if format_ == "json":
        result: dict[str, Any] = {"op": op.type, "domain": op.domain, "file": file and str(file)}
        result |= {section: [row.as_json() for row in rows] for section, rows in sections.items()}
        if index:
            result["framework_passes"] = [use._asdict() for use in uses]
        say_json(result | {"random": op.random, "side_effects": op.side_effects, "passes": rules})
        return

    traits = [op.domain, *["can be random"] * op.random, *["has side effects"] * op.side_effects]
    say(f"{op.type} ({', '.join(traits)})", bold=True)
    say(file or "It has no OpDef file. Its items are def unless there is evidence that they are extra.")
    width = max((len(row.name) for rows in sections.values() for row in rows), default=0)
    for section, rows in sections.items():
        say()
        say(section, bold=True)
        for row in rows:
            say(_line(row, width))
        if not rows:
            say("  none")
    say()
    say("passes", bold=True)
    for rule in rules or ["none name this op; passes for any op, such as constant folding, still apply"]:
        say(f"  {rule}")
    if index:
        say()
        say("framework passes", bold=True)
        for use in list(map(str, uses)) or ["none"]:
            say(f"  {use}")


def _line(row: Row, width: int) -> str:
    from opdef.registry.schema import NOUNS

    default = "" if row.default is None else f"= {_short(row.default)}"
    notes = "; ".join(filter(None, [default, *row.notes]))
    return f"  {NOUNS[row.kind]:<9}  {row.name:<{width}}  {row.type:<8}  {notes}".rstrip()


def _short(value: Any) -> str:
    """Floats as they were typed, not as float32 rounded them."""
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    return repr(float(f"{value:.7g}") if isinstance(value, float) else value)
