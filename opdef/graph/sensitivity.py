"""Finding ops, such as Floor or a division, that turn a change of rounding into a large error."""

from collections import defaultdict

import numpy as np

from opdef.graph.ir import Graph, Model, Node, Value


class Calls:
    """How values pass into and out of a model's local functions."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._callers: dict[Graph, list[Node]] = defaultdict(list)
        for node in model.all_nodes() if model.functions else ():
            if body := model.callee(node):
                self._callers[body.graph].append(node)

    def across(self, node: Node, value: Value) -> list[Value]:
        """What the value is called on the other side, if the node is a call or a function's end."""
        if body := self.model.callee(node):
            return [one for at, one in enumerate(body.graph.inputs) if value in node.inputs.get(str(at), ())]
        calls = self._callers.get(node.graph, ()) if node is node.graph.result else ()
        places = [str(at) for at, one in enumerate(node.graph.outputs if calls else ()) if one is value]
        return [one for call in calls for at in places for one in call.outputs.get(at, ())]


def jumps(node: Node) -> bool:
    """Whether the least change in a floating input can change its result by a whole step."""
    if not any(map(_may_round, node.input_values)):
        return False
    if node.has("cast", "picks"):
        return any(value.users and not _is_float(value) for value in node.output_values)
    return node.has("step")


def magnifier(
    value: Value, known: dict[Value, Node | None] | None = None, calls: Calls | None = None
) -> Node | None:
    """The step or singular op that the value flows into, element by element, if there is one.

    The flow ends at any op that mixes elements, such as a sum, a product of matrices or a convolution:
    what comes out of one is rounded in an order that no model can rely on. `known` keeps the answers
    between calls, so that a long chain is walked once. With `calls`, it goes on through local functions.
    """
    known = {} if known is None else known
    reached: list[Value] = [value]
    sources: dict[Value, Value | None] = {value: None}
    for current in reached:
        users = [] if current in known or not _may_round(current) else list(current.users)
        users = list(map(calls.model.as_written, users)) if calls else users
        found = known[current] if current in known else _magnifying_user(current, users)
        if found:
            step: Value | None = current
            while step:
                known[step], step = found, sources[step]
            return found
        for node in users:
            for one in _carried(node, current) + (calls.across(node, current) if calls else []):
                if one not in sources:
                    sources[one] = current
                    reached.append(one)
    known |= dict.fromkeys(reached)
    return None


def _magnifying_user(value: Value, users: list[Node]) -> Node | None:
    for node in users:
        if jumps(node) or (value in node.operands("singular") and not _is_whole_power(node)):
            return node
    return None


def _carried(node: Node, value: Value) -> list[Value]:
    """The values that hold what `node` makes of each element of `value`."""
    if node is node.graph.result and node.graph.parent:
        node = node.graph.parent  # it leaves the block, or comes round again
    if node.blocks:
        return [*node.output_values, *(one for block in node.blocks.values() for one in block.inputs)]
    carries = any(value in node.operands(trait) for trait in ("elementwise", "layout", "selects"))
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
