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


def magnifier(value: Value) -> Node | None:
    """The step or singular op that the value flows into, element by element, if there is one.

    The flow ends at any op that mixes elements, such as a sum, a product of matrices or a convolution:
    what comes out of one is rounded in an order that no model can rely on.
    """
    reached, seen = [value], {value}
    for current in reached:
        if not _may_round(current):
            continue
        for node in current.users:
            if jumps(node) or (current in node.operands("singular") and not _is_whole_power(node)):
                return node
            further = [one for one in _carried(node, current) if one not in seen]
            seen.update(further)
            reached += further
    return None


def _carried(node: Node, value: Value) -> list[Value]:
    """The values that hold what `node` makes of each element of `value`."""
    if node is node.graph.result:  # a block hands it to the node that holds the block
        return node.graph.parent.output_values if node.graph.parent else []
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
