"""Passes that fit every op: dead code, and things computed or stored twice."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from opdef.rewrite import AnyOp, Builder, Match, NodeView, Pass, Value, Where, rule

SAMPLE = 32

removable = AnyOp(random=True, subgraphs=True)
repeatable = AnyOp()


@rule(removable, when=lambda m: m.root.node.is_unused)
def remove_dead_code(m: Match, new: Builder) -> dict[Value, Value]:
    return {}


def _may_update_weights(view: NodeView) -> bool:
    outputs = view.node.output_values
    # onnxruntime writes a training batch norm's running statistics over the stored ones.
    return any(value.pinned for value in outputs) or (view.type == "BatchNormalization" and len(outputs) > 1)


def _has_twin_weights(m: Match) -> bool:
    """Note the first of each distinct weight, and whether this node uses a later copy of one."""
    m.memo["twins"] = twins = {}
    if _may_update_weights(m.root):
        return False
    for value in m.root.node.input_values:
        if value not in m.memo and value.is_const:
            m.memo[value] = _first_like(value, m.memo)
        if (first := m.memo.get(value, value)) is not value and first.is_const:
            twins[value] = first
    return bool(twins)


def _first_like(value: Value, memo: dict[Any, Any]) -> Value:
    assert value.weight
    # The first elements tell most weights apart without reading them whole.
    data = value.weight.array
    key: tuple[Any, ...] = (data.dtype, data.shape, _frozen(data.flat[:SAMPLE]))
    first: Value | None = memo.get(key)
    if first and first.weight and data.size > SAMPLE:
        memo.setdefault((*key, first.weight.digest), first)
        key = (*key, value.weight.digest)
        first = memo.get(key)
    if first is None or not first.is_const:
        first = memo[key] = value
    return first


@rule(removable, when=_has_twin_weights)
def share_equal_weights(m: Match, new: Builder) -> dict[Value, Value]:
    return dict(m.memo["twins"])


def _frozen(value: Any) -> Hashable:
    """Equal only for equal bits: 0.0 and -0.0 differ, as do 1 and 1.0."""
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, repr(value.tolist()) if value.dtype.hasobject else value.tobytes())
    return tuple(map(_frozen, value)) if isinstance(value, list) else repr(value)


def _computation(view: NodeView) -> Hashable:
    """What decides a node's result, given its op and inputs: its def attributes and which outputs it has."""
    node, items = view.node, view.schema.items
    attrs = (
        node.attrs.get(name, items[kind, name].default if (kind, name) in items else None)
        for kind, name in view.op.def_items
        if kind == "attrs"
    )
    outputs = frozenset((slot, tuple(bool(v.name) for v in values)) for slot, values in node.outputs.items())
    return (tuple(map(_frozen, attrs)), outputs)


def _has_twin(m: Match) -> bool:
    """Note the first node of each distinct computation, and whether this one repeats it."""
    node = m.root.node
    if node.blocks or any(value.pinned for value in node.output_values):
        return False
    # An engine fuses a pair with stored scales into the op that it feeds, so each such op keeps its own.
    if node.has("quantize", "dequantize") and len(node.inputs) > 1:
        return False
    # Most nodes are alone with their op and inputs, so attributes are read only once a second turns up.
    operands = (node.domain, node.type, frozenset(node.inputs.items()))
    first = m.memo.setdefault(operands, m.root)
    if first.node is node:
        return False
    if first.node not in m.memo:
        m.memo[first.node] = m.memo[operands, _computation(first)] = first
    key = (operands, _computation(m.root))
    twin = m.memo.setdefault(key, m.root)
    if not all(value.producer for value in twin.node.output_values):  # it has been rewritten since
        twin = m.memo[key] = m.root
    m.memo["twin"] = twin.node
    return twin.node is not node


@rule(
    repeatable,
    Where("its twin passes the guard too", lambda m: repeatable.judge(m.memo["twin"])),
    when=_has_twin,
)
def merge_common_subexpressions(m: Match, new: Builder) -> dict[Value, Value]:
    twin = m.memo["twin"]
    return {
        old: first
        for slot, values in m.root.node.outputs.items()
        for old, first in zip(values, twin.outputs[slot], strict=True)
        if old.users
    }


DEAD_CODE = Pass("dead_code", [remove_dead_code], "Remove nodes whose results nothing uses.")
SHARE_WEIGHTS = Pass("share_weights", [share_equal_weights], "Store equal weights once.")
CSE = Pass("cse", [merge_common_subexpressions], "Compute equal nodes once.")
