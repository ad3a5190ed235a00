"""What opdef's executor needs for Paddle graphs: the kernels, and the ops that hold blocks."""

from functools import partial
from typing import Any

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Node
from opdef.graph.paddle.legacy.blocks import IMPLICIT
from opdef.infermeta.support import control_flow, obstacles
from opdef.registry import PADDLE
from opdef.runtime import executor
from opdef.runtime.dispatch import OVERWRITTEN
from opdef.runtime.paddle import ops  # noqa: F401 (registers the built-in kernels)
from opdef.runtime.planner import Compute, Plan, Planner, Run, is_true
from opdef.runtime.steps import Call


class _Planner(Planner):
    def control_flow(self, node: Node, bodies: dict[str, Plan]) -> Compute | None:
        if kind := control_flow(node):
            self.refuse(node, obstacles(node, node.op) if node.op else [])
            return partial(_CONTROL_FLOW[kind], node, bodies)
        return partial(_select_input, node) if (node.domain, node.type) == (PADDLE, "select_input") else None

    def call(self, node: Node) -> Call | None:
        call = super().call(node)
        if call and OVERWRITTEN in call.special:
            implicit = (values[0] for slot, values in node.inputs.items() if slot.startswith(IMPLICIT))
            call.binding.tensors += [(OVERWRITTEN, value) for value in implicit]
        return call


class Executor(executor.Executor):
    planner = _Planner


class OpdefEngine(executor.OpdefEngine):
    executor = Executor


def _loop(node: Node, bodies: dict[str, Plan], run: Run) -> list[Any]:
    condition = run.frame[node.inputs["Condition"][0]]
    carried = [run.frame[value] for value in node.inputs.get("X", ())]
    while is_true(condition):
        run.turn()
        condition, *carried = bodies["sub_block"].run(run, carried)
    return carried


def _if(node: Node, bodies: dict[str, Plan], run: Run) -> list[Any]:
    return bodies["then" if is_true(run.frame[node.inputs["cond"][0]]) else "else"].run(run, ())


def _conditional_block(node: Node, bodies: dict[str, Plan], run: Run) -> list[Any]:
    conditions = [run.frame[value] for value in node.inputs["Cond"]]
    earlier = [run.frame[value] for value in node.inputs.get("Input", ())]
    if not node.attrs.get("is_scalar_condition"):
        raise UnsupportedError("is_scalar_condition is False, and only True is supported")
    if is_true(conditions[0]):
        return bodies["sub_block"].run(run, ())
    return earlier + [None] * (len(node.output_values) - len(earlier))


def _select_input(node: Node, run: Run) -> list[Any]:
    choices, mask = node.inputs["X"], run.frame[node.inputs["Mask"][0]].item()
    if not 0 <= mask < len(choices) or run.frame[choices[mask]] is None:
        raise InputError(f"Mask is {mask}, which selects no input that has been set")
    return [run.frame[choices[mask]]]


_CONTROL_FLOW = {"while": _loop, "if": _if, "conditional_block": _conditional_block}
