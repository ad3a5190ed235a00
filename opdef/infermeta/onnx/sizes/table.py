"""The table of ONNX size rules. A rule takes the call, and then the node's inputs by position."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opdef.infermeta.polynomial import Size
from opdef.infermeta.symbolic import Call, Symbolic
from opdef.registry import ONNX

MICROSOFT = "com.microsoft"

Results = Sequence[Symbolic | None]
Rule = Callable[..., Symbolic | Results]
R = TypeVar("R", bound=Rule)

RULES: dict[tuple[str, str], Rule] = {}


def rule(types: str, domain: str = ONNX) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update({(domain, name): function for name in types.split()})
        return function

    return register


def attr(call: Call, name: str, default: Any = None) -> Any:
    return call.node.attrs.get(name, default)


def ints(call: Call, name: str, operand: Symbolic | None) -> Sequence[Size] | None:
    """A list that is an attribute in some opsets and an input in others. None if it is absent."""
    return attr(call, name) if operand is None else operand.elements
