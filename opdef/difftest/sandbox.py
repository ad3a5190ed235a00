"""The earlier names of `opdef.runtime.sandbox`."""

from typing import Any

from opdef.errors import OpdefError
from opdef.runtime import sandbox
from opdef.runtime.sandbox import Announce as Announce

OWN_SECONDS = sandbox.CALL_SECONDS
Died, Failed = sandbox.Crash, sandbox.HarnessError


class Sandbox(sandbox.Sandbox):
    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return super().call(method, *arguments)
        except OpdefError as error:
            if isinstance(error, Died) or not self.is_open:
                raise
            raise Failed(str(error)) from None

    def renew(self) -> None:
        self.restart()
