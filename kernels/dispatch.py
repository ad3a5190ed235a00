"""Choosing the back end of a kernel: CUDA for a CuPy array, and otherwise NumPy or Numba."""

import contextlib
import functools
import importlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from opdef.errors import InputError, require
from opdef.kernels import reference
from opdef.kernels.arrays import Array, on_gpu
from opdef.kernels.windows import Windows

CHOICES = ("auto", "numpy", "numba")

# Loading Numba takes about half a second, so a kernel stays on NumPy until it has read this many elements.
# The number is higher where NumPy is less far behind. Each dtype is compiled, and so counted, on its own.
_WORTH_LOADING = {"mask": 2**22, "grad": 2**22, "transpose": 2**22, "max": 2**25, "sum": 2**24}
_elements_read: Counter[tuple[str, str]] = Counter()

_choice: ContextVar[str | None] = ContextVar("backend", default=None)
thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)


class Backend(Protocol):
    """Arrays are contiguous and not empty, and no window is empty. Each result is a new array."""

    def max_pool(
        self, x: Array, windows: Sequence[Windows], mask_dtype: np.dtype[Any] | None
    ) -> tuple[Array, Array | None]:
        """Pool (planes, *sizes, lanes) along one to three axes."""

    def highest(self, x: Array) -> int:
        """The highest of some unsigned integers."""

    def scatter(self, mask: Array, values: Array, size: int) -> Array:
        """Add (planes, outputs, lanes) into zeros of shape (planes, size, lanes), at the mask's positions."""

    def sum_windows(self, x: Array, windows: Windows) -> Array:
        """Sum (planes, size, lanes) over windows along the middle axis."""

    def spread_windows(self, values: Array, windows: Windows, size: int) -> Array:
        """Add each of (planes, outputs, lanes) to all of its window, in zeros of (planes, size, lanes)."""

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        """Permute up to six axes, of which the first stays first."""


@contextlib.contextmanager
def use_backend(name: str = "auto", *, threads: int | None = None) -> Iterator[None]:
    """Inside the block, this thread's NumPy arrays go to "numpy" or "numba", on at most `threads` threads."""
    _check("the back end", name)
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads must be a positive integer, but got {threads!r}")
    choice, limit = _choice.set(name), thread_limit.set(threads)
    try:
        yield
    finally:
        _choice.reset(choice)
        thread_limit.reset(limit)


def backend(x: Array, kernel: str) -> Backend:
    if on_gpu(x):
        from opdef.kernels import cuda

        return cuda
    name = _choice.get() or _check("OPDEF_BACKEND", os.environ.get("OPDEF_BACKEND") or "auto")
    if name == "auto":
        # Sums round differently on each back end, so their choice must not depend on earlier calls.
        key = kernel, x.dtype.char
        _elements_read[key] = read = x.size + (0 if kernel == "sum" else _elements_read[key])
        name = "numba" if read >= _WORTH_LOADING[kernel] and _has_numba() else "numpy"
    if name == "numpy":
        return reference
    require("numba", "numba")
    from opdef.kernels import cpu

    return cpu


@functools.cache
def _has_numba() -> bool:
    try:
        importlib.import_module("numba")
    except ImportError:  # It is absent, or it refuses this version of NumPy.
        return False
    return True


def _check(source: str, name: str) -> str:
    if name not in CHOICES:
        raise InputError(f"{source} must be one of {', '.join(CHOICES)}, but got {name!r}")
    return name
