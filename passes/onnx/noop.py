"""Removing nodes that give their input back."""

import numpy as np

from opdef.passes.algebra import broadcasts_into, is_identity
from opdef.passes.onnx.guards import CONSTANT, binary, is_in_order, permutation, transpose
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    UNUSED,
    Builder,
    Each,
    Filled,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Rule,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)

MAX_FOLLOWED = 64  # tensors, in the search for an op that tells -0.0 from 0.0

# These give the same for either zero, or sum in no stated order, which leaves the sign of a zero open.
_BLIND_TO_ZERO_SIGN = frozenset({
    "Abs", "ArgMax", "ArgMin", "Conv", "ConvTranspose", "Cos", "Equal", "Exp", "Gemm", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "Log", "LogSoftmax", "MatMul", "Shape", "Sigmoid", "Size",
    "Softmax", "Softplus",
})  # fmt: skip
# These may hand the sign on, but turn it into nothing larger.
_PASS_ZERO_SIGN_ON = frozenset({
    "Add", "AveragePool", "BatchNormalization", "Clip", "Concat", "Dropout", "Erf", "Expand", "Flatten",
    "Gather", "Gelu", "GlobalAveragePool", "Identity", "LayerNormalization", "LeakyRelu", "Max", "MaxPool",
    "Min", "Mul", "Neg", "Pad", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Sin",
    "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "Tile", "Transpose", "Unsqueeze", "Where",
})  # fmt: skip


def _hands_on(name: str, guard: OpCompat, slot: str, *where: Where) -> Rule:
    """A rule that replaces a node by one of its inputs."""
    return Rule(name, guard, lambda m, new: m.root.input(slot), where)


def _grows_nothing(constant: str, data: str) -> Where:
    return Where(
        "the constant does not grow the tensor by broadcasting",
        lambda m: broadcasts_into(m.root.const(constant).shape, m.root.input(data).meta.shape),
    )


def _zero_sign_is_safe(m: Match) -> bool:
    """-0.0 + 0.0 is 0.0, and a later division would turn that difference into -inf against inf."""
    zero = m.root.const("B")
    if zero.dtype.kind in "iu" or (np.signbit(zero) == (m.root.type == "Add")).all():
        return True
    reached = [m.root.output()]
    for value in reached:
        if len(reached) + len(value.users) > MAX_FOLLOWED:
            return False
        for user in value.users:
            if user is m.model.graph.result or (
                user.domain == "ai.onnx" and user.type in _BLIND_TO_ZERO_SIGN
            ):
                continue
            is_dividend = user.type == "Div" and value not in user.inputs.get("B", ())
            if user.domain != "ai.onnx" or not (is_dividend or user.type in _PASS_ZERO_SIGN_ON):
                return False
            reached += [output for output in user.output_values if output not in reached]
    return True


@rule(
    binary(("Add", "Sub"), Tensor(), Trigger(Filled(0)), ANY),
    _grows_nothing("B", "A"),
    Where("no later op can tell -0.0 from 0.0", _zero_sign_is_safe),
    when=is_in_order,
)
def drop_add_zero(m: Match, new: Builder) -> Value:
    return m.root.input("A")


@rule(binary(("Mul", "Div"), Tensor(), Trigger(Filled(1)), ANY), _grows_nothing("B", "A"), when=is_in_order)
def drop_mul_one(m: Match, new: Builder) -> Value:
    return m.root.input("A")


@rule(transpose(), when=lambda m: is_identity(permutation(m.root)))
def drop_identity_transpose(m: Match, new: Builder) -> Value:
    return m.root.input("data")


ALONE = Trigger(Satisfies("one tensor", lambda values: values is not None and len(values) == 1))

choice = OpCompat(
    "Where",
    inputs={"condition": Trigger(Filled(True) | Filled(False)), "X": Tensor(), "Y": Tensor()},
    outputs={"output": ANY},
)


def _chosen(m: Match) -> tuple[Value, Value]:
    x, y = m.root.input("X"), m.root.input("Y")
    return (x, y) if m.root.const("condition").all() else (y, x)


def _choice_grows_nothing(m: Match) -> bool:
    chosen, other = _chosen(m)
    return all(broadcasts_into(v.meta.shape, chosen.meta.shape) for v in (other, m.root.input("condition")))


@rule(choice, Where("the other operands do not grow the chosen one by broadcasting", _choice_grows_nothing))
def drop_constant_where(m: Match, new: Builder) -> Value:
    return _chosen(m)[0]


negation = OpCompat(("Neg", "Not"), inputs={"X": Tensor()}, outputs={"Y": ANY})


@rule(negation.add_input("X", negation["Y"]), when=lambda m: m.root.type == m[negation].type)
def drop_double_negation(m: Match, new: Builder) -> Value:
    return m[negation].input("X")


identity = OpCompat("Identity", inputs={"input": ANY}, outputs={"output": ANY})
dropout = OpCompat(
    "Dropout",
    inputs={"data": Tensor(), "ratio": ANY, "training_mode": ABSENT | Filled(False)},
    attrs={"seed": ANY},
    outputs={"output": ANY, "mask": UNUSED},
)
power = OpCompat("Pow", inputs={"X": Tensor(dtype=FLOATS), "Y": Trigger(Filled(1))}, outputs={"Z": ANY})
both = binary("And", Tensor(), Trigger(Filled(True)), ANY)
either = binary("Or", Tensor(), Trigger(Filled(False)), ANY)
pad = OpCompat(
    "Pad",
    inputs={"data": Tensor(), "pads": Trigger(Filled(0)), "constant_value": ANY, "axes": ANY},
    attrs={"mode": ANY},
    outputs={"output": ANY},
)
tile = OpCompat(
    "Tile", inputs={"input": Tensor(), "repeats": CONSTANT & Trigger(Each(OneOf(1)))}, outputs={"output": ANY}
)
concat = OpCompat("Concat", inputs={"inputs": ALONE}, attrs={"axis": ANY}, outputs={"concat_result": ANY})
split = OpCompat(
    "Split",
    inputs={"input": Tensor(), "split": ANY},
    attrs={"axis": ANY, "split": ANY, "num_outputs": ABSENT | OneOf(1)},
    outputs={"outputs": ALONE},
)
variadic = OpCompat(
    ("Sum", "Mean", "Max", "Min"),
    inputs={"data_0": ALONE},
    outputs=dict.fromkeys(("sum", "mean", "max", "min"), ANY),
)

PASSES = (
    Pass(
        "noop",
        [
            _hands_on("drop_identity", identity, "input"),
            _hands_on("drop_dropout", dropout, "data"),
            drop_add_zero,
            drop_mul_one,
            _hands_on("drop_first_power", power, "X", _grows_nothing("Y", "X")),
            _hands_on("drop_and_true", both, "A", _grows_nothing("B", "A")),
            _hands_on("drop_or_false", either, "A", _grows_nothing("B", "A")),
            drop_constant_where,
            drop_double_negation,
            drop_identity_transpose,
            _hands_on("drop_empty_pad", pad, "data"),
            _hands_on("drop_single_tile", tile, "input"),
            _hands_on("drop_single_concat", concat, "inputs"),
            _hands_on("drop_single_split", split, "input"),
            _hands_on("drop_single_operand", variadic, "data_0"),
        ],
        "Remove nodes that change nothing, such as Identity, x * 1 and Dropout outside training.",
    ),
)
