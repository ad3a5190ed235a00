"""Ops that make a tensor from numbers. The executor moves their NumPy results to its device."""

from typing import Any

import numpy as np

from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.dims import dtype_of
from opdef.infermeta.nullary import converted
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in


def dims(meta: MetaTensor) -> tuple[int, ...]:
    """At run time every dimension is known."""
    return meta.shape  # type: ignore[return-value]


def _filled(out: MetaTensor, value: Any, text: str = "") -> Array:
    return np.full(dims(out), np.asarray(float(text) if text else value).astype(out.dtype))


@built_in("fill_constant")
def fill_constant(value_tensor: Array | None, value: Any, str_value: str, out: MetaTensor) -> Array:
    return _filled(out, value, str_value) if value_tensor is None else _filled(out, value_tensor.item())


@built_in("fill_constant_batch_size_like", ignores="Input")
def fill_constant_batch_size_like(value: float, str_value: str, out: MetaTensor) -> Array:
    return _filled(out, value, str_value)


@built_in("fill_any_like", ignores="X")
def fill_any_like(value: Any, out: MetaTensor) -> Array:
    return _filled(out, value)


@built_in("empty")
def empty(out: MetaTensor) -> Array:
    return _filled(out, 0)


@built_in("assign_value", ValuesTensor=None)
def assign_value(values: list[Any], out: MetaTensor) -> Array:
    return np.array(values).astype(out.dtype).reshape(dims(out))


@built_in("full_int_array", ignores="place")
def full_int_array(value: list[int], dtype: int) -> Array:
    return np.array(value, dtype_of(dtype))


@built_in("eye")
def eye(out: MetaTensor) -> Array:
    rows, columns = dims(out)
    return np.eye(rows, columns)


@built_in("range pir::arange", ignores="End end")
def arange(start: list[Any], step: list[Any], out: MetaTensor) -> Any:
    return converted(start, out)[0] + converted(step, out)[0] * np.arange(dims(out)[0])


@built_in("linspace")
def linspace(start: Array, stop: Array, num: list[int], dtype: int) -> Array:
    first, last = (bound.astype(dtype_of(dtype)).item() for bound in (start, stop))
    return np.asarray(np.linspace(first, last, num[0]))


@built_in("shape shape64")
def shape(x: Array) -> tuple[Array]:
    return (np.array(x.shape),)


@built_in("size")
def size(x: Array) -> int:
    return x.size


def _generator(seed: int) -> np.random.Generator:
    """Seed 0 draws afresh each time. Any other repeats its numbers, which are not Paddle's."""
    return np.random.default_rng(seed % 2**32 or None)


@built_in("uniform_random", ignores="diag_step diag_val", diag_num=0)
def uniform_random(min: float, max: float, seed: int, out: MetaTensor) -> Any:
    return _generator(seed).uniform(min, max, dims(out))


@built_in("gaussian_random")
def gaussian_random(mean: float, std: float, seed: int, out: MetaTensor) -> Any:
    return _generator(seed).normal(mean, std, dims(out))


@built_in("randint")
def randint(low: int, high: int, seed: int, out: MetaTensor) -> Any:
    return _generator(seed).integers(low, high, dims(out))


@built_in("dropout", ignores="Seed")
def dropout(x: Array, dropout_prob: float, is_test: bool, dropout_implementation: str) -> tuple[Any, ...]:
    upscale = dropout_implementation == "upscale_in_train"
    if is_test:
        return (x if upscale else x * (1 - dropout_prob),)
    xp = namespace(x)
    mask = xp.asarray(_generator(0).random(x.shape) >= dropout_prob)
    return xp.where(mask, x / (1 - dropout_prob) if upscale else x, 0), mask
