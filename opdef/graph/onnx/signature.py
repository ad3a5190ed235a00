"""The names that an op's positional operands have at an opset, and the types of its attributes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from onnx import AttributeProto, defs

from opdef.graph.ir import Slots, Value
from opdef.registry import ONNX, Schema, current_registry

# A call to a local function has this before its domain, so that no guard takes it for an op of the same name.
# So has a node that no pass may touch: one with an attribute that only its function's caller knows, and
# one whose subgraphs engines read in different ways.
FUNCTION = "function:"

_ATTRIBUTE_TYPES = {
    "BOOLEAN": AttributeProto.INT,
    "INT": AttributeProto.INT,
    "LONG": AttributeProto.INT,
    "FLOAT": AttributeProto.FLOAT,
    "STRING": AttributeProto.STRING,
    "INTS": AttributeProto.INTS,
    "LONGS": AttributeProto.INTS,
    "FLOATS": AttributeProto.FLOATS,
    "STRINGS": AttributeProto.STRINGS,
}


class Operands(NamedTuple):
    """The slots for an op's inputs, or for its outputs."""

    names: tuple[str, ...] = ()
    variadic: bool = False  # the last slot takes all that remain
    least: int = 0  # a node lists at least this many, if only as empty names

    def group(self, values: Sequence[Value | None]) -> Slots:
        """Operands by slot. Ones that the schema has no place for are all named by position instead."""
        names, last = self.names, len(self.names) - 1
        if len(values) <= len(names):
            return {name: (value,) for name, value in zip(names, values, strict=False) if value is not None}
        if values[-1] is None:
            return self.group(values[:-1])
        rest = tuple([value for value in values[last:] if value is not None])
        if self.variadic and len(rest) == len(values) - last:
            return self.group(values[:last]) | {names[last]: rest}
        return {str(index): (value,) for index, value in enumerate(values) if value is not None}

    def flatten(self, slots: Slots) -> list[Value | None]:
        """Operands by position, with None for an absent one."""
        values: list[Value | None] = [None] * self.least
        for slot, held in slots.items():
            if held:
                start = self.names.index(slot) if slot in self.names else int(slot)
                values += [None] * (start - len(values))
                values[start : start + len(held)] = held
        return values


class Signature(NamedTuple):
    inputs: Operands = Operands()
    outputs: Operands = Operands()
    attribute_types: Mapping[str, int] = {}


def ir_domain(domain: str) -> str:
    return domain or ONNX


def file_domain(domain: str) -> str:
    domain = domain.removeprefix(FUNCTION)
    return "" if domain == ONNX else domain


@lru_cache(maxsize=4096)
def onnx_schema(domain: str, op_type: str, version: int | None) -> defs.OpSchema | None:
    """The onnx package's schema for an op at an opset (None: the latest)."""
    if domain.startswith(FUNCTION):
        return None
    try:
        if version is None:
            return defs.get_schema(op_type, file_domain(domain))
        return defs.get_schema(op_type, min(version, 2**31 - 1), file_domain(domain))
    except defs.SchemaError:
        return None


def is_known_opset(domain: str, version: int) -> bool:
    """Whether the onnx package has this opset. In a later one, any op may have changed."""
    return version <= defs.C.schema_version_map().get(file_domain(domain), (0, -1))[1]


def signature(domain: str, op_type: str, version: int | None) -> Signature:
    """From the onnx package for its own ops, else from the registry, else purely positional."""
    if (known := _onnx_signature(domain, op_type, version)) is not None:
        return known
    op = None if domain.startswith(FUNCTION) else current_registry().op(domain, op_type)
    schema = op.schema(version) if op else None
    return Signature() if schema is None else _registry_signature(schema)


@lru_cache(maxsize=4096)
def _onnx_signature(domain: str, op_type: str, version: int | None) -> Signature | None:
    def operands(formal: Sequence[defs.OpSchema.FormalParameter], least: int) -> Operands:
        variadic = bool(formal) and formal[-1].option == defs.OpSchema.FormalParameterOption.Variadic
        return Operands(tuple(item.name for item in formal), variadic, least)

    schema = onnx_schema(domain, op_type, version)
    if schema is None:
        return None
    types = {name: int(a.type) for name, a in schema.attributes.items()}  # type: ignore[call-overload]
    return Signature(
        operands(schema.inputs, schema.min_input), operands(schema.outputs, schema.min_output), types
    )


def _registry_signature(schema: Schema) -> Signature:
    def operands(kind: str) -> Operands:
        items = [item for item in schema.items.values() if item.kind == kind]
        least = max(
            (i + 1 for i, item in enumerate(items) if not (item.optional or item.variadic)), default=0
        )
        return Operands(tuple(item.name for item in items), bool(items) and items[-1].variadic, least)

    attributes = [item for item in schema.items.values() if item.type in _ATTRIBUTE_TYPES]
    types = {item.name: int(_ATTRIBUTE_TYPES[item.type]) for item in attributes}
    return Signature(operands("inputs"), operands("outputs"), types)
