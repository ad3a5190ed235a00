"""Ops that give back their input at inference time."""

import numpy as np

from opdef.passes.common.casts import is_lossless, same_dtype
from opdef.passes.common.constraints import ALONE, RANKED, WIDE
from opdef.passes.common.layout import is_identity
from opdef.passes.common.zeros import clears_sign, zero_sign_is_unseen
from opdef.passes.paddle.guards import (
    TENSOR,
    ignored,
    is_in_order,
    is_uniform,
    placed_constant,
    power,
    scale,
    transpose,
    unary,
    with_constant,
)
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    Builder,
    Constraint,
    Each,
    Match,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    rule,
)

ONE, ZERO = Trigger(OneOf(1)), Trigger(OneOf(0))
ZEROS = Trigger(Each(OneOf(0)))
# An operand of unknown rank may be a list of tensors, or a variable that nothing has written yet.
DENSE = Trigger(RANKED)

dropout = OpCompat(
    "dropout",
    inputs={"X": TENSOR},
    attrs={"is_test": OneOf(True), "dropout_implementation": KNOWN, "dropout_prob": ANY},
    outputs={"Out": ANY},
)


def _downgrades(m: Match) -> bool:
    return bool(m.root.attr("dropout_implementation") != "upscale_in_train")


@rule(dropout, when=lambda m: not _downgrades(m))
def drop_dropout(m: Match, new: Builder) -> Value:
    return m.root.input("X")


@rule(
    dropout.add_input("X", Tensor(dtype=WIDE)).add_attr("dropout_prob", Number(at_least=0, at_most=1)),
    zero_sign_is_unseen(_downgrades),
    when=_downgrades,
    rounds=True,
)
def dropout_to_scale(m: Match, new: Builder) -> Value:
    # Paddle subtracts in 32 bits, whatever the tensor's dtype.
    gain = np.float32(1) - np.float32(m.root.const("dropout_prob").item())
    return new.op("scale", {"X": m.root.input("X")}, {"scale": gain})


@rule(unary(("assign", "share_data"), DENSE, ANY))
def drop_copy(m: Match, new: Builder) -> Value:
    return m.root.input("X")


def _scales_floats(m: Match) -> bool:
    """A scale always adds its bias, and adding 0.0 turns -0.0 into 0.0."""
    dtype = m.root.input("X").meta.dtype
    return dtype is None or dtype.kind not in "biu"


@rule(
    scale(TENSOR, ONE, ZERO, ANY).add_input("ScaleTensor", Trigger(ABSENT)),
    zero_sign_is_unseen(_scales_floats),
    rounds=_scales_floats,
)
def drop_scale(m: Match, new: Builder) -> Value:
    return m.root.input("X")


def _is_neutral(m: Match) -> bool:
    constant, neutral = placed_constant(m.root), 1 if m.root.type.endswith(("mul", "div")) else 0
    return (
        is_in_order(m.root) and constant is not None and constant.flat[0] == neutral and is_uniform(constant)
    )


def _clears_sign(m: Match) -> bool:
    operation = m.root.type.removeprefix("elementwise_")
    return operation in ("add", "sub") and clears_sign(m.root.const("Y"), operation)


@rule(
    with_constant(TENSOR, out=ANY), zero_sign_is_unseen(_clears_sign), when=_is_neutral, rounds=_clears_sign
)
def drop_arithmetic(m: Match, new: Builder) -> Value:
    return m.root.input("X")


@rule(power(TENSOR, ONE, ANY).add_input("FactorTensor", Trigger(ABSENT)))
def drop_pow(m: Match, new: Builder) -> Value:
    return m.root.input("X")


def _cast(x: Constraint = TENSOR) -> OpCompat:
    return OpCompat(
        "cast", inputs={"X": x}, attrs=ignored("in_dtype") | {"out_dtype": KNOWN}, outputs={"Out": ANY}
    )


@rule(_cast(), when=lambda m: same_dtype(m.root.input("X"), m.root.output()))
def drop_cast(m: Match, new: Builder) -> Value:
    return m.root.input("X")


widening = _cast()


def _is_a_round_trip(m: Match) -> bool:
    x = m[widening].input("X")
    return is_lossless(x, m.root.input("X")) and same_dtype(x, m.root.output())


@rule(_cast(widening["Out"]), when=_is_a_round_trip)
def drop_cast_round_trip(m: Match, new: Builder) -> Value:
    return m[widening].input("X")


ORDERED = Trigger(Satisfies("the axes in order", lambda axes: isinstance(axes, list) and is_identity(axes)))


@rule(transpose(TENSOR, ORDERED, ANY))
def drop_transpose(m: Match, new: Builder) -> Value:
    return m.root.input("X")


@rule(unary("concat", ALONE & Each(Tensor(rank=range(1, 10))), ANY).add_input("AxisTensor").add_attr("axis"))
def drop_concat(m: Match, new: Builder) -> Value:
    return m.root.input("X")


@rule(unary("sum", ALONE & Each(DENSE), ANY))
def drop_sum(m: Match, new: Builder) -> Value:
    return m.root.input("X")


expand = OpCompat(
    "expand_v2",
    inputs={"X": TENSOR, "Shape": ABSENT, "expand_shapes_tensor": ABSENT},
    attrs={"shape": KNOWN},
    outputs={"Out": ANY},
)


def _expands_nothing(m: Match) -> bool:
    shape, target = m.root.input("X").meta.shape, m.root.attr("shape")
    if shape is None or len(shape) != len(target):
        return False
    return all(wanted in (-1, dim) for dim, wanted in zip(shape, target, strict=True))


@rule(expand, when=_expands_nothing)
def drop_expand(m: Match, new: Builder) -> Value:
    return m.root.input("X")


tile = OpCompat(
    "tile",
    inputs={"X": DENSE, "RepeatTimes": Trigger(ABSENT), "repeat_times_tensor": Trigger(ABSENT)},
    attrs={"repeat_times": Trigger(Each(OneOf(1)))},
    outputs={"Out": ANY},
)


@rule(tile, when=lambda m: m.root.input("X").meta.rank == m.root.output().meta.rank)
def drop_tile(m: Match, new: Builder) -> Value:
    return m.root.input("X")


pad = OpCompat(
    ("pad", "pad3d"),
    inputs={"X": TENSOR, "Paddings": Trigger(ABSENT)},
    attrs={"paddings": ZEROS} | ignored("pad_value", "value", "mode", "data_format"),
    outputs={"Out": ANY},
)


@rule(pad)
def drop_pad(m: Match, new: Builder) -> Value:
    return m.root.input("X")


whole_slice = OpCompat(
    "slice",
    inputs={"Input": TENSOR}
    | {f"{end}Tensor{form}": Trigger(ABSENT) for end in ("Starts", "Ends") for form in ("", "List")},
    attrs={
        "starts": ZEROS,
        "ends": KNOWN,
        "axes": KNOWN,
        "decrease_axis": Trigger(ABSENT),
        "infer_flags": ANY,
    },
    outputs={"Out": ANY},
)


def _slices_nothing(m: Match) -> bool:
    shape = m.root.input("Input").meta.shape
    axes, ends = m.root.attr("axes"), m.root.attr("ends")
    if shape is None or len(axes) != len(ends) or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return False
    sizes = (dim if isinstance(dim := shape[axis], int) else 2**31 - 1 for axis in axes)
    return all(end >= size for end, size in zip(ends, sizes, strict=True))


@rule(whole_slice, when=_slices_nothing)
def drop_slice(m: Match, new: Builder) -> Value:
    return m.root.input("Input")


# Not after relu6: that hands on NaN and -0.0, and relu makes 0.0 of both.
@rule(unary("relu", unary("relu", out=ANY)["Out"], ANY))
def drop_second_relu(m: Match, new: Builder) -> Value:
    return m.root.input("X")


PASS = Pass(
    "identities",
    [
        drop_dropout, dropout_to_scale, drop_copy, drop_scale, drop_arithmetic, drop_pow, drop_cast,
        drop_cast_round_trip, drop_transpose, drop_concat, drop_sum, drop_expand, drop_tile, drop_pad,
        drop_slice, drop_second_relu,
    ],
    "Remove dropout, copies and other ops that change nothing at inference time.",
)  # fmt: skip
