"""Branches and loops."""

from collections.abc import Callable

from opdef.infermeta import size_flow
from opdef.infermeta.paddle_sizes.table import rule
from opdef.infermeta.symbolic import Call, Symbolic, Unknown


def _operands(call: Call, slot: str) -> list[Symbolic]:
    return [call.tensor(value) for value in call.node.inputs.get(slot, ())]


def _if(call: Call) -> list[Symbolic]:
    taken, blocks = size_flow.condition(call, _operands(call, "cond")[0]), call.node.blocks
    then, otherwise = (
        call.enter(call, blocks["then"], [], taken),
        call.enter(call, blocks["else"], [], 1 - taken),
    )
    return [size_flow.either(taken, a, b) for a, b in zip(then, otherwise, strict=True)]


def _conditional_block(call: Call) -> list[Symbolic]:
    """Where the block is skipped, an output keeps the value that it had before, or else has none."""
    is_scalar = call.node.attrs.get("is_scalar_condition")
    taken = size_flow.condition(call, _operands(call, "Cond")[0] if is_scalar else Symbolic())
    results, earlier = call.enter(call, call.node.blocks["sub_block"], [], taken), _operands(call, "Input")
    joined = [size_flow.either(taken, a, b) for a, b in zip(results, earlier, strict=False)]
    return joined + results[len(joined) :]


def _while(call: Call) -> list[Symbolic]:
    body, initial = call.node.blocks["sub_block"], _operands(call, "X")
    if not len(initial) == len(body.inputs) == len(body.outputs) - 1 == len(call.node.output_values):
        raise Unknown
    runs = size_flow.condition(call, next(iter(_operands(call, "Condition")), Symbolic()))
    return size_flow.loop(call, body, initial, list, 1, runs)[1:]


@rule("select_input")
def select_input(call: Call, x: list[Symbolic], mask: Symbolic) -> Symbolic:
    first, second = x
    return size_flow.either(size_flow.condition(call, mask), second, first)


RULES: dict[str, Callable[[Call], list[Symbolic]]] = {
    "if": _if,
    "conditional_block": _conditional_block,
    "while": _while,
}
