"""The child's side of a sandbox. The supervisor makes the harness once, and forks each worker from itself.

It outlives the workers, so it can report how one died, and can clean up if the host is killed.
"""

import gc
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from opdef.errors import OpdefError
from opdef.runtime.errors import Aborted, HarnessError
from opdef.runtime.sandbox.channel import Channel, Packed, pack, unpack

# A harness calls this with a stage's name and the seconds that it may take. A Crash names the last stage.
Announce = Callable[[str, float], None]
MakeHarness = Callable[[Announce], object]

CALL_SECONDS = 60.0  # for a call, until it announces a stage
_LONGEST_TIMER = 1e8  # the system refuses much more

_is_child = False
_to_host: Channel | None = None  # in a worker


def inside_sandbox() -> bool:
    """Whether this process is a sandbox's, so that it may crash and its output is discarded."""
    return _is_child


def main() -> NoReturn:
    supervise(Channel(socket.socket(fileno=int(sys.argv[1]))), sys.argv[2], None)


def supervise(control: Channel, folder: str, make_harness: MakeHarness | None) -> NoReturn:
    """With no `make_harness`, it is the host's first message."""
    try:
        _isolate(folder)
        try:
            harness = (make_harness or control.receive())(_announce)
        except Exception as error:
            control.send(("raised", _sendable(error)))
            raise
        gc.freeze()  # or each worker's collector would copy the whole heap
        control.send(("returned", None))
        while descriptors := socket.recv_fds(control.socket, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as end:
                control.send(_run_worker(control, Channel(end), harness))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)  # itself, and whatever a harness started
        os._exit(0)


def _isolate(folder: str) -> None:
    import resource

    global _is_child
    _is_child = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    timers = (signal.SIGALRM, signal.SIGPROF)
    for number in (*timers, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, timers)
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    sys.stdout = sys.stderr = os.fdopen(null, "w")


def _run_worker(control: Channel, channel: Channel, harness: object) -> int:
    """Its exit status. It is killed as soon as the host is gone."""
    lifeline, held = os.pipe()
    if not (worker := os.fork()):
        control.socket.close()
        _serve(channel, harness)
    os.close(held)
    watch = select.poll()
    watch.register(lifeline, select.POLLIN)
    watch.register(control.socket, select.POLLIN)  # the host sends nothing while it has a worker
    if lifeline not in dict(watch.poll()):
        os.kill(worker, signal.SIGKILL)
    os.close(lifeline)
    channel.hang_up()
    return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def _serve(channel: Channel, harness: object) -> NoReturn:
    global _to_host
    _to_host = channel
    try:
        with suppress(OSError):  # where memory runs out, Linux then ends this process rather than the host
            Path("/proc/self/oom_score_adj").write_text("1000")
        while True:
            channel.send_packed(_answer(harness, channel.receive_packed()))
    finally:
        os._exit(0)


def _answer(harness: object, request: Packed) -> Packed:
    signal.setitimer(signal.ITIMER_REAL, CALL_SECONDS)
    try:
        method, arguments = unpack(request)
        return pack(("returned", getattr(harness, method)(*arguments)))
    except (Exception, KeyboardInterrupt) as error:
        return pack(("raised", _sendable(error)))
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _announce(stage: str, seconds: float) -> None:
    if _to_host:
        _to_host.send(("stage", (stage, seconds)))
        signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 1e-6), _LONGEST_TIMER))


def _sendable(error: BaseException) -> Any:
    if isinstance(error, MemoryError):
        return Aborted(f"out of memory ({error})" if str(error) else "out of memory", "memory")
    if isinstance(error, OpdefError):
        with suppress(Exception):  # a subclass with arguments of its own does not survive pickling
            unpack(pack(error))
            return error
        return OpdefError(str(error))
    wrapped = HarnessError(f"{type(error).__name__}: {error}")
    wrapped.add_note("In the child process:\n" + "".join(traceback.format_exception(error)))
    return wrapped
