"""The outputs of ONNX nodes whose inputs are constant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model, Node, Value, reads
from opdef.graph.meta import Array, MetaTensor
from opdef.graph.onnx.tensors import type_of
from opdef.graph.weights import byte_size
from opdef.infermeta.onnx.operators import known_data
from opdef.runtime.dispatch import registered_kernels
from opdef.runtime.engine import Engine
from opdef.runtime.errors import Aborted
from opdef.runtime.onnx.executor import has_built_in
from opdef.runtime.onnx.extract import extract_typed
from opdef.runtime.onnx.onnxruntime import OnnxRuntime
from opdef.runtime.onnx.shortcuts import in_numpy

_MAX_STRING_BYTES = 1 << 20  # read by one fold; no shape tells how long its results will be


def evaluate(ours: Engine, model: Model, nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Any]:
    """onnxruntime's results. Where opdef has a kernel of its own that gives others, there are none."""
    made = {value for node in nodes for value in node.output_values}
    data = {value: _data(node, value) for node in nodes for value in reads(node) if value not in made}
    if sum(byte_size(array) for array in data.values() if array.dtype.hasobject) > _MAX_STRING_BYTES:
        raise Aborted(f"it reads more than {_MAX_STRING_BYTES >> 20} MiB of strings", "memory")
    kernels = registered_kernels()
    has_user_kernel = any((node.domain, node.type) in kernels for node in nodes)
    if len(nodes) == 1 and not has_user_kernel and (result := in_numpy(nodes[0], model, data)) is not None:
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
    if has_user_kernel and theirs.lacks(part):
        return run(ours)
    results = run(theirs)
    if (has_user_kernel or any(map(has_built_in, nodes))) and not all(map(_same, results, run(ours))):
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
