"""If, Loop and Scan."""

import numpy as np

from opdef.infermeta import size_flow
from opdef.infermeta.arithmetic import at_most, is_at_most
from opdef.infermeta.onnx.sizes.table import Results, attr, rule
from opdef.infermeta.polynomial import LARGEST, Size
from opdef.infermeta.symbolic import Call, Symbolic, Unknown, axis_in, replaced


@rule("If")
def branch(call: Call, flag: Symbolic) -> Results:
    taken, blocks = size_flow.condition(call, flag), call.node.blocks
    then = call.enter(call, blocks["then_branch"], [], taken)
    otherwise = call.enter(call, blocks["else_branch"], [], 1 - taken)
    return [size_flow.either(taken, a, b) for a, b in zip(then, otherwise, strict=True)]


@rule("Loop")
def loop(call: Call, limit: Symbolic | None, flag: Symbolic | None = None, *initial: Symbolic) -> Results:
    body = call.node.blocks["body"]
    most = None if limit is None else limit.values[0] if limit.values else call.fresh(-LARGEST)
    runs = (1 if most is None else is_at_most(1, most)) * (size_flow.condition(call, flag) if flag else 1)

    def inputs(carried: list[Symbolic]) -> list[Symbolic]:
        # onnxruntime gives the counter and the condition the rank that the body declares for them.
        counter, going = (_declared_shape(value.origin) for value in body.inputs[:2])
        turn = Symbolic(counter, np.dtype(np.int64), None if counter is None else (call.fresh(),))
        return [turn, Symbolic(going, np.dtype(bool)), *carried]

    outputs = size_flow.loop(call, body, initial, inputs, 1, runs)
    goes_on = body.outputs[0] is body.inputs[1] or outputs[0].values == (1,)
    turns = most if most is not None and goes_on and at_most(1, most) else call.fresh(1)
    # After no turn at all, onnxruntime makes up the shape of a stacked output.
    stacked = [_stacked(x, 0, turns) if runs == 1 else Symbolic(None, x.dtype) for x in outputs]
    return outputs[1 : 1 + len(initial)] + stacked[1 + len(initial) :]


def _declared_shape(info: object) -> tuple[int, ...] | None:
    declared = getattr(getattr(info, "type", None), "tensor_type", None)
    return (1,) * len(declared.shape.dim) if declared is not None and declared.HasField("shape") else None


@rule("Scan")
def scan(call: Call, *operands: Symbolic) -> Results:
    if call.node.version == 8:  # it had a batch axis then
        raise Unknown
    states = len(operands) - attr(call, "num_scan_inputs")
    lengths, slices = [], []
    for x, axis in zip(operands[states:], attr(call, "scan_input_axes") or [0] * len(operands), strict=False):
        at = 0 if x.shape is None else axis_in(axis, len(x.shape))
        lengths.append(call.fresh() if x.shape is None else x.shape[at])
        slices.append(Symbolic(x.shape and replaced(x.shape, at), x.dtype))
    turns, body = call.same(*lengths), call.node.blocks["body"]
    outputs = size_flow.loop(
        call, body, operands[:states], lambda carried: carried + slices, 0, is_at_most(1, turns)
    )
    axes = attr(call, "scan_output_axes") or [0] * len(outputs)
    return outputs[:states] + [
        _stacked(x, axis, turns) for x, axis in zip(outputs[states:], axes, strict=False)
    ]


def _stacked(x: Symbolic, axis: int, turns: Size) -> Symbolic:
    if x.shape is None:
        return Symbolic(None, x.dtype)
    at = axis_in(axis, len(x.shape) + 1)
    return x.resized((*x.shape[:at], turns, *x.shape[at:]))
