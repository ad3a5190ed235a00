"""The earlier home of `opdef.runtime.paddle.native`."""

from opdef.runtime.native_output import captured_output
from opdef.runtime.paddle.native import ALWAYS_ON, PaddleError, PaddleSession, import_paddle

__all__ = ["ALWAYS_ON", "PaddleError", "PaddleSession", "captured_output", "import_paddle"]
