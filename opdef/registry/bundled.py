"""The data in `compat/`. Each dialect has a snapshot, a facts file and a folder of OpDef files."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from opdef import compat
from opdef.registry.facts import Facts, read_facts
from opdef.registry.op import ONNX, PADDLE, PIR
from opdef.registry.snapshot import Snapshot

ROOT = Path(compat.__file__).parent
DIALECTS = ("paddle", "onnx", "onnxruntime")


def dialect_of(domain: str) -> str | None:
    if domain in (PADDLE, PIR):
        return "paddle"
    if domain == ONNX or domain.startswith(f"{ONNX}."):
        return "onnx"
    return "onnxruntime" if domain == "com.microsoft" else None


@cache
def snapshot(dialect: str) -> Snapshot:
    return Snapshot.read(ROOT / f"{dialect}.snapshot.json", lazy=True)


@cache
def pir_snapshot() -> Snapshot:
    """The ops that only Paddle's PIR format has. They have no OpProto, and so no OpDef file."""
    return Snapshot.read(ROOT / "pir.snapshot.json", lazy=True)


@cache
def pir_signatures() -> dict[str, dict[str, Any]]:
    """Each PIR op's operands, attributes and results, with their names in its legacy counterpart."""
    ops: dict[str, dict[str, Any]] = json.loads((ROOT / "pir.json").read_bytes())["ops"]
    return ops


@cache
def facts(dialect: str | None) -> Facts:
    return Facts([read_facts(ROOT / f"{dialect}.facts.toml")] if dialect else [])
