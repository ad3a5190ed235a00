"""Where arrays live: NumPy's on the CPU, CuPy's on a GPU."""

from types import ModuleType
from typing import Any

import numpy as np

from opdef.errors import InputError, UnsupportedError, require
from opdef.graph.meta import Array


def array_module(device: str) -> ModuleType:
    if device == "cpu":
        return np
    if device != "cuda":
        raise InputError(f"device is {device!r}; it must be 'cpu' or 'cuda'")
    cupy = require("cupy", "cupy-cuda12x")
    try:
        if cupy.is_available():
            return cupy
        cause = ""
    except RuntimeError as error:  # as on a machine with no driver
        cause = f" ({error})"
    raise UnsupportedError(f"CuPy finds no CUDA device{cause}; run on device cpu instead")


def to_host(array: Any) -> Array:
    """A NumPy copy."""
    return np.array(array if isinstance(array, np.ndarray) else array.get(), order="C")
