"""Shifting and scaling to zero mean and unit variance, and softmax."""

import math

import numpy as np

from opdef.kernels.arrays import Array, namespace


def moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """`x` less its mean, the mean and the biased variance, in float32 at least and with the axes kept."""
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    count = math.prod(x.shape[axis] for axis in axes)
    # NumPy adds pairwise only along the last axis; along the others the error grows with the length.
    wide = x.dtype if axes == (x.ndim - 1,) else np.float64
    mean = (x.sum(axes, wide, keepdims=True) / count).astype(x.dtype, copy=False)
    centred = x - mean
    variance = ((centred * centred).sum(axes, wide, keepdims=True) / count).astype(x.dtype, copy=False)
    return centred, mean, variance


def standardize(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """The standardised array, with the mean and variance that it had."""
    centred, mean, variance = moments(x, axes)
    centred /= namespace(x).sqrt(variance + epsilon)
    return centred, mean, variance


def affine(x: Array, scale: Array | None, bias: Array | None, shape: tuple[int, ...]) -> Array:
    """`x * scale + bias`, with both reshaped to `shape`. Either may be absent."""
    if scale is None:
        return x if bias is None else x + bias.reshape(shape)
    result: Array = x * scale.reshape(shape)
    if bias is not None:
        result += bias.reshape(shape)
    return result


def softmax(x: Array, axis: int, floor: float = -math.inf) -> Array:
    """No element counts as more than `-floor` below the largest."""
    powers: Array = namespace(x).exp(_below_peak(x, axis, floor))
    powers /= powers.sum(axis, keepdims=True)
    return powers


def log_softmax(x: Array, axis: int, floor: float = -math.inf) -> Array:
    xp, shifted = namespace(x), _below_peak(x, axis, floor)
    shifted -= xp.log(xp.exp(shifted).sum(axis, keepdims=True))
    return shifted


def _below_peak(x: Array, axis: int, floor: float) -> Array:
    shifted: Array = x - x.max(axis, keepdims=True)
    return shifted.clip(floor, 0, out=shifted)


def logsumexp(x: Array, axes: tuple[int, ...]) -> Array:
    """With the axes kept."""
    xp, peak = namespace(x), x.max(axes, keepdims=True)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
    result: Array = xp.log(xp.exp(x - peak).sum(axes, keepdims=True)) + peak
    return result
