"""Every known op, with its items sorted into def (they decide the result) and extra (they do not)."""

from opdef.registry.op import ONNX, PADDLE, PIR, Legal, Op
from opdef.registry.registry import Registry, current_registry, use_registry
from opdef.registry.schema import KINDS, Item, Key, Kind, Schema

__all__ = [
    "KINDS", "ONNX", "PADDLE", "PIR", "Item", "Key", "Kind", "Legal", "Op", "Registry", "Schema",
    "current_registry", "use_registry",
]  # fmt: skip
