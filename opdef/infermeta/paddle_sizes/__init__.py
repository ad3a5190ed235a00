"""The symbolic sizes of Paddle ops, in both formats."""

import numpy as np

from opdef.graph.ir import Value
from opdef.graph.meta import Array
from opdef.infermeta.binding import Binding, by_output
from opdef.infermeta.enforce import InvalidArgument
from opdef.infermeta.paddle_sizes import arithmetic, flow, layers, layout  # noqa: F401
from opdef.infermeta.paddle_sizes.table import RULES
from opdef.infermeta.size_rules import grid
from opdef.infermeta.support import control_flow, obstacles
from opdef.infermeta.symbolic import Call, Symbolic, Unknown


def infer(call: Call) -> list[Symbolic | None] | None:
    """One result for each of the node's outputs, or None where no rule gives it."""
    node, op = call.node, call.node.op
    if kind := control_flow(node):
        return [*flow.RULES[kind](call)]
    rule = RULES.get((node.domain, node.type))
    if op is None or rule is None:
        return None

    def contents(value: Value) -> Array:
        known = call.tensor(value)
        return grid(known) if known.floats is None else np.array(known.floats)

    try:
        if obstacles(node, op):
            raise Unknown
        return by_output(op, node, rule(call, **Binding(rule, op, node).arguments(call.tensor, contents)))
    except InvalidArgument:
        raise Unknown from None
