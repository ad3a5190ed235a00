"""Sizes and settings that a graph computes although they are known before the run."""

from collections.abc import Sequence

import numpy as np

from opdef.graph.meta import Array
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
    Rule,
    Trigger,
    Value,
    Where,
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


def _infer_size(m: Match, new: Builder) -> Value:
    return new.clone(m.root, Shape=None, ShapeTensor=None, shape=_target(m))


def _to_attributes(op: str, *others: str, **stand_ins: Sequence[str]) -> Rule:
    """`stand_ins` has the inputs that replace each attribute at run time; `others` are the other items."""

    def settings(m: Match) -> dict[str, tuple[str, Array]]:
        found = {}
        for name, slots in stand_ins.items():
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

    def fit(m: Match) -> bool:
        types = {name: m.root.schema.items["attrs", name].type for name in stand_ins}
        return all(_holds(types[name], numbers) for name, (_, numbers) in settings(m).items())

    def body(m: Match, new: Builder) -> Value:
        changes: dict[str, object] = {}
        for name, (slot, numbers) in settings(m).items():
            changes |= {slot: None, name: numbers.tolist()}
        return new.clone(m.root, **changes)

    names = (*others, *stand_ins, *(slot for slots in stand_ins.values() for slot in slots))
    guard = OpCompat(op, attrs=kept(*names), outputs={"Out": ANY})
    where = Where("32-bit attributes can hold the values exactly", fit)
    return Rule(f"set_{op}_attributes", guard, body, (where,), settings)


def _holds(attribute_type: str, numbers: Array) -> bool:
    if numbers.size != 1 and not attribute_type.endswith("S"):
        return False
    if attribute_type.startswith(("INT", "LONG")):
        return numbers.dtype.kind == "i" and bool((numbers == numbers.astype(np.int32)).all())
    return numbers.dtype.kind in "if" and fits_attribute(numbers, np.float64)


def _either(stem: str) -> tuple[str, str]:
    return f"{stem}Tensor", f"{stem}TensorList"


PASS = Pass(
    "settings",
    [
        fold_shape,
        fold_shape_slice,
        _to_attributes("scale", "X", "BiasTensor", "bias", "bias_after_scale", scale=["ScaleTensor"]),
        _to_attributes("pow", "X", factor=["FactorTensor"]),
        _to_attributes("clip", "X", min=["Min"], max=["Max"]),
        _to_attributes("concat", "X", axis=["AxisTensor"]),
        _to_attributes("reshape2", "X", shape=["Shape", "ShapeTensor"]),
        _to_attributes("unsqueeze2", "X", axes=_either("Axes")),
        _to_attributes("expand_v2", "X", shape=["Shape", "expand_shapes_tensor"]),
        _to_attributes("tile", "X", repeat_times=["RepeatTimes", "repeat_times_tensor"]),
        _to_attributes(
            "slice",
            "Input",
            "axes",
            "infer_flags",
            "decrease_axis",
            starts=_either("Starts"),
            ends=_either("Ends"),
        ),
        Rule("infer_reshape_size", listed, _infer_size, when=_target),
        Rule("infer_stacked_reshape_size", stacked, _infer_size, when=_target),
    ],
    "Fold shapes whose sizes are fixed, and turn constant tensor settings into attributes.",
)
