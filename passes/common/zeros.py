"""Rewrites that turn -0.0 into 0.0 or back. `-0.0 + 0.0` is 0.0, and dividing by it gives inf, not -inf."""

from collections.abc import Callable

import numpy as np

from opdef.graph import Node
from opdef.graph.meta import Array
from opdef.rewrite import Match, Where

MAX_FOLLOWED = 64  # tensors, in the search for an op that tells the two zeros apart


def clears_sign(zeros: Array, operation: str) -> bool:
    """Whether `x + zeros` ("add") or `x - zeros` ("sub") differs from x where x is -0.0."""
    return zeros.dtype.kind not in "biu" and bool((np.signbit(zeros) != (operation == "add")).any())


def _sums(node: Node | None) -> bool:
    """A long sum is added up in no stated order, so no model can rely on the sign of a zero that it gives."""
    return node is not None and node.has("product", "convolution", "normalization")


def _sign_is_unseen(root: Node) -> bool:
    if any(_sums(value.producer) for value in root.input_values):
        return True
    reached = [value for value in root.output_values if value.users]
    for value in reached:
        if len(reached) + len(value.users) > MAX_FOLLOWED:
            return False
        for user in value.users:
            if _sums(user) or (user is user.graph.result and user.graph.parent is None):
                continue
            if user.op is None or user.blocks or value in user.operands("singular"):
                return False
            for output in user.output_values:
                kind = "?" if output.meta.dtype is None else output.meta.dtype.kind
                drops_sign = kind in "biu" and user.has("cast", "step", "picks", "reads_shape")
                if kind == "f":
                    reached += [] if output in reached else [output]
                elif output.users and not drops_sign:
                    return False  # it may hold the zero's text or bits
    return True


def zero_sign_is_unseen(changes_sign: Callable[[Match], object]) -> Where:
    """For a rule that may give a zero the other sign, in the matches that `changes_sign` accepts."""
    return Where(
        "no later op can tell -0.0 from 0.0", lambda m: not changes_sign(m) or _sign_is_unseen(m.root.node)
    )
