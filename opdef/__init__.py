"""Stop graph passes from silently changing a model.

Names load on first use, so that the gate starts without NumPy or ONNX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opdef.equivalence import Verification, verify
    from opdef.errors import InputError, OpdefError, UnsupportedError
    from opdef.gate import validate
    from opdef.graph import Model, load, save
    from opdef.optimizer import Result, VerificationError, optimize
    from opdef.passes import find_passes
    from opdef.rewrite import OpCompat, rule
    from opdef.runtime import run

__all__ = [
    "InputError", "Model", "OpCompat", "OpdefError", "Result", "UnsupportedError", "Verification",
    "VerificationError", "find_passes", "load", "optimize", "rule", "run", "save", "validate", "verify",
]  # fmt: skip

_HOMES = {
    "errors": ("InputError", "OpdefError", "UnsupportedError"),
    "gate": ("validate",),
    "graph": ("Model", "load", "save"),
    "optimizer": ("Result", "VerificationError", "optimize"),
    "passes": ("find_passes",),
    "rewrite": ("OpCompat", "rule"),
    "runtime": ("run",),
    "equivalence": ("Verification", "verify"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"opdef.{home}"), name)
    raise AttributeError(f"module 'opdef' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
