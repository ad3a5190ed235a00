"""Runs a model: on opdef's own kernels, in onnxruntime, or in the installed Paddle.

Names load on first use, so that a child process starts with only what its engine needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opdef.runtime.arrays import read_arrays as read_arrays
    from opdef.runtime.arrays import write_arrays as write_arrays
    from opdef.runtime.constants import evaluate as evaluate
    from opdef.runtime.constants import evaluate_nodes as evaluate_nodes
    from opdef.runtime.dispatch import kernel
    from opdef.runtime.engine import MAX_ITERATIONS as MAX_ITERATIONS
    from opdef.runtime.paddle.executor import Executor as Executor
    from opdef.runtime.running import has_kernel as has_kernel
    from opdef.runtime.running import latency as latency
    from opdef.runtime.running import run

__all__ = ["kernel", "run"]

_HOMES = {
    "arrays": ("read_arrays", "write_arrays"),
    "constants": ("evaluate", "evaluate_nodes"),
    "dispatch": ("kernel",),
    "engine": ("MAX_ITERATIONS",),
    "paddle.executor": ("Executor",),
    "running": ("has_kernel", "latency", "run"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
