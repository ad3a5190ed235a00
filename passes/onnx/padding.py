"""Folding a Pad into the padding of the convolution or pooling after it."""

import math

from opdef.infermeta.sizes import at_most
from opdef.passes.common.constraints import RANKED
from opdef.passes.onnx.guards import WINDOW, opset, positive_axes
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    PRIVATE,
    UNUSED,
    Builder,
    Const,
    Each,
    Filled,
    Match,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Tensor,
    Value,
    Where,
    kept,
    rule,
)

zero_pad = OpCompat(
    "Pad",
    inputs={
        "data": RANKED,
        "pads": Const(rank=1) & Each(Number(at_least=0)),  # a negative one crops
        "constant_value": ABSENT | Filled(0),
        "axes": KNOWN,
    },
    attrs={"mode": OneOf("constant")},
    outputs={"output": PRIVATE},
)
lowest_pad = zero_pad.add_input("constant_value", Filled(-math.inf))

EXPLICIT = WINDOW | {"auto_pad": OneOf("NOTSET", "VALID"), "pads": ABSENT | Each(Number(at_least=0))}
# With ceil_mode, a last window that starts in the op's own padding is dropped, but not one in its input.
POOLING = EXPLICIT | {"ceil_mode": OneOf(0), "dilations": ABSENT | Each(OneOf(1))}

conv = OpCompat(
    "Conv",
    inputs={"X": zero_pad["output"], "W": Tensor(), "B": ANY},
    attrs=EXPLICIT | kept("group"),
    outputs={"Y": ANY},
)
average = OpCompat(
    "AveragePool",
    inputs={"X": zero_pad["output"]},
    attrs=POOLING | {"count_include_pad": OneOf(0, 1)},
    outputs={"Y": ANY},
)
maximum = OpCompat(
    "MaxPool",
    inputs={"X": lowest_pad["output"]},
    attrs=POOLING | {"storage_order": ANY},
    outputs={"Y": ANY, "Indices": UNUSED},
)


def _pad(m: Match) -> NodeView:
    return m[zero_pad if zero_pad in m else lowest_pad]


def _margins(m: Match) -> tuple[list[int], list[int]]:
    """What the Pad adds before and after each axis."""
    pad = _pad(m)
    rank, pads = pad.input("data").meta.rank or 0, pad.attr("pads")
    axes = positive_axes(pad.attr("axes"), rank) if pad.has("axes") else list(range(rank))
    if len(pads) != 2 * len(axes):
        raise Refuse("the Pad does not have two sizes for each axis")
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = pads[index], pads[index + len(axes)]
    return before, after


def _total_pads(m: Match) -> list[int]:
    before, after = _margins(m)
    added = before[2:] + after[2:]
    own = m.root.attr("pads") or [0] * len(added)
    if len(own) != len(added) or (any(own) and m.root.attr("auto_pad") == "VALID"):
        raise Refuse("its pads do not fit its input or its auto_pad")
    return [first + second for first, second in zip(added, own, strict=True)]


SPATIAL = (
    Where("only spatial axes are padded", lambda m: not any(any(side[:2]) for side in _margins(m))),
    Where("the input is not empty", lambda m: 0 not in (_pad(m).input("data").meta.shape or ())),
)


def _pads_are_narrow(m: Match) -> bool:
    return all(pad < size for pad, size in zip(_total_pads(m), m.root.attr("kernel_shape") * 2, strict=False))


def _kernel_fits(m: Match) -> bool:
    """onnxruntime pools even where it does not, and then divides by a count that depends on who padded."""
    sizes = (m.sizes[m.root.input("X")].shape or ())[2:]
    return bool(sizes) and all(map(at_most, m.root.attr("kernel_shape"), sizes))


def _is_never_empty(m: Match) -> bool:
    """onnxruntime pools the padding of an empty input only if a Pad has added it."""
    sizes = m.sizes[_pad(m).input("data")].shape
    return sizes is not None and all(at_most(1, size) for size in sizes[2:])


def _pads_are_even(m: Match) -> bool:
    """From opset 19, onnxruntime 1.24 miscounts a window's elements where the two ends differ."""
    pads = _total_pads(m)
    return opset(m) < 19 or pads[: len(pads) // 2] == pads[len(pads) // 2 :]


WINDOWS = (
    Where("the padding stays narrower than the kernel", _pads_are_narrow),
    Where("the kernel fits in the Pad's result in every run", _kernel_fits),
    Where("no spatial axis of the input can be empty", _is_never_empty),
)


def _padded(m: Match, new: Builder, **changes: int) -> Value:
    return new.clone(m.root, X=_pad(m).input("data"), pads=_total_pads(m), auto_pad=None, **changes)


# With padding of its own, each op takes another kernel, which may add up in another order.
@rule(conv, *SPATIAL, rounds=True)
def fold_pad_conv(m: Match, new: Builder) -> Value:
    return _padded(m, new)


@rule(
    average,
    *SPATIAL,
    *WINDOWS,
    Where(
        "the pooling counts its own padding too, or has none",
        lambda m: m.root.attr("count_include_pad") or not any(m.root.attr("pads") or ()),
    ),
    Where("each axis is padded alike at both ends", _pads_are_even),
    rounds=True,
)
def fold_pad_average_pool(m: Match, new: Builder) -> Value:
    return _padded(m, new, count_include_pad=1)


# onnxruntime's kernels for MaxPool differ on a window that holds a NaN, or only -inf.
@rule(maximum, *SPATIAL, *WINDOWS, rounds=True)
def fold_pad_max_pool(m: Match, new: Builder) -> Value:
    return _padded(m, new)


PASSES = (
    Pass("pad_conv", [fold_pad_conv], "Fold padding with zeros into Conv."),
    Pass(
        "pad_pool",
        [fold_pad_average_pool, fold_pad_max_pool],
        "Fold padding with zeros into AveragePool, and with -inf into MaxPool.",
    ),
)
