"""A node between PIR's names and the legacy names that the IR uses."""

from collections.abc import Container
from typing import Any

from opdef.errors import UnsupportedError
from opdef.graph.ir import Node, Slots
from opdef.graph.paddle.dtypes import dtype_code
from opdef.graph.paddle.pir.signatures import MUTABLE, WITHOUT, Legacy, Signature, counterparts
from opdef.registry import PADDLE, PIR, Op

_RANGES = ("range", "range_v2")
TOLERANCES = {"rtol": "1e-5", "atol": "1e-8"}  # Text in the legacy format, and float64 in PIR.

# Legacy attributes that only repeat an input's dtype. PIR leaves them out.
_DTYPE_OF_INPUT = {"cast": ("in_dtype", "X"), "set_value": ("dtype", "Input")}


def to_legacy(node: Node, found: Signature, lists: frozenset[str]) -> None:
    """Rename a node that is not yet in a graph, unless no legacy op means the same."""
    legacy = found.legacy
    if legacy is None or (legacy.type in _RANGES and not _keeps_dtype(node)):
        return
    inputs = {}
    for name, values in node.inputs.items():
        slot = legacy.tensors.get(name, {}).get("list" if name in lists else "tensor")
        inputs[slot or legacy.names.get(name, name)] = values
    node.domain, node.type, node.inputs = PADDLE, legacy.type, inputs
    if node.type in WITHOUT and WITHOUT[node.type][0] not in inputs:
        node.type = WITHOUT[node.type][1]
    node.outputs = {legacy.names.get(name, name): values for name, values in node.outputs.items()}
    attrs = {legacy.names.get(name, name): value for name, value in node.attrs.items()}
    items = op.schemas[-1].items if (op := node.op) else {}
    for name, value in attrs.items():
        if type(value) in (bool, int, float) and (item := items.get(("attrs", name))):
            attrs[name] = _converted(value, item.type)
    per_axis = [-1] * len(axes) if isinstance(axes := attrs.get("axes"), list) else []
    for name, slots in legacy.tensors.items():  # Paddle wants the attribute even where a tensor overrides it.
        item = items.get(("attrs", legacy.names[name]))
        if item and not item.optional and not inputs.keys().isdisjoint(slots.values()):
            attrs[item.name] = list(per_axis) if item.type.endswith("S") else _converted(0, item.type)
    node.attrs = attrs | legacy.fixed
    if "SectionsTensorList" in inputs:  # Paddle counts the outputs by the attribute.
        node.attrs["sections"] = [-1] * len(inputs["SectionsTensorList"])
    if node.type == "strided_slice":
        node.attrs["infer_flags"] = per_axis  # Paddle reads one for each axis, without checking.
    if node.type in _RANGES:
        del node.attrs["dtype"]
    if node.type in _DTYPE_OF_INPUT:
        name, slot = _DTYPE_OF_INPUT[node.type]
        for value in inputs.get(slot, ()):
            if value.meta.dtype is not None:
                node.attrs[name] = dtype_code(value.meta.dtype)


def _keeps_dtype(node: Node) -> bool:
    """PIR's arange converts its operands to a dtype; the legacy op does not."""
    dtypes = [value.meta.dtype for value in node.input_values]
    return "dtype" in node.attrs and all(
        d is not None and dtype_code(d) == node.attrs["dtype"] for d in dtypes
    )


def _converted(number: float, type: str) -> float | str:
    """A PIR scalar has no fixed type."""
    if type == "STRING":
        return repr(number)
    if type in ("FLOAT", "FLOAT64") and float(number) == number:
        return float(number)
    return int(number) if type in ("INT", "LONG") and float(number).is_integer() else number


def to_pir(node: Node, unlisted: Container[str]) -> tuple[Node, Signature, set[str]]:
    """A copy with PIR's names, its signature, and the mutable operands that are lists of scalars.

    `unlisted` names attributes that the node had in its PIR file, although its signature lacks them.
    """
    op, candidates = node.op, counterparts(node.type)
    if op is None or not candidates:
        raise UnsupportedError("PIR has no such op")
    attrs = _simplified(node)
    refusals = []
    for found in candidates:
        assert found.legacy is not None
        try:
            return _renamed(node, dict(attrs), op, found, found.legacy, unlisted)
        except UnsupportedError as error:
            refusals.append(error)
    raise refusals[0]


def _simplified(node: Node) -> dict[str, Any]:
    """The attributes, with those that PIR lacks expressed through those that it has."""
    attrs, type = dict(node.attrs), node.type
    if type in _DTYPE_OF_INPUT:
        attrs.pop(_DTYPE_OF_INPUT[type][0], None)
    if type.startswith("reduce_"):
        attrs.pop("in_dtype", None)  # Only the gradient reads it.
        if type != "reduce_prod" and "dim" not in node.inputs and attrs.pop("reduce_all", False):
            attrs["dim"] = []
    elif type.startswith("fill_constant") and (text := attrs.pop("str_value", "")):
        attrs["value"] = _number("str_value", text)
    elif type == "set_value" and "ValueTensor" in node.inputs:
        attrs.pop("values", None)
        attrs.pop("shape", None)
    elif type == "split" and attrs.get("num"):
        attrs.pop("sections", None)
    elif type in ("isclose", "allclose"):
        attrs |= {name: _number(name, attrs.get(name, text)) for name, text in TOLERANCES.items()}
    elif type == "dropout":
        attrs = {"seed": 0, "fix_seed": False} | attrs
    elif type == "strided_slice":
        attrs.pop("infer_flags", None)
    elif type in _RANGES and (dtype := node.input_values[0].meta.dtype) is not None:
        attrs["dtype"] = dtype_code(dtype)
    return attrs


def _number(name: str, text: Any) -> float:
    try:
        return float(text)
    except (TypeError, ValueError):
        raise UnsupportedError(f"{name} is {text!r:.60}, which is not a number") from None


def _renamed(
    node: Node, attrs: dict[str, Any], op: Op, found: Signature, legacy: Legacy, unlisted: Container[str]
) -> tuple[Node, Signature, set[str]]:
    schema = op.schemas[-1]
    defaults = {
        **schema.hints,
        **{name: i.default for (kind, name), i in schema.items.items() if kind == "attrs"},
    }
    inputs, outputs = dict(node.inputs), dict(node.outputs)
    new = Node(PIR, found.name, {}, {}, blocks=node.blocks, origin=node.origin)
    lists = set()
    for name, value in legacy.fixed.items():
        if attrs.pop(name, defaults.get(name)) != value:
            raise UnsupportedError(f"PIR's {found.name} needs {name} to be {value!r}")
    for name, form in (found.inputs | found.attrs).items():
        old = legacy.names.get(name, name)
        if name in found.inputs:
            slots = {slot: shape for shape, slot in legacy.tensors.get(name, {}).items()} | {old: ""}
            given = [slot for slot in slots if slot in inputs]
            if len(given) > 1:
                raise UnsupportedError(f"PIR takes only one of {' and '.join(given)}")
            if given:
                new.inputs[name] = inputs.pop(given[0])
            if given and slots[given[0]] == "list":
                lists.add(name)
            if form not in MUTABLE:
                continue
        constant = attrs.pop(old, defaults.get(old))
        if type(constant) is int and (item := schema.items.get(("attrs", old))):
            constant = _converted(constant, item.type)
        if constant is not None and name not in new.inputs:
            new.attrs[name] = constant
    new.outputs = _renamed_outputs(outputs, found, legacy)
    for slot in inputs:
        if ("inputs", slot) not in op.extra_items:
            raise UnsupportedError(f"PIR's {found.name} has no input like {slot}")
    for slot, values in outputs.items():
        if any(value.users for value in values):
            raise UnsupportedError(f"PIR's {found.name} has no output like {slot}")
    for name, value in attrs.items():
        if name in unlisted:
            new.attrs[name] = value
        elif not _is_harmless(op, name, value, defaults.get(name)):
            raise UnsupportedError(f"PIR's {found.name} cannot express {name} = {value!r:.60}")
    return new, found, lists


def _renamed_outputs(outputs: Slots, found: Signature, legacy: Legacy) -> Slots:
    """Takes them out of `outputs`."""
    slots = {name: legacy.names.get(name, name) for name in found.outputs}
    return {name: outputs.pop(slot) for name, slot in slots.items() if slot in outputs}


def _is_harmless(op: Op, name: str, value: Any, default: Any) -> bool:
    if name in op.inert:
        return bool(value == op.inert[name])
    return ("attrs", name) in op.extra_items or bool(value == default)
