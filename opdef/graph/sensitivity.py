"""Where a change of rounding can change a result by far more than rounding."""

import numpy as np

from opdef.graph.ir import Node, Value


def jumps(node: Node) -> bool:
    """Whether the least change in a floating input can change its result by a whole step."""
    if not any(map(_may_round, node.input_values)):
        return False
    if node.has("cast", "picks"):
        return any(value.users and not _is_float(value) for value in node.output_values)
    return node.has("step")


def magnifier(value: Value, known: dict[Value, Node | None] | None = None) -> Node | None:
    """The step or singular op that the value flows into, element by element, if there is one.

    The flow ends at any op that mixes elements, such as a sum, a product of matrices or a convolution:
    what comes out of one is rounded in an order that no model can rely on. `known` keeps the answers
    between calls, so that a long chain is walked once.
    """
    known = {} if known is None else known
    reached: list[Value] = [value]
    sources: dict[Value, Value | None] = {value: None}
    for current in reached:
        found = known[current] if current in known else _magnifying_user(current)
        if found:
            step: Value | None = current
            while step:
                known[step], step = found, sources[step]
            return found
        if current not in known and _may_round(current):
            further = [one for node in current.users for one in _carried(node, current) if one not in sources]
            sources |= dict.fromkeys(further, current)
            reached += dict.fromkeys(further)
    known |= dict.fromkeys(reached)
    return None


def _magnifying_user(value: Value) -> Node | None:
    for node in value.users if _may_round(value) else ():
        if jumps(node) or (value in node.operands("singular") and not _is_whole_power(node)):
            return node
    return None


def _carried(node: Node, value: Value) -> list[Value]:
    """The values that hold what `node` makes of each element of `value`."""
    if node is node.graph.result and node.graph.parent:
        node = node.graph.parent  # it leaves the block, or comes round again
    if node.blocks:
        return [*node.output_values, *(one for block in node.blocks.values() for one in block.inputs)]
    carries = value in node.operands("elementwise") or value in node.operands("layout")
    return node.output_values if carries else []


def _is_whole_power(node: Node) -> bool:
    """A power such as x ** 2 is smooth everywhere."""
    if node.has("divisor"):
        return False
    singular = node.operands("singular")
    others = [one.const for one in node.input_values if one not in singular] or [node.attrs.get("factor")]
    return all(one is not None and bool(np.all((one >= 0) & (one == np.round(one)))) for one in others)


def _is_float(value: Value) -> bool:
    dtype = value.meta.dtype
    return dtype is not None and "float" in dtype.name


def _may_round(value: Value) -> bool:
    return value.meta.dtype is None or _is_float(value)
