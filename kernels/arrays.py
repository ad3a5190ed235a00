"""What NumPy and CuPy arrays have in common."""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["Array", "namespace", "on_gpu"]

# A NumPy array, or a CuPy array, which has the same interface.
Array = NDArray[Any]


def on_gpu(x: object) -> bool:
    """Whether `x` is a CuPy array. It cannot be unless the caller has imported CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def namespace(x: object) -> ModuleType:
    """The module, `numpy` or `cupy`, whose functions work on `x`."""
    return sys.modules["cupy"] if on_gpu(x) else np
