"""Maps of the form `x * gain + offset`: merging two, and folding one into a layer's weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opdef.graph.meta import Array
from opdef.rewrite import Builder, Refuse, Value

MAX_CANCELLATION = 256  # how many times smaller than its parts a merged offset may be
MAX_LOST_SHARE = 1 / 64  # of an offset, when it is added to a larger one
_LARGEST_OFFSET = {2: 256, 4: 4096, 8: 2**41}  # by the bytes of the float type


@dataclass(frozen=True)
class Affine:
    """`x * gain + offset`, as float64 arrays that broadcast against x. `narrow` either one to store it."""

    gain: Array
    offset: Array

    @classmethod
    def of(cls, gain: ArrayLike | None = None, offset: ArrayLike | None = None) -> Affine:
        parts = (1 if gain is None else gain, 0 if offset is None else offset)
        return cls(*(np.asarray(part, np.float64) for part in parts))

    @classmethod
    @np.errstate(all="ignore")
    def of_arithmetic(cls, operation: str, constant: Array) -> Affine:
        """`x + constant` for "add", and likewise for "sub", "mul" and "div"."""
        wide = constant.astype(np.float64)
        if operation in ("add", "sub"):
            return cls.of(offset=wide if operation == "add" else -wide)
        return cls.of(wide if operation == "mul" else 1 / wide)

    @classmethod
    @np.errstate(all="ignore")
    def of_batch_norm(cls, affine: Affine, mean: Array, variance: Array, epsilon: float) -> Affine:
        """Normalising by these statistics, and then `affine`."""
        gain = affine.gain / np.sqrt(variance.astype(np.float64) + epsilon)
        return cls(gain, affine.offset - mean * gain)

    def reshaped(self, *shape: int) -> Affine:
        return Affine(self.gain.reshape(shape), self.offset.reshape(shape))

    def per_channel(self, rank: int, axis: int, channels: int) -> Affine:
        """As vectors along `axis` of an x of `rank`. A single number stays a vector of one."""
        if not all(_varies_only_along(part.shape, rank, axis, channels) for part in (self.gain, self.offset)):
            raise Refuse("the constant is not the same throughout each channel")
        return self.reshaped(-1)

    @np.errstate(all="ignore")
    def then(self, later: Affine, dtype: DTypeLike) -> Affine:
        """Both maps as one. Refuses where a model of `dtype` may depend on their being two steps."""
        carried = self.offset * later.gain
        both = Affine(self.gain * later.gain, carried + later.offset)
        left = np.maximum(np.abs(both.offset), np.abs(both.gain))
        if (np.abs(carried) > MAX_CANCELLATION * left).any():
            raise Refuse("the offsets nearly cancel")
        # As the 1e-8 of `1 - x + 1e-8` is: it matters where x is 1, and the sum of the offsets lacks it.
        lost = np.abs(both.offset.astype(dtype) - both.offset)
        if ((lost > MAX_LOST_SHARE * np.abs(later.offset)) & (later.offset != 0) & np.isfinite(lost)).any():
            raise Refuse("the later offset would be absorbed by the earlier one")
        refuse_huge_offsets(dtype, self.offset, later.offset)
        return both


def refuse_huge_offsets(dtype: DTypeLike, *offsets: Array) -> None:
    """Adding a huge number rounds the other operand, and `x + 12582912 - 12582912` is written to do that."""
    largest = _LARGEST_OFFSET[np.dtype(dtype).itemsize]
    if any((np.isfinite(offset) & (np.abs(offset) > largest)).any() for offset in offsets):
        raise Refuse(f"an offset above {largest} rounds what it is added to, and may nearly cancel later")


def _varies_only_along(shape: Sequence[int], rank: int, axis: int, channels: int) -> bool:
    sizes = enumerate(shape, rank - len(shape))
    return len(shape) <= rank and all(n == 1 or (at, n) == (axis % rank, channels) for at, n in sizes)


@np.errstate(all="ignore")
def narrow(exact: ArrayLike, dtype: DTypeLike) -> Array:
    """Round to the model's dtype. Refuses what is not finite there, since folding would spread it."""
    rounded = np.asarray(exact).astype(dtype, copy=False)
    if rounded.size and not (np.isfinite(rounded.min()) and np.isfinite(rounded.max())):
        raise Refuse(f"the folded constant would not be finite in {rounded.dtype}")
    return rounded


def scale_weights(new: Builder, weights: Value, gain: Array, axis: int = 0, groups: int = 1) -> Value:
    """Constant weights times a gain for each channel. The channels run along `axis`.

    With `groups`, each of that many parts of the first axis has channels of its own, as in the filter of a
    transposed convolution: [inputs, outputs / groups, *kernel].
    """
    data = weights.const
    if data is None or not data.size or len(np.atleast_1d(data)) % groups:
        raise Refuse("its weights are not constant, are empty, or do not divide into its groups")
    if (gain == 1).all():
        return weights
    if gain.size == 1:
        return new.const(_product(data, gain.reshape((1,) * data.ndim)))
    axis %= data.ndim
    parts = data.reshape(groups, math.prod(data.shape[:axis]) // groups, data.shape[axis], -1)
    return new.const(_product(parts, gain.reshape(groups, 1, -1, 1)).reshape(data.shape))


@np.errstate(all="ignore")
def _product(weights: Array, gain: Array) -> Array:
    scaled = np.empty(weights.shape, weights.dtype)
    # NumPy multiplies in float64 a buffer at a time, so there is one rounding and no wide copy.
    np.multiply(weights, gain, out=scaled, dtype=np.float64, casting="unsafe")
    # A dead channel of a trained float32 model has a gain of 1e-30 or so, and may underflow unnoticed.
    if scaled.dtype == np.float16 or np.abs(gain).max() < np.finfo(scaled.dtype).eps:
        within = tuple(axis for axis, size in enumerate(gain.shape) if size == 1)
        before, after = (np.abs(array).max(within, keepdims=True) for array in (weights, scaled))
        if ((after < np.finfo(scaled.dtype).tiny) & (after < before) & (gain != 0)).any():
            raise Refuse(f"the folded weights would underflow in {scaled.dtype}")
    return narrow(scaled, scaled.dtype)
