"""Compiling loops with Numba, and sharing their work among threads.

The loops release the GIL and run on a pool of our own. Numba's `parallel=True` would end the process on use
after a fork (OpenMP) or from two threads at once (its work queue).
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np

from opdef.kernels.arrays import Array
from opdef.kernels.dispatch import thread_limit

F = TypeVar("F", bound=Callable[..., Any])

# Waking a thread takes as long as reading about this many elements.
ELEMENTS_PER_THREAD = 2**18

# The loops allocate nothing, so they can do without reference counts, which cost atomic operations.
# `_nrt` is private to Numba, as is the `context` of an intrinsic. A test watches both.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

# A fork waits for any call that may compile, or the child would inherit Numba's own lock and never get it.
_compiling = threading.RLock()


def kernel(function: F) -> F:
    """Compile on first use, and keep the result on disk if Numba finds a folder that it may write to."""
    try:
        compiled = numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:
        compiled = numba.njit(function, nogil=True, **_OPTIONS)
    ready = set()

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        kinds = tuple((x.dtype, x.flags.c_contiguous) for x in arguments if isinstance(x, np.ndarray))
        if kinds in ready:
            compiled(*arguments)
            return
        with _compiling:
            compiled(*arguments)
        ready.add(kinds)

    return cast(F, call)


def inlined(function: F) -> F:
    """A part of a kernel. It belongs in that kernel's file, since the cache watches no other."""
    return cast(F, numba.njit(function, forceinline=True, **_OPTIONS))


def read_only(x: Array) -> Array:
    """Numba compiles anew for read-only arrays, so every input is shown to it as one."""
    view = np.require(x, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def share(loop: Callable[..., None], tasks: int, elements: int, *arguments: Any) -> None:
    """Call `loop(first, last, *arguments)` on ranges that together make up `range(tasks)`."""
    threads = min(thread_limit.get() or _default_threads(), tasks, elements // ELEMENTS_PER_THREAD)
    # A pool takes no work once the main thread has ended.
    if threads <= 1 or not threading.main_thread().is_alive():
        loop(0, tasks, *arguments)
        return
    own, *others = itertools.pairwise(tasks * part // threads for part in range(threads + 1))
    pending = [_pool.submit(loop, *part, *arguments) for part in others]
    loop(*own, *arguments)
    for future in pending:
        future.result()


def _default_threads() -> int:
    wanted = os.environ.get("NUMBA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else int(numba.config.NUMBA_DEFAULT_NUM_THREADS)


def _after_fork() -> None:
    global _pool
    _pool = _new_pool()
    _compiling.release()


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="opdef")


_pool = _new_pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_after_fork,
    )
