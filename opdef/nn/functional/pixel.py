"""Moving blocks of pixels into channels, and back. Each direction is the gradient of the other."""

from numpy.typing import ArrayLike

from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.infermeta import unary
from opdef.infermeta.enforce import enforce
from opdef.kernels import pixel
from opdef.kernels.arrays import Array
from opdef.nn.arguments import numbers


def pixel_unshuffle(
    x: ArrayLike, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Array:
    """(N, C, H * r, W * r) to (N, C * r * r, H, W). Pixel (i, j) of a block goes to (c * r + i) * r + j."""
    x = numbers("x", x)
    unary.pixel_unshuffle(MetaTensor.of(x), downscale_factor, data_format)
    return pixel.unshuffle(x, int(downscale_factor), channels_last=data_format == "NHWC")


def pixel_shuffle(
    x: ArrayLike, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Array:
    """(N, C * r * r, H, W) to (N, C, H * r, W * r): the inverse of `pixel_unshuffle`."""
    x = numbers("x", x)
    unary.pixel_shuffle(MetaTensor.of(x), upscale_factor, data_format)
    return pixel.shuffle(x, int(upscale_factor), channels_last=data_format == "NHWC")


def pixel_unshuffle_grad(out_grad: ArrayLike, downscale_factor: int, data_format: str = "NCHW") -> Array:
    """The gradient of the input of `pixel_unshuffle`."""
    out_grad = numbers("out_grad", out_grad)
    unary.pixel_unshuffle_grad(MetaTensor.of(out_grad), downscale_factor, data_format)
    return pixel.shuffle(out_grad, int(downscale_factor), channels_last=data_format == "NHWC")


def pixel_shuffle_grad(out_grad: ArrayLike, upscale_factor: int, data_format: str = "NCHW") -> Array:
    """The gradient of the input of `pixel_shuffle`."""
    out_grad = numbers("out_grad", out_grad)
    unary.pixel_shuffle(UNKNOWN, upscale_factor, data_format)
    enforce(
        out_grad.ndim == 4
        and not any(out_grad.shape[data_format.index(axis)] % upscale_factor for axis in "HW"),
        f"out_grad must be 4-D, with a height and width that upscale_factor={upscale_factor} divides, "
        f"but got the {data_format} shape {out_grad.shape}",
    )
    return pixel.unshuffle(out_grad, int(upscale_factor), channels_last=data_format == "NHWC")
