"""Checks of what InferMeta cannot see: the type, the device and the contents of an array argument."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opdef.infermeta.enforce import InvalidArgument, InvalidType, enforce_int
from opdef.kernels import randomness
from opdef.kernels.arrays import Array, on_gpu
from opdef.kernels.randomness import Seed

POOLED_DTYPES = ("float16", "float32", "float64", "int32", "int64")


def numbers(name: str, value: ArrayLike, kinds: str = "biufc") -> Array:
    """`value` as an array whose dtype is of one of NumPy's `kinds`. A CuPy array stays on its device."""
    try:
        array: Any = value if on_gpu(value) else np.asarray(value)
    except ValueError as error:
        raise InvalidArgument(f"{name} must be an array: {error}") from None
    if array.dtype.kind not in kinds:
        wanted = {"iu": "integers", "iuf": "real numbers"}.get(kinds, "numbers")
        raise InvalidType(
            f"{name} must be an array of {wanted}, but got {type(value).__name__} of {array.dtype}"
        )
    result: Array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return result


def poolable(name: str, value: ArrayLike) -> Array:
    array = numbers(name, value)
    if array.dtype.name not in POOLED_DTYPES:
        raise InvalidType(
            f"the dtype of {name} must be one of {', '.join(POOLED_DTYPES)}, but got {array.dtype}"
        )
    return array


def enforce_beside(x: Array, name: str, other: Array) -> None:
    if _device(other) != _device(x):
        raise InvalidArgument(f"{name} must be on {_device(x)}, as x is, but it is on {_device(other)}")


def gradient(x: Array, value: ArrayLike) -> Array:
    """`out_grad` in the dtype of `x`, unless that is an integer, which would lose its fractions."""
    out_grad = numbers("out_grad", value, "iufc" if x.dtype.kind == "c" else "iuf")
    enforce_beside(x, "out_grad", out_grad)
    return out_grad.astype(x.dtype, copy=False) if x.dtype.kind in "fc" else out_grad


def generator(seed: Seed) -> np.random.Generator:
    if seed is not None and not isinstance(seed, np.random.Generator):
        enforce_int("seed", seed, minimum=0)
    return randomness.generator(seed)


def _device(x: Any) -> str:
    return f"GPU {x.device.id}" if on_gpu(x) else "the CPU"
