"""A process that runs the methods of one object, its bench, and survives their crashes and hangs.

It makes the bench once, then forks a child to do the work, and forks another whenever that one dies.
Making the bench must load no model in an engine, since an engine's threads do not survive a fork.
"""

import gc
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from opdef.errors import OpdefError

# A bench calls this with a stage's name and the seconds that it may take. A death names the last stage.
Announce = Callable[[str, float], None]
MakeBench = Callable[[Announce], object]

OWN_SECONDS = 60.0  # for a call, until it announces a stage

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
_START = "import sys; sys.path[:] = sys.argv[2:]; from opdef.difftest.sandbox import main; main()"


class Died(Exception):
    def __init__(self, stage: str, seconds: float, status: int) -> None:
        self.stage, self.timed_out = stage, status == -signal.SIGALRM
        if self.timed_out:
            super().__init__(f"no result after {seconds:g} seconds")
        elif status < 0:
            super().__init__(f"the process was killed by {signal.Signals(-status).name}")
        else:
            super().__init__(f"the process exited with status {status}")


class Failed(Exception):
    """A method of the bench raised."""


class Sandbox:
    """`make_bench` is pickled for a fresh interpreter, unless the process is `forked` from this one."""

    def __init__(self, make_bench: MakeBench, *, forked: bool = False) -> None:
        self._folder = tempfile.mkdtemp(prefix="opdef-sandbox-")
        self._connection, theirs = Pipe()
        self._process: subprocess.Popen[bytes] | None = None
        self._opening: Any = None
        if not forked:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD,
                start_new_session=True,
            )
            self._pid = self._process.pid
            self._opening = (make_bench, self._folder)
        elif pid := os.fork():
            self._pid = pid
        else:
            os.setsid()
            self._connection.close()
            _keep(theirs, make_bench, self._folder)
        theirs.close()
        self._is_ready = False

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises Died, Failed, or OpdefError if the bench cannot be made."""
        if not self._is_ready:
            if self._opening:
                self._connection.send(self._opening)
            self._answer()
            self._is_ready = True
        self._connection.send((method, arguments))
        return self._answer()

    def renew(self) -> None:
        """Go on in a new child, whose memory no earlier case has touched."""
        with suppress(Died):
            self.call("")

    def _answer(self) -> Any:
        stage, seconds = "", OWN_SECONDS
        while True:
            try:
                tag, content = self._connection.recv()
            except (EOFError, OSError):
                raise OpdefError("a worker process ended unexpectedly") from None
            if tag == "stage":
                stage, seconds = content
            elif tag == "died":
                raise Died(stage, seconds, content)
            elif tag == "raised":
                raise content
            else:
                return content

    def close(self) -> None:
        """End the process and all that it started. Another thread's call then raises."""
        for kill in (os.kill, os.killpg):  # a process just forked has no group of its own yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        if self._process:
            self._process.wait()
        else:
            os.waitpid(self._pid, 0)
        shutil.rmtree(self._folder, ignore_errors=True)


def main() -> NoReturn:
    connection = Connection(int(sys.argv[1]))
    _keep(connection, *connection.recv())


def _keep(connection: Connection, make_bench: MakeBench, folder: str) -> NoReturn:
    try:
        _isolate(folder)

        def announce(stage: str, seconds: float) -> None:
            connection.send(("stage", (stage, seconds)))
            signal.setitimer(signal.ITIMER_REAL, seconds)

        bench = make_bench(announce)
        gc.freeze()  # or each child's collector would copy the whole heap
        connection.send(("returned", None))
        while (status := _run_child(connection, bench)) is not None:
            connection.send(("died", status))
    except Exception as error:
        with suppress(OSError):
            connection.send(
                ("raised", error if isinstance(error, OpdefError) else OpdefError(_worded(error)))
            )
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
        os._exit(0)


def _run_child(connection: Connection, bench: Any) -> int | None:
    """The child's exit status, or None as soon as the other end of the connection is gone."""
    lifeline, held = os.pipe()
    if not (child := os.fork()):
        _serve(connection, bench)
    os.close(held)
    watch = select.poll()
    for descriptor in (lifeline, connection.fileno()):
        watch.register(descriptor, select.POLLHUP)
    ended = dict(watch.poll())
    os.close(lifeline)
    return None if connection.fileno() in ended else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _worded(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _isolate(folder: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    sys.stdout = sys.stderr = os.fdopen(null, "w")


def _serve(connection: Connection, bench: Any) -> NoReturn:
    try:
        while True:
            method, arguments = connection.recv()
            if not method:
                break
            signal.setitimer(signal.ITIMER_REAL, OWN_SECONDS)
            try:
                answer = ("returned", getattr(bench, method)(*arguments))
            except Exception as error:
                answer = ("raised", Failed(str(error) if isinstance(error, OpdefError) else _worded(error)))
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)
    finally:
        os._exit(0)
