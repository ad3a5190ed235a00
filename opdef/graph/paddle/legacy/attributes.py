"""Attributes between their protobuf form and plain Python values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.paddle.dtypes import DTYPES
from opdef.proto.op_def_pb2 import OpDef
from opdef.proto.program_pb2 import OpDesc

_FIELDS = {
    OpDef.INT: "i", OpDef.FLOAT: "f", OpDef.STRING: "s", OpDef.BOOLEAN: "b", OpDef.LONG: "l",
    OpDef.FLOAT64: "float64", OpDef.SCALAR: "scalar",
}  # fmt: skip
_LIST_FIELDS = {
    OpDef.INTS: "ints", OpDef.FLOATS: "floats", OpDef.STRINGS: "strings", OpDef.BOOLEANS: "bools",
    OpDef.LONGS: "longs", OpDef.FLOAT64S: "float64s", OpDef.SCALARS: "scalars",
}  # fmt: skip
FIELDS: dict[int, str] = {**_FIELDS, **_LIST_FIELDS}  # type: ignore[dict-item]

# Python tracebacks, most of a published file's bytes. They stay in the origin.
CALLSTACK = "op_callstack"

# Before Paddle 2.6, these ops kept `values` in one of several lists, by dtype.
_OPS_WITH_VALUES = ("set_value", "assign_value")
TYPED_VALUES = {
    "bool_values": OpDef.INTS, "int32_values": OpDef.INTS, "int64_values": OpDef.LONGS,
    "fp16_values": OpDef.FLOATS, "fp32_values": OpDef.FLOATS, "fp64_values": OpDef.FLOAT64S,
}  # fmt: skip
_LIST_FOR_DTYPE = dict(zip((0, 2, 3, 4, 5, 6), TYPED_VALUES, strict=True))


def text(name: str | bytes) -> str:
    """Protobuf hands over a name as bytes when it is not UTF-8."""
    if not isinstance(name, str):
        raise InputError(f"the name {name!r} is not UTF-8")
    return name


def decode(attr: OpDesc.Attr) -> Any:
    kind = attr.type
    value = getattr(attr, FIELDS[kind])
    if kind in _LIST_FIELDS:
        return [_plain(item) for item in value] if kind in (OpDef.STRINGS, OpDef.SCALARS) else value[:]
    return _plain(value) if kind in (OpDef.STRING, OpDef.SCALAR) else value


def _plain(value: bytes | OpDesc.Scalar) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if not 1 <= value.type <= 4:
        raise InputError(f"a scalar attribute has the unknown type {value.type}")
    return (value.b, value.i, value.r, complex(value.c.r, value.c.i))[value.type - 1]


def variables_in(attr: OpDesc.Attr) -> list[str]:
    """The variables that supply an attribute at run time."""
    return [attr.var_name] if attr.type == OpDef.VAR else attr.vars_name[:] if attr.type == OpDef.VARS else []


def blocks_in(attr: OpDesc.Attr) -> list[int]:
    kind = attr.type
    return [attr.block_idx] if kind == OpDef.BLOCK else attr.blocks_idx[:] if kind == OpDef.BLOCKS else []


def encode(name: str, value: Any, kind: int | None) -> OpDesc.Attr:
    """An attribute of the given type, or else of the type that suits the value."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    items = [np.asarray(item).item() if isinstance(item, np.generic) else item for item in _listed(value)]
    if kind not in FIELDS:
        kind = _natural_type(items, isinstance(value, list | tuple))
    try:
        stored = [_stored(item, kind) for item in items]
        if kind not in _LIST_FIELDS:
            (stored,) = stored
        return OpDesc.Attr(name=name, type=kind, **{FIELDS[kind]: stored})  # type: ignore[arg-type]
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise UnsupportedError(
            f"attribute {name} is {OpDef.AttrType.Name(kind)} and cannot hold {value!r}"
        ) from None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _natural_type(items: list[Any], is_list: bool) -> int:
    if any(isinstance(item, str) for item in items):
        return OpDef.STRINGS if is_list else OpDef.STRING
    if any(isinstance(item, float) for item in items):
        return OpDef.FLOATS if is_list else OpDef.FLOAT
    if items and all(isinstance(item, bool) for item in items):
        return OpDef.BOOLEANS if is_list else OpDef.BOOLEAN
    if all(isinstance(item, int) and -(1 << 31) <= item < 1 << 31 for item in items):
        return OpDef.INTS if is_list else OpDef.INT
    return OpDef.LONGS if is_list else OpDef.LONG


def _stored(item: Any, kind: int) -> Any:
    if kind in (OpDef.STRING, OpDef.STRINGS):
        return item.encode(errors="surrogateescape")
    if kind in (OpDef.INT, OpDef.INTS, OpDef.LONG, OpDef.LONGS):
        return int(item) if int(item) == item else item
    if kind not in (OpDef.SCALAR, OpDef.SCALARS):
        return item
    if isinstance(item, complex):
        return OpDesc.Scalar(type=4, c=OpDesc.Scalar.Complex(r=item.real, i=item.imag))
    if isinstance(item, bool):
        return OpDesc.Scalar(type=1, b=item)
    return OpDesc.Scalar(type=2, i=item) if isinstance(item, int) else OpDesc.Scalar(type=3, r=item)


def upgrade_values(op_type: str, attrs: dict[str, Any]) -> None:
    """Replace the lists by dtype with `values`."""
    if op_type in _OPS_WITH_VALUES and not attrs.keys().isdisjoint(TYPED_VALUES):
        lists = {name: attrs.pop(name, []) for name in TYPED_VALUES}
        name = next((name for name, values in lists.items() if values), None)
        if name is None:
            attrs.setdefault("values", [])
        else:
            attrs["values"] = list(map(bool, _listed(lists[name]))) if name == "bool_values" else lists[name]


def downgrade_values(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with `values` moved to the list for their dtype, if there is one."""
    code = attrs.get("dtype", 5)
    if code not in _LIST_FOR_DTYPE:
        return dict(attrs)
    values = np.array(attrs.get("values", []), DTYPES[code]).tolist()
    return {name: value for name, value in attrs.items() if name != "values"} | {
        _LIST_FOR_DTYPE[code]: values
    }
