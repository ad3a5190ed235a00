"""Merging Clip and Relu, and recognising LogSoftmax and Gelu."""

import math
from typing import Any

import numpy as np

from opdef.passes.common.constraints import INTEGERS, SINGLE, WIDE, BroadcastsInto
from opdef.passes.common.zeros import zero_sign_is_unseen
from opdef.passes.onnx.guards import binary, opset, power
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Constraint,
    Match,
    Near,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Same,
    Tensor,
    Value,
    Where,
    kept,
    rule,
)

BOUND = ABSENT | Number()
NUMBERS = Tensor(dtype=(*FLOATS, *INTEGERS))


def _clamp(x: Constraint, result: Constraint) -> OpCompat:
    return OpCompat(
        ("Clip", "Relu"),
        inputs={"input": x, "X": x, "min": BOUND, "max": BOUND},
        outputs={"output": result, "Y": result},
    )


first_clamp = _clamp(NUMBERS, PRIVATE)


def _bounds(view: NodeView, dtype: Any) -> tuple[Any, Any]:
    if view.type == "Relu":
        return 0, math.inf
    # A Clip with no bound still brings an infinity down to the largest finite number.
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = (
        view.const(name).item() if view.has(name) else np.asarray(limit).item()
        for name, limit in (("min", limits.min), ("max", limits.max))
    )
    return low, high


def _may_change_a_zero(m: Match) -> bool:
    """Clip hands on -0.0 where it lies within the bounds, but replaces it where two bounds meet at zero."""
    dtype = np.dtype(m[first_clamp].node.input_values[0].meta.dtype)
    (low, high), (floor, ceiling) = (_bounds(view, dtype) for view in (m[first_clamp], m.root))
    zeros = [bound for bound in (low, high, floor, ceiling) if bound == 0]
    is_plain = max(low, floor) < min(high, ceiling) and not np.signbit(zeros).any()
    return dtype.kind == "f" and bool(zeros) and not is_plain


@rule(
    _clamp(first_clamp["output"] | first_clamp["Y"], ANY),
    zero_sign_is_unseen(_may_change_a_zero),
    rounds=_may_change_a_zero,
)
def merge_clips(m: Match, new: Builder) -> Value:
    first = m[first_clamp]
    if first.type == m.root.type == "Relu":
        return first.output()
    x = first.input("X" if first.type == "Relu" else "input")
    (low, high), (floor, ceiling) = (_bounds(view, x.meta.dtype) for view in (first, m.root))
    # Each takes the maximum first, so crossed bounds give the upper one.
    low, high = (min(max(bound, floor), ceiling) for bound in (min(low, high), high))
    return new.op("Clip", {"input": x, "min": low, "max": high})


# In float16, Softmax already underflows where logits are 17 apart. In float32 it takes 104.
softmax = OpCompat(
    "Softmax", inputs={"input": Tensor(dtype=WIDE)}, attrs=kept("axis"), outputs={"output": PRIVATE}
)

MAX_FOLLOWED = 16  # nodes, in the search for where the logits come from
_BOUNDED = {"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Softsign", "Tanh"}
_NO_LARGER = {
    "Abs", "AveragePool", "Cast", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Neg", "ReduceMax",
    "ReduceMean", "ReduceMin", "Relu",
}  # fmt: skip


def _logits_are_bounded(m: Match) -> bool:
    """A mask or large weights make Softmax give 0, whose Log is -inf while LogSoftmax stays finite."""
    value = m[softmax].input("input")
    for _ in range(MAX_FOLLOWED):
        node = value.producer
        if node is None:
            return value in m.model.graph.inputs
        moves = len(node.operands("layout")) == 1 and node.type != "Pad"
        if node.domain != "ai.onnx" or not (moves or node.type in _NO_LARGER):
            return node.domain == "ai.onnx" and node.type in _BOUNDED
        value = node.inputs.get("data", node.input_values)[0]
    return False


@rule(
    OpCompat("Log", inputs={"input": softmax["output"]}, outputs={"output": ANY}),
    Where(
        "the logits are bounded, or no larger than an input, so Softmax does not underflow",
        _logits_are_bounded,
    ),
    rounds=True,
)
def fuse_softmax_log(m: Match, new: Builder) -> Value:
    # The two ops changed the meaning and the default of `axis` together, in opset 13.
    return new.op("LogSoftmax", {"input": m[softmax].input("input")}, {"axis": m[softmax].attr("axis")})


def _unary(op: str, operand: Constraint) -> OpCompat:
    return OpCompat(op, inputs={"input": operand}, outputs={"output": PRIVATE})


def _about(number: float) -> Constraint:
    return SINGLE & Near(number) & BroadcastsInto("A")


x = Same("x", Tensor(dtype="float32"))  # onnxruntime has Gelu for no wider type
HALF, ONE = (SINGLE & OneOf(number) & BroadcastsInto("A") for number in (0.5, 1))

erf = _unary(
    "Erf", binary("Div", x, _about(math.sqrt(2)))["C"] | binary("Mul", x, _about(math.sqrt(0.5)))["C"]
)
cube = power(x, 3)["Z"] | binary("Mul", x, binary("Mul", x, x)["C"])["C"]
polynomial = binary("Add", x, binary("Mul", cube, _about(0.044715))["C"])
tanh = _unary("Tanh", binary("Mul", polynomial["C"], _about(math.sqrt(2 / math.pi)))["C"])
gate = binary("Add", erf["output"] | tanh["output"], ONE)["C"]


def _has_gelu(m: Match) -> bool:
    return opset(m) >= 20


def _gelu(m: Match, new: Builder) -> Value:
    return new.op("Gelu", {"X": m[x]}, {"approximate": "tanh" if tanh in m else None})


@rule(binary("Mul", binary("Mul", x, gate)["C"], HALF, ANY), when=_has_gelu, rounds=True)
def fuse_gelu(m: Match, new: Builder) -> Value:
    return _gelu(m, new)


@rule(binary("Mul", binary("Mul", x, HALF)["C"], gate, ANY), when=_has_gelu, rounds=True)
def fuse_gelu_halved_input(m: Match, new: Builder) -> Value:
    return _gelu(m, new)


@rule(binary("Mul", x, binary("Mul", gate, HALF)["C"], ANY), when=_has_gelu, rounds=True)
def fuse_gelu_halved_gate(m: Match, new: Builder) -> Value:
    return _gelu(m, new)


PASSES = (
    Pass("clip_relu", [merge_clips], "Merge a run of Clip and Relu into one node."),
    Pass(
        "gelu",
        [fuse_gelu, fuse_gelu_halved_input, fuse_gelu_halved_gate],
        "Recognise Gelu, written with Erf or Tanh, from opset 20.",
    ),
)
SOFTMAX_LOG = Pass(
    "softmax_log",
    [fuse_softmax_log],
    "Fuse Softmax and Log into LogSoftmax. A logit far below the others then gives a number, not -inf.",
)
