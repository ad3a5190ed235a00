"""Ops that give back their input at inference time."""

from collections.abc import Callable

import numpy as np

from opdef.passes.algebra import is_identity
from opdef.passes.paddle.guards import (
    TENSOR,
    WIDE_FLOATS,
    ignored,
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
    Rule,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    rule,
)

ONE, ZERO = Trigger(OneOf(1)), Trigger(OneOf(0))
ZEROS = Trigger(Each(OneOf(0)))
# An operand of unknown rank may be a list of tensors, or a variable that nothing has written yet.
DENSE = Trigger(
    Satisfies("a tensor of known rank", lambda x: isinstance(x, Value) and x.meta.rank is not None)
)


def drop(name: str, guard: OpCompat, when: Callable[[Match], object] | None = None, slot: str = "X") -> Rule:
    return Rule(f"drop_{name}", guard, lambda m, new: m.root.input(slot), when=when)


dropout = OpCompat(
    "dropout",
    inputs={"X": TENSOR},
    attrs={"is_test": OneOf(True), "dropout_implementation": KNOWN, "dropout_prob": ANY},
    outputs={"Out": ANY},
)


def _downgrades(m: Match) -> bool:
    return bool(m.root.attr("dropout_implementation") != "upscale_in_train")


@rule(
    dropout.add_input("X", Tensor(dtype=WIDE_FLOATS)).add_attr("dropout_prob", Number(at_least=0, at_most=1)),
    when=_downgrades,
)
def dropout_to_scale(m: Match, new: Builder) -> Value:
    # Paddle subtracts in 32 bits, whatever the tensor's dtype.
    gain = np.float32(1) - np.float32(m.root.const("dropout_prob").item())
    return new.op("scale", {"X": m.root.input("X")}, {"scale": gain})


def _is_neutral(m: Match) -> bool:
    view = m.root
    constant, neutral = placed_constant(view), view.type.endswith(("mul", "div"))
    in_order = view.type.endswith(("add", "mul")) or view.node.inputs["Y"][0] is view.input("Y")
    return (
        in_order
        and constant is not None
        and constant.flat[0] == neutral
        and bool((constant == neutral).all())
    )


def _keeps_dtype(m: Match) -> bool:
    before, after = m.root.input("X").meta.dtype, m.root.output().meta.dtype
    return before is not None and after is not None and before == after


def _keeps_rank(m: Match) -> bool:
    rank = m.root.input("X").meta.rank
    return rank is not None and rank == m.root.output().meta.rank


def _expands_nothing(m: Match) -> bool:
    shape, target = m.root.input("X").meta.shape, m.root.attr("shape")
    if shape is None or len(shape) != len(target):
        return False
    return all(wanted in (-1, dim) for dim, wanted in zip(shape, target, strict=True))


def _slices_nothing(m: Match) -> bool:
    shape = m.root.input("Input").meta.shape
    axes, ends = m.root.attr("axes"), m.root.attr("ends")
    if shape is None or len(axes) != len(ends) or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return False
    sizes = (dim if isinstance(dim := shape[axis], int) else 2**31 - 1 for axis in axes)
    return all(end >= size for end, size in zip(ends, sizes, strict=True))


def _cast(x: Constraint = TENSOR) -> OpCompat:
    return OpCompat(
        "cast", inputs={"X": x}, attrs=ignored("in_dtype") | {"out_dtype": KNOWN}, outputs={"Out": ANY}
    )


widening = _cast()


def _loses_nothing(m: Match) -> bool:
    start, middle = m[widening].input("X").meta.dtype, m.root.input("X").meta.dtype
    if start is None or middle is None or start.kind not in "biuf" or middle.kind not in "biuf":
        return False
    # NumPy calls int64 to float64 safe, though it rounds.
    return bool(np.can_cast(start, middle)) and (
        start.kind == middle.kind or start.itemsize < middle.itemsize
    )


def _is_a_round_trip(m: Match) -> bool:
    end = m.root.output().meta.dtype
    return _loses_nothing(m) and end is not None and end == m[widening].input("X").meta.dtype


@rule(_cast(widening["Out"]), when=_is_a_round_trip)
def drop_cast_round_trip(m: Match, new: Builder) -> Value:
    return m[widening].input("X")


_ONE_TENSOR = Trigger(Satisfies("one tensor", lambda xs: isinstance(xs, tuple) and len(xs) == 1))
_ORDERED = Trigger(Satisfies("the axes in order", lambda axes: isinstance(axes, list) and is_identity(axes)))

concat = unary("concat", _ONE_TENSOR & Each(Tensor(rank=range(1, 10))), ANY)
expand = OpCompat(
    "expand_v2",
    inputs={"X": TENSOR, "Shape": ABSENT, "expand_shapes_tensor": ABSENT},
    attrs={"shape": KNOWN},
    outputs={"Out": ANY},
)
tile = OpCompat(
    "tile",
    inputs={"X": TENSOR, "RepeatTimes": Trigger(ABSENT), "repeat_times_tensor": Trigger(ABSENT)},
    attrs={"repeat_times": Trigger(Each(OneOf(1)))},
    outputs={"Out": ANY},
)
pad = OpCompat(
    ("pad", "pad3d"),
    inputs={"X": TENSOR, "Paddings": Trigger(ABSENT)},
    attrs={"paddings": ZEROS} | ignored("pad_value", "value", "mode", "data_format"),
    outputs={"Out": ANY},
)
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
rectified = unary(("relu", "relu6"), out=ANY)

PASS = Pass(
    "identities",
    [
        drop("dropout", dropout, lambda m: not _downgrades(m)),
        dropout_to_scale,
        drop("copy", unary(("assign", "share_data"), DENSE, ANY)),
        drop("scale", scale(TENSOR, ONE, ZERO, ANY).add_input("ScaleTensor", Trigger(ABSENT))),
        drop("arithmetic", with_constant(TENSOR, out=ANY), _is_neutral),
        drop("pow", power(TENSOR, ONE, ANY).add_input("FactorTensor", Trigger(ABSENT))),
        drop("cast", _cast(), _keeps_dtype),
        drop_cast_round_trip,
        drop("transpose", transpose(TENSOR, _ORDERED, ANY)),
        drop("concat", concat.add_input("AxisTensor").add_attr("axis")),
        drop("sum", unary("sum", _ONE_TENSOR & Each(DENSE), ANY)),
        drop("expand", expand, _expands_nothing),
        drop("tile", tile, _keeps_rank),
        drop("pad", pad),
        drop("slice", whole_slice, _slices_nothing, "Input"),
        drop("second_relu", unary("relu", rectified["Out"], ANY)),
    ],
    "Remove dropout, copies and other ops that change nothing at inference time.",
)
