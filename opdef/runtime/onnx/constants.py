"""The outputs of a node whose inputs are constant.

Starting an onnxruntime session takes far longer than most such nodes do. So ops that only move elements, or
whose arithmetic is exact, have a shortcut in NumPy. A shortcut returns None wherever the two might differ.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model, Node, Value, reads
from opdef.graph.meta import Array, MetaTensor
from opdef.graph.onnx.attributes import constant_of
from opdef.graph.onnx.tensors import type_of
from opdef.graph.weights import byte_size
from opdef.infermeta.onnx import infer_node
from opdef.infermeta.onnx.operators import known_data
from opdef.registry import ONNX
from opdef.runtime.dispatch import registered_kernels
from opdef.runtime.engine import Engine
from opdef.runtime.errors import Aborted
from opdef.runtime.onnx.executor import has_built_in
from opdef.runtime.onnx.extract import extract_typed
from opdef.runtime.onnx.onnxruntime import OnnxRuntime

# Takes the node, the inferred shape of its output, and its inputs in order.
Shortcut = Callable[..., Any]

_EXACT = {np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")}
_MAX_STRING_BYTES = 1 << 20  # read by one fold; no shape tells how long its results will be


def evaluate(ours: Engine, model: Model, nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Any]:
    """onnxruntime's results. Where opdef has a kernel of its own that gives others, there are none."""
    made = {value for node in nodes for value in node.output_values}
    data = {value: _data(node, value) for node in nodes for value in reads(node) if value not in made}
    if sum(byte_size(array) for array in data.values() if array.dtype.hasobject) > _MAX_STRING_BYTES:
        raise Aborted(f"it reads more than {_MAX_STRING_BYTES >> 20} MiB of strings", "memory")
    kernels = registered_kernels()
    has_users = any((node.domain, node.type) in kernels for node in nodes)
    if len(nodes) == 1 and not has_users and (result := _in_numpy(nodes[0], model, data)) is not None:
        return [result] * len(outputs)
    types = {value: type_of(MetaTensor.of(array)) for value, array in data.items()}
    part, feeds = extract_typed(model, nodes, types, outputs), {v.name: array for v, array in data.items()}

    def run(engine: Engine) -> list[Array]:
        with engine.load(part) as session:
            is_dense = all(kind.startswith("tensor") for kind in session.output_types.values())
            results = session.run(feeds) if is_dense else {}
        arrays = [results.get(value.name) for value in outputs]
        if not all(isinstance(array, np.ndarray) for array in arrays):
            raise UnsupportedError(f"{nodes[-1].type} {nodes[-1].label!r}: its output is not a dense tensor")
        return arrays  # type: ignore[return-value]

    theirs = OnnxRuntime(**vars(ours)).configured(threads=1)
    if has_users and theirs.lacks(part):
        return run(ours)
    results = run(theirs)
    if (has_users or any(map(has_built_in, nodes))) and not all(map(_same, results, run(ours))):
        raise UnsupportedError("onnxruntime and opdef's kernel give different results, so the engine decides")
    return results


def _data(node: Node, value: Value) -> Array:
    if (array := known_data(value)) is None:
        raise InputError(f"{node.type} {node.label!r}: its input {value.name!r} is not constant")
    return array


def _same(a: Array, b: Array) -> bool:
    """Equal but for the rounding of a sum."""
    if MetaTensor.of(a) != MetaTensor.of(b) or a.dtype.kind != "f":
        return a.dtype == b.dtype and np.array_equal(a, b)
    slack = 8 * float(np.finfo(a.dtype).eps)
    return np.allclose(a, b, slack, slack * float(np.abs(a[np.isfinite(a)]).max(initial=0)), equal_nan=True)


def _in_numpy(node: Node, model: Model, data: dict[Value, Array]) -> Array | None:
    if (constant := constant_of(node)) is not None:
        return constant
    operands = [data[value] for value in node.input_values]
    if node.type == "Div" and len(operands) == 2 and _overflows(*operands):
        raise UnsupportedError("the quotient may overflow, which would abort onnxruntime")
    return _shortcut(node, model, operands)


def _shortcut(node: Node, model: Model, operands: list[Array]) -> Array | None:
    if node.domain != ONNX or node.type not in _SHORTCUTS or (node.version or 7) < 7:
        return None
    (meta,) = infer_node(node, model)
    if meta.size is None:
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
    if any(bound.ndim != 1 for bound in bounds) or next(iter(node.inputs)) != "data":
        return None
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


def _transpose(node: Node, out: Any, x: Array) -> Array:
    return x.transpose(node.attrs.get("perm")).copy()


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
