"""Hands a node's def items to a function whose parameters are named after them."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from opdef.graph.ir import Node, Value
from opdef.graph.meta import Array
from opdef.infermeta.enforce import InvalidArgument
from opdef.registry import PIR, Item, Op

Function = Callable[..., Any]

_SHAPE = {"shape": ("ShapeTensor", "ShapeTensorList")}
_REDUCED = {"dim": ("AxisTensor", "AxisTensorList")}
_BOUNDS = {name: (f"{name.title()}Tensor", f"{name.title()}TensorList") for name in ("starts", "ends")}

# The inputs that stand in for an attribute at run time. The first that a node has wins, as in Paddle.
TENSOR_ATTRS: dict[str, Mapping[str, tuple[str, ...]]] = {
    **{op: {"rtol": ("Rtol",), "atol": ("Atol",)} for op in ("allclose", "isclose")},
    "affine_grid": {"output_shape": ("OutputShape",)},
    "clip": {"min": ("Min",), "max": ("Max",)},
    "concat": {"axis": ("AxisTensor",)},
    "expand": {"expand_times": ("ExpandTimes", "expand_times_tensor")},
    "expand_v2": {"shape": ("Shape", "expand_shapes_tensor")},
    "empty": _SHAPE,
    "fill_constant": _SHAPE,
    "gather": {"axis": ("Axis",)},
    "gaussian_random": _SHAPE,
    "lp_pool2d": {"kernel_size": ("KernelSizeTensor", "KernelSizeTensorList")},
    "one_hot_v2": {"depth": ("depth_tensor",)},
    "pad3d": {"paddings": ("Paddings",)},
    "pow": {"factor": ("FactorTensor",)},
    "randint": _SHAPE,
    **dict.fromkeys(("reduce_all", "reduce_any", "reduce_amax", "reduce_amin"), _REDUCED),
    **{op: {"shape": ("ShapeTensor", "Shape")} for op in ("reshape", "reshape2")},
    "roll": {"shifts": ("ShiftsTensor",)},
    "scale": {"scale": ("ScaleTensor",), "bias": ("BiasTensor",)},
    "sequence_mask": {"maxlen": ("MaxLenTensor",)},
    "set_value": {name: (f"{name.title()}TensorList",) for name in ("starts", "ends", "steps")},
    "slice": _BOUNDS,
    "split": {"axis": ("AxisTensor",), "sections": ("SectionsTensorList",)},
    "strided_slice": _BOUNDS | {"strides": ("StridesTensor", "StridesTensorList")},
    "tile": {"repeat_times": ("RepeatTimes", "repeat_times_tensor")},
    "top_k_v2": {"k": ("K",)},
    "uniform_random": _SHAPE,
    "unsqueeze2": {"axes": ("AxesTensorList", "AxesTensor")},
}

# Inputs whose contents decide a shape. They are handed over as lists of numbers, empty if absent,
# except to a parameter named `x`.
_SIZES = ("OutSize", "SizeTensor", "Scale")
NUMBER_INPUTS: dict[str, tuple[str, ...]] = {
    **{f"{mode}_interp_v2": _SIZES for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")},
    **dict.fromkeys(("nearest_interp", "bilinear_interp"), _SIZES),
    "arange": ("start", "end", "step"),
    "linspace": ("Num",),
    "range": ("Start", "End", "Step"),
}

_LONGEST_LIST = 4096


class Parameter(NamedTuple):
    name: str
    item: Item
    slots: tuple[str, ...]  # for an attribute, the inputs that replace it
    default: Any  # the function's own, or None


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    unmatched: tuple[str, ...]  # parameters with no default that name no def item


def parameter_name(item: str) -> str:
    """`ZeroPoint` is `zero_point`, and `lambda` is `lambda_`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", item).lower()
    return "lambda_" if name == "lambda" else name


@lru_cache(maxsize=4096)
def signature(function: Function, op: Op) -> Signature:
    """Match each parameter to the def input or attribute of that name. `x` is by default the first input."""
    stand_ins = TENSOR_ATTRS.get(op.type, {})
    if op.domain == PIR:  # A mutable operand is an attribute and an input of one name.
        stand_ins = {name: (name,) for kind, name in op.def_items if kind == "attrs"}
    replaced = {slot for slots in stand_ins.values() for slot in slots}
    items = [
        item
        for key, item in op.schemas[-1].items.items()
        if key in op.def_items
        and item.kind != "outputs"
        and not (item.kind == "inputs" and item.name in replaced)
    ]
    named = {"x": items[0]} if items and items[0].kind == "inputs" else {}
    named |= {parameter_name(item.name): item for item in items} | {item.name: item for item in items}
    # Where an input and an attribute differ only in case, the input is `scale_tensor`.
    named |= {f"{parameter_name(item.name)}_tensor": item for item in items if item.kind == "inputs"}
    parameters, unmatched = [], []
    for name, parameter in inspect.signature(function).parameters.items():
        required = parameter.default is parameter.empty
        if item := named.get(name):
            slots = stand_ins.get(item.name, ()) if item.kind == "attrs" else ()
            if item.kind == "attrs" and ("inputs", item.name) not in op.def_items:
                slots += (item.name,)
            parameters.append(Parameter(name, item, slots, None if required else parameter.default))
        elif required:
            unmatched.append(name)
    return Signature(tuple(parameters), tuple(unmatched))


class Binding:
    """One node's arguments for one function, with all that is fixed worked out once."""

    __slots__ = ("fixed", "lists", "run_time", "tensors")

    def __init__(self, function: Function, op: Op, node: Node) -> None:
        self.fixed: dict[str, Any] = {}
        self.tensors: list[tuple[str, Value]] = []
        self.lists: list[tuple[str, tuple[Value, ...]]] = []
        self.run_time: list[tuple[str, Item, tuple[Value, ...]]] = []
        for name, item, slots, default in signature(function, op).parameters:
            if item.kind == "inputs":
                numbers = item.name in NUMBER_INPUTS.get(op.type, ()) and name != "x"
                self._bind_input(name, item, node.inputs.get(item.name, ()), numbers)
            elif slot := next((slot for slot in slots if slot in node.inputs), None):
                self.run_time.append((name, item, node.inputs[slot]))
            else:
                value = node.attrs.get(item.name, default if item.default is None else item.default)
                if value is None:
                    raise InvalidArgument(f"attribute {item.name} is missing")
                self.fixed[name] = value

    def _bind_input(self, name: str, item: Item, values: tuple[Value, ...], numbers: bool) -> None:
        if not values and not item.optional:
            raise InvalidArgument(f"input {item.name} is missing")
        if numbers and values:
            self.run_time.append((name, item._replace(type="SCALARS"), values))
        elif numbers:
            self.fixed[name] = []
        elif item.variadic:
            self.lists.append((name, values))
        elif len(values) > 1:
            raise InvalidArgument(f"input {item.name} takes one tensor, but has {len(values)}")
        elif values:
            self.tensors.append((name, values[0]))
        else:
            self.fixed[name] = None

    def arguments(
        self, tensor: Callable[[Value], Any], data: Callable[[Value], Array | None]
    ) -> dict[str, Any]:
        """`tensor` gives what stands for an input, and `data` its contents where they are known."""
        arguments = self.fixed.copy()
        for name, value in self.tensors:
            arguments[name] = tensor(value)
        for name, values in self.lists:
            arguments[name] = [tensor(value) for value in values]
        for name, item, values in self.run_time:
            arguments[name] = _attribute(item, values, data)
        return arguments


def _attribute(item: Item, values: Sequence[Value], data: Callable[[Value], Array | None]) -> Any:
    """None stands for an unknown number, and for a list of unknown length."""
    numbers: list[Any] = []
    for value in values:
        array = data(value)
        if array is not None:
            numbers += array.ravel().tolist()
        elif len(values) > 1:
            numbers.append(None)
        elif value.meta.size is None or value.meta.size > _LONGEST_LIST:
            return None
        else:
            numbers += [None] * value.meta.size
    if item.type.startswith(("INT", "LONG")):
        numbers = [int(number) if isinstance(number, bool | float) else number for number in numbers]
    if item.type.endswith("S"):
        return numbers
    if len(numbers) != 1:
        raise InvalidArgument(f"the tensor for {item.name} must hold one number, but holds {len(numbers)}")
    return numbers[0]


def by_output(op: Op, node: Node, results: Any) -> list[Any]:
    """Line a function's results up with `node.output_values`; None where it gave none.

    The results are one tensor, or a tuple in the order of the op's outputs, with a list for a variadic one.
    """
    names = op.schemas[-1].names("outputs")
    named = dict(zip(names, results if isinstance(results, tuple) else (results,), strict=False))
    lined: list[Any] = []
    for slot, values in node.outputs.items():
        result = named.get(slot)
        given = result if isinstance(result, list) else [result] * (len(values) if result is None else 1)
        if len(given) != len(values):
            raise InvalidArgument(f"it makes {len(given)} tensors for {slot}, but lists {len(values)}")
        lined += given
    return lined
