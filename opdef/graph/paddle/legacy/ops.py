"""One node as an OpDesc, once its values have variables."""

from collections.abc import Iterable, Mapping
from typing import Any

from opdef.graph.ir import Node
from opdef.graph.paddle.legacy import attributes
from opdef.graph.paddle.legacy.attributes import TYPED_VALUES
from opdef.graph.paddle.legacy.blocks import IMPLICIT, names_in
from opdef.proto.op_def_pb2 import OpDef
from opdef.proto.program_pb2 import OpDesc
from opdef.registry import Item, Key

Arguments = dict[str, list[str]]

# Loading a program whose set_value is older than this, Paddle looks only at the lists by dtype.
_SET_VALUE_WITH_SCALARS = 4


def origin_of(node: Node) -> OpDesc | None:
    return node.origin if isinstance(node.origin, OpDesc) and node.origin.type == node.type else None


def _items(node: Node) -> Mapping[Key, Item]:
    op = node.op
    return op.schemas[-1].items if op else {}


def omitted_outputs(node: Node) -> list[str]:
    """The outputs that Paddle needs a variable for, although the node has no use for them."""
    if origin := origin_of(node):
        needed = [slot.parameter for slot in origin.outputs if slot.arguments]
    else:
        outputs = [item for item in _items(node).values() if item.kind == "outputs" and not item.variadic]
        needed = [item.name for item in outputs if not item.optional or item.name in ("XShape", "Mask")]
    return [slot for slot in needed if slot not in node.outputs]


def describe(node: Node, inputs: Arguments, outputs: Arguments, versions: Mapping[str, int]) -> OpDesc:
    origin, items = origin_of(node), _items(node)
    op = OpDesc(type=node.type)
    if origin:
        op.CopyFrom(origin)
    old = {attr.name: attr for attr in op.attrs}
    run_time = {
        slot: names
        for slot, names in inputs.items()
        if slot in old or (("attrs", slot) in items and ("inputs", slot) not in items)
    }
    if origin:
        run_time = {slot: names for slot, names in run_time.items() if slot not in names_in(origin.inputs)}
    else:  # Paddle's passes expect even an unused input to be listed.
        inputs = {name: [] for kind, name in items if kind == "inputs"} | inputs
    set_slots(op.inputs, {slot: names for slot, names in inputs.items() if slot not in run_time})
    set_slots(op.outputs, outputs)

    attrs = node.attrs
    if not origin:
        attrs = _defaults(items.values()) | attrs
    is_old = versions.get(node.type, 0) < _SET_VALUE_WITH_SCALARS
    outdated = node.type == "set_value" and is_old and "values" not in old
    if "values" in attrs and (outdated or not old.keys().isdisjoint(TYPED_VALUES)):
        attrs = _in_old_form(node, attrs, old)
    changed = {name: _from_variables(name, names, old.get(name)) for name, names in run_time.items()}
    for name, value in attrs.items():
        before = old.get(name)
        if name not in run_time and (before is None or not _holds(before, value)):
            changed[name] = attributes.encode(name, value, _type(name, before, items))
    dropped = {
        name
        for name, attr in old.items()
        if name not in attrs and name not in run_time and name != attributes.CALLSTACK
        if attr.type in attributes.FIELDS or attributes.variables_in(attr)
    }
    if changed or dropped:
        merged = {attr.name: attr for attr in (origin.attrs if origin else ()) if attr.name not in dropped}
        del op.attrs[:]
        op.attrs.extend((merged | changed).values())
    return op


def set_slots(slots: Any, arguments: Arguments) -> None:
    """Fill the slots, keeping their order and those that are empty."""
    left = dict(arguments)
    for slot in slots:
        slot.arguments[:] = left.pop(slot.parameter, [])
    for name, names in left.items():
        if not name.startswith(IMPLICIT):
            slots.add(parameter=name, arguments=names)


def _defaults(items: Iterable[Item]) -> dict[str, Any]:
    return {i.name: i.default for i in items if i.kind == "attrs" and i.default is not None and not i.extra}


def _holds(attr: OpDesc.Attr, value: Any) -> bool:
    # By their text, which tells -0.0 from 0.0 and finds NaN equal to itself.
    return attr.type in attributes.FIELDS and repr(attributes.decode(attr)) == repr(value)


def _type(name: str, before: OpDesc.Attr | None, items: Mapping[Key, Item]) -> int | None:
    if name in TYPED_VALUES and before is None:
        return TYPED_VALUES[name]
    if before is not None and before.type in attributes.FIELDS and before.ListFields()[2:]:
        return before.type
    item = items.get(("attrs", name))
    return OpDef.AttrType.Value(item.type) if item and item.type else None


def _from_variables(name: str, names: list[str], before: OpDesc.Attr | None) -> OpDesc.Attr:
    if len(names) > 1 or (before is not None and before.type == OpDef.VARS):
        return OpDesc.Attr(name=name, type=OpDef.VARS, vars_name=names)
    return OpDesc.Attr(name=name, type=OpDef.VAR, var_name=names[0])


def _in_old_form(node: Node, attrs: dict[str, Any], old: Mapping[str, OpDesc.Attr]) -> dict[str, Any]:
    names = [
        name for name in (*TYPED_VALUES, "values") if name in old and old[name].type in attributes.FIELDS
    ]
    stored = {name: attributes.decode(old[name]) for name in names}
    upgraded = dict(stored)
    attributes.upgrade_values(node.type, upgraded)
    if repr(upgraded.get("values")) == repr(attrs["values"]):
        return {name: value for name, value in attrs.items() if name != "values"} | stored
    return {name: [] for name in stored} | attributes.downgrade_values(attrs)
