"""Attribute values, between AttributeProto and `Node.attrs`.

One that the IR has no form for (a type, a sparse tensor, a reference to a function's attribute) is held as
the bytes of its message, so that it compares, and is written, as it was.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from opdef.graph.ir import Node
from opdef.graph.meta import Array
from opdef.graph.onnx.tensors import decode_text, densify, encode_text
from opdef.registry import ONNX

_DECODERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda proto: proto.i,
    AttributeProto.FLOAT: lambda proto: proto.f,
    AttributeProto.STRING: lambda proto: decode_text(proto.s),
    AttributeProto.INTS: lambda proto: proto.ints[:],
    AttributeProto.FLOATS: lambda proto: proto.floats[:],
    AttributeProto.STRINGS: lambda proto: [decode_text(item) for item in proto.strings],
}
_LIST_TYPES: dict[int, int] = {
    AttributeProto.INT: AttributeProto.INTS,
    AttributeProto.FLOAT: AttributeProto.FLOATS,
    AttributeProto.STRING: AttributeProto.STRINGS,
    AttributeProto.TENSOR: AttributeProto.TENSORS,
}
_MAX_DENSE_ELEMENTS = 1 << 24  # of a sparse Constant whose data passes may see
_CONSTANT_DTYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


def decode_attribute(proto: AttributeProto, array: Callable[[TensorProto], Array]) -> Any:
    kind = proto.type
    if not proto.ref_attr_name:
        if kind in _DECODERS:
            return _DECODERS[kind](proto)
        if kind == AttributeProto.TENSOR:
            return array(proto.t)
        if kind == AttributeProto.TENSORS:
            return [array(tensor) for tensor in proto.tensors]
    return proto.SerializeToString()


def encode_attribute(
    proto: AttributeProto, value: Any, kind: Any, fill: Callable[[TensorProto, Array], None]
) -> None:
    """Store a value as the attribute type `kind`, or if that is None, as the type that suits the value."""
    if isinstance(value, bytes):
        proto.MergeFromString(value)
        return
    kind = kind or _natural_type(value)
    proto.type = kind
    match kind:
        case AttributeProto.INTS:
            proto.ints.extend(map(int, value))
        case AttributeProto.INT:
            proto.i = int(value)
        case AttributeProto.FLOAT:
            proto.f = float(value)
        case AttributeProto.STRING:
            proto.s = encode_text(value)
        case AttributeProto.FLOATS:
            proto.floats.extend(map(float, value))
        case AttributeProto.STRINGS:
            proto.strings.extend(map(encode_text, value))
        case AttributeProto.TENSOR:
            fill(proto.t, np.asarray(value))
        case AttributeProto.TENSORS:
            for array in value:
                fill(proto.tensors.add(), array)
        case _:
            raise TypeError(f"{value!r} cannot be a {AttributeProto.AttributeType.Name(kind)}")


def _natural_type(value: Any) -> int:
    if isinstance(value, list | tuple):
        kinds = {_natural_type(item) for item in value} or {AttributeProto.INT}
        return _LIST_TYPES[AttributeProto.FLOAT if AttributeProto.FLOAT in kinds else kinds.pop()]
    if isinstance(value, np.ndarray):
        return AttributeProto.TENSOR
    if isinstance(value, str):
        return AttributeProto.STRING
    return AttributeProto.FLOAT if isinstance(value, float | np.floating) else AttributeProto.INT


def constant_of(node: Node) -> Array | None:
    """The output of a Constant node. None for any other node, or a very large sparse constant."""
    if node.type != "Constant" or node.domain != ONNX or len(node.attrs) != 1:
        return None
    ((name, value),) = node.attrs.items()
    if name == "value":
        return value if isinstance(value, np.ndarray) else None
    if name == "sparse_value":
        return _dense(value) if isinstance(value, bytes) else None
    dtype = _CONSTANT_DTYPES.get(name.removesuffix("s"))
    return None if dtype is None or isinstance(value, bytes) else np.array(value, dtype)


@lru_cache(maxsize=4)
def _dense(attribute: bytes) -> Array | None:
    proto = AttributeProto.FromString(attribute)
    if not proto.HasField("sparse_tensor") or math.prod(proto.sparse_tensor.dims) > _MAX_DENSE_ELEMENTS:
        return None
    dense = densify(proto.sparse_tensor)
    dense.flags.writeable = False
    return dense
