"""The interface of a loaded model, and the object that holds such models in a sandbox.

A child process imports this module as it starts, so it must stay light.
"""

import math
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from opdef.errors import UnsupportedError


class Loaded(NamedTuple):
    """What an engine tells of a model once it has loaded it."""

    passes: tuple[str, ...] = ()  # those that ran and can be skipped, in order
    fired: tuple[str, ...] = ()  # those that changed the model
    output_types: Mapping[str, str] = {}  # in the engine's own spelling


class Backend(Protocol):
    loaded: Loaded

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]: ...


class Scratch:
    """A temporary folder that is made only if it is used."""

    def __init__(self, parent: str | None = None) -> None:
        self._parent = parent
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def path(self, name: str) -> Path:
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(
                prefix="opdef-", dir=self._parent, ignore_cleanup_errors=True
            )
        except OSError as error:
            raise UnsupportedError(f"cannot make a temporary folder: {error.strerror or error}") from None
        return Path(self._folder.name, name)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


# An opener can be pickled, and is called in the process that will run the model.
Opener = Callable[[], Backend]
# This is called in the host, and may write the files that the opener reads.
Prepare = Callable[[Scratch], Opener]


class Limits(NamedTuple):
    seconds: float = math.inf
    cpu_seconds: float | None = None
    memory: int | None = None  # the bytes that the call may add


def median_seconds(backend: Backend, feeds: Mapping[str, Any], seconds: float) -> float:
    """The median time of as many runs as fit in `seconds`, and at least three, after one that warms up."""
    backend.run(feeds, None)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < 3:
        backend.run(feeds, None)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Backends:
    """The harness of an engine's sandbox: it holds loaded models by number."""

    def __init__(self, announce: Callable[[str, float], None]) -> None:
        self._announce = announce
        self._open: dict[int, Backend] = {}

    def open(self, key: int, opener: Opener, limits: Limits) -> Loaded:
        self._announce("load", limits.seconds)
        self._open[key] = opener()
        return self._open[key].loaded

    def run(self, key: int, feeds: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
        self._announce("run", limits.seconds)
        with _cpu_limit(limits.cpu_seconds), _memory_limit(limits.memory):
            return self._open[key].run(feeds, None)

    def time(self, key: int, feeds: Mapping[str, Any], seconds: float, limits: Limits) -> float:
        self._announce("run", limits.seconds + seconds)
        return median_seconds(self._open[key], feeds, seconds)

    def follow(self, folder: str | None, path: list[str]) -> None:
        """Take the host's working folder and import path, on which a user's kernel may rely."""
        sys.path[:] = path
        if folder:
            with suppress(OSError):
                os.chdir(folder)

    def drop(self, keys: list[int]) -> None:
        for key in keys:
            self._open.pop(key, None)


@contextmanager
def _cpu_limit(seconds: float | None) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_PROF, 0 if seconds is None else max(seconds, 1e-6))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextmanager
def _memory_limit(extra: int | None) -> Iterator[None]:
    """Make allocations fail past `extra` more bytes. Only Linux offers this."""
    import resource

    usage = Path("/proc/self/statm")
    if extra is None or not usage.exists():
        yield
        return
    earlier = resource.getrlimit(resource.RLIMIT_DATA)
    limit = int(usage.read_text().split()[5]) * os.sysconf("SC_PAGE_SIZE") + extra
    if earlier[0] != resource.RLIM_INFINITY:
        limit = min(limit, earlier[0])
    resource.setrlimit(resource.RLIMIT_DATA, (limit, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, earlier)
