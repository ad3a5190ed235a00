"""`opdef check`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opdef.cli.common import CLEAN, FINDINGS, PATH, chatter, format_option, say, say_json
from opdef.cli.layers import layer_options


@click.command()
@click.argument("model", type=PATH)
@format_option
@layer_options
def check(model: Path, format_: str) -> None:
    """Report the invalid nodes of a model.

    These are the nodes that break their OpDef, and other faults that would stop an engine from loading it.

    \b
    Example:
      opdef check model.onnx
    """
    from opdef.graph import load
    from opdef.graph.conformance import model_faults
    from opdef.registry.text import counted

    loaded = load(model)
    findings: list[dict[str, Any]] = [
        {
            "severity": "error",
            "node": node.label,
            "domain": node.domain,
            "op": node.type,
            **violation._asdict(),
        }
        for node, violation in model_faults(loaded)
    ]
    if format_ == "json":
        say_json({"findings": findings})
    else:
        causes: dict[tuple[str, str, str], list[str]] = {}
        for finding in findings:
            causes.setdefault((finding["rule"], finding["op"], finding["message"]), []).append(
                finding["node"]
            )
        for (rule, op, message), nodes in causes.items():
            others = f" and {len(nodes) - 1:,} more" if len(nodes) > 1 else ""
            say(f"{model}: error[{rule}] {op} {nodes[0]!r}{others}: {message}")
    chatter(f"{counted(sum(1 for _ in loaded.all_nodes()), 'node')}: {counted(len(findings), 'error')}")
    click.get_current_context().exit(FINDINGS if findings else CLEAN)
