"""The symbolic sizes of Paddle ops."""

from opdef.infermeta.symbolic import Call, Symbolic


def infer(call: Call) -> list[Symbolic | None] | None:
    return None
