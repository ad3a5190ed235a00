"""What NumPy and CuPy arrays have in common."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.kernels.gpu_errors import explained

# A NumPy array, or a CuPy array, which has the same interface.
Array = NDArray[Any]

P = ParamSpec("P")
R = TypeVar("R")


def on_gpu(x: object) -> bool:
    """Whether `x` is a CuPy array. It cannot be unless the caller has imported CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def namespace(x: object) -> ModuleType:
    """The module, `numpy` or `cupy`, whose functions work on `x`."""
    return sys.modules["cupy"] if on_gpu(x) else np


def contiguous(x: Array, dtype: DTypeLike) -> Array:
    """`x` in row-major order and in `dtype`, copied only if it has to be."""
    result: Array = namespace(x).ascontiguousarray(x, dtype)
    return result


def on_input_device(function: Callable[P, R]) -> Callable[P, R]:
    """Make the GPU that holds the first CuPy argument the current one, while `function` runs."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        first: Any = next(filter(on_gpu, (*args, *kwargs.values())), None)
        if first is None:
            return function(*args, **kwargs)
        try:
            with first.device:
                return function(*args, **kwargs)
        except Exception as error:
            if (clearer := explained(error)) is error:
                raise
            raise clearer from error

    return wrapper
