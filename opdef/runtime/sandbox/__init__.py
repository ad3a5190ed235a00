"""A child process that runs the methods of one object, the harness, and survives their crashes and hangs.

    with Sandbox(Harness) as sandbox:
        result = sandbox.call("method", argument)

It contains faults, and is no defence against hostile code. Making the harness must load no model in an
engine, since the workers are forked from it and an engine's threads do not survive a fork.
"""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import Any, Self

from opdef.errors import OpdefError, UnsupportedError
from opdef.runtime.errors import Crash, HarnessError
from opdef.runtime.sandbox.channel import Channel, Packed, pack, unpack
from opdef.runtime.sandbox.supervisor import CALL_SECONDS, Announce, MakeHarness, inside_sandbox, supervise

__all__ = ["CALL_SECONDS", "HAS_FORK", "Announce", "Crash", "HarnessError", "Sandbox", "inside_sandbox"]

HAS_FORK = hasattr(os, "fork")

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
_START = "import sys; sys.path[:] = sys.argv[3:]; from opdef.runtime.sandbox.supervisor import main; main()"
_GRACE_SECONDS = 2.0  # for the supervisor to end by itself


class Sandbox:
    """`make_harness` is pickled for a fresh interpreter. With `forked`, the child is a fork of this process
    instead, unless other threads make that unsafe and `make_harness` can be pickled.
    """

    def __init__(self, make_harness: MakeHarness, *, forked: bool = False, one_thread: bool = True) -> None:
        if not HAS_FORK:
            raise UnsupportedError("this needs a system with fork(), such as Linux or macOS")
        self._opening = _packed_unless_forked(make_harness, forked)
        self._child = child = _Child()
        self._close = weakref.finalize(self, child.end)  # which also runs at exit
        self.folder = child.folder  # for temporary files, which go when the sandbox does
        self.worker = 0  # counts the workers that have ended
        try:
            if self._opening:
                child.spawn(_ONE_THREAD if one_thread else {})
            else:
                child.fork(make_harness)
        except OSError as error:
            self.close()
            raise UnsupportedError(f"cannot start a child process: {error.strerror or error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        """False after `close`, and in a process that was forked from the one that made it."""
        return self._close.alive and self._child.host == os.getpid()

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises Crash if the worker dies, the method's own OpdefError, or else HarnessError."""
        request = pack((method, arguments))
        try:
            tag, content = self._exchange(request)
        except (EOFError, OSError):
            self.close()
            raise Crash("the child process ended unexpectedly") from None
        except BaseException:  # such as Ctrl-C, which leaves a message half sent
            self.close()
            raise
        if tag == "raised":
            raise content
        return content

    def restart(self) -> None:
        """Go on in a new worker, whose memory no earlier call has touched."""
        if self._child.channel:
            with suppress(EOFError, OSError):
                self._end_worker()

    def close(self) -> None:
        """End the process and all that it started, and delete its files. Another thread's call raises."""
        self._close()

    def _exchange(self, request: Packed) -> tuple[str, Any]:
        channel = self._child.channel or self._start_worker()
        stage, seconds = "", CALL_SECONDS
        while True:
            try:
                if request:
                    channel.send_packed(request)
                    request = []
                reply = channel.receive_packed()
            except (EOFError, OSError):
                return "raised", Crash.of(self._end_worker(), stage, seconds)
            tag, content = unpack(reply)
            if tag != "stage":
                return tag, content
            stage, seconds = content

    def _start_worker(self) -> Channel:
        child = self._child
        if not self.is_open:
            raise OpdefError("the child process has been closed")
        if not child.is_ready:
            if self._opening:
                child.control.send_packed(self._opening)
            tag, content = child.control.receive()
            if tag == "raised":
                raise content
            child.is_ready = True
        ours, theirs = _socket_pair()
        with theirs:
            child.channel = Channel(ours)
            socket.send_fds(child.control.socket, [b"w"], [theirs.fileno()])
        return child.channel

    def _end_worker(self) -> int:
        channel, self._child.channel = self._child.channel, None
        self.worker += 1
        if channel:
            channel.hang_up()
            channel.socket.close()
        status: int = self._child.control.receive()
        return status


class _Child:
    """All that must be given back when a sandbox ends."""

    def __init__(self) -> None:
        self.host, self.pid, self.is_ready = os.getpid(), 0, False
        self.process: subprocess.Popen[bytes] | None = None
        self.channel: Channel | None = None  # to the worker
        ours, self._theirs = _socket_pair()
        self.control = Channel(ours)  # to the supervisor
        try:
            self.folder = tempfile.mkdtemp(prefix="opdef-sandbox-")
        except OSError as error:
            raise UnsupportedError(f"cannot make a temporary folder: {error.strerror or error}") from None

    def spawn(self, environment: dict[str, str]) -> None:
        import_path = map(os.path.abspath, sys.path)
        with self._theirs as end:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(end.fileno()), self.folder, *import_path],
                pass_fds=[end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | environment,
                start_new_session=True,  # so Ctrl-C reaches only the host, which then ends the child
            )
        self.pid = self.process.pid

    def fork(self, make_harness: MakeHarness) -> None:
        with self._theirs as end:
            self.pid = os.fork()
            if not self.pid:
                os.setsid()
                self.control.socket.close()
                supervise(Channel(end), self.folder, make_harness)

    def end(self) -> None:
        if self.host != os.getpid():
            return
        try:
            if self.is_ready:  # the supervisor reaps its worker, so that none is left to the system
                with suppress(OSError):
                    self.control.socket.shutdown(socket.SHUT_WR)
                    self.control.socket.settimeout(_GRACE_SECONDS)
                    while self.control.socket.recv(4096):
                        pass
        finally:
            self._kill()
            for channel in filter(None, (self.control, self.channel)):
                channel.hang_up()
                channel.socket.close()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _kill(self) -> None:
        if not self.pid:
            return
        for kill in (os.kill, os.killpg):  # a process that was just forked has no group of its own yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            self.process.wait() if self.process else os.waitpid(self.pid, 0)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.settimeout(None)  # the host may have set a default
    return pair


def _packed_unless_forked(make_harness: MakeHarness, forked: bool) -> Packed | None:
    if forked and threading.active_count() == 1:
        return None
    try:
        return pack(make_harness)
    except (pickle.PicklingError, TypeError):
        if forked:
            return None
        raise
