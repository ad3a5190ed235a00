"""InferMeta functions of ops with one input."""

from opdef.graph.meta import Dim, MetaTensor
from opdef.infermeta.enforce import (
    OutOfRange,
    enforce,
    enforce_axis,
    enforce_eq,
    enforce_ge,
    enforce_int,
    enforce_ne,
    enforce_one_of,
)
from opdef.infermeta.fractional import fractional_max_pool as fractional_max_pool


def unchanged(x: MetaTensor) -> MetaTensor:
    """The output has the input's shape and dtype."""
    return x


def unchanged_check_axis(x: MetaTensor, axis: int) -> MetaTensor:
    """As `unchanged`, for an op that works along `axis`."""
    if x.rank is not None:
        enforce_axis("axis", axis, x.rank)
    return x


def general_unary_grad(x: MetaTensor) -> MetaTensor:
    """The gradient of an input is like that input."""
    return x


def trace(x: MetaTensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> MetaTensor:
    """The two axes go. A 2-D input gives the shape [1]."""
    for name, value in ("offset", offset), ("axis1", axis1), ("axis2", axis2):
        enforce_int(name, value)
    if x.shape is None:
        return x
    rank = len(x.shape)
    enforce_ge(rank, 2, f"x must have at least 2 dimensions, but got {x}", OutOfRange)
    axes = enforce_axis("axis1", axis1, rank), enforce_axis("axis2", axis2, rank)
    enforce_ne(*axes, f"axis1 and axis2 must be different axes, but got {axis1} and {axis2}")
    return MetaTensor([dim for axis, dim in enumerate(x.shape) if axis not in axes] or [1], x.dtype)


def pixel_unshuffle(x: MetaTensor, downscale_factor: int, data_format: str = "NCHW") -> MetaTensor:
    factor = enforce_int("downscale_factor", downscale_factor, minimum=1)
    n, c, h, w = _as_nchw("x", x, data_format)
    cause = f"downscale_factor must divide the height and width of x, but got {factor} for {data_format} {x}"
    dims = n, _times(c, factor**2), _divided(h, factor, cause), _divided(w, factor, cause)
    return MetaTensor([dims["NCHW".index(axis)] for axis in data_format], x.dtype)


def pixel_shuffle(x: MetaTensor, upscale_factor: int, data_format: str = "NCHW") -> MetaTensor:
    return _shuffled("x", x, "upscale_factor", upscale_factor, data_format)


def pixel_unshuffle_grad(
    out_grad: MetaTensor, downscale_factor: int, data_format: str = "NCHW"
) -> MetaTensor:
    return _shuffled("out_grad", out_grad, "downscale_factor", downscale_factor, data_format)


def _shuffled(name: str, x: MetaTensor, factor_name: str, factor: int, data_format: str) -> MetaTensor:
    factor = enforce_int(factor_name, factor, minimum=1)
    n, c, h, w = _as_nchw(name, x, data_format)
    cause = (
        f"{factor_name} squared must divide the channels of {name}, but got {factor} for {data_format} {x}"
    )
    dims = n, _divided(c, factor**2, cause), _times(h, factor), _times(w, factor)
    return MetaTensor([dims["NCHW".index(axis)] for axis in data_format], x.dtype)


def _as_nchw(name: str, x: MetaTensor, data_format: str) -> list[Dim]:
    enforce_one_of("data_format", data_format, ("NCHW", "NHWC"))
    enforce_eq(x.rank, 4, f"{name} must be 4-D, but got the {x.rank}-D {x}")
    return [x.shape[data_format.index(axis)] if x.shape else None for axis in "NCHW"]


def _times(dim: Dim, factor: int) -> Dim:
    return dim * factor if isinstance(dim, int) else None


def _divided(dim: Dim, factor: int, cause: str) -> Dim:
    if not isinstance(dim, int):
        return None
    enforce(dim % factor == 0, cause)
    return dim // factor
