"""InferMeta functions of ops that reduce one input along some axes."""

from opdef.graph.meta import MetaTensor
from opdef.infermeta.dims import Ints, dtype_of, known, unknown
from opdef.infermeta.enforce import enforce, enforce_axis


def reduced_axes(rank: int, dim: list[int], reduce_all: bool = False) -> tuple[int, ...]:
    """No axis means every axis."""
    axes = {enforce_axis("dim", axis, rank) for axis in dim if not reduce_all}
    enforce(reduce_all or len(axes) == len(dim), f"dim must not name an axis twice, but is {dim}")
    return tuple(sorted(axes) if axes and rank else range(rank))


def reduce(x: MetaTensor, dim: Ints, keep_dim: bool, reduce_all: bool) -> MetaTensor:
    listed = [] if reduce_all else known(dim)
    if x.shape is None:
        return MetaTensor(() if listed == [] and not keep_dim else None, x.dtype)
    if listed is None:
        rank = len(x.shape) if keep_dim else None if dim is None else max(len(x.shape) - len(dim), 0)
        return MetaTensor(unknown(rank), x.dtype)
    axes = reduced_axes(len(x.shape), listed)
    dims = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dim or axis not in axes]
    return MetaTensor(dims, x.dtype)


def reduce_listed(x: MetaTensor, dim: Ints, keep_dim: bool, reduce_all: bool) -> MetaTensor:
    """Paddle sizes amax and amin by `dim` but fills them by `reduce_all`, so the two must agree."""
    enforce(
        not (reduce_all and dim) or x.rank in (None, 0, len(dim or ())),
        f"reduce_all is True, but dim {dim} leaves out an axis of {x}",
    )
    return reduce(x, dim, keep_dim, reduce_all)


def reduce_sum(x: MetaTensor, dim: Ints, keep_dim: bool, reduce_all: bool, out_dtype: int) -> MetaTensor:
    dtype = x.dtype
    if out_dtype >= 0:
        dtype = dtype_of(out_dtype)
    elif dtype is not None and dtype in ("bool", "int32"):
        dtype = dtype_of(3)
    return MetaTensor(reduce(x, dim, keep_dim, reduce_all).shape, dtype)


def reduce_logical(x: MetaTensor, dim: Ints, keep_dim: bool, reduce_all: bool) -> MetaTensor:
    return MetaTensor(reduce(x, dim, keep_dim, reduce_all).shape, bool)


def mean(x: MetaTensor) -> MetaTensor:
    return MetaTensor((), x.dtype)


def logsumexp(x: MetaTensor, axis: Ints, keepdim: bool, reduce_all: bool) -> MetaTensor:
    return reduce(x, axis, keepdim, reduce_all)


def p_norm(x: MetaTensor, axis: int, keepdim: bool, asvector: bool) -> MetaTensor:
    return reduce(x, [axis], keepdim, asvector)


def arg_extreme(x: MetaTensor, axis: int | None, keepdims: bool, flatten: bool, dtype: int) -> MetaTensor:
    enforce(dtype in (-1, 2, 3), f"dtype must be the code of int32 or int64, but is {dtype}")
    return MetaTensor(reduce(x, [axis], keepdims, flatten).shape, "int32" if dtype == 2 else "int64")
