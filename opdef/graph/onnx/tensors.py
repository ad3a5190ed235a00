"""Tensors and their types, between ONNX's messages and NumPy."""

import math
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper

from opdef.errors import InputError, UnsupportedError
from opdef.graph.meta import UNKNOWN, Array, Dim, MetaTensor
from opdef.graph.weights import packed_bits

# By their codes in onnx.proto. Older releases of onnx lack the later types, and give bfloat16 as float32.
_TYPES: dict[int, Any] = {
    1: np.float32, 2: np.uint8, 3: np.int8, 4: np.uint16, 5: np.int16, 6: np.int32, 7: np.int64, 8: object,
    9: np.bool_, 10: np.float16, 11: np.float64, 12: np.uint32, 13: np.uint64, 14: np.complex64,
    15: np.complex128, 16: ml_dtypes.bfloat16, 17: ml_dtypes.float8_e4m3fn, 18: ml_dtypes.float8_e4m3fnuz,
    19: ml_dtypes.float8_e5m2, 20: ml_dtypes.float8_e5m2fnuz, 21: ml_dtypes.uint4, 22: ml_dtypes.int4,
    23: ml_dtypes.float4_e2m1fn, 24: ml_dtypes.float8_e8m0fnu, 25: ml_dtypes.uint2, 26: ml_dtypes.int2,
    27: ml_dtypes.float6_e2m3fn, 28: ml_dtypes.float6_e3m2fn,
}  # fmt: skip
DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(_TYPES.get(code) or helper.tensor_dtype_to_np_dtype(code))
    for code in (*_TYPES, *helper.get_all_tensor_dtypes())
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}

# Types that the file packs tighter than NumPy's one byte for each element.
PACKED_BITS = {code: bits for code, dtype in DTYPES.items() if (bits := packed_bits(dtype))}

# The field in which a tensor may list its elements, with the type of an entry. The rest use `int32_data`.
_LISTS: dict[int, tuple[str, Any]] = {
    TensorProto.FLOAT: ("float_data", np.float32),
    TensorProto.COMPLEX64: ("float_data", np.float32),
    TensorProto.DOUBLE: ("double_data", np.float64),
    TensorProto.COMPLEX128: ("double_data", np.float64),
    TensorProto.INT64: ("int64_data", np.int64),
    TensorProto.UINT32: ("uint64_data", np.uint64),
    TensorProto.UINT64: ("uint64_data", np.uint64),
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
        codes = _regrouped(np.frombuffer(raw, np.uint8), 8, PACKED_BITS[code])
        return codes[: math.prod(shape)].view(DTYPES[code]).reshape(shape)
    return np.ndarray(shape, DTYPES[code], raw)


def to_raw(array: Array) -> memoryview:
    """The raw data of an array, copied only if it is packed or not contiguous."""
    code, flat = type_code(array.dtype), array.ravel().view(np.uint8)
    if code in PACKED_BITS:
        bits = PACKED_BITS[code]
        flat = _regrouped(flat & (1 << bits) - 1, bits, 8)[: byte_size(code, array.shape)]
    return flat.data


def _regrouped(codes: Array, old: int, new: int) -> Array:
    """A stream of bits, lowest first, cut into codes of `new` bits instead of `old`. Zeros pad its end."""
    group = math.lcm(old, new)
    columns = np.pad(codes, (0, -len(codes) % (group // old))).reshape(-1, group // old)
    joined: Array = np.zeros(len(columns), np.uint8 if group == 8 else np.uint32)
    for index, column in enumerate(columns.T):
        joined |= column.astype(joined.dtype) << index * old
    parts = [((joined >> shift) & (1 << new) - 1).astype(np.uint8) for shift in range(0, group, new)]
    return np.stack(parts, axis=1).reshape(-1)


def from_fields(tensor: TensorProto) -> Array:
    """The array of a tensor that lists its elements, rather than holding raw data."""
    code, shape = tensor.data_type, tuple(tensor.dims)
    if code == TensorProto.STRING:
        return np.array([decode_text(item) for item in tensor.string_data], object).reshape(shape)
    field, entry = _LISTS.get(code, ("int32_data", np.int32))
    dtype, listed = DTYPES[code], np.array(getattr(tensor, field)[:], entry)
    if listed.dtype.kind != "f":  # an entry holds the bits of one element, or one byte of packed ones
        listed = listed.astype(bool if dtype.kind == "b" else f"u{dtype.itemsize}")
    if PACKED_BITS.get(code) in (2, 4) and listed.size == byte_size(code, shape):
        return from_raw(listed, code, shape)
    return listed.view(dtype).reshape(shape)


def to_array(tensor: TensorProto) -> Array:
    """The array of a tensor whose data is inside its message."""
    raw = tensor.raw_data
    return from_raw(raw, tensor.data_type, tuple(tensor.dims)) if raw else from_fields(tensor)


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
    values, indices = to_array(sparse.values), to_array(sparse.indices)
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
