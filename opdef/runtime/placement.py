"""Where a loaded model lives: in this process, or in a child that each thread starts once and reuses."""

import itertools
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from opdef.errors import OpdefError
from opdef.runtime.backend import Backends, Limits, Loaded, Prepare, Scratch, median_seconds
from opdef.runtime.sandbox import Sandbox

_THREAD = threading.local()
_KEYS = itertools.count()


class Local:
    def __init__(self, prepare: Prepare) -> None:
        self._scratch = Scratch()  # the engine may map its files, so they stay for as long as the model does
        try:
            self._backend = prepare(self._scratch)()
        except BaseException:
            self._scratch.close()
            raise
        self.loaded = self._backend.loaded

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        return self._backend.run(feeds, seconds)

    def time(self, feeds: Mapping[str, Any], seconds: float) -> float:
        return median_seconds(self._backend, feeds, seconds)

    def close(self) -> None:
        vars(self).pop("_backend", None)
        self._scratch.close()


class Remote:
    """After a crash, or on another thread, the model is loaded again when it is next run."""

    def __init__(self, prepare: Prepare, limits: Limits) -> None:
        self._prepare, self._limits, self._key = prepare, limits, next(_KEYS)
        self._workers: weakref.WeakKeyDictionary[_Host, int] = weakref.WeakKeyDictionary()
        self._release = weakref.finalize(self, _release, self._workers, self._key)
        self.loaded = self._load(_host())

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        limits = self._limits if seconds is None else self._limits._replace(seconds=seconds)
        results: dict[str, Any] = self._call("run", feeds, limits)
        return results

    def time(self, feeds: Mapping[str, Any], seconds: float) -> float:
        return float(self._call("time", feeds, seconds, self._limits))

    def close(self) -> None:
        self._release()
        if (host := getattr(_THREAD, "host", None)) and host.is_open:
            with suppress(OpdefError):
                host.tidy()

    def _call(self, method: str, *arguments: Any) -> Any:
        host = _host()
        if self._workers.get(host) != host.worker:
            self._load(host)
        return host.call(method, self._key, *arguments)

    def _load(self, host: "_Host") -> Loaded:
        host.follow()
        with closing(Scratch(host.folder)) as scratch:  # a file that the engine has mapped outlives its name
            loaded: Loaded = host.call("open", self._key, self._prepare(scratch), self._limits)
        self._workers[host] = host.worker
        return loaded


class _Host(Sandbox):
    def __init__(self) -> None:
        super().__init__(Backends, one_thread=False)
        self._followed: object = None
        self.unused: list[int] = []  # a finaliser may run in the middle of a call, so it only adds to this

    def follow(self) -> None:
        try:
            folder = str(Path.cwd())
        except OSError:  # it has been deleted
            folder = None
        if self._followed != (now := (folder, list(sys.path), self.worker)):
            self.call("follow", *now[:2])
            self._followed = now

    def tidy(self) -> None:
        if keys := [self.unused.pop() for _ in range(len(self.unused))]:
            self.call("drop", keys)


def _host() -> _Host:
    host: _Host | None = getattr(_THREAD, "host", None)
    if host and host.is_open:
        with suppress(OpdefError):
            host.tidy()
    if host is None or not host.is_open:
        host = _THREAD.host = _Host()
    return host


def _release(workers: Mapping[_Host, int], key: int) -> None:
    for host in list(workers):
        host.unused.append(key)
