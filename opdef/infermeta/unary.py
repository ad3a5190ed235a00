"""InferMeta functions of ops with one input."""

from opdef.graph.meta import Dim, MetaTensor
from opdef.infermeta.dims import dtype_of, product, ranked, replaced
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

__all__ = [
    "general_unary_grad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "trace",
    "unchanged",
    "unchanged_check_axis",
]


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


def predicate(x: MetaTensor) -> MetaTensor:
    return MetaTensor(x.shape, bool)


def real_valued(x: MetaTensor) -> MetaTensor:
    """For functions such as exp, which make float32 of integers."""
    return MetaTensor(x.shape, "float32") if x.dtype is not None and x.dtype.kind in "biu" else x


def cast(x: MetaTensor, out_dtype: int) -> MetaTensor:
    return MetaTensor(x.shape, dtype_of(out_dtype))


def fill_any_like(x: MetaTensor, dtype: int) -> MetaTensor:
    return x if dtype == -1 else cast(x, dtype)


def fill_constant_batch_size_like(
    x: MetaTensor, shape: list[int], input_dim_idx: int, output_dim_idx: int, dtype: int
) -> MetaTensor:
    batch = x.shape[enforce_axis("input_dim_idx", input_dim_idx, len(x.shape))] if x.shape else None
    axis = enforce_axis("output_dim_idx", output_dim_idx, len(shape))
    return MetaTensor(replaced(tuple(shape), axis, batch), dtype_of(dtype))


def shape(x: MetaTensor) -> MetaTensor:
    return MetaTensor((x.rank,), "int32")


def shape64(x: MetaTensor) -> MetaTensor:
    return MetaTensor((x.rank,), "int64")


def size(x: MetaTensor) -> MetaTensor:
    return MetaTensor((), "int64")


def one_hot(x: MetaTensor, depth: int | None, dtype: int) -> MetaTensor:
    enforce_ge(depth, 1, f"depth must be positive, but is {depth}")
    return MetaTensor(None if x.shape is None else (*x.shape, depth), dtype_of(dtype))


def sequence_mask(x: MetaTensor, maxlen: int | None, out_dtype: int) -> MetaTensor:
    """A negative `maxlen` stands for the largest element."""
    length = None if maxlen is None or maxlen < 0 else maxlen
    return MetaTensor(None if x.shape is None else (*x.shape, length), dtype_of(out_dtype))


def where_index(x: MetaTensor) -> MetaTensor:
    return MetaTensor((None, x.rank), "int64")


def dropout(x: MetaTensor, dropout_prob: float | None, dropout_implementation: str) -> tuple[MetaTensor, ...]:
    enforce(
        dropout_prob is None or 0 <= dropout_prob <= 1,
        f"dropout_prob must be in [0, 1], but is {dropout_prob}",
    )
    enforce_one_of(
        "dropout_implementation", dropout_implementation, ("downgrade_in_infer", "upscale_in_train")
    )
    return x, MetaTensor(None, "uint8")


def cumsum(x: MetaTensor, axis: int | None, flatten: bool) -> MetaTensor:
    if flatten:
        x = MetaTensor((None if x.shape is None else product(x.shape),), x.dtype)
    return x if axis is None else unchanged_check_axis(x, axis)


def argsort(x: MetaTensor, axis: int) -> tuple[MetaTensor, MetaTensor]:
    return unchanged_check_axis(x, axis), MetaTensor(x.shape, "int64")


def top_k(x: MetaTensor, k: int | None, axis: int) -> tuple[MetaTensor, MetaTensor]:
    dims = x.shape
    if dims:
        axis = enforce_axis("axis", axis, len(dims))
        enforce_ge(k, 1, f"k must be positive, but is {k}")
        enforce_ge(dims[axis], k, f"k is {k}, more than axis {axis} of {x} holds")
        dims = replaced(dims, axis, k)
    return MetaTensor(dims, x.dtype), MetaTensor(dims, "int64")


def channel_shuffle(x: MetaTensor, groups: int, data_format: str) -> MetaTensor:
    channels = _as_nchw("x", x, data_format)[1]
    _divided(channels, enforce_int("groups", groups, minimum=1), f"groups must divide the channels of {x}")
    return x


def shuffle_channel(x: MetaTensor, group: int) -> MetaTensor:
    return channel_shuffle(x, group, "NCHW")


def maxout(x: MetaTensor, groups: int, axis: int) -> MetaTensor:
    dims, axis = ranked(x, 4, "X"), enforce_axis("axis", axis, 4)
    size = _divided(
        dims[axis], enforce_int("groups", groups, minimum=1), f"groups must divide axis {axis} of {x}"
    )
    return MetaTensor(replaced(dims, axis, size), x.dtype)


def diagonal(x: MetaTensor, offset: int, axis1: int, axis2: int) -> MetaTensor:
    others = trace_op(x, offset, axis1, axis2).shape
    if x.shape is None or others is None:
        return x
    rows, columns = x.shape[axis1], x.shape[axis2]
    if not isinstance(rows, int) or not isinstance(columns, int):
        return MetaTensor((*others, None), x.dtype)
    return MetaTensor((*others, max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)), x.dtype)


def trace_op(x: MetaTensor, offset: int, axis1: int, axis2: int) -> MetaTensor:
    """In a graph, as in Paddle 3, the trace of a matrix is 0-D."""
    out = trace(x, offset, axis1, axis2)
    return MetaTensor((), x.dtype) if x.rank == 2 else out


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
