"""Schemas of the frameworks in this Python environment."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from opdef.errors import require
from opdef.proto.op_def_pb2 import OpDef
from opdef.registry import ONNX, PADDLE, Item, Kind, Schema
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot

# OpDef has Paddle's attribute types. The rest of ONNX's share their names with those.
_ONNX_ATTR_TYPES = {
    "GRAPH": "BLOCK", "GRAPHS": "BLOCKS",
    "TENSOR": "VAR", "SPARSE_TENSOR": "VAR", "TYPE_PROTO": "VAR",
    "TENSORS": "VARS", "SPARSE_TENSORS": "VARS", "TYPE_PROTOS": "VARS",
}  # fmt: skip
# Where NumPy's name is not ONNX's. Older releases of onnx give wrong ones for the narrow types.
_NUMPY_NAMES = {
    "float": "float32", "double": "float64", "string": "object", "float4e2m1": "float4_e2m1fn",
    "float8e8m0": "float8_e8m0fnu", "float6e2m3": "float6_e2m3fn", "float6e3m2": "float6_e3m2fn",
}  # fmt: skip


def paddle() -> Snapshot:
    with warnings.catch_warnings(action="ignore"):
        module = require("paddle", "paddlepaddle")
    core = module.base.core
    versions = core.get_op_version_map()
    histories = []
    for proto in module.base.framework.get_all_op_protos():
        defaults = core.get_op_attrs_default_value(proto.type.encode())
        slots: dict[Kind, Any] = {"inputs": proto.inputs, "outputs": proto.outputs}
        items = [
            Item(kind, var.name, optional=var.dispensable, variadic=var.duplicable, extra=var.extra)
            for kind, variables in slots.items()
            for var in variables
        ]
        for attr in proto.attrs:
            item = Item("attrs", attr.name, OpDef.AttrType.Name(attr.type), optional=attr.name in defaults)
            items.append(item._replace(extra=attr.extra, default=defaults.get(attr.name)))
        schema = Schema(0, {item.key: item for item in items}, core.get_op_extra_attrs(proto.type))
        newest = versions[proto.type].version_id() if proto.type in versions else 0
        histories.append(History(PADDLE, proto.type, (schema,), newest))
    return Snapshot(f"paddle {module.__version__}", histories)


def onnx() -> Snapshot:
    import onnx

    newest = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}
    return Snapshot(f"onnx {onnx.__version__}", _histories(onnx.defs.get_all_schemas_with_history(), newest))


def onnxruntime() -> Snapshot:
    import onnxruntime
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    schemas = [schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"]
    return Snapshot(f"onnxruntime {onnxruntime.__version__}", _histories(schemas, {}))


def _histories(op_schemas: Iterable[Any], newest: Mapping[str, int]) -> list[History]:
    versions: dict[tuple[str, str], list[Schema]] = {}
    for op in sorted(op_schemas, key=lambda op: op.since_version):
        items = [*_slots(op, "inputs", op.min_input), *_slots(op, "outputs", op.min_output)]
        items += [_attribute(op.attributes[name]) for name in sorted(op.attributes)]
        schema = Schema(op.since_version, {item.key: item for item in items}, {}, op.deprecated)
        versions.setdefault((op.domain, op.name), []).append(schema)
    return [
        History(domain or ONNX, name, tuple(schemas), max(newest.get(domain, 0), schemas[-1].since))
        for (domain, name), schemas in versions.items()
    ]


def _slots(op: Any, kind: Kind, least: int) -> list[Item]:
    allowed = {one.type_param_str: one.allowed_type_strs for one in op.type_constraints}
    items: list[Item] = []
    for index, parameter in enumerate(getattr(op, kind)):
        # Slots go by name, so one that a schema leaves unnamed, or names twice, takes its position.
        name = parameter.name
        if not name or any(item.name == name for item in items):
            name += str(index)
        variadic = parameter.option.name == "Variadic"
        optional = parameter.option.name == "Optional" or (variadic and index >= least)
        type_name = getattr(parameter, "type_str", None) or parameter.typeStr  # onnx's, or onnxruntime's
        dtypes = _dtypes(allowed.get(type_name, [type_name]))
        items.append(Item(kind, name, optional=optional, variadic=variadic, dtypes=dtypes))
    return items


def _dtypes(types: Iterable[str]) -> tuple[str, ...]:
    import onnx

    codes = onnx.TensorProto.DataType
    elements = [name[len("tensor(") : -1].upper() for name in types if name.startswith("tensor(")]
    known = [name.lower() for name in sorted(set(elements) & set(codes.keys()), key=codes.Value)]
    return tuple(_NUMPY_NAMES.get(name) or re.sub(r"^(float\d)e", r"\1_e", name) for name in known)


def _attribute(attribute: Any) -> Item:
    import onnx

    # The one form of the default that both onnx's and onnxruntime's bindings give.
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    attr_type = _ONNX_ATTR_TYPES.get(attribute.type.name, attribute.type.name)
    default = onnx.helper.get_attribute_value(proto) if proto.type and "VAR" not in attr_type else None
    if attr_type == "STRING" and default is not None:
        default = default.decode()
    if attr_type == "STRINGS" and default is not None:
        default = [element.decode() for element in default]
    return Item("attrs", attribute.name, attr_type, optional=not attribute.required, default=default)
