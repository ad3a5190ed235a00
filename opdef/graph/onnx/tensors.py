"""Tensors and their types, between ONNX's messages and NumPy."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from opdef.errors import InputError, UnsupportedError
from opdef.graph.meta import UNKNOWN, Array, Dim, MetaTensor

DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in helper.get_all_tensor_dtypes()
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}

# Types that the file packs tighter than NumPy's one byte for each element.
_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
# By name, since older releases of onnx lack the last two.
PACKED_BITS: dict[int, int] = {
    code: _BITS[name] for name, code in TensorProto.DataType.items() if name in _BITS
}

MAX_SPARSE_ELEMENTS = 1 << 30

# What exporters call a dimension that they know nothing about. Two of these need not be equal.
_ANONYMOUS = {"none", "null", "unk", "unknown", "dynamic", "any"}


def type_code(dtype: np.dtype[Any]) -> int:
    code = TensorProto.STRING if dtype.kind in "SU" else _CODES.get(dtype)
    if code is None:
        raise UnsupportedError(f"ONNX has no element type for {dtype}")
    return code


def byte_size(code: int, shape: tuple[int, ...]) -> int:
    """The length of a tensor's raw data."""
    return (math.prod(shape) * PACKED_BITS.get(code, DTYPES[code].itemsize * 8) + 7) // 8


@lru_cache(maxsize=4096)
def layout(code: int, shape: tuple[int, ...]) -> tuple[MetaTensor, int]:
    """The meta and the byte size of a stored tensor."""
    if code not in DTYPES:
        raise InputError(f"its element type {code} is unknown")
    if min(shape, default=0) < 0:
        raise InputError(f"its shape {list(shape)} has a negative dimension")
    return MetaTensor(shape, DTYPES[code]), byte_size(code, shape)


def from_raw(raw: Any, code: int, shape: tuple[int, ...]) -> Array:
    """A view of raw data, or a copy where its elements are packed."""
    if code in PACKED_BITS:
        return numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=bytes(raw)))
    return np.ndarray(shape, DTYPES[code], raw)


def to_raw(array: Array) -> memoryview:
    """The raw data of an array, copied only if it is packed or not contiguous."""
    if type_code(array.dtype) in PACKED_BITS:
        return memoryview(numpy_helper.from_array(array).raw_data)
    return array.ravel().view(np.uint8).data


def from_fields(tensor: TensorProto) -> Array:
    """The array of a tensor that lists its elements, rather than holding raw data."""
    if tensor.data_type == TensorProto.STRING:
        return np.array([decode_text(item) for item in tensor.string_data], object).reshape(tensor.dims[:])
    return numpy_helper.to_array(tensor)


def fill_tensor(tensor: TensorProto, array: Array) -> None:
    code = tensor.data_type = type_code(array.dtype)
    tensor.dims.extend(array.shape)
    if code == TensorProto.STRING:
        tensor.string_data.extend(map(encode_text, array.flat))
    else:
        tensor.raw_data = bytes(to_raw(array)) if code in PACKED_BITS else array.tobytes()


def fits_sparse(values: Array, indices: Array, shape: tuple[int, ...]) -> bool:
    """Whether `indices` gives each value a place in `shape`, as a flat index or as coordinates."""
    if values.ndim != 1 or indices.dtype.kind != "i" or min(shape, default=0) < 0:
        return False
    if indices.shape not in (values.shape, (values.size, len(shape))):
        return False
    return bool(np.all((indices >= 0) & (indices < (shape if indices.ndim == 2 else math.prod(shape)))))


def densify(sparse: SparseTensorProto) -> Array:
    shape = tuple(sparse.dims)
    if math.prod(shape) > MAX_SPARSE_ELEMENTS:
        raise UnsupportedError(
            f"sparse tensor {sparse.values.name!r} of shape {shape} is too large to expand"
        )
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    dense.flat[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
    return dense


def decode_text(data: bytes) -> str:
    """ONNX strings are meant to be UTF-8, but custom ops keep binary data in them, which must survive."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def meta_of(declared: TypeProto) -> MetaTensor:
    """What a type says of a dense tensor. Sequences, maps and optionals are UNKNOWN."""
    if not declared.HasField("tensor_type"):
        return UNKNOWN
    tensor = declared.tensor_type
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return MetaTensor(shape, DTYPES.get(tensor.elem_type))


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    name = dim.dim_param
    named = isinstance(name, str) and any(map(str.isalpha, name)) and name.lower() not in _ANONYMOUS
    return name if named else None


def type_of(meta: MetaTensor) -> TypeProto:
    """The type of a dense tensor; an empty one if the dtype is unknown, as it may not be a tensor at all."""
    if meta.dtype is None:
        return TypeProto()
    return helper.make_tensor_type_proto(type_code(meta.dtype), meta.shape)
