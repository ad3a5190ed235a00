"""What identifies a node, apart from its operands."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opdef.equivalence.proof.terms import Tensor, Terms, dtype_name
from opdef.graph.conformance import violations
from opdef.graph.ir import Node, Value
from opdef.infermeta.symbolic import MAX_ELEMENTS, Symbolic
from opdef.registry import Schema


class Head(NamedTuple):
    """A node's op with its def items. Nodes with equal keys and operands give equal results."""

    key: Hashable
    # None if the node breaks its OpDef, or has none. Every attribute then counts.
    schema: Schema | None


def frozen(item: Any, terms: Terms) -> Hashable:
    """An attribute's value in a form that is equal only for the same bits."""
    if isinstance(item, float):
        return item if item and not math.isnan(item) else repr(item) if repr(item) != "0.0" else 0
    if isinstance(item, list | tuple):
        return tuple([one if type(one) is int else frozen(one, terms) for one in item])
    return terms.constant(item) if isinstance(item, np.ndarray) else item


def type_of(item: Any) -> type:
    """The type of an attribute, or of its first element."""
    return type(item[0] if isinstance(item, list | tuple) and item else item)


def spelling_of(node: Node, tensors: Mapping[Value, Tensor], terms: Terms) -> Hashable:
    """All that its head and its rule may depend on, apart from its operands' terms and its blocks."""
    attrs = [(name, type_of(value), frozen(value, terms)) for name, value in node.attrs.items()]
    inputs = [(slot, *[dtype_name(tensors[v].dtype) for v in values]) for slot, values in node.inputs.items()]
    outputs = [(slot, *[bool(v.users) for v in values]) for slot, values in node.outputs.items()]
    items = tuple(attrs), tuple(inputs), tuple(outputs), tuple(node.blocks)
    return node.domain, node.type, node.version, unnamed_outputs(node), items


def unnamed_outputs(node: Node) -> int:
    """How many outputs the file lists without a name. Even those make a batch norm train."""
    return sum(not name for name in getattr(node.origin, "output", ()))


def head_of(node: Node, tensors: Mapping[Value, Tensor], terms: Terms) -> Head:
    op = node.op
    schema = op.schema(node.version) if op else None
    outputs = {slot: len(values) for slot, values in node.outputs.items()}
    if op is None or schema is None or not _conforms(node, schema, tensors):
        extra = op.extra_items if op else ()
        attrs = {name: value for name, value in node.attrs.items() if ("attrs", name) not in extra}
        version, schema = node.version, None
    else:
        defaults = {name: item.default for (kind, name), item in schema.items.items() if kind == "attrs"}
        attrs = {
            name: value
            for name, value in (defaults | node.attrs).items()
            if ("attrs", name) not in op.extra_items and name not in op.inert and value is not None
        }
        # Asking for another output changes no result, but for a batch norm, which then trains.
        counted = [item.name for item in schema.items.values() if item.variadic or node.has("normalization")]
        outputs = {s: n for s, n in outputs.items() if s in counted and ("outputs", s) not in op.extra_items}
        if node.has("normalization"):
            outputs[""] = unnamed_outputs(node)
        version = schema.since
    # With no OpDef to give an attribute its type, 1 is not 1.0.
    items = tuple(
        sorted(
            (name, frozen(value, terms), schema is None and type_of(value)) for name, value in attrs.items()
        )
    )
    return Head((node.domain, node.type, version, items, tuple(sorted(outputs.items()))), schema)


def _conforms(node: Node, schema: Schema, tensors: Mapping[Value, Tensor]) -> bool:
    op = node.op
    if op is None or any(node.attrs.get(name, harmless) != harmless for name, harmless in op.inert.items()):
        return False
    for slot, values in node.inputs.items():
        item = schema.items.get(("inputs", slot))
        dtypes = [tensors[value].dtype for value in values]
        if item and item.dtypes and any(one is not None and one.name not in item.dtypes for one in dtypes):
            return False
    return not violations(node)


def symbolic(x: Tensor) -> Symbolic:
    """A tensor as `opdef.infermeta.sizes` takes it."""
    if x.term.op == "sequence":
        return Symbolic(items=tuple(map(symbolic, map(Tensor, x.term.args, x.term.params))))
    if not x.is_known or x.term.array.size > MAX_ELEMENTS:
        return Symbolic(x.shape, x.dtype)
    return Symbolic.of(x.array) if x.is_const else Symbolic(x.shape, x.dtype, tuple(x.array.flat))
