"""Tensor arrays: the lists that a loop appends to. With no InferMeta, each kernel checks for itself."""

from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.infermeta.enforce import OutOfRange, enforce
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.steps import TensorArray


@built_in("pir::create_array", ignores="dtype")
def create() -> TensorArray:
    return TensorArray()


@built_in("pir::create_array_like")
def create_like(x: TensorArray, val: float) -> TensorArray:
    return TensorArray(tuple(namespace(item).full_like(item, val) for item in x.items))


@built_in("pir::assign_array")
def assign(x: TensorArray) -> TensorArray:
    return x


@built_in("lod_array_length pir::array_length")
def length(x: TensorArray) -> Array:
    return np.array([len(x.items)], np.int64)


@built_in("pir::array_write_")
def write(array: TensorArray, x: Array, i: int) -> TensorArray:
    size = len(array.items)
    enforce(0 <= i <= size, f"index {i} would leave a gap in an array of {size}", OutOfRange)
    return TensorArray((*array.items[:i], x, *array.items[i + 1 :]))


@built_in("write_to_array")
def write_legacy(x: Array, i: Array, overwritten: TensorArray) -> TensorArray:
    return write(overwritten, x, i.item())


@built_in("pir::array_read")
def read(array: TensorArray, i: int) -> Array:
    size = len(array.items)
    enforce(-size <= i < size, f"index {i} is outside an array of {size}", OutOfRange)
    return array.items[i]


@built_in("read_from_array", X_W=None)
def read_legacy(x: TensorArray, i: Array) -> Array:
    return read(x, i.item())


@built_in("pir::array_pop")
def pop(array: TensorArray, index: int) -> tuple[TensorArray, Array]:
    popped, items = read(array, index), list(array.items)
    del items[index]
    return TensorArray(tuple(items)), popped


@built_in("pir::slice_array_dense")
def pick(x: TensorArray, starts: list[int]) -> Array:
    return read(x, starts[0])


@built_in("pir::slice_array")
def cut(x: TensorArray, starts: list[int], ends: list[int]) -> TensorArray:
    return TensorArray(x.items[starts[0] : ends[0]])


@built_in("tensor_array_to_tensor")
def join(x: TensorArray, axis: int, use_stack: bool) -> Any:
    enforce(x.items, "the array is empty")
    xp = namespace(x.items[0])
    return (xp.stack if use_stack else xp.concatenate)(x.items, axis)
