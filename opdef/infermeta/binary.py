"""InferMeta functions of ops with two inputs."""

import numpy as np

from opdef.graph.meta import Dim, MetaTensor, Shape
from opdef.infermeta.dims import (
    DType,
    broadcast,
    channels_last,
    common_dtype,
    product,
    ranked,
    replaced,
    same,
    unknown,
)
from opdef.infermeta.enforce import enforce, enforce_axis, enforce_eq, enforce_ge, enforce_one_of
from opdef.infermeta.unary_layout import expand, split

__all__ = ["general_binary_grad"]


def general_binary_grad(x: MetaTensor, y: MetaTensor) -> tuple[MetaTensor, MetaTensor]:
    """The gradient of each input is like that input."""
    return x, y


def aligned(shape: Shape, rank: int, axis: int) -> Shape:
    """The shorter operand's shape, placed so that it starts at `axis` of one with `rank` dimensions."""
    if axis == -1 or not shape or len(shape) >= rank:
        return shape
    while len(shape) + axis > rank and shape and not (isinstance(shape[-1], int) and shape[-1] != 1):
        shape = shape[:-1]
    enforce(
        0 <= axis <= rank - len(shape),
        f"axis {axis} does not place the shape {list(shape)} inside rank {rank}",
    )
    return (*shape, *(1,) * (rank - axis - len(shape)))


def promoted(x: MetaTensor, y: MetaTensor) -> DType:
    """Floats of different widths give the wider. Other kinds must match."""
    if x.dtype is None or y.dtype is None:
        return None
    if x.dtype == y.dtype:
        return x.dtype
    if x.dtype.kind in "biu" or y.dtype.kind in "biu":
        return common_dtype(x, y)
    return np.result_type(x.dtype, y.dtype)


def elementwise(x: MetaTensor, y: MetaTensor, axis: int = -1) -> MetaTensor:
    if x.shape is None or y.shape is None:
        return MetaTensor(None, promoted(x, y))
    rank = max(len(x.shape), len(y.shape))
    enforce_ge(axis, -1, f"axis must be at least -1, but is {axis}")
    return MetaTensor(broadcast(aligned(x.shape, rank, axis), aligned(y.shape, rank, axis)), promoted(x, y))


def compare(x: MetaTensor, y: MetaTensor, axis: int = -1) -> MetaTensor:
    return MetaTensor(elementwise(MetaTensor(x.shape), MetaTensor(y.shape), axis).shape, bool)


def atan2(x1: MetaTensor, x2: MetaTensor) -> MetaTensor:
    out = elementwise(x1, x2)
    return MetaTensor(out.shape, "float64") if out.dtype is not None and out.dtype.kind == "i" else out


def equal_all(x: MetaTensor, y: MetaTensor) -> MetaTensor:
    return MetaTensor((), bool)


def isclose(x: MetaTensor, other: MetaTensor) -> MetaTensor:
    return compare(x, other)


def allclose(x: MetaTensor, other: MetaTensor) -> MetaTensor:
    return equal_all(x, other)


def swiglu(x: MetaTensor, y: MetaTensor | None) -> MetaTensor:
    """Without `y`, the operands are the halves of the last axis."""
    return elementwise(x, y) if y else (split(x, [], 2, -1) or [x])[0]


def matmul(x: MetaTensor, y: MetaTensor, trans_x: bool = False, trans_y: bool = False) -> MetaTensor:
    """As in NumPy. A 1-D operand is never transposed."""
    dtype = common_dtype(x, y)
    if x.shape is None or y.shape is None:
        return MetaTensor(None, dtype)
    enforce(x.shape and y.shape, "its inputs must not be 0-D")
    *rows, inner_x = x.shape[-2:][:: -1 if trans_x else 1]
    inner_y, *columns = y.shape[-2:][:: -1 if trans_y else 1]
    same(inner_x, inner_y, "the sizes that the product sums over")
    return MetaTensor((*(broadcast(x.shape[:-2], y.shape[:-2]) or ()), *rows, *columns), dtype)


def matmul_v1(x: MetaTensor, y: MetaTensor, transpose_x: bool, transpose_y: bool) -> MetaTensor:
    return matmul(x, y, transpose_x, transpose_y)


def bmm(x: MetaTensor, y: MetaTensor) -> MetaTensor:
    left, right = ranked(x, 3, "X"), ranked(y, 3, "Y")
    same(left[0], right[0], "the batch sizes")
    return matmul(MetaTensor(left, x.dtype), MetaTensor(right, y.dtype))


def mv(x: MetaTensor, vec: MetaTensor) -> MetaTensor:
    return matmul(MetaTensor(ranked(x, 2, "X"), x.dtype), MetaTensor(ranked(vec, 1, "Vec"), vec.dtype))


def dot(x: MetaTensor, y: MetaTensor) -> MetaTensor:
    enforce(not x.conflicts(y), f"X and Y must be alike, but are {x} and {y}")
    shape = x.refined(y).shape
    return MetaTensor(None if shape is None else shape[:-1], common_dtype(x, y))


def mul(x: MetaTensor, y: MetaTensor, x_num_col_dims: int, y_num_col_dims: int) -> MetaTensor:
    """Each operand is flattened to a matrix, whose rows are its first `num_col_dims` axes."""
    for name, operand, count in ("x_num_col_dims", x, x_num_col_dims), ("y_num_col_dims", y, y_num_col_dims):
        enforce(
            count >= 1 and (operand.rank is None or count < operand.rank),
            f"{name} {count} does not split {operand}",
        )
    if x.shape is None or y.shape is None:
        return MetaTensor(None, common_dtype(x, y))
    same(
        product(x.shape[x_num_col_dims:]),
        product(y.shape[:y_num_col_dims]),
        "the sizes that the product sums over",
    )
    return MetaTensor((*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:]), common_dtype(x, y))


def prelu(x: MetaTensor, alpha: MetaTensor, mode: str, data_format: str) -> MetaTensor:
    enforce_one_of("mode", mode, ("all", "channel", "element"))
    wanted: Dim = 1 if mode == "all" else None
    if mode == "channel" and x.shape is not None:
        enforce_ge(len(x.shape), 2, f"mode 'channel' needs at least 2 dimensions, but X is {x}")
        wanted = x.shape[-1 if channels_last(data_format) else 1]
    elif mode == "element" and x.shape is not None:
        wanted = product(x.shape[1:])
    enforce_eq(alpha.size, wanted, f"in mode {mode!r}, Alpha must hold {wanted} numbers, but is {alpha}")
    return x


def _indices(index: MetaTensor) -> Shape | None:
    enforce(index.dtype is None or index.dtype.kind in "iu", f"indices must be integers, but are {index}")
    return index.shape


def gather(x: MetaTensor, index: MetaTensor, axis: int | None) -> MetaTensor:
    """Index is 0-D, 1-D, or a column."""
    picks = _indices(index)
    if x.shape is None or picks is None:
        return MetaTensor(None, x.dtype)
    enforce(len(picks) < 3, f"Index must have at most 2 dimensions, but is {index}")
    enforce_eq(product(picks[1:]), 1, f"a 2-D Index must be one column, but is {index}")
    if axis is None:
        return MetaTensor(unknown(len(x.shape) - (not picks)), x.dtype)
    return MetaTensor(replaced(x.shape, enforce_axis("axis", axis, len(x.shape)), *picks[:1]), x.dtype)


def index_select(x: MetaTensor, index: MetaTensor, dim: int) -> MetaTensor:
    return gather(x, index, dim)


def gather_nd(x: MetaTensor, index: MetaTensor) -> MetaTensor:
    picks = _indices(index)
    enforce(picks != (), "Index must not be 0-D")
    if x.shape is None or picks is None or not isinstance(picks[-1], int):
        return MetaTensor(None, x.dtype)
    enforce(picks[-1] <= len(x.shape), f"Index {index} has more coordinates than {x} has axes")
    return MetaTensor((*picks[:-1], *x.shape[picks[-1] :]), x.dtype)


def take_along_axis(x: MetaTensor, index: MetaTensor, axis: int) -> MetaTensor:
    enforce_eq(x.rank, index.rank, f"Input and Index must have one rank, but are {x} and {index}")
    if x.rank is not None:
        enforce_axis("Axis", axis, x.rank)
    return MetaTensor(_indices(index), x.dtype)


def index_sample(x: MetaTensor, index: MetaTensor) -> MetaTensor:
    return take_along_axis(MetaTensor(ranked(x, 2, "X"), x.dtype), index, 1)


def masked_select(x: MetaTensor, mask: MetaTensor) -> MetaTensor:
    broadcast(x.shape, mask.shape)
    return MetaTensor((None,), x.dtype)


def embedding(ids: MetaTensor, w: MetaTensor) -> MetaTensor:
    picks = _indices(ids)
    width = ranked(w, 2, "W")[1]
    return MetaTensor(None if picks is None else (*picks, width), w.dtype)


def embedding_v1(ids: MetaTensor, w: MetaTensor) -> MetaTensor:
    """Ids ends in an axis of size 1, which the embedding replaces."""
    if ids.shape is not None:
        enforce_eq(ids.shape[-1], 1, f"the last size of Ids must be 1, but Ids is {ids}")
        ids = MetaTensor(ids.shape[:-1], ids.dtype)
    return embedding(ids, w)


def expand_as(x: MetaTensor, y: MetaTensor | None, target_shape: list[int]) -> MetaTensor:
    if y is None:
        return expand(x, target_shape)
    return expand(x, None if y.shape is None else [dim if isinstance(dim, int) else None for dim in y.shape])
