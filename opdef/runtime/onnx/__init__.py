"""The engines for ONNX models: onnxruntime alone, or with opdef's kernels for the ops that have one.

Names load on first use, so that a child process which only runs onnxruntime starts without onnx.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opdef.runtime.onnx.executor import OpdefEngine
    from opdef.runtime.onnx.onnxruntime import OnnxRuntime

__all__ = ["OnnxRuntime", "OpdefEngine"]

_HOMES = {"OnnxRuntime": "onnxruntime", "OpdefEngine": "executor"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
