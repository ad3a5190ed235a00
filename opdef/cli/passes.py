"""`opdef passes`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from opdef.cli.common import format_option, say, say_json
from opdef.cli.layers import layer_options

if TYPE_CHECKING:
    from opdef.rewrite import Pass


@click.command()
@click.argument("names", nargs=-1, metavar="[PASS]...")
@click.option("--dialect", metavar="paddle|onnx", help="List the passes of one dialect.")
@click.option("--brief", is_flag=True, help="Print one line for each pass, without its guards.")
@format_option
@layer_options
def passes(names: tuple[str, ...], dialect: str | None, brief: bool, format_: str) -> None:
    """List each pass with its guards.

    A guard that leaves out a def item is an error, so this also checks passes against --opdefs.

    \b
    Example:
      opdef passes fold_conv_bn --dialect paddle
    """
    from opdef.passes import find_passes, optional_passes

    optional = optional_passes(dialect)
    listed = find_passes(names or ["default", *optional], dialect)
    described: list[dict[str, Any]] = [_describe(one) | {"optional": one in optional} for one in listed]
    if format_ == "json":
        say_json({"passes": described})
        return
    for one in described:
        marks = ", ".join(one["dialects"]) + ("; off by default" if one["optional"] else "")
        say(f"{one['name']} ({marks}): {one['summary']}".rstrip(": "), bold=not brief)
        for rule in () if brief else one["rules"]:
            say(f"  {rule['name']}")
            for guard in rule["guards"]:
                say(f"    {guard['ops']}", fg="cyan")
                for answer in guard["items"]:
                    say(f"      {answer['item']}: {answer['accepts']}")
            for relation in rule["requires"]:
                say(f"    requires that {relation}")


def _describe(one: Pass) -> dict[str, Any]:
    rules = []
    for rule in one.rules:
        rule.check()
        guards = [
            {
                "ops": str(guard),
                "items": [
                    {"kind": kind, "item": name, "accepts": str(constraint)}
                    for (kind, name), constraint in guard.constraints.items()
                ],
            }
            for guard in rule.guards
        ]
        rules.append({"name": rule.name, "guards": guards, "requires": list(map(str, rule.where))})
    return {"name": one.name, "summary": one.summary, "dialects": sorted(one.dialects), "rules": rules}
