"""Folding what a graph computes from shapes, also where some sizes are dynamic."""

from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from opdef.infermeta.sizes import Size, differ
from opdef.passes.common.constraints import SINGLE
from opdef.passes.onnx.guards import reshape
from opdef.rewrite import (
    ANY,
    KNOWN,
    Builder,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Tensor,
    Trigger,
    Value,
    kept,
    rule,
)

# `m.sizes` reads these items, and gives an element that it cannot follow a symbol of its own.
arithmetic = OpCompat(
    (
        "Shape", "Size", "Gather", "Slice", "Concat", "Transpose", "Reshape", "Squeeze", "Unsqueeze",
        "Expand", "Cast", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "ReduceProd", "Equal",
        "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Where", "ConstantOfShape",
    ),
    inputs=dict.fromkeys(("data", "data_0", "input", "inputs", "A", "B", "condition", "X", "Y"), ANY)
    | dict.fromkeys(("indices", "starts", "ends", "axes", "steps", "shape"), ANY),
    attrs=dict.fromkeys(("start", "end", "axis", "perm", "to", "fmod", "keepdims"), KNOWN)
    | dict.fromkeys(("allowzero", "saturate", "round_mode", "value", "noop_with_empty_axes"), ANY),
    outputs=dict.fromkeys(("shape", "size", "output", "concat_result", "transposed", "reshaped"), ANY)
    | dict.fromkeys(("squeezed", "expanded", "reduced", "min", "max", "C", "Y"), ANY),
)  # fmt: skip


def _holder(m: Match, shape: Sequence[Size], elements: Sequence[Size]) -> Value | None:
    """The first tensor of this graph that holds these elements, unless it has been removed since."""
    value: Value | None = m.memo.get(_key(m, shape, elements))
    return value if value and value.producer else None


def _key(m: Match, shape: Sequence[Size], elements: Sequence[Size]) -> Hashable:
    return (str(m.root.output().meta.dtype), tuple(shape), *elements)


def _pieces(m: Match) -> list[Value | list[Size]] | None:
    """The root's result as earlier tensors and runs of numbers, if that is simpler than the root."""
    result = m.root.output()
    if result.meta.dtype is None or result.meta.dtype.kind not in "biu" or not m.sizes[result].values:
        return None
    shape, elements = m.sizes[result].dims, m.sizes[result].elements
    if all(isinstance(element, int) for element in elements):
        return [list(elements)]
    if (twin := _holder(m, shape, elements)) and twin is not result:
        return [twin]
    m.memo[_key(m, shape, elements)] = result
    # A Concat in place of the last of several moves, as exporters write to reorder pads.
    if m.root.type != "Reshape" or len(shape) != 1 or len(elements) < 2:
        return None
    pieces: list[Value | list[Size] | None] = []
    for is_number, group in groupby(elements, lambda element: isinstance(element, int)):
        run = list(group)
        pieces += [run] if is_number else [_holder(m, [1], [element]) for element in run]
    return None if None in pieces else [piece for piece in pieces if piece]


@rule(arithmetic, when=_pieces)
def fold_shape_arithmetic(m: Match, new: Builder) -> Value:
    if (array := m.sizes[m.root.output()].array) is not None:
        return new.const(array)
    dtype = m.root.output().meta.dtype
    values = [one if isinstance(one, Value) else new.const(np.array(one, dtype)) for one in _pieces(m) or []]
    return values[0] if len(values) == 1 else new.op("Concat", {"inputs": values}, {"axis": 0})


size = OpCompat("Size", inputs={"data": Tensor()}, outputs={"size": ANY})


@rule(size, when=lambda m: m.root.input("data").meta.size is not None)
def fold_static_size(m: Match, new: Builder) -> Value:
    return new.const(m.root.input("data").meta.size or 0, "int64")


def keeps_shape(m: Match, source: Value) -> bool:
    """Whether the root's result has the shape of `source` in every run."""
    shape = m.sizes[source].shape
    return shape is not None and shape == m.sizes[m.root.output()].shape


any_reshape = reshape().add_attr("allowzero", OneOf(0, 1))


@rule(any_reshape, when=lambda m: keeps_shape(m, m.root.input("data")))
def drop_reshape_to_own_shape(m: Match, new: Builder) -> Value:
    return m.root.input("data")


def _constant_target(m: Match) -> list[int] | None:
    """The target with 0 for each size that the input has in the same place, or with -1 for one other size."""
    if m.root.input("shape").is_const:
        return None
    target, sizes = list(m.sizes[m.root.input("shape")].values or ()), m.sizes[m.root.input("data")].shape
    literal_zeros = m.root.attr("allowzero")
    if not target or (literal_zeros and 0 in target):
        return None
    for axis, (wanted, given) in enumerate(zip(target, sizes or (), strict=False)):
        if wanted == given and not isinstance(wanted, int):
            if literal_zeros and -1 in target and not differ(given, 0):
                return None  # onnxruntime infers a size beside a literal 0, but not beside a copied one
            target[axis] = 0
    numbers = [wanted for wanted in target if isinstance(wanted, int)]
    if len(numbers) == len(target):
        return numbers
    # A -1 beside a copied size would be ambiguous in a run where that size is 0.
    if len(numbers) == len(target) - 1 and min(numbers, default=1) > 0:
        return [wanted if isinstance(wanted, int) else -1 for wanted in target]
    return None


@rule(any_reshape, when=_constant_target)
def fold_reshape_target(m: Match, new: Builder) -> Value:
    return new.clone(m.root, shape=_constant_target(m), allowzero=None)


expand = OpCompat("Expand", inputs={"input": Tensor(), "shape": Tensor()}, outputs={"output": ANY})


@rule(expand, when=lambda m: keeps_shape(m, m.root.input("input")))
def drop_expand_to_own_shape(m: Match, new: Builder) -> Value:
    return m.root.input("input")


BOUNDS = ("start", "limit", "delta")
constant_range = OpCompat(
    "Range", inputs=dict.fromkeys(BOUNDS, Trigger(SINGLE)), attrs=kept("stash_type"), outputs={"output": ANY}
)


@rule(constant_range, when=lambda m: any(m.root.const(name).ndim for name in BOUNDS))
def make_range_bounds_scalar(m: Match, new: Builder) -> Value:
    """onnx's checker overlooks a bound that is a vector of one element, until folding makes it constant."""
    return new.clone(m.root, **{name: m.root.const(name).reshape(()) for name in BOUNDS})


PASSES = (
    Pass(
        "shape_arithmetic",
        [
            fold_static_size,
            fold_shape_arithmetic,
            drop_reshape_to_own_shape,
            fold_reshape_target,
            drop_expand_to_own_shape,
            make_range_bounds_scalar,
        ],
        "Fold what is computed from shapes, taking dimensions of one name to be equal.",
    ),
)
