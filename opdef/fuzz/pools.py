"""Where workers run: in local processes, or on a Dask cluster."""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Protocol

from opdef.errors import InputError, require
from opdef.fuzz.job import RunSettings
from opdef.fuzz.worker import Worker

CONNECT_SECONDS = 15


class Future(Protocol):
    def result(self, timeout: float | None = None) -> Any: ...

    def done(self) -> bool: ...


class Submit(Protocol):
    def __call__(self, method: str, *arguments: Any) -> Future:
        """Call that method of some free Worker."""


@contextmanager
def local_pool(job: RunSettings, workers: int) -> Iterator[Submit]:
    free: SimpleQueue[Worker] = SimpleQueue()

    def work(method: str, *arguments: Any) -> Any:
        worker = free.get()
        try:
            return getattr(worker, method)(*arguments)
        finally:
            free.put(worker)

    with ExitStack() as cleanup:
        threads = cleanup.enter_context(ThreadPoolExecutor(workers))
        for _ in range(workers):
            worker = Worker(job)
            cleanup.callback(worker.sandbox.close)
            free.put(worker)
        cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        yield lambda method, *arguments: threads.submit(work, method, *arguments)


@contextmanager
def dask_pool(job: RunSettings, address: str) -> Iterator[Submit]:
    """The scheduler runs a lost worker's tasks again elsewhere."""
    distributed = require("distributed", '"dask[distributed]"')
    run = uuid.uuid4().hex
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers") from None
        try:
            # One object, so that Dask looks for no keys or tasks among the arguments.
            yield lambda method, *arguments: client.submit(_Call(run, job, method, arguments), pure=False)
        finally:
            with suppress(OSError):
                client.run(_end_run, run, on_error="ignore")


# In a Dask process: the worker of each run and thread, and the runs that are over.
_workers: dict[tuple[str, int], Worker] = {}
_ended: set[str] = set()
_lock = threading.Lock()


class _Call:
    def __init__(self, run: str, job: RunSettings, method: str, arguments: tuple[Any, ...]) -> None:
        self.run, self.job, self.method, self.arguments = run, job, method, arguments

    def __call__(self) -> Any:
        key = (self.run, threading.get_ident())
        with _lock:
            if self.run in _ended:
                return []
            if key not in _workers:
                _workers[key] = Worker(self.job)
            worker = _workers[key]
        return getattr(worker, self.method)(*self.arguments)


def _end_run(run: str) -> None:
    with _lock:
        _ended.add(run)
        for key in [key for key in _workers if key[0] == run]:
            _workers.pop(key).sandbox.close()
