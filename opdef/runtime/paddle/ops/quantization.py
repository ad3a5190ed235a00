"""Simulated quantisation: the levels are whole numbers held as floats, and `Scale` is the largest magnitude.

Paddle's kernels are symmetric. They read neither the zero point nor `qmin`, and `qmax` gives the range.
"""

from typing import Any

import numpy as np

from opdef.errors import UnsupportedError
from opdef.graph.meta import Array
from opdef.infermeta.enforce import enforce
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in

_UNREAD = "ZeroPoint InAccum InState bit_length qmin"
_FLOAT8_RANGES = (448, 57344)  # with these as qmax, Paddle rounds to float8 rather than to whole numbers


@built_in("quantize_linear", _UNREAD, is_test=True)
def quantize_linear(
    x: Array, scale: Array, quant_axis: int, qmax: int, round_type: int, only_observer: bool
) -> Any:
    if only_observer:
        return x
    if qmax in _FLOAT8_RANGES:
        raise UnsupportedError(f"qmax is {qmax}, which means float8, and only integer levels are supported")
    xp, scale = namespace(x), _along(scale, x, quant_axis).astype(x.dtype)
    gain = qmax * (1 / xp.where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 0:
        return xp.rint(gain * x).clip(-qmax - 1, qmax)
    return round_half_away(gain * x.clip(-scale, scale))


@built_in("dequantize_linear", f"{_UNREAD} round_type is_test")
def dequantize_linear(x: Array, scale: Array, quant_axis: int, qmax: int, only_observer: bool) -> Any:
    return x if only_observer else x.astype(scale.dtype) * _along(scale, x, quant_axis) / qmax


def round_half_away(x: Array) -> Any:
    """C's `round`. Adding 0.5 first would round the float just below 0.5 up."""
    xp = namespace(x)
    whole = xp.trunc(x)
    return xp.where(abs(x - whole) >= np.float32(0.5), whole + xp.sign(x), whole)


def _along(scale: Array, x: Array, axis: int) -> Array:
    """One scale for the whole tensor if the axis is negative, or else one for each channel."""
    if axis < 0:
        enforce(scale.size > 0, "Scale is empty")
        return scale.reshape(-1)[:1].reshape(())
    enforce(axis < min(x.ndim, 2), f"quant_axis is {axis}; it must be -1, 0 or 1, and an axis of {x.shape}")
    enforce(scale.size == x.shape[axis], f"Scale has {scale.size} values for {x.shape[axis]} channels")
    return scale.reshape(-1, *[1] * (x.ndim - axis - 1))
