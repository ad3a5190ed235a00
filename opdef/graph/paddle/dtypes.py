"""Paddle's codes for element types."""

from typing import Any

import ml_dtypes
import numpy as np

from opdef.errors import UnsupportedError

_TYPES: dict[int, Any] = {
    0: np.bool_, 1: np.int16, 2: np.int32, 3: np.int64, 4: np.float16, 5: np.float32, 6: np.float64,
    20: np.uint8, 21: np.int8, 22: ml_dtypes.bfloat16, 23: np.complex64, 24: np.complex128,
    32: ml_dtypes.float8_e4m3fn, 33: ml_dtypes.float8_e5m2, 37: np.uint32, 38: np.uint64,
}  # fmt: skip
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(type) for code, type in _TYPES.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_code(dtype: Any) -> int:
    code = _CODES.get(np.dtype(dtype))
    if code is None:
        raise UnsupportedError(f"Paddle has no element type {np.dtype(dtype)}")
    return code
