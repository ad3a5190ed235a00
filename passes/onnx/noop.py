"""Removing nodes that give their input back."""

from opdef.passes.common.constraints import ALONE, CONSTANT, BroadcastsInto
from opdef.passes.common.layout import broadcasts_into, is_identity
from opdef.passes.common.zeros import clears_sign, zero_sign_is_unseen
from opdef.passes.onnx.guards import binary, is_in_order, permutation, transpose
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    UNUSED,
    Builder,
    Constraint,
    Each,
    Filled,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)


@rule(OpCompat("Identity", inputs={"input": ANY}, outputs={"output": ANY}))
def drop_identity(m: Match, new: Builder) -> Value:
    return m.root.input("input")


dropout = OpCompat(
    "Dropout",
    inputs={"data": Tensor(), "ratio": ANY, "training_mode": ABSENT | Filled(False)},
    attrs={"seed": ANY},
    outputs={"output": ANY, "mask": UNUSED},
)


@rule(dropout)
def drop_dropout(m: Match, new: Builder) -> Value:
    return m.root.input("data")


def _neutral(number: float, other: str = "A") -> Constraint:
    return Trigger(Filled(number)) & BroadcastsInto(other)


def _clears_sign(m: Match) -> bool:
    return clears_sign(m.root.const("B"), m.root.type.lower())


@rule(
    binary(("Add", "Sub"), Tensor(), _neutral(0), ANY),
    zero_sign_is_unseen(_clears_sign),
    when=is_in_order,
    rounds=_clears_sign,
)
def drop_add_zero(m: Match, new: Builder) -> Value:
    return m.root.input("A")


@rule(binary(("Mul", "Div"), Tensor(), _neutral(1), ANY), when=is_in_order)
def drop_mul_one(m: Match, new: Builder) -> Value:
    return m.root.input("A")


@rule(OpCompat("Pow", inputs={"X": Tensor(dtype=FLOATS), "Y": _neutral(1, "X")}, outputs={"Z": ANY}))
def drop_first_power(m: Match, new: Builder) -> Value:
    return m.root.input("X")


@rule(binary("And", Tensor(), _neutral(True), ANY))
def drop_and_true(m: Match, new: Builder) -> Value:
    return m.root.input("A")


@rule(binary("Or", Tensor(), _neutral(False), ANY))
def drop_or_false(m: Match, new: Builder) -> Value:
    return m.root.input("A")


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


@rule(transpose(), when=lambda m: is_identity(permutation(m.root)))
def drop_identity_transpose(m: Match, new: Builder) -> Value:
    return m.root.input("data")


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
    attrs={"axis": ANY, "num_outputs": ABSENT | OneOf(1)},
    outputs={"outputs": ALONE},
)
variadic = OpCompat(
    ("Sum", "Mean", "Max", "Min"),
    inputs={"data_0": ALONE},
    outputs=dict.fromkeys(("sum", "mean", "max", "min"), ANY),
)


@rule(pad)
def drop_empty_pad(m: Match, new: Builder) -> Value:
    return m.root.input("data")


@rule(tile)
def drop_single_tile(m: Match, new: Builder) -> Value:
    return m.root.input("input")


@rule(concat)
def drop_single_concat(m: Match, new: Builder) -> Value:
    return m.root.input("inputs")


@rule(split)
def drop_single_split(m: Match, new: Builder) -> Value:
    return m.root.input("input")


@rule(variadic)
def drop_single_operand(m: Match, new: Builder) -> Value:
    return m.root.input("data_0")


PASSES = (
    Pass(
        "noop",
        [
            drop_identity, drop_dropout, drop_add_zero, drop_mul_one, drop_first_power, drop_and_true,
            drop_or_false, drop_constant_where, drop_double_negation, drop_identity_transpose, drop_empty_pad,
            drop_single_tile, drop_single_concat, drop_single_split, drop_single_operand,
        ],
        "Remove nodes that change nothing, such as Identity, x * 1 and Dropout outside training.",
    ),
)  # fmt: skip
