"""InferMeta functions of ops that make a tensor from numbers alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.graph.meta import MetaTensor
from opdef.infermeta.dims import Ints, dtype_of
from opdef.infermeta.enforce import enforce, enforce_ge

Numbers = Sequence[float | None] | None


def created(shape: Ints, dtype: int) -> MetaTensor:
    for dim in shape or ():
        enforce_ge(dim, 0, f"shape must have no negative size, but is {shape}")
    return MetaTensor(None if shape is None else list(shape), dtype_of(dtype))


def full_int_array(value: list[int], dtype: int) -> MetaTensor:
    return MetaTensor((len(value),), dtype_of(dtype))


def eye(num_rows: int | None, num_columns: int | None, dtype: int) -> MetaTensor:
    return created([num_rows, num_rows if num_columns == -1 else num_columns], dtype)


def linspace(num: Ints, dtype: int) -> MetaTensor:
    return created([num[0] if num else None], dtype)


def arange(x: MetaTensor, start: Numbers, end: Numbers, step: Numbers) -> MetaTensor:
    first, last, stride = (numbers[0] if numbers else None for numbers in (start, end, step))
    enforce(stride != 0, "Step must not be 0")
    if first is None or last is None or stride is None:
        return MetaTensor((None,), x.dtype)
    count = -((first - last) // stride) if isinstance(stride, int) else math.ceil((last - first) / stride)
    return MetaTensor((max(int(count), 0),), x.dtype)


def arange_as(start: Numbers, end: Numbers, step: Numbers, dtype: int) -> MetaTensor:
    out = MetaTensor(None, dtype_of(dtype))
    return arange(out, *(converted(numbers, out) for numbers in (start, end, step)))


def converted(numbers: Numbers, to: MetaTensor) -> list[Any]:
    return [number and np.array(number).astype(to.dtype).item() for number in numbers or ()]
