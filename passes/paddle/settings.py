"""Folding sizes and settings that a graph computes, although they are known before the run."""

from collections.abc import Sequence

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.branches import inline_branch
from opdef.passes.common.constraints import CONSTANT, SINGLE
from opdef.passes.paddle.guards import TENSOR, fits_attribute
from opdef.rewrite import (
    ABSENT,
    ANY,
    KNOWN,
    Builder,
    Each,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Trigger,
    Value,
    kept,
    rule,
)

shape = OpCompat(
    ("shape", "shape64"),
    inputs={"Input": TENSOR, "input": TENSOR},
    outputs={"Out": ANY, "out": ANY},
)


def _sizes(m: Match) -> Sequence[object] | None:
    return m[shape].node.input_values[0].meta.shape


def _are_fixed(sizes: Sequence[object] | None) -> bool:
    return sizes is not None and all(isinstance(size, int) for size in sizes)


@rule(shape, when=lambda m: _are_fixed(_sizes(m)))
def fold_shape(m: Match, new: Builder) -> Value:
    return new.const(np.array(_sizes(m)), m.root.output().meta.dtype)


part_of_shape = OpCompat(
    "slice",
    inputs={"Input": shape["Out"] | shape["out"]}
    | {f"{end}Tensor{form}": ABSENT for end in ("Starts", "Ends") for form in ("", "List")},
    attrs={"axes": OneOf([0], [-1]), "decrease_axis": OneOf([], [0], [-1]), "infer_flags": ANY}
    | dict.fromkeys(("starts", "ends"), KNOWN),
    outputs={"Out": ANY},
)


def _picked(m: Match) -> Sequence[object] | None:
    sizes, starts, ends = _sizes(m), m.root.attr("starts"), m.root.attr("ends")
    if sizes is None or len(starts) != 1 or len(ends) != 1:
        return None
    picked = sizes[starts[0] : ends[0]]
    return picked if picked and m.root.output().meta.size == len(picked) else None


@rule(part_of_shape, when=lambda m: _are_fixed(_picked(m)))
def fold_shape_slice(m: Match, new: Builder) -> Value:
    meta = m.root.output().meta
    return new.const(np.array(_picked(m)).reshape([-1] * (meta.rank or 0)), meta.dtype)


listed = OpCompat(
    ("reshape2", "reshape"),
    inputs={"X": TENSOR, "ShapeTensor": Trigger(Each(TENSOR)), "Shape": ABSENT},
    attrs={"shape": ANY},
    outputs={"Out": ANY},
)
# PIR's spelling of the same list.
stack = OpCompat("stack", inputs={"X": Each(TENSOR)}, attrs={"axis": ANY}, outputs={"Y": ANY})
stacked = listed.add_input("ShapeTensor", ABSENT).add_input("Shape", stack["Y"])


def _target(m: Match) -> list[int] | None:
    """The target with -1 for its one run-time size, if the number of elements then decides that size."""
    sizes = m[stack].all_inputs("X") if stack in m else m.root.all_inputs("ShapeTensor")
    known = [None if size.const is None else int(size.const.flat[0]) for size in sizes if size.meta.size == 1]
    if len(known) != len(sizes) or known.count(None) != 1:
        return None
    return [size or -1 for size in known] if all(size is None or 0 < size < 2**31 for size in known) else None


@rule(listed, when=_target)
def infer_reshape_size(m: Match, new: Builder) -> Value:
    return new.clone(m.root, ShapeTensor=None, shape=_target(m))


@rule(stacked, when=_target)
def infer_stacked_reshape_size(m: Match, new: Builder) -> Value:
    return new.clone(m.root, Shape=None, shape=_target(m))


# The inputs that stand in for each attribute at run time.
_STAND_INS = {
    "scale": {"scale": ["ScaleTensor"]},
    "pow": {"factor": ["FactorTensor"]},
    "clip": {"min": ["Min"], "max": ["Max"]},
    "concat": {"axis": ["AxisTensor"]},
    "reshape2": {"shape": ["Shape", "ShapeTensor"]},
    "unsqueeze2": {"axes": ["AxesTensor", "AxesTensorList"]},
    "expand_v2": {"shape": ["Shape", "expand_shapes_tensor"]},
    "tile": {"repeat_times": ["RepeatTimes", "repeat_times_tensor"]},
    "slice": {"starts": ["StartsTensor", "StartsTensorList"], "ends": ["EndsTensor", "EndsTensorList"]},
}


def _settable(op: str, *others: str) -> OpCompat:
    """`others` are the op's items besides those in `_STAND_INS`."""
    names = (name for attribute, slots in _STAND_INS[op].items() for name in (attribute, *slots))
    return OpCompat(op, attrs=kept(*others, *names), outputs={"Out": ANY})


def _constant_settings(m: Match) -> dict[str, tuple[str, Array]]:
    """For each attribute that a constant input replaces, that input and its numbers."""
    found = {}
    for name, slots in _STAND_INS[m.root.type].items():
        # A node with two inputs for one setting is left to the executor to settle.
        given = [slot for slot in slots if m.root.has(slot)]
        values = m.root.all_inputs(given[0]) if len(given) == 1 else ()
        arrays = [data.ravel() for value in values if (data := value.const) is not None and data.size]
        if not arrays or len(arrays) != len(values):
            continue
        # Paddle reads one number from each member of a list.
        if not m.root.schema.items["inputs", given[0]].variadic or all(one.size == 1 for one in arrays):
            found[name] = given[0], np.concatenate(arrays)
    return found


def _with_attributes(m: Match, new: Builder) -> Value:
    changes: dict[str, object] = {}
    for name, (slot, numbers) in _constant_settings(m).items():
        if not _holds(m.root.schema.items["attrs", name].type, numbers):
            raise Refuse(f"a 32-bit attribute cannot hold {name} exactly")
        changes |= {slot: None, name: numbers.tolist()}
    return new.clone(m.root, **changes)


def _holds(attribute_type: str, numbers: Array) -> bool:
    if numbers.size != 1 and not attribute_type.endswith("S"):
        return False
    if attribute_type.startswith(("INT", "LONG")):
        return numbers.dtype.kind == "i" and bool((numbers == numbers.astype(np.int32)).all())
    return numbers.dtype.kind in "if" and fits_attribute(numbers, np.float64)


@rule(_settable("scale", "X", "BiasTensor", "bias", "bias_after_scale"), when=_constant_settings)
def set_scale_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("pow", "X"), when=_constant_settings)
def set_pow_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("clip", "X"), when=_constant_settings)
def set_clip_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("concat", "X"), when=_constant_settings)
def set_concat_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("reshape2", "X"), when=_constant_settings)
def set_reshape2_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("unsqueeze2", "X"), when=_constant_settings)
def set_unsqueeze2_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("expand_v2", "X"), when=_constant_settings)
def set_expand_v2_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("tile", "X"), when=_constant_settings)
def set_tile_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


@rule(_settable("slice", "Input", "axes", "infer_flags", "decrease_axis"), when=_constant_settings)
def set_slice_attributes(m: Match, new: Builder) -> Value:
    return _with_attributes(m, new)


branch = OpCompat(
    "if", inputs={"cond": CONSTANT & SINGLE}, attrs={"then": ANY, "else": ANY}, outputs={"out": ANY}
)


@rule(branch)
def inline_constant_if(m: Match, new: Builder) -> dict[Value, Value]:
    return inline_branch(m, new, "then" if m.root.const("cond").item() else "else")


PASS = Pass(
    "settings",
    [
        fold_shape, fold_shape_slice, set_scale_attributes, set_pow_attributes, set_clip_attributes,
        set_concat_attributes, set_reshape2_attributes, set_unsqueeze2_attributes, set_expand_v2_attributes,
        set_tile_attributes, set_slice_attributes, infer_reshape_size, infer_stacked_reshape_size,
        inline_constant_if,
    ],
    "Fold fixed sizes, turn constant tensor settings into attributes, and inline an `if` on a constant.",
)  # fmt: skip
