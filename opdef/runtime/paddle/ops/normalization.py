"""Normalisations and softmax."""

import math
from typing import Any

from opdef.graph.meta import Array
from opdef.infermeta.dims import channels_last
from opdef.kernels import normalization
from opdef.kernels.arrays import namespace
from opdef.kernels.normalization import affine, moments, standardize
from opdef.runtime.dispatch import built_in

_FLOOR = -64  # Paddle's softmax cuts off what lies further below the largest element


def _per_channel(x: Array, last: bool) -> tuple[int, ...]:
    """The shape that lays a vector along the channels."""
    return (-1,) if last else (-1,) + (1,) * (x.ndim - 2)


@built_in("batch_norm")
def batch_norm(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    momentum_tensor: Array | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Any, ...]:
    last = channels_last(data_layout)
    running = mean, variance = mean.reshape(-1), variance.reshape(-1)
    if not use_global_stats and (trainable_statistics or not is_test):
        channel = x.ndim - 1 if last else 1
        if x.size == x.shape[channel]:  # Paddle passes a lone sample through
            return x, *running
        x, mean, variance = moments(x, tuple(axis for axis in range(x.ndim) if axis != channel))
        kept = momentum if momentum_tensor is None else momentum_tensor.item()
        running = (
            running[0] * kept + mean.reshape(-1) * (1 - kept),
            running[1] * kept + variance.reshape(-1) * (1 - kept),
        )
        mean, variance = namespace(x).zeros_like(running[0]), variance.reshape(-1)
    gain = (1 if scale is None else scale.reshape(-1)) / namespace(x).sqrt(variance + epsilon)
    shift = (0 if bias is None else bias.reshape(-1)) - mean * gain
    return affine(x, gain, shift, _per_channel(x, last)), *running


@built_in("affine_channel")
def affine_channel(x: Array, scale: Array, bias: Array, data_layout: str) -> Array:
    return affine(x, scale, bias, _per_channel(x, data_layout != "NCHW"))


@built_in("layer_norm")
def layer_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, begin_norm_axis: int
) -> tuple[Array, ...]:
    kept = x.shape[:begin_norm_axis]
    y, mean, variance = standardize(
        x.reshape(math.prod(kept), math.prod(x.shape[begin_norm_axis:])), (1,), epsilon
    )
    return affine(y, scale, bias, (-1,)).reshape(x.shape), mean.reshape(kept), variance.reshape(kept)


@built_in("group_norm")
def group_norm(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, groups: int, data_layout: str
) -> tuple[Array, ...]:
    xp, channel = namespace(x), -1 if channels_last(data_layout) else 1
    first = xp.moveaxis(x, channel, 1)
    y, mean, variance = standardize(
        first.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), (2,), epsilon
    )
    y = affine(y.reshape(first.shape), scale, bias, _per_channel(x, False))
    return xp.moveaxis(y, 1, channel), mean[..., 0], variance[..., 0]


@built_in("instance_norm")
def instance_norm(x: Array, scale: Array | None, bias: Array | None, epsilon: float) -> Array:
    return group_norm(x, scale, bias, epsilon, x.shape[1], "NCHW")[0]


@built_in("lrn")
def lrn(x: Array, n: int, k: float, alpha: float, beta: float, data_format: str) -> Any:
    xp, channel = namespace(x), -1 if channels_last(data_format) else 1
    squares = xp.moveaxis(x * x, channel, 0)
    padded = xp.pad(squares, [((n - 1) // 2, n // 2)] + [(0, 0)] * (x.ndim - 1))
    near = sum(padded[start : start + len(squares)] for start in range(n))
    return x * (k + alpha * xp.moveaxis(near, 0, channel)) ** -beta


@built_in("norm", ignores="is_test")
def norm(x: Array, axis: int, epsilon: float) -> Any:
    return x / namespace(x).sqrt((x * x).sum(axis, keepdims=True) + epsilon)


@built_in("softmax")
def softmax(x: Array, axis: int) -> Array:
    return normalization.softmax(x.reshape(x.shape or 1), axis, _FLOOR).reshape(x.shape) if x.size else x


@built_in("log_softmax")
def log_softmax(x: Array, axis: int) -> Array:
    return normalization.log_softmax(x.reshape(x.shape or 1), axis, _FLOOR).reshape(x.shape) if x.size else x
