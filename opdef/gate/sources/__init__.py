"""Where schemas come from: a bundled snapshot, a snapshot file, an installed framework, or Paddle's YAML."""

import re
from pathlib import Path

from opdef.errors import InputError
from opdef.registry import ONNX, bundled
from opdef.registry.registry import StrPath
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import did_you_mean

_NAMED = re.compile(
    rf"(?P<installed>installed:)?(?P<dialect>{'|'.join(bundled.DIALECTS)})(@(?P<opset>\d{{1,9}}))?"
)


def is_named_source(source: str) -> bool:
    return _NAMED.fullmatch(source) is not None


def load_source(source: StrPath) -> Snapshot:
    """`paddle`, `onnx@13`, `installed:onnx`, a snapshot file, an `ops.yaml`, or a Paddle checkout."""
    if isinstance(source, str) and (named := _NAMED.fullmatch(source)):
        if named["installed"]:
            from opdef.gate.sources import installed

            snapshot: Snapshot = getattr(installed, named["dialect"])()
        else:
            snapshot = bundled.snapshot(named["dialect"])
        return _at_opset(snapshot, int(named["opset"])) if named["opset"] else snapshot
    path = Path(source)
    if path.is_dir() or path.suffix.lower() in (".yaml", ".yml"):
        from opdef.gate.sources import paddle_yaml

        return paddle_yaml.read(path)
    if not path.exists():
        names = [prefix + dialect for prefix in ("", "installed:") for dialect in bundled.DIALECTS]
        advice = did_you_mean(str(source), names) or f"; the named sources are {', '.join(names)}"
        raise InputError(f"{source}: no such file{advice}")
    return Snapshot.read(path)


def _at_opset(snapshot: Snapshot, opset: int) -> Snapshot:
    """The standard domain as it stands at one opset."""
    standard = [op for op in snapshot if op.domain == ONNX]
    if not standard:
        raise InputError(f"{snapshot.source} has no opsets; only onnx takes @{opset}")
    if not 1 <= opset <= standard[0].newest:
        raise InputError(f"{snapshot.source} has opsets 1 to {standard[0].newest}, not {opset}")
    ops = [
        op._replace(schemas=tuple(s for s in op.schemas if s.since <= opset)[-1:], newest=opset)
        for op in standard
    ]
    return Snapshot(f"{snapshot.source} at opset {opset}", [op for op in ops if op.schemas])
