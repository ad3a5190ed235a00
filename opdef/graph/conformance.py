"""Checking a node against its OpDef: unknown or missing items, wrong types and illegal values."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import OpdefError
from opdef.graph.dialect import dialect_of, dialect_of_domain
from opdef.graph.ir import Model, Node
from opdef.registry import Item, Kind, Legal, Op, Schema, current_registry
from opdef.registry.schema import describe
from opdef.registry.text import did_you_mean


class Violation(NamedTuple):
    rule: str
    kind: Kind | None  # None where the fault is the op's own
    item: str | None
    message: str


def violations(node: Node) -> list[Violation]:
    op = node.op
    if op is None:
        known = (type for domain, type in current_registry().names() if domain == node.domain)
        message = f"domain {node.domain!r} has no op {node.type!r}{did_you_mean(node.type, known)}"
        return [Violation("unknown-op", None, None, message)]
    schema = op.schema(node.version)
    if schema is None:
        return [Violation("unknown-version", None, None, _unknown_version(op, node.version or 0))]
    return [*_slots(node, op, schema), *_attributes(node, op, schema), *_missing(node, op, schema)]


def _unknown_version(op: Op, version: int) -> str:
    unit = dialect_of_domain(op.domain).version_word
    if version > op.newest:
        return f"the model uses {unit} {version}, but the registry knows {op.type} only up to {op.newest}"
    return f"{op.type} exists only from {unit} {op.schemas[0].since}, but the model uses {version}"


def model_violations(model: Model) -> Iterator[tuple[Node, Violation]]:
    """Those of every node, in nested graphs and local functions too. A call to such a function has none."""
    dialect = dialect_of(model)
    # Suggestions for an unknown op are slow, and the same for all of its nodes.
    unknown: dict[tuple[str, str], list[Violation]] = {}
    for node in map(model.as_written, model.all_nodes()):
        name = node.domain, node.type
        if node.op is None and model.callee(node) is None and name not in unknown:
            unknown[name] = [] if dialect.engine_has(node) else violations(node)
        found = unknown.get(name, []) if node.op is None else violations(node)
        yield from ((node, violation) for violation in found)


def model_faults(model: Model) -> list[tuple[Node, Violation]]:
    """Its violations, and what else would stop its file from loading. This infers its types in place."""
    dialect = dialect_of(model)
    # Inference may stop at an ill-formed node. The types that it has found by then still help.
    with suppress(OpdefError):
        dialect.infer_model(model)
    return [*model_violations(model), *dialect.file_faults(model)]


def is_random(node: Node) -> bool:
    """Whether two runs on the same inputs may differ. True when unsure."""
    op = node.op
    schema = op.schema(node.version) if op else None
    if op is None or schema is None:
        return True
    if not op.random or not op.random_unless:
        return op.random
    switches = [
        item for item in schema.items.values() if item.kind != "outputs" and item.name in op.random_unless
    ]
    # A version with no switch at all, such as ONNX Dropout 7 to 11, is always in inference mode.
    return bool(switches) and not any(_is_set(node, item, op.random_unless[item.name]) for item in switches)


def _is_set(node: Node, item: Item, wanted: Any) -> bool:
    if item.name in node.inputs:
        data = node.inputs[item.name][0].const
        value = None if data is None or data.size != 1 else data.item()
    else:
        value = wanted if item.kind == "inputs" else node.attrs.get(item.name, item.default)
    if not isinstance(value, Real | str):
        return False
    return wanted.allows(value) if isinstance(wanted, Legal) else bool(value == wanted)


def _slots(node: Node, op: Op, schema: Schema) -> Iterator[Violation]:
    kind: Kind
    for kind, slots in (("inputs", node.inputs), ("outputs", node.outputs)):
        for name, values in slots.items():
            key = kind, name
            item = schema.items.get(key)
            if name.startswith("@"):  # the IR's own record of a variable that the op uses implicitly
                continue
            if item is None:
                is_run_time_attribute = kind == "inputs" and ("attrs", name) in schema.items
                if not is_run_time_attribute and not _beyond_schema(op, kind, name):
                    yield _unknown(node, op, schema, kind, name)
            elif len(values) > 1 and not item.variadic:
                yield Violation(
                    "wrong-count", *key, f"{describe(key)} takes one tensor, but has {len(values)}"
                )
            elif item.dtypes:
                dtypes = (value.meta.dtype for value in values)
                if wrong := [d.name for d in dtypes if d is not None and _dtype_name(d) not in item.dtypes]:
                    message = f"{describe(key)} is {wrong[0]}, but must be one of {', '.join(item.dtypes)}"
                    yield Violation("wrong-type", *key, message)


_DTYPE_NAMES: dict[np.dtype[Any], str] = {}


def _dtype_name(dtype: np.dtype[Any]) -> str:
    # NumPy builds the name anew each time, which takes longer than the rest of the check.
    if dtype not in _DTYPE_NAMES:
        _DTYPE_NAMES[dtype] = "object" if dtype.kind in "SUT" else dtype.name
    return _DTYPE_NAMES[dtype]


def _attributes(node: Node, op: Op, schema: Schema) -> Iterator[Violation]:
    for name, value in (node.attrs | node.blocks).items():
        item = schema.items.get(("attrs", name))
        if item is None:
            if not (name in op.inert or _beyond_schema(op, "attrs", name)):
                yield _unknown(node, op, schema, "attrs", name)
        elif isinstance(value, bytes):
            continue  # the IR has no form for it, as for a reference to a function's attribute
        elif not (item.type in ("BLOCK", "BLOCKS") if name in node.blocks else _fits(value, item.type, op)):
            shown = "a graph" if name in node.blocks else reprlib.repr(value)
            yield Violation(
                "wrong-type", "attrs", name, f"attribute {name!r} is {shown}, but must be {item.type}"
            )
        elif name in op.legal and not op.legal[name].allows(value) and not _is_default(value, item):
            message = f"attribute {name!r} is {reprlib.repr(value)}, but must be {op.legal[name]}"
            yield Violation("illegal-value", "attrs", name, message)


def _is_default(value: Any, item: Item) -> bool:
    return type(value) is type(item.default) and bool(value == item.default)


def _beyond_schema(op: Op, kind: Kind, name: str) -> bool:
    """Whether the item is a hint, or in the OpDef file, although no version of the schema has it."""
    key = kind, name
    return (key in op.def_items or key in op.extra_items) and not any(key in s.items for s in op.schemas)


def _unknown(node: Node, op: Op, schema: Schema, kind: Kind, name: str) -> Violation:
    if any((kind, name) in other.items for other in op.schemas):
        now = op.locate((kind, name), schema)
        message = f"{op.type} has no {describe((kind, name))} at version {node.version or op.newest}"
        message += f"; there it is the {describe(now.key)}" if now else ""
    else:
        message = f"{op.type} has no {describe((kind, name))}{did_you_mean(name, schema.names(kind))}"
    rule = {"inputs": "unknown-input", "outputs": "unknown-output", "attrs": "unknown-attribute"}[kind]
    return Violation(rule, kind, name, message)


def _missing(node: Node, op: Op, schema: Schema) -> Iterator[Violation]:
    for (kind, name), item in schema.items.items():
        if item.optional or item.extra or kind == "outputs" or name in node.inputs:
            continue
        # A body uses outer values directly, so its op may list none.
        if kind == "inputs" and not (
            item.variadic and node.blocks and dialect_of_domain(op.domain).lists_captures
        ):
            yield Violation("missing-input", kind, name, f"input {name!r} is required")
        elif kind == "attrs" and not (
            name in node.attrs or name in node.blocks or item.key in op.extra_items
        ):
            message = f"attribute {name!r} has no default, so it is required"
            yield Violation("missing-attribute", kind, name, message)


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_int(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _is_float(value: Any) -> bool:
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic)


# Widths are not told apart: the IR holds Python numbers, and a writer takes the width from the schema.
_ELEMENTS: dict[str, Callable[[Any], bool]] = {
    "BOOLEAN": _is_bool,
    "INT": _is_int,
    "LONG": _is_int,
    "FLOAT": _is_float,
    "FLOAT64": _is_float,
    "SCALAR": _is_scalar,
    "STRING": lambda value: isinstance(value, str),
    "BLOCK": _is_int,
    "VAR": lambda value: not isinstance(value, int | float | str | list),
}


def _fits(value: Any, attr_type: str, op: Op) -> bool:
    if attr_type in _ELEMENTS:
        flag = attr_type == "INT" and _is_bool(value) and not dialect_of_domain(op.domain).boolean_attributes
        return flag or _ELEMENTS[attr_type](value)
    if isinstance(value, np.ndarray):
        value = value.ravel()[:1].tolist()
    return isinstance(value, list | tuple) and all(map(_ELEMENTS[attr_type[:-1]], value))
