"""The errors of a run that crashed or hit a limit, which say nothing about the model's validity."""

import signal
from typing import Any, Literal

from opdef.errors import InputError

Cause = Literal["crash", "timeout", "memory", "loop limit"]


class Aborted(InputError):
    """The engine crashed, or ran out of time, memory or loop turns. The model may still be valid."""

    def __init__(self, message: str, cause: Cause = "crash") -> None:
        super().__init__(message)
        self.cause = cause


class Crash(Aborted):
    """A sandbox's worker died. `stage` is the last one that its harness announced."""

    stage = ""

    @classmethod
    def of(cls, status: int, stage: str = "", seconds: float = 0) -> "Crash":
        """From an exit status, which is negative for a signal."""
        if status == -signal.SIGALRM:
            crash = cls(f"no result after {seconds:g} seconds", "timeout")
        elif status == -signal.SIGPROF:
            crash = cls("no result within its limit of CPU time", "timeout")
        elif status == -signal.SIGKILL:
            crash = cls("the process was killed by SIGKILL, probably for lack of memory", "memory")
        elif status < 0:
            names = {number.value: number.name for number in signal.Signals}
            crash = cls(f"the process was killed by {names.get(-status, f'signal {-status}')}")
        else:
            crash = cls(f"the process exited with status {status}")
        crash.stage = stage
        return crash

    @property
    def timed_out(self) -> bool:
        return self.cause == "timeout"


class HarnessError(RuntimeError):
    """Code in a sandbox raised an exception that is no OpdefError. Its traceback is attached as a note."""


def loop_limit(limit: int) -> Aborted:
    return Aborted(f"stopped at the limit of {limit} loop iterations", "loop limit")


def time_limit(seconds: float) -> Aborted:
    return Aborted(f"stopped at the time limit of {seconds:g} s", "timeout")


def prefixed(prefix: str, error: Any) -> Any:
    """An error of the same type and fields, whose message starts with `prefix`."""
    twin = type(error)(f"{prefix}{error}")
    vars(twin).update(vars(error))
    return twin
