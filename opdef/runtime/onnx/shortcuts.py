"""Computing simple constant nodes in NumPy, which is far quicker than starting an onnxruntime session.

Only ops that move elements, or whose arithmetic is exact, have such a shortcut. It returns None wherever
onnxruntime might give another result or refuse the node, and onnxruntime then decides.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdef.errors import UnsupportedError
from opdef.graph.ir import Model, Node, Value
from opdef.graph.meta import Array, MetaTensor
from opdef.graph.onnx.attributes import constant_of
from opdef.infermeta.onnx import infer_node
from opdef.registry import ONNX

# Takes the node, the inferred shape and dtype of its output, and its inputs in order.
Shortcut = Callable[..., Any]

_EXACT = {np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")}
# onnx's inference accepts a tensor of any rank in these slots, but onnxruntime wants a vector.
_VECTOR_SLOTS = ("shape", "axes", "starts", "ends", "steps")


def in_numpy(node: Node, model: Model, data: Mapping[Value, Array]) -> Array | None:
    if (constant := constant_of(node)) is not None:
        return constant
    operands = [data[value] for value in node.input_values]
    if node.type == "Div" and len(operands) == 2 and _overflows(*operands):
        raise UnsupportedError("the quotient may overflow, which would abort onnxruntime")
    if node.domain != ONNX or node.type not in _SHORTCUTS or (node.version or 7) < 7:
        return None
    meta = infer_node(node, model)[0]  # which also checks the operands' number and types, and the attributes
    vectors = [data[value] for slot in _VECTOR_SLOTS for value in node.inputs.get(slot, ())]
    if meta.size is None or any(vector.ndim != 1 for vector in vectors):
        return None
    with np.errstate(all="ignore"):
        result = _SHORTCUTS[node.type](node, meta, *operands)
    return np.asarray(result) if result is not None and MetaTensor.of(np.asarray(result)) == meta else None


def _overflows(a: Array, b: Array) -> bool:
    return a.dtype.kind == "i" and bool((a == np.iinfo(a.dtype).min).any() and (b == -1).any())


def _reshape(node: Node, out: Any, x: Array, *_: Array) -> Array | None:
    return x.reshape(out.shape) if x.size == out.size else None


def _cast(node: Node, out: Any, x: Array) -> Array | None:
    if x.dtype == out.dtype:
        return x
    # What a float becomes as an integer depends on the machine when it is out of range.
    safe = x.dtype.kind != "f" or out.dtype.kind != "i" or bool((np.abs(x) < 2**31).all())
    return x.astype(out.dtype) if safe and {x.dtype, out.dtype} <= _EXACT else None


def _gather(node: Node, out: Any, x: Array, indices: Array) -> Array | None:
    axis = node.attrs.get("axis", 0)
    inside = x.size and ((indices >= -x.shape[axis]) & (indices < x.shape[axis])).all()
    return np.asarray(x.take(indices, axis), x.dtype) if inside else None


def _slice(node: Node, out: Any, x: Array, *bounds: Array) -> Array | None:
    given = node.attrs | {
        slot: bound.tolist() for slot, bound in zip(list(node.inputs)[1:], bounds, strict=True)
    }
    count = len(given["starts"])
    axes, steps = given.get("axes", range(count)), given.get("steps", [1] * count)
    if min(steps, default=0) < 1:
        return None
    index = [slice(None)] * x.ndim
    for axis, *span in zip(axes, given["starts"], given["ends"], steps, strict=True):
        index[axis] = slice(*span)
    return x[tuple(index)].copy()


def _constant_of_shape(node: Node, out: Any, shape: Array) -> Array | None:
    value = node.attrs.get("value", np.zeros(1, np.float32))
    return np.full(out.shape, value.ravel()[0], out.dtype) if value.size == 1 and shape.ndim == 1 else None


def _divide(node: Node, out: Any, a: Array, b: Array) -> Any:
    if a.dtype not in _EXACT:
        return None
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if (b > 0).all() else None


def _expand(node: Node, out: Any, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, out.shape).copy()


def _shape(node: Node, out: Any, x: Array) -> Array:
    return np.array(x.shape[node.attrs.get("start") : node.attrs.get("end")], np.int64)


def _size(node: Node, out: Any, x: Array) -> Array:
    return np.array(x.size, np.int64)


def _transpose(node: Node, out: Any, x: Array) -> Array | None:
    perm = node.attrs.get("perm")
    return x.transpose(perm).copy() if perm is None or sorted(perm) == list(range(x.ndim)) else None


def _exact(function: Callable[..., Any]) -> Shortcut:
    return lambda node, out, *arrays: function(*arrays) if arrays[0].dtype in _EXACT else None


_SHORTCUTS: dict[str, Shortcut] = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Add": _exact(np.add),
    "Cast": _cast,
    "Concat": lambda node, out, *parts: np.concatenate(parts, node.attrs["axis"]),
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Equal": _exact(np.equal),
    "Expand": _expand,
    "Gather": _gather,
    "Mul": _exact(np.multiply),
    "Not": _exact(np.logical_not),
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Sub": _exact(np.subtract),
    "Transpose": _transpose,
    "Where": lambda node, out, *arrays: np.where(*arrays) if out.dtype.kind == "i" else None,
}
