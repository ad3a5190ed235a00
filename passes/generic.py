"""Passes that fit every op: dead code, constant folding, and things computed or stored twice."""

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from opdef.rewrite import AnyOp, Builder, Match, NodeView, Pass, Value, Where, rule

MIB = 1 << 20
MAX_GROWTH = 1 * MIB  # that one fold may add to the weights
MAX_FILLED_WEIGHT = 16 * MIB  # where a ConstantOfShape stands for a layer's weights
MAX_TOTAL_GROWTH = 256 * MIB  # in one sweep over one graph

_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}

removable = AnyOp(random=True, subgraphs=True)
repeatable = AnyOp()


def _is_unused(m: Match) -> bool:
    return not any(value.users or value.pinned for value in m.root.node.output_values)


@rule(removable, when=_is_unused)
def remove_dead_code(m: Match, new: Builder) -> dict[Value, Value]:
    return {}


def _is_foldable(m: Match) -> bool:
    node = m.root.node
    inputs, outputs = node.input_values, node.output_values
    if not all(value.is_const for value in inputs) or node.blocks or m.weights_fixed:
        return False
    # An output needs a node of its own, so folding the node that makes one from nothing gains nothing.
    gainless = any(value.pinned or (value.is_output and not inputs) for value in outputs)
    # Engines look for the quantising ops to choose integer kernels, so folding one undoes the quantisation.
    return not gainless and "quantize" not in node.type.lower()


def _bytes(value: Value) -> int | None:
    size, dtype = value.meta.size, value.meta.dtype
    return None if size is None or dtype is None else size * dtype.itemsize


def _growth(view: NodeView) -> int:
    """The bytes of the outputs, less those of the inputs that folding would free."""
    node = view.node
    if node.type == "Constant":
        return 0
    freed = sum(_bytes(value) or 0 for value in set(node.input_values) if len(value.users) == 1)
    return sum(_bytes(value) or 0 for value in node.output_values) - freed


def _has_known_size(m: Match) -> bool:
    node = m.root.node
    outputs = [value for value in node.output_values if value.users]
    return node.type == "Constant" or all(_bytes(value) is not None for value in outputs)


def _grows_little(m: Match) -> bool:
    node, growth = m.root.node, _growth(m.root)
    users = (user for value in node.output_values for user in value.users)
    fills_weights = node.type == "ConstantOfShape" and all(user.type in _LAYERS for user in users)
    cap = MAX_FILLED_WEIGHT if fills_weights else MAX_GROWTH
    return growth <= 0 or (growth <= cap and m.memo.get("growth", 0) + growth <= MAX_TOTAL_GROWTH)


@rule(
    repeatable,
    Where("the size of the result is known before it is computed", _has_known_size),
    Where(f"folding adds at most {MAX_GROWTH // MIB} MiB to the weights", _grows_little),
    when=_is_foldable,
)
def fold_constants(m: Match, new: Builder) -> dict[Value, Value]:
    folded = {value: new.const(array) for value, array in new.evaluate(m.root).items()}
    m.memo["growth"] = m.memo.get("growth", 0) + _growth(m.root)
    return folded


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
        if value not in m.memo and (data := value.const) is not None and not data.dtype.hasobject:
            m.memo[value] = _first_like(value, data, m.memo)
        if (first := m.memo.get(value, value)) is not value and first.is_const:
            twins[value] = first
    return bool(twins)


def _first_like(value: Value, data: Any, memo: dict[Any, Any]) -> Value:
    # A sample tells most weights apart without reading them whole.
    flat = data.reshape(-1)
    key: tuple[Any, ...] = (data.dtype, data.shape, flat[:: flat.size // 32 + 1].tobytes())
    first: Value | None = memo.get(key)
    if first and first.is_const and flat.size >= 32:
        memo.setdefault((*key, _digest(first.const)), first)
        key = (*key, _digest(data))
        first = memo.get(key)
    if first is None or not first.is_const:
        first = memo[key] = value
    return first


def _digest(data: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(data).reshape(-1).view("u1").data).digest()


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


# Before a dialect's own passes, so that they see constants and no dead users.
FIRST = (
    Pass("dead_code", [remove_dead_code], "Remove nodes whose results nothing uses."),
    Pass("fold_constants", [fold_constants], "Compute nodes whose inputs are all constant."),
)
LAST = (
    Pass("share_weights", [share_equal_weights], "Store equal weights once."),
    Pass("cse", [merge_common_subexpressions], "Compute equal nodes once."),
)
