"""`opdef check`"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opdef.cli.common import CLEAN, FINDINGS, PATH, chatter, format_option, say, say_json
from opdef.cli.layers import layer_options
from opdef.errors import OpdefError

if TYPE_CHECKING:
    from opdef.graph import Model, Node
    from opdef.graph.conformance import Violation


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
        for node, violation in _faults(loaded)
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


def _faults(model: Model) -> list[tuple[Node, Violation]]:
    from opdef.graph.conformance import model_violations
    from opdef.graph.dialect import dialect_of

    dialect = dialect_of(model)
    # Inference may stop at an ill-formed node. The types that it has found by then still help.
    with suppress(OpdefError):
        dialect.infer_model(model)
    return [*model_violations(model), *dialect.file_faults(model)]
