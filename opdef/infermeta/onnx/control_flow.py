"""If, Loop and Scan. onnx would believe the shapes that their bodies declare, so we join the metas."""

import numpy as np

from opdef.graph.ir import Graph, Node, Value
from opdef.graph.meta import UNKNOWN, Dim, MetaTensor
from opdef.infermeta.onnx.operators import known_data
from opdef.registry import ONNX

_SCANNED = "initial_state_and_scan_inputs"


def either(a: MetaTensor, b: MetaTensor) -> MetaTensor:
    """What holds of a tensor that is one or the other. Both have the same type in a legal model."""
    dtype = b.dtype if a.dtype is None else a.dtype
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return MetaTensor(None, dtype)
    return MetaTensor([x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)], dtype)


def first_turn(node: Node) -> list[tuple[Value, MetaTensor]]:
    """Each input of the node's graphs, with what it holds at first."""
    if body := _loop_body(node):
        initial = [value.meta for value in node.inputs.get("v_initial", ())]
        # onnxruntime gives the counter and the condition the rank that the body declares for them.
        metas = [MetaTensor(None, np.int64), MetaTensor(None, bool), *initial]
        return list(zip(body.inputs, metas, strict=True))
    if body := _scan_body(node):
        states = [value.meta for value in node.inputs[_SCANNED][: _states(node)]]
        return list(zip(body.inputs, states + [meta for _, meta in _slices(node)], strict=True))
    return [(value, UNKNOWN) for block in node.blocks.values() for value in block.inputs]


def carried(node: Node) -> list[tuple[Value, Value]]:
    """Each input of a loop's body that a turn replaces, with the output that replaces it."""
    if body := _loop_body(node):
        return list(zip(body.inputs[2:], body.outputs[1:], strict=False))
    if body := _scan_body(node):
        return list(zip(body.inputs[: _states(node)], body.outputs, strict=False))
    return []


def outputs(node: Node) -> list[MetaTensor]:
    metas = [value.meta for value, _ in carried(node)]
    if (node.domain, node.type) == (ONNX, "If") and len(node.blocks) == 2:
        first, second = (block.outputs for block in node.blocks.values())
        metas = [either(a.meta, b.meta) for a, b in zip(first, second, strict=False)]
    elif body := _loop_body(node):
        # After no turn at all, onnxruntime makes up the shape of a stacked output.
        axis = 0 if _turns_at_least_once(node) else None
        metas += [_stacked(value.meta, axis, None) for value in body.outputs[1 + len(metas) :]]
    elif body := _scan_body(node):
        stacked = body.outputs[len(metas) :]
        axes = node.attrs.get("scan_output_axes") or [0] * len(stacked)
        length = _slices(node)[0][0]
        metas += [_stacked(value.meta, axis, length) for value, axis in zip(stacked, axes, strict=False)]
    count = len(node.output_values)
    return metas if len(metas) == count else [UNKNOWN] * count


def _loop_body(node: Node) -> Graph | None:
    """The body of a well-formed Loop."""
    body = node.blocks.get("body") if (node.domain, node.type) == (ONNX, "Loop") else None
    count = len(node.inputs.get("v_initial", ()))
    return body if body and len(body.inputs) == count + 2 and len(body.outputs) > count else None


def _scan_body(node: Node) -> Graph | None:
    """The body of a well-formed Scan, from opset 9 on: until then it had a batch axis."""
    body = node.blocks.get("body") if (node.domain, node.type) == (ONNX, "Scan") else None
    count, scanned = len(node.inputs.get(_SCANNED, ())), node.attrs.get("num_scan_inputs")
    if body is None or node.version == 8 or not isinstance(scanned, int) or not 0 < scanned <= count:
        return None
    axes = node.attrs.get("scan_input_axes") or [0] * scanned
    return body if len(body.inputs) == count and len(axes) == scanned else None


def _states(node: Node) -> int:
    return len(node.inputs[_SCANNED]) - int(node.attrs["num_scan_inputs"])


def _slices(node: Node) -> list[tuple[Dim, MetaTensor]]:
    """For each scanned input, its length and what one turn sees of it."""
    scanned = node.inputs[_SCANNED][_states(node) :]
    slices = []
    for value, axis in zip(scanned, node.attrs.get("scan_input_axes") or [0] * len(scanned), strict=True):
        dims = list(value.meta.shape or ())
        known = -len(dims) <= axis < len(dims)
        length = dims.pop(axis) if known else None
        slices.append((length, MetaTensor(dims if known else None, value.meta.dtype)))
    return slices


def _stacked(meta: MetaTensor, axis: int | None, length: Dim) -> MetaTensor:
    if axis is None or meta.shape is None:
        return MetaTensor(None, meta.dtype)
    axis %= len(meta.shape) + 1
    return MetaTensor((*meta.shape[:axis], length, *meta.shape[axis:]), meta.dtype)


def _turns_at_least_once(node: Node) -> bool:
    limits = [known_data(value) for slot in ("M", "cond") for value in node.inputs.get(slot, ())]
    return all(limit is not None and limit.size == 1 and limit.item() > 0 for limit in limits)
