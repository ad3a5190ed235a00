"""The table of Paddle size rules. A rule takes the call, and then def items by name, as a kernel does."""

from collections.abc import Callable
from typing import TypeVar

from opdef.infermeta.binding import Function
from opdef.infermeta.table import qualified

R = TypeVar("R", bound=Function)

RULES: dict[tuple[str, str], Function] = {}


def rule(types: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update({qualified(name): function for name in types.split()})
        return function

    return register
