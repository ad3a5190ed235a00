"""`opdef check`"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from opdef.cli.common import CLEAN, FINDINGS, chatter, format_option, say, say_json
from opdef.cli.layers import layer_options
from opdef.errors import OpdefError


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@format_option
@layer_options
def check(model: Path, format_: str) -> None:
    """Report the nodes of a model that break their OpDef, and what else would stop it from loading.

    \b
    Example:
      opdef check model.onnx
    """
    from opdef.graph import load
    from opdef.graph.conformance import model_violations
    from opdef.graph.dialect import dialect_of
    from opdef.registry.text import counted

    loaded = load(model)
    dialect = dialect_of(loaded)
    # Inference stops at an ill-formed node, which is reported below. The types that it has found still help.
    with suppress(OpdefError):
        dialect.infer_model(loaded)
    findings: list[dict[str, Any]] = [
        {
            "severity": "error",
            "node": node.label,
            "domain": node.domain,
            "op": node.type,
            **violation._asdict(),
        }
        for node, violation in (*model_violations(loaded), *dialect.file_faults(loaded))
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
    chatter(f"{counted(sum(1 for _ in loaded.graph.walk()), 'node')}: {counted(len(findings), 'error')}")
    click.get_current_context().exit(FINDINGS if findings else CLEAN)
