"""Each function runs its op's InferMeta, and then its kernel on the device that holds the input."""

from opdef.nn.functional.fractional import (
    fractional_max_pool2d,
    fractional_max_pool2d_grad,
    fractional_max_pool3d,
    fractional_max_pool3d_grad,
)
from opdef.nn.functional.pixel import pixel_shuffle, pixel_shuffle_grad, pixel_unshuffle, pixel_unshuffle_grad
from opdef.nn.functional.sequences import fractional_max_pool, fractional_max_pool_grad
from opdef.nn.functional.trace import trace, trace_grad

__all__ = [
    "fractional_max_pool",
    "fractional_max_pool2d",
    "fractional_max_pool2d_grad",
    "fractional_max_pool3d",
    "fractional_max_pool3d_grad",
    "fractional_max_pool_grad",
    "pixel_shuffle",
    "pixel_shuffle_grad",
    "pixel_unshuffle",
    "pixel_unshuffle_grad",
    "trace",
    "trace_grad",
]
