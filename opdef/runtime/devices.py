"""Where arrays live: NumPy's on the CPU, CuPy's on a GPU."""

from types import ModuleType
from typing import Any

import numpy as np

from opdef.errors import InputError, MissingDependencyError, OpdefError, UnsupportedError, require
from opdef.graph.meta import Array
from opdef.kernels.gpu_errors import CUPY, explained, first_line


def array_module(device: str) -> ModuleType:
    if device == "cpu":
        return np
    if device != "cuda":
        raise InputError(f"device is {device!r}; it must be 'cpu' or 'cuda'")
    try:
        cupy = require("cupy", CUPY)
    except OpdefError:
        raise
    except ImportError as error:  # it is installed, but a library that it links to is not
        if (clearer := explained(error)) is error:
            clearer = MissingDependencyError(f"CuPy cannot be imported: {first_line(error)}")
        raise clearer from None
    try:
        if cupy.is_available():
            return cupy
        cause = ""
    except RuntimeError as error:  # as on a machine with no driver
        cause = f" ({error})"
    raise UnsupportedError(f"CuPy finds no CUDA device{cause}; run on device cpu instead")


def upload(xp: ModuleType, array: Any, name: str) -> Any:
    """The array where `xp` keeps its own. One that is mapped from a file may be unaligned, which is slow."""
    if xp is np:
        return np.require(array, requirements="A")
    try:
        return xp.asarray(array)
    except (MemoryError, RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedError(f"cannot copy {name!r} to the GPU: {first_line(error)}") from None


def to_host(array: Any) -> Array:
    """A NumPy copy."""
    return np.array(array if isinstance(array, np.ndarray) else array.get(), order="C")
